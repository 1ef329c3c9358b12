"""The hybrid systems of the natural flow of units with scalar w. Nothing cancels in them as units meet."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.flows.blowdown import arrangement as arranging
from flowlab.flows.blowdown import fields
from flowlab.flows.blowdown.arrangement import LEAST_RATIO, Arrangement, Arranger, Teacher
from flowlab.flows.blowdown.ends import ends_ahead
from flowlab.flows.systems.ends import ExtrapolatedEnding
from flowlab.flows.systems.flow import GENERAL, ChartMeasure, EventGroup, Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models import atlas
from flowlab.models.blocks import Block, blocks_at, free_places
from flowlab.models.state import State, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.multiprecision import rounded, vector
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import (
    Entry,
    ErrorMeasure,
    ErrorScale,
    EventSpec,
    HybridSystem,
    InitialValueProblem,
    Mode,
    Role,
    Tolerance,
)
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart
from flowlab_charts.cluster import Cluster, links_of

# Differences and output weights keep their relative digits down to this size.
TINY = 1e-290
# On a teacher of one unit the spare ones fade for ever. Below this, no digit that was asked for changes.
_SETTLED = 1e-200
# A unit is examined for an end whenever a weight of it has changed by this factor, or by more.
_FIRST_FACTOR, _LINKED_FACTOR = 1e4, 1e16

_NO_ROOM = "the complex weights of the continuation came too near the imaginary axis."


def further_terms(tolerance: Tolerance) -> int:
    """With these a series errs far less than a step. The two runs of a check have different numbers."""
    return math.ceil(tolerance.bits / math.log2(LEAST_RATIO))


class BlowdownSystem(SmoothSystem):
    """Its charts link the units that lie close together, and hold those that merge as pairs."""

    @functools.cached_property
    def model(self) -> UnitSum:
        assert self.definition.unit_sum is not None
        return self.definition.unit_sum

    @functools.cached_property
    def arranger(self) -> Arranger:
        definition = self.definition
        return Arranger(
            self.model, tuple(definition.parameters), definition.largest_input, self.structure.weights
        )

    def shortest_step(self, rtol: float) -> float:
        """A faint unit may cross from a group to its end in an instant, and is followed all the way."""
        return HybridSystem.shortest_step(self, rtol)

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        mode, y = self._arranged(ivp.start.chart, ivp.start.values(), tolerance)
        # Within a group the gradient may be too small to be told from zero, and the velocity is not.
        if mode.frame.chart.is_weights and self.is_at_rest(ivp.start, tolerance):
            return self.mode_at_rest(mode.frame.chart, y, self.sizes(mode.frame.chart)), y
        return mode, y

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: np.ndarray, tolerance: Tolerance
    ) -> Entry:
        chart, discrete = segment.frame
        if discrete == GENERAL:
            return self._arranged(chart, y, tolerance)
        return self.mode_at_rest(chart, y, self.sizes(chart)), y

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        chart, factor = mode.frame.chart, _FIRST_FACTOR
        if isinstance(event.name, Reason):
            is_final = event.name is Reason.LINEAR_UNIT and not self._passes_linear_units
            return Ending(event.name, self.definition.final_messages[event.name] if is_final else "")
        if event.name == "room":
            return Ending(Reason.LEFT_CHART, _NO_ROOM)
        if event.name == "settled":
            return self.mode_at_rest(chart, event.y, self.sizes(chart)), event.y
        if event.name == "changed":
            ends = ends_ahead(self.model.units, mode, event, self.arranger.length(mpfr(0)))
            if (end := min(ends, key=lambda end: end.error, default=None)) and end.error < tolerance.rtol:
                detail = self.definition.final_messages.get(end.reason, "")
                return ExtrapolatedEnding(
                    end.reason, detail, end.exponent, is_beyond=True, time_left=end.time_left
                )
            factor = end.factor_until(tolerance.rtol) if end else factor
        return self._arranged(chart, event.y, tolerance, factor)

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason in (Reason.BLOW_UP, Reason.NOT_FINITE):
            segment, _, y = solution.last()
            if any(block.D < 0 for block in blocks_at(self.model.units, segment.frame.chart, y).values()):
                detail = "the continuation is singular at its complex weights. End the run earlier."
                return Ending(Reason.BLOW_UP, detail, ending.exponent, is_beyond=True)
        return super().explain(ivp, solution, ending)

    def error_measures(self, ivp: InitialValueProblem, frame: Frame) -> Sequence[ErrorMeasure]:
        chart, own = self.structure.error_chart, frame.chart
        first = ChartMeasure(chart, self.sizes(chart), is_fragile=True, is_optional=True)
        return [first, ChartMeasure(own, self.sizes(own), is_additional=True)]

    def _arranged(
        self, chart: AtlasChart, y: np.ndarray, tolerance: Tolerance, factor: float = _FIRST_FACTOR
    ) -> Entry:
        arrangement, y = self.arranger.arrange(chart, y)
        model, layout = self.model, StateLayout(self.objective, chart := arrangement.chart)
        blocks = blocks_at(model.units, chart, y)
        origin = self.teacher_origin(len(y), {model.units.inputs[x.root][0]: x for x in arrangement.teachers})
        largest, limits = self.definition.largest_input, self.arranger.limits(arrangement, y)
        # A unit that leaves its group fades by many orders of magnitude, far from any end.
        linked = {link.unit for link in links_of(chart)}
        bounds = [
            x
            for k, block in blocks.items()
            if not block.pair
            for x in self._bounds(block, max(factor, _LINKED_FACTOR * (k in linked)))
        ]
        groups: list[EventGroup] = [
            (self.traced(_ends(layout, model), origin), self._end_specs(blocks)),
            self._watching(
                arranging.guards(layout, model, arrangement), origin, [largest], Role.GUARD, "arrange"
            ),
            self._watching(
                arranging.hints(layout, model, arrangement, len(limits)),
                origin,
                [largest, *limits],
                Role.HINT,
                "arrange",
            ),
            self._watching(_unchanged(layout, model), origin, bounds, Role.HINT, "changed"),
        ]
        if arrangement.far:
            groups.append(self._watching(_room(layout, model), origin, [largest], Role.GUARD, "room"))
        if self._may_settle(arrangement, blocks):
            groups.append(self._watching(_unsettled(layout, model), origin, [_SETTLED], Role.HINT, "settled"))
        if chart.is_weights and not self.general_field(chart, None).has_loops:
            field = self.general_field(chart, None)
        else:
            is_expanded = not chart.is_weights
            field = self.traced(
                fields.in_blocks(layout, model, arrangement, further_terms(tolerance) * is_expanded), origin
            )
        groups = [group for group in groups if group[1]]
        return self.assemble(
            Frame(chart, GENERAL), origin, field, self._sizes(arrangement, blocks), groups
        ), y

    def model_boundaries(self) -> Sequence[Any]:
        """Each output weight has an event of its own, which does not lose a small share in a difference."""
        return ()

    def teacher_origin(self, size: int, teachers: dict[int, Teacher]) -> np.ndarray | None:
        """It has the w of these teacher's units at these places."""
        origin, units = vector([mpfr(0)] * size), self.model.teacher(self.definition.parameters)
        for place, teacher in teachers.items():
            origin[place] = rounded(units[teacher.index][0]) * teacher.sign
        return origin if teachers else None

    def _watching(
        self, program: Program, origin: Any, own: Sequence[Any], role: Role, name: str
    ) -> EventGroup:
        return self.traced(program, origin, own), [EventSpec(role, name)] * program.outputs

    def _bounds(self, block: Block, factor: float) -> list[mpfr]:
        """Those of `_unchanged`."""
        # On data, a w that diverges may do so only as a logarithm.
        length = self.arranger.length(mpfr(0))
        growth = factor if self.model.teacher(self.definition.parameters) else min(factor, 1.5)
        return [abs(block.A) / factor, max(abs(block.w), 8 * length) * growth]

    def _end_specs(self, blocks: dict[int, Block]) -> list[EventSpec]:
        specs = []
        for block in blocks.values():
            merged = Reason.LINEAR_UNIT if block.is_self_mirrored else Reason.DERIVATIVE_UNIT
            passes = self.structure.through and (self._passes_linear_units or not block.is_self_mirrored)
            specs += [EventSpec(Role.EVENT, merged, stops=not passes)] * bool(block.pair)
            specs += [EventSpec(Role.EVENT, Reason.DEAD_UNIT)] * (not block.pair or block.is_self_mirrored)
        return specs

    @property
    def _passes_linear_units(self) -> bool:
        """Beyond that end the unit's w is imaginary."""
        return self.model.room(0, -TINY, self.definition.largest_input) > 0

    def _may_settle(self, arrangement: Arrangement, blocks: dict[int, Block]) -> bool:
        chart, teacher = arrangement.chart, self.model.teacher(self.definition.parameters)
        is_one_group = isinstance(chart, Cluster) and len(chart.links) == len(blocks) - 1
        return is_one_group and len(teacher) == len(arrangement.teachers) == 1 and not chart.extends_weights

    def _sizes(self, arrangement: Arrangement, blocks: dict[int, Block]) -> ErrorScale:
        units, floors = self.model.units, np.full(len(self.model.units.names), TINY)
        floors[free_places(units)] = 1
        for root in arranging.members_of(units, arrangement.chart, floors):
            if not (arrangement.teacher_of(root) or blocks[root].is_self_mirrored):
                floors[units.inputs[root][0]] = DISTANCE_FLOOR if units.is_odd else 1
        return ErrorScale(floors)


