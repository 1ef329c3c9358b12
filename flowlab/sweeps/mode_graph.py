"""The modes of a sweep's hybrid system and the transitions between them, found once for all its starts."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.codegen.functions import Traced
from flowlab.flows.events import LossBelow
from flowlab.flows.problems.formulation import FlowFormulation, formulate_flow
from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.systems.flow import LINEAR, SPECIAL, FlowSystem, loss_above
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models.points import Location
from flowlab.models.state import StateLayout
from flowlab.numbers.multiprecision import MASTER_BITS, precision, vector
from flowlab.numbers.types import ExactArray, FloatArray, IntArray, Number
from flowlab.solver.batch.driver import LaneDriver
from flowlab.solver.batch.rows import guarded, largest
from flowlab.solver.ends import Ending
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import InitialValueProblem, Mode, Tolerance
from flowlab.sweeps.lifting import Lifting
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart

# Beyond this the lanes' matrices leave the cache, and a run's own arithmetic outweighs Python's anyway.
MOST_UNKNOWNS = 24

# A run that needs more steps than this is in some trouble, and runs serially.
MOST_STEPS = 5000

# In the place of a mode's index, for a run that the lanes cannot take on.
NO_MODE = -1


def system_for_lanes(formulation: FlowFormulation, parameters: int) -> type[FlowSystem] | None:
    """The class of system by which the lanes can follow a flow, or None if there is none.

    Its fields must be smooth, its ends must be zeros of event functions, and the starts must be in a chart of
    one branch. `parameters` counts those that vary.
    """
    problem = formulation.problem
    charts = problem.start.chart, formulation.error_chart, problem.chart_named(problem.defined_in)
    if (
        problem.size + parameters > MOST_UNKNOWNS
        or problem.t_end < 0
        or not all(chart.is_rational for chart in charts)
    ):
        return None
    if formulation.is_regular:
        return SmoothSystem
    return kind if (kind := formulation.system_class()).located_ends else None


def groups(labels: IntArray) -> Iterator[tuple[int, IntArray]]:
    """Each label that is not negative, with the places at which it stands."""
    for label in np.flatnonzero(np.bincount(labels + 1)[1:]).tolist():
        yield label, np.flatnonzero(labels == label)


class ModeGraph:
    """The modes that a sweep's runs enter at one tolerance, each built when the first run needs it.

    A mode is known by its index in `drivers`. A state ends with the parameters that vary.
    """

    def __init__(self, lifting: Lifting, kind: type[FlowSystem], tolerance: Tolerance) -> None:
        assert isinstance(lifting.problem, FlowProblem)
        problem = self.problem = lifting.problem
        # The level of a loss event may depend on the start, so the lanes subtract it themselves.
        events = tuple(
            dataclasses.replace(event, value=0, of=None) if isinstance(event, LossBelow) else event
            for event in problem.events
        )
        self.lifting, self.tolerance = lifting, tolerance
        formulation = formulate_flow(problem.definition, dataclasses.replace(problem, events=events))
        if lifting.count:
            formulation.excluded |= {SPECIAL, LINEAR}
        formulation.finds_clusters = False
        self.system = formulation.system(kind)
        self.takes_floors_from_start = formulation.takes_floors_from_start
        self.ivp = InitialValueProblem(self.system, *problem.t_span, problem.start)
        self.drivers: list[LaneDriver] = []
        self._modes: list[Mode] = []
        self._choices: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def first(self, origin: ExactArray | None, y: FloatArray) -> IntArray:
        """The first mode of each start y, which is an offset from `origin` in the chart of the starts."""
        chart = self.problem.start.chart

        def choose(point: ExactArray) -> Mode:
            ivp = self.ivp
            if self.system.deciding_signs(chart) is not None:
                start = Location(self.problem.definition, chart, [*map(mpq, point)])
                ivp = dataclasses.replace(ivp, start=start)
            return self.system.first_mode(ivp, Tolerance(self.tolerance.rtol))

        return self._chosen(None, chart, origin, y, choose)

    def following(self, mode_index: int, index: int, y: FloatArray) -> IntArray:
        """The next mode from each state y at which the event function `index` has ended a mode."""
        mode = self._modes[mode_index]

        def choose(point: ExactArray) -> Mode | None:
            event = LocatedEvent(mode.event_specs[index].name, mpfr(0), mode.frame, point, -1)
            entry = self.system.transition(mode, event, self.tolerance)
            return None if isinstance(entry, Ending) else entry[0]

        return self._chosen((mode_index, index), mode.frame.chart, mode.origin, y, choose)

    def _chosen(
        self,
        question: Hashable,
        chart: AtlasChart,
        origin: ExactArray | None,
        y: FloatArray,
        choose: Callable[[ExactArray], Mode | None],
    ) -> IntArray:
        """The index of the mode that `choose` gives for each state, or NO_MODE where rounding might decide.

        It is called for one point of each pattern of the system's deciding signs. `question` is the key under
        which its answers are kept.
        """
        patterns, is_clear = np.zeros(len(y), int), np.isfinite(largest(abs(y)))
        if (program := self.system.deciding_signs(chart)) is not None:
            values = guarded(self.lifting(self.system.traced(program, origin)), np.zeros(len(y)), y)
            patterns = (values > 0) @ 2 ** np.arange(program.outputs)
            # Rounding must not decide a sign.
            is_clear &= ~largest(~(abs(values) > 2.0**-96 * np.maximum(largest(abs(y)), 1)[:, None]))
        chosen = np.full(len(y), NO_MODE)
        for pattern, rows in groups(np.where(is_clear, patterns, NO_MODE)):
            with self._lock, precision(MASTER_BITS):
                if (question, pattern) not in self._choices:
                    offset = vector(map(mpfr, y[rows[0], : self.problem.size].tolist()))
                    mode = choose(offset if origin is None else offset + origin)
                    self._choices[question, pattern] = NO_MODE if mode is None else self._index_of(mode)
                chosen[rows] = self._choices[question, pattern]
        return chosen

    def _index_of(self, mode: Mode) -> int:
        """The index of a mode, which gets a driver if it is new."""
        frames = [driver.mode.frame for driver in self.drivers]
        if mode.frame in frames:
            return frames.index(mode.frame)
        # A special field does not cancel. A run that may meet an end does not approach it exponentially.
        scales = mode.frame.discrete == SPECIAL and np.any(mode.sizes.leads) and not self.system.located_ends
        self._modes.append(mode)
        self.drivers.append(
            LaneDriver(self.lifting.mode(mode), self.lifting.tolerance(self.tolerance), scales=bool(scales))
        )
        return len(frames)

    def coordinates(self, source: AtlasChart, origin: ExactArray | None, target: AtlasChart) -> Traced:
        """The coordinates in `target`, as a function of the time and a state."""
        return self.lifting(self._coordinates(source, origin, target, None))

    def transition_map(self, source: AtlasChart, origin: ExactArray | None, mode: Mode) -> Traced:
        """The state in `mode`, as a function of the time and an offset from `origin` in `source`."""
        return self.lifting(self._coordinates(source, origin, mode.frame.chart, mode.origin), 1)

    def _coordinates(
        self, source: AtlasChart, origin: ExactArray | None, target: AtlasChart, less: ExactArray | None
    ) -> Traced:
        subtracted = [0] * len(source.coordinates) if less is None else [*less]
        program = _coordinates(StateLayout(self.system.objective, source), target)
        return self.system.traced(program, origin, subtracted)

    def loss(self, mode: Mode, less: Number = 0) -> Traced:
        """The loss less a constant, as a function of the time and a state of the mode."""
        program = loss_above(StateLayout(self.system.objective, mode.frame.chart))
        return self.lifting(self.system.traced(program, mode.origin, [less]))


@cached
def _coordinates(layout: StateLayout, target: AtlasChart) -> Program:
    return layout.program(lambda state: state.in_chart(target) - state.extra, len(target.coordinates))
