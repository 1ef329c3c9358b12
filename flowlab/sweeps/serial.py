"""Starts that run one at a time, just as `integrate` runs them."""

from __future__ import annotations

import numpy as np

from flowlab.base.errors import AccuracyError, InputError
from flowlab.ivp.trajectory import attempt
from flowlab.numbers.multiprecision import NAN, to_float
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.readout import record_of
from flowlab.results.record import Record, Row
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.outcomes import FAILED, REASONS, Outcomes
from flowlab.sweeps.plan import Plan
from flowlab_charts.chart import AtlasChart


def run_serially(plan: Plan, starts: Grid, indices: IntArray) -> Outcomes:
    """The outcomes of `starts`, which have these `indices` in their sweep."""
    outcomes = Outcomes.blank(plan, indices)
    for row, index in enumerate(indices.tolist()):
        try:
            summary = _summary(plan, record_of(attempt(plan.problem(starts.row(row)))))
        except Exception as error:
            is_ours = isinstance(error, InputError | AccuracyError)
            outcomes.failures[index] = str(error) if is_ours else f"{type(error).__name__}: {error}"
            summary = {"reason": FAILED}
        for name, value in summary.items():
            outcomes.columns[name][row] = value
    return outcomes


def _summary(plan: Plan, record: Record) -> dict[str, float | FloatArray]:
    """A run's row in each column of the sweep."""
    solution, problem = record.solution, record.problem
    with solution.precision():
        end = record.end()
        firings = {event.name: event.t for event in reversed(solution.events)}
        summary = {
            "reason": REASONS.index(solution.reason),
            "t": to_float(solution.t),
            "error": np.nan if record.error is None else record.error,
            "steps": solution.work.steps,
            "event_times": to_float([firings.get(index, NAN) for index in range(len(problem.events))]),
            **{f"charts/{name}": _in_chart(record, chart, end) for name, chart in plan.charts.items()},
        }
        if isinstance(record, FlowRecord):
            loss = record.loss(end[0], end[2])
            summary |= {"loss": to_float(loss), "excess_loss": to_float(loss - record.plateau_loss())}
    return summary


def _in_chart(record: Record, chart: AtlasChart, end: Row) -> FloatArray | float:
    try:
        return to_float(record.in_chart(chart, [end])[0])
    except InputError:
        # A user's chart may lack the map that leads to it.
        return np.nan
