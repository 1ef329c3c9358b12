"""The plain flow of two units near the plateau, for any smooth activation, without cancellation.

The gradient vanishes at the point x₀ of the overlap set that has the same z. So at x₀ + Δ it is the mean of
HΔ along the way, which Gauss–Legendre quadrature on three nodes gives to a relative error of order |Δ|⁶.
"""

from __future__ import annotations

import numpy as np
from gmpy2 import mpq

from flowlab.models.state import SpecialField, State, StateLayout, Term
from flowlab.numbers.types import ExactArray, NumberArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import linearize, symbols
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts import Overlap
from flowlab_charts.chart import AtlasChart


class MeanValueField(SpecialField):
    """The field as a mean of HΔ, in an overlap chart whose `origin` is the plateau.

    `length` is the change in w over which a unit changes appreciably.
    """

    def __init__(self, origin: ExactArray, layout: StateLayout, rtol: float, length: float) -> None:
        # Where K is zero the speed is of order |Δ|³.
        self.origin, self.layout, self.radius = origin, layout, length * (rtol / 1000) ** (1 / 4)

    def field(self) -> Term:
        return _field(self.layout), []

    def guard(self) -> Term:
        return _within(self.layout, 1), [self.radius]

    def hint(self) -> Term:
        return _within(self.layout, -1), [self.radius / 2]

    def suits(self, y: ExactArray) -> bool:
        shift = _on_overlap(self.layout.chart, y, self.origin, y - self.origin)[1]
        return shift @ shift < self.radius**2 / 4


def _on_overlap(
    chart: AtlasChart, y: NumberArray, origin: NumberArray, offset: NumberArray
) -> tuple[NumberArray, NumberArray]:
    """x₀ in the chart, and Δ in the weights. At a fixed z the chart is linear."""
    assert isinstance(chart, Overlap)
    is_z = np.array([name == "z" for name in chart.coordinates])
    base = np.where(is_z, y, origin)
    return base, chart.pull(base, np.where(is_z, 0 * offset, offset))


@cached
def _within(layout: StateLayout, sign: int) -> Program:
    """A function that has this sign where |Δ| is below a radius, which is its extra parameter."""

    def margin(state: State) -> Symbol:
        shift = _on_overlap(layout.chart, state.y, state.origin, state.offset)[1]
        return sign * (state.extra[0] ** 2 - shift @ shift)

    return layout.program(margin, 1)


@cached
def _field(layout: StateLayout) -> Program:
    def velocity(state: State) -> SymbolArray:
        base, shift = _on_overlap(layout.chart, state.y, state.origin, state.offset)
        tape, gradient = state.t.tape, 0 * shift
        start, spread = symbols(tape, layout.chart.to_parent(base)), tape.symbol(mpq(3, 20)).sqrt()
        for node, weight in ((-spread, mpq(5, 18)), (0, mpq(8, 18)), (spread, mpq(5, 18))):
            at = start + shift * (node + mpq(1, 2))
            gradient += linearize(lambda x: layout.objective.gradient(x, state.model), at)[1](shift) * weight
        return state.velocity_from(None, -gradient)

    return layout.program(velocity)
