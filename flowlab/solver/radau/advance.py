"""The loop over steps. One source is compiled for float64 and double-double, and run as it is in mpfr."""

from __future__ import annotations

import math
from typing import Any

from flowlab.codegen.jit import combine, evaluate, jitable, nearest_float, numbers
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.collocation import (
    estimate_error,
    iterate,
    may_cross,
    predict,
    set_states,
    set_times,
    update_jacobian,
)
from flowlab.solver.radau.control import (
    MOST_GROWTH,
    TARGET_RATE,
    choose_order,
    first_step,
    growth,
    norm,
    weigh,
)
from flowlab.solver.radau.layout import Control, Equation, Linear, Log, Method, Stages
from flowlab.solver.radau.linear import factorise

# Each failure adds 1 to the strain, and each success takes a fifth of it away.
MOST_STRAIN = 8.0
# While Newton's iteration converges this fast, its Jacobian is kept.
REUSE_RATE = 1e-3


def advance(
    equation: Equation, method: Method, control: Control, stages: Stages, linear: Linear, log: Log
) -> int:
    """Append steps to the log until there is something to decide. It may then be called again."""
    clock, dials, counts = numbers(control.clock), control.dials, control.counts
    sigmas = numbers(log.sigma)
    if counts[at.DEGREE] == 0:
        _begin(equation, numbers(log.y)[counts[at.ROW]], control, stages)

    while counts[at.ROW] < counts[at.ROOM]:
        row, rung = counts[at.ROW], counts[at.RUNG]
        s, table = int(method.ladder[rung]), numbers(method.tables)[rung]
        y, sigma = numbers(log.y)[row], sigmas[row]
        step = min(float(dials[at.STEP]), float(dials[at.MAX_STEP]))
        is_last = nearest_float(clock[at.SPAN] - sigma) <= min(1.05 * step, dials[at.MAX_STEP] * (1 + 1e-9))
        if not is_last and step < max(dials[at.MIN_STEP], dials[at.RESOLUTION] * nearest_float(sigma)):
            return at.SHORT
        sigmas[row + 1] = clock[at.SPAN] if is_last else sigma + step
        h = (sigmas[row + 1] - sigma) * clock[at.DIRECTION]

        fault, error = _attempt(equation, table, s, y, sigma, h, control, stages, linear)
        if fault != at.NO_FAULT:
            _reject(fault, error, s, abs(nearest_float(h)), control)
            if dials[at.STRAIN] > MOST_STRAIN:
                dials[at.STRAIN] = 0.0
                return at.TROUBLE
            continue

        _record(table, s, y, control, stages, log)
        _plan(method, error, h, control, stages)
        if len(equation.kinds) > 0 and may_cross(equation, table, s, y, sigma, h, control, stages):
            return at.FLAGGED
        if is_last:
            return at.DONE
    return at.FULL


@jitable
def _begin(equation: Equation, y: Any, control: Control, stages: Stages) -> None:
    """Choose a first step, and let Euler's line stand in for the step before it."""
    clock, dials = numbers(control.clock), control.dials
    X, F, Z, last = numbers(stages.X), numbers(stages.F), numbers(stages.Z), numbers(stages.last)
    X[0, 0] = clock[at.ORIGIN]
    set_states(X, y, Z, 1)
    evaluate(equation.field, numbers(equation.field_parameters), X, F, 1)
    control.counts[at.CALLS] += 1
    weigh(y, Z, 0, float(dials[at.RTOL]), control.bounds)
    if dials[at.STEP] == 0:
        natural = first_step(y, F, float(dials[at.RTOL]), control.bounds)
        dials[at.STEP] = max(min(natural, dials[at.FIRST_STEP]), dials[at.MIN_STEP])
    clock[at.LAST_STEP] = h = clock[at.DIRECTION] * float(dials[at.STEP])
    for i in range(len(y)):
        last[i, 0] = F[i, 0] * h
    control.counts[at.DEGREE] = 1
    dials[at.RATE], dials[at.GROWTH] = 1.0, MOST_GROWTH


