"""Small random changes of the state, for one run and for SIMD lanes.

The coarse run of a checked pair adds one to each step. If errors below the tolerance grow later, it then
parts from the fine run, whatever both have lost. Larger ones probe the Jacobian in every direction at once.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.jit import (
    CompiledNumber,
    combine,
    count,
    evaluate,
    inlined,
    nearest_float,
    numbers,
    where,
)
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.collocation import keep_to_subspace, set_states
from flowlab.solver.radau.control import TARGET_RATE, norm
from flowlab.solver.radau.growth import is_limiting
from flowlab.solver.radau.layout import Control, Equation, Stages
from flowlab.solver.radau.linear import ErrorFilter, LinearSolver

# The size of the changes, as a fraction of the coarse tolerance. Most steps follow a small disturbance well,
# and err at their ends by about USUAL. LARGE is three times the fine tolerance, which is what the fine run
# may lose where only a growing mode keeps the step short, or both runs take the same step.
USUAL, LARGE = 1e-3, 0.1
# The fine tolerance, as a part of the coarse one.
_SHARED = 0.035
# The bound on a relative error times √(h · coupling). See `error_size`.
_CURVED = 0.01
SEED = 0.3
# Over a step, J may change by this part of γ/h − J, and its last Chebyshev coefficients may be this part.
_MOST_VARIATION, _MOST_UNRESOLVED = 0.7, 0.01
# Either limit counts as this rate of Newton's iteration, so that the next step keeps clear of it.
RATE_AT_LIMIT = 0.3


@inlined
def draw(
    x: CompiledNumber, sizes: FloatArray, tolerances: NDArray[np.void], stages: Stages
) -> CompiledNumber:
    """Fill `stages.random` with numbers up to `sizes`, where errors can arise. Returns the next seed x.

    The generator is the logistic map, which needs no integers and so runs in lanes.
    """
    random, leaders, signs = stages.random, tolerances["leader"], tolerances["sign"]
    for i in range(len(random)):
        for _ in range(2):
            x = 1.0 - 1.99999 * x * x
        random[i] = x * sizes[i] * stages.inexact[i] * tolerances["perturbed"][i]
    for i in range(len(random)):
        random[i] = signs[i] * random[leaders[i]]
    return x


@inlined
def _probe_length(rtol: float) -> float:
    """The length of a finite difference, in tolerances: far above rounding, and far below the state."""
    return min(1e3, 1e-4 / rtol)


@inlined
def jacobian_drift(
    equation: Equation, control: Control, stages: Stages, linear: ErrorFilter, column: int
) -> float:
    """How much the Jacobian at a column of X differs from that in the factors, as a part of γ/h − J.

    Newton's rate shows that only in the directions in which the state moves. X is overwritten.
    """
    X, F, S, R = numbers(stages.X), numbers(stages.F), numbers(stages.S), numbers(stages.R)
    control.seed = draw(control.seed, stages.scale, equation.tolerances, stages)
    length, random = _probe_length(control.rtol), stages.random
    X[0, 0] = X[0, 1] = X[0, column]
    for i in range(len(random)):
        X[1 + i, 0], X[1 + i, 1] = X[1 + i, column], X[1 + i, column] + length * random[i]
    evaluate(equation.field, X, F, 2)
    control.calls += 2
    for i in range(len(random)):
        S[i, 0] = (F[i, 1] - F[i, 0]) * (1.0 / length) - control.shift * random[i]
    linear.solve_error(stages, 1)
    for i in range(len(random)):
        R[i, 0] += random[i]
    return norm(R, 0, 1, stages.scale)


@inlined
def has_other_jacobian(
    equation: Equation, control: Control, stages: Stages, linear: ErrorFilter, duration: float
) -> bool:
    """Whether the Jacobian at X[:, 0] is far from the step's, and large enough to act in `duration`."""
    drift, F, S = jacobian_drift(equation, control, stages, linear, 0), numbers(stages.F), numbers(stages.S)
    for i in range(len(S)):
        S[i, 0] = F[i, 1] - F[i, 0]
    return drift > 1 and 1 < norm(S, 0, 1, stages.scale) * duration / _probe_length(control.rtol) < math.inf


@inlined
def choose_direction(
    shift: CompiledNumber, tolerances: NDArray[np.void], stages: Stages, linear: LinearSolver
) -> None:
    """Turn `stages.random` into a local error that the step's error test would pass, in `stages.error`.

    Stiff components damp it. A variable that drives a far smaller one gets only what that one can bear, and
    `stages.random` is reduced likewise.
    """
    R, random = numbers(stages.R), stages.random
    gain = _filter(shift, tolerances, stages, linear)
    if count(gain > 2.0):
        linear.limit_effects(stages, abs(shift), gain > 2.0)
        gain = _filter(shift, tolerances, stages, linear)
    shrink = 1.0 / max(gain, 1.0)
    for i in range(len(random)):
        error = nearest_float(R[i, 0]) * shrink * stages.inexact[i] * tolerances["perturbed"][i]
        stages.error[i], random[i] = where(gain < math.inf, error, 0.0), random[i] * shrink


@inlined
def _filter(
    shift: CompiledNumber, tolerances: NDArray[np.void], stages: Stages, linear: LinearSolver
) -> CompiledNumber:
    """Leave (1 − J/shift)⁻¹ times `stages.random` in R, and return its norm."""
    S, R = numbers(stages.S), numbers(stages.R)
    zero = numbers(stages.Z)[0, 0] * 0.0
    for i in range(len(S)):
        S[i, 0] = zero + shift * stages.random[i]
    linear.solve_error(stages, 1)
    keep_to_subspace(R, 1, tolerances)
    return norm(R, 0, 1, stages.scale)


