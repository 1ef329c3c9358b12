"""From a problem to the initial value problem that the solver gets, and back from its steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.base.limits import (
    MAX_BITS,
    MAX_EXPANDED_UNITS,
    MAX_FACTORED_WEIGHTS,
    MAX_UNKNOWNS,
    MAX_WATCHED_WEIGHTS,
)
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.blowdown.moments_system import MomentsSystem
from flowlab.flows.blowdown.system import BlowdownSystem, SeriesSystem
from flowlab.flows.events import LossBelow
from flowlab.flows.flow import FLOWS, NATURAL, options_of, undamped_natural
from flowlab.flows.problems import rank
from flowlab.flows.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.flows.problems.sharing import shared_parts
from flowlab.flows.problems.user_checks import check_user_parts
from flowlab.flows.systems.flow import (
    LEAVES_CHART,
    LINEAR,
    FlowEvent,
    FlowParameters,
    FlowStructure,
    FlowSystem,
    start_floors,
)
from flowlab.flows.systems.piecewise import system_of
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.flows.systems.switching import SwitchingSystem
from flowlab.models import atlas
from flowlab.models.clusters import Reflection, close_units, neighbours
from flowlab.models.definition import Definition
from flowlab.models.points import Location
from flowlab.models.user_chart import UserChart
from flowlab.numbers.exact import rational
from flowlab.numbers.multiprecision import MASTER_BITS, precision, smallness, to_float
from flowlab.numbers.types import ExactArray, FloatArray
from flowlab.solver.system import EventSpec, InitialValueProblem, Role
from flowlab_charts.chart import AtlasChart
from flowlab_charts.units import HiddenUnits

System = TypeVar("System", bound=FlowSystem)

# A level at the plateau's loss is lowered by 2 to the minus this, which is below the square of u's floor.
_BELOW_PLATEAU = 400

NOT_BACKWARDS = "t_end is negative; expected a positive time, since {} may slide, and so has no unique past"


class OdeFormulation:
    """The formulation of an equation. It has the attributes of a `FlowFormulation` that results read."""

    subspace, most_digits, finds_clusters = (0, 0), MAX_BITS, False

    def __init__(self, problem: OdeProblem) -> None:
        self.problem, self.integrated = problem, self

    def traced_throughout(self, excluded: Iterable[tuple[int, ...]]) -> OdeFormulation:
        return self

    def check(self) -> None:
        """Refuse a large equation that cannot be traced, since only a trace can show that it is sparse."""
        size = self.problem.size
        if size > MAX_UNKNOWNS and isinstance(why := self.problem.f.trace, Exception):
            raise InputError(
                f"y0 has length {size}; expected at most {MAX_UNKNOWNS}, or a sparse f that can be traced. "
                f"This one cannot: {why}"
            ) from why

    def ivp(self) -> InitialValueProblem:
        problem, events, specs = self.problem, [], []
        (t0, t_end), accuracy = problem.t_span, problem.accuracy
        for index, event in enumerate(problem.events):
            events.append(event.g.for_solver([t0, *problem.y0], t_end))
            specs.append(event.spec(index))
        system = system_of(problem.f, t_end, tuple(events), tuple(specs), accuracy.floor)
        if breaks := accuracy.breaks:
            breaks = tuple(t for t in breaks if min(t0, t_end) <= t <= max(t0, t_end))
            breaks = breaks if t_end >= t0 else breaks[::-1]
        return InitialValueProblem(
            system, t0, t_end, problem.y0, accuracy.max_steps, max_step=accuracy.max_step, breaks=breaks
        )


class FlowFormulation:
    """The choice of a hybrid system for a flow, which suits any model.

    A model that knows a better system or a smaller space registers a subclass with `formulate_flow`.
    """

    # The dimension of the subspace that the run keeps to, and the spare dimensions across it.
    subspace = 0, 0
    # Whether a run that may choose its chart links the units that draw together.
    finds_clusters = True

    def __init__(self, problem: FlowProblem) -> None:
        self.problem, self.definition, self.start = problem, problem.definition, problem.start
        # The linear field of a run that has converged holds only forwards.
        self.excluded: frozenset[tuple[int, ...]] = frozenset([LINEAR] if problem.t_end < 0 else [])
        self.is_undamped_natural = problem.rule == NATURAL and not options_of(problem.flow)["damping"]

    def traced_throughout(self, excluded: Iterable[tuple[int, ...]]) -> FlowFormulation:
        """A formulation of the same curve in the whole space, with traced fields only.

        It does without the `excluded` discrete states.
        """
        formulation = FlowFormulation(self.problem)
        formulation.excluded |= set(excluded)
        formulation.finds_clusters = self.is_undamped_natural
        return formulation

    @property
    def most_digits(self) -> int:
        """The most decimal digits of a tolerance, with bits to spare for measuring rounding errors."""
        return (self.start.most_bits - 48) * 3 // 10

    def system_class(self) -> type[FlowSystem]:
        return self.blowdown_system_class() or self.direct_system_class()

    def blowdown_system_class(self) -> type[SeriesSystem] | None:
        """The system for the undamped natural flow of units with scalar w, or None for any other problem."""
        problem, model = self.problem, self.definition.unit_sum
        if not (self.is_undamped_natural and model and self.finds_clusters and self.rank == problem.size):
            return None
        if self.symmetry:
            return None
        if problem.chart is not None:
            return MomentsSystem if self.definition.as_moments(problem.chart) else None
        return BlowdownSystem if len(model.units) <= MAX_EXPANDED_UNITS else None

    def direct_system_class(self) -> type[SmoothSystem]:
        """The system that integrates the flow's formula as it stands."""
        return SwitchingSystem if self.problem.rule.spectrum_of else SmoothSystem

    @property
    def is_regular(self) -> bool:
        """Whether the field is smooth and has no memory, and runs do not usually end at a singularity."""
        if self.is_undamped_natural:
            return self.start.most_bits == MAX_BITS and self.rank == self.problem.size
        return not (self.problem.rule.spectrum_of or self.problem.rule.memory)

    @functools.cached_property
    def _start_weights(self) -> rank.Weights:
        with precision(MASTER_BITS):
            return tuple(self.start.in_chart(None))

    @functools.cached_property
    def rank(self) -> int:
        """The rank of G at almost all points near the start."""
        if self.definition.has_regular_fisher:
            return self.problem.size
        return rank.generic_rank(shared_parts(self.problem)[0], self._start_weights)

    def check(self) -> None:
        """Refuse what cannot be run."""
        for event in self.problem.user_events:
            self.problem.chart_named(event.chart)
        if self.problem.t_end < 0 and self.problem.rule.spectrum_of:
            raise InputError(NOT_BACKWARDS.format(f"the {self.problem.flow.name} flow"))
        if (size := self.integrated.problem.size) > MAX_UNKNOWNS:
            raise InputError(f"the model has {size} weights; expected at most {MAX_UNKNOWNS}")
        self.integrated.check_size()
        check_user_parts(self.problem, self.defined_in)
        if self.is_undamped_natural and self.definition.has_kinks:
            raise InputError(
                "the rank of G changes at the activation's kinks, so no natural flow of least norm goes "
                "through them; expected a damping for the natural flow"
            )
        if self.problem.through and self.is_undamped_natural and not self.integrated.can_go_through:
            raise InputError(
                f"through=True does not apply to {self.definition.model}; it needs one layer of at most "
                f"{MAX_EXPANDED_UNITS} smooth units with scalar w and free outputs, "
                "no weight decay, and chart='auto'"
            )
        # A run needs about 12 digits more than it keeps.
        digits, most = self.problem.accuracy.nominal_digits, self.most_digits - 12
        if digits > most:
            raise InputError(
                f"{digits} digits are asked for; expected at most {most} for this model's averages"
            )

    @property
    def can_go_through(self) -> bool:
        """Whether the natural flow has a continuation through its ends.

        Only output weights of both signs lead to such ends.
        """
        units = self.definition.hidden_units
        return not units or units.has_shares or self.blowdown_system_class() is BlowdownSystem

    def check_size(self) -> None:
        """Refuse a model that is too large for the flow's factorisations."""
        flow, size = self.problem.flow, self.problem.size
        most = MAX_FACTORED_WEIGHTS.get(flow.name, size)
        if type(flow) is type(FLOWS.get(flow.name)) and size > most:
            raise InputError(
                f"the model has {size} weights; expected at most {most} for the {flow.name} flow"
            )

    @functools.cached_property
    def defined_in(self) -> AtlasChart:
        """The branch of the chart that the flow is defined in."""
        chart = self.problem.chart_named(self.problem.defined_in)
        return self.problem.chart_named("weights") if chart.is_weights else self.start.branch(chart)

    @functools.cached_property
    def error_chart(self) -> AtlasChart:
        """The chart in which the global error is measured."""
        return self.problem.chart or self.definition.preferred_chart(self.start.chart) or self.defined_in

    def ivp(self) -> InitialValueProblem:
        problem, system = self.problem, self.system(self.system_class())
        return InitialValueProblem(system, *problem.t_span, self.start, problem.accuracy.max_steps)

    def system(self, kind: type[System]) -> System:
        """The problem's hybrid system of this class. One from an earlier call is reused if it can be."""
        problem, events, levels = self.problem, [], {}
        for index, event in enumerate(problem.events):
            if isinstance(event, LossBelow):
                events.append(FlowEvent(event.spec(index)))
                levels[index] = self._level(event)
            else:
                events.append(self._event(event.spec(index), event.g, problem.chart_named(event.chart)))
        charts = (
            [self.defined_in] if problem.chart is None else dict.fromkeys([problem.chart, self.defined_in])
        )
        boundaries = [self._event(LEAVES_CHART, g, chart) for chart in charts if (g := _boundary(chart))]
        model_boundaries = [
            self._event(
                EventSpec(Role.EVENT, reason, -1),
                UserFunction(function, "the model's boundary", problem.size, ()),
                problem.chart_named("weights"),
            )
            for reason, function in self.definition.boundaries().items()
        ]
        definition, rule, is_shared = shared_parts(problem)
        if rule.uses_fisher and not definition.has_regular_fisher:
            definition.check_fisher(np.array(self._start_weights))
        if rule.spectrum_of and not (any(options_of(problem.flow).values()) or definition.has_regular_fisher):
            rank.check_regular(definition, self._start_weights, rule.spectrum_of)
        if self.is_undamped_natural and not definition.has_regular_fisher:
            if not (issubclass(kind, SeriesSystem) and self._starts_in_a_cluster()):
                rank.check_start(definition, self._start_weights, self.rank)
            rule = undamped_natural(None if self.rank == problem.size else self.rank)
        structure = FlowStructure(
            objective=definition.objective,
            rule=rule,
            chart=problem.chart,
            weights=problem.chart_named("weights"),
            defined_in=self.defined_in,
            error_chart=self.error_chart,
            floor=problem.accuracy.floor or self._floors_from_start(),
            through=problem.through,
            events=tuple(events),
            boundaries=tuple(boundaries),
            model_boundaries=tuple(model_boundaries),
            excluded=self.excluded,
            watched=self.watched_units(),
            moves_origin=self.finds_clusters,
            symmetry=self.symmetry,
        )
        t_end = problem.t_end if problem.rule.spectrum_of else None
        parameters = FlowParameters(definition, tuple(options_of(problem.flow).values()), levels, t_end)
        return kind.built(structure, parameters) if is_shared else kind(structure, parameters)

    @functools.cached_property
    def symmetry(self) -> Reflection | None:
        """The reflection that the undamped natural flow has to keep exactly, if the start has one.

        Where units meet, the flow would magnify an asymmetric error without bound.
        """
        is_kept = self.is_undamped_natural and self.finds_clusters and self.defined_in.is_weights
        return self.definition.reflection_of(self.start) if is_kept else None

    def _starts_in_a_cluster(self) -> bool:
        """Whether units with scalar w lie close together, but apart, and none has a weight that is zero."""
        units, weights = self.definition.hidden_units, np.array(self._start_weights)
        assert units is not None
        with precision(MASTER_BITS):
            gaps = [gap.size for gap in close_units(units, weights, 1e-2)]
        return bool(gaps) and all(gaps) and (units.has_shares or all(weights[: 2 * len(units)]))

    def watched_units(self) -> HiddenUnits | None:
        """The units that the run links if they draw together, or None.

        With a user's `floor` or `atol` there are none, since those say what error their differences may have.
        """
        problem, units = self.problem, self.definition.hidden_units
        is_free = (
            problem.chart is None
            and self.defined_in.is_weights
            and not (problem.accuracy.floor or problem.accuracy.atol)
        )
        if not (self.finds_clusters and is_free and units and self.definition.has_isolated_units):
            return None
        return units if problem.size <= MAX_WATCHED_WEIGHTS and any(neighbours(units)) else None

    @property
    def takes_floors_from_start(self) -> bool:
        """Whether neither the user nor the chart gives floors, so that a small start lowers them."""
        chart = self.error_chart
        return not (self.problem.accuracy.floor or chart.is_optional) and set(chart.floors()) == {1}

    def _floors_from_start(self) -> tuple[float, ...] | None:
        if not self.takes_floors_from_start:
            return None
        with precision(MASTER_BITS):
            floors = start_floors(to_float(self.start.in_chart(self.error_chart)))
        return tuple(floors.tolist()) if floors.min() < 1 else None

    def _event(self, spec: EventSpec, g: UserFunction, chart: AtlasChart) -> FlowEvent:
        with precision(MASTER_BITS):
            return FlowEvent(spec, g.for_solver([mpfr(0), *self.start.in_chart(chart)]), chart)

    def _level(self, event: LossBelow) -> tuple[mpfr, int]:
        """The loss at which the event fires, and the bits that cancel in comparing the loss with that."""
        with precision(MASTER_BITS):
            first = self.definition.function("loss", self.start.chart)(self.start.values())[0]
            unit = self.definition.plateau_loss() if event.of == "plateau" else first if event.of else mpfr(1)
            level = unit * rational(event.value)
            if event.of == "plateau" and event.value == 1:
                # A trapped run approaches this level for ever, and rounding must not take it across.
                return level * (1 - mpfr(2) ** -_BELOW_PLATEAU), _BELOW_PLATEAU
            return level, smallness([level, level - first]) + 6

    # The methods below change only for a problem that is integrated in a subspace.

    @property
    def integrated(self) -> FlowFormulation:
        """The formulation of the problem that the solver integrates."""
        return self

    def basis(self) -> FloatArray | None:
        """The basis of the subspace, or None for the whole space."""
        return None

    def in_subspace(self, dimension: int, spare: int) -> FlowFormulation:
        """The formulation in the subspace that a file records."""
        return self

    def convert(self, source: AtlasChart, chart: AtlasChart, y: ExactArray) -> ExactArray:
        """A point of the integrated problem, in a chart of this one."""
        return atlas.convert(source, chart, y)

    def embed(self, chart: AtlasChart, velocity: ExactArray) -> ExactArray:
        """A velocity of the integrated problem, as one of this problem."""
        return velocity

    def embed_location(self, location: Location) -> Location:
        """A point of the integrated problem, as one of this problem."""
        return location

    def embed_rows(self, chart: AtlasChart, rows_in: Callable[[AtlasChart], FloatArray]) -> FloatArray | None:
        """Float64 rows in `chart`, made from those of the integrated problem if that is accurate enough."""
        return None


def _boundary(chart: AtlasChart) -> UserFunction | None:
    """The function that changes sign at the edge of the chart's domain, if it has one."""
    if isinstance(chart, UserChart):
        return chart.functions["contains"] if chart.defines("contains") else None
    is_bounded = type(chart).boundary is not AtlasChart.boundary
    return UserFunction(chart.boundary, "the boundary", len(chart.coordinates), ()) if is_bounded else None


Formulation = FlowFormulation | OdeFormulation


@functools.singledispatch
def formulate_flow(definition: Definition, problem: FlowProblem) -> FlowFormulation:
    """The formulation that is registered for this type of definition."""
    return FlowFormulation(problem)


def formulate(problem: Problem) -> Formulation:
    return (
        OdeFormulation(problem)
        if isinstance(problem, OdeProblem)
        else formulate_flow(problem.definition, problem)
    )
