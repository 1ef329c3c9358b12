"""The course of a flow with one smooth field. If free to, it keeps to the overlap chart where that suits."""

from __future__ import annotations

from typing import Any

import gmpy2
import numpy as np

from flowlab.arithmetic.formats import Arithmetic
from flowlab.codegen.functions import Function
from flowlab.codegen.user_functions import cached
from flowlab.flows.flow import Natural, Plain
from flowlab.flows.state import Layout, State, at_rest, smooth_field
from flowlab.geometry import atlas
from flowlab.models.model import Model
from flowlab.perceptron.erf import plain_field
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent, Segment
from flowlab.solver.system import Entry, ErrorScale, EventSpec, Mode, Role, Tolerance
from flowlab.systems.flow import FlowSystem, Watched, cached_mode
from flowlab.tracing.program import Program
from flowlab_charts import Chart, Overlap, Shape, Weights
from flowlab_charts.chart import DISTANCE_FLOOR

# The overlap chart is left for the weights above the first strain, and entered again below the second.
_STRAINED, _RELAXED = 10**4, 10**3
_AT_ZERO = 2.0**-980
_DIRECT, _NEAR, _AT_REST = (0,), (1,), (2,)


class SmoothSystem(FlowSystem):
    def begin(self, tolerance: Tolerance) -> Entry:
        problem = self.problem
        chart, y = self.start._entered(problem.chart or self._first_chart())
        if self._is_at_rest(tolerance):
            layout = Layout(self.objective, chart)
            return self.entry(layout, _AT_REST, y, y, self.traced(at_rest(layout), y), self.sizes(chart), [])
        return self.enter(chart, y, self.first_discrete(chart, y, tolerance), tolerance)

    def resume(self, segment: Segment, y: np.ndarray, tolerance: Tolerance) -> Entry:
        if segment.frame.discrete == _AT_REST:
            return self.begin(tolerance)
        return self.enter(segment.frame.chart, y, segment.frame.discrete, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        chart, discrete = mode.frame
        if event.name == Reason.LEFT_CHART:
            return Ending(Reason.LEFT_CHART)
        if event.name == "chart":
            other = (
                self.problem.chart_named("weights")
                if isinstance(chart, Overlap)
                else self.problem.error_chart
            )
            return self.enter(other, atlas.convert(chart, other, event.y), discrete, tolerance)
        return self.enter(chart, event.y, _NEAR if event.name == "near" else _DIRECT, tolerance)

    def first_discrete(self, chart: Chart, y: np.ndarray, tolerance: Tolerance) -> tuple[int, ...]:
        if series := self._series(chart, tolerance):
            u, z, s, _ = map(float, y - self.origin(chart))
            return _NEAR if abs(s) + abs(u) * (1 + abs(z)) / 2 < series[2] else _DIRECT
        return _DIRECT

    @cached_mode
    def enter(self, chart: Chart, y: np.ndarray, discrete: tuple[int, ...], tolerance: Tolerance) -> Entry:
        flow, layout, origin = self.problem.flow, Layout(self.objective, chart), self.origin(chart)
        sizes, series = self.sizes(chart, origin is not None), self._series(chart, tolerance)
        if series and discrete == _NEAR:
            terms, radius, _ = series
            table = plain_field.coefficients(self.model._best_if_any, terms)
            margin = self.traced(_within(layout, 1), origin, radius), [EventSpec(Role.GUARD, "far")]
            field = self.traced(plain_field.field(layout, terms), origin, *table)
            return self.entry(layout, discrete, y, origin, field, sizes, [margin], is_well_conditioned=True)

        watched = self.chart_hints(layout, origin)
        if series:
            watched.append(
                (self.traced(_within(layout, -1), origin, series[2]), [EventSpec(Role.HINT, "near")])
            )
        if isinstance(flow, Natural) and isinstance(chart, Weights) and self.problem.chart is None:
            # On the way to an end, some weight vanishes as a power of the time left.
            sizes = ErrorScale([DISTANCE_FLOOR] * len(y))
        field = self.traced(
            smooth_field(layout, flow._rule, self.problem.defined_in), origin, *flow._parameters
        )
        return self.entry(
            layout, _DIRECT, y, origin, field, sizes, watched, is_well_conditioned=isinstance(flow, Plain)
        )

    def bare_field(self, chart: Chart, y: np.ndarray) -> Function:
        """The velocity near y, as a function of the time and the coordinates themselves."""
        flow, layout = self.problem.flow, Layout(self.objective, chart)
        return self.traced(smooth_field(layout, flow._rule, self.problem.defined_in), None, *flow._parameters)

    def origin(self, chart: Chart) -> Any:
        """The plateau, if the run may come so near it that s and r would lose their distance from it."""
        is_pair = isinstance(chart, Overlap) and chart.shape.units == 2
        return _plateau(self.model, chart, gmpy2.get_context().precision) if is_pair else None

    def chart_hints(self, layout: Layout, origin: Any) -> list[Watched]:
        if not self._may_switch:
            return []
        return [
            (self.traced(_suits(layout, self.problem.error_chart), origin), [EventSpec(Role.HINT, "chart")])
        ]

    @property
    def _may_switch(self) -> bool:
        problem = self.problem
        return (
            problem.chart is None
            and isinstance(problem.error_chart, Overlap)
            and not atlas.lineage(problem.defined_in)
        )

    def _first_chart(self) -> Chart:
        if not self._may_switch:
            return self.problem.defined_in
        # A start at which the overlap chart merely does not suit leaves it after one step.
        overlap: Any = self.problem.error_chart
        if self.start._chart == overlap:
            return overlap
        u, z = overlap.split(atlas.convert(self.start._chart, overlap, self.start._values()))[:2]
        return overlap if abs(z) * max(abs(u)) < 1e6 else self.problem.defined_in

    def _is_at_rest(self, tolerance: Tolerance) -> bool:
        """Whether the gradient is zero. Rounding errors would push a run off an unstable equilibrium."""
        if not tolerance.checked and all(x != 0 for x in self.start._coordinates[:1]):
            return False
        gradient = self.model._function("gradient", self.problem.chart_named("weights"))
        return all(abs(gradient(atlas.convert(self.start._chart, None, self.start._values()))) < _AT_ZERO)

    def _series(self, chart: Chart, tolerance: Tolerance) -> tuple[int, float, float] | None:
        """The terms and radius of the plain flow's series, and the distance at which it takes over."""
        arithmetic, problem = Arithmetic.holding(tolerance.bits), self.problem
        if not (isinstance(problem.flow, Plain) and isinstance(chart, Overlap) and chart.shape == Shape()):
            return None
        if (
            atlas.lineage(problem.defined_in)
            or not arithmetic.is_compiled
            or (origin := self.origin(chart)) is None
        ):
            return None
        terms = plain_field.terms_for(arithmetic)
        radius = plain_field.radius(float(origin[2]), terms, tolerance.rtol)
        # The direct formula has errors of order 1 in the last place, beside a speed of order u³.
        noisy = (1e3 * 2.0**-arithmetic.bits / tolerance.rtol) ** (1 / 3)
        return terms, radius, min(0.7 * radius, noisy)


@cached
def _plateau(model: Model, chart: Chart, bits: int) -> Any:
    return model._best_if_any and model._plateau_in(chart)


@cached
def _within(layout: Layout, sign: int) -> Program:
    def margin(state: State) -> Any:
        d1, d2 = plain_field.distances(state)
        return sign * (state.own[0] ** 4 - d1**4 - d2**4)

    return layout.program(margin, 1)


@cached
def _suits(layout: Layout, overlap: Overlap) -> Program:
    """The overlap chart cancels where r nears 0 at a finite u, and where one unit dwarfs the other."""

    def hint(state: State) -> Any:
        (w, _), (u, z, _, _, _) = (
            overlap.shape.split(state.in_chart(None)),
            overlap.split(state.in_chart(overlap)),
        )
        smaller = np.minimum(*(1 + w[unit] @ w[unit] for unit in overlap.pair))
        strain = (u @ u) * (1 + z * z * (u @ u) / (1 + u @ u)) / smaller
        return _STRAINED - strain if layout.chart == overlap else strain - _RELAXED

    return layout.program(hint)
