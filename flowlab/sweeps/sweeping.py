"""From a user's call to a sweep."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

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
from flowlab.numbers.types import IntArray
from flowlab.sweeps.cluster import connected, run_on_cluster
from flowlab.sweeps.grids import GivenArray, Grid, as_floats
from flowlab.sweeps.local import run_locally
from flowlab.sweeps.outcomes import Outcomes, joined
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.result import Sweep
from flowlab.sweeps.starts import as_starts
from flowlab.tracing.constants import promoted
from flowlab_charts.chart import Chart

if TYPE_CHECKING:
    from distributed import Client


# Runs the starts at some indices, and passes each batch of their outcomes to a function.
_Runner: TypeAlias = Callable[[IntArray, Callable[[Outcomes], None]], None]


def sweep(
    model: Model,
    flow: str | Flow,
    starts: Iterable[PointLike] | GivenArray,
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
    client: Client | str | None = None,
    teacher: Reals | None = None,
    damping: Reals | None = None,
) -> Sweep:
    """Follow a flow from many starts, or with many parameters, and keep how each run ends.

    A start that fails does not stop the others. One `FlowWarning` at the end counts those that failed or were
    cut short.

    Parameters
    ----------
    model : Model
        The model whose loss is descended.
    flow : str or Flow
        The flow, as for `integrate`.
    starts : points, or array_like of shape (..., n)
        What a model's `point` or `near_overlap` makes of arrays, a list of points or of weights, or an array
        with the weights along its last axis.
    t_end : number
        The time at which each run ends, unless it meets an event or another end first.
    digits : int, optional
        The digits of each last point and of the times of the ends and events, which a second run checks. The
        default is 10, unless `rtol` is given.
    rtol : number, optional
        In place of `digits`, the relative tolerance of one unchecked run a start.
    atol : number or array_like of shape (n,), optional
        The absolute tolerance that goes with `rtol`.
    chart : str or Chart, default "auto"
        A chart to stay in. "auto" changes charts as each run needs.
    through : bool, default False
        Continue the natural flow analytically where it leaves weight space.
    events : event, or list of events, optional
        Each is an `Event`, a `loss_below` or a function g(t, y). The time of its first firing is kept.
    dense : bool, default False
        Make `rtol` and `atol` hold between the steps too.
    floor : number or array_like of shape (n,), optional
        The size below which a coordinate's error counts as absolute.
    max_steps : int, optional
        The limit on the steps of each run.
    workers : int, optional
        How many of this machine's cores to use. By default all.
    out : str or path-like, optional
        An HDF5 file to which the results go as they come. The same call goes on with an unfinished one.
    client : distributed.Client or str, optional
        In place of `workers`, a Dask client or the address of a scheduler, whose workers run the starts.
    teacher : array_like of shape (..., units, 1 + inputs), optional
        Teachers in place of the model's, with (v, w) for each unit. The leading axes broadcast with the
        starts.
    damping : array_like, optional
        Dampings in place of the flow's. They broadcast with the starts.

    Returns
    -------
    Sweep
        The reason, the time, the loss and the last point of each run.

    Raises
    ------
    InputError
        If there is a fault in what all the starts share, or `out` holds something else.

    Examples
    --------
    Two starts near the overlap, of which only the second escapes from the plateau:

    >>> model = fl.Perceptron("pos")
    >>> starts = model.near_overlap(u=0.1, z=[-1.5, 0.3])
    >>> escape = fl.loss_below(0.5, of="plateau")
    >>> fl.sweep(model, "plain", starts, 1e3, rtol=1e-6, events=escape).reason.tolist()
    ['reached', 'event']
    """
    points = as_starts(model, starts)
    size = len(points.columns)
    accuracy = Accuracy.read(
        size, digits=digits, rtol=rtol, atol=atol, dense=dense, floor=floor, max_steps=max_steps
    )
    flow = as_flow(flow)
    columns, varied = _varied(model, flow, teacher, damping)
    if damping is not None:
        # The template has to be damped, as the runs are, since an undamped flow is of another kind.
        options: dict[str, Any] = {"damping": getattr(flow, "damping", 0) or 1}
        flow = dataclasses.replace(flow, **options)
    plan = Plan.read(flow, points, t_end, accuracy, chart, through=through, events=events)
    is_single = isinstance(starts, Point) and varied
    given = [x[0, ...] if is_single and x is not None else x for x in points.columns]
    return _run(dataclasses.replace(plan, varied=varied), Grid.of(given + columns), workers, out, client)


def _varied(
    model: Model, flow: Flow, teacher: Reals | None, damping: Reals | None
) -> tuple[list[GivenArray], tuple[tuple[str, int], ...]]:
    """A grid's columns for the parameters that vary, and their names and places as `Plan.varied` has them."""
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


def _array(given: object) -> GivenArray:
    return given.copy() if isinstance(given, np.ndarray) else np.array(given, dtype=object)


