"""How far the states of two runs differ, relative to their sizes, at each step and in the middle of each."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.compiled import compiled
from flowlab.codegen.jit import jitable
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.types import FloatArray, IntArray, StoredArray
from flowlab.solver.sampling import Clock, Locator, Points, added, cast
from flowlab.solver.solution import DenseSolution, Segment
from flowlab.solver.system import ErrorMeasure, ErrorScale, InitialValueProblem

# Times this near an end, relative to the time elapsed, are "near" it.
NEAR = 0.01
# The comparison's own rounding errors stay this many bits below the goal.
_SPARE_BITS = 10
# No step is counted as shorter than this part of the time since its segment began.
_SHORTEST = 2.0**-44

Floors = tuple[float, ...] | None


class CheckTimes:
    """The times at which a run was compared: the ends and middles of its steps, computed on demand."""

    def __init__(self, segments: list[Segment]) -> None:
        self._segments = [*segments]
        self._firsts = [0, *itertools.accumulate(2 * segment.steps + 1 for segment in segments)]

    def __getitem__(self, index: int) -> mpfr:
        index = range(self._firsts[-1])[index]
        number = bisect.bisect_right(self._firsts, index) - 1
        return _time_of(self._segments[number], index - self._firsts[number])

    def __iter__(self) -> Iterator[mpfr]:
        return (self[index] for index in range(self._firsts[-1]))


def _time_of(segment: Segment, point: int) -> mpfr:
    """The time of a segment's check point. Even ones are the ends of steps, and odd ones the middles."""
    step, is_middle = divmod(point, 2)
    return segment.time(step, segment.top(step) / 2) if is_middle else segment.row_time(step)


def state_errors(
    ivp: InitialValueProblem,
    coarse: DenseSolution,
    fine: DenseSolution,
    goal: float = 0.0,
    first_floors: Floors = None,
) -> tuple[CheckTimes, FloatArray]:
    """The relative difference of two runs at the ends and the middles of the steps of `fine`.

    `goal` is the difference that is to be resolved, or 0 for all that the arithmetic can. `first_floors` are
    as in `Tolerance`.
    """
    if ivp.system.floats_only and 0 < goal < 2.0 ** (_SPARE_BITS - FLOAT64.bits):
        coarse, fine = _in_pairs(coarse), _in_pairs(fine)
    with np.errstate(all="ignore"):
        comparison = _Comparison(ivp, coarse, fine, goal, first_floors)
        errors = np.concatenate([comparison.errors(segment) for segment in fine.segments])
    errors[np.isnan(errors)] = np.inf
    return CheckTimes(fine.segments), errors


def _in_pairs(solution: DenseSolution) -> DenseSolution:
    """The solution converted to double-double, for a goal that leaves float64 no bits to spare."""

    def widened(segment: Segment) -> Segment:
        sigma, y, coefficients = (
            cast(x, segment.arithmetic, DOUBLE_DOUBLE)
            for x in (segment.sigma, segment.y, segment.coefficients)
        )
        return dataclasses.replace(
            segment, arithmetic=DOUBLE_DOUBLE, sigma=sigma, y=y, coefficients=coefficients
        )

    return dataclasses.replace(solution, segments=[*map(widened, solution.segments)])


def _arithmetic_for_times(segments: list[Segment], bits: float) -> Arithmetic:
    """An arithmetic in which a time since the start of a segment gives θ on any step to `bits`."""
    least = max(DOUBLE_DOUBLE, *(segment.arithmetic for segment in segments))
    if bits - math.log2(_SHORTEST) <= least.bits:
        return least
    clocks = (segment.clock() for segment in segments)
    shortest = min(np.fmin.reduce(np.diff(clock) / abs(clock[1:]), initial=1) for clock in clocks)
    return max(least, Arithmetic.holding(bits - math.log2(max(shortest, _SHORTEST))))


