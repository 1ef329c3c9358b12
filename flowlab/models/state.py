"""Formulas of the solver's state, which is a chart's coordinates less an origin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flowlab.models import atlas
from flowlab.models.objective import Local, Objective
from flowlab.numbers.types import ExactArray, Number, SymbolArray
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import AtlasChart

# What a formula of the state gives.
Outputs = Symbol | Number | Sequence[Symbol | Number] | SymbolArray


@dataclass(frozen=True)
class StateLayout:
    """The order of a program's inputs and parameters.

    The inputs are the time and the state. If `reparametrised`, the first is the new independent variable, and
    the time follows the state. The parameters are the model's, then the origin, and then any extra ones.
    """

    objective: Objective
    chart: AtlasChart
    reparametrised: bool = False

    @property
    def is_user(self) -> bool:
        return self.objective.is_user or self.chart.is_user

    def program(self, function: Callable[[State], Outputs], extra: int = 0) -> Program:
        """The program of a formula of the `State`, which has so many `extra` parameters."""
        n, k = len(self.chart.coordinates), self.objective.parameters

        def of_inputs(x: SymbolArray, p: SymbolArray) -> Outputs:
            offset, origin = x[1 : n + 1], p[k : k + n]
            t = x[-1] if self.reparametrised else x[0]
            return function(State(self, t, origin, offset, origin + offset, p[:k], p[k + n :]))

        return Program(of_inputs, 1 + n + self.reparametrised, k + n + extra)


@dataclass(frozen=True, eq=False)
class State:
    """Symbols for the time, the coordinates y = origin + offset, and the parameters."""

    layout: StateLayout
    t: Symbol
    origin: SymbolArray
    offset: SymbolArray
    y: SymbolArray
    model: SymbolArray
    extra: SymbolArray

    def in_chart(self, chart: AtlasChart | None) -> SymbolArray:
        return atlas.transition(self.layout.chart, chart, self.y)

    def local(self, chart: AtlasChart) -> Local:
        """The loss and its derivatives at this point, taken in `chart`."""
        return Local(self.layout.objective, chart, self.in_chart(chart), self.model, self.t)

    def velocity_from(self, chart: AtlasChart | None, velocity: ArrayLike) -> SymbolArray:
        """A velocity in `chart`, as one in the layout's chart. Rates of a flow's memory pass unchanged."""
        target, given = without_memory(self.layout.chart), np.array(velocity, dtype=object)
        n = len(target.coordinates)
        return np.concatenate([atlas.pushforward(chart, target, self.y[:n], given[:n]), given[n:]])


# A program of a layout, with the values of its extra parameters.
Term = tuple[Program, Sequence[Number]]


class SpecialField(ABC):
    """A model's special form of a flow's field, which does not cancel, and holds in a part of one chart."""

    @abstractmethod
    def field(self) -> Term: ...

    @abstractmethod
    def guard(self) -> Term:
        """A function that is positive where the field holds."""

    @abstractmethod
    def hint(self) -> Term:
        """A function that is negative where the field should take over, well within the guard."""

    @abstractmethod
    def suits(self, y: ExactArray) -> bool:
        """Whether a run from these coordinates should start with this field."""
