"""The programs of a smooth flow: its field in any chart, and the first values of its memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from flowlab.flows.flow import Memory, Rule
from flowlab.models.clusters import Reflection
from flowlab.models.state import State, StateLayout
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
    """The general field of a smooth flow. Its own parameters are the flow's options.

    The coordinates at `zeros` are zero and stay so. They are left out, so that no rounding error moves them.
    Likewise the weights keep a `symmetry`, if the flow is defined in them.
    """

    def without_zeros(y: np.ndarray) -> np.ndarray:
        return np.array([0 * x if place in zeros else x for place, x in enumerate(y)])

    def field(state: State) -> np.ndarray:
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
    """What users' functions bring into a field: a flow's own, a chart's map, the gradient and the metric."""

    def values(state: State) -> np.ndarray:
        local, found = state.local(defined_in), [state.in_chart(None)]
        found += [rule.ingredients(local)] if rule.ingredients else []
        found += [local.gradient] if with_model else []
        found += [local.fisher] if rule.uses_fisher and layout.objective.has_given_metric else []
        return np.concatenate([np.ravel(part) for part in found])

    return layout.program(values)


@cached
def first_memory(layout: StateLayout, memory: Memory, defined_in: AtlasChart) -> Program:
    return layout.program(lambda state: memory.start(state.local(defined_in)))


@cached
def at_rest(layout: StateLayout) -> Program:
    return layout.program(lambda state: [*0 * state.y, *[1] * layout.reparametrised])