def solve_many(
    f: Callable[..., object],
    t_span: Reals,
    y0: Reals,
    *,
    args: Sequence[object] = (),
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
    client: Client | str | None = None,
) -> Sweep:
    """Solve y′ = f(t, y, *args) from many starts, or with many arguments, and keep how each run ends.

    A start that fails does not stop the others. One `FlowWarning` at the end counts those that failed or were
    cut short.

    Parameters
    ----------
    f : callable
        The right-hand side f(t, y, *args) of one run, as for `solve`.
    t_span : pair of numbers
        The first and the last time.
    y0 : array_like, shape (..., n)
        The starts, with the state along the last axis.
    args : tuple, default ()
        Further arguments of f and of the events. Each array or list among them broadcasts with the leading
        axes of `y0`, and a run gets one number of it.
    t_eval : array_like, optional
        Times at which the result's `y` has the state of each run.
    digits : int, optional
        The digits of each last state and of the times of the events, which a second run checks. The default
        is 10, unless `rtol` is given.
    rtol : number, optional
        In place of `digits`, the relative tolerance of one unchecked run a start.
    atol : number or array_like of shape (n,), optional
        The absolute tolerance that goes with `rtol`.
    events : event, or list of events, optional
        Each is an `Event` or a function g(t, y, *args). The time of its first firing is kept.
    floor : number or array_like of shape (n,), optional
        The size below which a component's error counts as absolute.
    max_steps : int, optional
        The limit on the steps of each run.
    max_step : number, optional
        The longest step. By default there is no limit.
    breaks : array_like, optional
        Times at which a step must end, because f may jump there.
    workers : int, optional
        How many of this machine's cores to use. By default all.
    out : str or path-like, optional
        An HDF5 file to which the results go as they come. The same call goes on with an unfinished one.
    client : distributed.Client or str, optional
        In place of `workers`, a Dask client or the address of a scheduler, whose workers run the starts.

    Returns
    -------
    Sweep
        The reason, the time and the last state of each run.

    Raises
    ------
    InputError
        If there is a fault in what all the starts share, or `out` holds something else.

    Examples
    --------
    The solution of y′ = −ky from y = 1 is 2⁻ᵏ at t = ln 2.

    >>> many = fl.solve_many(lambda t, y, k: -k * y, (0, np.log(2)), [1], args=([1.0, 2.0, 3.0],))
    >>> many.final().round(8).tolist()
    [[0.5], [0.25], [0.125]]
    """
    starts, given = np.atleast_1d(_array(y0)), [*as_arguments(args)]
    columns, varied = [starts[..., k] for k in range(starts.shape[-1])], []
    for k, argument in enumerate(given):
        if isinstance(argument, list | tuple | range | np.ndarray):
            columns.append(promoted(_array(argument)))
            varied.append(("args", len(arguments.numbers(given[:k]))))
            given[k] = _example(columns[-1])
    grid = Grid.of(columns)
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
        digits=digits,
        rtol=rtol,
        atol=atol,
        floor=floor,
        max_steps=max_steps,
    )
    return _run(Plan(template, varied=tuple(varied)), grid, workers, out, client)


def _example(column: GivenArray) -> float:
    """A number of the column, with which to trace. An integer stays one, since f may count with it."""
    if all(isinstance(x, int | np.integer) for x in column.flat[:100]) and column.size:
        return int(column.flat[0])
    floats = as_floats(np.array(column.flat[:100]))
    return float(next(iter(floats[np.isfinite(floats)]), 1))


def _run(
    plan: Plan,
    starts: Grid,
    workers: int | None,
    out: str | os.PathLike[str] | None,
    client: Client | str | None,
) -> Sweep:
    """Run every start that has no result yet, on this machine or on a cluster."""
    cores = joblib.cpu_count() if workers is None else whole(workers, "workers", 1, MAX_WORKERS)

    if workers is not None and client is not None:
        raise InputError(f"workers is {workers!r}, and a client is given too; expected one or the other")
    require_present(plan.template)
    trace_functions(plan.template)

    with contextlib.ExitStack() as stack:
        if client is not None:
            client = stack.enter_context(connected(client))

        def run(indices: IntArray, keep: Callable[[Outcomes], None]) -> None:
            if client is None:
                parts = run_locally(plan, starts, indices, cores, is_eager=out is not None)
            else:
                parts = run_on_cluster(plan, starts, indices, client)
            done = len(starts) - len(indices)
            with progress.task("sweeping", len(starts)) as report, contextlib.closing(parts):
                for part in parts:
                    keep(part)
                    done += len(part.indices)
                    report(done)

        result = _in_memory(plan, starts, run) if out is None else _into_file(plan, starts, run, out)
    _warn_of_trouble(result)
    return result


def _in_memory(plan: Plan, starts: Grid, run: _Runner) -> Sweep:
    parts: list[Outcomes] = []
    run(np.arange(len(starts)), parts.append)
    every = joined(plan, parts)
    return Sweep(plan, starts, every.columns, every.failures)


def _into_file(plan: Plan, starts: Grid, run: _Runner, out: str | os.PathLike[str]) -> Sweep:
    from flowlab.sweeps.resume import opened

    with opened(plan, starts, out) as writer:
        run(writer.pending(), writer.put)
        return Sweep(plan, starts, *writer.contents())


def _warn_of_trouble(result: Sweep) -> None:
    counts = result.counts
    troubles = [f"{counts[k]} {k}" for k in ("failed", "not_finite", "work_limit") if k in counts]
    if troubles:
        message = f"of {len(result)} starts, {' and '.join(troubles)}; see .reason and .failures."
        if result.failures:
            first = min(result.failures)
            message += f" Start {first} failed: {result.failures[first]}"
        warnings.warn(message, FlowWarning, stacklevel=4)
