"""One chart's attempt at a given trajectory: a row of a comparison."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from flowlab.analysis.conditioning import conditions
from flowlab.base.errors import AccuracyError, InputError
from flowlab.flows.problems.formulation import formulate, formulate_flow
from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.ivp.trajectory import Trajectory, attempt
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float
from flowlab.numbers.types import FloatArray
from flowlab.results.readout import flow_record_of, record_of
from flowlab.solver.differences import reference_sizes, state_errors
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import Work
from flowlab_charts.chart import AtlasChart


class ChartRun:
    """How well one chart followed a given run. The properties have the figures of the comparison.

    Attributes
    ----------
    name : str
        The chart's name.
    run : Trajectory or None
        The run in this chart, or None if it could not start.
    failure : str or None
        Why it could not start or keep its digits, or None if all went well.
    """

    def __init__(
        self, given: Trajectory, chart: AtlasChart, run: Trajectory | None, failure: str | None
    ) -> None:
        self._given, self._chart = given, chart
        self.name, self.run, self.failure = chart.name, run, failure

    @property
    def t(self) -> float:
        """How far the chart followed the curve: the time of its last row."""
        return float(self.run.t[-1]) if self.run else math.nan

    @property
    def reason(self) -> Reason | None:
        """Why the run in this chart ended, or None if it could not start."""
        return self.run.end.reason if self.run else None

    @property
    def is_complete(self) -> bool:
        """Whether its steps went as far as the given run's, with the digits asked for."""
        if self.run is None or self.failure:
            return False
        return _end_together(self._given, self.run) or self.t >= float(self._given.t[-1])

    @property
    def work(self) -> Work:
        """The steps and calls that the run in this chart took."""
        return self.run.work if self.run else Work()

    @property
    def arithmetic(self) -> str | None:
        """The widest arithmetic that the run needed: "float64", "double-double", "192-bit", ..."""
        return widest_arithmetic(self.run) if self.run else None

    @property
    def deviation(self) -> float:
        """The largest difference from the given run, in the measure of that run's `digits`."""
        return float(max(self._deviations[1], default=math.nan))

    @functools.cached_property
    def condition(self) -> FloatArray:
        """The condition number of the Fisher matrix in this chart, at each of the comparison's times `t`.

        It is NaN where the chart does not reach the curve, and where the curve is no real network.
        """
        return conditions(self._given, self._chart)

    @functools.cached_property
    def _deviations(self) -> tuple[FloatArray, FloatArray]:
        """The times of the given run's steps that this one covers, and the difference at each."""
        if self.run is None:
            return np.empty(0), np.empty(0)
        first, second = flow_record_of(self._given), flow_record_of(self.run)
        if any(first.formulation.subspace) != any(second.formulation.subspace):
            return _across_spans(self._given, self.run)
        given, repeated = first.solution, second.solution
        with max(given, repeated, key=lambda solution: solution.segments[0].arithmetic).precision():
            shared = dataclasses.replace(given, segments=[*given.segments])
            if not _end_together(self._given, self.run):
                shared.trim(repeated.last()[1])
                shared.ending = Ending(Reason.WORK_LIMIT)
            exact, errors = state_errors(first.formulation.integrated.ivp(), repeated, shared)
            times = to_float([*exact])
        is_step = np.isin(times, self._given.t)
        return times[is_step], errors[is_step]

    def __repr__(self) -> str:
        return f"<ChartRun in {self.name!r}: {outcome(self)}, to t = {self.t:.10g}>"


def follow(problem: FlowProblem, chart: AtlasChart) -> tuple[Trajectory | None, str | None]:
    """The run in that chart, if it can start, and what went wrong, if anything did."""
    try:
        with precision(MASTER_BITS):
            branch = problem.start.enter(chart)[0]
        accuracy = problem.accuracy
        if branch != formulate_flow(problem.definition, problem).error_chart:
            # A size given for each coordinate means nothing in another chart.
            floor, atol = (x if x and len(set(x)) == 1 else None for x in (accuracy.floor, accuracy.atol))
            accuracy = dataclasses.replace(accuracy, floor=floor, atol=atol)
        problem = dataclasses.replace(problem, chart=branch, accuracy=accuracy)
        formulate(problem).check()
    except InputError as error:
        return None, str(error)
    try:
        return attempt(problem), None
    except AccuracyError as error:
        return error.run, f"only {error.digits:.1f} of the {accuracy.digits} digits could be confirmed"


def _across_spans(given: Trajectory, repeated: Trajectory) -> tuple[FloatArray, FloatArray]:
    """The deviations where only one run kept to a span of the inputs, so that their steps share no chart."""
    formulation, is_covered = flow_record_of(given).formulation, given.t <= repeated.t[-1]
    chart = formulation.error_chart
    ours = given.exact.in_chart(chart)[is_covered]
    differences = to_float(ours - repeated.exact.at(given.exact.t[is_covered], chart))
    sizes = reference_sizes(abs(to_float(ours)), formulation.system(SmoothSystem).sizes(chart), None)[0]
    errors = np.max(abs(differences) / sizes, axis=1)
    return given.t[is_covered][~np.isnan(errors)], errors[~np.isnan(errors)]


def _end_together(*runs: Trajectory) -> bool:
    a, b = (record_of(run).solution for run in runs)
    return a.reason == b.reason and not (a.falls_short or b.falls_short)


def outcome(entry: ChartRun) -> str:
    """A few words on how a chart's run ended."""
    if entry.run is None or entry.failure:
        return "cannot start" if entry.run is None else "digits not kept"
    ending = record_of(entry.run).solution.ending
    is_short = ending is not None and ending.is_beyond and entry.reason != Reason.LEFT_CHART
    return f"short of {entry.reason}" if is_short else f"{entry.reason}"


def deviations(entry: ChartRun) -> tuple[FloatArray, FloatArray]:
    """The times at which a chart's run was compared with the given one, and its deviation at each."""
    return entry._deviations


def widest_arithmetic(run: Trajectory) -> str:
    solution = record_of(run).solution
    states = [segment.arithmetic for segment in solution.segments]
    return str(max(solution.field_arithmetic or states[0], *states))
