"""Components that have decayed into the rounding errors of the others.

A velocity that tends to zero is a difference of terms that do not. To keep its own digits the state needs
ever more bits, and a function that computes in floats cannot give them at all.
"""

from __future__ import annotations

import math

import numpy as np
from gmpy2 import is_finite, mpfr

from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.types import BoolArray, FloatArray
from flowlab.solver.radau.stepper import Stepper

# Below this fraction of its peak a component has decayed: for noise in floats, and in double-doubles.
_DECAYED_IN_FLOATS, _DECAYED = 1e-3, 1e-12
_MOST_NAMED = 4


def decayed(stepper: Stepper, share: float = _DECAYED) -> BoolArray:
    """Which components stayed below `share` of their peaks in the last steps, if no floor was given."""
    if not stepper.mode.sizes.memory or stepper.tolerance.atol is not None:
        return np.zeros(len(stepper.peaks), bool)
    sizes = _sizes(stepper)
    return (sizes > 0) & (sizes < share * stepper.peaks)


def in_noise(stepper: Stepper) -> BoolArray:
    """Which components have forced the state beyond double-double, or are too small for a field in floats."""
    if not stepper.mode.field.floats_only:
        is_widened = stepper.tolerance.arithmetic <= DOUBLE_DOUBLE < stepper.state
        return decayed(stepper) & is_widened
    sizes = _sizes(stepper)
    noise = 2.0**-53 * abs(stepper.matrix.jacobian()) @ sizes * stepper.control.h_abs
    is_felt = noise > stepper.control.newton_tol * stepper.allowed_errors(sizes)
    return decayed(stepper, _DECAYED_IN_FLOATS) & is_felt


def within_domain(stepper: Stepper, t: mpfr, y: list[mpfr]) -> list[mpfr]:
    """y, with tiny negative components made positive if the field is otherwise NaN there.

    Only components far below the absolute tolerance are changed.

    A decaying component under a square root, as in Adam, is negative only by an error that it is allowed.
    """
    mode = stepper.mode
    has_floor = stepper.tolerance.atol is not None or not mode.sizes.memory
    if not (stepper.met_nan and mode.is_searched and has_floor) or all(map(is_finite, mode.field([t, *y]))):
        return y
    allowed = stepper.control.newton_tol * stepper.allowed_errors(to_float(y))
    mirrored = [abs(x) if abs(x) < error else x for x, error in zip(y, allowed, strict=True)]
    return mirrored if all(map(is_finite, mode.field([t, *mirrored]))) else y


def advice(stepper: Stepper, components: BoolArray) -> str:
    """Sentences that name decayed components, and suggest a floor of about their former size."""
    indices = np.flatnonzero(components)
    names = ", ".join(f"y[{k}]" for k in indices[:_MOST_NAMED])
    if len(indices) > _MOST_NAMED:
        names += " and others"
    floor = 10.0 ** math.ceil(math.log10(max(stepper.peaks[indices])))
    return (
        f"{names} decayed to {max(_sizes(stepper)[indices]):.0e}, and keeping digits at that size is what "
        f"takes the work. Give floor={floor:g}, so that smaller values have an absolute error."
    )


def _sizes(stepper: Stepper) -> FloatArray:
    """The largest magnitude of each variable over the last steps."""
    return abs(stepper.state.floats(stepper.segment().y[-32:])).max(axis=0)
