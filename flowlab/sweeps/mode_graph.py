"""The modes of a sweep's hybrid system and the transitions between them, found once for all its starts."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.codegen.functions import Traced
from flowlab.flows.events import LossBelow
from flowlab.flows.state import Layout
from flowlab.problems.formulation import FlowFormulation, formulate_flow
from flowlab.problems.problem import FlowProblem
from flowlab.solver.batch.stepper import LaneStepper
from flowlab.solver.ends import Ending
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Entry, InitialValueProblem, Mode, Tolerance
from flowlab.systems.flow import loss_above
from flowlab.systems.smooth import SmoothSystem
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart

# Beyond this the lanes' matrices leave the cache, and a run's own arithmetic outweighs Python's anyway.
_MOST_UNKNOWNS = 24


def suits_lanes(formulation: FlowFormulation) -> bool:
    """Whether the field is smooth, and the charts are the same for every start."""
    problem = formulation.problem
    charts = problem.start.chart, formulation.error_chart, problem.chart_named(problem.defined_in)
    return (
        formulation.is_regular
        and all(chart.is_rational for chart in charts)
        and problem.size <= _MOST_UNKNOWNS
    )


class ModeGraph:
    """A mode is known by its index in `steppers`. Every start enters the first."""

    def __init__(self, problem: FlowProblem, tolerance: Tolerance) -> None:
        # The level of a loss event may depend on the start, so the lanes subtract it themselves.
        events = tuple(
            dataclasses.replace(event, value=0, of=None) if isinstance(event, LossBelow) else event
            for event in problem.events
        )
        self.problem, self.tolerance = problem, tolerance
        self.system = formulate_flow(problem.definition, dataclasses.replace(problem, events=events)).system(
            SmoothSystem
        )
        ivp = InitialValueProblem(self.system, *problem.t_span, problem.start)
        self.steppers: list[LaneStepper] = []
        self._points: list[np.ndarray] = []
        self._transitions: dict[tuple[int, int], int | None] = {}
        self._lock = threading.Lock()
        with precision(MASTER_BITS):
            self._index_of(self.system.begin(ivp, Tolerance(tolerance.rtol)))

    def following(self, mode_index: int, index: int) -> int | None:
        """The mode that comes after an event function has stopped this one, or None if that is an end."""
        with self._lock, precision(MASTER_BITS):
            if (mode_index, index) not in self._transitions:
                mode = self.steppers[mode_index].mode
                event = LocatedEvent(
                    mode.event_specs[index].name, mpfr(0), mode.frame, self._points[mode_index], -1
                )
                entry = self.system.transition(mode, event, self.tolerance)
                self._transitions[mode_index, index] = (
                    None if isinstance(entry, Ending) else self._index_of(entry)
                )
            return self._transitions[mode_index, index]

    def _index_of(self, entry: Entry) -> int:
        frames = [stepper.mode.frame for stepper in self.steppers]
        if entry[0].frame in frames:
            return frames.index(entry[0].frame)
        self.steppers.append(LaneStepper(entry[0], self.tolerance))
        self._points.append(entry[1])
        return len(frames)

    def coordinates(self, source: AtlasChart, origin: Any, target: AtlasChart, less: Any = None) -> Traced:
        """The coordinates in `target` less some constants, as a function of the time and a state."""
        own: Sequence[Any] = [0] * len(source.coordinates) if less is None else less
        return self.system.traced(_coordinates(Layout(self.system.objective, source), target), origin, own)

    def transition_map(self, source: AtlasChart, origin: Any, mode: Mode) -> Traced:
        return self.coordinates(source, origin, mode.frame.chart, mode.origin)

    def loss(self, mode: Mode, less: Any = 0) -> Traced:
        return self.system.traced(
            loss_above(Layout(self.system.objective, mode.frame.chart)), mode.origin, [less]
        )


@cached
def _coordinates(layout: Layout, target: AtlasChart) -> Program:
    return layout.program(lambda state: state.in_chart(target) - state.own, len(target.coordinates))
