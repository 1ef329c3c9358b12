"""What the hybrid systems of all flows share: events, the measure of the global error, and the ends."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.codegen.composition import Composed, stack
from flowlab.codegen.functions import Function, Traced
from flowlab.flows.fields import at_rest, ingredients
from flowlab.flows.flow import Rule
from flowlab.models import atlas
from flowlab.models.clusters import Reflection
from flowlab.models.definition import Definition
from flowlab.models.objective import Objective
from flowlab.models.state import State, StateLayout
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.numbers.multiprecision import NAN, to_float
from flowlab.numbers.types import ExactArray, FloatArray, Number, StoredArray, SymbolArray
from flowlab.solver.ends import Reason
from flowlab.solver.rounding import values_in
from flowlab.solver.sampling import added
from flowlab.solver.solution import Segment
from flowlab.solver.system import (
    TIME_LEFT,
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
from flowlab_charts.augmented import Augmented, without_memory
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import Cluster
from flowlab_charts.units import HiddenUnits

# A function, and what the solver does with each of its outputs.
EventGroup = tuple[Function, Sequence[EventSpec]]

LEAVES_CHART = EventSpec(Role.EVENT, Reason.LEFT_CHART)
# The discrete states of a smooth flow. Files hold these numbers.
GENERAL, SPECIAL, AT_REST, LINEAR, SYMMETRIC, AT_BOUNDARY = (0,), (1,), (2,), (3,), (4,), (6,)


class Frame(NamedTuple):
    """The chart that a segment is in, and the discrete state that says which field was followed there."""

    chart: AtlasChart
    discrete: tuple[int, ...] = ()


class FlowEvent(NamedTuple):
    """The zeros of a function of (t, y) in `chart`. Without a function, those of the loss less a level."""

    spec: EventSpec
    function: Function | None = None
    chart: AtlasChart | None = None


class FlowStructure(NamedTuple):
    """What the code of a flow's system depends on. Calls with equal structures share a system."""

    objective: Objective
    rule: Rule
    # None lets the run choose.
    chart: AtlasChart | None
    weights: AtlasChart
    defined_in: AtlasChart
    # The chart in which the global error is measured, and the user's floors for it.
    error_chart: AtlasChart
    floor: tuple[float, ...] | None
    through: bool
    events: tuple[FlowEvent, ...]
    # The edges of the charts, and those of the model.
    boundaries: tuple[FlowEvent, ...]
    model_boundaries: tuple[FlowEvent, ...]
    # The discrete states that a run must do without.
    excluded: frozenset[tuple[int, ...]] = frozenset()
    # If given, the run links those of these units that draw together.
    watched: HiddenUnits | None = None
    # If so, the origin of a cluster's chart follows the run.
    moves_origin: bool = False
    # If given, the run keeps to the weights that this projection leaves as they are.
    symmetry: Reflection | None = None


class FlowParameters(NamedTuple):
    """The values that may differ between calls that share a system."""

    definition: Definition
    options: tuple[mpq, ...]
    # By the index of each loss event: its level, and the bits that cancel in telling the loss from that.
    levels: dict[int, tuple[mpfr, int]]
    # Only for a flow that may be reparametrised in time.
    t_end: mpq | None


@dataclass(frozen=True)
class ChartMeasure(ErrorMeasure):
    """The global error, measured in the coordinates of a chart."""

    chart: AtlasChart
    sizes: ErrorScale
    is_fragile: bool = False
    # If so, the run may leave this chart.
    is_optional: bool = False
    is_additional: bool = False

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        return self.chart.magnitudes(sizes)

    def __call__(self, segment: Segment, states: StoredArray, bits: float) -> StoredArray:
        source, arithmetic, origin = segment.frame.chart, segment.arithmetic, segment.origin
        if atlas.have_same_coordinates(source, self.chart):
            found = (
                states.copy()
                if origin is None
                else added(arithmetic, states, arithmetic.narrow([*origin])[None])
            )
        else:
            found, are_right = atlas.convert_rows(
                source, self.chart, states, arithmetic, origin, bits, self.sizes.floor
            )
            for k in np.flatnonzero(~are_right):
                y = arithmetic.unpack(states[k]) + (0 if origin is None else origin)
                found[k] = arithmetic.narrow([*atlas.convert(source, self.chart, y)])
        if self.is_optional and np.any(is_outside := self.chart.degenerates(arithmetic.floats(found))):
            found[is_outside] = arithmetic.narrow([NAN])
        return found


