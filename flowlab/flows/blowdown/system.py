"""The hybrid systems of the natural flow of units with scalar w. Nothing cancels in them as units meet."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.flows.blowdown import arrangement as arranging
from flowlab.flows.blowdown import fields
from flowlab.flows.blowdown.arrangement import LEAST_RATIO, Arrangement, Arranger, Teacher
from flowlab.flows.blowdown.ends import ends_ahead
from flowlab.flows.systems.ends import ExtrapolatedEnding
from flowlab.flows.systems.flow import GENERAL, ChartMeasure, EventGroup, FlowEvent, Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models import atlas
from flowlab.models.blocks import Block, blocks_at, free_places
from flowlab.models.state import State, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.multiprecision import rounded, vector
from flowlab.numbers.types import ExactArray, Number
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
from flowlab.tracing.tape import Symbol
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
    """The extra terms with which a series errs far less than a step. The two runs of a check differ in it."""
    return math.ceil(tolerance.bits / math.log2(LEAST_RATIO))


class SeriesSystem(SmoothSystem):
    """The base of the systems that expand close units in a series. A subclass defines `arranged`."""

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

    @abstractmethod
    def arranged(self, chart: AtlasChart, y: ExactArray, tolerance: Tolerance) -> Entry:
        """The mode whose groups of units suit the point y of a chart, and the point in that mode."""

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        chart, discrete = segment.frame
        if discrete == GENERAL:
            return self.arranged(chart, y, tolerance)
        return self.mode_at_rest(chart, y, self.sizes(chart)), y

    def model_boundaries(self) -> Sequence[FlowEvent]:
        """No boundaries. An event on each output weight finds a small share that a difference would lose."""
        return ()

    def teacher_origin(self, size: int, teachers: dict[int, Teacher]) -> ExactArray | None:
        """The origin that has the w of each of these teacher's units at its place, if there are any."""
        origin, units = vector([mpfr(0)] * size), self.model.teacher(self.definition.parameters)
        for place, teacher in teachers.items():
            origin[place] = rounded(units[teacher.index][0]) * teacher.sign
        return origin if teachers else None

    def watching(
        self, program: Program, origin: ExactArray | None, extra: Sequence[Number], role: Role, name: str
    ) -> EventGroup:
        """The event functions of a program, all with one role and name."""
        return self.traced(program, origin, extra), [EventSpec(role, name)] * program.outputs


