"""Which system integrates a perceptron's flow, and in which space."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BITS, MAX_LAPACK_DIGITS, MAX_WEIGHTS
from flowlab.flows.events import UserEvent
from flowlab.flows.flow import FLOWS, PLAIN, is_built_in, options_of
from flowlab.flows.problems.formulation import NOT_BACKWARDS, FlowFormulation, formulate_flow
from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.systems.flow import FlowSystem
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models import atlas
from flowlab.models.points import Location
from flowlab.networks.perceptron.channels import MOST_UNITS, ChannelSystem
from flowlab.networks.perceptron.definition import PerceptronDefinition, check_nearness
from flowlab.networks.perceptron.erf.fixed_chart import FixedChartSystem
from flowlab.networks.perceptron.erf.measure_system import MeasureSystem
from flowlab.networks.perceptron.reduction import Reduction, reduce
from flowlab.networks.perceptron.relu.system import KinkSystem
from flowlab.networks.perceptron.step_unit import StepUnitSystem
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray
from flowlab_charts import Overlap
from flowlab_charts.chart import AtlasChart
from flowlab_charts.units import HiddenUnits

# Up to this many weights, the whole field is traced.
_MAX_TRACED_WEIGHTS = {"plain": 30, "natural": 60, "pinv": 20, "absh": 10}


@formulate_flow.register(PerceptronDefinition)
def _formulate(network: PerceptronDefinition, problem: FlowProblem) -> FlowFormulation:
    reduction = reduction_of(problem) if network.shape.inputs > 1 else None
    return ReducedFormulation(problem, reduction) if reduction else PerceptronFormulation(problem)


class PerceptronFormulation(FlowFormulation):
    """A perceptron's flow, integrated on all its inputs."""

    definition: PerceptronDefinition

    def traced_throughout(self, excluded: Iterable[tuple[int, ...]]) -> FlowFormulation:
        is_measure = self.is_undamped_natural and self.definition.is_scalar_pair
        formulation = PerceptronFormulation(
            dataclasses.replace(self.problem, chart=None) if is_measure else self.problem
        )
        formulation.excluded |= set(excluded)
        formulation.uses_arrays, formulation.finds_clusters = False, self.is_undamped_natural
        return formulation

    def system_class(self) -> type[FlowSystem]:
        if self.is_undamped_natural and self.definition.is_scalar_pair:
            return MeasureSystem if self.problem.chart is None else FixedChartSystem
        problem, shape = self.problem, self.definition.shape
        if self.definition.data_with_kinks is not None:
            return KinkSystem
        if blowdown := self.blowdown_system_class():
            return blowdown
        if self.is_undamped_natural and self.definition.most_bits < MAX_BITS:
            return StepUnitSystem
        is_free = problem.rule == PLAIN and problem.chart is None and self.defined_in.is_weights
        can_merge = shape.fixed_outputs is None and 2 <= shape.units <= MOST_UNITS
        if is_free and can_merge and not (self.uses_arrays or self.definition.task.activation.slopes):
            return ChannelSystem
        return self.direct_system_class()

    def direct_system_class(self) -> type[SmoothSystem]:
        if not self.uses_arrays:
            return super().direct_system_class()
        # Imported late, because SciPy's LAPACK is slow to load.
        from flowlab.networks.perceptron.array_systems import ArraySwitchingSystem, ArraySystem

        return ArraySwitchingSystem if self.problem.rule.spectrum_of else ArraySystem

    @property
    def is_regular(self) -> bool:
        return super().is_regular and not self.is_undamped_natural and self.definition.data_with_kinks is None

    def check(self) -> None:
        self._check_task()
        inner = self.integrated
        assert isinstance(inner, PerceptronFormulation)
        super().check()
        with precision(MASTER_BITS):
            if self.is_undamped_natural and inner.definition.is_singular(inner.start):
                raise InputError(
                    f"{self.start} lies on the singular set, where the undamped natural flow is not defined; "
                    "expected a start off it, or a damping"
                )
            if isinstance(chart := inner.error_chart, Overlap) and inner.start.chart != chart:
                check_nearness(chart.split(inner.start.in_chart(chart))[0])

    @property
    def can_go_through(self) -> bool:
        return self.definition.is_scalar_pair or super().can_go_through

    def watched_units(self) -> HiddenUnits | None:
        return None if self.uses_arrays else super().watched_units()

    def _check_task(self) -> None:
        network, task, flow = self.definition, self.definition.task, self.problem.flow
        if self.problem.rule.spectrum_of and network.data_with_kinks is not None:
            raise InputError(
                f"the {flow.name} flow does not follow the kinks of {task.activation.name}; "
                "expected another flow, such as fl.Natural(damping=1e-3), or a smooth activation"
            )
        if self.problem.t_end < 0 and network.data_with_kinks is not None:
            raise InputError(NOT_BACKWARDS.format(f"a flow of {task.activation.name} units"))

    def check_size(self) -> None:
        _ = self.uses_arrays  # It refuses a network that is too large.

    @functools.cached_property
    def defined_in(self) -> AtlasChart:
        # Where G is regular, the undamped natural flow is the same in every chart.
        self.problem.chart_named(self.problem.defined_in)
        is_any = self.is_undamped_natural and self.rank == self.problem.size
        return self.problem.chart_named("weights") if is_any else super().defined_in

    @functools.cached_property
    def error_chart(self) -> AtlasChart:
        return (self.problem.chart or self.defined_in) if self.uses_arrays else super().error_chart

    @functools.cached_property
    def uses_arrays(self) -> bool:
        """Whether the field is too large to trace. Raises an `InputError` if arrays cannot do it either."""
        problem, name, size = self.problem, self.problem.flow.name, self.problem.size
        if name not in MAX_WEIGHTS or size <= _MAX_TRACED_WEIGHTS.get(name, 0):
            return False
        if not (self.definition.is_erf and is_built_in(problem.flow) and name in _MAX_TRACED_WEIGHTS):
            in_weights = (
                self.definition.task.data and name == "plain" and self.definition.data_with_kinks is None
            )
            most_in_weights, most_otherwise = MAX_WEIGHTS[name]
            most = most_in_weights if in_weights and super().error_chart.is_weights else most_otherwise
            if size > most and type(problem.flow) is type(FLOWS[name]):
                raise InputError(
                    f"the run has {size} unknowns; expected at most {most} for the {name} flow here"
                )
            return False
        on_arrays, traced = MAX_WEIGHTS[name]
        if not ((problem.chart or self.defined_in).is_weights and self.defined_in.is_weights):
            limit, case = traced, " in a chart other than the weights"
        elif problem.rule.spectrum_of and problem.accuracy.nominal_digits > MAX_LAPACK_DIGITS:
            limit, case = traced, f" beyond {MAX_LAPACK_DIGITS} digits, or rtol=1e-{MAX_LAPACK_DIGITS + 3}"
        else:
            limit, case = on_arrays, ""
        if size > limit:
            raise InputError(
                f"the run has {size} unknowns, counted within the span of the weights where it keeps to one; "
                f"expected at most {limit} for the {name} flow{case}"
            )
        # Only the overlap chart keeps the digits of a small u.
        return not (case or (problem.chart is None and size <= traced and self._starts_within(1e-3)))

    def _starts_within(self, distance: float) -> bool:
        """Whether the start was given this near to the overlap set."""
        chart = self.start.chart
        return isinstance(chart, Overlap) and max(abs(chart.split(self.start.coordinates)[0])) < distance

    def in_subspace(self, dimension: int, spare: int) -> FlowFormulation:
        reduction = reduce(self.start, spare) if dimension else None
        return (
            ReducedFormulation(self.problem, reduction) if reduction else PerceptronFormulation(self.problem)
        )


