"""How far the states of two runs differ, relative to their sizes, at each step and in the middle of each."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.compiled import compiled
from flowlab.codegen.jit import jitable
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import to_float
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
    """The times at which a run was compared, each worked out when it is asked for."""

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
    step, is_middle = divmod(point, 2)
    return segment.time(step, segment.top(step) / 2) if is_middle else segment.row_time(step)


def state_errors(
    ivp: InitialValueProblem,
    coarse: DenseSolution,
    fine: DenseSolution,
    goal: float = 0.0,
    first_floors: Floors = None,
) -> tuple[CheckTimes, np.ndarray]:
    """The difference of the states at each step of `fine`, and in the middle of each.

    `first_floors` are as in `Tolerance`.
    """
    if ivp.system.floats_only and 0 < goal < 2.0 ** (_SPARE_BITS - FLOAT64.bits):
        coarse, fine = _in_pairs(coarse), _in_pairs(fine)
    with np.errstate(all="ignore"):
        comparison = _Comparison(ivp, coarse, fine, goal, first_floors)
        errors = np.concatenate([comparison.errors(segment) for segment in fine.segments])
    errors[np.isnan(errors)] = np.inf
    return CheckTimes(fine.segments), errors


def _in_pairs(solution: DenseSolution) -> DenseSolution:
    """The same steps in double-double, for a goal that leaves float64 no bits to spare."""

    def widened(segment: Segment) -> Segment:
        names = "sigma", "y", "coefficients"
        arrays: Any = {
            name: cast(getattr(segment, name), segment.arithmetic, DOUBLE_DOUBLE) for name in names
        }
        return dataclasses.replace(segment, arithmetic=DOUBLE_DOUBLE, **arrays)

    return dataclasses.replace(solution, segments=[*map(widened, solution.segments)])


def _arithmetic_for_times(segments: list[Segment], bits: float) -> Arithmetic:
    """One that gives the fraction of any step to `bits`, though it counts from the start of the segment."""
    least = max(DOUBLE_DOUBLE, *(segment.arithmetic for segment in segments))
    if bits - math.log2(_SHORTEST) <= least.bits:
        return least
    clocks = (segment.clock() for segment in segments)
    shortest = min(np.fmin.reduce(np.diff(clock) / abs(clock[1:]), initial=1) for clock in clocks)
    return max(least, Arithmetic.holding(bits - math.log2(max(shortest, _SHORTEST))))


class _Comparison:
    """It takes the segments of the fine run in order, since the sizes depend on the peaks so far."""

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
        self.peak: np.ndarray | None = None

    def errors(self, segment: Segment) -> np.ndarray:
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
            errors[-1] *= segment.stop == 1 or segment is self.fine.segments[-1]
        return errors

    def _coarse_states(self, clock: Clock, times: np.ndarray) -> list[tuple[Segment, np.ndarray]]:
        """At these times, by segment. If the runs end alike, their ends are compared with each other."""
        coarse, fine = self.coarse, self.fine
        pairs_ends = (
            clock.segment is fine.segments[-1] and fine.reason == coarse.reason and not fine.falls_short
        )
        located = list(self.locate(clock.origin, times))
        if pairs_ends:
            last = coarse.segments[-1]
            step, theta = (
                max(last.steps - 1, 0),
                self.for_times.narrow([mpfr(last.stop if last.steps else 0)]),
            )
            if (final := located[-1]).segment is last:
                final.steps[-1], final.thetas[-1:] = step, theta
            else:
                located[-1] = final._replace(steps=final.steps[:-1], thetas=final.thetas[:-1])
                located.append(Points(last, np.array([step]), theta, self.for_times))
        return [(points.segment, points.states()) for points in located if len(points.steps)]

    def _in_measure(
        self,
        measure: ErrorMeasure,
        ours: tuple[Segment, np.ndarray],
        theirs: list[tuple[Segment, np.ndarray]],
        elapsed: np.ndarray,
    ) -> np.ndarray:
        segment = ours[0]
        common = max(own.arithmetic for own, _ in (ours, *theirs))
        first, *others = (
            cast(measure(own, rows, self.bits), own.arithmetic, common) for own, rows in (ours, *theirs)
        )
        values = measure.magnitudes(abs(common.floats(first)))
        differences = abs(common.floats(added(common, first, np.concatenate(others), -1.0)))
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
        self, segment: Segment, end: int, values: np.ndarray, elapsed: np.ndarray, differences: np.ndarray
    ) -> None:
        """A component that reaches or leaves zero at a switch does so at another instant in each run."""
        is_zero = values <= (0 if self.peak is None else self.goal * self.peak)
        if is_zero.any():
            switch = _time_of(segment, end)
            for k in np.flatnonzero(abs(elapsed - elapsed[end]) <= (self.goal + 1e-14) * elapsed).tolist():
                t = _time_of(segment, k)
                if abs(t - switch) <= self.goal * abs(t - self.t0):
                    differences[k, is_zero] = 0


def _check_points(segment: Segment, arithmetic: Arithmetic) -> Points:
    steps, thetas = _ends_and_middles(segment.steps)
    thetas = arithmetic.converted(thetas)
    if segment.stop != 1:
        thetas[-2:] = arithmetic.narrow([segment.stop / 2, segment.stop])
    return Points(segment, steps, thetas, arithmetic)


@functools.lru_cache(maxsize=64)
def _ends_and_middles(count: int) -> tuple[np.ndarray, np.ndarray]:
    halves = np.arange(2 * count + 1)
    steps = np.minimum(halves // 2, max(count - 1, 0))
    return steps, halves / 2 - steps


def _blur(solution: DenseSolution, t: mpfr, bits: int) -> np.ndarray:
    """How far the state moves while the time is too near to t for a field with these bits to place a jump."""
    margin = abs(t) * mpfr(2) ** (3 - bits)
    (_, before), (_, after) = solution.at([t - margin, t + margin])
    return abs(to_float(after - before))


def reference_sizes(
    values: np.ndarray, rule: ErrorScale, peak: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """What each coordinate's error is relative to. Near a zero it is the size over the adjacent steps."""
    table, sizes = np.empty((4, values.shape[1])), np.empty(values.shape)
    table[0], table[1], table[2], table[3] = rule.floor, rule.leads, rule.follows, 0 if peak is None else peak
    compiled(_set_sizes, FLOAT64)(np.ascontiguousarray(values), table, float(rule.memory), sizes)
    return sizes, table[3] if rule.memory else peak


@jitable
def _fmax(a: float, b: float) -> float:
    """The larger, or the one that is not NaN."""
    return a if a > b or b != b else b


def _set_sizes(values: np.ndarray, table: np.ndarray, memory: float, sizes: np.ndarray) -> None:
    """The rows of `table` are `ErrorScale`'s floor, leads and follows, and the peaks, which it updates."""
    last, n = len(values) - 1, values.shape[1]
    for k in range(last + 1):
        lead = 0.0
        for i in range(n):
            before = _fmax(values[max(k - 2, 0), i], values[max(k - 1, 0), i])
            after = _fmax(values[min(k + 1, last), i], values[min(k + 2, last), i])
            is_dip = values[k, i] <= before and values[k, i] <= after
            sizes[k, i] = _fmax(before, after) if is_dip else values[k, i]
            lead = _fmax(lead, table[1, i] * sizes[k, i])
            table[3, i] = _fmax(table[3, i], values[k, i])
        for i in range(n):
            least = _fmax(_fmax(table[0, i], 1e-305), _fmax(table[2, i] * lead, memory * table[3, i]))
            sizes[k, i] = _fmax(sizes[k, i], least)
