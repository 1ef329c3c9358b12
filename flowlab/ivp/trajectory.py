"""Running a problem, and the result that users get."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError, FlowWarning, InputError
from flowlab.base.limits import MAX_STEPS
from flowlab.codegen.user_functions import Demoted
from flowlab.flows.flow import Flow
from flowlab.flows.problems.formulation import Formulation, formulate
from flowlab.flows.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.flows.problems.user_code import calling_functions, require_present, trace_functions
from flowlab.models.model import Model
from flowlab.models.points import Point
from flowlab.numbers.checks import (
    FLOAT_DIGITS,
    checked_digits,
    chosen_times,
    exact,
    long_floats,
    warn_if_rounded,
    whole,
)
from flowlab.numbers.exact import Real, Reals
from flowlab.numbers.multiprecision import to_float
from flowlab.results.flow_record import record_for
from flowlab.results.readout import Readout, flow_record_of, record_of
from flowlab.results.record import Column, Record
from flowlab.solver.ends import Reason
from flowlab.solver.global_error import CheckpointStore, integrate_checked, integrate_resumably
from flowlab.solver.solution import Work
from flowlab_charts.chart import Chart

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

    from flowlab.ivp.variational.sensitivity import Sensitivity
    from flowlab.proofs.proof import Proof
    from flowlab.results.reading.decay import Decay
    from flowlab.results.reading.plateaus import LossPlateau


class Trajectory(Readout):
    """A run. Its arrays are float64, with one row a step, and `exact` has the same with all their digits.

    `error` estimates the global error in the measure of `digits`, and is None if the run was not checked.
    `is_finished` is false only for a checkpoint that was loaded. Its array attributes are read-only.
    """

    _gives_floats = True

    def __init__(self, record: Record) -> None:
        super().__init__(record, functools.cache(functools.partial(_with_digits, record.problem)))
        self.error, self.is_finished = record.error, record.is_finished

    def _column(self, column: Column) -> np.ndarray:
        return self._record.floats(column)

    def _out(self, values: Any) -> Any:
        return to_float(values)

    @functools.cached_property
    def exact(self) -> Readout:
        return Readout(self._record, self._refined)

    @property
    def work(self) -> Work:
        return self._solution.work

    @property
    def digits(self) -> int | None:
        """The digits that were asked for, or None for a run with `rtol`."""
        return self._record.problem.accuracy.digits

    @property
    def model(self) -> Model:
        return flow_record_of(self).problem.definition.model

    @property
    def flow(self) -> Flow:
        return flow_record_of(self).problem.flow

    @property
    def start(self) -> Point:
        return self._placed(flow_record_of(self).problem.start, mpfr(0))

    def plateaus(self) -> list[LossPlateau]:
        """The stretches over which the loss stands nearly still, in the order of time.

        Each lasts longer than the first half of the fall that follows. The end of the run counts if it lies
        beside a saddle, or at the best smaller model.
        """
        from flowlab.results.reading.plateaus import LossPlateau, plateaus_of

        record, found = flow_record_of(self), []
        with self._solution.precision():
            for stretch in plateaus_of(record):
                ((frame, t, y),) = record.at([stretch.t])
                found.append(LossPlateau(stretch, self._point(frame, t, y)))
        return found

    def decay(self, of: Callable[[np.ndarray], Any] | None = None) -> Decay:
        """The law, a power or an exponential, by which the loss approaches its limit at the end of the run.

        of: a function of the weights, or of an equation's state, to take in place of the loss.
        """
        from flowlab.results.reading.decay import decay_of, decay_of_loss

        with self._solution.precision():
            return decay_of_loss(flow_record_of(self)) if of is None else decay_of(self._record, of)

    def clusters(self) -> list[tuple[int, ...]]:
        """The groups of hidden units that merge by the end of the run, also as mirror images.

        Their input weights agree there to six digits, or are within a tenth and heading for each other.
        """
        from flowlab.results.reading.merging import clusters_of

        with self._solution.precision():
            return clusters_of(flow_record_of(self))

    def extend(self, t_end: Real, *, t_eval: Reals | None = None, **options: Any) -> Trajectory:
        """The same problem to a later end. It is run from its start, so that the digits hold throughout.

        A run that had `t_eval` gains a row at the new end, unless new times are given. The options are
        `max_steps`, `out`, and those of your own functions of which a loaded run has no program: `f`, `args`,
        `model`, `flow`, `chart` and `events`.
        """
        out, later = options.pop("out", None), exact(t_end, "t_end")
        problem = _changed(self._record.problem, **options)
        first, last = problem.t_span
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
        return run(problem, out)

    def refine(self, digits: int, **options: Any) -> Trajectory:
        """The same problem to other digits. The options are those of `extend`."""
        accuracy = dataclasses.replace(
            self._record.problem.accuracy, digits=checked_digits(digits), rtol=None, atol=None
        )
        problem, out = dataclasses.replace(self._record.problem, accuracy=accuracy), options.pop("out", None)
        return run(_changed(problem, **options), out)

    def sensitivity(self, to: str = "start", chart: str | Chart | None = None, **own: Any) -> Sensitivity:
        """The derivatives of the last state, and of the time of an end or a stopping event.

        They are `to` the "start", the "teacher", a flow's option or "args", and have the run's digits. States
        are in `chart`, by default the weights. A loaded run takes your own functions as `extend` does.
        """
        from flowlab.ivp.variational.sensitivity import sensitivity

        with calling_functions(problem := _changed(self._record.problem, **own)):
            return sensitivity(self._record, problem, to, chart)

    def lyapunov(self, chart: str | Chart | None = None, **own: Any) -> np.ndarray:
        """The exponents ln(σ)/T, descending, where σ are the singular values of ∂(last state)/∂start."""
        from flowlab.ivp.variational.lyapunov import exponents

        with calling_functions(problem := _changed(self._record.problem, **own)):
            return exponents(self._record, problem, chart)

    def prove(self, digits: int | None = None, **own: Any) -> Proof:
        """Balls that contain the true solution, by default to the run's digits and to at least 15.

        It raises an `AccuracyError` if it cannot prove them, or if they show the run's digits to be wrong.
        """
        from flowlab.proofs.proving import prove

        return prove(self._record, _changed(self._record.problem, **own), digits)

    def to_xarray(self, chart: str | Chart | None = None) -> xarray.Dataset:
        """A variable for each coordinate, and for the loss. A flow has the weights, and those of `chart`."""
        from flowlab.results.labelled import run_dataset

        return run_dataset(self._record, chart)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file. If that fails, what was there before stays whole."""
        from flowlab.results.io.runs import save

        save(self._record, path)

    def plot(self, chart: str | Chart | None = None, ax: Any = None) -> Figure:
        """On one `ax`: a flow's loss, or the coordinates in `chart`, or an equation's state."""
        from flowlab.results.plots.trajectory import plot_trajectory

        return plot_trajectory(self, chart, ax)

    def __reduce__(self) -> tuple[Any, ...]:
        from flowlab.results.io.pickling import reduced

        return _unpickled, reduced(self._record)

    def __copy__(self, _: Any = None) -> Trajectory:
        """Nothing in it changes, so a copy may share its tables and its functions."""
        return Trajectory(self._record)

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        what = f"{self.flow} on {self.model}" if isinstance(self._record.problem, FlowProblem) else "an ODE"
        steps, state = (
            sum(self._solution.counts()) - 1,
            self._solution.reason if self.is_finished else "unfinished",
        )
        return f"<Trajectory of {what}: {steps} steps, {state} at t = {float(self._solution.t):.10g}>"