@cached
def _ends(layout: StateLayout, model: UnitSum) -> Program:
    """What vanishes where two units merge, and where one dies."""

    def values(state: State) -> list[Any]:
        blocks = blocks_at(model.units, layout.chart, state.y).values()
        return [x for b in blocks for x in ([b.D, b.B][: 1 + b.is_self_mirrored] if b.pair else [b.A])]

    return layout.program(values)


@cached
def _room(layout: StateLayout, model: UnitSum) -> Program:
    def values(state: State) -> list[Any]:
        blocks = blocks_at(model.units, layout.chart, state.y).values()
        return [
            block.D.if_less(0, model.room(block.w, block.D, state.extra[0]), 1)
            for block in blocks
            if block.pair
        ]

    return layout.program(values, 1)


@cached
def _unchanged(layout: StateLayout, model: UnitSum) -> Program:
    """Negative once a single unit's |v| is below its bound, or its |w| above."""
    pairs = [
        own for own in atlas.lineage(layout.chart) if own.extends_weights and not isinstance(own, Cluster)
    ]
    singles = len(model.units) - sum(len({*pair.map_identity[:2]}) for pair in pairs)

    def margins(state: State) -> list[Any]:
        blocks = [x for x in blocks_at(model.units, layout.chart, state.y).values() if not x.pair]
        bounds = zip(blocks, state.extra.reshape(-1, 2), strict=True)
        return [x for b, (v, w) in bounds for x in (b.A.apply("abs") - v, w - b.w.apply("abs"))]

    return layout.program(margins, 2 * singles)


@cached
def _unsettled(layout: StateLayout, model: UnitSum) -> Program:
    """Negative once the root of the only group is the teacher, and the other units have faded."""

    def excess(state: State) -> Any:
        ((root, members),) = arranging.members_of(model.units, layout.chart, state.y).items()
        small = [state.offset[model.units.inputs[root][0]], *(x.block.A for x in members[1:])]
        # All errors decay as exp(−t), so those of the other weights are then as small.
        return (sum(x.apply("abs") for x in small) - state.extra[0]).maximum(400 - state.t)

    return layout.program(excess, 1)
