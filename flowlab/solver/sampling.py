"""A dense solution at many times at once, on arrays of its own arithmetic.

Call these functions at the solution's precision.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.compiled import compiled
from flowlab.numbers.formats import DOUBLE_DOUBLE, Arithmetic
from flowlab.solver.interpolation import add_rows, interpolate, locate
from flowlab.solver.solution import DenseSolution, Segment


def cast(array: np.ndarray, source: Arithmetic, target: Arithmetic) -> np.ndarray:
    """The array in `target`, and contiguous, so that compiled code needs no variant for its layout."""
    if min(source, target) != DOUBLE_DOUBLE or source == target or not max(source, target).is_compiled:
        return np.ascontiguousarray(target.converted(array, source))
    # Between double-doubles and wider numbers the way leads through floats, a part at a time.
    column = np.ascontiguousarray(array).reshape(-1, 1)
    if source == DOUBLE_DOUBLE:
        high, low = (target.converted(part[:, None]) for part in column.view(float).T)
        return added(target, high, low).reshape(array.shape)
    high = source.floats(column)
    low = source.floats(added(source, column, source.converted(high), -1.0))
    return np.hstack([high, np.where(np.isfinite(high), low, 0)]).view(target.dtype).reshape(array.shape)


def added(arithmetic: Arithmetic, a: np.ndarray, b: np.ndarray, sign: float = 1.0) -> np.ndarray:
    """a + sign · b for contiguous tables. b may have just one row."""
    compiled(add_rows, arithmetic)(a, sign, b, out := np.empty_like(a))
    return out


def _interpolated(
    arithmetic: Arithmetic, y: np.ndarray, coefficients: np.ndarray, steps: np.ndarray, thetas: np.ndarray
) -> np.ndarray:
    basis, out = arithmetic.zeros(coefficients.shape[2]), arithmetic.zeros(len(steps), y.shape[1])
    compiled(interpolate, arithmetic)(y, coefficients, steps, thetas, basis, out)
    return out


class Points(NamedTuple):
    """Points of one segment: the step that each lies in, and the fraction of it, in `arithmetic`."""

    segment: Segment
    steps: np.ndarray
    thetas: np.ndarray
    arithmetic: Arithmetic

    def states(self, working: Arithmetic | None = None) -> np.ndarray:
        """The coordinates less the segment's origin, one row a point. By default in its arithmetic."""
        segment, own = self.segment, self.segment.arithmetic
        working, size = working or own, segment.size
        y, coefficients = (cast(x[:, :size], own, working) for x in (segment.y, segment.coefficients))
        return _interpolated(
            working, y, coefficients, self.steps, cast(self.thetas, self.arithmetic, working)
        )


class Clock:
    """The time in a segment, multiplied by its direction, as `origin` plus a polynomial on each step."""

    def __init__(self, segment: Segment, arithmetic: Arithmetic) -> None:
        self.segment, self.arithmetic, own = segment, arithmetic, segment.arithmetic
        if segment.reparametrised:
            # Only flows are reparametrised, and they run forwards.
            self.origin = mpfr(0)
            self.starts = cast(segment.y[:, -1:], own, arithmetic)
            self.coefficients = cast(segment.coefficients[:, -1:], own, arithmetic)
        else:
            self.origin = segment.direction * segment.t0
            self.starts = cast(segment.sigma[:, None], own, arithmetic)
            self.coefficients = added(arithmetic, self.starts[1:], self.starts[:-1], -1.0)[..., None]

    def read(self, points: Points) -> np.ndarray:
        """The time at each point, less `origin`."""
        return _interpolated(self.arithmetic, self.starts, self.coefficients, points.steps, points.thetas)[
            :, 0
        ]

    def locate(self, origin: mpfr, times: np.ndarray, limit: mpfr | None) -> Points:
        """The points at those of the ascending `origin` + `times` that come before `limit`."""
        arithmetic, count = self.arithmetic, len(times)
        bounds = [origin - self.origin, mpfr(self.segment.stop), *([] if limit is None else [limit - origin])]
        basis = arithmetic.zeros(self.coefficients.shape[2])
        steps, thetas = np.empty(count, np.int64), arithmetic.zeros(count)
        count = compiled(locate, arithmetic)(
            self.starts,
            self.coefficients,
            arithmetic.narrow(bounds),
            2.0 ** (4 - arithmetic.bits),
            times,
            basis,
            steps,
            thetas,
        )
        return Points(self.segment, steps[:count], thetas[:count], arithmetic)


class Locator:
    """Finds the steps in which times lie. `arithmetic` holds the times, and must resolve the steps."""

    def __init__(self, solution: DenseSolution, arithmetic: Arithmetic) -> None:
        self.segments, self.arithmetic = solution.segments, arithmetic
        self._starts = [segment.direction * segment.row_time(0) for segment in self.segments]
        self._clock: Clock | None = None

    def __call__(self, origin: mpfr, times: np.ndarray) -> Iterator[Points]:
        """The points at `origin` + `times`, which are multiplied by the direction and ascend."""
        while len(times):
            first = origin + self.arithmetic.unpack(times[:1])[0]
            index = max(bisect.bisect_right(self._starts, first) - 1, 0)
            while not len((points := self._in_segment(index, origin, times)).steps):
                # The time was a rounding error short of the next segment.
                index += 1
            yield points
            times = times[len(points.steps) :]

    def _in_segment(self, index: int, origin: mpfr, times: np.ndarray) -> Points:
        if self._clock is None or self._clock.segment is not self.segments[index]:
            self._clock = Clock(self.segments[index], self.arithmetic)
        return self._clock.locate(origin, times, next(iter(self._starts[index + 1 : index + 2]), None))
