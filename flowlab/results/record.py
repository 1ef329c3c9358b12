"""A run's tables, worked out from its steps when they are first asked for, or taken from its file."""

from __future__ import annotations

import collections
import functools
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.decimals import from_decimals, to_decimals
from flowlab.arithmetic.formats import FLOAT64
from flowlab.arithmetic.multiprecision import NAN, bits_for, to_float, vector
from flowlab.base.errors import InputError
from flowlab.geometry import atlas
from flowlab.problems.placeholders import given_charts, is_cut_off
from flowlab.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.results import resampling
from flowlab.results.losses import losses
from flowlab.solver.ends import SINGULAR, Reason
from flowlab.solver.solution import DenseSolution
from flowlab_charts import Chart, Overlap, Weights

# The frame, the time and the coordinates.
Row = tuple[Any, mpfr, np.ndarray]
# "t", "loss", "excess_loss", a chart, or None for the state of an equation.
Column = str | Chart | None


class Stored(NamedTuple):
    floats: np.ndarray
    # Without them, the exact values are worked out from the steps.
    decimals: np.ndarray | None


def named_charts(problem: FlowProblem) -> dict[str, Chart]:
    """The charts that a run can be asked for by name."""
    own = {chart.name.lower(): chart for chart in reversed(given_charts(problem))}
    return problem.model._charts(problem.start._chart) | own