class FlowSystem(HybridSystem[FlowStructure, FlowParameters]):
    """The base of the flows' hybrid systems, whose start is a `Location`.

    A subclass says which mode comes when, and builds it in `build`.
    """

    # The ends at which an event function stops the run, and that `explain` leaves as they are.
    located_ends: frozenset[Reason] = frozenset()

    def __init__(self, structure: FlowStructure, parameters: FlowParameters) -> None:
        super().__init__(structure, parameters)
        self.definition, self.objective = parameters.definition, structure.objective
        functions = [event.function for event in structure.events + structure.boundaries if event.function]
        self.floats_only |= any(function.floats_only for function in functions)

    def enter(self, frame: Frame, y: ExactArray, tolerance: Tolerance) -> Entry:
        """The mode of a frame, which is built on first use, entered at y."""
        return self.mode((frame, tolerance.rtol), functools.partial(self.build, frame, tolerance)), y

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        raise NotImplementedError

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        return self.enter(segment.frame, y, tolerance)

    def first_mode(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Mode:
        """A first mode for all starts with the signs of this one. Its guards and hints may end it at once."""
        return self.begin(ivp, tolerance)[0]

    def deciding_signs(self, chart: AtlasChart) -> Program | None:
        """A program whose signs are all that `first_mode` and `transition` ask of a point of `chart`.

        Many runs can then share one answer. None means that all points have the same.
        """
        return None

    def traced(self, program: Program, origin: ExactArray | None, extra: Sequence[Number] = ()) -> Traced:
        """A program of a `StateLayout`, bound to the model's parameters, the origin and the `extra` ones."""
        zeros = [0] * len(self.structure.weights.coordinates)
        return Traced(program, [*self.definition.parameters, *(zeros if origin is None else origin), *extra])

    def vanishes(self, quantity: str, chart: AtlasChart, y: ExactArray) -> bool:
        """Whether the loss or the gradient is only the rounding error of a zero, at the master precision."""
        function = self.definition.function(quantity, chart)
        if isinstance(function, Traced) and function.has_loops:
            floats = function.kernel(FLOAT64, FLOAT64)(FLOAT64.narrow([*y])[:, None])
            return abs(floats).max() < 1e-6 and all(abs(function(y)) < 2.0 ** (40 - function.most_bits))
        if isinstance(function, Traced):
            # Most points are told from a zero in compiled code. Rounding errors would not agree, and a
            # term that both arithmetics lose is smaller than this.
            interpreted = Traced(function.program, function.parameters, unrolls=False)
            rough, fine = (to_float(values_in(interpreted, each, [*y])) for each in (FLOAT64, DOUBLE_DOUBLE))
            if (abs(rough - fine) < 0.01 * abs(fine) - 1e-24).any():
                return False
        return all(abs(function(y)) < 2.0**-980)

    def sizes(self, chart: AtlasChart, is_centred: bool = False) -> ErrorScale:
        """The error scale in a chart. If centred, the state is an offset from the plateau."""
        if isinstance(chart, Augmented):
            assert self.structure.rule.memory is not None
            floors = self.structure.rule.memory.floors(*map(float, self.parameters.options))
            return _with_memory(self.sizes(chart.parent, is_centred), floors)
        if isinstance(chart, Cluster) and chart != self.structure.error_chart:
            return ErrorScale(np.minimum(chart.floors(), self.sizes(self.structure.weights).floor))
        # An optional chart is the error chart, or an image of it.
        floor = self.structure.floor if chart == self.structure.error_chart or chart.is_optional else None
        return _error_scale(chart, floor, is_centred)

    def error_measures(self, ivp: InitialValueProblem, frame: Frame) -> Sequence[ErrorMeasure]:
        chart = self.structure.error_chart
        first = ChartMeasure(chart, self.sizes(chart), is_optional=self.structure.chart is None)
        if isinstance(current := without_memory(frame.chart), Cluster) and current != chart:
            return [first, ChartMeasure(current, self.sizes(current), is_additional=True)]
        return [first, ChartMeasure(frame.chart, self.sizes(frame.chart))]

    def assemble(
        self,
        frame: Frame,
        origin: ExactArray | None,
        field: Function,
        sizes: ErrorScale,
        groups: Sequence[EventGroup] = (),
        *,
        reparametrised: bool = False,
        is_well_conditioned: bool = False,
        margin: float = 0.0,
    ) -> Mode:
        """A mode with these event functions, the user's, and those for the edges of charts and of time.

        The run may go a `margin` beyond the model's boundaries.
        """
        layout, structure = StateLayout(self.objective, frame.chart, reparametrised), self.structure
        group = functools.partial(self._event_group, layout, origin)
        groups = [*map(group, structure.events), *groups, *map(group, structure.boundaries)]
        for function, specs in map(group, self.model_boundaries()):
            assert isinstance(function, Traced)
            groups.append((Traced(_raised(function.program), [*function.parameters, margin]), specs))
        if reparametrised:
            time_left = self.traced(_time_left(layout), origin, [self.parameters.t_end])
            groups.append((time_left, [EventSpec(Role.EVENT, TIME_LEFT)]))
            leads, follows = (
                np.append(np.broadcast_to(x, len(sizes.floor)), 0) for x in (sizes.leads, sizes.follows)
            )
            sizes = ErrorScale([*sizes.floor, 0.0], leads, follows)
        is_searched = is_well_conditioned and bool(
            self.objective.functions(len(structure.weights.coordinates))
        )
        return Mode(
            field,
            sizes,
            stack([function for function, _ in groups]),
            tuple(spec for _, specs in groups for spec in specs),
            origin=origin,
            frame=frame,
            reparametrised=reparametrised,
            is_well_conditioned=is_well_conditioned,
            is_searched=is_searched,
            ingredients=None if is_searched else self._ingredients(layout, origin),
            event_guard_bits=max((bits for _, bits in self.parameters.levels.values()), default=0),
        )

    def model_boundaries(self) -> Sequence[FlowEvent]:
        """The events at the edges of the model's domain."""
        return self.structure.model_boundaries

    def _ingredients(self, layout: StateLayout, origin: ExactArray | None) -> Traced | None:
        """The values of the user's functions in the field, or None if it has none.

        They are searched in its place, since bounds on a field that solves a linear system are too wide.
        """
        rule, defined_in, weights = self.structure.rule, self.structure.defined_in, self.structure.weights
        with_model = bool(self.objective.functions(len(weights.coordinates)))
        if not (with_model or rule.is_user or defined_in.is_user):
            return None
        if with_model and getattr(self.definition.function("loss", weights), "has_quadrature", False):
            with_model = False
        return self.traced(ingredients(layout, rule, defined_in, with_model), origin)

    def mode_at_rest(self, chart: AtlasChart, origin: ExactArray | None, sizes: ErrorScale) -> Mode:
        """The mode with a zero field, for a run that is at an equilibrium."""
        return self.assemble(
            Frame(chart, AT_REST),
            origin,
            self.traced(at_rest(StateLayout(self.objective, chart)), origin),
            sizes,
        )

    def _event_group(self, layout: StateLayout, origin: ExactArray | None, event: FlowEvent) -> EventGroup:
        spec, function, chart = event
        if function is None:
            level = self.parameters.levels[int(spec.name)][0]
            return self.traced(loss_above(layout), origin, [level]), [spec]
        if isinstance(function, Traced):
            return self.traced(of_point(layout, chart, function.program), origin, function.parameters), [spec]
        return Composed(function, self.traced(of_point(layout, chart, None), origin)), [spec]


def with_event(mode: Mode, function: Function, spec: EventSpec) -> Mode:
    """The mode with one more event function."""
    functions = [*filter(None, [mode.event_function]), function]
    return dataclasses.replace(mode, event_function=stack(functions), event_specs=(*mode.event_specs, spec))


def start_floors(y: FloatArray) -> FloatArray:
    """The floors for starts y, by row, in a chart that has none: 1, or a power of ten below a small start.

    A start under 0.1 is small. A coordinate that starts at zero takes the floor of the largest.
    """
    sizes = np.where(y != 0, abs(y), abs(y).max(axis=-1, keepdims=True))
    return np.where((sizes > 0) & (sizes < 0.1), 10 ** np.floor(np.log10(np.maximum(sizes, 1e-250))), 1.0)


@cached
def _error_scale(chart: AtlasChart, floor: tuple[float, ...] | None, is_centred: bool) -> ErrorScale:
    return ErrorScale(*chart.error_scale(floor or chart.floors(), is_centred))


def _with_memory(scale: ErrorScale, floors: list[float]) -> ErrorScale:
    """The error scale, extended by a flow's memory with these floors.

    Where a small distance keeps its relative accuracy, the memory is measured against that.
    """
    n, further = len(scale.floor), np.repeat(floors, len(scale.floor))
    leads, follows = (np.broadcast_to(x, n) for x in (scale.leads, scale.follows))
    floor = np.append(scale.floor, further * min(scale.floor))
    return ErrorScale(floor, np.append(leads, 0 * further), np.append(follows, further * leads.any()))


@cached
def loss_above(layout: StateLayout) -> Program:
    """The loss less a level, which is the extra parameter."""
    return layout.program(lambda state: state.local(layout.chart).loss - state.extra[0], 1)


@cached
def _raised(program: Program) -> Program:
    """The program with a further parameter, which is added to its outputs."""
    return Program(lambda x, p: program.inline(x, p[:-1]) + p[-1], program.inputs, program.parameters + 1)


@cached
def _time_left(layout: StateLayout) -> Program:
    return layout.program(lambda state: state.extra[0] - state.t, 1)


@cached
def of_point(layout: StateLayout, chart: AtlasChart, outer: Program | None) -> Program:
    """The time and the coordinates in `chart`, or the program `outer` of them."""

    def values(state: State) -> list[Symbol] | SymbolArray:
        point = [state.t, *state.in_chart(chart)]
        return outer.inline(point, state.extra) if outer else point

    return layout.program(values, outer.parameters if outer else 0)
