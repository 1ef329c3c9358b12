"""From a user's call to a sweep."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import joblib
import numpy as np

from flowlab.arithmetic.checks import whole
from flowlab.arithmetic.exact import Real, Reals
from flowlab.base import progress
from flowlab.base.errors import FlowWarning, InputError
from flowlab.base.limits import MAX_WORKERS
from flowlab.flows.events import Events
from flowlab.flows.flow import Flow
from flowlab.models.model import Model
from flowlab.models.points import PointLike, Points
from flowlab.problems.accuracy import Accuracy
from flowlab.problems.user_code import require_present, trace_functions
from flowlab.sweeps.cluster import connected, run_on_cluster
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
) -> Sweep:
    """Follow a flow from many starts, with the options of `integrate`, and keep how each one ends.

    `starts` come from a model's methods on arrays, such as `point`, or are a list of points or of weights.
    One that fails does not stop the others. They run on all cores, on `workers` of them, or on a `client`.
    With `out`, results go to that file as they come, and the same call goes on with an unfinished one.
    """
    points = as_starts(model, starts)
    size = len(points.columns)
    accuracy = Accuracy.read(
        size, digits=digits, rtol=rtol, atol=atol, dense=dense, floor=floor, max_steps=max_steps
    )
    plan = Plan.read(flow, points, t_end, accuracy, chart, through=through, events=events)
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


def _in_memory(plan: Plan, starts: Points, run: Callable[..., None]) -> Sweep:
    parts: list[Outcomes] = []
    run(np.arange(len(starts)), parts.append)
    every = joined(plan, parts)
    return Sweep(plan, starts, every.columns, every.failures)


def _into_file(plan: Plan, starts: Points, run: Callable[..., None], out: str | os.PathLike[str]) -> Sweep:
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
        warnings.warn(message, FlowWarning, stacklevel=3)