def _unpickled(restore: Callable[..., Record], arguments: tuple[Any, ...]) -> Trajectory:
    return Trajectory(restore(*arguments))


def _with_digits(problem: Problem, digits: int) -> Record:
    return record_of(
        attempt(dataclasses.replace(problem, accuracy=dataclasses.replace(problem.accuracy, digits=digits)))
    )


def _changed(problem: Problem, max_steps: int | None = None, **own: Any) -> Problem:
    from flowlab.results.io.rebinding import rebound

    if max_steps is not None:
        accuracy = dataclasses.replace(
            problem.accuracy, max_steps=whole(max_steps, "max_steps", 1, MAX_STEPS)
        )
        problem = dataclasses.replace(problem, accuracy=accuracy)
    return rebound(problem, **own)


def run(problem: Problem, out: str | os.PathLike[str] | None = None, given: Any = ()) -> Trajectory:
    """`attempt` with warnings. `given` holds numbers as the user wrote them, for the warning about floats."""
    formulation, numbers = _prepared(problem)
    if (digits := problem.accuracy.digits or -math.log10(problem.accuracy.goal)) > FLOAT_DIGITS:
        warn_if_rounded(long_floats([given, problem.rounded_floats, numbers]), digits)
    with calling_functions(problem):
        trajectory = _compute(formulation) if out is None else _compute_into(out, formulation)
    if record_of(trajectory).solution.reason in (Reason.NOT_FINITE, Reason.WORK_LIMIT):
        warnings.warn(trajectory.end.message, FlowWarning, stacklevel=3)
    return trajectory