class _Comparison:
    """Compares two runs. Give it the fine run's segments in order, since sizes depend on earlier peaks."""

    def __init__(
        self,
        ivp: InitialValueProblem,
        coarse: DenseSolution,
        fine: DenseSolution,
        goal: float,
        first_floors: Floors,
    ) -> None:
        self.first_floors = first_floors
        self.ivp, self.coarse, self.fine, self.goal, self.t0 = ivp, coarse, fine, goal, mpfr(ivp.t0)
        segments = coarse.segments + fine.segments
        self.bits = _SPARE_BITS - math.log2(goal) if goal else min(s.arithmetic.bits for s in segments)
        self.for_times = _arithmetic_for_times(segments, self.bits)
        self.locate = Locator(coarse, self.for_times)
        self.corners = [float(abs(event.t - self.t0)) for event in fine.events if isinstance(event.name, str)]
        self.peak: FloatArray | None = None

    def errors(self, segment: Segment) -> FloatArray:
        """The largest relative difference at each check point of a segment of the fine run."""
        clock, points = Clock(segment, self.for_times), _check_points(segment, self.for_times)
        times = clock.read(points)
        ours, theirs = (segment, points.states()), self._coarse_states(clock, times)
        elapsed = float(clock.origin - segment.direction * self.t0) + self.for_times.floats(times)

        errors = np.full(len(times), np.nan)
        for measure in self.ivp.system.error_measures(self.ivp, segment.frame):
            wanted = np.isnan(errors) | measure.is_additional
            for corner in self.corners if measure.is_fragile else ():
                wanted &= abs(elapsed - corner) >= NEAR * corner
            if wanted.any():
                np.fmax(errors, self._in_measure(measure, ours, theirs, elapsed), errors, where=wanted)
        if segment.reparametrised:
            # Where dt/dσ vanishes the speed is infinite, and the state is no smooth function of t.
            errors[0] = 0
            end_counts = segment.stop == 1 or segment is self.fine.segments[-1]
            errors[-1] *= end_counts
        return errors

    def _coarse_states(self, clock: Clock, times: StoredArray) -> list[tuple[Segment, StoredArray]]:
        """The coarse run's states at these times, grouped by segment.

        If the runs end alike, the last is the coarse run's end, so that the ends are compared with each
        other.
        """
        coarse, fine = self.coarse, self.fine
        pairs_ends = (
            clock.segment is fine.segments[-1] and fine.reason == coarse.reason and not fine.falls_short
        )
        located = list(self.locate(clock.origin, times))
        if pairs_ends:
            last = coarse.segments[-1]
            step = max(last.steps - 1, 0)
            theta = self.for_times.narrow([mpfr(last.stop if last.steps else 0)])
            if (final := located[-1]).segment is last:
                final.steps[-1], final.thetas[-1:] = step, theta
            else:
                located[-1] = final._replace(steps=final.steps[:-1], thetas=final.thetas[:-1])
                located.append(Points(last, np.array([step]), theta, self.for_times))
        return [(points.segment, points.states()) for points in located if len(points.steps)]

    def _in_measure(
        self,
        measure: ErrorMeasure,
        ours: tuple[Segment, StoredArray],
        theirs: list[tuple[Segment, StoredArray]],
        elapsed: FloatArray,
    ) -> FloatArray:
        """The relative differences in one measure. `ours` are the fine states, and `theirs` the coarse."""
        segment = ours[0]
        common = max(source.arithmetic for source, _ in (ours, *theirs))
        first, *others = (
            cast(measure(source, rows, self.bits), source.arithmetic, common)
            for source, rows in (ours, *theirs)
        )
        values = measure.magnitudes(abs(common.floats(first)))
        differences = np.abs(common.floats(added(common, first, np.concatenate(others), -1.0)))
        earlier = 0 if self.peak is None else self.peak
        sizes, self.peak = reference_sizes(values, measure.sizes, self.peak)
        if self.first_floors:
            is_rising = np.maximum(np.fmax.accumulate(values), earlier) < self.first_floors
            sizes = np.maximum(sizes, is_rising * np.array(self.first_floors))
        for end, outermost in ((0, self.fine.segments[0]), (len(values) - 1, self.fine.segments[-1])):
            if segment is not outermost:
                self._excuse_zeros(segment, end, values[end], elapsed, differences)
        if self.ivp.system.may_jump:
            bits = (FLOAT64 if self.ivp.system.floats_only else segment.arithmetic).bits
            for k in np.flatnonzero((differences / sizes).max(axis=1) > self.goal).tolist():
                differences[k] = np.maximum(
                    differences[k] - _blur(self.coarse, _time_of(segment, k), bits), 0
                )
        return (differences / sizes).max(axis=1)

    def _excuse_zeros(
        self, segment: Segment, end: int, values: FloatArray, elapsed: FloatArray, differences: FloatArray
    ) -> None:
        """Clear the differences of components that vanish at a switch, at the points within `goal` of it.

        Such a component reaches or leaves zero at another instant in each run. `end` is the switch's point.
        """
        is_zero = values <= (0 if self.peak is None else self.goal * self.peak)
        if is_zero.any():
            switch = _time_of(segment, end)
            for k in np.flatnonzero(abs(elapsed - elapsed[end]) <= (self.goal + 1e-14) * elapsed).tolist():
                t = _time_of(segment, k)
                if abs(t - switch) <= self.goal * abs(t - self.t0):
                    differences[k, is_zero] = 0


