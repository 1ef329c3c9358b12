"""A run's problem, set up for its variational equations, and the two-run check on what they give."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import AccuracyError, InputError
from flowlab.codegen.functions import Traced
from flowlab.flows.events import LossBelow
from flowlab.flows.fields import first_memory
from flowlab.flows.problems.formulation import formulate
from flowlab.flows.problems.parameters import Tags, parameters_of
from flowlab.flows.problems.problem import FlowProblem, Problem
from flowlab.flows.problems.user_code import require_present
from flowlab.flows.systems.flow import AT_REST, LINEAR, SPECIAL, SYMMETRIC, FlowSystem
from flowlab.ivp.variational.system import VariationalSystem, in_chart, sizes_at, step_for
from flowlab.models.points import Location
from flowlab.models.state import StateLayout
from flowlab.numbers.checks import choice
from flowlab.numbers.exact import rational
from flowlab.numbers.multiprecision import to_float, vector
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray
from flowlab.results.record import Record
from flowlab.solver.amplification import PARTED
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Reason
from flowlab.solver.global_error import Check, ErrorEstimate
from flowlab.solver.global_error import difference as difference_of_runs
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import InitialValueProblem, Mode, Tolerance
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import AtlasChart, Chart

System = TypeVar("System", bound=VariationalSystem)
Result = TypeVar("Result")

_ATTEMPTS = 6
_UNFINISHED = Reason.WORK_LIMIT, Reason.NOT_FINITE, Reason.NOT_UNIQUE


class VariationalProblem:
    """A run's problem, with the quantities that its end is differentiated by.

    Those are the start's coordinates in `chart`, or the parameters that `to` names. The methods need the
    master precision.
    """

    def __init__(self, record: Record, problem: Problem, to: str, chart: str | Chart | None) -> None:
        require_present(problem)
        if record.solution.reason in _UNFINISHED:
            raise InputError(f"the run ended as {record.solution.reason}; expected one that was finished")
        known = parameters_of(problem)
        self.to, self.record, self.accuracy = choice(to, "to", ["start", *known]), record, problem.accuracy
        self.tags = Tags({} if self.to == "start" else {self.to: known[self.to]})
        self.chart: AtlasChart | None = record.chart(chart)
        if isinstance(problem, FlowProblem):
            given = problem.start
            self.chart = problem.chart_named(chart or "weights")
            self.start_chart, self.start = given.enter(self.chart if self.to == "start" else given.chart)
            self.start = vector(self.start)
        self.problem = problem
        # These fields hold only for the run itself, or have a model's parameters in their coefficients.
        excluded = [AT_REST, SYMMETRIC, SPECIAL, LINEAR] if self.tags.values else [AT_REST, SYMMETRIC]
        fixed = (
            _with_fixed_start(problem) if self.tags.values and isinstance(problem, FlowProblem) else problem
        )
        self.ivp = formulate(self.tags.tagged(fixed)).traced_throughout(excluded).ivp()
        # The indices of the parameters that the field was found to depend on.
        self.found: set[int] = set()
        # The problem and the solution of the last `run`.
        self._latest: tuple[InitialValueProblem, DenseSolution]

    def natural_lengths(self) -> FloatArray:
        """The size of each quantity that is varied."""
        if self.tags.values:
            return np.array([abs(float(x)) or 1.0 for x in self.tags.values])
        if isinstance(self.problem, FlowProblem):
            assert isinstance(self.ivp.system, FlowSystem)
            return sizes_at(self.ivp.system.sizes(self.start_chart), self.start)
        peaks = self.record.solution.peaks()
        return np.where(peaks > 0, peaks, peaks.max() or 1)

    def run(
        self, kind: type[System], columns: NumberArray, tolerance: Tolerance
    ) -> tuple[System, DenseSolution]:
        """Integrate the state with a variation for each of the `columns`.

        Each column is a change of the varied quantities. For parameters the matrix is diagonal.
        """
        columns = np.frompyfunc(mpfr, 1, 1)(columns)

        def first(mode: Mode, y: ExactArray) -> ExactArray:
            if isinstance(mode.field, Traced):
                self.found |= {k for k, _ in self.tags.places(mode.field)}
            return self._first_variations(system, mode, y, columns)

        system = kind(self.ivp, first, self.tags, columns.diagonal(), {})
        system.levels = self._level_changes(system, columns)
        if not isinstance(self.problem, FlowProblem):
            system.recent_sizes = self._recent_sizes
        ivp = dataclasses.replace(self.ivp, system=system)
        solution = integrate(ivp, tolerance)
        self._latest = ivp, solution
        if solution.reason in _UNFINISHED:
            message = solution.ending and solution.ending.message(float(solution.t), {})
            raise AccuracyError(f"the variational equations could not be followed. {message}")
        return system, solution

    def _recent_sizes(self, t: mpfr) -> FloatArray:
        """The size of each coordinate over the run's step before the time t."""
        ((segment, _),) = self.record.solution.at([t])
        step = segment.locate(t) if segment.steps else 0
        return abs(segment.arithmetic.floats(segment.y[max(step - 1, 0) : step + 1])).max(axis=0)

    def _first_variations(
        self, system: VariationalSystem, mode: Mode, y: ExactArray, columns: ExactArray
    ) -> ExactArray:
        """The columns (δt, δy) at the start, in the first mode's chart."""
        variations = np.full((1 + len(y), len(columns)), mpfr(0), dtype=object)
        if not isinstance(problem := self.problem, FlowProblem):
            return variations if self.tags.values else np.vstack([variations[:1], columns])
        chart, n = without_memory(mode.frame.chart), problem.size
        if not self.tags.values:
            variations[1 : 1 + n] = in_chart(self.start_chart, chart, self.start, columns)
        if memory := problem.rule.memory:
            inner = system.inner
            assert isinstance(inner, FlowSystem)
            program = first_memory(StateLayout(inner.objective, chart), memory, inner.structure.defined_in)
            point = vector([mpfr(0), *y[:n]])
            variations[1 + n :] = system.changes(inner.traced(program, None), point, variations[: 1 + n])
        return variations

    def _level_changes(self, system: VariationalSystem, columns: ExactArray) -> dict[int | str, ExactArray]:
        """The change of each stopping loss event's level, where that is a part of another loss."""
        events = enumerate(self.problem.events)
        relative = {
            k: event for k, event in events if isinstance(event, LossBelow) and event.of and event.stop
        }
        return {k: rational(e.value) * self._loss_changes(e.of, columns) for k, e in relative.items()}

    def _loss_changes(self, of: str | None, columns: ExactArray) -> ExactArray:
        """The change of the loss at the "start" or on the "plateau", for each of the columns."""
        problem = self.problem
        assert isinstance(problem, FlowProblem)
        step = step_for(problem.definition.most_bits) / 2**8
        if self.to not in ("start", *problem.definition.variables) or (self.to, of) == ("start", "plateau"):
            return 0 * columns[0]

        def loss(change: ExactArray) -> mpfr:
            definition, start = problem.definition, self.start
            if self.tags.values:
                values = [x + mpq(dx) for x, dx in zip(self.tags.values, change, strict=True)]
                definition = definition.with_variable(self.to, values)
            else:
                start = start + change
            return (
                definition.function("loss", self.start_chart)(start)[0]
                if of == "start"
                else definition.plateau_loss()
            )

        here = loss(0 * columns[0])
        return vector((loss(step * column) - here) / step for column in columns.T)

    def checked(
        self, compute: Callable[[Tolerance], Result], difference: Callable[[Result, Result], float], what: str
    ) -> tuple[Result, float | None]:
        """The finer of two results that agree to the run's digits, and their difference."""
        if (digits := self.accuracy.digits) is None:
            return compute(Tolerance(self.accuracy.goal, dense=True)), None
        check = Check(self.ivp, digits)
        for _ in range(_ATTEMPTS):
            loose, tight = check.tolerances
            coarse, (_, rough) = compute(loose), self._latest
            fine, (check.ivp, solution) = compute(tight), self._latest
            error = difference(coarse, fine)
            # Two runs that have lost their way may still end alike.
            along, _ = difference_of_runs(check.ivp, rough, solution, check.goal)
            error = error if along < PARTED else max(error, along)
            if error <= check.goal:
                return fine, error
            if not check.tighten(ErrorEstimate(solution, error, False)):
                break
        cause = check.growth(rough, solution) or "The run may not depend smoothly on what is varied."
        raise AccuracyError(
            f"the {what} did not settle to {digits} digits: the last two runs differ by {error:.1e}. {cause}"
        )


def largest_ratio(differences: NumberArray, sizes: FloatArray) -> float:
    """The largest |difference| / size. A difference of zero counts as zero, and NaN as infinite."""
    differences = abs(to_float(differences))
    ratios = np.divide(differences, sizes, out=np.zeros(np.shape(differences)), where=differences != 0)
    return float(np.nan_to_num(ratios, nan=np.inf).max())


def _with_fixed_start(problem: FlowProblem) -> FlowProblem:
    """The problem with a start whose coordinates no longer follow the plateau."""
    start = problem.start
    coordinates = [
        mpq(x) if given is None else given for given, x in zip(start.coordinates, start.values(), strict=True)
    ]
    return dataclasses.replace(problem, start=Location(start.definition, start.chart, coordinates))
