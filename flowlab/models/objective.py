"""A model's formulas, apart from its numbers, and the same quantities in any chart."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flowlab.codegen.user_functions import UserFunction
from flowlab.models import atlas
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.matrices import identity, symmetric
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import jacobian, symbols
from flowlab.tracing.program import Program
from flowlab.tracing.reverse import gradients
from flowlab.tracing.solves import Gram, Rows
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import InPlaceChart
from flowlab_charts.units import HiddenUnits


class FisherRows(NamedTuple):
    """G as a sum of squares. The gradient is the right side of their normal equations, plus `extra`."""

    parts: list[Rows]
    extra: SymbolArray


class Objective:
    """Formulas of the weights x and of parameters p. Models that differ only in p share machine code."""

    parameters = 0
    is_user = has_given_metric = False

    def functions(self, size: int) -> list[UserFunction]:
        """The user's functions that the objective is made of, for `size` weights."""
        return []

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        raise NotImplementedError

    def fisher_rows(self, x: SymbolArray, p: SymbolArray) -> FisherRows | None:
        """G as a sum of squares. A subclass defines either this or `fisher`."""
        return None

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        if (found := self.fisher_rows(x, p)) is None:
            raise NotImplementedError
        return np.sum([part.normal_matrix() for part in found.parts], axis=0)

    def gradient(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return gradients(lambda point: self.loss(point, p), x)

    def hessian(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return symmetric(jacobian(lambda point: self.gradient(point, p), x))

    def flat_directions(self, size: int) -> SymbolArray:
        """Rows of integers, along which the loss is known to be constant everywhere."""
        return np.zeros((0, size), dtype=object)

    def as_unit_sum(self, units: HiddenUnits) -> UnitSum | None:
        """The model as a sum of these units, which have scalar w, if its loss is of that sum alone."""
        return None

    def loss_in(self, chart: AtlasChart, y: SymbolArray, p: SymbolArray) -> Symbol:
        """The loss at the point y of a chart, also where y stands for complex weights."""
        if (
            chart.extends_weights
            and isinstance(chart, InPlaceChart)
            and (model := self.as_unit_sum(chart.units))
        ):
            return model.loss_in(chart, y, p)
        return self.loss(atlas.transition(chart, None, y), p)


@dataclass(frozen=True)
class Decayed(Objective):
    """The `inner` objective plus ½λ|x|², where λ is the last parameter. The metric is unchanged."""

    inner: Objective

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return self.inner.parameters + 1

    def functions(self, size: int) -> list[UserFunction]:
        return self.inner.functions(size)

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        return self.inner.loss(x, p[:-1]) + p[-1] * (x @ x) / 2

    def gradient(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return self.inner.gradient(x, p[:-1]) + x * p[-1]

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return self.inner.fisher(x, p[:-1])

    def fisher_rows(self, x: SymbolArray, p: SymbolArray) -> FisherRows | None:
        found = self.inner.fisher_rows(x, p[:-1])
        return found and FisherRows(found.parts, found.extra + x * p[-1])

    def hessian(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return self.inner.hessian(x, p[:-1]) + identity(len(x)) * p[-1]


@dataclass(frozen=True, eq=False)
class Local:
    """The loss and its derivatives at the point y of a chart, taken in that chart."""

    objective: Objective
    chart: AtlasChart
    y: SymbolArray
    p: SymbolArray
    # Within a flow, the time.
    t: Symbol | None = None

    def moved(self, y: SymbolArray) -> Local:
        """The `Local` at another point of the chart."""
        return Local(self.objective, self.chart, y, self.p, self.t)

    @functools.cached_property
    def _weights(self) -> SymbolArray:
        return atlas.transition(self.chart, None, self.y)

    @functools.cached_property
    def jacobian(self) -> SymbolArray:
        """∂weights/∂y."""
        return atlas.weights_by(self.chart, self.y)

    @property
    def loss(self) -> Symbol:
        return self.objective.loss_in(self.chart, self.y, self.p)

    @property
    def gradient(self) -> SymbolArray:
        gradient = self.objective.gradient(self._weights, self.p)
        return gradient if self.chart.is_weights else gradient @ self.jacobian

    @property
    def fisher(self) -> SymbolArray:
        G = self.objective.fisher(self._weights, self.p)
        return symbols(
            self.y[0].tape, symmetric(G if self.chart.is_weights else self.jacobian.T @ G @ self.jacobian)
        )

    def least_squares(self, damping: Symbol | int) -> tuple[Gram, SymbolArray]:
        """G + damping · I, and the part of the gradient that is not in its rows."""
        tape, found = self.y[0].tape, self.objective.fisher_rows(self._weights, self.p)
        if found is None:
            return Gram(tape, self.fisher, damping), self.gradient
        if self.chart.is_weights:
            return Gram(tape, found.parts, damping), found.extra
        parts = [part._replace(rows=part.rows @ self.jacobian) for part in found.parts]
        return Gram(tape, parts, damping), found.extra @ self.jacobian

    @property
    def hessian(self) -> SymbolArray:
        if self.chart.is_weights:
            return symbols(self.y[0].tape, self.objective.hessian(self.y, self.p))
        return symmetric(jacobian(lambda y: self.moved(y).gradient, self.y))

    @property
    def regular_hessian(self) -> SymbolArray:
        """H without the zero eigenvalues of the flat directions. The gradient has no part along those."""
        flat = self.objective.flat_directions(len(self.y))
        return self.hessian + flat.T @ flat if self.chart.is_weights else self.hessian


@cached
def quantity(objective: Objective, name: str, chart: AtlasChart) -> Program:
    """One of `Local`'s quantities as a function of the chart's coordinates."""
    size = len(chart.coordinates)
    return Program(lambda y, p: getattr(Local(objective, chart, y, p), name), size, objective.parameters)