def _check_points(segment: Segment, arithmetic: Arithmetic) -> Points:
    """The ends and the middles of a segment's steps."""
    steps, thetas = _ends_and_middles(segment.steps)
    thetas = arithmetic.converted(thetas)
    if segment.stop != 1:
        thetas[-2:] = arithmetic.narrow([segment.stop / 2, segment.stop])
    return Points(segment, steps, thetas, arithmetic)


@functools.lru_cache(maxsize=64)
def _ends_and_middles(count: int) -> tuple[IntArray, FloatArray]:
    halves = np.arange(2 * count + 1)
    steps = np.minimum(halves // 2, max(count - 1, 0))
    return steps, halves / 2 - steps


def _blur(solution: DenseSolution, t: mpfr, bits: int) -> FloatArray:
    """How far the state moves while the time is too near to t for a field with these bits to place a jump."""
    margin = abs(t) * mpfr(2) ** (3 - bits)
    (_, before), (_, after) = solution.at([t - margin, t + margin])
    return abs(to_float(after - before))


def reference_sizes(
    values: FloatArray, scale: ErrorScale, peak: FloatArray | None
) -> tuple[FloatArray, FloatArray | None]:
    """The size that each error is relative to, by `ErrorScale`, and the updated peaks.

    `values` are the magnitudes, one row a point. At a local minimum, as near a zero, the size is the largest
    over the adjacent steps.
    """
    settings, sizes = np.empty((4, values.shape[1])), np.empty(values.shape)
    settings[0], settings[1], settings[2], settings[3] = (
        scale.floor,
        scale.leads,
        scale.follows,
        0 if peak is None else peak,
    )
    compiled(_set_sizes, FLOAT64)(np.ascontiguousarray(values), settings, float(scale.memory), sizes)
    return sizes, settings[3] if scale.memory else peak


@jitable
def _fmax(a: float, b: float) -> float:
    """The larger, or the one that is not NaN."""
    return a if a > b or b != b else b


def _set_sizes(values: FloatArray, settings: FloatArray, memory: float, sizes: FloatArray) -> None:
    """Fill `sizes`. The rows of `settings` are the floor, leads, follows and peaks. It updates the last."""
    last, n = len(values) - 1, values.shape[1]
    for k in range(last + 1):
        lead = 0.0
        for i in range(n):
            before = _fmax(values[max(k - 2, 0), i], values[max(k - 1, 0), i])
            after = _fmax(values[min(k + 1, last), i], values[min(k + 2, last), i])
            is_dip = values[k, i] <= before and values[k, i] <= after
            sizes[k, i] = _fmax(before, after) if is_dip else values[k, i]
            lead = _fmax(lead, settings[1, i] * sizes[k, i])
            settings[3, i] = _fmax(settings[3, i], values[k, i])
        for i in range(n):
            least = _fmax(
                _fmax(settings[0, i], 1e-305), _fmax(settings[2, i] * lead, memory * settings[3, i])
            )
            sizes[k, i] = _fmax(sizes[k, i], least)
