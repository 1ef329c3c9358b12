"""Which arithmetic holds the state, and which one computes the field."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError
from flowlab.codegen.functions import Function
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import precision, to_float, vector
from flowlab.numbers.types import FloatArray, NumberArray
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.rounding import bits_needed, values_in
from flowlab.solver.rounding_probe import probe_for
from flowlab.solver.system import HybridSystem

# The precision must serve until the next check, so it is chosen for steps this many times as long.
_HEADROOM = 8
# Beyond float64 steps have many stages, whose defect magnifies the rounding of the state by this many bits.
_BITS_FOR_STAGES = 6
# More bits are taken if a segment rejects this many steps for a growing mode that may be a rounding error.
_MOST_DOUBTFUL = 8
# The narrowest arithmetic whose exponents reach beyond those of float64.
WIDE_RANGE = Arithmetic.holding(128)


@functools.lru_cache(maxsize=64)
def narrowest(bits: float, floats_only: bool) -> Arithmetic:
    """The cheapest arithmetic for a tolerance that needs `bits`."""
    if bits <= DOUBLE_DOUBLE.bits or floats_only:
        return min(Arithmetic.holding(bits), DOUBLE_DOUBLE)
    # The defect of a step with many stages magnifies rounding errors.
    return Arithmetic.holding(bits + 20)


def adjust_precision(
    system: HybridSystem, stepper: Stepper, point: list[mpfr], t_end: mpfr, least: Arithmetic
) -> Stepper:
    """The stepper, or one in another arithmetic if the rounding errors at `point` need or allow that."""
    mode, span = stepper.mode, float(t_end - point[0])
    # Newton's iteration has to reach its own tolerance, which lies below that of the step.
    scale = stepper.allowed_errors(to_float(point[1:])) * stepper.control.newton_tol
    # Variations cancel about as much as the field does that they belong to.
    field, whole = mode.varied or mode.field, point
    point, scale = [point[0], *point[-field.outputs :]], scale[-field.outputs :]

    def chosen(for_state: float, for_field: float) -> tuple[Arithmetic, Arithmetic]:
        """The arithmetics of the state and of the field, which need these bits."""
        if for_state > FLOAT64.bits:
            for_state += _BITS_FOR_STAGES
        state = max(least, _resized(stepper.state, for_state))
        return state, max(state, _resized(stepper.working, for_field))

    needed = None
    if probe := probe_for(stepper):
        speeds = probe.move_to(point)
        needed = probe.bits_needed(scale, _step(stepper, span, scale, lambda: speeds))
    # The probe is only believed if it changes nothing.
    if needed is None or chosen(*needed) != (stepper.state, stepper.working):
        h = _step(stepper, span, scale, functools.partial(_speeds, field, point))
        J = stepper.matrix.jacobian()
        needed = bits_needed(field, point, scale, h, stepper.working, J, mode.may_cancel)
    if mode.field.has_loops and max(needed) + 8 > mode.field.most_bits:
        raise AccuracyError(
            f"at t = {float(point[0]):.6g} the field cancels more than the {mode.field.most_bits} bits that "
            "its averages can have. Start further from the singular set, damp the flow, or end it earlier"
        )
    state, working = chosen(*needed)
    stepper.needs_range = stepper.needs_range or overflows(stepper, whole, math.copysign(1, span))
    if stepper.control.doubtful >= _MOST_DOUBTFUL and stepper.working.bits < 4 * least.bits + 200:
        state, working = (
            Arithmetic.holding(current.bits + 32) for current in (stepper.state, stepper.working)
        )
    working = max(working, WIDE_RANGE) if stepper.needs_range else working
    if (state, working) == (stepper.state, stepper.working):
        return stepper
    following = stepper_for(system, mode, stepper.tolerance, state, working, type(stepper))
    following.continue_from(stepper)
    return following


def overflows(stepper: Stepper, point: Sequence[mpfr], direction: float) -> bool:
    """Whether steps fail because only a part of the field overflows, as in 1/(1 + exp(x))."""
    field, state = stepper.mode.field, stepper.state
    if (
        not (stepper.met_nan and stepper.mode.is_searched and stepper.working <= DOUBLE_DOUBLE)
        or field.floats_only
    ):
        return False
    # The last rejection shortened the step by less than this factor.
    h = 8 * direction * max(stepper.control.h_abs, 2.0 ** (4 - state.bits) * abs(float(point[0])))
    with precision(WIDE_RANGE.bits):
        ahead = vector(point) + h * vector([1, *field(point)])
        is_finite = np.isfinite(to_float([*ahead, *field(ahead)])).all()
    return is_finite and not np.isfinite(stepper.field_at(state.pack(list(ahead))[:, None])).all()


def _step(stepper: Stepper, span: float, scale: FloatArray, speeds: Callable[[], NumberArray]) -> float:
    """The signed length of the steps for which the precision is chosen."""
    control = stepper.control
    if not (step := _HEADROOM * control.h_abs):
        # The time in which some variable changes by a tenth of its size.
        rates = abs(speeds()) / scale * (control.rtol * control.newton_tol)
        fastest = max(filter(gmpy2.is_finite, rates), default=0)
        step = min(float(0.1 / fastest) if fastest else math.inf, stepper.mode.first_step, 1e100)
    return math.copysign(max(step if stepper.mode.reparametrised else min(step, abs(span)), 1e-300), span)


def _speeds(field: Function, point: list[mpfr]) -> NumberArray:
    """The field at the point, with enough bits to choose a step by."""
    if field.has_loops:
        return values_in(field, DOUBLE_DOUBLE, point)
    with precision(640):
        return field(point)


def _resized(arithmetic: Arithmetic, needed: float) -> Arithmetic:
    """The arithmetic that follows `arithmetic`, now that `needed` bits are called for.

    It widens with bits to spare, and narrows only with more, so that the choice does not oscillate.
    """
    if needed > arithmetic.bits:
        return Arithmetic.holding(needed + 8)
    return min(arithmetic, Arithmetic.holding(needed + 12 + needed / 8))