def read_only(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


class Rows:
    """The rows are at the steps, or at `t_eval`. `bits` is the width of the exact values that users get."""

    def __init__(self, problem: Problem, solution: DenseSolution) -> None:
        self.problem, self.solution = problem, solution
        asked = bits_for((problem.accuracy.digits or 0) + 10)
        self.bits = max(asked, *(segment.arithmetic.bits + 16 for segment in solution.segments))
        self.stored: dict[Column, Stored] = {}
        # For a loaded run, what `resampled` gave.
        self.between: dict[Column, np.ndarray] = {}
        self._values: dict[Column, np.ndarray] = {}
        self._floats: dict[Column, np.ndarray] = {}

    @property
    def width(self) -> int:
        return len(self.problem.y0 if isinstance(self.problem, OdeProblem) else self.problem.start)

    def has(self, column: Column) -> bool:
        """A user's chart may lack the map that leads to it."""
        try:
            self.floats(column)
        except InputError:
            if not isinstance(column, Chart) or column == named_charts(self._flow_problem)["weights"]:
                raise
            return False
        return True

    def floats(self, column: Column) -> np.ndarray:
        if column not in self._floats:
            floats = self.stored[column].floats if column in self.stored else self._as_logged(column)
            self._floats[column] = read_only(to_float(self.values(column)) if floats is None else floats)
        return self._floats[column]

    def decimals(self, column: Column) -> np.ndarray:
        stored = self._stored_decimals(column)
        return to_decimals(self.values(column), self.bits) if stored is None else stored

    def _stored_decimals(self, column: Column) -> np.ndarray | None:
        return self.stored[column].decimals if column in self.stored else None

    def values(self, column: Column) -> np.ndarray:
        """In gmpy2's numbers."""
        if (stored := self._stored_decimals(column)) is not None:
            return from_decimals(stored, self.bits)
        if column not in self._values:
            with self.solution.precision():
                self._values[column] = self._compute(column)
        return self._values[column]

    def resampled(self, chart: Any) -> np.ndarray:
        """Decimals by step, node and coordinate, from which `at` can do without the chart's maps."""
        if chart in self.between:
            return self.between[chart]
        with self.solution.precision():
            table = self.in_chart(
                chart, [(segment.frame, t, y) for segment, t, y in resampling.samples(self.solution)]
            )
        return to_decimals(table, self.bits).reshape(-1, resampling.node_count(self.solution), self.width)

    def _compute(self, column: Column) -> np.ndarray:
        if not isinstance(column, str):
            return self.in_chart(column, self.rows)
        if column == "t":
            return vector(t for _, t, _ in self.rows)
        problem = self._flow_problem
        level = problem.model._plateau_loss() if problem.model._best_if_any else NAN
        if column == "excess_loss":
            return self.values("loss") - level
        found, places = np.empty(len(self.rows), dtype=object), collections.defaultdict(list)
        for place, (frame, _, _) in enumerate(self.rows):
            places[frame.chart].append(place)
        for chart, listed in places.items():
            found[listed] = losses(
                problem, chart, np.array([self.rows[k][2] for k in listed]), level, self.bits
            )
        return found

    def _as_logged(self, column: Column) -> np.ndarray | None:
        """The floats that the solver wrote, if they are the ones wanted but for their origin."""
        segments = self.solution.segments
        if isinstance(column, str) or self._chosen_times is not None:
            return None
        if isinstance(column, Weights | Overlap) and (problem := self._flow_problem).embeds_floats:
            assert problem.reduction is not None
            within = Rows(problem.inner, self.solution).floats(problem.reduction.inside(column))
            return problem.reduction.embed(column, within)
        if any(
            p.arithmetic != FLOAT64 or p.stop != 1 or (column and p.frame.chart != column) for p in segments
        ):
            return None
        return np.vstack(
            [
                segment.y[span.start : span.stop, : self.width]
                + (0 if segment.origin is None else to_float(segment.origin))
                for segment, span in zip(segments, self.solution.spans(), strict=True)
            ]
        )

    @property
    def _flow_problem(self) -> FlowProblem:
        assert isinstance(self.problem, FlowProblem)
        return self.problem

    @functools.cached_property
    def _chosen_times(self) -> list[mpfr] | None:
        if not isinstance(self.problem, OdeProblem) or self.problem.t_eval is None:
            return None
        with self.solution.precision():
            first, last = self.span()
            return [t for t in map(mpfr, self.problem.t_eval) if first <= t <= last]

    @functools.cached_property
    def rows(self) -> list[Row]:
        if self._chosen_times is None:
            return [(segment.frame, t, y) for segment, t, y in self.solution.rows()]
        return self.at(self._chosen_times)

    # The methods below need the path's precision.

    def span(self) -> list[mpfr]:
        last = self.solution.t if self.solution.reason is Reason.REACHED else self.solution.last()[1]
        return sorted([self.solution.segments[0].row(0)[0], last])

    def at(self, times: list[mpfr]) -> list[Row]:
        return [(segment.frame, t, y) for t, (segment, y) in zip(times, self.solution.at(times), strict=True)]

    def in_chart(self, chart: Chart | None, rows: list[Row]) -> np.ndarray:
        table = np.empty((len(rows), self.width), dtype=object)
        is_singular = self.solution.reason in SINGULAR and not self.solution.falls_short
        is_singular &= chart is not None and not atlas.is_measure(chart)
        for row, (frame, t, y) in zip(table, rows, strict=True):
            row[:] = y if chart is None else self._convert(frame.chart, chart, t, y)
            # The end is a rounding error away from the infinite weights that it stands for.
            if is_singular and abs(t - self.solution.t) <= t * 2.0**-900:
                row[:] = NAN
        return table

    def _convert(self, source: Chart, target: Chart, t: mpfr, y: np.ndarray) -> np.ndarray:
        if not self.between or not is_cut_off(source, target):
            return self._flow_problem.convert(source, target, y)
        weights = self._flow_problem.chart_named("weights")
        held = target if target in self.between else weights
        found = None
        if held in self.between and (held == target or not is_cut_off(held, target)):
            ((step, x),) = resampling.locate(self.solution, [t])
            accuracy, values = self.problem.accuracy, from_decimals(self.between[held][step], self.bits)
            found = resampling.interpolate(values, x, (accuracy.rtol or 10.0 ** -(accuracy.digits or 0)) / 10)
        if found is None:
            raise InputError(
                f"the point at t = {float(t):g} in {target.name!r} needs your own chart, of which a file "
                "holds only the name; expected chart=, which refine takes by keyword"
            )
        return atlas.convert(held, target, found)
