"""The record of a run. Its tables are computed from the steps when first asked for, or taken from a file."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gmpy2 import mpfr
from numpy.typing import NDArray

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.flows.problems.formulation import Formulation
from flowlab.numbers.decimal_floats import DecimalFloats
from flowlab.numbers.decimals import from_decimals, to_decimals
from flowlab.numbers.multiprecision import bits_for, to_float, vector
from flowlab.numbers.types import ExactArray, FloatArray
from flowlab.results import tables
from flowlab.solver.ends import SINGULAR, Reason
from flowlab.solver.solution import DenseSolution
from flowlab_charts.chart import AtlasChart, Chart

# The frame, the time and the coordinates. The frame is a `Frame` for a flow, and None for an equation.
Row = tuple[Any, mpfr, ExactArray]
# "t", "loss", "excess_loss", a chart, or None for the state of an equation.
Column = str | AtlasChart | None

_Value = TypeVar("_Value")

# Fewer times than this do not repay setting up the arrays.
_FEW_TIMES = 16
# The most rows that are held in gmpy2's numbers on their way into a table of floats.
_EXACT_BATCH = 4096


class Stored(NamedTuple):
    """A column as a file holds it."""

    floats: FloatArray
    # If the file has no decimals, the exact values are worked out from the steps.
    decimals: NDArray[np.bytes_] | None


def read_only(array: _Value) -> _Value:
    """Forbid writing to an array, and return it. Any other value is returned as it is."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


