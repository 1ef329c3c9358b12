"""A close look at a step on which a watch may have vanished."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.multiprecision import precision, round_up
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.roots import zeros
from flowlab.solver.solution import LocatedEvent, Segment
from flowlab.solver.system import EventSpec, Role

Crossing = tuple[Any, EventSpec, LocatedEvent]


def crossings(stepper: Stepper, segment: Segment, is_first: bool) -> tuple[list[Crossing], int]:
    """What the last step of `segment` crosses, up to the first that stops it, and the evaluations spent."""
    mode, bits = stepper.mode, segment.arithmetic.bits + 24
    curve = segment.curve(segment.steps - 1)
    at_end = stepper.stages.watched[0, :, stepper.counts[at.DEGREE] - 1].real
    found: list[tuple[Any, EventSpec, int]] = []

    @functools.cache
    def values(theta: mpfr) -> np.ndarray:
        assert mode.event_function is not None
        return mode.event_function(curve(theta))

    # Zeros that are 2^-k apart need 2k bits to be told from none.
    with precision(round_up(bits + mode.event_guard_bits + 192, 64)):
        for index, watch in enumerate(mode.event_specs):
            if watch.role is Role.HINT:
                found += [(mpfr(1), watch, -1)] if at_end[index] < 0 else []
                continue
            start = (
                min(math.sqrt(stepper.tolerance.rtol), 1e-3)
                if is_first and watch.name in mode.just_crossed
                else 0
            )
            changes = zeros(lambda theta, index=index: values(theta)[index], start, bits)  # type: ignore[misc]
            if watch.role is Role.GUARD and values(mpfr(start))[index] < 0:
                # A margin that has just been crossed may start a rounding error short, if it recovers.
                changes = (changes or [(mpfr(1), -1)]) if start else [(mpfr(0), -1)]
            wanted = -1 if watch.role is Role.GUARD else watch.direction
            found += [(theta, watch, sign) for theta, sign in changes if wanted in (0, sign)]

    # An event counts before a change of regime at the same instant.
    found.sort(key=lambda item: (item[0], item[1].stops, item[1].role is not Role.EVENT))
    crossed = []
    for theta, watch, sign in found:
        t, y = segment.split(curve(theta))
        crossed.append((theta, watch, LocatedEvent(watch.name, t, segment.frame, y, sign)))
        if watch.stops:
            break
    return crossed, values.cache_info().misses
