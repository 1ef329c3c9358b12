"""One step in every lane. It is the step of `solver.collocation`, with masks in the place of branches."""

from __future__ import annotations

import math
from typing import Any

from flowlab.codegen.jit import jitable
from flowlab.codegen.lanes import WIDTH, call, count, everywhere, lanes, where
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.layout import Bank, Rules
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.collocation import set_states
from flowlab.solver.radau.linear import solve_complex, solve_real


@jitable
def mix(weights: Any, X: Any, out: Any, terms: int, columns: int) -> None:
    """out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]."""
    last = len(X) - 1
    # Four rows at a time share each weight, and their sums overlap in the processor. The last may repeat.
    for i0 in range(0, len(X), 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for j in range(columns):
            a = b = c = d = everywhere(0.0)
            for k in range(terms):
                w = weights[k, j]
                a, b, c, d = a + X[i0, k] * w, b + X[i1, k] * w, c + X[i2, k] * w, d + X[i3, k] * w
            out[i0, j], out[i1, j], out[i2, j], out[i3, j] = a, b, c, d


@jitable
def norm(X: Any, first: int, last: int, weights: Any) -> Any:
    """The largest entry of some columns, in units of the error allowed. NaN counts as infinite."""
    largest = total = everywhere(0.0)
    for i in range(len(weights)):
        for j in range(first, last):
            size = abs(X[i, j]) * weights[i]
            largest, total = max(largest, size), total + size
    return where(total < math.inf, largest, math.inf)


@jitable
def weigh(y: Any, Z: Any, column: int, rtol: float, bounds: Any, weights: Any) -> None:
    lead = 0.0
    for i in range(len(y)):
        weights[i] = size = max(abs(y[i]), abs(y[i] + Z[i, column]))
        lead = max(lead, bounds[at.LEADS, i] * size)
    for i in range(len(y)):
        size = max(weights[i], bounds[at.FOLLOWS, i] * lead)
        weights[i] = 1.0 / max(bounds[at.ATOL, i] + rtol * size, 1e-305)


@jitable
def set_times(X: Any, t: Any, h: Any, fractions: Any, columns: int) -> None:
    for j in range(columns):
        X[0, j] = t + h * fractions[j]


@jitable
def predict(bank: Bank, is_ready: Any, ratio: Any, nodes: Any) -> None:
    """Continue the last step's polynomial, cut at its smallest term, in the lanes that begin a step."""
    last, Z, S, extrapolation = lanes(bank.last), lanes(bank.Z), lanes(bank.S), lanes(bank.extrapolation)
    n, s = Z.shape
    reach = 1.0 + 2.0 * ratio
    spread = reach + math.sqrt(reach * reach - 1.0)
    terms, smallest, power, previous = everywhere(1.0), math.inf, 1.0, math.inf
    for k in range(s):
        term = norm(last, k, k + 1, lanes(bank.weights)) * power
        terms, smallest = where(term + previous < smallest, k + 1, terms), min(smallest, term + previous)
        previous, power = term, power * spread
    for j in range(s):
        theta = 1.0 + ratio * nodes[j]
        x = theta + theta - 1.0
        current, following = theta, theta * x
        for k in range(s):
            extrapolation[k, j] = where(terms > k, current - 1.0, 0.0)
            current, following = following, (x + x) * following - current
    mix(extrapolation, last, S, s, s)
    for i in range(n):
        for j in range(s):
            Z[i, j] = where(is_ready, S[i, j], Z[i, j])


@jitable
def factorise(J: Any, eigenvalues: Any, rate: Any, factors: Any) -> Any:
    """Factor the systems γ·rate − J, and return the sign of the real one's determinant.

    Without pivoting the factors may be poor. That only slows Newton's iteration, and shortens the step.
    """
    s, n, _ = factors.shape
    for k in range(s):
        share = 0.0 if k > 0 and k % 2 == 0 else -1.0
        for i in range(n):
            for j in range(n):
                entry = J[i * n + j, 0]
                factors[k, i, j] = where(abs(entry) < math.inf, share * entry, 0.0)
            factors[k, i, i] += eigenvalues[k] * rate
    A, sign = factors[0], everywhere(1.0)
    for k in range(n):
        sign = where(A[k, k] < 0.0, -sign, sign)
        A[k, k] = 1.0 / A[k, k]
        for i in range(k + 1, n):
            A[i, k] = m = A[i, k] * A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= m * A[k, j]
        for mode in range(1, s, 2):
            _eliminate_complex(factors[mode], factors[mode + 1], k)
    return sign


@jitable
def _eliminate_complex(re: Any, im: Any, k: int) -> None:
    inverse = 1.0 / (re[k, k] * re[k, k] + im[k, k] * im[k, k])
    re[k, k], im[k, k] = a, b = re[k, k] * inverse, -im[k, k] * inverse
    for i in range(k + 1, len(re)):
        re[i, k], im[i, k] = p, q = re[i, k] * a - im[i, k] * b, re[i, k] * b + im[i, k] * a
        for j in range(k + 1, len(re)):
            re[i, j] -= p * re[k, j] - q * im[k, j]
            im[i, j] -= p * im[k, j] + q * re[k, j]


@jitable
def iterate(rules: Rules, bank: Bank) -> None:
    """Newton's iteration, until most lanes are out of it. The rest go on in the next cycle."""
    Z, X, F, R, S = lanes(bank.Z), lanes(bank.X), lanes(bank.F), lanes(bank.R), lanes(bank.S)
    y, state, factors, weights = (
        lanes(bank.y),
        lanes(bank.registers),
        lanes(bank.factors),
        lanes(bank.weights),
    )
    table, (n, s), per_time = rules.table, Z.shape, 1.0 / state[lane.STEP]
    is_active = state[lane.PHASE] == lane.ITERATING
    stragglers = count(is_active) // 4
    while count(is_active) > stragglers:
        set_states(X, y, Z, s)
        call(rules.field, bank.X, bank.F, s * WIDTH)
        mix(table[at.SLOPES], Z, R, s, s)
        for i in range(n):
            for j in range(s):
                R[i, j] = F[i, j] - R[i, j] * per_time
        mix(table[at.TO_MODES], R, S, s, s)
        solve_real(factors[0], rules.order, S, R, 0)
        for k in range(1, s, 2):
            solve_complex(factors[k], factors[k + 1], rules.order, S, R, k)
        mix(table[at.FROM_MODES], R, S, s, s)
        for i in range(n):
            for j in range(s):
                Z[i, j] = where(is_active, Z[i, j] + S[i, j], Z[i, j])
        weigh(y, Z, s - 1, rules.dials[at.RTOL], rules.bounds, weights)
        _judge(state, is_active, norm(S, 0, s, weights), rules.dials[at.NEWTON_TOL], 7 + 2 * s)
        is_active = state[lane.PHASE] == lane.ITERATING


@jitable
def _judge(state: Any, is_active: Any, change: Any, goal: float, rounds: int) -> None:
    """Whether a round that changed the stages by `change` ends the iteration."""
    done, latest = state[lane.ROUND], change / state[lane.CHANGE]
    rate = where(done > 1.0, math.sqrt(state[lane.RATE] * latest), where(done > 0.0, latest, 0.0))
    # A run's first step has no good guess, and what its first rounds remove says little about the rest.
    slower = max(max(rate, latest), where(state[lane.LAST_ERROR] == 0.0, 0.5, 0.0))
    is_converged = (change <= goal) | ((done > 0.0) & (change * slower <= goal * (1.0 - slower)))
    is_slow = (rate >= 1.0) | (change * max(rate, 1e-9) ** (rounds - done) > goal)
    is_diverged = (change == math.inf) | (rate > 4.0) | ((done > 1.0) & is_slow) | (done >= rounds - 1)
    phase = where(is_converged, lane.CONVERGED, where(is_diverged, lane.DIVERGED, lane.ITERATING))
    state[lane.PHASE] = where(is_active, phase, state[lane.PHASE])
    state[lane.RATE] = where(is_active, where(change <= goal, min(rate, 0.1), rate), state[lane.RATE])
    state[lane.ROUND], state[lane.CHANGE] = done + 1.0, change


@jitable
def estimate_error(rules: Rules, bank: Bank) -> Any:
    X, F, R, S, state = lanes(bank.X), lanes(bank.F), lanes(bank.R), lanes(bank.S), lanes(bank.registers)
    (n, s), probes, per_time = lanes(bank.Z).shape, 2 if rules.dials[at.DENSE] else 1, 1.0 / state[lane.STEP]
    mix(rules.table[at.PROBING], lanes(bank.Z), S, s, 2 + probes)
    set_times(X, state[lane.TIME], state[lane.STEP], rules.table[at.VECTORS, at.PROBES], probes)
    set_states(X, lanes(bank.y), S, probes)
    call(rules.field, bank.X, bank.F, probes * WIDTH)
    for j in range(probes):
        for i in range(n):
            F[i, j] -= S[i, 2 + j] * per_time
        solve_real(lanes(bank.factors)[0], rules.order, F, R, j)
    return norm(R, 0, probes, lanes(bank.weights))
