"""The result of a run."""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.checks import checked_digits, exact, whole
from flowlab.arithmetic.multiprecision import to_float
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STEPS
from flowlab.flows.flow import Flow
from flowlab.models.model import Model
from flowlab.models.points import Point
from flowlab.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.results.readout import Readout
from flowlab.results.record import Column, Rows
from flowlab.solver.ends import Reason
from flowlab.solver.solution import DenseSolution, Work
from flowlab_charts import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Trajectory(Readout):
    """A run. Its arrays are float64, with one row a step, and `exact` has the same with all their digits.

    `error` estimates the global error in the measure of `digits`, and is None if the run was not checked.
    `is_finished` is false only for a checkpoint that was loaded. Its array attributes are read-only.
    """

    def __init__(self, problem: Problem, solution: DenseSolution, error: float | None) -> None:
        super().__init__(Rows(problem, solution))
        self.error, self.is_finished = error, True

    @staticmethod
    def _of(rows: Rows, error: float | None, is_finished: bool) -> Trajectory:
        run = Trajectory(rows.problem, rows.solution, error)
        run._rows, run.is_finished = rows, is_finished
        return run

    def _column(self, column: Column) -> np.ndarray:
        return self._rows.floats(column)

    def _out(self, values: Any) -> Any:
        return to_float(values)

    @functools.cached_property
    def exact(self) -> Readout:
        return Readout(self._rows)

    @property
    def work(self) -> Work:
        return self._solution.work

    @property
    def digits(self) -> int | None:
        """The digits that were asked for, or None for a run with `rtol`."""
        return self._problem.accuracy.digits

    @property
    def model(self) -> Model:
        return self._flow_problem.model

    @property
    def flow(self) -> Flow:
        return self._flow_problem.flow

    @property
    def start(self) -> Point:
        return self._placed(self._flow_problem.start, mpfr(0))

    def extend(self, t_end: Any, *, t_eval: Any = None, **options: Any) -> Trajectory:
        """The same problem to a later end. It is run from its start, so that the digits hold throughout.

        A run that had `t_eval` gains a row at the new end, unless new times are given. The options are
        `max_steps`, `out`, and those of your own functions that a loaded run lacks: `f`, `args`, `model`,
        `flow`, `chart` and `events`.
        """
        from flowlab.ivp.calls import chosen_times

        problem, later = self._problem, exact(t_end, "t_end")
        first, last = (0, problem.t_end) if isinstance(problem, FlowProblem) else problem.t_span
        if (later - last) * (last - first) < 0 or (
            later == last and self._solution.reason != Reason.WORK_LIMIT
        ):
            raise InputError(f"t_end is {t_end!r}; expected a time beyond {float(last):g}")
        if isinstance(problem, OdeProblem):
            times = problem.t_eval and (*problem.t_eval, *[later] * (later not in problem.t_eval))
            times = chosen_times(t_eval, first, later) or times
            accuracy = dataclasses.replace(problem.accuracy, dense=problem.accuracy.dense or bool(times))
            problem = dataclasses.replace(problem, t_span=(first, later), t_eval=times, accuracy=accuracy)
        elif t_eval is None:
            problem = dataclasses.replace(problem, t_end=later)
        else:
            raise InputError("t_eval is only for a run of fl.solve; for a flow, use run.at(times)")
        return _again(problem, **options)

    def refine(self, digits: int, **options: Any) -> Trajectory:
        """The same problem to other digits. The options are those of `extend`."""
        accuracy = dataclasses.replace(
            self._problem.accuracy, digits=checked_digits(digits), rtol=None, atol=None
        )
        return _again(dataclasses.replace(self._problem, accuracy=accuracy), **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file. If that fails, what was there before stays whole."""
        from flowlab.io import save

        save(self, path)

    def plot(self, chart: str | Chart | None = None) -> Figure:
        from flowlab.plots.trajectory import plot_trajectory

        return plot_trajectory(self, chart)

    def __reduce__(self) -> tuple[Any, ...]:
        from flowlab.ivp.pickling import reduced

        return reduced(self)

    def __copy__(self, _: Any = None) -> Trajectory:
        """Nothing in it changes, so a copy may share its tables and its functions."""
        return Trajectory._of(self._rows, self.error, self.is_finished)

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        what = f"{self.flow} on {self.model}" if isinstance(self._problem, FlowProblem) else "an ODE"
        steps, state = (
            sum(self._solution.counts()) - 1,
            self._solution.reason if self.is_finished else "unfinished",
        )
        return f"<Trajectory of {what}: {steps} steps, {state} at t = {float(self._solution.t):.10g}>"


def _again(problem: Problem, max_steps: Any = None, out: Any = None, **own: Any) -> Trajectory:
    from flowlab.ivp.calls import run
    from flowlab.ivp.rebinding import rebound

    if max_steps is not None:
        accuracy = dataclasses.replace(
            problem.accuracy, max_steps=whole(max_steps, "max_steps", 1, MAX_STEPS)
        )
        problem = dataclasses.replace(problem, accuracy=accuracy)
    return run(rebound(problem, **own), out)
