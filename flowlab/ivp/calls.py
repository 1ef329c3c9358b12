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
    """Follow a flow from `start`, a point or a list of weights, for the time `t_end` or until it ends.

    `digits` (10 unless a tolerance is given) is checked by a second run, and `AccuracyError` is raised if it
    cannot be kept. `rtol` and `atol` give one unchecked run; with `dense` they bound the interpolant too.
    A named `chart` is kept to, and does not change the curve. `through` continues the natural flow
    analytically where it leaves weight space. Below its `floor`, a coordinate's error counts as absolute.
    With `out`, the run is written to that file as it grows, and the same call goes on from there.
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
    return isinstance(chart, str) and chart.strip().lower() == "auto"


def solve(
    f: Callable[..., Any],
    t_span: Reals,
    y0: Reals,
    *,
    digits: int | None = None,
    rtol: Real | None = None,
    atol: Reals | None = None,
    t_eval: Reals | None = None,
    events: Events = (),
    args: Sequence[Any] | np.ndarray | None = (),
    dense: bool = False,
    floor: Reals | None = None,
    max_steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
    max_step: Real | None = None,
    breaks: Reals | None = None,
) -> Trajectory:
    """Solve y′ = f(t, y, *args) over `t_span`, which may run backwards. The options are those of `integrate`.

    `f` is written with operators and NumPy's functions, and is differentiated and compiled. Its branches are
    located as events. One that calls other code still runs, more slowly. With `t_eval`, the rows are at
    those times. No step is longer than `max_step`, and none crosses one of the times `breaks`, at which `f`
    may jump.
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
    f: Callable[..., Any],
    t_span: Reals,
    y0: Reals,
    *,
    events: Events,
    args: Any,
    t_eval: Reals | None = None,
    dense: bool = False,
    **of_accuracy: Any,
) -> OdeProblem:
    if not callable(f):
        raise InputError(f"f is {f!r}; expected a function f(t, y)")
    (first, last), start = exact_vector(t_span, "t_span", 2), _initial_state(y0)
    listed = as_events(events)
    if len(start) > MAX_SPARSE_UNKNOWNS:
        raise InputError(f"y0 has length {len(start)}; expected at most {MAX_SPARSE_UNKNOWNS}")
    own = [event for event in listed if isinstance(event, Event)]
    if len(own) < len(listed):
        raise InputError("an event is loss_below, but an equation has no loss; expected fl.Event")
    times = chosen_times(t_eval, first, last)
    accuracy = Accuracy.read(len(start), dense=dense or times is not None, **of_accuracy)
    return OdeProblem.of(
        f, (first, last), start, args=as_arguments(args), t_eval=times, events=own, accuracy=accuracy
    )


def _initial_state(y0: Reals) -> tuple[mpq, ...]:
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
