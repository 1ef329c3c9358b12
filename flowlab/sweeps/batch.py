"""The starts of a flow that run together in SIMD lanes. The lanes finish only what float64 gets right."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.functions import Traced
from flowlab.flows.problems.formulation import formulate_flow
from flowlab.flows.problems.problem import FlowProblem
from flowlab.numbers.types import BoolArray, FloatArray, IntArray, Number
from flowlab.solver.batch.rows import dithered, largest
from flowlab.solver.system import Tolerance
from flowlab.sweeps.eligibility import Starts, first_states
from flowlab.sweeps.ensemble import Ensemble
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.lifting import Lifting
from flowlab.sweeps.mode_graph import NO_MODE, ModeGraph, groups, system_for_lanes
from flowlab.sweeps.outcomes import PENDING, Deferred, Outcomes
from flowlab.sweeps.plan import Plan
from flowlab_charts.chart import AtlasChart


def mode_graphs(plan: Plan, tolerances: list[Tolerance]) -> list[ModeGraph]:
    """A `ModeGraph` for each tolerance, or none if the lanes cannot run this sweep."""
    lifting = Lifting(plan)
    assert isinstance(lifting.problem, FlowProblem)
    formulation = formulate_flow(plan.flow_problem.definition, lifting.problem)
    if (kind := system_for_lanes(formulation, lifting.count)) is None:
        return []
    try:
        events = formulation.system(kind).structure.events
    except Exception:
        # A user's function fails at the placeholder start. Serial runs will show at which real ones it does.
        return []
    if not all(isinstance(event.function, Traced | None) for event in events):
        return []
    return [ModeGraph(lifting, kind, tolerance) for tolerance in tolerances]


@np.errstate(all="ignore")
def run_batch(plan: Plan, graphs: list[ModeGraph], grid: Grid, indices: IntArray) -> Outcomes:
    """Run the rows of `grid` in the lanes, and return the outcomes of those that they could finish.

    `graphs` has the fine pass first, and then the coarse one if the digits are to be checked.
    """
    starts = Starts(plan, grid)
    fine = Ensemble(graphs[0], starts, *first_states(graphs[0], starts))
    runs, steps, error = fine.runs, fine.runs.steps, np.full(len(indices), np.nan)
    is_kept = fine.reasons != PENDING
    if (digits := plan.template.accuracy.digits) is not None:
        modes, y = first_states(graphs[1], starts)
        coarse = Ensemble(graphs[1], starts, np.where(is_kept, modes, NO_MODE), dithered(y))
        is_kept &= fine.reasons == coarse.reasons
        steps, error = steps + coarse.runs.steps, _difference(coarse, fine, is_kept)
        is_kept &= error <= 10.0**-digits

    def loss(less: Number, among: BoolArray) -> FloatArray:
        return fine.evaluate(lambda mode: fine.graph.loss(mode, less), 1, among=among)[:, 0]

    def excess_loss() -> FloatArray:
        found = np.full(len(indices), np.nan)
        for plateau, rows in starts.plateau_losses():
            found[rows] = loss(plateau, is_kept & (np.bincount(rows, minlength=len(found)) > 0))[rows]
        return found

    columns: dict[str, Callable[[], NDArray[np.number]]] = {
        "reason": lambda: fine.reasons,
        "t": lambda: runs.t,
        "steps": lambda: steps,
        "error": lambda: error,
        "event_times": lambda: runs.fired,
        "loss": lambda: loss(0, is_kept),
        "excess_loss": excess_loss,
        **{
            f"charts/{name}": functools.partial(fine.in_chart, chart, is_kept)
            for name, chart in plan.charts.items()
        },
    }
    return Outcomes(indices[is_kept], Deferred(columns, is_kept))


def _difference(coarse: Ensemble, fine: Ensemble, among: BoolArray) -> FloatArray:
    """The largest relative difference of two passes: in the last point, or the time of an end or event."""
    graph = fine.graph
    points = _distance(coarse, fine, graph.system.structure.error_chart, among)
    # Where that chart does not reach, the points are compared in the one that they are shown in.
    is_open = among & np.isnan(points)
    for mode_index, _ in groups(np.where(is_open, fine.mode_indices, NO_MODE)):
        chart, rows = graph.drivers[mode_index].mode.frame.chart.shown_as, fine.mode_indices == mode_index
        points = np.where(is_open & rows, _distance(coarse, fine, chart, is_open & rows), points)
    a, b = (np.column_stack([runs.t, runs.fired]) for runs in (fine.runs, coarse.runs))
    times = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b) / a)
    return np.maximum(points, largest(times))


def _distance(coarse: Ensemble, fine: Ensemble, chart: AtlasChart, among: BoolArray) -> FloatArray:
    """The distance between the last points of two passes in a chart, in the measure of `digits`."""
    ours, theirs = fine.in_chart(chart, among), coarse.in_chart(chart, among)
    scale = fine.graph.system.sizes(chart)
    # A coordinate that vanishes at an end is measured by its size a step before.
    before = fine.in_chart(chart, among & fine.is_at_end, fine.runs.y_old)
    size = np.where(abs(ours) < 1e-6 * abs(before), abs(before), abs(ours))
    size = np.maximum(size, largest(size * scale.leads)[:, None] * scale.follows)
    floors = scale.floor * fine.runs.floor_factors[:, : len(scale.floor)]
    return largest(abs(ours - theirs) / np.maximum(size, np.maximum(floors, 1e-305)))
