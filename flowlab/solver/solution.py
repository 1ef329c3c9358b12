"""The result of one run: its steps, with their polynomials, and the events that it located."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.multiprecision import MASTER_BITS, precision, vector
from flowlab.numbers.types import ExactArray, FloatArray, Number, StoredArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.interpolation import set_basis
from flowlab.solver.roots import refine


@dataclass(frozen=True)
class Work:
    """The cost of a run. For a checked run, it is the sum over all the runs of the check."""

    steps: int = 0
    rejected: int = 0
    calls: int = 0
    jacobians: int = 0
    factorisations: int = 0

    def __add__(self, other: Work) -> Work:
        return Work(*map(operator.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class LocatedEvent:
    """A zero of an event function, with the coordinates there. `direction` is its sign afterwards."""

    name: int | str
    t: mpfr
    frame: Any
    y: ExactArray
    direction: int


@dataclass(eq=False)
class Segment:
    """Consecutive steps in one frame and one arithmetic. Its methods work at the current precision.

    On step k the state is y[k] + θ Σ coefficients[k, :, j] Tⱼ(2θ − 1), for θ from 0 to 1, and the time
    runs from t0 + direction · sigma[k] to the next. If `reparametrised`, the time is the last variable.
    """

    frame: Any
    origin: ExactArray | None
    reparametrised: bool
    arithmetic: Arithmetic
    t0: mpfr
    direction: int
    sigma: StoredArray
    y: StoredArray
    coefficients: StoredArray
    # The fraction of the last step that belongs to the solution. It is below 1 if an event ended the step.
    stop: Number = 1

    @property
    def steps(self) -> int:
        return len(self.coefficients)

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.y.shape[1] - self.reparametrised

    def clock(self) -> FloatArray:
        """σ at the ends of the steps, or the time if that is a variable, in floats."""
        return self.arithmetic.floats(self.y[:, -1] if self.reparametrised else self.sigma)

    def top(self, step: int) -> mpfr:
        """The θ at which a step ends: `stop` for the last, and 1 for the others."""
        return mpfr(self.stop if step == self.steps - 1 else 1)

    def curve(self, step: int) -> Callable[[Number], list[mpfr]]:
        """The function from θ to the time and the state on a step, as a mode's functions take them."""
        unpack = self.arithmetic.unpack
        first, last = unpack(self.y[step : step + 2]).tolist()
        start, end = unpack(self.sigma[step : step + 2])
        t, h = self.t0 + self.direction * start, self.direction * (end - start)
        unpacked: list[ExactArray] = []

        def point(theta: Number) -> list[mpfr]:
            if theta == 0 or theta == 1:
                return [t + h * theta, *(last if theta else first)]
            if not unpacked:
                stored = self.coefficients[step]
                terms = max(self.arithmetic.is_nonzero(stored).nonzero()[1], default=0) + 1
                unpacked.append(unpack(stored[:, :terms]))
            basis = [theta] * unpacked[0].shape[1]
            set_basis(theta, basis)
            return [t + h * theta, *(unpacked[0] @ basis + first)]

        return point

    def split(self, point: Sequence[mpfr]) -> tuple[mpfr, ExactArray]:
        """The time and the coordinates at a point of a curve."""
        t, state = (point[-1], point[1:-1]) if self.reparametrised else (point[0], point[1:])
        return t, vector(state) if self.origin is None else vector(state) + self.origin

    def row(self, index: int) -> tuple[mpfr, ExactArray]:
        """The time and the coordinates where a step starts. The row after the last step ends the segment."""
        if index == self.steps and self.stop != 1:
            return self.split(self.curve(index - 1)(self.stop))
        (sigma,) = self.arithmetic.unpack(self.sigma[index : index + 1])
        return self.split([self.t0 + self.direction * sigma, *self.arithmetic.unpack(self.y[index])])

    def time(self, step: int, theta: Number) -> mpfr:
        """The time at the fraction θ of a step."""
        if self.reparametrised:
            return self.curve(step)(theta)[-1]
        start, end = self.arithmetic.unpack(self.sigma[step : step + 2])
        return self.t0 + self.direction * start + self.direction * (end - start) * theta

    def row_time(self, index: int) -> mpfr:
        """The time of a row, without computing its coordinates."""
        if index == self.steps and self.stop != 1:
            return self.time(index - 1, self.stop)
        if self.reparametrised:
            return self.arithmetic.unpack(self.y[index, -1:])[0]
        return self.t0 + self.direction * self.arithmetic.unpack(self.sigma[index : index + 1])[0]

    @functools.cached_property
    def starts(self) -> list[mpfr]:
        """When each step starts, multiplied by the direction so that the list ascends."""
        if self.reparametrised:
            return list(self.direction * self.arithmetic.unpack(self.y[:-1, -1]))
        return list(self.direction * self.t0 + self.arithmetic.unpack(self.sigma[:-1]))

    def locate(self, t: mpfr) -> int:
        """The index of the step that holds the time t."""
        return max(bisect.bisect_right(self.starts, self.direction * t) - 1, 0)

    def fraction(self, step: int, curve: Callable[[Number], list[mpfr]], t: mpfr) -> mpfr:
        """The θ at which a step reaches the time t."""
        if not self.reparametrised:
            return (t - curve(0)[0]) / (curve(1)[0] - curve(0)[0])
        top = self.top(step)
        if (t - curve(top)[-1]) * self.direction >= 0:
            return top
        return refine(lambda theta: curve(theta)[-1] - t, mpfr(0), top, self.arithmetic.bits + 16)

    def detached(self) -> Segment:
        """Replace the views of the stepper's buffer by copies, and return this segment."""
        self.sigma, self.y, self.coefficients = self.sigma.copy(), self.y.copy(), self.coefficients.copy()
        return self

    def first(self, steps: int) -> Segment:
        """A segment of the first `steps` steps, which shares these arrays."""
        rows = slice(steps + 1)
        return dataclasses.replace(
            self, sigma=self.sigma[rows], y=self.y[rows], coefficients=self.coefficients[:steps], stop=1
        )


