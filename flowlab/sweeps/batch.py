"""Starts that run together in SIMD lanes. The lanes finish only what float64 can vouch for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.codegen.functions import Traced
from flowlab.models.points import Points
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.stepper import dithered, largest, unguarded
from flowlab.solver.global_error import COARSE, tolerance_pair
from flowlab.sweeps.eligibility import eligible_states
from flowlab.sweeps.ensemble import Ensemble
from flowlab.sweeps.mode_graph import ModeGraph, suits_lanes
from flowlab.sweeps.outcomes import EVENT, REACHED, Deferred, Outcomes
from flowlab.sweeps.plan import Plan
from flowlab.systems.smooth import SmoothSystem
from flowlab_charts.chart import AtlasChart


def mode_graphs(plan: Plan) -> list[ModeGraph]:
    """One for each pass that the starts need, the finest first. There are none if the lanes cannot serve."""
    problem, accuracy = plan.template, plan.template.accuracy
    is_checked, formulation = accuracy.digits is not None, plan.formulation
    tolerances = tolerance_pair((accuracy.digits or 0) + COARSE)[::-1] if is_checked else [accuracy.tolerance]
    if not suits_lanes(formulation) or tolerances[0].arithmetic != FLOAT64:
        return []
    try:
        events = formulation.system(SmoothSystem).structure.events
    except Exception:
        # A user's function fails on the placeholder. Serially, it shows for which of the real starts it does.
        return []
    if not all(isinstance(event.function, Traced | None) for event in events):
        return []
    return [ModeGraph(problem, tolerance) for tolerance in tolerances]


@np.errstate(all="ignore")
def run_batch(plan: Plan, graphs: list[ModeGraph], starts: Points, indices: np.ndarray) -> Outcomes:
    """The outcomes of those `starts` that the lanes could finish."""
    y, is_eligible = eligible_states(graphs[0], starts)
    fine = Ensemble(graphs[0], y[is_eligible])
    runs, steps, error = fine.runs, fine.runs.steps, np.full(len(fine.is_done), np.nan)
    is_kept = fine.is_done
    if (digits := plan.template.accuracy.digits) is not None:
        coarse = Ensemble(graphs[1], dithered(y[is_eligible]))
        steps, error = steps + coarse.runs.steps, _difference(coarse, fine)
        is_kept = is_kept & coarse.is_done & (error <= 10.0**-digits)

    model = plan.template.definition
    with precision(MASTER_BITS):
        plateau = model.plateau_loss() if model.has_plateau else None
    columns: dict[str, Callable[[], np.ndarray]] = {
        "reason": lambda: np.where(runs.outcome == lane.REACHED, REACHED, EVENT).astype(np.uint8),
        "t": lambda: runs.t,
        "steps": lambda: steps,
        "error": lambda: error,
        "event_times": lambda: runs.fired,
        "loss": lambda: _loss(fine, 0),
        "excess_loss": lambda: runs.t * np.nan if plateau is None else _loss(fine, plateau),
        **{
            f"charts/{name}": functools.partial(_in_chart, fine, chart) for name, chart in plan.charts.items()
        },
    }
    return Outcomes(indices[is_eligible][is_kept], Deferred(columns, is_kept))


def _in_chart(ensemble: Ensemble, chart: AtlasChart) -> np.ndarray:
    graph = ensemble.graph
    rows = ensemble.evaluate(
        lambda mode, t, y: _settled(graph.coordinates(mode.frame.chart, mode.origin, chart), t, y)
    )
    rows[~np.isfinite(largest(abs(rows)))] = np.nan
    return rows


def _loss(ensemble: Ensemble, less: Any) -> np.ndarray:
    return ensemble.evaluate(lambda mode, t, y: _settled(ensemble.graph.loss(mode, less), t, y))[:, 0]


def _settled(function: Traced, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With more and more guard digits, until the arithmetic before had the first digits right."""
    values, rows = unguarded(function, t, y), np.arange(len(t))
    for working in (DOUBLE_DOUBLE, Arithmetic(256), Arithmetic(576), Arithmetic(MASTER_BITS)):
        if len(rows):
            finer = function.kernel(FLOAT64, working).at_rows(t[rows], y[rows])
            is_open = ~(largest(abs(values[rows] / finer - 1)) < 1e-3)
            values[rows], rows = finer, rows[is_open]
    return values


def _difference(coarse: Ensemble, fine: Ensemble) -> np.ndarray:
    """Between the ends and the times of the events of two passes, in the measure of `digits`."""
    chart = fine.graph.system.structure.error_chart
    sizes = fine.graph.system.sizes(chart)
    ours, theirs = _in_chart(fine, chart), _in_chart(coarse, chart)
    lead = largest(abs(ours) * sizes.leads)[:, None]
    size = np.maximum(np.maximum(abs(ours), lead * sizes.follows), np.maximum(sizes.floor, 1e-305))
    a, b = (np.column_stack([runs.t, runs.fired]) for runs in (fine.runs, coarse.runs))
    times = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b) / a)
    difference = np.maximum(largest(abs(ours - theirs) / size), largest(times))
    return np.where(fine.runs.outcome == coarse.runs.outcome, difference, np.inf)
