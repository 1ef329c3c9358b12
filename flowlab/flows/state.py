"""Formulas of the solver's state, which is a chart's coordinates less an origin."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.codegen.user_functions import remembered
from flowlab.geometry import atlas
from flowlab.geometry.objective import Landscape, Local
from flowlab.tracing.program import Formula
from flowlab_charts import Chart


@dataclass(frozen=True)
class Layout:
    """What a formula's inputs are. Its parameters are the model's, then the origin, and then its own."""

    landscape: Landscape
    chart: Chart
    clocked: bool = False

    @property
    def _is_users(self) -> bool:
        return getattr(self.landscape, "_is_users", False)

    def formula(self, function: Callable[[State], Any], own: int = 0) -> Formula:
        n, k = len(self.chart.coordinates), self.landscape.parameters

        def of_inputs(x: np.ndarray, p: np.ndarray) -> Any:
            offset, origin = x[1 : n + 1], p[k : k + n]
            t = x[-1] if self.clocked else x[0]
            return function(State(self, t, origin, offset, origin + offset, p[:k], p[k + n :]))

        return Formula(of_inputs, 1 + n + self.clocked, k + n + own)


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
        return atlas.carry(self.layout.chart, chart, self.y)

    def local(self, chart: Chart) -> Local:
        return Local(self.layout.landscape, chart, self.in_chart(chart), self.model)

    def velocity_from(self, chart: Chart | None, velocity: Any) -> np.ndarray:
        return atlas.carry_velocity(chart, self.layout.chart, self.y, np.array(velocity, dtype=object))


@remembered
def smooth_field(layout: Layout, rule: Any, home: Chart) -> Formula:
    """The field of a flow that is defined in the chart `home`. Its own parameters are the flow's."""

    def field(state: State) -> np.ndarray:
        return state.velocity_from(home, rule._velocity(state.local(home), *state.own))

    return layout.formula(field, len(rule._options))


@remembered
def at_rest(layout: Layout) -> Formula:
    return layout.formula(lambda state: [*0 * state.y, *[1] * layout.clocked])
