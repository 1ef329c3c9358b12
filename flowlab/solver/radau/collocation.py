"""One step: a guess at its stages, Newton's iteration on them, and an estimate of its error."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowlab.codegen.jit import combine, evaluate, jitable, nearest_float, numbers
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.control import norm, weigh
from flowlab.solver.radau.layout import Control, Equation, Linear, Stages
from flowlab.solver.radau.linear import solve_complex, solve_real


@jitable
def predict(stages: Stages, degree: int, ratio: Any, nodes: Any, s: int, scale: np.ndarray) -> None:
    """Continue the last step's polynomial over a step `ratio` times as long.

    Outside its own step a Chebyshev series diverges, so it is cut at its smallest term.
    """
    last, weights = numbers(stages.last), numbers(stages.extrapolation)
    reach = 1.0 + 2.0 * nearest_float(ratio)
    spread = reach + math.sqrt(reach * reach - 1.0)
    terms, smallest, power, previous = 1, math.inf, 1.0, math.inf
    for k in range(degree):
        term = norm(last, k, k + 1, scale) * power
        # Two terms together, since every other one may vanish by symmetry.
        if term + previous < smallest:
            terms, smallest = k + 1, term + previous
        previous, power = term, power * spread
    for j in range(s):
        theta = 1.0 + ratio * nodes[j]
        x = theta + theta - 1.0
        twice, current, following = x + x, theta, theta * x
        for k in range(terms):
            weights[k, j] = current - 1.0
            current, following = following, twice * following - current
    combine(weights, last, numbers(stages.Z), terms, s)


@jitable
def set_times(X: Any, clock: Any, sigma: Any, h: Any, fractions: Any, count: int) -> None:
    """The times at fractions of the step. Rounding must not carry one past the end of the span."""
    for j in range(count):
        t = clock[at.ORIGIN] + (clock[at.DIRECTION] * sigma + h * fractions[j])
        X[0, j] = clock[at.LIMIT] if nearest_float((t - clock[at.LIMIT]) * h) > 0 else t


@jitable
def set_states(X: Any, y: Any, Z: Any, count: int) -> None:
    for i in range(len(y)):
        for j in range(count):
            X[1 + i, j] = y[i] + Z[i, j]


@jitable
def update_jacobian(equation: Equation, linear: Linear, X: Any, column: int) -> None:
    """The Jacobian at one stage. An entry that is not finite is left out of Newton's matrix."""
    seeds, J = numbers(linear.seeds), numbers(linear.J)
    n = len(J)
    for i in range(n + 1):
        for j in range(n):
            seeds[i, j] = X[i, column]
    evaluate(equation.tangent, numbers(equation.tangent_parameters), seeds, J, n)
    for i in range(n):
        for j in range(n):
            if not math.isfinite(nearest_float(J[i, j])):
                J[i, j] = seeds[n + 1, 0] * 0.0


