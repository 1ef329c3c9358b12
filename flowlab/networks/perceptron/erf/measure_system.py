"""The hybrid system of the natural flow of two units on a scalar input, in the charts of their measure."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.flows.systems.flow import (
    AT_REST,
    GENERAL,
    LINEAR,
    SPECIAL,
    ChartMeasure,
    EventGroup,
    FlowSystem,
    Frame,
)
from flowlab.models import atlas
from flowlab.models.points import Location
from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.erf import natural_fields as fields
from flowlab.networks.perceptron.erf.dead_unit import limit_point
from flowlab.networks.perceptron.erf.series import node_and_mass
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.multiprecision import precision, vector
from flowlab.numbers.types import ExactArray
from flowlab.solver.differences import NEAR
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
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts import Edge, Moments, Nodes, Step
from flowlab_charts.chart import AtlasChart

# On a teacher of one unit everything decays for ever. Below this spread, no digit that was asked for changes.
_SETTLED = 1e-250
# With a larger skew, a run enters `Nodes` and not `Moments`.
_MOST_SKEW = 4
# Beyond double-double, positive nodes that lie apart have a shorter field. Files hold this number.
REAL_NODES = (5,)
# That mode is left where D or the smaller node falls below these, and entered at 16 times as much.
_LEAST_DISCRIMINANT, _LEAST_NODE = 2.0**-44, 2.0**-14
_IN_SAME_CHART = {"linear": LINEAR, "settled": AT_REST, "real": REAL_NODES, "general": GENERAL}


class MeasureSystem(FlowSystem):
    """The natural flow of two erf units, which switches between the charts `Moments`, `Nodes` and `Edge`.

    The mode SPECIAL has the series about the plateau as its field. LINEAR is for a run that has converged.
    """

    definition: PerceptronDefinition
    located_ends = frozenset({Reason.STEP_UNIT, Reason.DERIVATIVE_UNIT, Reason.LINEAR_UNIT})

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        chart, y = ivp.start.enter(self.structure.chart or _first_chart(ivp.start))
        if tolerance.checked and AT_REST not in self.structure.excluded and self.vanishes("loss", chart, y):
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
        if "edge" in passed:
            chart, y = ivp.start.enter(Edge())
        elif "real" in passed:
            return self.enter(Frame(chart, REAL_NODES), y, tolerance)
        return self.enter(Frame(chart, GENERAL), y, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        if isinstance(event.name, Reason):
            return Ending(event.name)
        return self._switch(str(event.name), mode.frame.chart, event.y, tolerance)

    def first_mode(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Mode:
        chart, y = ivp.start.enter(_first_chart(ivp.start))
        return self.enter(Frame(chart, GENERAL), y, tolerance)[0]

    def deciding_signs(self, chart: AtlasChart) -> Program:
        return _deciding_signs(StateLayout(self.objective, chart))

    def error_measures(self, ivp: InitialValueProblem, frame: Frame) -> Sequence[ErrorMeasure]:
        chart, shown = self.structure.error_chart, frame.chart.shown_as
        first = ChartMeasure(chart, self.sizes(chart), is_fragile=True, is_optional=True)
        return [first, ChartMeasure(shown, self.sizes(shown))]

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason is Reason.DEAD_UNIT:
            return self._dead_unit(solution)
        chart = solution.segments[-1].frame.chart
        if ending.reason is Reason.BLOW_UP and isinstance(chart, Moments | Edge):
            # The node goes as the logarithm of the mass, and may be too slow to reach its limit.
            (segment, earlier), (_, _, last) = solution.at([solution.t * (1 - 1e-3)])[0], solution.last()
            falls = abs(last) < 0.1 * abs(atlas.convert(segment.frame.chart, chart, earlier))
            is_dying = (falls[0] or falls[3]) if isinstance(chart, Edge) else (falls[0] and abs(last[1]) < 4)
            if is_dying:
                return Ending(Reason.DEAD_UNIT, is_beyond=True)
        return ending

    def _dead_unit(self, solution: DenseSolution) -> Ending:
        """The ending at a dead unit.

        Where the steps crowd towards it, the last rows are as ill-conditioned as at a blow-up. The last step
        is then dropped, and the end point is found directly.
        """
        segment, event = solution.segments[-1], solution.events[-1]
        last_step = segment.row(max(segment.steps - 1, 0))[0]
        if 1 - last_step / solution.t > NEAR:
            return Ending(Reason.DEAD_UNIT)
        moments, y = atlas.enter(event.frame.chart, Moments(), event.y)
        field = self.traced(fields.general(StateLayout(self.objective, moments)), None)
        solution.events[-1] = solution.end_point = dataclasses.replace(
            event, frame=Frame(moments, GENERAL), y=limit_point(field, y, segment.arithmetic.bits)
        )
        solution.trim(last_step)
        return Ending(Reason.DEAD_UNIT, is_beyond=True)

    def _switch(self, name: str, chart: AtlasChart, y: ExactArray, tolerance: Tolerance) -> Entry:
        """Enter the mode that the guard or hint of this name asks for."""
        if name in _IN_SAME_CHART:
            return self.enter(Frame(chart, _IN_SAME_CHART[name]), y, tolerance)
        target = {"edge": Edge(), "nodes": Nodes()}.get(name, Moments())
        if name == "moments" and isinstance(chart, Edge):
            # The moments may be singular just here, and so may the edge be at the other node.
            target = Nodes() if abs(atlas.enter(chart, target, y)[1][1]) > _MOST_SKEW else target
        chart, y = atlas.enter(chart, target, y)
        return self.enter(Frame(chart, SPECIAL if name == "near" else GENERAL), y, tolerance)

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        (chart, discrete), best = frame, self.definition.best_if_any
        layout, origin, sizes = StateLayout(self.objective, chart), None, ErrorScale(chart.floors())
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
            assert best is not None
            terms = fields.terms_for(tolerance.arithmetic)
            field = self.traced(fields.near_plateau(layout, terms), origin, fields.coefficients(best, terms))
        elif discrete == LINEAR:
            field = self.traced(fields.linear(layout), origin)
        elif discrete == REAL_NODES:
            field = self.traced(fields.at_real_nodes(layout), origin)
        else:
            program = fields.near_step if isinstance(chart, Edge | Step) else fields.general
            field = self.traced(program(layout), origin)
        groups = [self._ends(layout, origin), self._switches(layout, discrete, origin, tolerance)]
        groups = [group for group in groups if group[1]]
        is_tame = discrete in (SPECIAL, LINEAR)
        return self.assemble(frame, origin, field, sizes, groups, is_well_conditioned=is_tame)

    def _ends(self, layout: StateLayout, origin: ExactArray | None) -> EventGroup:
        """The events at the zeros of the three `boundaries`."""
        specs = [
            EventSpec(Role.EVENT, reason, stops=reason is Reason.DEAD_UNIT or not self.structure.through)
            for reason in ends_in(layout.chart)
        ]
        return self.traced(boundaries(layout), origin), specs

    def _switches(
        self, layout: StateLayout, discrete: tuple[int, ...], origin: ExactArray | None, tolerance: Tolerance
    ) -> EventGroup:
        """The guards and hints that lead from this mode to others."""
        chart, arithmetic, best = layout.chart, tolerance.arithmetic, self.definition.best_if_any
        roles: dict[str, Role] = {}
        radius = negligible = 0.0
        excluded = self.structure.excluded
        if origin is not None and best and best.is_teacher and LINEAR not in excluded:
            negligible = fields.negligible(float(origin[2]), tolerance.rtol)
            roles |= {"settled" if discrete == LINEAR else "linear": Role.HINT}
        has_series = isinstance(chart, Moments) and arithmetic <= DOUBLE_DOUBLE and SPECIAL not in excluded
        if origin is not None and has_series and discrete != LINEAR:
            radius = fields.radius(float(origin[2]), fields.terms_for(arithmetic), tolerance.rtol)
            roles |= {"far": Role.GUARD} if discrete == SPECIAL else {"near": Role.HINT}
        if discrete == REAL_NODES:
            roles |= {"general": Role.GUARD}
        elif arithmetic > DOUBLE_DOUBLE and discrete == GENERAL and isinstance(chart, Moments | Nodes):
            has_positive_nodes = all(w for _, (w,) in self.definition.teacher)
            if has_positive_nodes:
                roles |= {"real": Role.HINT}
        if self.structure.chart is None and discrete in (GENERAL, REAL_NODES):
            if not isinstance(chart, Edge):
                roles |= {"edge": Role.GUARD}
            roles |= {"nodes" if isinstance(chart, Moments) else "moments": Role.HINT}
        function = self.traced(_criteria(layout, tuple(roles)), origin, [radius, _SETTLED, negligible])
        return function, [EventSpec(role, name) for name, role in roles.items()]


def _first_chart(start: Location) -> AtlasChart:
    # The skew is infinite, or NaN, where the total mass is zero.
    return Moments() if abs(start.in_chart(Moments())[1]) <= _MOST_SKEW else Nodes()


@cached
def _deciding_signs(layout: StateLayout) -> Program:
    """The values whose signs choose between `Moments` and `Nodes`, and the branch that is entered."""

    def values(state: State) -> list[Symbol]:
        if isinstance(layout.chart, Moments | Nodes):
            return [state.in_chart(Nodes())[0]]
        skew = _MOST_SKEW - abs(state.in_chart(Moments())[1])
        if layout.chart.extends_weights:
            return [skew]
        w1, w2, _, _ = state.in_chart(None)
        return [skew, abs(w2) - abs(w1), w1, w2]

    return layout.program(values)


def ends_in(chart: AtlasChart) -> tuple[Reason, ...]:
    """The end at the zero of each of the `boundaries`."""
    second = Reason.STEP_UNIT if isinstance(chart, Edge | Step) else Reason.DERIVATIVE_UNIT
    return Reason.DEAD_UNIT, second, Reason.LINEAR_UNIT


@cached
def boundaries(layout: StateLayout) -> Program:
    """Three functions that vanish where a unit dies, becomes a step or meets the other, and has node 0."""

    def values(state: State) -> list[Symbol]:
        if isinstance(layout.chart, Edge | Step):
            edge = layout.chart if isinstance(layout.chart, Edge) else Edge(layout.chart)
            b, _, p, a = state.in_chart(edge)
            return [a, b, p]
        m, D, A, B = state.in_chart(Nodes())
        return [A * A * D - B * B if isinstance(layout.chart, Nodes) else state.y[0], D, m * m - D]

    return layout.program(values)


@cached
def _criteria(layout: StateLayout, names: tuple[str, ...]) -> Program:
    """A function for each name, which is negative where the mode of that name would do better."""

    def values(state: State) -> list[Symbol]:
        if isinstance(layout.chart, Edge):
            room = layout.chart.outer_node(state.y)[1]
            found = {
                "moments": 3 * (1 - state.y[2] ** 2) - 10 * room * room,
                # The outer node is found from 1/b², which must not overflow.
                "settled": state.y[0] ** 2 - state.extra[1],
                "linear": fields.nonlinearity(state) - state.extra[2],
            }
            return [found[name] for name in names]
        m, D, A, B = state.in_chart(Nodes())
        half = np.sqrt(np.maximum(D, 0))
        # The nodes lie within |x| + √|D| of the plateau's, and that is at most (8x⁴ + 8D²)^(1/4).
        reach, radius = 8 * ((state.offset[2] + state.offset[1] / 2) ** 4 + D * D), state.extra[0]
        clearance = np.minimum(D / _LEAST_DISCRIMINANT, (m - half) / _LEAST_NODE)
        found = {
            "real": 16 - clearance,
            "general": clearance - 1,
            "near": 4 * reach - radius**4,
            "far": radius**4 - reach,
            "settled": abs(state.y[0]) - state.extra[1],
            "linear": fields.nonlinearity(state) - state.extra[2],
            "edge": 10 * (1 - (abs(m) + half) ** 2) - (1 - (abs(m) - half) ** 2),
            "nodes": 4 * A * A - B * B,
            "moments": B * B - 2 * A * A,
        }
        return [found[name] for name in names]

    return layout.program(values, 3)
