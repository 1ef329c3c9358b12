"""What a user reads from a run: its arrays, its end and its events."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.checks import exact
from flowlab.arithmetic.multiprecision import to_float, to_mpmath
from flowlab.base.errors import InputError
from flowlab.models.points import Point
from flowlab.problems.placeholders import PlaceholderChart, given_charts, is_cut_off
from flowlab.problems.problem import FlowProblem
from flowlab.results.record import Column, Rows, named_charts, read_only
from flowlab.solver.ends import Reason
from flowlab_charts import Chart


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


class _PointOfFile(Point):
    """A point on a loaded curve, which has its coordinates even in a chart whose maps are absent."""

    def __init__(self, point: Point, curve: Readout, t: mpfr) -> None:
        vars(self).update(vars(point))
        self._curve, self._t = curve, t

    def in_chart(self, chart: str | Chart = "weights", digits: int | None = None) -> np.ndarray:
        target = self._curve._chart(chart)
        if target is None or not is_cut_off(self._chart, target):
            return super().in_chart(target or chart, digits)
        values = self._curve.at(self._t, target)
        return to_float(values) if digits is None else values


class Readout:
    """A run's numbers as mpmath's, with all their digits. `Trajectory` gives the same names as float64."""

    def __init__(self, rows: Rows) -> None:
        self._rows, self._problem, self._solution = rows, rows.problem, rows.solution
        self._columns: dict[Column, np.ndarray] = {}

    def _out(self, values: Any) -> Any:
        return to_mpmath(values, self._rows.bits)

    def _column(self, column: Column) -> np.ndarray:
        if column not in self._columns:
            self._columns[column] = read_only(self._out(self._rows.values(column)))
        return self._columns[column]

    @property
    def _flow_problem(self) -> FlowProblem:
        if not isinstance(self._problem, FlowProblem):
            raise AttributeError("this run came from fl.solve, so it has no model, flow or loss; see run.y")
        return self._problem

    def _chart(self, chart: str | Chart | None) -> Chart | None:
        if isinstance(self._problem, FlowProblem):
            chart = "weights" if chart is None else chart
            if isinstance(chart, str):
                named = named_charts(self._problem).get(chart.strip().lower())
            else:
                absent = (c for c in given_charts(self._problem) if isinstance(c, PlaceholderChart))
                named = next((c for c in absent if c.stands_for(chart)), None)
            return named or self._problem.chart_named(chart)
        if chart is not None:
            raise InputError(f"chart is {chart!r}; expected none, since this run came from fl.solve")
        return None

    @property
    def t(self) -> np.ndarray:
        return self._column("t")

    @property
    def y(self) -> np.ndarray:
        """The state, one row a time. For a flow it is the weights."""
        return self._column(self._chart(None))

    def in_chart(self, chart: str | Chart | None = None) -> np.ndarray:
        """One row a time, with NaN where the chart does not reach."""
        return self._column(self._chart(chart)).copy()

    def at(self, t: Any, chart: str | Chart | None = None) -> np.ndarray:
        """The state at any time or times within the run, by default in the weights."""
        given, target = t if isinstance(t, np.ndarray) else np.array(t, dtype=object), self._chart(chart)
        with self._solution.precision():
            first, last = self._rows.span()
            times = [mpfr(exact(time, "t")) for time in given.flat]
            for time in times:
                # A time that was read back as a float may lie a rounding error outside.
                if max(first - time, time - last) > 2.0**-51 * abs(time):
                    raise InputError(
                        f"t is {float(time)!r}; expected a time from {float(first)!r} to {float(last)!r}"
                    )
            rows = self._rows.at([min(max(time, first), last) for time in times])
            table = self._rows.in_chart(target, rows)
            return self._out(table.reshape(*given.shape, table.shape[-1]))

    def _of_flow(self, column: Column) -> np.ndarray:
        _ = self._flow_problem  # raises for a run of fl.solve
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
        return ~np.isnan(self._rows.floats(self._flow_problem.chart_named("weights"))[:, 0])

    def _point(self, frame: Any, t: mpfr, y: np.ndarray) -> Any:
        with self._solution.precision():
            if isinstance(self._problem, FlowProblem):
                return self._placed(self._problem.point(frame, y), t)
            return read_only(self._out(y))

    def _placed(self, point: Point, t: mpfr) -> Point:
        return _PointOfFile(point, Readout(self._rows), t) if self._rows.between else point

    @functools.cached_property
    def end(self) -> End:
        solution = self._solution
        assert solution.ending is not None
        with solution.precision():
            segment, t, y = solution.last()
        place = (
            (solution.end_point.frame, solution.t, solution.end_point.y)
            if solution.end_point
            else (segment.frame, t, y)
        )
        point = self._point(*place)
        return End(
            solution.reason,
            self._out(solution.t),
            point,
            solution.ending.message(to_float(solution.t)),
            solution.ending.exponent,
        )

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
