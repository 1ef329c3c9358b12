"""What a user reads from a run: its arrays, its end and its events."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.models import atlas
from flowlab.models.points import Location, Point
from flowlab.numbers.checks import exact
from flowlab.numbers.decimal_floats import DecimalFloats, plain_floats
from flowlab.numbers.exact import Reals
from flowlab.numbers.multiprecision import to_float, to_mpmath
from flowlab.results.flow_record import FlowRecord
from flowlab.results.record import Column, Record, read_only
from flowlab.solver.ends import Reason
from flowlab_charts.chart import AtlasChart, Chart


@dataclass(frozen=True, eq=False)
class End:
    """How a run ended. `point` is in a chart that is regular there, or is the last row if none is known.

    At a `blow_up`, the fastest coordinate goes as |t* − t| to the power `exponent`.
    """

    reason: Reason
    t: Any
    point: Any
    message: str
    exponent: float | None


@dataclass(frozen=True, eq=False)
class Occurrence:
    """One firing of the event that has this `index` in the list given. `direction` is 1 for a rise."""

    index: int
    t: Any
    point: Any
    direction: int


@dataclass(frozen=True, eq=False)
class Passage:
    """An end that the run was continued through."""

    reason: Reason
    t: Any
    point: Any


class _PointOfRun(Point):
    """It takes a user's chart as the run did, and from the run's file if the chart's maps are absent."""

    def __init__(self, location: Location, record: FlowRecord, t: mpfr) -> None:
        super().__init__(location)
        self._record, self._t = record, t

    def _target(self, chart: str | Chart) -> AtlasChart:
        return self._record.chart(chart)

    def in_chart(self, chart: str | Chart = "weights", digits: int | None = None) -> np.ndarray:
        if not (self._record.between and atlas.is_cut_off(self._location.chart, self._target(chart))):
            return super().in_chart(chart, digits)
        values = Readout(self._record).at(self._t, chart)
        return to_float(values) if digits is None else values


class Readout:
    """A run's numbers as mpmath's, with all their digits. `Trajectory` gives the same names as float64."""

    _gives_floats = False

    def __init__(self, record: Record, refined: Callable[[int], Any] | None = None) -> None:
        """`refined` gives the record of the same problem with other digits."""
        self._record, self._solution, self._refined = record, record.solution, refined
        self._columns: dict[Column, np.ndarray] = {}

    def __repr__(self) -> str:
        t, bits = float(self._solution.t), self._record.bits
        return f"<The numbers of a run to t = {t:.10g}, as mpmath's with {bits} bits>"

    def _out(self, values: Any) -> Any:
        return to_mpmath(values, self._record.bits)

    def _column(self, column: Column) -> np.ndarray:
        if column not in self._columns:
            self._columns[column] = read_only(self._out(self._record.values(column)))
        return self._columns[column]

    @property
    def t(self) -> np.ndarray:
        return self._column("t")

    @property
    def y(self) -> np.ndarray:
        """The state, one row a time. For a flow it is the weights."""
        return self._column(self._record.chart(None))

    def in_chart(self, chart: str | Chart | None = None) -> np.ndarray:
        """One row a time, with NaN where the chart does not reach."""
        return self._column(self._record.chart(chart)).copy()

    def at(self, t: Reals, chart: str | Chart | None = None) -> np.ndarray:
        """The state at any time or times within the run, by default in the weights."""
        given, target = (
            t if isinstance(t, np.ndarray) else np.array(t, dtype=object),
            self._record.chart(chart),
        )
        with self._solution.precision():
            first, last = self._record.span()
            if (floats := self._floats_at(t, target, first, last)) is not None:
                return floats.reshape(*given.shape, -1)
            rows = self._record.at(self._within(given))
            table = self._record.in_chart(target, rows)
            return self._out(table.reshape(*given.shape, table.shape[-1]))

    def _within(self, given: np.ndarray) -> list[mpfr]:
        (first, last), times = self._record.span(), [mpfr(exact(time, "t")) for time in given.flat]
        for time in times:
            # A time that was read back as a float may lie a rounding error outside.
            if max(first - time, time - last) > 2.0**-51 * abs(time):
                raise InputError(
                    f"t is {float(time)!r}; expected a time from {float(first)!r} to {float(last)!r}"
                )
        return [min(max(time, first), last) for time in times]

    def loss_at(self, t: Reals) -> Any:
        """The loss at a time or times within the run, with the run's digits however small it is.

        t: a number, or an array of them.

        Where the digits of the state do not suffice for that, the run is made again with more.
        """
        from flowlab.results.reading.small_losses import checked_losses

        given, record = t if isinstance(t, np.ndarray) else np.array(t, dtype=object), flow_record_of(self)
        with self._solution.precision():
            times = self._within(given)
        assert self._refined is not None
        found = checked_losses(record, times, self._refined) if times else np.empty(0, dtype=object)
        return np.asarray(self._out(found)).reshape(given.shape)[()]

    def _floats_at(self, t: Any, chart: AtlasChart | None, first: mpfr, last: mpfr) -> np.ndarray | None:
        """The quick way, for floats in and floats out."""
        if not self._gives_floats or (floats := plain_floats(t)) is None:
            return None
        if not float(first) <= floats.min() <= floats.max() <= float(last):
            return None
        return self._record.floats_at(chart, DecimalFloats(floats.ravel(), mpq(first), mpq(last)))

    def _of_flow(self, column: Column) -> np.ndarray:
        flow_record_of(self)
        return self._column(column)

    @property
    def loss(self) -> np.ndarray:
        return self._of_flow("loss")

    @property
    def excess_loss(self) -> np.ndarray:
        """The loss less the plateau's. It is NaN if there is no plateau."""
        return self._of_flow("excess_loss")

    @property
    def is_network(self) -> np.ndarray:
        """Which rows are real networks. After `through=True`, some may not be."""
        return ~np.isnan(self._record.floats(flow_record_of(self).chart("weights"))[:, 0])

    def _point(self, frame: Any, t: mpfr, y: np.ndarray) -> Any:
        with self._solution.precision():
            if isinstance(self._record, FlowRecord):
                return self._placed(self._record.location(frame, y), t)
            return read_only(self._out(y))

    def _placed(self, location: Location, t: mpfr) -> Point:
        record = flow_record_of(self)
        return (
            _PointOfRun(location, record, t)
            if atlas.user_charts(*record.problem.given_charts)
            else Point(location)
        )

    @functools.cached_property
    def end(self) -> End:
        record, solution = self._record, self._solution
        assert solution.ending is not None
        with solution.precision():
            point = self._point(*record.end())
        return End(solution.reason, self._out(solution.t), point, record.message, solution.ending.exponent)

    @property
    def events(self) -> list[Occurrence]:
        """Each firing of an event, in the order of time."""
        return list(self._events)

    @functools.cached_property
    def _events(self) -> list[Occurrence]:
        events = (event for event in self._solution.events if isinstance(event.name, int))
        return [
            Occurrence(int(m.name), self._out(m.t), self._point(m.frame, m.t, m.y), m.direction)
            for m in events
        ]

    @property
    def passages(self) -> list[Passage]:
        events = (m for m in self._solution.events if isinstance(m.name, str) and m.t != self._solution.t)
        return [Passage(Reason(str(m.name)), self._out(m.t), self._point(m.frame, m.t, m.y)) for m in events]


def record_of(run: Readout) -> Record:
    return run._record


def flow_record_of(run: Readout) -> FlowRecord:
    if not isinstance(record := record_of(run), FlowRecord):
        raise AttributeError("this run came from fl.solve, so it has no model, flow or loss; see run.y")
    return record
