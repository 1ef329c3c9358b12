"""The programs of a smooth flow: its field in any chart, and the first values of its memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from flowlab.flows.flow import Memory, Rule
from flowlab.models.clusters import Reflection
from flowlab.models.state import State, StateLayout
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart


@cached
def smooth_field(
    layout: StateLayout,
    rule: Rule,
    defined_in: AtlasChart,
    options: int,
    zeros: tuple[int, ...] = (),
    symmetry: Reflection | None = None,
) -> Program:
    """The general field of a smooth flow. Its extra parameters are the flow's options.

    The coordinates at `zeros` are zero and stay so. They are left out, so that no rounding error moves them.
    Likewise the weights keep a `symmetry`, if the flow is defined in them.
    """

    def without_zeros(y: SymbolArray) -> SymbolArray:
        return np.array([0 * x if place in zeros else x for place, x in enumerate(y)])

    def field(state: State) -> SymbolArray:
        assert rule.velocity is not None
        state = replace(state, y=without_zeros(state.y))
        _, *memory = state.y.reshape(-1, len(defined_in.coordinates))
        local = state.local(defined_in)
        if symmetry:
            velocity = symmetry.projected(
                rule.velocity(local.moved(symmetry.projected(local.y)), *state.extra), 0
            )
        else:
            velocity = rule.velocity(local, *state.extra, *memory)
        return without_zeros(state.velocity_from(defined_in, velocity))

    return layout.program(field, options)


@cached
def ingredients(layout: StateLayout, rule: Rule, defined_in: AtlasChart, with_model: bool) -> Program:
    """The values that users' functions bring into a field, which the solver searches for narrow features.

    They are the chart's map, the flow's metric or damping, and the model's gradient and metric.
    """

    def values(state: State) -> SymbolArray:
        local, found = state.local(defined_in), [state.in_chart(None)]
        if rule.ingredients:
            found.append(rule.ingredients(local))
        if with_model:
            found.append(local.gradient)
        if rule.uses_fisher and layout.objective.has_given_metric:
            found.append(local.fisher)
        return np.concatenate([np.ravel(part) for part in found])

    return layout.program(values)


@cached
def first_memory(layout: StateLayout, memory: Memory, defined_in: AtlasChart) -> Program:
    """The values of a flow's memory for a run that starts at the state."""
    return layout.program(lambda state: memory.start(state.local(defined_in)))


@cached
def at_rest(layout: StateLayout) -> Program:
    """The zero field."""
    clock = [1] if layout.reparametrised else []
    return layout.program(lambda state: [*0 * state.y, *clock])
