"""The hybrid system of a flow with one smooth field.

It moves between the model's preferred chart and the weights, if it is free to, and between the general form
of the field and a special one, if the model offers that.
"""

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.base.limits import MAX_BITS
from flowlab.codegen.functions import Function, Traced
from flowlab.flows.fields import first_memory, smooth_field
from flowlab.flows.flow import NATURAL, PLAIN
from flowlab.flows.systems.clusters import (
    Neighbours,
    cluster_at,
    cluster_hint,
    offset_floor,
    origin_hint,
    origin_limits,
    origin_near,
)
from flowlab.flows.systems.ends import ExtrapolatedEnding, recognise
from flowlab.flows.systems.flow import (
    AT_BOUNDARY,
    AT_REST,
    GENERAL,
    LEAVES_CHART,
    SPECIAL,
    SYMMETRIC,
    EventGroup,
    FlowSystem,
    Frame,
    with_event,
)
from flowlab.models import atlas
from flowlab.models.points import Location
from flowlab.models.state import SpecialField, State, StateLayout, Term
from flowlab.numbers.multiprecision import vector
from flowlab.numbers.types import Exact, ExactArray, Number
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import (
    Entry,
    ErrorScale,
    EventSpec,
    InitialValueProblem,
    Mode,
    Role,
    Tolerance,
    kept,
)
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.augmented import Augmented, without_memory
from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart
from flowlab_charts.cluster import Cluster

# The preferred chart is left above the first distortion, and entered again below the second.
_LEAVE, _RETURN = 10**4, 10**3
# The errors of a run may carry it this many tolerances across a boundary that it only approaches.
_NOISE = 300