@jitable
def _attempt(
    equation: Equation,
    table: Any,
    s: int,
    y: Any,
    sigma: Any,
    h: Any,
    control: Control,
    stages: Stages,
    linear: Linear,
) -> tuple[int, float]:
    clock, dials, counts = numbers(control.clock), control.dials, control.counts
    X, vectors, scale = numbers(stages.X), table[at.VECTORS], control.bounds[at.SCALE]
    predict(stages, counts[at.DEGREE], h / clock[at.LAST_STEP], vectors[at.NODES], s, scale)
    set_times(X, clock, sigma, h, vectors[at.NODES], s)

    step = abs(nearest_float(h))
    needs_jacobian, is_unstable = dials[at.RATE] > REUSE_RATE and not linear.is_delegated, False
    if needs_jacobian:
        set_states(X, y, numbers(stages.Z), s)
        update_jacobian(equation, linear, X, s // 2)
        counts[at.JACOBIANS] += 1
    if linear.is_delegated:
        set_states(X, y, numbers(stages.Z), s)
        dials[at.FACTORED_STEP] = step
        evaluate(linear.delegate, X, X, X, at.PREPARE)
        is_unstable = counts[at.UNSTABLE] > 0
    elif needs_jacobian or abs(step - dials[at.FACTORED_STEP]) > 1e-6 * step:
        J, factors = numbers(linear.J), numbers(linear.factors)
        is_unstable = factorise(J, vectors[at.EIGENVALUES], s, 1.0 / h, scale, factors, linear.pivots)
        counts[at.FACTORISATIONS] += 1
        dials[at.FACTORED_STEP] = step
    # A mode grows by more than e^γ in this step. The method would damp it, and the error estimate too.
    if is_unstable and counts[at.CAUTIONS] > 0:
        counts[at.CAUTIONS] -= 1
        return at.DIVERGED, 0.0

    fault, dials[at.RATE] = iterate(equation, table, s, y, h, control, stages, linear)
    if fault != at.NO_FAULT:
        return fault, 0.0
    error = estimate_error(equation, table, s, y, sigma, h, control, stages, linear)
    return (at.NO_FAULT if error <= 1.0 else at.INACCURATE if error < math.inf else at.NOT_FINITE), error


@jitable
def _reject(fault: int, error: float, s: int, step: float, control: Control) -> None:
    dials, counts = control.dials, control.counts
    factor = min(growth(error, s), 0.8) if fault == at.INACCURATE else 0.5
    # Repeated failure means that the step is far off, or that the field is not smooth.
    dials[at.STEP] = step * max(factor, 0.05) * (0.3 if dials[at.STRAIN] >= 2.0 else 1.0)
    dials[at.STRAIN] += 1.0
    dials[at.RATE], dials[at.GROWTH] = 1.0, 1.0
    counts[at.FAULT] = fault
    counts[at.REJECTED] += 1


@jitable
def _record(table: Any, s: int, y: Any, control: Control, stages: Stages, log: Log) -> None:
    row, bounds = control.counts[at.ROW], control.bounds
    Z, last = numbers(stages.Z), numbers(stages.last)
    following, coefficients = numbers(log.y)[row + 1], numbers(log.coefficients)[row]
    combine(table[at.CHEBYSHEV], Z, last, s, s)
    for i in range(len(y)):
        following[i] = y[i] + Z[i, s - 1]
        bounds[at.PEAK, i] = max(bounds[at.PEAK, i], abs(nearest_float(following[i])))
        for k in range(coefficients.shape[1]):
            coefficients[i, k] = last[i, k] if k < s else last[i, 0] * 0.0
    control.counts[at.ROW] += 1
    control.counts[at.DEGREE] = s


@jitable
def _plan(method: Method, error: float, h: Any, control: Control, stages: Stages) -> None:
    """Set the next step and order, after one that was accepted."""
    clock, dials, counts = numbers(control.clock), control.dials, control.counts
    last, scale, s = numbers(stages.last), control.bounds[at.SCALE], int(counts[at.DEGREE])
    step, error = abs(nearest_float(h)), max(error, 1e-200)
    last_error, rate = float(dials[at.LAST_ERROR]), float(dials[at.RATE])

    limit = min(float(dials[at.GROWTH]), max(0.8, math.sqrt(TARGET_RATE / max(rate, 1e-10))))
    expected = error
    if last_error > 0:
        # Gustafsson's predictor: if the error at a fixed step has grown, it will grow again. It looks back
        # past rejected steps, or every other step would fail on the way into a fold.
        trend = (error / last_error) ** (1.0 / (s + 1)) * abs(nearest_float(clock[at.LAST_STEP])) / step
        expected *= min(max(trend, 1.0), 3.0) ** (s + 1)
    head, tail = norm(last, 0, 1, scale), norm(last, s - 1, s, scale)
    decay = min(max((tail / head) ** (1.0 / max(s - 1, 1)), 1e-6), 1.0) if head > 0 else 1.0
    rung, factor = choose_order(method.ladder, counts[at.RUNG], expected, decay, limit)

    is_same_order = rung == counts[at.RUNG]
    if not is_same_order:
        dials[at.FACTORED_STEP] = 0.0
    elif rate <= REUSE_RATE and 1.0 <= factor <= 1.15:
        factor = 1.0
    counts[at.RUNG] = rung
    clock[at.LAST_STEP] = h
    dials[at.STEP] = step * max(factor, 0.2)
    dials[at.LAST_ERROR] = max(error, 1e-2) if is_same_order else 0.0
    dials[at.GROWTH] = MOST_GROWTH
    dials[at.STRAIN] *= 0.8
