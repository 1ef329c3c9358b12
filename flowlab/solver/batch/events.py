"""Events in the lanes. A step stands only if each event function keeps clear of zero or is monotone."""

from __future__ import annotations

import math

import numpy as np

from flowlab.codegen.jit import Mask, combine, count, evaluate, inlined, jitable, where
from flowlab.codegen.lanes import WIDTH, lanes
from flowlab.numbers.types import FloatArray
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.layout import Problem, Runs, Samples, Workspace
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.collocation import EVENT_CLEARANCE, evaluate_events

# Three searches narrow a zero to 15⁻³ of the step. Each correction then gains about as many digits again.
_SEARCHES, _CORRECTIONS = 3, 4


@inlined
def set_times(X: FloatArray, state: FloatArray, thetas: FloatArray, columns: int) -> None:
    """Set row 0 of X to the times at the first fractions `thetas` of each lane's step."""
    for j in range(columns):
        X[0, j] = state[lane.T] + state[lane.H] * thetas[j]


@jitable
def detect_events(
    problem: Problem, work: Workspace, stages: at.Stages, is_accurate: Mask
) -> tuple[Mask, Mask]:
    """Two masks: the lanes whose step has an event or a negative hint, and those where one cannot tell."""
    values, hull, s = stages.events, stages.hull, stages.Z.shape[1]
    # On a mask, ~ is the logical not. mypy takes its result for an int.
    has_event = is_unclear = is_accurate & ~is_accurate
    if len(values) == 0:
        return has_event, is_unclear  # type: ignore[return-value]
    set_times(stages.X, lanes(work.state), problem.tableau[at.VECTORS, at.NODES], s + 1)
    evaluate_events(problem.equation.events, s, lanes(work.y), stages)
    for i in range(len(values)):
        if problem.equation.event_kinds[i] == at.HINT:
            has_event = has_event | (values[i, s - 1] < 0.0)
            continue
        is_armed = is_accurate & (lanes(work.armed)[i] > 0.0)
        if count(is_armed) == 0:
            continue
        for j in range(s + 1):
            values[i, j] -= lanes(work.levels)[i]
        combine(problem.tableau[at.BERNSTEIN], values[i : i + 1], hull, s + 1, s + 1)
        start, end = values[i, s], values[i, s - 1]
        clearance, side = EVENT_CLEARANCE * max(abs(start), abs(end)), where(end < 0.0, -1.0, 1.0)
        is_clear, is_monotone = start * side > clearance, abs(end) > 0.0
        for j in range(1, s + 1):
            is_clear = is_clear & (hull[0, j] * side > clearance)
            is_monotone = is_monotone & ((hull[0, j] - hull[0, j - 1]) * (end - start) > 0.0)
        is_unclear = is_unclear | (is_armed & ~is_clear & ~is_monotone)
        has_event = has_event | (is_armed & (start * side < 0.0))
    return has_event, is_unclear  # type: ignore[return-value]


@jitable
def locate_events(problem: Problem, work: Workspace, samples: Samples, runs: Runs, k: int) -> bool:
    """Locate the events in lane k's last step. If one ends its run, write the result and return True."""
    state, s, run = work.state[:, k], work.stages.Z.shape[1], int(work.state[lane.RUN, k])
    t_old, h = state[lane.T_OLD], state[lane.T] - state[lane.T_OLD]
    stop, terminal = math.inf, lane.REACHED
    for i in range(len(problem.equation.event_kinds)):
        start, end, theta = work.stages.events[i, s, k], work.stages.events[i, s - 1, k], math.inf
        if problem.equation.event_kinds[i] == at.HINT:
            theta = 1.0 if end < 0 and state[lane.T] < problem.t_end else theta
        elif work.armed[i, k] and (start < 0 < end or end < 0 < start) and end * problem.directions[i] >= 0:
            theta = _find_zero(problem, work, samples, k, i)
            if theta != theta:
                runs.outcome[run] = lane.GAVE_UP
                return True
            if i < runs.fired.shape[1]:
                runs.fired[run, i], work.armed[i, k] = t_old + theta * h, 0.0
        if problem.stops[i] and theta < stop:
            stop, terminal = theta, i
    if terminal == lane.REACHED:
        return False
    lanes(samples.theta)[0] = stop
    _interpolate(work, samples, k)
    runs.outcome[run], runs.t[run] = terminal, samples.X[0, 0]
    for i in range(len(work.y)):
        runs.y[run, i] = work.y[i, k] if stop == 1 else samples.X[1 + i, 0]
    for i in range(runs.fired.shape[1]):
        if runs.fired[run, i] > t_old + stop * h:
            runs.fired[run, i] = np.nan
    return True


@jitable
def _interpolate(work: Workspace, samples: Samples, k: int) -> None:
    """Set `samples.X` to the time and the state at the fractions `samples.theta` of lane k's last step."""
    theta, X, t_old = lanes(samples.theta)[0], lanes(samples.X), work.state[lane.T_OLD, k]
    X[0] = t_old + theta * (work.state[lane.T, k] - t_old)
    x = theta + theta - 1.0
    for i in range(len(work.y)):
        total, current, following = 0.0, theta, theta * x
        for j in range(work.stages.polynomial.shape[1]):
            total += work.stages.polynomial[i, j, k] * current
            current, following = following, (x + x) * following - current
        X[1 + i] = work.y_old[i, k] + total


@jitable
def _find_zero(problem: Problem, work: Workspace, samples: Samples, k: int, i: int) -> float:
    """The fraction of lane k's step at which event function i vanishes, or NaN if float64 cannot place it.

    The bracket is narrowed by sampling it in all the lanes at once. Unless the function is a guard, the chord
    method then corrects the zero, with guard digits.
    """
    level, values = work.levels[i, k], samples.values[i]
    low, width, slope, j = 0.0, 1.0, 0.0, 0
    for _ in range(_SEARCHES):
        width /= WIDTH - 1
        for j in range(WIDTH):
            samples.theta[0, j] = low + j * width
        _interpolate(work, samples, k)
        evaluate(problem.equation.events, samples.X, samples.values, WIDTH)
        j = 0
        while j < WIDTH - 2 and (values[j + 1] < level) == (values[0] < level):
            j += 1
        low, slope = low + j * width, (values[j + 1] - values[j]) / width
    theta = low - (values[j] - level) / slope
    if problem.equation.event_kinds[i] == at.GUARD:
        return theta if 0 <= theta <= 1 else np.nan

    t_old = work.state[lane.T_OLD, k]
    elapsed = t_old / (work.state[lane.T, k] - t_old) + theta
    for _ in range(_CORRECTIONS):
        lanes(samples.theta)[0] = theta
        _interpolate(work, samples, k)
        evaluate(problem.exact_events, samples.X, samples.values, 1)
        miss = values[0] - level
        theta -= miss / slope
        if abs(miss) + 2.0**-52 * abs(level) <= problem.control.rtol * elapsed * abs(slope):
            # So near the start, the change of sign may only be the start's rounding.
            return theta if 0 <= theta <= 1 and elapsed > 1e-6 else np.nan
    return np.nan