@inlined
def jacobian_variation(
    equation: Equation,
    control: Control,
    tableau: StoredArray,
    s: int,
    y: StoredArray,
    stages: Stages,
    linear: LinearSolver,
) -> CompiledNumber:
    """A measure of how much J varies over the step.

    Above 1, J at the middle of the step does not show which modes grow.

    The stages of X and F must belong together. Both are overwritten.
    """
    X, F, Z = numbers(stages.X), numbers(stages.F), numbers(stages.Z)
    moves = norm(Z, s - 1, s, stages.scale) > (1.0 if control.is_autonomous else -1.0)
    variation, is_open = 0.0, moves
    # A second step of the power method leaves out what only passes from a stiff mode to a neutral one.
    for is_second in range(2):
        if count(is_open) == 0:
            break
        if is_second:
            set_states(X, y, Z, s)
            evaluate(equation.field, X, F, s)
        found = _variation_along_random(equation, tableau, s, control.rtol, stages, linear)
        # A probe that leaves the field's domain shows nothing.
        variation = where(is_open, where(found < math.inf, found, 0.0), variation)
        is_open = variation * RATE_AT_LIMIT > TARGET_RATE / 4
    return variation


@inlined
def _variation_along_random(
    equation: Equation, tableau: StoredArray, s: int, rtol: float, stages: Stages, linear: LinearSolver
) -> CompiledNumber:
    """One step of the power method for `jacobian_variation`, which updates `stages.random`.

    Finite differences give J times that vector at each node. Its changes from the middle to the ends, and its
    last Chebyshev coefficients, are divided by their limits and multiplied by (γ/h − J)⁻¹.
    """
    X, F, S, R = numbers(stages.X), numbers(stages.F), numbers(stages.S), numbers(stages.R)
    length, nodes, random = _probe_length(rtol), tableau[at.VECTORS, at.NODES], stages.random
    for i in range(len(S)):
        for j in range(s):
            X[1 + i, j] += length * random[i]
    evaluate(equation.field, X, S, s)
    for i in range(len(S)):
        for j in range(s):
            F[i, j] = S[i, j] - F[i, j]
            # The map to Chebyshev coefficients divides by the nodes.
            R[i, j] = F[i, j] * nodes[j]
    combine(tableau[at.CHEBYSHEV], R, S, s, s)
    for i in range(len(S)):
        unresolved = (S[i, s - 1] + S[i, max(s - 2, 2)] * 0.6) * (1 / _MOST_UNRESOLVED)
        S[i, 0] = unresolved + (F[i, 0] - F[i, s // 2]) * (1 / _MOST_VARIATION)
        S[i, 1] = unresolved + (F[i, s - 1] - F[i, s // 2]) * (1 / _MOST_VARIATION)
    linear.solve_error(stages, 2)
    keep_to_subspace(R, 2, equation.tolerances)

    largest = 1e-100
    for i in range(len(S)):
        # A variable that changes by about its own size, as a power of t does, hides nothing.
        change = nearest_float(numbers(stages.Z)[i, s - 1]) * rtol / stages.scale[i]
        weight = stages.inexact[i] / (1.0 + 1e3 * (change * change) * (change * change))
        first, second = nearest_float(R[i, 0]) * weight, nearest_float(R[i, 1]) * weight
        random[i] = where(abs(first) > abs(second), first, second)
        largest = max(largest, where(abs(random[i]) < math.inf, abs(random[i]) / stages.scale[i], math.inf))
    for i in range(len(S)):
        random[i] /= largest
    return largest / length


@inlined
def shared_error(
    error: CompiledNumber, neglected: float, series: StoredArray, s: int, scale: FloatArray
) -> CompiledNumber:
    """The error that the fine run may share, by taking the same step. `error` is the step's estimate.

    Where the Chebyshev `series` falls off quickly, the error at the step's end is far below that.
    """
    decay = norm(series, s - 1, s, scale) / max(norm(series, s - 3, s - 2, scale), 1e-100)
    at_end = error * min(max(10.0 * decay, 1e-10), 1.0) ** (0.5 * (s - 1))
    return where(error < _SHARED, max(at_end, neglected), 0.0)


@inlined
def error_size(
    h_abs: CompiledNumber,
    shared: CompiledNumber,
    growth: CompiledNumber,
    coupling: float,
    s: int,
    rtol: float,
) -> CompiledNumber:
    """The size of the random error of a step with this `shared_error`, as a fraction of the tolerance.

    `growth`, `coupling` and `rtol` are as in `Control`.
    """
    size = where(is_limiting(h_abs * growth, s), LARGE, min(max(5.0 * shared, USUAL), LARGE))
    # An error along a curved set of equilibria leaves it by its square, which a very long step would feel.
    return min(size, _CURVED / rtol / math.sqrt(max(h_abs * coupling, 1e-100)))


@inlined
def add_error(y: StoredArray, nodes: StoredArray, s: int, size: CompiledNumber, stages: Stages) -> None:
    """Add `size` times `stages.error` to the step in Z, growing from nothing at its start.

    No variable changes its sign by that, since the field may need it. `stages.error` becomes what was added.
    """
    Z, error = numbers(stages.Z), stages.error
    for i in range(len(y)):
        end, change = nearest_float(y[i] + Z[i, s - 1]), size * error[i]
        error[i] = where(end < 0.0, where(change > -0.5 * end, -change, change), change)
        error[i] = where(end > 0.0, where(change < -0.5 * end, -change, change), error[i])
        error[i] = where(end == 0.0, where(nearest_float(y[i]) < 0.0, -abs(change), abs(change)), error[i])
        for j in range(s):
            Z[i, j] += nodes[j] * error[i]
