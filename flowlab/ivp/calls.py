"""`integrate` and `solve`: from a user's arguments to a problem."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_SPARSE_UNKNOWNS
from flowlab.flows.events import CountedEvent, Event, Events, as_events
from flowlab.flows.flow import Flow, as_flow
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.problems.problem import FlowProblem, OdeProblem
from flowlab.ivp.trajectory import Trajectory, run
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Location, PointLike
from flowlab.numbers.checks import as_arguments, chosen_times, exact, exact_vector, flag
from flowlab.numbers.exact import Real, Reals
from flowlab_charts.chart import Chart


def integrate(
    model: Model,
    flow: str | Flow,
    start: PointLike,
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
    out: str | os.PathLike[str] | None = None,
) -> Trajectory:
    """Follow a flow of a model from a start, until the time `t_end` or until the flow ends.

    Parameters
    ----------
    model : Model
        The model, such as `fl.Perceptron("pos")`.
    flow : str or Flow
        "plain", "natural", "pinv", "absh", "momentum" or "adam", or a flow with options such as `fl.Natural`.
    start : Point or array_like, shape (n,)
        The point at t = 0, or its weights.
    t_end : real number
        The end time. A negative one runs backwards.
    digits : int, optional
        The digits of the global error, from 3 to 100, which a second run checks. The default is 10, unless a
        tolerance is given.
    rtol : float, optional
        In place of `digits`, the relative tolerance of each step in one unchecked run, as in SciPy. It is
        from 1e-100 to 0.1, or 0 with a positive `atol`. With only `atol`, it is 1e-3.
    atol : float or array_like of shape (n,), optional
        The absolute tolerance of such a run. By default it is `rtol` times the floor.
    chart : str or Chart, default "auto"
        A chart to integrate in and to measure errors in, which does not change the curve. "auto" changes
        charts as the run needs.
    through : bool, default False
        Whether to continue the natural flow analytically where it leaves weight space.
    events : event or list of events, optional
        Each is an `Event`, a `loss_below`, or a function with SciPy's attributes `terminal` and `direction`.
    dense : bool, default False
        Whether `rtol` and `atol` bound the interpolant between the steps too.
    floor : float or array_like of shape (n,), optional
        The size below which a coordinate's error counts as absolute. The default depends on the chart.
    max_steps : int, optional
        The limit on the steps of each run of a check. By default it is 100,000.
    out : path, optional
        A file that is written as the run grows. The same call goes on from it.

    Returns
    -------
    Trajectory
        The run. Its `end` says why it ended.

    Raises
    ------
    InputError
        If an argument is bad, or past a limit.
    AccuracyError
        If the digits cannot be confirmed. Its `run` is the best that was found.

    Examples
    --------
    >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 / 2)
    >>> run = fl.integrate(bowl, "plain", [1], t_end=1)
    >>> round(float(run.y[-1, 0]), 8)  # exp(−1)
    0.36787944
    """
    location = definition_of(model).locate(start)
    accuracy = Accuracy.read(
        len(location), digits=digits, rtol=rtol, atol=atol, dense=dense, floor=floor, max_steps=max_steps
    )
    return run(
        flow_problem(flow, location, t_end, accuracy, chart=chart, through=through, events=events), out, t_end
    )


def flow_problem(
    flow: str | Flow,
    start: Location,
    t_end: Real,
    accuracy: Accuracy,
    *,
    chart: str | Chart = "auto",
    through: bool = False,
    events: Events = (),
) -> FlowProblem:
    """The checked problem from the arguments of `integrate`."""
    if (end := exact(t_end, "t_end")) == 0:
        raise InputError(f"t_end is {t_end!r}; expected a positive time, or a negative one to run backwards")
    named = None if is_auto(chart) else start.branch(start.definition.chart(chart, start.chart))
    through, listed = flag(through, "through"), as_events(events)
    if counts := listed and [event.count for event in listed if isinstance(event, CountedEvent)]:
        raise InputError(
            f"an event's terminal is {counts[0]}; expected True or False, since only fl.solve counts"
        )
    return FlowProblem.of(
        as_flow(flow), start, end, chart=named, through=through, events=listed, accuracy=accuracy
    )


def is_auto(chart: str | Chart) -> bool:
    """Whether the run is left to choose its charts."""
    return isinstance(chart, str) and chart.strip().lower() == "auto"


def solve(
    f: Callable[..., object],
    t_span: Reals,
    y0: Reals,
    *,
    digits: int | None = None,
    rtol: Real | None = None,
    atol: Reals | None = None,
    t_eval: Reals | None = None,
    events: Events = (),
    args: Sequence[object] | np.ndarray | None = (),
    dense: bool = False,
    floor: Reals | None = None,
    max_steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
    max_step: Real | None = None,
    breaks: Reals | None = None,
) -> Trajectory:
    """Solve the initial value problem y′ = f(t, y, *args).

    Parameters
    ----------
    f : callable
        The right-hand side, which gives n numbers. Written with operators and NumPy's functions, it is
        differentiated and compiled, and its branches are located as events. One that calls other code still
        runs, more slowly.
    t_span : (t0, t_end)
        The first and the last time. It may run backwards.
    y0 : array_like, shape (n,)
        The real state at t0. A float means the decimal that it prints as.
    digits : int, optional
        The digits of the global error, from 3 to 100, which a second run checks. The default is 10, unless a
        tolerance is given.
    rtol : float, optional
        In place of `digits`, the relative tolerance of each step in one unchecked run, as in SciPy. It is
        from 1e-100 to 0.1, or 0 with a positive `atol`. With only `atol`, it is 1e-3.
    atol : float or array_like of shape (n,), optional
        The absolute tolerance of such a run. By default it is `rtol` times the floor.
    t_eval : array_like, optional
        The times of the result's rows. By default there is a row for each step.
    events : event or list of events, optional
        Each is an `Event`, or a function with SciPy's attributes `terminal` and `direction`.
    args : tuple, optional
        Further arguments of f and of the events.
    dense : bool, default False
        Whether `rtol` and `atol` bound the interpolant between the steps too.
    floor : float or array_like of shape (n,), optional
        The size below which a coordinate's error counts as absolute. By default it is 1e-30 of the
        coordinate's largest size so far.
    max_steps : int, optional
        The limit on the steps of each run of a check. By default it is 100,000.
    out : path, optional
        A file that is written as the run grows. The same call goes on from it.
    max_step : float, optional
        The longest step.
    breaks : array_like, optional
        Times that no step may cross, because f may jump there.

    Returns
    -------
    Trajectory
        The run. Its `end` says why it ended.

    Raises
    ------
    InputError
        If an argument is bad, or past a limit.
    AccuracyError
        If the digits cannot be confirmed. Its `run` is the best that was found.

    Examples
    --------
    >>> run = fl.solve(lambda t, y: -y, (0, 2), [1], t_eval=[1, 2])
    >>> run.y[:, 0].round(8).tolist()  # exp(−t)
    [0.36787944, 0.13533528]
    """
    problem = ode_problem(
        f,
        t_span,
        y0,
        t_eval=t_eval,
        events=events,
        args=args,
        dense=dense,
        digits=digits,
        rtol=rtol,
        atol=atol,
        floor=floor,
        max_steps=max_steps,
        max_step=max_step,
        breaks=breaks,
    )
    return run(problem, out, [t_span, y0])


def ode_problem(
    f: Callable[..., object],
    t_span: Reals,
    y0: Reals,
    *,
    events: Events,
    args: Sequence[object] | np.ndarray | None,
    t_eval: Reals | None = None,
    dense: bool = False,
    **of_accuracy: Any,
) -> OdeProblem:
    """The checked problem from the arguments of `solve`."""
    if not callable(f):
        raise InputError(f"f is {f!r}; expected a function f(t, y)")
    (first, last), start = exact_vector(t_span, "t_span", 2), _initial_state(y0)
    listed = as_events(events)
    if len(start) > MAX_SPARSE_UNKNOWNS:
        raise InputError(f"y0 has length {len(start)}; expected at most {MAX_SPARSE_UNKNOWNS}")
    zeros = [event for event in listed if isinstance(event, Event)]
    if len(zeros) < len(listed):
        raise InputError("an event is loss_below, but an equation has no loss; expected fl.Event")
    times = chosen_times(t_eval, first, last)
    accuracy = Accuracy.read(len(start), dense=dense or times is not None, **of_accuracy)
    return OdeProblem.of(
        f, (first, last), start, args=as_arguments(args), t_eval=times, events=zeros, accuracy=accuracy
    )


def _initial_state(y0: Reals) -> tuple[mpq, ...]:
    """y0 as rationals. Complex numbers are refused, with advice."""
    try:
        return exact_vector(y0, "y0")
    except InputError:
        entries = np.array(y0, object).flat
        if not any(isinstance(x, complex | np.complexfloating) or hasattr(x, "_mpc_") for x in entries):
            raise
    raise InputError(
        f"y0 is {y0!r}; expected real numbers. Split a complex z into y = [z.real, z.imag], "
        "and let f return the real and the imaginary part of its derivative"
    )
