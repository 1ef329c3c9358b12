"""The hybrid system of the natural flow of two units on a scalar input, in the charts of their measure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.multiprecision import precision, vector
from flowlab.flows.state import Layout, State
from flowlab.geometry import atlas
from flowlab.perceptron.erf import natural_fields as fields
from flowlab.perceptron.erf.series import node_and_mass
from flowlab.perceptron.network import Network
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent
from flowlab.solver.system import (
    Entry,
    ErrorMeasure,
    ErrorScale,
    EventSpec,
    InitialValueProblem,
    Mode,
    Role,
    Tolerance,
)
from flowlab.systems.flow import AT_REST, GENERAL, SPECIAL, ChartMeasure, EventGroup, FlowSystem, Frame
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts import Edge, Moments, Nodes, Step
from flowlab_charts.chart import AtlasChart

# On a teacher of one unit everything decays for ever. Below this spread, no digit that was asked for changes.
_SETTLED = 1e-250


class MeasureSystem(FlowSystem):
    """Its special field is the series about the plateau."""

    definition: Network

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        chart, y = ivp.start.enter(self.structure.chart or Moments())
        if tolerance.checked and self.definition.function("loss", chart)(y)[0] < 2.0**-980:
            return self.enter(Frame(chart, AT_REST), y, tolerance)
        general = self.enter(Frame(chart, GENERAL), y, tolerance)[0]
        if isinstance(chart, Step):
            return general, y
        assert general.event_function is not None
        with precision(256):
            values = general.event_function([mpfr(0), *(y if general.origin is None else y - general.origin)])
        passed = {spec.name for spec, value in zip(general.event_specs, values, strict=True) if value < 0}
        if "near" in passed:
            return self.enter(Frame(chart, SPECIAL), y, tolerance)
        name = next((name for name in ("edge", "nodes") if name in passed), None)
        return (general, y) if name is None else self._switch(name, chart, y, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        if isinstance(event.name, Reason):
            return Ending(event.name)
        return self._switch(str(event.name), mode.frame.chart, event.y, tolerance)

    def error_measures(self, ivp: InitialValueProblem, frame: Frame) -> Sequence[ErrorMeasure]:
        chart, own = self.structure.error_chart, frame.chart.shown_as
        first = ChartMeasure(chart, self.sizes(chart), is_fragile=True, is_optional=True)
        return [first, ChartMeasure(own, self.sizes(own))]

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason is Reason.BLOW_UP and isinstance(solution.segments[-1].frame.chart, Moments):
            # The skew goes as the logarithm of the spread, and may be too slow to reach a step unit.
            (_, earlier), (_, _, last) = solution.at([solution.t * (1 - 1e-3)])[0], solution.last()
            if abs(last[0]) < 0.1 * abs(earlier[0]) and abs(last[1]) < 4:
                return Ending(Reason.DEAD_UNIT, is_beyond=True)
        return ending

    def _switch(self, name: str, chart: AtlasChart, y: np.ndarray, tolerance: Tolerance) -> Entry:
        target = {"edge": Edge(), "nodes": Nodes()}.get(name, Moments())
        if name == "moments" and isinstance(chart, Edge):
            # The moments may be singular just here, and so may the edge be at the other node.
            target = Nodes() if abs(atlas.enter(chart, target, y)[1][1]) > 4 else target
        chart, y = atlas.enter(chart, target, y)
        return self.enter(
            Frame(chart, {"near": SPECIAL, "settled": AT_REST}.get(name, GENERAL)), y, tolerance
        )

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        (chart, discrete), best = frame, self.definition.best_if_any
        layout, origin, sizes = Layout(self.objective, chart), None, ErrorScale(chart.floors())
        if isinstance(chart, Moments | Edge):
            # The spread is followed to its own digits however small it gets, since the skew is divided by it.
            sizes = ErrorScale([1e-290, *chart.floors()[1:]])
            if best is not None:
                origin = vector([mpfr(0), mpfr(0), *node_and_mass(*best.unit()[::-1])])
                sizes = ErrorScale(
                    [1e-290, sizes.floor[1], 1e-290, 1e-290], leads=(1, 0, 0, 0), follows=(0, 0, 1, 1)
                )
        if discrete == AT_REST:
            return self.mode_at_rest(chart, origin, sizes)
        if discrete == SPECIAL:
            terms = fields.terms_for(tolerance.arithmetic)
            field = self.traced(fields.near_plateau(layout, terms), origin, fields.coefficients(best, terms))
        else:
            program = fields.near_step if isinstance(chart, Edge | Step) else fields.general
            field = self.traced(program(layout), origin)
        groups = [self._ends(layout, origin), self._switches(layout, discrete, origin, tolerance)]
        groups = [group for group in groups if group[1]]
        return self.assemble(frame, origin, field, sizes, groups, is_well_conditioned=discrete == SPECIAL)

    def _ends(self, layout: Layout, origin: np.ndarray | None) -> EventGroup:
        """The zeros of the three quantities that `_boundaries` gives."""
        first = Reason.STEP_UNIT if isinstance(layout.chart, Edge | Step) else Reason.DEAD_UNIT
        specs = [
            EventSpec(Role.EVENT, reason, stops=reason is Reason.DEAD_UNIT or not self.structure.through)
            for reason in (first, Reason.DERIVATIVE_UNIT, Reason.LINEAR_UNIT)
        ]
        return self.traced(_boundaries(layout), origin), specs

    def _switches(
        self, layout: Layout, discrete: tuple[int, ...], origin: Any, tolerance: Tolerance
    ) -> EventGroup:
        chart, arithmetic, best = layout.chart, tolerance.arithmetic, self.definition.best_if_any
        roles: dict[str, Role] = {}
        radius = 0.0
        if best is not None and isinstance(chart, Moments):
            if arithmetic.is_compiled:
                radius = fields.radius(float(origin[2]), fields.terms_for(arithmetic), tolerance.rtol)
                roles |= {"far": Role.GUARD} if discrete == SPECIAL else {"near": Role.HINT}
            roles |= {"settled": Role.HINT} if best.is_teacher else {}
        if self.structure.chart is None and discrete != SPECIAL:
            roles |= {} if isinstance(chart, Edge) else {"edge": Role.GUARD}
            roles |= {"nodes" if isinstance(chart, Moments) else "moments": Role.HINT}
        function = self.traced(_criteria(layout, tuple(roles)), origin, [radius, _SETTLED])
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
    """Each is negative where the mode of its name would do better."""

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
