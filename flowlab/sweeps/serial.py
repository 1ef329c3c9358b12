"""Starts that run one at a time, just as `integrate` runs them."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.arithmetic.multiprecision import NAN, to_float
from flowlab.base.errors import AccuracyError, InputError
from flowlab.ivp.calls import attempt
from flowlab.ivp.trajectory import Trajectory
from flowlab.models.points import Points
from flowlab.results.record import Row
from flowlab.sweeps.outcomes import FAILED, REASONS, Outcomes
from flowlab.sweeps.plan import Plan
from flowlab_charts import Chart


def run_serially(plan: Plan, starts: Points, indices: np.ndarray) -> Outcomes:
    """The outcomes of `starts`, which have these `indices` in their sweep."""
    outcomes = Outcomes.blank(plan, indices)
    for row, index in enumerate(indices.tolist()):
        try:
            summary = _summary(plan, attempt(plan.problem(starts[row])))
        except Exception as error:
            is_ours = isinstance(error, InputError | AccuracyError)
            outcomes.failures[index] = str(error) if is_ours else f"{type(error).__name__}: {error}"
            summary = {"reason": FAILED}
        for name, value in summary.items():
            outcomes.columns[name][row] = value
    return outcomes


def _summary(plan: Plan, run: Trajectory) -> dict[str, Any]:
    solution, problem, model = run._solution, run._flow_problem, run.model
    with solution.precision():
        segment, t, y = solution.last()
        frame, y = (
            (solution.end_point.frame, solution.end_point.y) if solution.end_point else (segment.frame, y)
        )
        loss = problem.loss(frame.chart, y)
        firings = {event.name: event.t for event in reversed(solution.events)}
        end = [(frame, solution.t if solution.end_point else t, y)]
        return {
            "reason": REASONS.index(solution.reason),
            "t": to_float(solution.t),
            "loss": to_float(loss),
            "excess_loss": to_float(loss - (model._plateau_loss() if model._best_if_any else NAN)),
            "error": np.nan if run.error is None else run.error,
            "steps": run.work.steps,
            "event_times": to_float([firings.get(index, NAN) for index in range(len(problem.events))]),
            **{f"charts/{name}": _in_chart(run, chart, end) for name, chart in plan.charts.items()},
        }


def _in_chart(run: Trajectory, chart: Chart, end: list[Row]) -> Any:
    try:
        return to_float(run._rows.in_chart(chart, end)[0])
    except InputError:
        # A user's chart may lack the map that leads to it.
        return np.nan