class ReducedFormulation(PerceptronFormulation):
    """A flow that keeps to the span of the teacher's weights and the start's, and is integrated there."""

    def __init__(self, problem: FlowProblem, reduction: Reduction) -> None:
        super().__init__(problem)
        self.reduction = reduction
        self.subspace = reduction.span.dimension, reduction.inputs - reduction.span.dimension
        # Embedding in many inputs is slow, so it is done in float64 if that has all the digits.
        self._embeds_floats = problem.size > 100 and problem.accuracy.nominal_digits <= 12

    @functools.cached_property
    def integrated(self) -> FlowFormulation:
        problem, reduction, old = self.problem, self.reduction, self.problem.accuracy
        size = len(reduction.location)

        def inside(chart: str | AtlasChart) -> AtlasChart:
            return reduction.inside(problem.chart_named(chart))

        def restricted(event: UserEvent) -> UserEvent:
            function = reduction.of_small(event.g.function, inside(event.chart))
            g = dataclasses.replace(event.g, function=function, size=size, wrapped=event.g.function)
            return dataclasses.replace(event, g=g, chart=inside(event.chart))

        within = dataclasses.replace(
            problem,
            defined_in=inside(problem.defined_in),
            start=reduction.location,
            chart=problem.chart and inside(problem.chart),
            events=tuple(
                restricted(event) if isinstance(event, UserEvent) else event for event in problem.events
            ),
            accuracy=dataclasses.replace(
                old, atol=old.atol and old.atol[:size], floor=old.floor and old.floor[:size]
            ),
        )
        return PerceptronFormulation(within)

    @functools.cached_property
    def error_chart(self) -> AtlasChart:
        return self.reduction.outside(self.integrated.error_chart)

    def basis(self) -> FloatArray:
        return self.reduction.span.floats

    def convert(self, source: AtlasChart, chart: AtlasChart, y: ExactArray) -> ExactArray:
        linear = chart if chart.is_rational else self.problem.chart_named("weights")
        small = atlas.convert(source, self.reduction.inside(linear), y)
        long = (
            FLOAT64.unpack(self.embed(linear, to_float(small)))
            if self._embeds_floats
            else self.embed(linear, small)
        )
        return atlas.convert(linear, chart, long)

    def embed(self, chart: AtlasChart, velocity: NumberArray) -> NumberArray:
        return self.reduction.embed(chart, velocity)

    def embed_location(self, location: Location) -> Location:
        return self.reduction.embed_location(location)

    def embed_rows(self, chart: AtlasChart, table: Callable[[AtlasChart], FloatArray]) -> FloatArray | None:
        is_quick = self._embeds_floats and chart.is_rational
        return self.embed(chart, table(self.reduction.inside(chart))) if is_quick else None


def reduction_of(problem: FlowProblem) -> Reduction | None:
    """The problem's start within its span.

    None if there is nothing to gain, or if some part of the problem tells the inputs apart.
    """
    named = [problem.chart or "weights", problem.defined_in, *(event.chart for event in problem.user_events)]
    is_uniform = all(len(set(sizes or ())) < 2 for sizes in (problem.accuracy.atol, problem.accuracy.floor))
    is_isotropic = is_built_in(problem.flow) and problem.rule.memory is None
    if not (is_isotropic and is_uniform and all(problem.chart_named(c).is_rational for c in named)):
        return None
    # The largest eigenvalue sets the cutoff, and may belong to a direction across the span.
    return reduce(problem.start, spare=int(bool(options_of(problem.flow).get("rcond"))))
