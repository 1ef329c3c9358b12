"""Compiled loops that evaluate and invert the steps' polynomials, which `Segment` defines."""

from __future__ import annotations

from flowlab.codegen.jit import CompiledNumber, jitable, nearest_float, numbers
from flowlab.numbers.types import IntArray, Number, StoredArray

# The limit on the iterations of `_invert`. Bisection alone would gain this many bits.
_MOST_ITERATIONS = 1000


@jitable
def set_basis(theta: Number, basis: list[Number] | StoredArray) -> None:
    """basis[j] = θ Tⱼ(2θ − 1), by the three-term recurrence."""
    twice = 4.0 * theta - 2.0
    basis[0] = theta
    for j in range(1, len(basis)):
        basis[j] = twice * basis[j - 1] - basis[j - 2] if j > 1 else 0.5 * twice * theta


def interpolate(
    y: StoredArray,
    coefficients: StoredArray,
    steps: IntArray,
    thetas: StoredArray,
    basis: StoredArray,
    out: StoredArray,
) -> None:
    """out[k] is the state at the fraction thetas[k] of steps[k]. `basis` has room for each term."""
    rows, series, fractions = numbers(y), numbers(coefficients), numbers(thetas)
    weights, found, last = numbers(basis), numbers(out), -1
    for k in range(len(steps)):
        step, theta = steps[k], fractions[k]
        is_end = nearest_float(theta - 1.0) == 0
        if is_end or nearest_float(theta) == 0:
            for i in range(rows.shape[1]):
                found[k, i] = rows[step + is_end, i]
            continue
        if last < 0 or nearest_float(theta - fractions[last]) != 0:
            set_basis(theta, weights)
            last = k
        for i in range(rows.shape[1]):
            found[k, i] = weights[0] * series[step, i, 0]
        for j in range(1, len(weights)):
            # In the middle of a step, every other term vanishes.
            if nearest_float(weights[j]) != 0:
                for i in range(rows.shape[1]):
                    found[k, i] += weights[j] * series[step, i, j]
        for i in range(rows.shape[1]):
            found[k, i] += rows[step, i]


@jitable
def _increment(series: StoredArray, step: int, theta: CompiledNumber, basis: StoredArray) -> CompiledNumber:
    """The change of the first variable over the fraction θ of a step."""
    set_basis(theta, basis)
    total = basis[0] * series[step, 0, 0]
    for j in range(1, len(basis)):
        total += basis[j] * series[step, 0, j]
    return total


@jitable
def _invert(
    series: StoredArray,
    step: int,
    x: CompiledNumber,
    top: CompiledNumber,
    resolution: float,
    basis: StoredArray,
) -> CompiledNumber:
    """The θ ≤ `top` at which a rising polynomial has grown by x, by the secant method in a bracket."""
    low, high, whole = 0.0 * top, top, _increment(series, step, top, basis)
    a, g_a, b, g_b = low, -x, high, whole - x
    if nearest_float(x) <= 0 or nearest_float(g_b) <= 0:
        return low if nearest_float(x) <= 0 else high
    for _ in range(_MOST_ITERATIONS):
        theta = b - g_b * (b - a) / (g_b - g_a)
        if not (nearest_float(theta - low) > 0 and nearest_float(high - theta) > 0):
            theta = 0.5 * (low + high)
        a, g_a, b, g_b = b, g_b, theta, _increment(series, step, theta, basis) - x
        residual = nearest_float(g_b / (b * whole))
        low, high = (low, b) if residual > 0 else (b, high)
        if min(abs(residual), nearest_float((high - low) / high)) <= resolution:
            break
    return b


def locate(
    starts: StoredArray,
    coefficients: StoredArray,
    bounds: StoredArray,
    resolution: float,
    times: StoredArray,
    basis: StoredArray,
    steps: IntArray,
    thetas: StoredArray,
) -> int:
    """Invert `interpolate` for one rising variable, at ascending times. Returns how many were located.

    `bounds` has an offset to add to the times, the part of the last step that counts, and, if it has a third
    entry, the time from which on none is located.
    """
    rows, series, given = numbers(starts), numbers(coefficients), numbers(bounds)
    wanted, weights, fractions = numbers(times), numbers(basis), numbers(thetas)
    step, last = 0, len(series) - 1
    for k in range(len(wanted)):
        if len(given) > 2 and nearest_float(wanted[k] - given[2]) >= 0:
            return k
        t = wanted[k] + given[0]
        while step < last and nearest_float(t - rows[step + 1, 0]) >= 0:
            step += 1
        steps[k] = step
        if last < 0:
            fractions[k] = 0.0 * t
        elif len(weights) == 1:
            fractions[k] = (t - rows[step, 0]) / series[step, 0, 0]
        else:
            top = given[1] if step == last else 0.0 * t + 1.0
            fractions[k] = _invert(series, step, t - rows[step, 0], top, resolution, weights)
    return len(wanted)


def add_rows(a: StoredArray, sign: float, b: StoredArray, out: StoredArray) -> None:
    """out = a + sign · b, where b has the rows of a, or just one."""
    first, second, found = numbers(a), numbers(b), numbers(out)
    for k in range(len(first)):
        for i in range(first.shape[1]):
            term = second[min(k, len(second) - 1), i]
            found[k, i] = first[k, i] + term if sign > 0 else first[k, i] - term
