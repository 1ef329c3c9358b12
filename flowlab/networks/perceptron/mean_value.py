"""The plain flow of two units near the plateau, for any smooth activation, without cancellation.

The gradient vanishes at the point x₀ of the overlap set that has the same z. So at x₀ + Δ it is the mean of
HΔ along the way, which Gauss and Legendre's rule of three nodes gives to a relative error of order |Δ|⁶.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.models.state import SpecialField, State, StateLayout, Term
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import linearize, symbols
from flowlab.tracing.program import Program
from flowlab_charts import Overlap


class MeanValueField(SpecialField):
    """In an overlap chart whose `origin` is the plateau. `length` is that over which w changes a unit."""

    def __init__(self, origin: np.ndarray, layout: StateLayout, rtol: float, length: float) -> None:
        # Where K is zero the speed is of order |Δ|³.
        self.origin, self.layout, self.radius = origin, layout, length * (rtol / 1000) ** (1 / 4)

    def field(self) -> Term:
        return _field(self.layout), []

    def guard(self) -> Term:
        return _within(self.layout, 1), [self.radius]

    def hint(self) -> Term:
        return _within(self.layout, -1), [self.radius / 2]

    def suits(self, y: np.ndarray) -> bool:
        shift = _on_overlap(self.layout.chart, y, self.origin, y - self.origin)[1]
        return shift @ shift < self.radius**2 / 4


def _on_overlap(chart: Any, y: np.ndarray, origin: np.ndarray, offset: np.ndarray) -> tuple[Any, np.ndarray]:
    """x₀ in the chart, and Δ in the weights. At a fixed z the chart is linear."""
    assert isinstance(chart, Overlap)
    is_z = np.array([name == "z" for name in chart.coordinates])
    base = np.where(is_z, y, origin)
    return base, chart.pull(base, np.where(is_z, 0 * offset, offset))


@cached
def _within(layout: StateLayout, sign: int) -> Program:
    def margin(state: State) -> Any:
        shift = _on_overlap(layout.chart, state.y, state.origin, state.offset)[1]
        return sign * (state.extra[0] ** 2 - shift @ shift)

    return layout.program(margin, 1)


@cached
def _field(layout: StateLayout) -> Program:
    def velocity(state: State) -> np.ndarray:
        base, shift = _on_overlap(layout.chart, state.y, state.origin, state.offset)
        tape, gradient = state.t.tape, 0 * shift
        start, spread = symbols(tape, layout.chart.to_parent(base)), tape.symbol(mpq(3, 20)).sqrt()
        for node, weight in ((-spread, mpq(5, 18)), (0, mpq(8, 18)), (spread, mpq(5, 18))):
            at = start + shift * (node + mpq(1, 2))
            gradient += linearize(lambda x: layout.objective.gradient(x, state.model), at)[1](shift) * weight
        return state.velocity_from(None, -gradient)

    return layout.program(velocity)
