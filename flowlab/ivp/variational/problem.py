"""A run's problem, set up for its variational equations, and the two-run check on what they give."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import AccuracyError, InputError
from flowlab.codegen.functions import Traced
from flowlab.flows.events import LossBelow
from flowlab.flows.fields import first_memory
from flowlab.flows.problems.formulation import formulate
from flowlab.flows.problems.parameters import Tags, parameters_of, with_parameters
from flowlab.flows.problems.problem import FlowProblem, Problem
from flowlab.flows.problems.user_code import require_present
from flowlab.flows.systems.flow import AT_REST, LINEAR, SPECIAL, SYMMETRIC
from flowlab.ivp.variational.system import VariationalSystem, in_chart, sizes_at, step_for
from flowlab.models.points import Location
from flowlab.models.state import StateLayout
from flowlab.numbers.checks import choice
from flowlab.numbers.exact import rational
from flowlab.numbers.multiprecision import to_float, vector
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
    """The derivatives are by the start's coordinates in `chart`, or by the parameters that `to` names.

    Its methods need the master precision.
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
        excluded = [AT_REST, SYMMETRIC, *[SPECIAL, LINEAR] * bool(self.tags.values)]
        fixed = (
            _with_fixed_start(problem) if self.tags.values and isinstance(problem, FlowProblem) else problem
        )
        self.ivp = formulate(self.tags.tagged(fixed)).traced_throughout(excluded).ivp()
        # Those of the parameters that the field was found to depend on.
        self.found: set[int] = set()
        # The problem and the solution of the last `run`.
        self._latest: tuple[InitialValueProblem, DenseSolution]

    def natural_lengths(self) -> np.ndarray:
        """The size of each quantity that is varied."""
        if self.tags.values:
            return np.array([abs(float(x)) or 1.0 for x in self.tags.values])
        if isinstance(self.problem, FlowProblem):
            return sizes_at(self.ivp.system.sizes(self.start_chart), self.start)  # type: ignore[attr-defined]
        peaks = self.record.solution.peaks()
        return np.where(peaks > 0, peaks, peaks.max() or 1)

    def run(
        self, kind: type[System], columns: np.ndarray, tolerance: Tolerance
    ) -> tuple[System, DenseSolution]:
        """Each of the `columns` is a change of the varied quantities. For parameters they are diagonal."""
        columns = np.frompyfunc(mpfr, 1, 1)(columns)

        def first(mode: Mode, y: np.ndarray) -> np.ndarray:
            self.found |= (
                {k for k, _ in self.tags.places(mode.field)} if isinstance(mode.field, Traced) else set()
            )
            return self._first_variations(system, mode, y, columns)

        system = kind(self.ivp, first, self.tags, columns.diagonal(), {})
        system.levels = self._level_changes(system, columns)
        if not isinstance(self.problem, FlowProblem):
            system.recent_sizes = self._recent_sizes
        solution = integrate(ivp := dataclasses.replace(self.ivp, system=system), tolerance)
        self._latest = ivp, solution
        if solution.reason in _UNFINISHED:
            message = solution.ending and solution.ending.message(float(solution.t), {})
            raise AccuracyError(f"the variational equations could not be followed. {message}")
        return system, solution

    def _recent_sizes(self, t: mpfr) -> np.ndarray:
        ((segment, _),) = self.record.solution.at([t])
        step = segment.locate(t) if segment.steps else 0
        return abs(segment.arithmetic.floats(segment.y[max(step - 1, 0) : step + 1])).max(axis=0)

    def _first_variations(
        self, system: VariationalSystem, mode: Mode, y: np.ndarray, columns: np.ndarray
    ) -> np.ndarray:
        variations = np.full((1 + len(y), len(columns)), mpfr(0), dtype=object)
        if not isinstance(problem := self.problem, FlowProblem):
            return variations if self.tags.values else np.vstack([variations[:1], columns])
        chart, n = without_memory(mode.frame.chart), problem.size
        if not self.tags.values:
            variations[1 : 1 + n] = in_chart(self.start_chart, chart, self.start, columns)
        if memory := problem.rule.memory:
            inner: Any = system.inner
            program = first_memory(StateLayout(inner.objective, chart), memory, inner.structure.defined_in)
            point = vector([mpfr(0), *y[:n]])
            variations[1 + n :] = system.changes(inner.traced(program, None), point, variations[: 1 + n])
        return variations

    def _level_changes(self, system: VariationalSystem, columns: np.ndarray) -> dict[Any, np.ndarray]:
        """A loss event's level may be a part of the start's loss, or of the plateau's."""
        events = enumerate(self.problem.events)
        relative = {
            k: event for k, event in events if isinstance(event, LossBelow) and event.of and event.stop
        }
        return {k: rational(e.value) * self._loss_changes(e.of, columns) for k, e in relative.items()}

    def _loss_changes(self, of: str | None, columns: np.ndarray) -> np.ndarray:
        problem: Any = self.problem
        step = step_for(problem.definition) / 2**8
        if self.to not in ("start", *problem.definition.variables) or (self.to, of) == ("start", "plateau"):
            return 0 * columns[0]

        def loss(change: np.ndarray) -> mpfr:
            definition, start = problem.definition, self.start
            if self.tags.values:
                values = [x + mpq(dx) for x, dx in zip(self.tags.values, change, strict=True)]
                definition = with_parameters(problem, self.to, values).definition  # type: ignore[union-attr]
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


def largest_ratio(differences: np.ndarray, sizes: np.ndarray) -> float:
    differences = abs(to_float(differences))
    ratios = np.divide(differences, sizes, out=np.zeros(np.shape(differences)), where=differences != 0)
    return float(np.nan_to_num(ratios, nan=np.inf).max())


def _with_fixed_start(problem: FlowProblem) -> FlowProblem:
    """Its coordinates no longer refer to the plateau."""
    start = problem.start
    coordinates = [
        mpq(x) if given is None else given for given, x in zip(start.coordinates, start.values(), strict=True)
    ]
    return dataclasses.replace(problem, start=Location(start.definition, start.chart, coordinates))
