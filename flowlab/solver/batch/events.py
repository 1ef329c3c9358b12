"""The watches of the lanes. A step stands only if each watch keeps clear of zero on it, or is monotone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowlab.codegen.jit import jitable
from flowlab.codegen.lanes import WIDTH, call, count, lanes, where
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.collocation import mix, set_times
from flowlab.solver.batch.layout import Bank, Probe, Rules, Runs
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.collocation import set_states

# A zero is bracketed this many times among the lanes, and then corrected at most this often.
_ZOOMS, _CORRECTIONS = 3, 4


@jitable
def survey(rules: Rules, bank: Bank, is_accurate: Any) -> tuple[Any, Any]:
    """The lanes in which a watch changes sign or a hint is negative, and those in which one cannot tell."""
    X, y, state = lanes(bank.X), lanes(bank.y), lanes(bank.registers)
    values, hull, s = lanes(bank.watched), lanes(bank.hull), bank.Z.shape[1]
    is_flagged = is_unclear = is_accurate & ~is_accurate
    if len(values) == 0:
        return is_flagged, is_unclear
    set_times(X, state[lane.TIME], state[lane.STEP], rules.table[at.VECTORS, at.NODES], s + 1)
    set_states(X, y, lanes(bank.Z), s)
    for i in range(len(y)):
        X[1 + i, s] = y[i]
    call(rules.watch, bank.X, bank.watched, (s + 1) * WIDTH)
    for i in range(len(values)):
        if rules.kinds[i] == at.HINT:
            is_flagged = is_flagged | (values[i, s - 1] < 0.0)
            continue
        is_armed = is_accurate & (lanes(bank.armed)[i] > 0.0)
        if count(is_armed) == 0:
            continue
        for j in range(s + 1):
            values[i, j] -= lanes(bank.levels)[i]
        mix(rules.table[at.BERNSTEIN], values[i : i + 1], hull, s + 1, s + 1)
        start, end = values[i, s], values[i, s - 1]
        # The margin covers rounding, and what the polynomial misses of the watch.
        margin, side = 1e-5 * max(abs(start), abs(end)), where(end < 0.0, -1.0, 1.0)
        is_clear, is_monotone = start * side > margin, abs(end) > 0.0
        for j in range(1, s + 1):
            is_clear = is_clear & (hull[0, j] * side > margin)
            is_monotone = is_monotone & ((hull[0, j] - hull[0, j - 1]) * (end - start) > 0.0)
        is_unclear = is_unclear | (is_armed & ~is_clear & ~is_monotone)
        is_flagged = is_flagged | (is_armed & (start * side < 0.0))
    return is_flagged, is_unclear


@jitable
def attend(rules: Rules, bank: Bank, probe: Probe, runs: Runs, k: int) -> bool:
    """Time the events in the step that lane k has taken. If a watch stops its run, finish that and say so."""
    state, s, run = bank.registers[:, k], bank.Z.shape[1], int(bank.registers[lane.RUN, k])
    begun, h = state[lane.BEGUN], state[lane.TIME] - state[lane.BEGUN]
    stop, stopper = math.inf, lane.REACHED
    for i in range(len(rules.kinds)):
        start, end, theta = bank.watched[i, s, k], bank.watched[i, s - 1, k], math.inf
        if rules.kinds[i] == at.HINT:
            theta = 1.0 if end < 0 and state[lane.TIME] < rules.t_end else theta
        elif bank.armed[i, k] and (start < 0 < end or end < 0 < start) and end * rules.directions[i] >= 0:
            theta = _zero(rules, bank, probe, k, i, i < runs.fired.shape[1])
            if theta != theta:
                runs.outcome[run] = lane.GAVE_UP
                return True
            if i < runs.fired.shape[1]:
                runs.fired[run, i], bank.armed[i, k] = begun + theta * h, 0.0
        if rules.stops[i] and theta < stop:
            stop, stopper = theta, i
    if stopper == lane.REACHED:
        return False
    lanes(probe.theta)[0] = stop
    _place(bank, probe, k)
    runs.outcome[run], runs.t[run] = stopper, probe.X[0, 0, 0]
    for i in range(len(bank.y)):
        runs.y[run, i] = bank.y[i, k] if stop == 1 else probe.X[1 + i, 0, 0]
    for i in range(runs.fired.shape[1]):
        if runs.fired[run, i] > begun + stop * h:
            runs.fired[run, i] = np.nan
    return True


@jitable
def _place(bank: Bank, probe: Probe, k: int) -> None:
    """The time and the state of lane k's last step, at the probe's fractions of it."""
    theta, X, begun = lanes(probe.theta)[0], lanes(probe.X), bank.registers[lane.BEGUN, k]
    X[0, 0] = begun + theta * (bank.registers[lane.TIME, k] - begun)
    x = theta + theta - 1.0
    for i in range(len(bank.y)):
        total, current, following = 0.0, theta, theta * x
        for j in range(bank.last.shape[1]):
            total += bank.last[i, j, k] * current
            current, following = following, (x + x) * following - current
        X[1 + i, 0] = bank.before[i, k] + total


@jitable
def _zero(rules: Rules, bank: Bank, probe: Probe, k: int, i: int, is_event: bool) -> float:
    """The fraction of lane k's step at which watch i vanishes, or NaN if float64 cannot place it."""
    level, values = bank.levels[i, k], probe.values[i, 0]
    low, width, slope, j = 0.0, 1.0, 0.0, 0
    for _ in range(_ZOOMS):
        width /= WIDTH - 1
        for j in range(WIDTH):
            probe.theta[0, j] = low + j * width
        _place(bank, probe, k)
        call(rules.watch, probe.X, probe.values, WIDTH)
        j = 0
        while j < WIDTH - 2 and (values[j + 1] < level) == (values[0] < level):
            j += 1
        low, slope = low + j * width, (values[j + 1] - values[j]) / width
    theta = low - (values[j] - level) / slope
    if not is_event:
        return theta if 0 <= theta <= 1 else np.nan

    begun = bank.registers[lane.BEGUN, k]
    elapsed = begun / (bank.registers[lane.TIME, k] - begun) + theta
    for _ in range(_CORRECTIONS):
        lanes(probe.theta)[0] = theta
        _place(bank, probe, k)
        call(rules.exact_watch, probe.X, probe.values, 1)
        miss = values[0] - level
        theta -= miss / slope
        if abs(miss) + 2.0**-52 * abs(level) <= rules.dials[at.RTOL] * elapsed * abs(slope):
            # So near the start, the change of sign may only be the start's rounding.
            return theta if 0 <= theta <= 1 and elapsed > 1e-6 else np.nan
    return np.nan
