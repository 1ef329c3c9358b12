"""Which arithmetic holds the state, and which one computes the field."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, Arithmetic
from flowlab.arithmetic.multiprecision import precision, to_float, vector
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.rounding import bits_needed
from flowlab.solver.system import HybridSystem

# The precision must serve until the next check, so it is chosen for steps this many times as long.
_HEADROOM = 8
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
    scale = stepper.allowed_errors(to_float(point[1:]))
    step = _HEADROOM * stepper.control.h_abs or _first_step(stepper, point, scale)
    h = math.copysign(max(step if mode.reparametrised else min(step, abs(span)), 1e-300), span)
    # Newton's iteration has to reach its own tolerance, which lies below that of the step.
    scale *= stepper.control.newton_tol
    for_state, for_field = bits_needed(
        mode.field, point, scale, h, stepper.working, stepper.matrix.jacobian(), mode.may_cancel
    )
    state = max(least, _resized(stepper.state, for_state))
    working = max(state, _resized(stepper.working, for_field))
    stepper.needs_range = stepper.needs_range or overflows(stepper, point, math.copysign(1, span))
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


def _first_step(stepper: Stepper, point: list[mpfr], scale: np.ndarray) -> float:
    """The time in which some variable changes by a tenth of its size."""
    with precision(640):
        speeds = abs(stepper.mode.field(point)) / scale.astype(object) * stepper.tolerance.rtol
    fastest = max(filter(gmpy2.is_finite, speeds), default=0)
    return min(float(0.1 / fastest) if fastest else math.inf, stepper.mode.first_step, 1e100)


def _resized(arithmetic: Arithmetic, needed: float) -> Arithmetic:
    """Widen with bits to spare, and narrow only with more, so that the choice does not oscillate."""
    if needed > arithmetic.bits:
        return Arithmetic.holding(needed + 8)
    return min(arithmetic, Arithmetic.holding(needed + 12 + needed / 8))
