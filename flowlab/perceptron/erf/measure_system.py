"""The course of the natural flow of two units on a scalar input, in charts that reach past the networks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import Arithmetic
from flowlab.arithmetic.multiprecision import precision, vector
from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import cached
from flowlab.flows.state import Layout, State, at_rest
from flowlab.geometry import atlas
from flowlab.perceptron.erf import natural_fields as fields
from flowlab.perceptron.erf.series import node_and_mass
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import Entry, ErrorMeasure, ErrorScale, EventSpec, Mode, Role, Tolerance
from flowlab.systems.flow import ChartMeasure, FlowSystem, Frame, Watched, cached_mode
from flowlab.tracing.program import Program
from flowlab_charts import Chart, Edge, Moments, Nodes, Step

_GENERAL, _NEAR, _AT_REST = (0,), (1,), (2,)
# On a teacher of one unit everything decays for ever. Below this spread, no digit that was asked for changes.
_SETTLED = 1e-250


def regular_chart(chart: Chart) -> Chart:
    """The chart that users see in place of one that is only integrated in."""
    return chart.parent if isinstance(chart, Edge | Nodes) else chart


class MeasureSystem(FlowSystem):
    def begin(self, tolerance: Tolerance) -> Entry:
        chart, y = self.start._entered(self.problem.chart or Moments())
        if tolerance.checked and self.problem.loss(chart, y) < 2.0**-980:
            return self._enter(chart, y, _AT_REST, tolerance)
        if isinstance(chart, Step):
            return self._enter(chart, y, _GENERAL, tolerance)
        general = self._enter(chart, y, _GENERAL, tolerance)[0]
        assert general.event_function is not None
        with precision(256):
            values = general.event_function([mpfr(0), *(y if general.origin is None else y - general.origin)])
        passed = {watch.name for watch, value in zip(general.event_specs, values, strict=True) if value < 0}
        if "near" in passed:
            return self._enter(chart, y, _NEAR, tolerance)
        name = next((name for name in ("edge", "nodes") if name in passed), None)
        return (general, y) if name is None else self._switch(name, chart, y, tolerance)

    def resume(self, segment: Segment, y: np.ndarray, tolerance: Tolerance) -> Entry:
        return self._enter(segment.frame.chart, y, segment.frame.discrete, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        if isinstance(event.name, Reason):
            return Ending(event.name)
        return self._switch(str(event.name), mode.frame.chart, event.y, tolerance)

    def error_measures(self, frame: Frame) -> Sequence[ErrorMeasure]:
        error_chart, own = self.problem.error_chart, regular_chart(frame.chart)
        return [
            ChartMeasure(error_chart, self.sizes(error_chart), True, True),
            ChartMeasure(own, self.sizes(own)),
        ]

    def explain(self, solution: DenseSolution) -> Ending:
        assert solution.ending is not None
        if solution.reason is Reason.BLOW_UP and isinstance(solution.segments[-1].frame.chart, Moments):
            # The skew goes as the logarithm of the spread, and may be too slow to reach a step unit.
            (_, earlier), (_, _, last) = solution.at([solution.t * (1 - 1e-3)])[0], solution.last()
            if abs(last[0]) < 0.1 * abs(earlier[0]) and abs(last[1]) < 4:
                return Ending(Reason.DEAD_UNIT, is_beyond=True)
        return solution.ending

    def _switch(self, name: str, chart: Chart, y: np.ndarray, tolerance: Tolerance) -> Entry:
        target = {"edge": Edge(), "nodes": Nodes()}.get(name, Moments())
        discrete = {"near": _NEAR, "settled": _AT_REST}.get(name, _GENERAL)
        if name == "moments" and isinstance(chart, Edge):
            # The moments may be singular just here, and so may the edge be at the other node.
            moments = atlas.enter(chart, target, y)
            target = Nodes() if abs(moments[1][1]) > 4 else target
        return self._enter(*atlas.enter(chart, target, y), discrete, tolerance)

    @cached_mode
    def _enter(self, chart: Chart, y: np.ndarray, discrete: tuple[int, ...], tolerance: Tolerance) -> Entry:
        layout, origin = Layout(self.objective, chart), self._origin(chart)
        # The spread is followed to its own digits however small it gets, since the skew is divided by it.
        sizes = ErrorScale(
            [1e-290, *chart._floors()[1:]] if isinstance(chart, Moments | Edge) else chart._floors()
        )
        if origin is not None:
            sizes = ErrorScale([1e-290, sizes.floor[1], 1e-290, 1e-290], (1, 0, 0, 0), (0, 0, 1, 1))
        if discrete == _AT_REST:
            return self.entry(layout, discrete, y, origin, self.traced(at_rest(layout), origin), sizes, [])
        if discrete == _NEAR:
            terms = fields.terms_for(Arithmetic.holding(tolerance.bits))
            table = fields.coefficients(self.model._best_if_any, terms)
            field = self.traced(fields.near_plateau(layout, terms), origin, *table)
        else:
            field = self.traced(
                (fields.near_step if isinstance(chart, Edge | Step) else fields.general)(layout), origin
            )
        watched = [self._ends(layout, origin), self._switches(layout, discrete, origin, tolerance)]
        return self.entry(
            layout,
            discrete,
            y,
            origin,
            field,
            sizes,
            [pair for pair in watched if pair[1]],
            is_well_conditioned=discrete == _NEAR,
        )

    def _origin(self, chart: Chart) -> np.ndarray | None:
        best = self.model._best_if_any
        if best is None or not isinstance(chart, Moments | Edge):
            return None
        return vector([mpfr(0), mpfr(0), *node_and_mass(*best.unit()[::-1])])

    def _ends(self, layout: Layout, origin: Any) -> Watched:
        """The zeros of the three coordinates that `_boundaries` gives."""
        is_edge, stops = isinstance(layout.chart, Edge | Step), not self.problem.through
        first = (
            EventSpec(Role.EVENT, Reason.STEP_UNIT, stops=stops)
            if is_edge
            else EventSpec(Role.EVENT, Reason.DEAD_UNIT)
        )
        others = (
            EventSpec(Role.EVENT, reason, stops=stops)
            for reason in (Reason.DERIVATIVE_UNIT, Reason.LINEAR_UNIT)
        )
        return self.traced(_boundaries(layout), origin), [first, *others]

    def _switches(
        self, layout: Layout, discrete: tuple[int, ...], origin: Any, tolerance: Tolerance
    ) -> tuple[Traced, list[EventSpec]]:
        chart, arithmetic, best = layout.chart, Arithmetic.holding(tolerance.bits), self.model._best_if_any
        roles: dict[str, Role] = {}
        radius = 0.0
        has_series = origin is not None and isinstance(chart, Moments)
        if has_series and arithmetic.is_compiled:
            radius = fields.radius(float(origin[2]), fields.terms_for(arithmetic), tolerance.rtol)
            roles |= {"far": Role.GUARD} if discrete == _NEAR else {"near": Role.HINT}
        if has_series and best.is_teacher:
            roles["settled"] = Role.HINT
        if self.problem.chart is None and discrete != _NEAR:
            roles |= {} if isinstance(chart, Edge) else {"edge": Role.GUARD}
            roles |= {"nodes" if isinstance(chart, Moments) else "moments": Role.HINT}
        function = self.traced(_criteria(layout, tuple(roles)), origin, radius, _SETTLED)
        return function, [EventSpec(role, name) for name, role in roles.items()]


@cached
def _boundaries(layout: Layout) -> Program:
    """What vanishes with a mass, where the nodes meet, and where a node is 0."""

    def values(state: State) -> list[Any]:
        if isinstance(layout.chart, Edge | Step):
            edge = layout.chart if isinstance(layout.chart, Edge) else Edge(layout.chart)
            b, _, p, _ = state.in_chart(edge)
            return [b, 1, p]
        m, D, A, B = state.in_chart(Nodes())
        return [A * A * D - B * B if isinstance(layout.chart, Nodes) else state.y[0], D, m * m - D]

    return layout.program(values)


@cached
def _criteria(layout: Layout, names: tuple[str, ...]) -> Program:
    """Each is negative where the regime of its name would do better."""

    def values(state: State) -> list[Any]:
        if isinstance(layout.chart, Edge):
            room = layout.chart.outer_node(state.y)[1]
            return [3 * (1 - state.y[2] ** 2) - 10 * room * room]
        m, D, A, B = state.in_chart(Nodes())
        half = np.sqrt(np.maximum(D, 0))
        # The nodes lie within |x| + √|D| of the plateau's, and that is at most (8x⁴ + 8D²)^(1/4).
        reach, radius = 8 * ((state.offset[2] + state.offset[1] / 2) ** 4 + D * D), state.own[0]
        found = {
            "near": 4 * reach - radius**4,
            "far": radius**4 - reach,
            "settled": abs(state.y[0]) - state.own[1],
            "edge": 10 * (1 - (abs(m) + half) ** 2) - (1 - (abs(m) - half) ** 2),
            "nodes": 4 * A * A - B * B,
            "moments": B * B - 2 * A * A,
        }
        return [found[name] for name in names]

    return layout.program(values, 2)
