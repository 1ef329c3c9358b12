"""Naming an end at which the steps stalled, from the way in which the weights approached it."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from flowlab.arithmetic.multiprecision import to_float
from flowlab.flows.flow import AbsHessian, Pinv
from flowlab.geometry import atlas
from flowlab.perceptron.model import Perceptron
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution
from flowlab_charts import Shape

if TYPE_CHECKING:
    from flowlab.problems.problem import FlowProblem

# A quantity counts as growing or vanishing if it goes as a power of t* − t that is at least this.
_CLEAR = 0.15
_DAMP = "The flow has left weight space. Damp it to go on."
_DETAILS = {
    Reason.STEP_UNIT: f"one unit became a step: its w ran to infinity. {_DAMP}",
    Reason.LINEAR_UNIT: f"one unit became linear: its w went to zero as its v ran to infinity. {_DAMP}",
    Reason.DERIVATIVE_UNIT: (
        f"two units merged into a unit and its derivative, as their v ran to infinity. {_DAMP}"
    ),
    Reason.DEAD_UNIT: "",
}


def recognise(problem: FlowProblem, solution: DenseSolution) -> Ending:
    assert solution.ending is not None
    segment, last, _ = solution.last()
    gap = max(solution.t - last, solution.t * 1e-14)
    ratio = float(min(1e4, 0.01 * solution.t / gap))
    if ratio < 3:
        return solution.ending
    found = solution.at([solution.t - gap * factor for factor in (1, 2, ratio, 2 * ratio)])
    near, near_before, far, far_before = (atlas.convert(segment.frame.chart, None, y) for segment, y in found)
    if not np.isfinite(to_float([near, far])).all():
        return solution.ending

    def power(close: np.ndarray, distant: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(np.divide(to_float(distant), to_float(close))) / np.log(ratio)

    is_regular = power(max(abs(near - near_before)), max(abs(far - far_before))) > 1 - _CLEAR
    if is_regular and isinstance(problem.flow, AbsHessian | Pinv) and problem.chart is None:
        return Ending(Reason.NOT_UNIQUE, is_beyond=True)
    if is_regular:
        is_charted = atlas.lineage(segment.frame.chart) or atlas.lineage(problem.defined_in)
        return Ending(Reason.LEFT_CHART, is_beyond=True) if is_charted else solution.ending
    if isinstance(problem.model, Perceptron) and (
        reason := _unit_end(problem.model._shape, near, far, power)
    ):
        return dataclasses.replace(solution.ending, reason=reason, detail=_DETAILS[reason], is_beyond=True)
    return solution.ending


def _unit_end(shape: Shape, near: np.ndarray, far: np.ndarray, power: object) -> Reason | None:
    assert callable(power)
    (w, v), (far_w, far_v) = shape.split(near), shape.split(far)
    inputs, outputs = power(abs(w).max(axis=1), abs(far_w).max(axis=1)), power(abs(v), abs(far_v))
    if any(inputs < -_CLEAR):
        return Reason.STEP_UNIT
    if any((inputs > _CLEAR) & (outputs < -_CLEAR)):
        return Reason.LINEAR_UNIT
    if sum(outputs < -_CLEAR) >= 2:
        return Reason.DERIVATIVE_UNIT
    return Reason.DEAD_UNIT if any(outputs > _CLEAR) else None
