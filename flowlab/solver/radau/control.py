"""The error norm, Newton's convergence test, and the choice of step size and order.

Functions on a `CompiledNumber` select with `where` and do not branch, so they also serve SIMD lanes.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.jit import CompiledNumber, Mask, inlined, jitable, nearest_float, where
from flowlab.codegen.packed import greatest
from flowlab.numbers.types import FloatArray, IntArray, StoredArray
from flowlab.solver.radau.growth import resolved
from flowlab.solver.radau.layout import CONVERGED, DIVERGED, ITERATING, NOT_FINITE, Stages

# A step aims this far below the size that would just meet the tolerance, since a rejection wastes it all.
SAFETY = 0.85
# With many stages that would aim at an error below what Newton's iteration leaves, and shrink every step.
_LEAST_AIM = 0.02
# The bounds on the ratio of successive accepted steps, as in RADAU5.
MIN_FACTOR, MAX_FACTOR = 0.2, 8.0
# Steps are held to this contraction rate. Beyond it, Newton's iteration costs more than a longer step saves.
TARGET_RATE = 0.15
# A smaller error says little about the trend, so Gustafsson's predictor counts it as this, as in RADAU5.
MIN_ERROR_OLD = 1e-2
# Each rejection adds 1 to `failures`, and each accepted step multiplies it by the decay. Alternating ones
# bring it to 5, so it only passes the limit if most attempts fail.
FAILURE_DECAY, MAX_FAILURES = 0.8, 8.0
# The last step is stretched by up to this factor, so that no sliver is left.
STRETCH = 1.05
# A step below this share of the elapsed time has too few bits in float64, and needs a new origin of time.
RESOLUTION = 2.0**-30
# Hairer, Nørsett and Wanner's first step where y or y′ is zero. Late starts scale it by their time.
STEP_FROM_REST = 1e-6


@inlined
def set_scale(
    y: StoredArray, Z: StoredArray, column: int, rtol: float, tolerances: NDArray[np.void], stages: Stages
) -> None:
    """Set `stages.scale` to atol + rtol · size on the step from y to y + Z[:, column]. See `ErrorScale`."""
    scale, atol, leads, follows = stages.scale, stages.atol, tolerances["leads"], tolerances["follows"]
    memory, peak, first_floor, lead = tolerances["memory"], tolerances["peak"], tolerances["first_floor"], 0.0
    for i in range(len(y)):
        start = nearest_float(y[i])
        scale[i] = size = max(abs(start), abs(start + nearest_float(Z[i, column])))
        lead = max(lead, leads[i] * size)
    for i in range(len(y)):
        size = max(max(scale[i], follows[i] * lead), memory[i] * peak[i])
        size = max(size, first_floor[i] if peak[i] < first_floor[i] else 0.0)
        scale[i] = max(atol[i] + rtol * size, 1e-305)
    for i in range(len(y)):
        scale[i] = max(scale[i], scale[tolerances["like"][i]])


@inlined
def norm(X: StoredArray, first: int, last: int, scale: FloatArray) -> CompiledNumber:
    """The maximum norm of X[:, first:last] / scale. It is infinite if an entry is NaN."""
    largest = zero_if_finite = 0.0
    for i in range(len(scale)):
        row = total = abs(nearest_float(X[i, first]))
        for j in range(first + 1, last):
            size = abs(nearest_float(X[i, j]))
            row, total = max(row, size), total + size
        largest, zero_if_finite = max(largest, row / nearest_float(scale[i])), zero_if_finite + 0.0 * total
    return where(greatest(zero_if_finite) == 0.0, greatest(largest), math.inf)


@jitable
def check_convergence(
    iteration: CompiledNumber,
    change: CompiledNumber,
    change_old: CompiledNumber,
    rate: CompiledNumber,
    tol: float,
    s: int,
    is_first_step: Mask,
) -> tuple[CompiledNumber, CompiledNumber]:
    """The state of Newton's iteration after a correction of norm `change`, and its contraction rate.

    The error that remains is change · rate / (1 − rate) (Hairer and Wanner, IV.8.10).
    """
    # More stages go with more digits, which a linear convergence needs more iterations to gain.
    left = 7 + 2 * s - iteration
    latest = change / change_old
    rate = where(iteration > 1, math.sqrt(rate * latest), where(iteration > 0, latest, 0.0))
    # The first step has no good guess, so what its first iterations remove says little about the rest.
    slowest = max(max(rate, latest), where(is_first_step, 0.5, 0.0))
    is_converged = (change <= tol) | ((iteration > 0) & (change * slowest <= tol * (1.0 - slowest)))
    # The first ratio may pass 1 in an iteration that converges, so it only counts if it is far above.
    is_too_slow = (rate >= 1.0) | (change * min(max(rate, 1e-9), 1.0) ** left > tol)
    is_diverged = (rate > 4.0) | ((iteration > 1) & is_too_slow) | (left <= 1)
    status = where(is_converged, CONVERGED, where(is_diverged, DIVERGED, ITERATING))
    # A correction that is tiny and no longer shrinks is rounding error, and must not hold the step back.
    return where(change == math.inf, NOT_FINITE, status), where(change <= tol, min(rate, 0.1), rate)


@jitable
def time_scale(
    y: StoredArray, F: StoredArray, rtol: float, tolerances: NDArray[np.void], scale: FloatArray
) -> float:
    """The least time in which a variable would change by its size, at the speeds F[:, 0].

    A variable that is zero counts only if it takes its size from others.
    """
    shortest = math.inf
    for i in range(len(y)):
        size, speed = float(scale[i]) / rtol, abs(nearest_float(F[i, 0]))
        if speed > 0 and (nearest_float(y[i]) != 0 or tolerances["follows"][i] > 0):
            shortest = min(shortest, size / speed)
    return shortest


@jitable
def step_factor(error: CompiledNumber, s: int) -> CompiledNumber:
    """The factor on the step that would bring the error estimate, of order s + 1, just under 1."""
    return (max(error, 1e-200) / max(SAFETY ** (s + 1), _LEAST_AIM)) ** (-1.0 / (s + 1))


@jitable
def predict_error(
    error: CompiledNumber, error_old: CompiledNumber, h_abs: CompiledNumber, h_abs_old: CompiledNumber, s: int
) -> CompiledNumber:
    """The error expected of the next step, by Gustafsson's predictor: one that has grown will grow again.

    It looks back past rejected steps, or every other step would fail on the way into a fold.
    """
    error = max(error, 1e-200)
    trend = (error / max(error_old, MIN_ERROR_OLD)) ** (1.0 / (s + 1)) * h_abs_old / h_abs
    # It only ever shortens the step, and two errors are too little evidence for more than a factor of 3.
    return where(error_old > 0.0, error * min(max(trend, 1.0), 3.0) ** (s + 1), error)


@jitable
def limit_factor(max_factor: CompiledNumber, rate: CompiledNumber) -> CompiledNumber:
    """The largest factor on the step that keeps Newton's rate, which grows as h², near its target."""
    return min(max_factor, max(0.8, math.sqrt(TARGET_RATE / max(rate, 1e-10))))


