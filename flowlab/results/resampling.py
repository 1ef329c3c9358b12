"""A run's values at Chebyshev points of each step, by which a file does without a user's chart's maps."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.multiprecision import NAN, vector
from flowlab.numbers.types import ExactArray
from flowlab.solver.solution import DenseSolution, Segment


def node_count(solution: DenseSolution) -> int:
    """The nodes of each step. Twice the steps' degree leaves room for what a change of chart adds."""
    return 2 * max(segment.coefficients.shape[2] for segment in solution.segments) + 3


def _nodes(count: int) -> ExactArray:
    """Chebyshev points of the second kind, from 0 to 1."""
    return vector((1 - gmpy2.cos(gmpy2.const_pi() * k / (count - 1))) / 2 for k in range(count))


def samples(solution: DenseSolution) -> Iterator[tuple[Segment, mpfr, ExactArray]]:
    """The segment, the time and the coordinates at each node of each step."""
    nodes = _nodes(node_count(solution))
    for segment in solution.segments:
        for step in range(segment.steps):
            curve = segment.curve(step)
            yield from ((segment, *segment.split(curve(theta))) for theta in nodes * segment.top(step))


def locate(solution: DenseSolution, times: list[mpfr]) -> Iterator[tuple[int, mpfr]]:
    """The step, counted through all segments, and the part of it that has passed at each time."""
    direction = solution.segments[0].direction
    before = [0, *itertools.accumulate(segment.steps for segment in solution.segments)]
    starts = [direction * segment.row_time(0) for segment in solution.segments]
    for t in times:
        index = max(bisect.bisect_right(starts, direction * t) - 1, 0)
        segment = solution.segments[index]
        if segment.steps == 0:
            yield before[index] - 1, mpfr(1)
        else:
            step = segment.locate(t)
            yield before[index] + step, segment.fraction(step, segment.curve(step), t) / segment.top(step)


def interpolate(values: ExactArray, x: mpfr, tolerance: float) -> ExactArray | None:
    """Interpolate one step's values at x in [0, 1], by the barycentric formula.

    The result is None if the polynomial's last Chebyshev coefficients are not negligible.
    """
    is_nan = np.array(values != values, dtype=bool)
    if is_nan.all():
        return vector([NAN] * values.shape[1])
    nodes, weights = _nodes(len(values)), vector(mpfr((-1) ** k) for k in range(len(values)))
    weights[[0, -1]] /= 2
    tail = np.maximum(abs(weights @ values), abs(weights * (2 * nodes - 1) @ values)) / len(values)
    if is_nan.any() or np.any(tail > tolerance * abs(values).max(axis=0)):
        return None
    if x in nodes:
        return values[list(nodes).index(x)]
    weights /= x - nodes
    return weights @ values / weights.sum()
