"""The loop over cycles. In each, most lanes attempt a step, and those that are done take the next run."""

from __future__ import annotations

import math
from typing import Any

from flowlab.codegen.jit import jitable
from flowlab.codegen.lanes import WIDTH, call, count, lanes, where
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.collocation import (
    estimate_error,
    factorise,
    iterate,
    mix,
    predict,
    set_times,
    weigh,
)
from flowlab.solver.batch.events import attend, survey
from flowlab.solver.batch.layout import Bank, Probe, Rules, Runs
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.advance import MOST_STRAIN
from flowlab.solver.radau.control import MOST_GROWTH, TARGET_RATE, growth


def advance(rules: Rules, bank: Bank, probe: Probe, runs: Runs, waiting: Any) -> None:
    """Take each of the runs listed in `waiting` as far as the regime goes."""
    phases, taken = bank.registers[lane.PHASE], 0
    while True:
        for k in range(WIDTH):
            if phases[k] >= lane.FLAGGED:
                _release(rules, bank, probe, runs, k)
            if phases[k] == lane.IDLE and taken < len(waiting):
                _load(rules, bank, runs, k, waiting[taken])
                taken += 1
        if count(lanes(bank.registers)[lane.PHASE] > lane.IDLE) == 0:
            return
        _prepare(rules, bank)
        iterate(rules, bank)
        _conclude(rules, bank)


@jitable
def _load(rules: Rules, bank: Bank, runs: Runs, k: int, run: int) -> None:
    """Give lane k a run. A constant stands in for the step before its first."""
    state = bank.registers[:, k]
    state[lane.RUN], state[lane.PHASE], state[lane.STEPS] = run, lane.READY, runs.steps[run]
    state[lane.TIME], state[lane.STEP], state[lane.BEGUN] = runs.t[run], runs.step[run], -rules.t_end
    state[lane.LAST_ERROR], state[lane.STRAIN], state[lane.CAUTIONS] = 0.0, 0.0, rules.cautions
    for i in range(len(bank.y)):
        bank.y[i, k] = runs.y[run, i]
        for j in range(bank.last.shape[1]):
            bank.last[i, j, k] = 0.0
    for i in range(runs.fired.shape[1]):
        bank.levels[i, k], bank.armed[i, k] = runs.levels[run, i], math.isnan(runs.fired[run, i])


@jitable
def _release(rules: Rules, bank: Bank, probe: Probe, runs: Runs, k: int) -> None:
    """Attend to lane k. It is left idle, unless its run goes on."""
    state, run = bank.registers[:, k], int(bank.registers[lane.RUN, k])
    runs.step[run], runs.steps[run] = state[lane.TIME] - state[lane.BEGUN], state[lane.STEPS]
    if state[lane.PHASE] == lane.STUCK:
        runs.outcome[run] = lane.GAVE_UP
    elif state[lane.PHASE] == lane.FINISHED or not attend(rules, bank, probe, runs, k):
        is_short = state[lane.TIME] < rules.t_end
        if is_short and state[lane.STEPS] < rules.most_steps:
            state[lane.PHASE] = lane.READY
            return
        runs.outcome[run], runs.t[run] = lane.PAUSED if is_short else lane.REACHED, state[lane.TIME]
        for i in range(len(bank.y)):
            runs.y[run, i] = bank.y[i, k]
    state[lane.PHASE] = lane.IDLE