class SmoothSystem(FlowSystem):
    """The system of a flow whose modes differ only in their chart, or in the form of one smooth field."""

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        chart, y = ivp.start.enter(self.structure.chart or self._first_chart(ivp.start))
        if self.is_at_rest(ivp.start, tolerance):
            return self.mode_at_rest(chart, y, self.sizes(chart)), y
        units = self.structure.watched
        if units and (cluster := cluster_at(units, ivp.start.in_chart(None), self._held(chart))):
            chart, y = ivp.start.enter(cluster)
        chart, y = self.with_memory(chart, y)
        return self.enter(Frame(chart, self.first_discrete(chart, y, tolerance)), y, tolerance)

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        is_at_rest = segment.frame.discrete == AT_REST
        return self.begin(ivp, tolerance) if is_at_rest else self.enter(segment.frame, y, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        chart, discrete = mode.frame
        if isinstance(event.name, Reason):
            if discrete == GENERAL and self._is_only_approached(mode, event, tolerance):
                return self.enter(Frame(chart, AT_BOUNDARY), event.y, tolerance, event.t)
            return Ending(event.name)
        if event.name in ("chart", "cluster"):
            current = without_memory(chart)
            other = self.structure.error_chart if current.is_weights else self.structure.weights
            y, memory = np.split(event.y, [len(current.coordinates)])
            if event.name == "cluster" and (units := self.structure.watched):
                other = (
                    cluster_at(units, atlas.convert(current, None, y), self._held(current))
                    or self.structure.weights
                )
                discrete = GENERAL if discrete in (SPECIAL, SYMMETRIC) else discrete
            other, y = self.with_memory(other, atlas.convert(current, other, y), memory)
            return self.enter(Frame(other, discrete), y, tolerance, event.t)
        if event.name == "origin":
            return self.enter(mode.frame, event.y, tolerance, event.t)
        return self.enter(Frame(chart, SPECIAL if event.name == "special" else GENERAL), event.y, tolerance)

    def _is_only_approached(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> bool:
        """Whether a boundary of the model was crossed so slowly that only the errors can have done it."""
        if not event.t or event.name not in (boundary.spec.name for boundary in self.model_boundaries()):
            return False
        assert mode.event_function is not None
        point = [event.t, *(event.y if mode.origin is None else event.y - mode.origin)]
        rates = mode.event_function.in_mpfr(tangent=True)([*point, *mode.field(point)])
        rate = rates[[spec.name for spec in mode.event_specs].index(event.name)]
        return abs(rate * event.t) < _NOISE * tolerance.rtol

    def enter(self, frame: Frame, y: ExactArray, tolerance: Tolerance, t: Exact = 0) -> Entry:
        """The mode of a frame, entered at y at the time t. A cluster's chart gets an origin near there."""
        current = without_memory(frame.chart)
        if isinstance(current, Cluster) and self.structure.moves_origin:
            origin = origin_near(current, y)
            mode = self.mode_about(frame, origin, tolerance)
            layout = StateLayout(self.objective, frame.chart, mode.reparametrised)
            hint = self.traced(origin_hint(layout), origin, origin_limits(current, y, t))
            mode = with_event(mode, hint, EventSpec(Role.HINT, "origin"))
            if not (self.structure.floor and current == self.structure.chart):
                floor = np.minimum(mode.sizes.floor, offset_floor(current, y))
                mode = dataclasses.replace(mode, sizes=dataclasses.replace(mode.sizes, floor=floor))
        else:
            mode = super().enter(frame, y, tolerance)[0]
        if scale := frame.chart.error_scale_near(y):
            # A reparametrised time is measured by itself.
            ends = {"like": len(y), "leads": 0, "follows": 0}
            padded: dict[str, Any] = {
                name: np.array([*x, ends[name]] if mode.reparametrised else x) for name, x in scale.items()
            }
            mode = dataclasses.replace(mode, sizes=dataclasses.replace(mode.sizes, **padded))
        return mode, y

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        crossed = [boundary.spec.name for boundary in self.model_boundaries()]
        solution.events = [
            event
            for event in solution.events
            if event.name != LEAVES_CHART.name and (event.name not in crossed or event.t == solution.t)
        ]
        is_stalled = ending.reason in (Reason.BLOW_UP, Reason.NOT_FINITE) and solution.t != 0
        if isinstance(ending, ExtrapolatedEnding):
            ending = ending.applied_to(solution)
        if is_stalled:
            ending = recognise(self, solution, ending)
        if (rank := self.structure.rule.rank) is None:
            return ending
        size = len(self.structure.weights.coordinates)
        note = f" The Fisher matrix has rank {rank} of {size}, so the velocity is the one of least norm."
        return dataclasses.replace(ending, detail=ending.sentence(self.definition.end_messages) + note)

    def shortest_step(self, rtol: float) -> float:
        """Longer for the undamped natural flow of a sum, whose few guard digits run out near an end."""
        size = len(self.structure.weights.coordinates)
        if self.structure.rule.is_undamped and self.definition.bits_with(size) < MAX_BITS:
            return min(1e-12, 1e-2 * rtol)
        return super().shortest_step(rtol)

    def with_memory(
        self, chart: AtlasChart, y: ExactArray, values: ExactArray | None = None
    ) -> tuple[AtlasChart, ExactArray]:
        """The chart and the point with the flow's memory, if it has any. By default that starts here."""
        if (memory := self.structure.rule.memory) is None:
            return chart, y
        if values is None:
            program = first_memory(StateLayout(self.objective, chart), memory, self.structure.defined_in)
            values = self.traced(program, None)([mpfr(0), *y])
        return Augmented(chart, memory.vectors), np.concatenate([y, values])

    def origin_of(self, chart: AtlasChart) -> ExactArray | None:
        """The model's origin in a chart, with zeros for a flow's memory."""
        if not isinstance(chart, Augmented):
            return self.definition.origin(chart)
        origin, of_parent = vector(mpfr(0) for _ in chart.coordinates), self.definition.origin(chart.parent)
        origin[: len(chart.parent.coordinates)] = mpfr(0) if of_parent is None else of_parent
        return origin

    def first_discrete(self, chart: AtlasChart, y: ExactArray, tolerance: Tolerance) -> tuple[int, ...]:
        """The discrete state in which a run from y begins."""
        if (zeros := self._kept_at_zero(chart)) and not any(map(y.item, zeros)):
            return SYMMETRIC
        special = self._special_field(chart, tolerance)
        return SPECIAL if special and special.suits(y) else GENERAL

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        return self.mode_about(frame, self.origin_of(frame.chart), tolerance)

    def mode_about(self, frame: Frame, origin: ExactArray | None, tolerance: Tolerance) -> Mode:
        """The mode whose state is the offset from this origin."""
        chart, rule = frame.chart, self.structure.rule
        is_centred = self.definition.origin(without_memory(chart)) is not None
        sizes, special = self.sizes(chart, is_centred), self._special_field(chart, tolerance)

        def bound(term: Term) -> Function:
            return self.traced(term[0], origin, term[1])

        if frame.discrete == SYMMETRIC:
            field = self.general_field(chart, origin, self._kept_at_zero(chart))
            return self.assemble(
                frame, origin, field, self.sizes(chart), is_well_conditioned=rule.is_well_conditioned
            )
        if special and frame.discrete == SPECIAL:
            guard = bound(special.guard()), [EventSpec(Role.GUARD, "general")]
            return self.assemble(
                frame, origin, bound(special.field()), sizes, [guard], is_well_conditioned=True
            )
        hints = [*self.chart_hints(StateLayout(self.objective, chart), origin)]
        if special:
            hints.append((bound(special.hint()), [EventSpec(Role.HINT, "special")]))
        is_relative = rule.follows_small_weights and self.definition.follows_small_weights
        if is_relative and (chart.is_weights or isinstance(chart, Cluster)) and self.structure.chart is None:
            sizes = ErrorScale([DISTANCE_FLOOR] * len(chart.coordinates))
        field = self.general_field(chart, origin)
        is_at_boundary = frame.discrete == AT_BOUNDARY
        return self.assemble(
            frame if is_at_boundary else Frame(chart, GENERAL),
            origin,
            field,
            sizes,
            hints,
            is_well_conditioned=rule.is_well_conditioned,
            margin=_NOISE * tolerance.rtol if is_at_boundary else 0.0,
        )

    def bare_field(self, chart: AtlasChart, y: ExactArray) -> Function:
        """The velocity near y, as a function of the time and of the coordinates themselves."""
        return self.general_field(chart, None)

    def chart_hints(self, layout: StateLayout, origin: ExactArray | None) -> Sequence[EventGroup]:
        """The hints that turn negative where another chart would do better."""
        current, hints = without_memory(layout.chart), []
        if self._may_switch and not isinstance(current, Cluster):
            preferred = self.structure.error_chart if current.is_weights else current
            program = _suits(layout, preferred, self.structure.rule.follows_small_weights)
            hints.append((self.traced(program, origin), [EventSpec(Role.HINT, "chart")]))
        if units := self.structure.watched:
            hint = self.traced(cluster_hint(layout, units, self._held(current)), origin)
            hints.append((hint, [EventSpec(Role.HINT, "cluster")]))
        return hints

    def _held(self, chart: AtlasChart) -> frozenset[Neighbours]:
        """The pairs of units whose difference the model's charts keep, while the run is in this chart."""
        return self.definition.held_units(
            self.structure.error_chart if chart.is_weights or isinstance(chart, Cluster) else chart
        )

    def _kept_at_zero(self, chart: AtlasChart) -> tuple[int, ...]:
        if SYMMETRIC in self.structure.excluded or not self.structure.defined_in.is_weights:
            return ()
        return self.definition.kept_at_zero(chart) if self.structure.rule in (PLAIN, NATURAL) else ()

    def general_field(
        self, chart: AtlasChart, origin: ExactArray | None, zeros: tuple[int, ...] = ()
    ) -> Traced:
        """The flow's formula in a chart, without the coordinates at `zeros`, which stay zero."""
        rule, defined_in, options = self.structure.rule, self.structure.defined_in, self.parameters.options
        program = smooth_field(
            StateLayout(self.objective, chart), rule, defined_in, len(options), zeros, self.structure.symmetry
        )
        field = self.traced(program, origin, options)
        if (
            rule == PLAIN
            and chart.is_weights
            and chart == defined_in
            and (H := self.definition.float_hessian(len(chart.coordinates)))
        ):
            field.jacobian, field.is_symmetric = lambda point: -H(point[1:]), True
        return field

    def _special_field(self, chart: AtlasChart, tolerance: Tolerance) -> SpecialField | None:
        structure = self.structure
        if structure.rule != PLAIN or SPECIAL in structure.excluded or not structure.defined_in.is_weights:
            return None
        key, known = (chart, tolerance.rtol), self._special_fields
        if key not in known:
            layout = StateLayout(self.objective, chart)
            return kept(known, key, lambda: self.definition.special_field(layout, tolerance))
        return known[key]

    @functools.cached_property
    def _special_fields(self) -> dict[Hashable, SpecialField | None]:
        return {}

    @property
    def _may_switch(self) -> bool:
        """Whether the run is free to move between the preferred chart and the weights."""
        structure = self.structure
        return (
            structure.chart is None and structure.error_chart.is_optional and structure.defined_in.is_weights
        )

    def _first_chart(self, start: Location) -> AtlasChart:
        if not self._may_switch:
            return self.structure.defined_in
        # A run leaves the preferred chart after one step, if that merely does not suit its start.
        preferred = self.definition.image_for(self.structure.error_chart, start)
        can_start = start.chart == preferred or preferred.can_start(start.in_chart(preferred))
        return preferred if can_start else self.structure.defined_in

    def is_at_rest(self, start: Location, tolerance: Tolerance) -> bool:
        """Whether the gradient is zero. Rounding errors would push a run off an unstable equilibrium."""
        # The test costs as much as a short run, so an unchecked one makes it only on a coordinate plane.
        if AT_REST in self.structure.excluded or (not tolerance.checked and start.coordinates[0] != 0):
            return False
        return self.vanishes("gradient", self.structure.weights, start.in_chart(None))


@cached
def _suits(layout: StateLayout, preferred: AtlasChart, follows_small_weights: bool) -> Program:
    """A hint that turns negative where the other of the preferred chart and the weights would do better."""

    def hint(state: State) -> Number:
        distortion = preferred.distortion(state.in_chart(None), state.in_chart(preferred))
        if follows_small_weights:
            distortion += preferred.loss_of_small_weights(state.in_chart(None))
        return _LEAVE - distortion if without_memory(layout.chart) == preferred else distortion - _RETURN

    return layout.program(hint)
