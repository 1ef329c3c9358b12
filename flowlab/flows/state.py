"""Formulas of the solver's state, which is a chart's coordinates less an origin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.codegen.user_functions import cached
from flowlab.geometry import atlas
from flowlab.geometry.objective import Local, Objective
from flowlab.tracing.program import Program
from flowlab_charts import Chart


@dataclass(frozen=True)
class Layout:
    """What a formula's inputs are. Its parameters are the model's, then the origin, and then its own."""

    objective: Objective
    chart: Chart
    reparametrised: bool = False

    @property
    def _is_users(self) -> bool:
        return getattr(self.objective, "_is_users", False)

    def program(self, function: Callable[[State], Any], own: int = 0) -> Program:
        n, k = len(self.chart.coordinates), self.objective.parameters

        def of_inputs(x: np.ndarray, p: np.ndarray) -> Any:
            offset, origin = x[1 : n + 1], p[k : k + n]
            t = x[-1] if self.reparametrised else x[0]
            return function(State(self, t, origin, offset, origin + offset, p[:k], p[k + n :]))

        return Program(of_inputs, 1 + n + self.reparametrised, k + n + own)


@dataclass(frozen=True, eq=False)
class State:
    layout: Layout
    t: Any
    origin: np.ndarray
    offset: np.ndarray
    y: np.ndarray
    model: np.ndarray
    own: np.ndarray

    def in_chart(self, chart: Chart | None) -> np.ndarray:
        return atlas.transition(self.layout.chart, chart, self.y)

    def local(self, chart: Chart) -> Local:
        return Local(self.layout.objective, chart, self.in_chart(chart), self.model)

    def velocity_from(self, chart: Chart | None, velocity: Any) -> np.ndarray:
        return atlas.pushforward(chart, self.layout.chart, self.y, np.array(velocity, dtype=object))


@cached
def smooth_field(layout: Layout, rule: Any, defined_in: Chart) -> Program:
    """The field of a flow that is defined in the chart `defined_in`. Its own parameters are the flow's."""

    def field(state: State) -> np.ndarray:
        return state.velocity_from(defined_in, rule._velocity(state.local(defined_in), *state.own))

    return layout.program(field, len(rule._options))


@cached
def at_rest(layout: Layout) -> Program:
    return layout.program(lambda state: [*0 * state.y, *[1] * layout.reparametrised])
