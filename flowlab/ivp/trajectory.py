"""Running a problem, and the result that users get."""

from __future__ import annotations

import dataclasses
import functools
import math
import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gmpy2 import mpfr

from flowlab.base import progress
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
from flowlab.numbers.types import FloatArray, Number, NumberArray
from flowlab.results.flow_record import record_for
from flowlab.results.readout import Readout, flow_record_of, record_of
from flowlab.results.record import Column, Record
from flowlab.solver.ends import Reason
from flowlab.solver.global_error import CheckpointStore, integrate_checked, integrate_resumably
from flowlab.solver.solution import Work
from flowlab_charts.chart import Chart

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from flowlab.ivp.variational.sensitivity import Sensitivity
    from flowlab.proofs.proof import Proof
    from flowlab.results.reading.decay import Decay
    from flowlab.results.reading.plateaus import LossPlateau


class Trajectory(Readout):
    """The result of `integrate` or `solve`.

    Its arrays are float64 and read-only, with a row for each step. `exact` has them with all their digits.

    Attributes
    ----------
    t : ndarray, shape (k,)
        The times of the steps, or those of `t_eval`.
    y : ndarray, shape (k, n)
        The state at each time. For a flow it is the weights.
    loss, excess_loss : ndarray, shape (k,)
        A flow's loss, and its excess over the plateau's.
    end : End
        How the run ended: its `reason`, `t`, `point` and `message`.
    events, passages : sequence
        The events that fired, and the ends that `through` passed, in the order of time.
    digits : int or None
        The digits that were asked for, or None for a run with `rtol`.
    error : float or None
        An estimate of the global error in the measure of `digits`, or None if the run was not checked.
    is_finished : bool
        False only for a checkpoint that was loaded.

    Examples
    --------
    >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
    >>> run.end.reason == "reached", run.digits, bool(run.error < 1e-10)
    (True, 10, True)
    >>> round(float(run.at(0.5)[0]), 8)  # exp(−1/2)
    0.60653066
    """

    _gives_floats = True

    def __init__(self, record: Record) -> None:
        super().__init__(record, functools.cache(functools.partial(_with_digits, record.problem)))
        self.error, self.is_finished = record.error, record.is_finished

    def _column(self, column: Column) -> FloatArray:
        return self._record.floats(column)

    def _out(self, values: Any) -> Any:
        return to_float(values)

    @functools.cached_property
    def exact(self) -> Readout:
        """The run's arrays, end and events as mpmath numbers, with all their digits."""
        return Readout(self._record, self._refined)

    @property
    def work(self) -> Work:
        """The `steps`, `rejected`, `calls`, `jacobians` and `factorisations`, over all runs of a check."""
        return self._solution.work

    @property
    def digits(self) -> int | None:
        """The digits that were asked for, or None for a run with `rtol`."""
        return self._record.problem.accuracy.digits

    @property
    def model(self) -> Model:
        """The model of a flow."""
        return flow_record_of(self).problem.definition.model

    @property
    def flow(self) -> Flow:
        """The flow that was followed."""
        return flow_record_of(self).problem.flow

    @property
    def start(self) -> Point:
        """The `Point` at which a flow started."""
        return self._placed(flow_record_of(self).problem.start, mpfr(0))

    def plateaus(self) -> list[LossPlateau]:
        """The stretches over which a flow's loss stands nearly still.

        Each lasts longer than the first half of the fall that follows. The end of the run counts if it lies
        beside a saddle, or at the best smaller model.

        Returns
        -------
        list of LossPlateau
            In the order of time. Each has `t_start`, `t_end`, `t`, `point`, `loss`, `index` and `clusters`.

        Examples
        --------
        A run that starts beside the maximum of a double well stays there for a while:

        >>> well = fl.Model(loss=lambda w: (w[0] ** 2 - 1) ** 2, coordinates=["x"])
        >>> (plateau,) = fl.integrate(well, "plain", [1e-6], t_end=5).plateaus()
        >>> round(float(plateau.loss), 3), plateau.index
        (1.0, 1)
        """
        from flowlab.results.reading.plateaus import LossPlateau, plateaus_of

        record, found = flow_record_of(self), []
        with self._solution.precision():
            for stretch in plateaus_of(record):
                ((frame, t, y),) = record.at([stretch.t])
                found.append(LossPlateau(stretch, self._point(frame, t, y)))
        return found

    def decay(self, of: Callable[[NumberArray], object] | None = None) -> Decay:
        """The law, a power or an exponential, by which the loss approaches its limit at the end of the run.

        Parameters
        ----------
        of : callable, optional
            A function of the weights to take in place of the loss. A run of `solve` needs one, of y.

        Returns
        -------
        Decay
            Its `kind` is "power", "exponential" or "unclear". It has the `limit`, and the `exponent` or the
            `rate`.

        Examples
        --------
        >>> law = fl.solve(lambda t, y: -y, (0, 20), [1]).decay(of=lambda y: y[0])
        >>> law.kind, round(law.rate, 4)
        ('exponential', 1.0)
        """
        from flowlab.results.reading.decay import decay_of, decay_of_loss

        with self._solution.precision():
            return decay_of_loss(flow_record_of(self)) if of is None else decay_of(self._record, of)

    def clusters(self) -> list[tuple[int, ...]]:
        """The groups of hidden units that merge by the end of the run, also as mirror images.

        Their input weights agree there to six digits, or are within a tenth and heading for each other.

        Returns
        -------
        list of tuple of int
            The numbers of the units of each group, counted from 0.

        Examples
        --------
        >>> model = fl.Perceptron("pos")
        >>> fl.integrate(model, "plain", model.near_overlap(u=1e-8, z=0.3), t_end=1).clusters()
        [(0, 1)]
        """
        from flowlab.results.reading.merging import clusters_of

        with self._solution.precision():
            return clusters_of(flow_record_of(self))

    def extend(self, t_end: Real, *, t_eval: Reals | None = None, **options: Any) -> Trajectory:
        """Solve the same problem to a later end.

        It is run again from its start, so that the digits hold throughout.

        Parameters
        ----------
        t_end : real number
            The new end time. After a `work_limit` it may be the old one.
        t_eval : array_like, optional
            New times for the rows of a run of `solve`. By default one that had `t_eval` gains a row at the
            new end.
        **options
            `max_steps` and `out`, as for `integrate`. A loaded run also takes those of your own functions of
            which its file has no program: `f`, `args`, `model`, `flow`, `chart` and `events`.

        Returns
        -------
        Trajectory
            A new run. This one stays as it is.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> round(float(run.extend(2).y[-1, 0]), 8)  # exp(−2)
        0.13533528
        """
        out, later = options.pop("out", None), exact(t_end, "t_end")
        problem = _changed(self._record.problem, **options)
        first, last = problem.t_span
        if (later - last) * (last - first) < 0 or (
            later == last and self._solution.reason != Reason.WORK_LIMIT
        ):
            raise InputError(f"t_end is {t_end!r}; expected a time beyond {float(last):g}")
        if isinstance(problem, OdeProblem):
            times = problem.t_eval
            if times:
                times = (*times,) if later in times else (*times, later)
            times = chosen_times(t_eval, first, later) or times
            accuracy = dataclasses.replace(problem.accuracy, dense=problem.accuracy.dense or bool(times))
            problem = dataclasses.replace(problem, t_span=(first, later), t_eval=times, accuracy=accuracy)
        elif t_eval is None:
            problem = dataclasses.replace(problem, t_end=later)
        else:
            raise InputError("t_eval is only for a run of fl.solve; for a flow, use run.at(times)")
        return run(problem, out)

    def refine(self, digits: int, **options: Any) -> Trajectory:
        """Solve the same problem to other digits.

        Parameters
        ----------
        digits : int
            From 3 to 100. The new run is checked, even if this one had `rtol`.
        **options
            `max_steps`, `out` and your own functions, as for `extend`.

        Returns
        -------
        Trajectory
            A new run. This one stays as it is.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1], digits=3)
        >>> round(float(run.refine(10).y[-1, 0]), 10)  # exp(−1)
        0.3678794412
        """
        accuracy = dataclasses.replace(
            self._record.problem.accuracy, digits=checked_digits(digits), rtol=None, atol=None
        )
        problem, out = dataclasses.replace(self._record.problem, accuracy=accuracy), options.pop("out", None)
        return run(_changed(problem, **options), out)

    def sensitivity(
        self, to: str = "start", chart: str | Chart | None = None, **functions: Any
    ) -> Sensitivity:
        """The derivatives of the last state, and of the time of an end or a stopping event.

        Parameters
        ----------
        to : str, default "start"
            What is varied: "start", "teacher", "args", or a flow's option such as "damping".
        chart : str or Chart, optional
            The chart of a flow's start and last state. By default it is the weights.
        **functions
            Your own functions that a loaded run lacks, as for `extend`.

        Returns
        -------
        Sensitivity
            Its `y` holds the derivatives of the state and its `t` those of the time, to the run's digits.

        Raises
        ------
        AccuracyError
            If the digits cannot be confirmed, or the run meets an event at a tangent.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> run.sensitivity().y.round(8).tolist()  # exp(−1)
        [[0.36787944]]
        """
        from flowlab.ivp.variational.sensitivity import sensitivity

        with calling_functions(problem := _changed(self._record.problem, **functions)):
            return sensitivity(self._record, problem, to, chart)

    def lyapunov(self, chart: str | Chart | None = None, **functions: Any) -> FloatArray:
        """The finite-time Lyapunov exponents of the run.

        Parameters
        ----------
        chart : str or Chart, optional
            The chart of a flow's start and last state. By default it is the weights.
        **functions
            Your own functions that a loaded run lacks, as for `extend`.

        Returns
        -------
        ndarray, shape (n,)
            ln(σ)/T, descending, where σ are the singular values of ∂(last state)/∂start and T is the time
            that has passed. A direction that sliding has removed has −inf.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> run.lyapunov().round(8).tolist()
        [-1.0]
        """
        from flowlab.ivp.variational.lyapunov import exponents

        with calling_functions(problem := _changed(self._record.problem, **functions)):
            return exponents(self._record, problem, chart)

    def prove(self, digits: int | None = None, **functions: Any) -> Proof:
        """Enclose the true solution in balls, with all errors bounded rigorously.

        Parameters
        ----------
        digits : int, optional
            The digits of the balls. By default they are the run's, and at least 15.
        **functions
            Your own functions that a loaded run lacks, as for `extend`.

        Returns
        -------
        Proof
            It gives balls for the state at any time, and for the times of the events and of the end.

        Raises
        ------
        AccuracyError
            If the balls cannot be proved, or if they show the run's digits to be wrong.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> run.prove().at(1)[0].str(12, radius=False)  # exp(−1)
        '0.367879441171'
        """
        from flowlab.proofs.proving import prove

        return prove(self._record, _changed(self._record.problem, **functions), digits)

    def to_xarray(self, chart: str | Chart | None = None) -> xarray.Dataset:
        """The run as a labelled data set.

        Parameters
        ----------
        chart : str or Chart, optional
            A chart whose coordinates a flow's data set has besides the weights.

        Returns
        -------
        xarray.Dataset
            A variable for each coordinate and for a flow's loss, along the time.

        Examples
        --------
        >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 / 2)
        >>> data = fl.integrate(bowl, "plain", [1], t_end=1).to_xarray()
        >>> float(data["x1"][0]), float(data["loss"][0])
        (1.0, 0.5)
        """
        from flowlab.results.labelled import run_dataset

        return run_dataset(self._record, chart)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run to an HDF5 file, which `fl.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file. If writing fails, what was there before stays whole.

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> run.save("decay.h5")
        >>> np.array_equal(fl.load("decay.h5").y, run.y)
        True
        """
        from flowlab.results.io.runs import save

        save(self._record, path)

    def plot(self, chart: str | Chart | None = None, ax: Axes | None = None) -> Figure:
        """Draw the run.

        Parameters
        ----------
        chart : str or Chart, optional
            The chart whose coordinates are drawn for a flow.
        ax : matplotlib.axes.Axes, optional
            Draw one panel there: a flow's loss, or the coordinates in `chart`, or an equation's state. By
            default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
        >>> len(run.plot().axes)
        1
        """
        from flowlab.results.plots.trajectory import plot_trajectory

        return plot_trajectory(self, chart, ax)

    def __reduce__(self) -> tuple[object, ...]:
        from flowlab.results.io.pickling import reduced

        return _unpickled, reduced(self._record)

    def __copy__(self, _: object = None) -> Trajectory:
        """A copy that shares the record and the functions, since a run never changes."""
        return Trajectory(self._record)

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        what = f"{self.flow} on {self.model}" if isinstance(self._record.problem, FlowProblem) else "an ODE"
        steps = sum(self._solution.counts()) - 1
        state = self._solution.reason if self.is_finished else "unfinished"
        return f"<Trajectory of {what}: {steps} steps, {state} at t = {float(self._solution.t):.10g}>"


def _unpickled(restore: Callable[..., Record], arguments: tuple[object, ...]) -> Trajectory:
    return Trajectory(restore(*arguments))


def _with_digits(problem: Problem, digits: int) -> Record:
    """The record of the same problem, run again to other digits."""
    return record_of(
        attempt(dataclasses.replace(problem, accuracy=dataclasses.replace(problem.accuracy, digits=digits)))
    )


def _changed(problem: Problem, max_steps: int | None = None, **functions: Any) -> Problem:
    """The problem with a new limit on work, and with the user's functions that a loaded run lacks."""
    from flowlab.results.io.rebinding import rebound

    if max_steps is not None:
        accuracy = dataclasses.replace(
            problem.accuracy, max_steps=whole(max_steps, "max_steps", 1, MAX_STEPS)
        )
        problem = dataclasses.replace(problem, accuracy=accuracy)
    return rebound(problem, **functions)


def run(problem: Problem, out: str | os.PathLike[str] | None = None, given: object = ()) -> Trajectory:
    """Solve a problem, and warn of rounded floats and of a run that was cut short.

    `given` holds numbers as the user wrote them, for the first warning. `out` is a file for checkpoints.
    """
    formulation, numbers = _prepared(problem)
    if (digits := problem.accuracy.digits or -math.log10(problem.accuracy.goal)) > FLOAT_DIGITS:
        warn_if_rounded(long_floats([given, problem.rounded_floats, numbers]), digits)
    with calling_functions(problem):
        trajectory = _compute(formulation) if out is None else _compute_into(out, formulation)
    if record_of(trajectory).solution.reason in (Reason.NOT_FINITE, Reason.WORK_LIMIT):
        warnings.warn(trajectory.end.message, FlowWarning, stacklevel=3)
    return trajectory


def attempt(problem: Problem) -> Trajectory:
    """Solve a problem as `run` does, but without warnings or a file."""
    formulation = _prepared(problem)[0]
    with calling_functions(problem):
        return _compute(formulation)


@progress.if_slow("tracing and checking the problem")
def _prepared(problem: Problem) -> tuple[Formulation, list[Number]]:
    """The checked formulation, and the numbers that the user's functions hold."""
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
    """Solve with checkpoints in the file `out`, going on from any that it already holds."""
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
            trajectory = _compute(formulation, file)
            finish(trajectory)
        except AccuracyError as error:
            if error.run is not None:
                finish(error.run)
            raise
        except (KeyboardInterrupt, SystemExit):
            file.flush()
            raise
    return trajectory


def _confirmed(best: Trajectory, cause: str) -> Trajectory:
    """The run if it has the digits asked for. Otherwise raises an `AccuracyError` that gives the `cause`."""
    if not best.digits or (best.error or 0) <= 10.0**-best.digits:
        return best
    reached = max(0.0, -math.log10(best.error or 1))
    raise AccuracyError(
        f"{best.digits} digits were asked for, but only {reached:.1f} could be confirmed. {cause} "
        "Ask for fewer digits or a shorter time, or raise floor. The best run is this error's .run",
        best,
        reached,
    )