class Record:
    """The steps of an equation's run, and the columns that are read from them. `FlowRecord` extends it.

    The rows are at the steps, or at `t_eval`. `error` estimates the global error, if the run was checked.
    """

    def __init__(
        self,
        formulation: Formulation,
        solution: DenseSolution,
        *,
        error: float | None = None,
        is_finished: bool = True,
    ) -> None:
        self.formulation, self.problem, self.solution = formulation, formulation.problem, solution
        self.error, self.is_finished = error, is_finished
        # The precision of the exact values that users get.
        asked = bits_for((self.problem.accuracy.digits or 0) + 10)
        self.bits = max(asked, *(segment.arithmetic.bits + 16 for segment in solution.segments))
        self.stored: dict[Column, Stored] = {}
        # For a loaded run, what `FlowRecord.resampled` gave when it was saved.
        self.between: dict[Column, NDArray[np.bytes_]] = {}
        self._values: dict[Column, ExactArray] = {}
        self._floats: dict[Column, FloatArray] = {}

    @property
    def message(self) -> str:
        """What happened at the end of the run, and what to try."""
        assert self.solution.ending is not None
        return self.solution.ending.message(float(self.solution.t), self._end_messages)

    @property
    def _end_messages(self) -> Mapping[Reason, str]:
        return {}

    def chart(self, chart: str | Chart | None) -> AtlasChart | None:
        """The column that a user means by `chart`. An equation has only its state, which is None."""
        if chart is not None:
            raise InputError(f"chart is {chart!r}; expected none, since this run came from fl.solve")
        return None

    @property
    def error_chart(self) -> AtlasChart | None:
        """The chart in which errors are measured, or None for an equation."""
        return None

    def floats(self, column: Column) -> FloatArray:
        """A column in float64. The array is shared, and read-only."""
        if column not in self._floats:
            with progress.if_slow("reading the run"):
                floats = self.stored[column].floats if column in self.stored else self._from_steps(column)
                self._floats[column] = read_only(to_float(self.values(column)) if floats is None else floats)
        return self._floats[column]

    def decimals(self, column: Column) -> NDArray[np.bytes_]:
        """A column as decimal strings, which keep `bits` bits."""
        stored = self._stored_decimals(column)
        return to_decimals(self.values(column), self.bits) if stored is None else stored

    def _stored_decimals(self, column: Column) -> NDArray[np.bytes_] | None:
        return self.stored[column].decimals if column in self.stored else None

    def values(self, column: Column) -> ExactArray:
        """A column in gmpy2's numbers."""
        if (stored := self._stored_decimals(column)) is not None:
            return from_decimals(stored, self.bits)
        if column not in self._values:
            with self.solution.precision():
                self._values[column] = self._compute(column)
        return self._values[column]

    def _compute(self, column: Column) -> ExactArray:
        if isinstance(column, str):
            return vector(t for _, t, _ in self.rows)
        return self.in_chart(column, self.rows)

    def _from_steps(self, column: Column) -> FloatArray | None:
        """A column in float64, or None if that needs gmpy2's numbers for every row."""
        if column in ("loss", "excess_loss"):
            return None
        solution, times = self.solution, self.problem.t_eval
        with solution.precision(), np.errstate(all="ignore"):
            if times is not None:
                return self._at_chosen(column, times) if isinstance(times, DecimalFloats) else None
            if isinstance(column, str):
                table = tables.step_times(solution)
                missing = np.flatnonzero(np.isnan(table)).tolist()
                table[missing] = [float(t) for _, t, _ in solution.rows_at(missing)]
                return table
            if (convert := self._conversion(column, sum(solution.counts()))) is None:
                return None
            table = tables.step_states(solution, convert)
            if solution.reason in SINGULAR:
                table[self.floats("t") == float(solution.t)] = np.nan
            if missing := np.flatnonzero(np.isnan(table[:, 0])).tolist():
                rows = [(segment.frame, t, y) for segment, t, y in solution.rows_at(missing)]
                table[missing] = to_float(self.in_chart(column, rows))
            return table

    # Call the methods below at the solution's precision.

    def _at_chosen(self, column: Column, times: DecimalFloats) -> FloatArray | None:
        """A column in float64 at those times of `t_eval` that the run reached."""
        (first, last), floats = self.span(), times.floats
        is_reached = (float(first) < floats) & (floats < float(last))
        for k in np.flatnonzero((floats == float(first)) | (floats == float(last))).tolist():
            is_reached[k] = first <= mpfr(times[k]) <= last
        if isinstance(column, str):
            return floats[is_reached]
        return self.floats_at(column, DecimalFloats(floats[is_reached], *sorted(self.problem.t_span)))

    def floats_at(self, chart: AtlasChart | None, times: DecimalFloats) -> FloatArray | None:
        """The state in float64 at times within the run, or None if it should be taken from `at`."""
        if len(times) < _FEW_TIMES or (convert := self._conversion(chart, len(times))) is None:
            return None
        (first, last), floats = self.span(), times.floats
        with np.errstate(all="ignore"):
            table = tables.states_at(self.solution, floats, convert, self.problem.size)
        missing = np.flatnonzero(np.isnan(table[:, 0]) | (floats <= float(first)) | (floats >= float(last)))
        for start in range(0, len(missing), _EXACT_BATCH):
            places = missing[start : start + _EXACT_BATCH]
            table[places] = to_float(self.in_chart(chart, self.at([mpfr(times[k]) for k in places])))
        return table

    def _conversion(self, chart: AtlasChart | None, rows: int) -> tables.Conversion | None:
        """A function that takes arrays of states to `chart`, or None if the rows must go one by one."""
        return lambda segment, states, arithmetic: np.array(arithmetic.floats(states))

    @functools.cached_property
    def rows(self) -> list[Row]:
        if self.problem.t_eval is None:
            return [(segment.frame, t, y) for segment, t, y in self.solution.rows()]
        first, last = self.span()
        return self.at([t for t in map(mpfr, self.problem.t_eval) if first <= t <= last])

    def span(self) -> list[mpfr]:
        """The earliest and the latest time at which the state is known."""
        last = self.solution.t if self.solution.reason is Reason.REACHED else self.solution.last()[1]
        return sorted([self.solution.segments[0].row_time(0), last])

    def at(self, times: list[mpfr]) -> list[Row]:
        """The rows at any times within the run."""
        return [(segment.frame, t, y) for t, (segment, y) in zip(times, self.solution.at(times), strict=True)]

    def end(self) -> Row:
        """The point of the end if it is known, and otherwise the last row."""
        segment, t, y = self.solution.last()
        known = self.solution.end_point
        return (known.frame, self.solution.t, known.y) if known else (segment.frame, t, y)

    def in_chart(self, chart: AtlasChart | None, rows: list[Row]) -> ExactArray:
        """The coordinates of the rows in a chart, with NaN where it does not reach."""
        table = np.empty((len(rows), self.problem.size), dtype=object)
        for place, row in zip(table, rows, strict=True):
            place[:] = self._convert(chart, row)
        return table

    def _convert(self, chart: AtlasChart | None, row: Row) -> ExactArray | mpfr:
        """The coordinates of one row in a chart. One NaN may stand for all of them."""
        return row[2]