def attempt(problem: Problem) -> Trajectory:
    formulation = _prepared(problem)[0]
    with calling_functions(problem):
        return _compute(formulation)


def _prepared(problem: Problem) -> tuple[Formulation, list[Any]]:
    require_present(problem)
    formulation = formulate(problem)
    formulation.check()
    return formulation, trace_functions(problem)


def _compute(formulation: Formulation, store: CheckpointStore | None = None) -> Trajectory:
    try:
        return _compute_once(formulation, store)
    except Demoted:
        # The checkpoints came from the form of the function that has been given up.
        return _compute(formulate(formulation.problem))


def _compute_once(formulation: Formulation, store: CheckpointStore | None) -> Trajectory:
    ivp, accuracy = formulation.integrated.ivp(), formulation.problem.accuracy
    if accuracy.digits is None:
        return Trajectory(record_for(formulation, integrate_resumably(store, ivp, accuracy.tolerance)))
    estimate = integrate_checked(ivp, accuracy.digits, store)
    trajectory = Trajectory(record_for(formulation, estimate.solution, error=estimate.error))
    return _confirmed(trajectory, estimate.disagreement)


def _compute_into(out: str | os.PathLike[str], formulation: Formulation) -> Trajectory:
    from flowlab.results.io.checkpoints import Checkpoints

    def finish(trajectory: Trajectory) -> None:
        try:
            file.finish(record_of(trajectory))
        except OSError as error:
            vars(error)["run"] = trajectory
            error.add_note("The run is finished. It is this error's .run, and can be saved elsewhere.")
            raise

    file = Checkpoints(formulation, out)
    with file.opened():
        if file.result is not None:
            return _confirmed(Trajectory(file.result), f"That run is in {file.target}.")
        try:
            finish(trajectory := _compute(formulation, file))
        except AccuracyError as error:
            if error.run is not None:
                finish(error.run)
            raise
        except (KeyboardInterrupt, SystemExit):
            file.flush()
            raise
    return trajectory


def _confirmed(best: Trajectory, cause: str) -> Trajectory:
    if not best.digits or (best.error or 0) <= 10.0**-best.digits:
        return best
    reached = max(0.0, -math.log10(best.error or 1))
    raise AccuracyError(
        f"{best.digits} digits were asked for, but only {reached:.1f} could be confirmed. {cause} "
        "Ask for fewer digits or a shorter time, or raise floor. The best run is this error's .run",
        best,
        reached,
    )
