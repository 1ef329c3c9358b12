"""The choice between Taylor's and Radau's method, which is made again after each segment.

A mode starts with Taylor's where that suits. Once stability and not accuracy bounds its steps, Radau's is
tried, and is kept while it covers more time for its cost. Costs are counted and not timed, so runs repeat.
"""

from __future__ import annotations

import math

import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.types import FloatArray
from flowlab.solver.radau.layout import REPEATED_FAILURE
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.system import HybridSystem
from flowlab.solver.taylor.stepper import TaylorStepper, cost_ratio, order_for

# The series of exp(hλ) up to order p stays bounded for |hλ| up to about p/e. A step that accuracy bounds
# has a seventh of that, so one beyond this share of it is bounded by stability.
_STIFF = 0.5
_POWER_ITERATIONS = 12


class MethodChoice:
    """Chooses the method for each segment of one mode."""

    def __init__(self, system: HybridSystem) -> None:
        self.system = system
        # `wait` segments are left before the method may change. `patience` is the last wait, which doubles
        # each time that a method has failed to pay.
        self.wait, self.patience = 0, 0

    def next(self, stepper: Stepper, status: int, point: list[mpfr]) -> Stepper:
        """The stepper for the segment that starts at `point`."""
        if not TaylorStepper.suits(stepper.mode, stepper.tolerance, stepper.working):
            return stepper
        is_taylor, self.wait = isinstance(stepper, TaylorStepper), self.wait - 1
        if is_taylor and status == REPEATED_FAILURE:
            self.wait = self.patience = 2 * self.patience + 1
            following = self._changed(stepper, Stepper)
            following.restart()
            return following
        if self.wait >= 0:
            return stepper
        h_abs = stepper.control.h_abs
        stable_step = order_for(stepper.tolerance) / math.e / _spectral_radius(stepper, point)
        if is_taylor:
            return self._changed(stepper, Stepper) if h_abs > _STIFF * stable_step else stepper
        if h_abs > stable_step * cost_ratio(stepper.mode, stepper.tolerance, stepper.working):
            return stepper
        self.wait = self.patience = 2 * self.patience + 1
        return self._changed(stepper, TaylorStepper)

    def _changed(self, stepper: Stepper, kind: type[Stepper]) -> Stepper:
        """A stepper of this kind that takes over the run."""
        following = stepper_for(
            self.system, stepper.mode, stepper.tolerance, stepper.state, stepper.working, kind
        )
        following.continue_from(stepper)
        return following


def _spectral_radius(stepper: Stepper, point: list[mpfr]) -> float:
    """A rough spectral radius of the Jacobian at `point`, by the power method. It is never zero."""
    state, n = stepper.state, len(point) - 1
    tangent, place = stepper.mode.field.kernel(state, stepper.working, tangent=True), state.pack(point)

    def times(columns: FloatArray) -> FloatArray:
        places = np.repeat(place[:, None], columns.shape[1], axis=1)
        return state.floats(tangent(np.vstack([places, state.converted(columns)])))

    # A small matrix takes less time to form than to apply so often.
    apply = times(np.eye(n)).dot if n <= 2 * _POWER_ITERATIONS else times
    x, growths = np.sin(np.arange(1, n + 1)[:, None] ** 2), np.zeros(_POWER_ITERATIONS)
    for k in range(_POWER_ITERATIONS):
        x = apply(x)
        size = abs(x).max()
        if not 0 < size < math.inf:
            return 1e-300
        x, growths[k] = x / size, math.log(size)
    # The first iterations still show the scaling of the variables.
    return math.exp(growths[_POWER_ITERATIONS // 2 :].mean())