@jitable
def _prepare(rules: Rules, bank: Bank) -> None:
    """Begin a step in the lanes that are ready. The others get the same factors again."""
    state, y, Z, anchor = lanes(bank.registers), lanes(bank.y), lanes(bank.Z), lanes(bank.anchor)
    t, phase, vectors, (n, s) = state[lane.TIME], state[lane.PHASE], rules.table[at.VECTORS], Z.shape
    is_ready, step, left = phase == lane.READY, state[lane.STEP], rules.t_end - t
    is_last = left <= 1.05 * step
    is_short = ~is_last & ~(step > max(rules.dials[at.RESOLUTION] * t, 1e-100))
    state[lane.STEP] = h = where(is_ready, where(is_last, left, (t + step) - t), step)

    weigh(y, lanes(bank.last), 0, rules.dials[at.RTOL], rules.bounds, lanes(bank.weights))
    predict(bank, is_ready, h / (t - state[lane.BEGUN]), vectors[at.NODES])
    set_times(lanes(bank.X), t, h, vectors[at.NODES], s)
    anchor[0, 0] = lanes(bank.X)[0, s // 2]
    for i in range(n):
        anchor[1 + i, 0] = where(is_ready, y[i] + Z[i, s // 2], anchor[1 + i, 0])
    call(rules.jacobian, bank.anchor, bank.J, WIDTH)
    sign = factorise(lanes(bank.J), vectors[at.EIGENVALUES], 1.0 / h, lanes(bank.factors))

    # A mode grows by more than e^γ in this step. The method would damp it, and the error estimate too.
    is_unstable = is_ready & (sign < 0.0) & (state[lane.CAUTIONS] > 0.0)
    state[lane.CAUTIONS] -= where(is_unstable, 1.0, 0.0)
    is_stuck = is_short | (state[lane.STRAIN] > MOST_STRAIN)
    begun = where(is_stuck, lane.STUCK, where(is_unstable, lane.DIVERGED, lane.ITERATING))
    state[lane.PHASE] = where(is_ready, begun, phase)
    state[lane.ROUND] = where(is_ready, 0.0, state[lane.ROUND])


@jitable
def _conclude(rules: Rules, bank: Bank) -> None:
    """Accept or reject the steps that have come out of Newton's iteration, and choose the next."""
    state, s = lanes(bank.registers), bank.Z.shape[1]
    t, h, phase, strain = state[lane.TIME], state[lane.STEP], state[lane.PHASE], state[lane.STRAIN]
    error, is_converged = estimate_error(rules, bank), phase == lane.CONVERGED
    is_flagged, is_unclear = survey(rules, bank, is_converged & (error <= 1.0))
    is_accepted = is_converged & (error <= 1.0) & ~is_unclear
    is_rejected = (is_converged | (phase == lane.DIVERGED)) & ~is_accepted
    _record(rules, bank, is_accepted)

    last_error, factor = state[lane.LAST_ERROR], growth(min(error, 1e100), s)
    shorter = max(where(is_converged & (error > 1.0), min(factor, 0.8), 0.5), 0.05)
    # Repeated failure means that the step is far off, or that the field is not smooth.
    shorter *= where(strain >= 2.0, 0.3, 1.0)
    limit = min(max(math.sqrt(TARGET_RATE / max(state[lane.RATE], 1e-10)), 0.8), MOST_GROWTH)
    # Gustafsson's predictor: if the error at a fixed step has grown, it will grow again.
    trend = growth(last_error, s) / factor * (t - state[lane.BEGUN]) / h
    factor /= where(last_error > 0.0, min(max(trend, 1.0), 3.0), 1.0)
    longer = max(min(factor, where(last_error < 0.0, min(limit, 1.0), limit)), 0.2)

    is_last = h >= rules.t_end - t
    is_over = is_last | (state[lane.STEPS] >= rules.most_steps - 1)
    following = where(is_flagged, lane.FLAGGED, where(is_over, lane.FINISHED, lane.READY))
    state[lane.PHASE] = where(is_accepted, following, where(is_rejected, lane.READY, phase))
    state[lane.STEP] = h * where(is_accepted, longer, where(is_rejected, shorter, 1.0))
    state[lane.LAST_ERROR] = where(is_accepted, max(error, 1e-2), where(is_rejected, -1.0, last_error))
    state[lane.STRAIN] = where(is_accepted, 0.8 * strain, where(is_rejected, strain + 1.0, strain))
    state[lane.BEGUN] = where(is_accepted, t, state[lane.BEGUN])
    state[lane.TIME] = where(is_accepted, where(is_last, rules.t_end, t + h), t)
    state[lane.STEPS] += where(is_accepted, 1.0, 0.0)


@jitable
def _record(rules: Rules, bank: Bank, is_accepted: Any) -> None:
    y, before, Z, S, last = lanes(bank.y), lanes(bank.before), lanes(bank.Z), lanes(bank.S), lanes(bank.last)
    n, s = Z.shape
    mix(rules.table[at.CHEBYSHEV], Z, S, s, s)
    for i in range(n):
        before[i], y[i] = y[i], where(is_accepted, y[i] + Z[i, s - 1], y[i])
        for j in range(s):
            last[i, j] = where(is_accepted, S[i, j], last[i, j])
