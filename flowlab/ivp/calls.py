"""From a user's call to a trajectory."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable
from typing import Any

from gmpy2 import mpq

from flowlab.arithmetic.checks import FLOAT_DIGITS, exact, exact_vector, flag, long_floats, warn_if_rounded
from flowlab.base.errors import AccuracyError, FlowWarning, InputError
from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.flows.events import Event, as_events
from flowlab.flows.flow import Flow, as_flow
from flowlab.ivp.trajectory import Trajectory
from flowlab.models.model import Model
from flowlab.problems.accuracy import Accuracy
from flowlab.problems.placeholders import require_present
from flowlab.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.problems.rounded_inputs import floats_in
from flowlab.solver.ends import Reason
from flowlab.solver.global_error import CheckpointStore, integrate_checked, integrate_resumably
from flowlab_charts import Chart


def integrate(
    model: Model,
    flow: str | Flow,
    start: Any,
    t_end: Any,
    *,
    digits: int | None = None,
    rtol: Any = None,
    atol: Any = None,
    chart: str | Chart = "auto",
    through: bool = False,
    events: Any = (),
    dense: bool = False,
    floor: Any = None,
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
    options = digits, rtol, atol, dense, floor, max_steps
    problem = flow_problem(model, flow, start, t_end, chart, through, events, *options)
    return run(problem, out, t_end)


def flow_problem(
    model: Model, flow: Any, start: Any, t_end: Any, chart: Any, through: Any, events: Any, *accuracy: Any
) -> FlowProblem:
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r}; expected a model, such as fl.Perceptron('pos')")
    point, end, named = model._as_point(start), exact(t_end, "t_end"), None
    if end <= 0:
        raise InputError(f"t_end is {t_end!r}; expected a positive time")
    if not (isinstance(chart, str) and chart.strip().lower() == "auto"):
        named = point._branch(model._chart(chart, point._chart))
    problem = FlowProblem(
        model,
        as_flow(flow),
        point,
        end,
        named,
        flag(through, "through"),
        as_events(events),
        Accuracy.read(len(point), *accuracy),
    )
    problem.check()
    return problem


def solve(
    f: Callable[..., Any],
    t_span: Any,
    y0: Any,
    *,
    digits: int | None = None,
    rtol: Any = None,
    atol: Any = None,
    t_eval: Any = None,
    events: Any = (),
    args: Any = (),
    dense: bool = False,
    floor: Any = None,
    max_steps: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Trajectory:
    """Solve y′ = f(t, y, *args) over `t_span`, which may run backwards. The options are those of `integrate`.

    `f` is written with operators and NumPy's functions, and is differentiated and compiled. One that branches
    or calls other code still runs, more slowly. With `t_eval`, the rows are at those times.
    """
    if not callable(f):
        raise InputError(f"f is {f!r}; expected a function f(t, y)")
    (first, last), start, listed = (
        exact_vector(t_span, "t_span", 2),
        exact_vector(y0, "y0"),
        as_events(events),
    )
    if len(start) > MAX_UNKNOWNS:
        raise InputError(f"y0 has length {len(start)}; expected at most {MAX_UNKNOWNS}")
    own = tuple(event for event in listed if isinstance(event, Event))
    if len(own) < len(listed):
        raise InputError("an event is loss_below, but an equation has no loss; expected fl.Event")
    times = chosen_times(t_eval, first, last)
    accuracy = Accuracy.read(len(start), digits, rtol, atol, dense or times is not None, floor, max_steps)
    return run(
        OdeProblem(f, (first, last), start, as_arguments(args), times, own, accuracy), out, [t_span, y0]
    )


def chosen_times(t_eval: Any, first: Any, last: Any) -> tuple[mpq, ...] | None:
    if t_eval is None:
        return None
    times, low, high = exact_vector(t_eval, "t_eval"), min(first, last), max(first, last)
    # np.linspace ends at the float that is nearest to an exact end, which may lie beyond it.
    if not float(low) <= float(min(times)) <= float(max(times)) <= float(high):
        raise InputError(
            f"t_eval runs from {float(min(times))!r} to {float(max(times))!r}; "
            f"expected times within t_span, from {float(low)!r} to {float(high)!r}"
        )
    return tuple(min(max(t, low), high) for t in times)


def as_arguments(args: Any) -> tuple[Any, ...]:
    if args is not None and not isinstance(args, tuple | list) and getattr(args, "ndim", 0) == 0:
        raise InputError(f"args is {args!r}; expected a tuple, such as args=({args!r},)")
    return () if args is None else tuple(args)


def run(problem: Problem, out: str | os.PathLike[str] | None = None, given: Any = ()) -> Trajectory:
    """`given` holds the numbers, as the user wrote them, that the problem has only as rationals."""
    require_present(problem)
    accuracy = problem.accuracy
    if (digits := accuracy.digits or -math.log10(accuracy.rtol or 1)) > FLOAT_DIGITS:
        warn_if_rounded(long_floats([given, floats_in(problem)]), digits)
    trajectory = attempt(problem) if out is None else _attempt_into(out, problem)
    if trajectory._solution.reason in (Reason.NOT_FINITE, Reason.WORK_LIMIT):
        warnings.warn(trajectory.end.message, FlowWarning, stacklevel=3)
    return trajectory


def attempt(problem: Problem, store: CheckpointStore | None = None) -> Trajectory:
    """The same as `run`, without its warnings."""
    require_present(problem)
    system, digits = problem.system(), problem.accuracy.digits
    if digits is None:
        return Trajectory(problem, integrate_resumably(store, system, problem.accuracy.tolerance), None)
    verdict = integrate_checked(system, digits, store)
    trajectory = Trajectory(problem, verdict.solution, verdict.error)
    if not verdict.holds:
        raise _shortfall(trajectory, f"The limit is {verdict.disagreement}.")
    return trajectory


def _attempt_into(out: str | os.PathLike[str], problem: Problem) -> Trajectory:
    from flowlab.io.checkpoints import Checkpoints

    file = Checkpoints(problem, out)
    if (earlier := file.result) is not None:
        if earlier.digits and not (earlier.error or 0) <= 10.0**-earlier.digits:
            raise _shortfall(earlier, f"That run is in {file.target}.")
        return earlier
    try:
        trajectory = attempt(problem, file)
        file.finish(trajectory)
    except AccuracyError as error:
        if error.run is not None:
            file.finish(error.run)
        raise
    except (KeyboardInterrupt, SystemExit):
        file.flush()
        raise
    return trajectory


def _shortfall(best: Trajectory, cause: str) -> AccuracyError:
    reached = max(0.0, -math.log10(best.error or 1))
    return AccuracyError(
        f"{best.digits} digits were asked for, but only {reached:.1f} could be confirmed. {cause} "
        "Ask for fewer digits or a shorter time, or raise floor. The best run is this error's .run",
        best,
        reached,
    )
