"""What counts as a small error, and which step and order to try next."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowlab.codegen.jit import jitable, nearest_float
from flowlab.solver.radau.layout import ATOL, FOLLOWS, LEADS, MEMORY, PEAK, SCALE

SAFETY = 0.85
MOST_GROWTH = 8.0
# Newton's iteration should shrink its error by this factor, or better, in each round.
TARGET_RATE = 0.15


@jitable
def weigh(y: Any, Z: Any, column: int, rtol: float, bounds: np.ndarray) -> None:
    """The error allowed in each variable on the step from y to y + Z[:, column].

    A variable's size is at least its share of the largest leading variable, and of its own peak.
    """
    lead = 0.0
    for i in range(len(y)):
        start = nearest_float(y[i])
        bounds[SCALE, i] = size = max(abs(start), abs(start + nearest_float(Z[i, column])))
        lead = max(lead, bounds[LEADS, i] * size)
    for i in range(len(y)):
        size = max(bounds[SCALE, i], bounds[FOLLOWS, i] * lead, bounds[MEMORY, i] * bounds[PEAK, i])
        bounds[SCALE, i] = max(bounds[ATOL, i] + rtol * size, 1e-305)


@jitable
def norm(X: Any, first: int, last: int, scale: np.ndarray) -> float:
    """The largest entry of some columns, in units of the error allowed. NaN counts as infinite."""
    largest = 0.0
    for i in range(len(scale)):
        row = 0.0
        for j in range(first, last):
            size = abs(nearest_float(X[i, j]))
            if size != size:
                return math.inf
            row = max(row, size)
        largest = max(largest, row / float(scale[i]))
    return largest


@jitable
def first_step(y: Any, F: Any, rtol: float, bounds: np.ndarray) -> float:
    """A hundredth of the time in which the fastest variable would change by its own size."""
    shortest = math.inf
    for i in range(len(y)):
        size, speed = float(bounds[SCALE, i]) / rtol, abs(nearest_float(F[i, 0]))
        if speed > 0 and (nearest_float(y[i]) != 0 or bounds[FOLLOWS, i] > 0):
            shortest = min(shortest, size / speed)
    return 0.01 * shortest


@jitable
def growth(error: float, s: int) -> float:
    """The factor on the step that would bring the error estimate, of order s + 1, just under 1."""
    return SAFETY * max(error, 1e-200) ** (-1.0 / (s + 1))


@jitable
def _cost(s: int) -> float:
    # Field calls grow as s, and the linear maps of the stages as s².
    return 2.0 + s * (1.0 + s / 10.0)


@jitable
def choose_order(
    ladder: np.ndarray, rung: int, error: float, decay: float, limit: float
) -> tuple[int, float]:
    """The neighbouring order that covers most time for its cost, and its factor on the step.

    Each further stage is taken to multiply the error by `decay`, as the last step's coefficients did.
    """
    s = int(ladder[rung])
    best, best_factor, best_gain = rung, 1.0, 0.0
    for candidate in range(max(rung - 1, 0), min(rung + 2, len(ladder))):
        stages = int(ladder[candidate])
        factor = min(limit, growth(error * decay ** (stages - s), stages))
        gain = factor / _cost(stages) * (1.1 if candidate == rung else 1.0)
        if gain > best_gain:
            best, best_factor, best_gain = candidate, factor, gain
    return best, best_factor