@dataclass(eq=False)
class DenseSolution:
    """The segments and the events of a run. A row is the start of a step, or the end of the last."""

    segments: list[Segment] = field(default_factory=list)
    events: list[LocatedEvent] = field(default_factory=list)
    work: Work = field(default_factory=Work)
    # The widest arithmetic in which the field was computed.
    field_arithmetic: Arithmetic | None = None
    # Until the run is over, the ending is None and `t` is how far it has come.
    ending: Ending | None = None
    t: mpfr = None
    # The point of an end that lies beyond the last row, if it is known.
    end_point: LocatedEvent | None = None

    def precision(self) -> AbstractContextManager[object]:
        """A gmpy2 context in which nothing that is stored loses a digit."""
        return precision(max([MASTER_BITS, *(segment.arithmetic.bits + 64 for segment in self.segments)]))

    @property
    def reason(self) -> Reason:
        """Why the run ended. An unfinished run counts as having reached its limit on work."""
        return Reason.WORK_LIMIT if self.ending is None else self.ending.reason

    @property
    def falls_short(self) -> bool:
        """Whether the run stopped at a point that depends on its steps, and not on the problem alone."""
        return self.reason in (Reason.WORK_LIMIT, Reason.NOT_FINITE) or bool(
            self.ending and self.ending.is_beyond
        )

    def spans(self) -> list[range]:
        """The indices of the rows that each segment gives. All but the last leave their end to the next.

        Where a reparametrised time stands still, the state goes as its square root, so a row there would
        have half its digits. It is left out.
        """
        spans, follows_event = [], False
        for segment in self.segments:
            first = 1 if segment.reparametrised and follows_event and segment.steps > 0 else 0
            spans.append(range(first, segment.steps + 1 if segment is self.segments[-1] else segment.steps))
            follows_event = segment.stop != 1
        return spans

    def peaks(self, first: int = 0) -> FloatArray:
        """The largest magnitude of each variable from segment `first` on. All must have the same ones."""
        return np.max([abs(x.arithmetic.floats(x.y)).max(axis=0) for x in self.segments[first:]], axis=0)

    def counts(self) -> list[int]:
        """The number of rows that each segment gives."""
        return [len(span) for span in self.spans()]

    def rows(self) -> list[tuple[Segment, mpfr, ExactArray]]:
        """The segment, the time and the coordinates of each row."""
        pairs = zip(self.segments, self.spans(), strict=True)
        return [(segment, *segment.row(index)) for segment, span in pairs for index in span]

    def rows_at(self, places: Sequence[int]) -> list[tuple[Segment, mpfr, ExactArray]]:
        """The entries of `rows` at these indices, without computing the others."""
        spans = self.spans()
        firsts, found = [0, *itertools.accumulate(map(len, spans))], []
        for place in places:
            k = bisect.bisect_right(firsts, place) - 1
            found.append((self.segments[k], *self.segments[k].row(spans[k][place - firsts[k]])))
        return found

    def last(self) -> tuple[Segment, mpfr, ExactArray]:
        """The segment, the time and the coordinates of the last row."""
        segment = self.segments[-1]
        return segment, *segment.row(segment.steps)

    def at(self, times: Sequence[mpfr]) -> list[tuple[Segment, ExactArray]]:
        """The segment and the coordinates at each time."""
        direction = self.segments[0].direction
        start_of = functools.cache(lambda segment: direction * segment.row_time(0))
        curve_of = functools.lru_cache(maxsize=4)(Segment.curve)
        found = []
        for t in times:
            segment = self.segments[
                max(bisect.bisect_right(self.segments, direction * t, key=start_of) - 1, 0)
            ]
            if segment.steps == 0:
                found.append((segment, segment.row(0)[1]))
                continue
            step = segment.locate(t)
            curve = curve_of(segment, step)
            found.append((segment, segment.split(curve(segment.fraction(step, curve, t)))[1]))
        return found

    def append(self, segment: Segment) -> None:
        """Add a segment. One without steps is kept only while there is no other."""
        if self.segments and not self.segments[0].steps:
            self.segments.clear()
        if segment.steps or not self.segments:
            self.segments.append(segment)

    def without_last_step(self) -> DenseSolution:
        """An unfinished solution that ends one step earlier, with the events up to there."""
        shorter = self.segments[-1].first(self.segments[-1].steps - 1)
        t = shorter.row(shorter.steps)[0]
        events = [event for event in self.events if (event.t - t) * shorter.direction <= 0]
        return DenseSolution([*self.segments[:-1], shorter], events, self.work, self.field_arithmetic, t=t)

    def trim(self, t: mpfr) -> None:
        """Drop the rows after the time t."""
        direction = self.segments[0].direction
        while len(self.segments) > 1 and (self.segments[-1].row_time(0) - t) * direction >= 0:
            self.segments.pop()
        segment, end, _ = self.last()
        if (end - t) * direction > 0:
            self.segments[-1] = segment.first(segment.locate(t))
