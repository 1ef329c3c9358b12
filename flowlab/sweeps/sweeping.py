"""From a user's call to a sweep."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import joblib
import numpy as np

from flowlab.base import progress
from flowlab.base.errors import FlowWarning, InputError
from flowlab.base.limits import MAX_WORKERS
from flowlab.codegen import arguments
from flowlab.flows.events import Events
from flowlab.flows.flow import Flow, as_flow, options_of
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.problems.user_code import require_present, trace_functions
from flowlab.ivp.calls import ode_problem
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Point, PointLike
from flowlab.numbers.checks import as_arguments, whole
from flowlab.numbers.exact import Real, Reals
from flowlab.sweeps.cluster import connected, run_on_cluster
from flowlab.sweeps.grids import Grid, as_floats
from flowlab.sweeps.local import run_locally
from flowlab.sweeps.outcomes import Outcomes, joined
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.result import Sweep
from flowlab.sweeps.starts import as_starts
from flowlab_charts.chart import Chart


def sweep(
    model: Model,
    flow: str | Flow,
    starts: Iterable[PointLike] | np.ndarray,
    t_end: Real,
    *,
    digits: int | None = None,
    rtol: Real | None = None,
    atol: Reals | None = None,
    chart: str | Chart = "auto",
    through: bool = False,
    events: Events = (),
    dense: bool = False,
    floor: Reals | None = None,
    max_steps: int | None = None,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
    teacher: Any = None,
    damping: Reals | None = None,
) -> Sweep:
    """Follow a flow from many starts, with the options of `integrate`, and keep how each one ends.

    `starts` come from a model's methods on arrays, such as `point`, or are a list of points or of weights.
    One that fails does not stop the others. They run on all cores, on `workers` of them, or on a `client`.
    With `out`, results go to that file as they come, and the same call goes on with an unfinished one.
    Arrays of `teacher` and `damping` replace the model's and the flow's, and broadcast with the starts.
    """
    points = as_starts(model, starts)
    size = len(points.columns)
    accuracy = Accuracy.read(
        size, digits=digits, rtol=rtol, atol=atol, dense=dense, floor=floor, max_steps=max_steps
    )
    columns, varied = _varied(model, flow := as_flow(flow), teacher, damping)
    # The check is of a flow whose damping is not zero.
    flow = flow if damping is None else dataclasses.replace(flow, damping=getattr(flow, "damping", 0) or 1)  # type: ignore[call-arg]
    plan = Plan.read(flow, points, t_end, accuracy, chart, through=through, events=events)
    is_single = isinstance(starts, Point) and varied
    given = [x[0, ...] if is_single and x is not None else x for x in points.columns]
    return _run(dataclasses.replace(plan, varied=varied), Grid.of(given + columns), workers, out, client)


def _varied(
    model: Model, flow: Flow, teacher: Any, damping: Any
) -> tuple[list[Any], tuple[tuple[str, int], ...]]:
    columns, varied = [], []
    if teacher is not None:
        count, given = len(definition_of(model).variables.get("teacher", ())), _array(teacher)
        if given.ndim >= 2 and given.shape[-1] != count and math.prod(given.shape[-2:]) == count:
            given = given.reshape(*given.shape[:-2], count)
        if not count or given.shape[-1:] != (count,):
            raise InputError(
                f"teacher has shape {given.shape}; expected a model with a teacher, and last axes for its "
                "units and for v and the entries of w"
            )
        columns += [given[..., k] for k in range(count)]
        varied += [("teacher", k) for k in range(count)]
    if damping is not None:
        if "damping" not in options_of(flow):
            raise InputError(
                f"damping is given, but the flow is {flow}; expected one with a constant damping"
            )
        columns.append(_array(damping))
        varied.append(("damping", 0))
    return columns, tuple(varied)


def _array(given: Any) -> np.ndarray:
    return given.copy() if isinstance(given, np.ndarray) else np.array(given, dtype=object)


def solve_many(
    f: Callable[..., Any],
    t_span: Reals,
    y0: Any,
    *,
    args: Sequence[Any] = (),
    t_eval: Reals | None = None,
    digits: int | None = None,
    rtol: Real | None = None,
    atol: Reals | None = None,
    events: Events = (),
    floor: Reals | None = None,
    max_steps: int | None = None,
    max_step: Real | None = None,
    breaks: Reals | None = None,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Sweep:
    """`solve` for many starts and `args`, with the options of `sweep`.

    The state is along the last axis of `y0`. Its other axes broadcast with each array or list among `args`,
    of which a run gets one number. With `t_eval`, the result's `y` has each run's rows at those times.
    """
    starts, given = np.atleast_1d(_array(y0)), [*as_arguments(args)]
    columns, varied = [starts[..., k] for k in range(starts.shape[-1])], []
    for k, argument in enumerate(given):
        if isinstance(argument, list | tuple | range | np.ndarray):
            columns.append(_array(argument))
            varied.append(("args", len(arguments.numbers(given[:k]))))
            given[k] = _example(columns[-1])
    grid = Grid.of([*columns])
    options: Any = {"digits": digits, "rtol": rtol, "atol": atol, "floor": floor, "max_steps": max_steps}
    first = [*map(_example, columns[: starts.shape[-1]])]
    template = ode_problem(
        f,
        t_span,
        first,
        events=events,
        args=given,
        t_eval=t_eval,
        max_step=max_step,
        breaks=breaks,
        **options,
    )
    return _run(Plan(template, varied=tuple(varied)), grid, workers, out, client)


def _example(column: np.ndarray) -> float:
    """A number of the column, with which to trace. An integer stays one, since f may count with it."""
    if all(isinstance(x, int | np.integer) for x in column.flat[:100]) and column.size:
        return int(column.flat[0])
    floats = as_floats(np.array(column.flat[:100]))
    return float(next(iter(floats[np.isfinite(floats)]), 1))


def _run(plan: Plan, points: Grid, workers: int | None, out: Any, client: Any) -> Sweep:
    cores = joblib.cpu_count() if workers is None else whole(workers, "workers", 1, MAX_WORKERS)

    if workers is not None and client is not None:
        raise InputError(f"workers is {workers!r}, and a client is given too; expected one or the other")
    require_present(plan.template)
    trace_functions(plan.template)

    with contextlib.ExitStack() as stack:
        if client is not None:
            client = stack.enter_context(connected(client))

        def run(indices: np.ndarray, keep: Callable[[Outcomes], None]) -> None:
            if client is None:
                parts = run_locally(plan, points, indices, cores, is_eager=out is not None)
            else:
                parts = run_on_cluster(plan, points, indices, client)
            done = len(points) - len(indices)
            with progress.task("sweeping", len(points)) as report, contextlib.closing(parts):
                for part in parts:
                    keep(part)
                    report(done := done + len(part.indices))

        result = _in_memory(plan, points, run) if out is None else _into_file(plan, points, run, out)
    _warn_of_trouble(result)
    return result


def _in_memory(plan: Plan, starts: Grid, run: Callable[..., None]) -> Sweep:
    parts: list[Outcomes] = []
    run(np.arange(len(starts)), parts.append)
    every = joined(plan, parts)
    return Sweep(plan, starts, every.columns, every.failures)


def _into_file(plan: Plan, starts: Grid, run: Callable[..., None], out: str | os.PathLike[str]) -> Sweep:
    from flowlab.sweeps.resume import opened

    with opened(plan, starts, out) as writer:
        run(writer.pending(), writer.put)
        return Sweep(plan, starts, *writer.contents())


def _warn_of_trouble(result: Sweep) -> None:
    counts = result.counts
    troubles = [f"{counts[k]} {k}" for k in ("failed", "not_finite", "work_limit") if k in counts]
    if troubles:
        first = "".join(f" Start {k} failed: {text}" for k, text in list(result.failures.items())[:1])
        message = f"of {len(result)} starts, {' and '.join(troubles)}; see .reason and .failures.{first}"
        warnings.warn(message, FlowWarning, stacklevel=4)
