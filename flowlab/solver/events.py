"""Event location, on a step in which an event function may vanish."""

from __future__ import annotations

import functools
import math

from gmpy2 import mpfr

from flowlab.numbers.multiprecision import precision, round_up
from flowlab.numbers.types import ExactArray
from flowlab.solver.invariance import is_out_of_reach
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.roots import zeros
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import EventSpec, Role

# The fraction θ of the step at which an event function vanishes, which function it is, and the event.
Crossing = tuple[mpfr, EventSpec, LocatedEvent]


def locate_events(
    stepper: Stepper, *, is_first_step: bool, unrounded: list[mpfr] | None = None
) -> tuple[list[Crossing], int]:
    """The events in the last step, up to the first terminal one, and the evaluations that they took.

    `unrounded` has the time and the state at the start of the run, if this step begins there.
    """
    mode, segment, bits = stepper.mode, stepper.segment(), stepper.state.bits + 24
    curve = segment.curve(segment.steps - 1)
    at_end, is_cleared = stepper.final_event_values(), stepper.cleared_guards()
    found: list[tuple[mpfr, EventSpec, int]] = []

    @functools.cache
    def values(theta: mpfr) -> ExactArray:
        assert mode.event_function is not None
        return mode.event_function(curve(theta))

    def value(index: int, offset: mpfr, theta: mpfr) -> mpfr:
        return values(theta)[index] - offset

    def starts_with_rounding(index: int, changes: list[tuple[mpfr, int]]) -> bool:
        """Whether a guard dips below zero at once, and only by the rounding of the step's polynomial.

        One that leaves zero as a power of the time gets a first slope of either sign.
        """
        roundoff = mpfr(2) ** (10 - stepper.state.bits)
        if len(changes) < 2 or changes[0][0] > roundoff:
            return False
        middle = (changes[0][0] + changes[1][0]) / 2
        return 0 < -values(middle)[index] <= roundoff * middle * values(mpfr(1))[index]

    def rounding_error(index: int) -> mpfr:
        """The offset of a function that is zero at the exact start. Rounding must not make an event."""
        if unrounded is None or mode.event_function is None or not mode.event_specs[index].is_users:
            return mpfr(0)
        first = values(mpfr(0))[index]
        return first if abs(mode.event_function(unrounded)[index]) < abs(first) * 2.0**-100 else mpfr(0)

    # Zeros that are 2^-k apart need 2k bits to be told from none.
    with precision(round_up(bits + mode.event_guard_bits + 192, 64)):
        for index, spec in enumerate(mode.event_specs):
            if is_cleared[index]:
                continue
            if spec.role is Role.HINT:
                if at_end[index] < 0:
                    found.append((mpfr(1), spec, -1))
                continue
            # A function that has just been crossed starts at zero, to within the error. That is no event.
            is_at_zero = is_first_step and spec.name in mode.just_crossed
            start = min(math.sqrt(stepper.tolerance.rtol), 1e-3) if is_at_zero else 0
            g = functools.partial(value, index, rounding_error(index))
            changes = zeros(g, start, bits, spec.role is Role.GUARD, stepper.cuts())
            if spec.role is Role.GUARD and values(mpfr(start))[index] < 0:
                # A guard that has just been crossed may start a rounding error short, if it recovers.
                changes = (changes or [(mpfr(1), -1)]) if start else [(mpfr(0), -1)]
            elif spec.role is Role.GUARD and starts_with_rounding(index, changes):
                changes = changes[2:]
            if changes and spec.is_users and is_out_of_reach(mode, index, curve(changes[0][0])):
                continue
            wanted = -1 if spec.role is Role.GUARD else spec.direction
            found += [(theta, spec, sign) for theta, sign in changes if wanted in (0, sign)]

    # An event counts before a change of mode at the same instant, to within the rounding of the state.
    late = mpfr(2) ** (6 - stepper.state.bits)
    found.sort(key=lambda item: (item[0] + late * (item[1].role is not Role.EVENT), item[1].stops))
    crossed = []
    for theta, spec, sign in found:
        t, y = segment.split(curve(theta))
        crossed.append((theta, spec, LocatedEvent(spec.name, t, segment.frame, y, sign)))
        if spec.stops:
            break
    return crossed, values.cache_info().misses
