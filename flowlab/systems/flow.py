"""What the courses of all flows share: events, the coordinates of the promise, and the names of ends."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.exact import rational
from flowlab.arithmetic.multiprecision import NAN, smallness, vector
from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.user_functions import Composed, cached, lift, stack
from flowlab.flows.events import LossBelow
from flowlab.flows.flow import MetricFlow
from flowlab.flows.state import Layout, State
from flowlab.geometry import atlas
from flowlab.perceptron.model import Perceptron
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import (
    TIME_LEFT,
    Entry,
    ErrorMeasure,
    ErrorScale,
    EventSpec,
    HybridSystem,
    Mode,
    Role,
    Tolerance,
)
from flowlab.systems.ends import recognise
from flowlab.tracing.program import Program
from flowlab_charts import Blowdown, Chart, Overlap
from flowlab_charts.chart import Builtin

if TYPE_CHECKING:
    from flowlab.problems.problem import FlowProblem

Watched = tuple[Function, Sequence[EventSpec]]


class Frame(NamedTuple):
    """The chart that a piece is in, and the whole numbers that say which field was followed there."""

    chart: Chart
    discrete: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class ChartMeasure(ErrorMeasure):
    chart: Chart
    sizes: ErrorScale
    is_fragile: bool = False
    # If so, the run may leave this chart.
    is_optional: bool = False

    def __call__(self, frame: Frame, y: np.ndarray) -> np.ndarray:
        converted = atlas.convert(frame.chart, self.chart, y)
        if self.is_optional and isinstance(self.chart, Overlap):
            u, z = self.chart.split(converted)[:2]
            # Here r has all but vanished at a finite u, which is the overlap chart's own singularity.
            if abs(z) * min(u @ u, 1) > 1e6:
                return converted * NAN
        return converted


@functools.lru_cache(maxsize=128)
def _shelf(*key: Any) -> list[Mode]:
    return []


def cached_mode(enter: Callable[..., Entry]) -> Callable[..., Entry]:
    """Build a regime once for all runs that differ only in their start and their end time."""

    @functools.wraps(enter)
    def entering(
        system: FlowSystem, chart: Chart, y: np.ndarray, discrete: Any, tolerance: Tolerance
    ) -> Entry:
        problem = system.problem
        if (
            problem.events
            or not isinstance(problem.model, Perceptron)
            or isinstance(problem.flow, MetricFlow)
        ):
            return enter(system, chart, y, discrete, tolerance)
        charts = chart, problem.chart, problem.error_chart, problem.defined_in
        shelf = _shelf(
            type(system),
            problem.model,
            problem.flow,
            *charts,
            problem.through,
            problem.accuracy.floor,
            discrete,
            tolerance.rtol,
        )
        if not shelf:
            shelf.append(enter(system, chart, y, discrete, tolerance)[0])
        return shelf[0], y

    return entering


class FlowSystem(HybridSystem):
    def __init__(self, problem: FlowProblem) -> None:
        self.problem, self.model, self.start = problem, problem.model, problem.start
        self.t0, self.t_end, self.max_steps = mpq(0), problem.t_end, problem.accuracy.max_steps
        self.objective = self.model._objective

    def traced(self, program: Program, origin: Any, *own: Any) -> Traced:
        origin = [0] * len(self.start) if origin is None else origin
        return Traced(program, [*self.model._parameters, *origin, *own])

    def sizes(self, chart: Chart, is_centred: bool = False) -> ErrorScale:
        """In the overlap chart u counts as one vector. Measured from the plateau, s and r are sized by it."""
        floor = self.problem.accuracy.floor if chart == self.problem.error_chart else None
        if not isinstance(chart, Overlap):
            return ErrorScale(floor or chart._floors())
        n, rest = chart.shape.inputs, np.zeros(chart.shape.size - 2 * chart.shape.size // chart.shape.units)
        leads = chart.join(np.ones(n), 0, np.zeros(n), 0, rest).astype(float)
        follows = chart.join(np.ones(n), 0, np.full(n, is_centred), is_centred, rest).astype(float)
        floors = np.array(floor or chart._floors())
        return ErrorScale(np.where(follows > leads, min(floors[0], 1), floors), leads, follows)

    def error_measures(self, frame: Frame) -> Sequence[ErrorMeasure]:
        error_chart = self.problem.error_chart
        first = ChartMeasure(error_chart, self.sizes(error_chart), is_optional=self.problem.chart is None)
        return [first, ChartMeasure(frame.chart, self.sizes(frame.chart))]

    def entry(
        self,
        layout: Layout,
        discrete: tuple[int, ...],
        y: np.ndarray,
        origin: Any,
        field: Function,
        sizes: ErrorScale,
        watched: Sequence[Watched],
        **options: Any,
    ) -> Entry:
        """A regime with the given watches, the user's events, and those that its chart and its clock need."""
        events = [self._event(layout, origin, y, index) for index in range(len(self.problem.events))]
        watched = [*events, *watched, *self._domain(layout, origin, y)]
        if layout.reparametrised:
            watched.append(
                (self.traced(_time_left(layout), origin, self.t_end), [EventSpec(Role.EVENT, TIME_LEFT)])
            )
            leads, follows = (np.append(np.broadcast_to(x, len(y)), 0) for x in (sizes.leads, sizes.follows))
            sizes = ErrorScale([*sizes.floor, 0.0], leads, follows)
        watch = stack([function for function, _ in watched])
        event_specs = tuple(watch for _, listed in watched for watch in listed)
        frame, guard = (
            Frame(layout.chart, discrete),
            max((cost for _, cost in self._levels.values()), default=0),
        )
        return Mode(
            field,
            sizes,
            watch,
            event_specs,
            origin,
            frame,
            layout.reparametrised,
            event_guard_bits=guard,
            **options,
        ), y

    @functools.cached_property
    def _levels(self) -> dict[int, tuple[mpfr, int]]:
        """The loss at which each loss event fires, and the bits that cancel in telling the loss from it."""
        levels = {}
        for index, event in enumerate(self.problem.events):
            if isinstance(event, LossBelow):
                first = self.problem.loss(self.start._chart, self.start._values())
                unit = self.model._plateau_loss() if event.of == "plateau" else first if event.of else mpfr(1)
                level = unit * rational(event.value)
                levels[index] = level, smallness([level, level - first]) + 6
        return levels

    def _event(self, layout: Layout, origin: Any, y: np.ndarray, index: int) -> Watched:
        event = self.problem.events[index]
        if isinstance(event, LossBelow):
            return self.traced(_loss_above(layout), origin, self._levels[index][0]), [event._watch(index)]
        chart = self.problem.chart_named(event.chart)
        return self._of_point(layout, origin, y, chart, event.g, f"event {index}"), [event._watch(index)]

    def _of_point(
        self, layout: Layout, origin: Any, y: np.ndarray, chart: Chart, g: Any, what: str
    ) -> Function:
        """A user's function of the time and of the coordinates in `chart`, as one of the state."""
        lifted = lift(g, what, [mpfr(0), *atlas.convert(layout.chart, chart, y)], 1)
        if isinstance(lifted, Traced):
            return self.traced(layout.program(lambda state: g(state.t, state.in_chart(chart).copy())), origin)
        self.floats_only |= lifted.floats_only
        return Composed(lifted, self.traced(_time_and_point(layout, chart), origin))

    def _domain(self, layout: Layout, origin: Any, y: np.ndarray) -> list[Watched]:
        """Watches for the edges of the charts in use, where the field itself may not show them."""
        watched: list[Watched] = []
        for chart in {layout.chart, self.problem.defined_in}:
            if isinstance(chart, Blowdown):
                watched.append((self.traced(_first_coordinate(layout, chart), origin), [_LEAVES]))
            elif (
                not isinstance(chart, Builtin)
                and getattr(chart.contains, "__func__", None) is not Chart.contains
            ):

                def side(t: Any, point: np.ndarray, chart: Chart = chart) -> Any:
                    return np.where(chart.contains(point), 1, -1)

                watched.append((self._of_point(layout, origin, y, chart, side, "contains"), [_LEAVES]))
        return watched

    def explain(self, solution: DenseSolution) -> Ending:
        assert solution.ending is not None
        solution.events = [event for event in solution.events if event.name != _LEAVES.name]
        if solution.reason not in (Reason.BLOW_UP, Reason.NOT_FINITE) or solution.t == 0:
            return solution.ending
        return recognise(self.problem, solution)


_LEAVES = EventSpec(Role.EVENT, Reason.LEFT_CHART)


@cached
def _loss_above(layout: Layout) -> Program:
    return layout.program(lambda state: state.local(layout.chart).loss - state.own[0], 1)


@cached
def _time_left(layout: Layout) -> Program:
    return layout.program(lambda state: state.own[0] - state.t, 1)


@cached
def _first_coordinate(layout: Layout, chart: Chart) -> Program:
    return layout.program(lambda state: state.in_chart(chart)[0])


@cached
def _time_and_point(layout: Layout, chart: Chart) -> Program:
    def point(state: State) -> np.ndarray:
        return vector([state.t, *state.in_chart(chart)])

    return layout.program(point)