@jitable
def step_after_rejection(
    h_abs: CompiledNumber, factor: CompiledNumber, is_inaccurate: Mask, failures: CompiledNumber
) -> CompiledNumber:
    """The step size to try next: by `step_factor` if the error test failed, and otherwise half."""
    # The estimate is asymptotic, so it is believed neither near 1 nor far above it.
    factor = where(is_inaccurate, max(min(factor, 0.8), 0.05), 0.5)
    # Repeated failure means that the step is far off, or that the field is not smooth.
    return h_abs * factor * where(failures >= 2.0, 0.3, 1.0)


@jitable
def choose_order(
    stage_counts: IntArray, index: int, error: float, decay: float, limit: float, growth: float
) -> tuple[int, float]:
    """The index of the neighbouring order that covers most time for its cost, and its factor on the step.

    Each further stage is taken to multiply the error by `decay`, as the last step's coefficients did.
    `growth` is the last step's h|λ| for the fastest growing mode.
    """
    best, best_factor, best_gain = index, 1.0, 0.0
    for candidate in range(max(index - 1, 0), min(index + 2, len(stage_counts))):
        s = int(stage_counts[candidate])
        factor = step_factor(error * decay ** (s - int(stage_counts[index])), s)
        factor = min(factor, min(limit, SAFETY * resolved(s) / max(growth, 1e-100)))
        # Calls of the field grow as s, and the linear maps of the stages as s².
        cost = 2.0 + s * (1.0 + s / 10.0)
        # A change of order costs a factorisation, so it has to gain a tenth.
        gain = factor / cost * (1.1 if candidate == index else 1.0)
        if gain > best_gain:
            best, best_factor, best_gain = candidate, factor, gain
    return best, best_factor
