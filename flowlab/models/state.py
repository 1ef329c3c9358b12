"""Formulas of the solver's state, which is a chart's coordinates less an origin."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.models import atlas
from flowlab.models.objective import Local, Objective
from flowlab.tracing.program import Program
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import AtlasChart


@dataclass(frozen=True)
class StateLayout:
    """What a program's inputs are. Its parameters are the model's, then the origin, and then its own."""

    objective: Objective
    chart: AtlasChart
    reparametrised: bool = False

    @property
    def is_user(self) -> bool:
        return self.objective.is_user or self.chart.is_user

    def program(self, function: Callable[[State], Any], extra: int = 0) -> Program:
        n, k = len(self.chart.coordinates), self.objective.parameters

        def of_inputs(x: np.ndarray, p: np.ndarray) -> Any:
            offset, origin = x[1 : n + 1], p[k : k + n]
            t = x[-1] if self.reparametrised else x[0]
            return function(State(self, t, origin, offset, origin + offset, p[:k], p[k + n :]))

        return Program(of_inputs, 1 + n + self.reparametrised, k + n + extra)


@dataclass(frozen=True, eq=False)
class State:
    """Symbols for the time, the coordinates y = origin + offset, and the parameters."""

    layout: StateLayout
    t: Any
    origin: np.ndarray
    offset: np.ndarray
    y: np.ndarray
    model: np.ndarray
    extra: np.ndarray

    def in_chart(self, chart: AtlasChart | None) -> np.ndarray:
        return atlas.transition(self.layout.chart, chart, self.y)

    def local(self, chart: AtlasChart) -> Local:
        return Local(self.layout.objective, chart, self.in_chart(chart), self.model, self.t)

    def velocity_from(self, chart: AtlasChart | None, velocity: Any) -> np.ndarray:
        """The rates of a flow's memory, which follow the velocity, stay as they are."""
        own, given = without_memory(self.layout.chart), np.array(velocity, dtype=object)
        n = len(own.coordinates)
        return np.concatenate([atlas.pushforward(chart, own, self.y[:n], given[:n]), given[n:]])


# A program of a layout, with the values of its own parameters.
Term = tuple[Program, Sequence[Any]]


class SpecialField(ABC):
    """A model's own form of a flow's field, which does not cancel, and holds in a part of one chart."""

    @abstractmethod
    def field(self) -> Term: ...

    @abstractmethod
    def guard(self) -> Term:
        """Positive where the field holds."""

    @abstractmethod
    def hint(self) -> Term:
        """Negative where it should take over from the general field. That lies well within the guard."""

    @abstractmethod
    def suits(self, y: np.ndarray) -> bool:
        """Whether a run from these coordinates should start with it."""
