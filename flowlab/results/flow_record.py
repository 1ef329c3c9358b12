"""The record of a flow, which also has charts, a loss and points."""

import collections
import functools
from collections.abc import Mapping

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.typing import NDArray

from flowlab.base.errors import InputError
from flowlab.flows.problems.formulation import FlowFormulation, Formulation
from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.systems.flow import Frame
from flowlab.models import atlas
from flowlab.models.points import Location
from flowlab.numbers.decimals import from_decimals, to_decimals
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import NAN, to_float
from flowlab.numbers.types import ExactArray, FloatArray, StoredArray
from flowlab.results import resampling, tables
from flowlab.results.losses import losses
from flowlab.results.record import Column, Record, Row
from flowlab.solver.ends import SINGULAR, Reason
from flowlab.solver.solution import DenseSolution, Segment
from flowlab_charts.chart import AtlasChart, Chart

# A coordinate this large means that the chart in which a point would be shown is singular there.
_SINGULAR = 1e30
# The bits of a coordinate that must be right before it is rounded to float64.
_TABLE_BITS = 60
# This many rows take longer one by one than compiled code takes to load.
_LONG = 2000


class FlowRecord(Record):
    """The record of a gradient flow. Its columns include the loss, and the coordinates in any chart."""

    formulation: FlowFormulation
    problem: FlowProblem

    @property
    def _end_messages(self) -> Mapping[Reason, str]:
        return self.problem.definition.end_messages

    def chart(self, chart: str | Chart | None) -> AtlasChart:
        """The chart that a user means, by default the weights. The run's charts are preferred."""
        problem, chart = self.problem, "weights" if chart is None else chart
        named = problem.named_charts.get(chart.strip().lower()) if isinstance(chart, str) else None
        if isinstance(chart, Chart):
            given = atlas.user_charts(*problem.given_charts)
            named = next((known for known in given if known.stands_for(chart)), None)
        return named or problem.chart_named(chart)

    @property
    def is_passable(self) -> bool:
        """Whether the run stopped at an end that the natural flow can be continued through."""
        ending = self.solution.ending
        if ending is None or ending.reason not in SINGULAR - {Reason.DEAD_UNIT}:
            return False
        # An end that cannot be passed has a `detail` in the place of the model's sentence for its reason.
        sentence = self._end_messages.get(ending.reason)
        return sentence is not None and (not ending.detail or ending.detail.startswith(sentence))

    @property
    def error_chart(self) -> AtlasChart:
        return self.formulation.error_chart

    def resampled(self, chart: AtlasChart) -> NDArray[np.bytes_]:
        """The curve in `chart` at Chebyshev points, as decimals by step, node and coordinate.

        A file holds them, so that `at` can do without the maps of a user's chart.
        """
        if chart in self.between:
            return self.between[chart]
        with self.solution.precision():
            table = self.in_chart(
                chart, [(segment.frame, t, y) for segment, t, y in resampling.samples(self.solution)]
            )
        return to_decimals(table, self.bits).reshape(
            -1, resampling.node_count(self.solution), self.problem.size
        )

    def location(self, frame: Frame, y: ExactArray) -> Location:
        """The point y, in the chart that its frame is shown in unless that chart is singular there."""
        chart, definition = frame.chart.shown_as, self.formulation.integrated.definition
        if chart != frame.chart and not all(abs(atlas.convert(frame.chart, chart, y)) < _SINGULAR):
            weights = self.formulation.integrated.problem.chart_named("weights")
            chart = (
                weights if atlas.contains(weights, atlas.convert(frame.chart, weights, y)) else frame.chart
            )
        return self.formulation.embed_location(
            Location(definition, chart, [*map(mpq, atlas.convert(frame.chart, chart, y))])
        )

    def loss(self, frame: Frame, y: ExactArray) -> mpfr:
        return self.formulation.integrated.definition.function("loss", frame.chart)(y)[0]

    def plateau_loss(self) -> mpfr:
        """The loss of the best smaller model, or NaN if the model has none."""
        return self.problem.definition.plateau_loss() if self.problem.definition.has_plateau else NAN

    def _compute(self, column: Column) -> ExactArray:
        if column == "excess_loss":
            return self.values("loss") - self.plateau_loss()
        if column != "loss":
            return super()._compute(column)
        return self.losses(self.rows, self.bits)

    def losses(self, rows: list[Row], bits: int) -> ExactArray:
        """The loss at each row, such that it and its difference from the plateau's are right to `bits`."""
        found, places = np.empty(len(rows), dtype=object), collections.defaultdict(list)
        for place, (frame, _, _) in enumerate(rows):
            places[frame.chart].append(place)
        for chart, listed in places.items():
            points = np.array([rows[k][2] for k in listed])
            found[listed] = losses(
                self.formulation.integrated.definition, chart, points, self.plateau_loss(), bits
            )
        return found

    @functools.cached_property
    def _integrated(self) -> Record:
        """The record of the problem that was integrated, which may lie in a subspace."""
        return FlowRecord(self.formulation.integrated, self.solution)

    def _from_steps(self, column: Column) -> FloatArray | None:
        if isinstance(column, AtlasChart) and self.formulation.integrated is not self.formulation:
            return self.formulation.embed_rows(column, self._integrated.floats)
        return super()._from_steps(column)

    def _conversion(self, chart: AtlasChart | None, rows: int) -> tables.Conversion | None:
        assert chart is not None
        charts = [chart, *(segment.frame.chart for segment in self.solution.segments)]
        if self.formulation.integrated is not self.formulation or atlas.user_charts(*charts):
            return None
        # Reading a short run from a file should compile nothing.
        return None if self.stored and rows < _LONG else functools.partial(_floats_in, chart)

    def _convert(self, chart: AtlasChart | None, row: Row) -> ExactArray | mpfr:
        assert chart is not None
        (frame, t, y), solution = row, self.solution
        is_singular = solution.reason in SINGULAR and not solution.falls_short and not chart.extends_weights
        is_singular &= not frame.chart.is_rational
        # The end is a rounding error away from the infinite weights that it stands for.
        if is_singular and abs(t - solution.t) <= abs(t) * 2.0**-900:
            return NAN
        if not self.between or not atlas.is_cut_off(frame.chart, chart):
            return self.formulation.convert(frame.chart, chart, y)
        # The maps of a user's chart are absent, so interpolate the values that the file holds.
        held = chart if chart in self.between else self.chart("weights")
        found = None
        if held in self.between and not atlas.is_cut_off(held, chart):
            ((step, x),) = resampling.locate(solution, [t])
            values = from_decimals(self.between[held][step], self.bits)
            found = resampling.interpolate(values, x, self.problem.accuracy.goal / 10)
        if found is None:
            raise InputError(
                f"the point at t = {float(t):g} in {chart.name!r} needs your own chart, of which a file "
                "holds only the name; expected chart=, which refine takes by keyword"
            )
        return atlas.convert(held, chart, found)


def _floats_in(
    chart: AtlasChart, segment: Segment, states: StoredArray, arithmetic: Arithmetic
) -> FloatArray:
    """A segment's states in `chart`, with NaN in each row that the conversion leaves inaccurate."""
    source, origin = segment.frame.chart, segment.origin
    if source == chart and (origin is None or arithmetic == FLOAT64):
        return arithmetic.floats(states) + (0 if origin is None else to_float(origin))
    found, are_right = atlas.convert_rows(source, chart, states, arithmetic, origin, _TABLE_BITS)
    return np.where(are_right[:, None], arithmetic.floats(found), np.nan)


def record_for(
    formulation: Formulation, solution: DenseSolution, *, error: float | None = None, is_finished: bool = True
) -> Record:
    """A `FlowRecord` for a flow, and a `Record` for an equation."""
    kind = FlowRecord if isinstance(formulation, FlowFormulation) else Record
    return kind(formulation, solution, error=error, is_finished=is_finished)