@jitable
def iterate(
    equation: Equation, table: Any, s: int, y: Any, h: Any, control: Control, stages: Stages, linear: Linear
) -> tuple[int, float]:
    """Solve u′ = h f at the nodes. Returns the fault, if any, and the rate of convergence.

    The residual is formed from the stages themselves. The ill-conditioned modal basis then only steers
    the iteration, and has no part in its result.
    """
    Z, X, F, R, S = (
        numbers(stages.Z),
        numbers(stages.X),
        numbers(stages.F),
        numbers(stages.R),
        numbers(stages.S),
    )
    factors, pivots, scale = numbers(linear.factors), linear.pivots, control.bounds[at.SCALE]
    goal, rounds = float(control.dials[at.NEWTON_TOL]), 7 + 2 * s
    per_time, previous, rate = 1.0 / h, 0.0, 0.0
    for done in range(rounds):
        set_states(X, y, Z, s)
        evaluate(equation.field, numbers(equation.field_parameters), X, F, s)
        control.counts[at.CALLS] += s
        combine(table[at.SLOPES], Z, R, s, s)
        for i in range(len(y)):
            for j in range(s):
                R[i, j] = F[i, j] - R[i, j] * per_time
        combine(table[at.TO_MODES], R, S, s, s)
        if linear.is_delegated:
            evaluate(linear.delegate, S, S, R, at.SOLVE_STAGES)
        else:
            solve_real(factors[0], pivots[0], S, R, 0)
            for k in range(1, s, 2):
                solve_complex(factors[k], factors[k + 1], pivots[k], S, R, k)
        combine(table[at.FROM_MODES], R, S, s, s)
        for i in range(len(y)):
            for j in range(s):
                Z[i, j] += S[i, j]

        weigh(y, Z, s - 1, float(control.dials[at.RTOL]), control.bounds)
        change = norm(S, 0, s, scale)
        if change == math.inf:
            return at.NOT_FINITE, 1.0
        if done == 0:
            if change <= goal:
                return at.NO_FAULT, 0.0
        else:
            latest = change / previous
            rate = math.sqrt(rate * latest) if done > 1 else latest
            slower = max(rate, latest)
            # A change that is tiny and no longer shrinks is rounding error.
            if change <= goal or change * slower <= goal * (1.0 - slower):
                return at.NO_FAULT, min(rate, 0.1) if change <= goal else rate
            if rate > 4.0 or (done > 1 and (rate >= 1.0 or change * rate ** (rounds - done) > goal)):
                break
        previous = change
    return at.DIVERGED, rate


@jitable
def estimate_error(
    equation: Equation,
    table: Any,
    s: int,
    y: Any,
    sigma: Any,
    h: Any,
    control: Control,
    stages: Stages,
    linear: Linear,
) -> float:
    """The defect u′/h − f, carried through (γ/h − J)⁻¹ so that stiff modes count for what they leave.

    At θ = 0 this is Hairer and Wanner's estimate. It is blind to a stiff mode's error between the nodes,
    which the second probe sees.
    """
    Z, X, F, R, S = (
        numbers(stages.Z),
        numbers(stages.X),
        numbers(stages.F),
        numbers(stages.R),
        numbers(stages.S),
    )
    probes = 2 if control.dials[at.DENSE] else 1
    combine(table[at.PROBING], Z, S, s, 4)
    set_times(X, numbers(control.clock), sigma, h, table[at.VECTORS, at.PROBES], probes)
    set_states(X, y, S, probes)
    evaluate(equation.field, numbers(equation.field_parameters), X, F, probes)
    control.counts[at.CALLS] += probes
    per_time = 1.0 / h
    for j in range(probes):
        for i in range(len(y)):
            F[i, j] -= S[i, 2 + j] * per_time
        if not linear.is_delegated:
            solve_real(numbers(linear.factors)[0], linear.pivots[0], F, R, j)
    if linear.is_delegated:
        evaluate(linear.delegate, F, F, R, probes)
    return norm(R, 0, probes, control.bounds[at.SCALE])


@jitable
def may_cross(
    equation: Equation, table: Any, s: int, y: Any, sigma: Any, h: Any, control: Control, stages: Stages
) -> bool:
    """Whether a watch may vanish anywhere in the step, or a hint is negative at its end."""
    X, watched = numbers(stages.X), numbers(stages.watched)
    values, hull = watched[0], watched[1]
    set_times(X, numbers(control.clock), sigma, h, table[at.VECTORS, at.NODES], s + 1)
    set_states(X, y, numbers(stages.Z), s)
    for i in range(len(y)):
        X[1 + i, s] = y[i]
    evaluate(equation.watch, numbers(equation.watch_parameters), X, values, s + 1)
    combine(table[at.BERNSTEIN], values, hull, s + 1, s + 1)
    for i in range(len(values)):
        end = nearest_float(values[i, s - 1])
        if equation.kinds[i] == at.HINT:
            if end < 0:
                return True
            continue
        start = nearest_float(values[i, s])
        # The margin covers rounding, and what the polynomial misses of the watch.
        margin = 1e-5 * max(abs(start), abs(end))
        side = 1.0 if equation.kinds[i] == at.POSITIVE else math.copysign(1.0, end)
        for j in range(s + 1):
            if not nearest_float(hull[i, j]) * side > margin:
                return True
    return False
