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
from flowlab.numbers.types import IntArray, StoredArray
from flowlab.solver.interpolation import add_rows, interpolate, locate
from flowlab.solver.solution import DenseSolution, Segment


def cast(array: StoredArray, source: Arithmetic, target: Arithmetic) -> StoredArray:
    """The array converted to `target`. It is contiguous, so that compiled code needs only one variant."""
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


def added(arithmetic: Arithmetic, a: StoredArray, b: StoredArray, sign: float = 1.0) -> StoredArray:
    """a + sign · b for contiguous matrices. b may have just one row."""
    out = np.empty_like(a)
    compiled(add_rows, arithmetic)(a, sign, b, out)
    return out


def _interpolated(
    arithmetic: Arithmetic, y: StoredArray, coefficients: StoredArray, steps: IntArray, thetas: StoredArray
) -> StoredArray:
    basis, out = arithmetic.zeros(coefficients.shape[2]), arithmetic.zeros(len(steps), y.shape[1])
    compiled(interpolate, arithmetic)(y, coefficients, steps, thetas, basis, out)
    return out


class Points(NamedTuple):
    """Points of one segment: the step that each lies in, and the fraction of it, in `arithmetic`."""

    segment: Segment
    steps: IntArray
    thetas: StoredArray
    arithmetic: Arithmetic

    def states(self, working: Arithmetic | None = None) -> StoredArray:
        """The coordinates less the origin, one row a point, in `working` or the segment's arithmetic."""
        segment, source = self.segment, self.segment.arithmetic
        working, size = working or source, segment.size
        y, coefficients = (cast(x[:, :size], source, working) for x in (segment.y, segment.coefficients))
        return _interpolated(
            working, y, coefficients, self.steps, cast(self.thetas, self.arithmetic, working)
        )


class Clock:
    """The time in a segment, multiplied by its direction, as `origin` plus a polynomial on each step."""

    def __init__(self, segment: Segment, arithmetic: Arithmetic) -> None:
        self.segment, self.arithmetic, source = segment, arithmetic, segment.arithmetic
        if segment.reparametrised:
            # Only flows are reparametrised, and they run forwards.
            self.origin = mpfr(0)
            self.starts = cast(segment.y[:, -1:], source, arithmetic)
            self.coefficients = cast(segment.coefficients[:, -1:], source, arithmetic)
        else:
            self.origin = segment.direction * segment.t0
            self.starts = cast(segment.sigma[:, None], source, arithmetic)
            self.coefficients = added(arithmetic, self.starts[1:], self.starts[:-1], -1.0)[..., None]

    def read(self, points: Points) -> StoredArray:
        """The time at each point, less `origin`."""
        times = _interpolated(self.arithmetic, self.starts, self.coefficients, points.steps, points.thetas)
        return times[:, 0]

    def locate(self, origin: mpfr, times: StoredArray, limit: mpfr | None) -> Points:
        """The points at the ascending times `origin` + `times`, as far as they come before `limit`."""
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

    def __call__(self, origin: mpfr, times: StoredArray) -> Iterator[Points]:
        """The points at `origin` + `times`, which are multiplied by the direction and ascend."""
        while len(times):
            first = origin + self.arithmetic.unpack(times[:1])[0]
            index = max(bisect.bisect_right(self._starts, first) - 1, 0)
            while not len((points := self._in_segment(index, origin, times)).steps):
                # The time was a rounding error short of the next segment.
                index += 1
            yield points
            times = times[len(points.steps) :]

    def _in_segment(self, index: int, origin: mpfr, times: StoredArray) -> Points:
        if self._clock is None or self._clock.segment is not self.segments[index]:
            self._clock = Clock(self.segments[index], self.arithmetic)
        limit = self._starts[index + 1] if index + 1 < len(self._starts) else None
        return self._clock.locate(origin, times, limit)
