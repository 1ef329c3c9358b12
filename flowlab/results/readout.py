"""What a user reads from a run: its arrays, its end and its events."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.flows.systems.flow import Frame
from flowlab.models import atlas
from flowlab.models.points import Location, Point
from flowlab.numbers.checks import exact
from flowlab.numbers.decimal_floats import DecimalFloats, plain_floats
from flowlab.numbers.exact import Reals
from flowlab.numbers.multiprecision import to_float, to_mpmath
from flowlab.numbers.types import BoolArray, Exact, ExactArray, FloatArray, NumberArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.record import Column, Record, read_only
from flowlab.solver.ends import Reason
from flowlab_charts.chart import AtlasChart, Chart

if TYPE_CHECKING:
    from mpmath import mpf


@dataclass(frozen=True, eq=False)
class End:
    """How a run ended.

    Attributes
    ----------
    reason : Reason
        Why it ended. It is equal to a string such as "reached".
    t : float
        The time of the end. In `run.exact` it is an mpmath number.
    point : Point or ndarray
        A flow's point, in a chart that is regular there, or an equation's state. If the point of the end is
        not known, this is the last row.
    message : str
        What happened, and what to try.
    exponent : float or None
        At a "blow_up", the fastest coordinate goes as |t* − t| to this power.
    """

    reason: Reason
    t: float | mpf
    # A `Point` or an array, as the call decides. A union would make each user narrow it.
    point: Any
    message: str
    exponent: float | None


@dataclass(frozen=True, eq=False)
class Occurrence:
    """One firing of an event.

    Attributes
    ----------
    index : int
        The event's place in the list that was given.
    t : float
        When it fired. In `run.exact` it is an mpmath number.
    point : Point or ndarray
        A flow's point, or an equation's state, at that time.
    direction : int
        1 if the event's function rose through zero, and -1 if it fell.
    """

    index: int
    t: float | mpf
    point: Any
    direction: int


@dataclass(frozen=True, eq=False)
class Passage:
    """An end that the run was continued through, with `through=True`.

    Attributes
    ----------
    reason : Reason
        The kind of end.
    t : float
        When it was passed. In `run.exact` it is an mpmath number.
    point : Point
        Where it was passed, in a chart that is regular there.
    """

    reason: Reason
    t: float | mpf
    point: Point


class _PointOfRun(Point):
    """A point that resolves a user's chart as its run does, from the run's file if the maps are absent."""

    def __init__(self, location: Location, record: FlowRecord, t: mpfr) -> None:
        super().__init__(location)
        self._record, self._t = record, t

    def _target(self, chart: str | Chart) -> AtlasChart:
        return self._record.chart(chart)

    def in_chart(self, chart: str | Chart = "weights", digits: int | None = None) -> NumberArray:
        if not (self._record.between and atlas.is_cut_off(self._location.chart, self._target(chart))):
            return super().in_chart(chart, digits)
        values = Readout(self._record).at(self._t, chart)
        return to_float(values) if digits is None else values


class Readout:
    """A run's numbers as mpmath's, with all their digits. `Trajectory` gives the same names as float64."""

    _gives_floats = False

    def __init__(self, record: Record, refined: Callable[[int], Record] | None = None) -> None:
        """`refined(digits)` runs the same problem with other digits, and returns its record."""
        self._record, self._solution, self._refined = record, record.solution, refined
        self._columns: dict[Column, NumberArray] = {}

    def __repr__(self) -> str:
        t, bits = float(self._solution.t), self._record.bits
        return f"<The numbers of a run to t = {t:.10g}, as mpmath's with {bits} bits>"

    def _out(self, values: Exact | ExactArray) -> mpf | NumberArray:
        """Convert gmpy2's numbers to those that the user gets."""
        return to_mpmath(values, self._record.bits)

    def _column(self, column: Column) -> NumberArray:
        if column not in self._columns:
            with progress.if_slow("reading the run"):
                self._columns[column] = read_only(self._out(self._record.values(column)))
        return self._columns[column]

    @property
    def t(self) -> NumberArray:
        """The time of each row, with shape (rows,). The rows are at the steps, or at `t_eval`."""
        return self._column("t")

    @property
    def y(self) -> NumberArray:
        """The state at each time of `t`, with shape (rows, n). For a flow it is the weights."""
        return self._column(self._record.chart(None))

    def in_chart(self, chart: str | Chart | None = None) -> NumberArray:
        """The rows of a flow's run in a chart.

        Parameters
        ----------
        chart : str or Chart, optional
            By default the weights. A run of `solve` takes none, and gives its state.

        Returns
        -------
        ndarray, shape (rows, n)
            A new array with the coordinates at each time of `t`, and NaN where the chart does not reach.

        Raises
        ------
        InputError
            If the model has no such chart.

        Examples
        --------
        The first coordinate of the chart "overlap" is u = w2 − w1.

        >>> run = fl.integrate(fl.Perceptron("pos"), "plain", [1, 1.25, 3, 4], 1)
        >>> round(float(run.in_chart("overlap")[0, 0]), 10)
        0.25
        """
        return self._column(self._record.chart(chart)).copy()

    @progress.if_slow("interpolating the run")
    def at(self, t: Reals, chart: str | Chart | None = None) -> NumberArray:
        """The state at any times within the run, from the polynomials of its steps.

        Parameters
        ----------
        t : number or array_like
            The times, in any order. A float means the decimal that it prints as.
        chart : str or Chart, optional
            For a flow, the coordinates to give. By default the weights.

        Returns
        -------
        ndarray, shape (..., n)
            The state at each time. The leading axes are those of `t`.

        Raises
        ------
        InputError
            If a time lies outside the run.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> run.at([np.log(2), np.log(2.5)]).round(8).tolist()
        [[0.5], [0.4]]
        """
        given, target = _as_array(t), self._record.chart(chart)
        with self._solution.precision():
            first, last = self._record.span()
            if (floats := self._floats_at(t, target, first, last)) is not None:
                return floats.reshape(*given.shape, -1)
            rows = self._record.at(self._within(given))
            table = self._record.in_chart(target, rows)
            return self._out(table.reshape(*given.shape, table.shape[-1]))

    def _within(self, given: NumberArray) -> list[mpfr]:
        """The times as exact numbers. Raises an `InputError` for one that lies outside the run."""
        (first, last), times = self._record.span(), [mpfr(exact(time, "t")) for time in given.flat]
        for time in times:
            # A time that was read back as a float may lie a rounding error outside.
            if max(first - time, time - last) > 2.0**-51 * abs(time):
                raise InputError(
                    f"t is {float(time)!r}; expected a time from {float(first)!r} to {float(last)!r}"
                )
        return [min(max(time, first), last) for time in times]

    def loss_at(self, t: Reals) -> float | mpf | NumberArray:
        """The loss at any times within the run, with the run's digits however small it is.

        Where the digits of the state do not suffice for that, the run is made again with more.

        Parameters
        ----------
        t : number or array_like
            The times, in any order.

        Returns
        -------
        float or ndarray
            The loss at each time, in the shape of `t`.

        Raises
        ------
        InputError
            If a time lies outside the run.
        AccuracyError
            If no run that can be made resolves the loss.

        Examples
        --------
        The plain flow of L = x²/2 from x = 1 has L = exp(−2t)/2.

        >>> run = fl.integrate(fl.Model(loss=lambda x: x[0] ** 2 / 2), "plain", [1], 1)
        >>> round(float(run.loss_at(np.log(2))), 8)
        0.125
        """
        from flowlab.results.reading.small_losses import checked_losses

        given, record = _as_array(t), flow_record_of(self)
        with self._solution.precision():
            times = self._within(given)
        assert self._refined is not None
        found = checked_losses(record, times, self._refined) if times else np.empty(0, dtype=object)
        return np.asarray(self._out(found)).reshape(given.shape)[()]

    def _floats_at(self, t: Reals, chart: AtlasChart | None, first: mpfr, last: mpfr) -> FloatArray | None:
        """`at` on arrays of floats, which is quick. None if the times or the results are not floats."""
        if not self._gives_floats or (floats := plain_floats(t)) is None:
            return None
        if not float(first) <= floats.min() <= floats.max() <= float(last):
            return None
        return self._record.floats_at(chart, DecimalFloats(floats.ravel(), mpq(first), mpq(last)))

    def _of_flow(self, column: Column) -> NumberArray:
        """A column that only a flow has. For an equation it raises an `AttributeError`."""
        flow_record_of(self)
        return self._column(column)

    @property
    def loss(self) -> NumberArray:
        """A flow's loss at each time of `t`, with shape (rows,)."""
        return self._of_flow("loss")

    @property
    def excess_loss(self) -> NumberArray:
        """The loss less the plateau's, with shape (rows,). It is NaN if there is no plateau."""
        return self._of_flow("excess_loss")

    @property
    def is_network(self) -> BoolArray:
        """Which rows are real networks. After `through=True`, some may not be."""
        return ~np.isnan(self._record.floats(flow_record_of(self).chart("weights"))[:, 0])

    def _point(self, frame: Frame | None, t: mpfr, y: ExactArray) -> Any:
        """A state as the user gets it: a `Point` of a flow, or an array for an equation."""
        with self._solution.precision():
            if isinstance(self._record, FlowRecord):
                assert frame is not None
                return self._placed(self._record.location(frame, y), t)
            return read_only(self._out(y))

    def _placed(self, location: Location, t: mpfr) -> Point:
        """The `Point` at a location, which the run passes at the time t."""
        record = flow_record_of(self)
        return (
            _PointOfRun(location, record, t)
            if atlas.user_charts(*record.problem.given_charts)
            else Point(location)
        )

    @functools.cached_property
    def end(self) -> End:
        """How the run ended: its `reason`, `t`, `point` and `message`, and a singularity's `exponent`."""
        record, solution = self._record, self._solution
        assert solution.ending is not None
        with solution.precision():
            point = self._point(*record.end())
        return End(solution.reason, self._out(solution.t), point, record.message, solution.ending.exponent)

    @property
    def events(self) -> list[Occurrence]:
        """Each firing of an event, in the order of time, with its `index`, `t`, `point` and `direction`."""
        return list(self._events)

    @functools.cached_property
    def _events(self) -> list[Occurrence]:
        events = (event for event in self._solution.events if isinstance(event.name, int))
        return [
            Occurrence(
                int(event.name),
                self._out(event.t),
                self._point(event.frame, event.t, event.y),
                event.direction,
            )
            for event in events
        ]

    @property
    def passages(self) -> list[Passage]:
        """The ends that the run was continued through, each with its `reason`, `t` and `point`."""
        events = (
            event
            for event in self._solution.events
            if isinstance(event.name, str) and event.t != self._solution.t
        )
        return [
            Passage(Reason(str(event.name)), self._out(event.t), self._point(event.frame, event.t, event.y))
            for event in events
        ]


def _as_array(t: Reals) -> NumberArray:
    return t if isinstance(t, np.ndarray) else np.array(t, dtype=object)


def record_of(run: Readout) -> Record:
    return run._record


def flow_record_of(run: Readout) -> FlowRecord:
    """The record of a flow's run. For an equation it raises an `AttributeError`, which suits `hasattr`."""
    if not isinstance(record := record_of(run), FlowRecord):
        raise AttributeError("this run came from fl.solve, so it has no model, flow or loss; see run.y")
    return record
