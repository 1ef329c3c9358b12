"""The choice between Taylor's and Radau's method, which is made again after each segment.

A mode starts with Taylor's where that suits. Once stability and not accuracy bounds its steps, Radau's is
tried, and is kept while it covers more time for its cost. Costs are counted and not timed, so runs repeat.
"""

from __future__ import annotations

import math

import numpy as np
from gmpy2 import mpfr

from flowlab.solver.radau.layout import REPEATED_FAILURE
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.system import HybridSystem
from flowlab.solver.taylor.stepper import TaylorStepper, expansion_for, order_for

# The series of exp(hλ) up to order p stays bounded for |hλ| up to about p/e. A step that accuracy bounds
# has a seventh of that, so one beyond this share of it is bounded by stability.
_STIFF = 0.5
# In terms of a dot product: a single sum or product, and a node of a kernel at one point.
_OPERATION, _NODE = 4, 2
# Newton's iteration gains about this many digits each time.
_DIGITS_PER_ITERATION = 4
_POWER_ITERATIONS = 12


class MethodChoice:
    def __init__(self, system: HybridSystem) -> None:
        self.system = system
        # The segments that are left before the method may change, and that wait after the next change back.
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
        h_abs, stable_step = (
            stepper.control.h_abs,
            order_for(stepper.tolerance) / math.e / _spectral_radius(stepper, point),
        )
        if is_taylor:
            return self._changed(stepper, Stepper) if h_abs > _STIFF * stable_step else stepper
        if h_abs > stable_step * _cost_ratio(stepper):
            return stepper
        self.wait = self.patience = 2 * self.patience + 1
        return self._changed(stepper, TaylorStepper)

    def _changed(self, stepper: Stepper, kind: type[Stepper]) -> Stepper:
        following = stepper_for(
            self.system, stepper.mode, stepper.tolerance, stepper.state, stepper.working, kind
        )
        following.continue_from(stepper)
        return following


def _spectral_radius(stepper: Stepper, point: list[mpfr]) -> float:
    """Of the Jacobian, roughly, by the power method. It is never zero."""
    state, n = stepper.state, len(point) - 1
    tangent, place = stepper.mode.field.kernel(state, stepper.working, tangent=True), state.pack(point)
    x, growths = np.random.default_rng(0).standard_normal(n), []
    for _ in range(_POWER_ITERATIONS):
        x = state.floats(tangent(np.concatenate([place, state.converted(x)])[:, None]))[:, 0]
        if not 0 < (size := abs(x).max()) < math.inf:
            return 1e-300
        x, growths = x / size, [*growths, math.log(size)]
    # The first iterations still show the scaling of the variables.
    return math.exp(np.mean(growths[_POWER_ITERATIONS // 2 :]))


def _cost_ratio(radau: Stepper) -> float:
    """What one of its steps costs, in Taylor steps."""
    expansion, n = expansion_for(radau.mode, radau.working), radau.mode.field.outputs
    p, s = order_for(radau.tolerance), int(radau.method.stage_counts[radau.control.order_index])
    taylor = (expansion.convolutions + n) * p * p / 2 + len(
        expansion.recurrences.instructions
    ) * p * _OPERATION
    iteration = 3 * n * s * s + s * (4 * n * radau.matrix.cost * _OPERATION + expansion.rows * _NODE)
    return -math.log10(radau.tolerance.rtol) / _DIGITS_PER_ITERATION * iteration / taylor
