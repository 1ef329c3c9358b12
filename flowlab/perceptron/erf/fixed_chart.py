"""The natural flow in a named chart that is singular at the flow's end.

A pilot run, free to change charts, finds the end. The named chart is followed to just before it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpq

from flowlab.perceptron.erf.measure_system import MeasureSystem
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import Entry, ErrorMeasure, HybridSystem, Mode, Tolerance
from flowlab.systems.smooth import SmoothSystem
from flowlab_charts import Moments, Step

if TYPE_CHECKING:
    from flowlab.problems.problem import FlowProblem

# The part of the time to the end that is left untravelled.
_SHORT_BY = mpq(1, 1000)


class FixedChartSystem(HybridSystem):
    def __init__(self, problem: FlowProblem) -> None:
        self.problem = problem
        self.inner = (MeasureSystem if isinstance(problem.chart, Moments | Step) else SmoothSystem)(problem)
        self.t0, self.t_end, self.max_steps = self.inner.t0, self.inner.t_end, self.inner.max_steps
        self.barrier: LocatedEvent | None = None
        self.has_looked = False

    def prepare(self, tolerance: Tolerance) -> None:
        problem, chart = self.problem, self.problem.chart
        if self.barrier is None and self.has_looked:
            return
        self.has_looked = True
        accuracy = dataclasses.replace(problem.accuracy, floor=None)
        through = problem.through and isinstance(self.inner, MeasureSystem)
        pilot = MeasureSystem(dataclasses.replace(problem, chart=None, accuracy=accuracy, through=through))
        events = integrate(
            pilot, dataclasses.replace(tolerance, rtol=min(tolerance.rtol, 1e-8), atol=None)
        ).events

        def is_barrier(event: LocatedEvent) -> bool:
            if isinstance(chart, Step) and event.name == Reason.STEP_UNIT:
                return event.frame.chart.parent.end != chart.end
            passable = isinstance(chart, Moments) and event.name == Reason.DERIVATIVE_UNIT
            passable |= isinstance(chart, Moments | Step) and event.name == Reason.LINEAR_UNIT
            return isinstance(event.name, Reason) and not passable

        self.barrier = next(filter(is_barrier, events), None)
        self.t_end = problem.t_end if self.barrier is None else mpq(self.barrier.t) * (1 - _SHORT_BY)

    def explain(self, solution: DenseSolution) -> Ending:
        if self.barrier is None or solution.reason is not Reason.REACHED:
            return self.inner.explain(solution)
        solution.t, solution.end_point = self.barrier.t, self.barrier
        if self.problem.through:
            detail = f"the flow passes a {self.barrier.name}, where its chart is singular. Use chart='auto'."
            return Ending(Reason.LEFT_CHART, detail, is_beyond=True)
        return Ending(Reason(str(self.barrier.name)), is_beyond=True)

    def begin(self, tolerance: Tolerance) -> Entry:
        return self.inner.begin(tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        return self.inner.transition(mode, event, tolerance)

    def resume(self, segment: Segment, y: np.ndarray, tolerance: Tolerance) -> Entry:
        return self.inner.resume(segment, y, tolerance)

    def error_measures(self, frame: Any) -> Sequence[ErrorMeasure]:
        return self.inner.error_measures(frame)