class BlowdownSystem(SeriesSystem):
    """A system whose charts link the units that lie close together, and hold those that merge as pairs."""

    def shortest_step(self, rtol: float) -> float:
        """The default for any system: a faint unit may go from a group to its end in an instant."""
        return HybridSystem.shortest_step(self, rtol)

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        mode, y = self.arranged(ivp.start.chart, ivp.start.values(), tolerance)
        # Within a group the gradient may be too small to be told from zero, and the velocity is not.
        if mode.frame.chart.is_weights and self.is_at_rest(ivp.start, tolerance):
            return self.mode_at_rest(mode.frame.chart, y, self.sizes(mode.frame.chart)), y
        return mode, y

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
            end = min(ends, key=lambda end: end.error, default=None)
            if end and end.error < tolerance.rtol:
                detail = self.definition.final_messages.get(end.reason, "")
                return ExtrapolatedEnding(
                    end.reason, detail, end.exponent, is_beyond=True, time_left=end.time_left
                )
            factor = end.factor_until(tolerance.rtol) if end else factor
        return self.arranged(chart, event.y, tolerance, factor)

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason in (Reason.BLOW_UP, Reason.NOT_FINITE):
            segment, _, y = solution.last()
            if any(block.D < 0 for block in blocks_at(self.model.units, segment.frame.chart, y).values()):
                detail = "the continuation is singular at its complex weights. End the run earlier."
                return Ending(Reason.BLOW_UP, detail, ending.exponent, is_beyond=True)
        return super().explain(ivp, solution, ending)

    def error_measures(self, ivp: InitialValueProblem, frame: Frame) -> Sequence[ErrorMeasure]:
        chart, current = self.structure.error_chart, frame.chart
        first = ChartMeasure(chart, self.sizes(chart), is_fragile=True, is_optional=True)
        return [first, ChartMeasure(current, self.sizes(current), is_additional=True)]

    def arranged(
        self, chart: AtlasChart, y: ExactArray, tolerance: Tolerance, factor: float = _FIRST_FACTOR
    ) -> Entry:
        """The mode for the point y. It is examined for an end once a weight has changed by `factor`."""
        arrangement, y = self.arranger.arrange(chart, y)
        model, chart = self.model, arrangement.chart
        layout = StateLayout(self.objective, chart)
        blocks = blocks_at(model.units, chart, y)
        origin = self.teacher_origin(len(y), {model.units.inputs[x.root][0]: x for x in arrangement.teachers})
        largest, limits = self.definition.largest_input, self.arranger.limits(arrangement, y)
        # A unit that leaves its group fades by many orders of magnitude, far from any end.
        linked = {link.unit for link in links_of(chart)}
        bounds = [
            x
            for k, block in blocks.items()
            if not block.pair
            for x in self._bounds(block, max(factor, _LINKED_FACTOR) if k in linked else factor)
        ]
        groups: list[EventGroup] = [
            (self.traced(_ends(layout, model), origin), self._end_specs(blocks)),
            self.watching(
                arranging.guards(layout, model, arrangement), origin, [largest], Role.GUARD, "arrange"
            ),
            self.watching(
                arranging.hints(layout, model, arrangement, len(limits)),
                origin,
                [largest, *limits],
                Role.HINT,
                "arrange",
            ),
            self.watching(_unchanged(layout, model), origin, bounds, Role.HINT, "changed"),
        ]
        if arrangement.far:
            groups.append(self.watching(_room(layout, model), origin, [largest], Role.GUARD, "room"))
        if self._may_settle(arrangement, blocks):
            groups.append(self.watching(_unsettled(layout, model), origin, [_SETTLED], Role.HINT, "settled"))
        if chart.is_weights and not self.general_field(chart, None).has_loops:
            field = self.general_field(chart, None)
        else:
            terms = 0 if chart.is_weights else further_terms(tolerance)
            field = self.traced(fields.in_blocks(layout, model, arrangement, terms), origin)
        groups = [group for group in groups if group[1]]
        sizes = self._sizes(arrangement, blocks)
        return self.assemble(Frame(chart, GENERAL), origin, field, sizes, groups), y

    def _bounds(self, block: Block, factor: float) -> list[mpfr]:
        """The parameters of `_unchanged` for one unit: the least |v| and the greatest |w|."""
        # On data, a w that diverges may do so only as a logarithm.
        length = self.arranger.length(mpfr(0))
        growth = factor if self.model.teacher(self.definition.parameters) else min(factor, 1.5)
        return [abs(block.A) / factor, max(abs(block.w), 8 * length) * growth]

    def _end_specs(self, blocks: dict[int, Block]) -> list[EventSpec]:
        """What the solver does with each output of `_ends`."""
        specs = []
        for block in blocks.values():
            merged = Reason.LINEAR_UNIT if block.is_self_mirrored else Reason.DERIVATIVE_UNIT
            passes = self.structure.through and (self._passes_linear_units or not block.is_self_mirrored)
            if block.pair:
                specs.append(EventSpec(Role.EVENT, merged, stops=not passes))
            if not block.pair or block.is_self_mirrored:
                specs.append(EventSpec(Role.EVENT, Reason.DEAD_UNIT))
        return specs

    @property
    def _passes_linear_units(self) -> bool:
        """Whether the averages can be computed beyond that end, where the unit's w is imaginary."""
        return self.model.room(0, -TINY, self.definition.largest_input) > 0

    def _may_settle(self, arrangement: Arrangement, blocks: dict[int, Block]) -> bool:
        """Whether all units form one group about the teacher's only unit."""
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
    """The event functions that vanish where two units merge, and where one dies."""

    def values(state: State) -> list[Symbol]:
        found = []
        for block in blocks_at(model.units, layout.chart, state.y).values():
            found.append(block.D if block.pair else block.A)
            if block.is_self_mirrored:
                found.append(block.B)
        return found

    return layout.program(values)


@cached
def _room(layout: StateLayout, model: UnitSum) -> Program:
    """For each pair, a guard that is positive while its averages can be computed."""

    def values(state: State) -> list[Symbol]:
        blocks = blocks_at(model.units, layout.chart, state.y).values()
        return [
            block.D.if_less(0, model.room(block.w, block.D, state.extra[0]), 1)
            for block in blocks
            if block.pair
        ]

    return layout.program(values, 1)


@cached
def _unchanged(layout: StateLayout, model: UnitSum) -> Program:
    """Hints that turn negative once a single unit's |v| is below its bound, or its |w| above."""
    pairs = [
        ancestor
        for ancestor in atlas.lineage(layout.chart)
        if ancestor.extends_weights and not isinstance(ancestor, Cluster)
    ]
    singles = len(model.units) - sum(len({*pair.map_identity[:2]}) for pair in pairs if pair.map_identity)

    def margins(state: State) -> list[Symbol]:
        blocks = [x for x in blocks_at(model.units, layout.chart, state.y).values() if not x.pair]
        bounds = zip(blocks, state.extra.reshape(-1, 2), strict=True)
        return [x for b, (v, w) in bounds for x in (b.A.apply("abs") - v, w - b.w.apply("abs"))]

    return layout.program(margins, 2 * singles)


@cached
def _unsettled(layout: StateLayout, model: UnitSum) -> Program:
    """A hint that turns negative once the only group's root is the teacher, and the others have faded."""

    def excess(state: State) -> Symbol:
        ((root, members),) = arranging.members_of(model.units, layout.chart, state.y).items()
        small = [state.offset[model.units.inputs[root][0]], *(x.block.A for x in members[1:])]
        # All errors decay as exp(−t), so those of the other weights are then as small.
        return (sum(x.apply("abs") for x in small) - state.extra[0]).maximum(400 - state.t)

    return layout.program(excess, 1)
