"""Proving a run: it is made again with more digits, until its steps can be enclosed."""

from __future__ import annotations

import math

from flowlab.base import progress
from flowlab.base.errors import AccuracyError
from flowlab.base.limits import MAX_PROVED_DIGITS, MAX_PROVED_UNKNOWNS
from flowlab.base.progress import Bar
from flowlab.flows.problems.formulation import Formulation, OdeFormulation, formulate
from flowlab.flows.problems.problem import Problem
from flowlab.flows.problems.user_code import require_present
from flowlab.networks.perceptron.formulation import PerceptronFormulation
from flowlab.numbers.checks import checked_digits
from flowlab.numbers.multiprecision import MASTER_BITS, bits_for, precision
from flowlab.proofs.deviation import altered_table, deviations
from flowlab.proofs.enclosures.taylor_models import Unproved, working
from flowlab.proofs.perceptron import MeasureStatement, PerceptronStatement
from flowlab.proofs.proof import Proof
from flowlab.proofs.search import Search
from flowlab.proofs.statements import FlowStatement, OdeStatement, ProblemStatement
from flowlab.results.record import Record
from flowlab.solver.driver import integrate
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import Tolerance

_LEAST_DIGITS, _SPARE_DIGITS, _GUARD_BITS = 15, 12, 128
# A run's digits are an estimate, and in another measure. It is called wrong if it misses them by this factor.
_LENIENCE = 10


@progress.if_slow("proving")
def prove(record: Record, problem: Problem, digits: int | None) -> Proof:
    """Prove a run to `digits`, or raise an `AccuracyError` that says why not.

    By default it aims at the run's digits, and at least 15.
    """
    require_present(problem)
    wanted = max(problem.accuracy.digits or 0, _LEAST_DIGITS) if digits is None else checked_digits(digits)
    try:
        if problem.size > MAX_PROVED_UNKNOWNS:
            raise Unproved(f"it has {problem.size} unknowns, and the limit is {MAX_PROVED_UNKNOWNS}")
        formulation = formulate(problem).traced_throughout(())
        formulation.finds_clusters = False
        with precision(MASTER_BITS), working():
            statement = statement_of(formulation)
        _require_provable(statement, record.solution)
    except Unproved as why:
        raise AccuracyError(f"the run cannot be proved: {why}") from None

    ivp, most = formulation.ivp(), min(MAX_PROVED_DIGITS, formulation.most_digits)
    local_digits, progress = min(wanted + _SPARE_DIGITS + statement.spare_digits, most), -1.0
    while True:
        solution, t = integrate(ivp, Tolerance(10.0**-local_digits, dense=True)), float(ivp.t0)
        with (
            solution.precision(),
            working(bits := bits_for(local_digits) + _GUARD_BITS),
            Bar("Proving", 1) as bar,
        ):
            try:
                _require_provable(statement, solution)
                search = Search(statement, solution, local_digits)
                try:
                    search.run(bar)
                finally:
                    t = float(search.enclosure.t)
            except Unproved as why:
                before, progress = progress, abs(t - float(ivp.t0))
                if local_digits >= most or (before > 0 and progress <= 1.001 * before):
                    raise AccuracyError(
                        f"the run could not be proved beyond t = {t:.10g}, "
                        f"even with {local_digits} digits: {why}"
                    ) from None
                local_digits = min(math.ceil(1.6 * local_digits), most)
                continue
            proof = Proof(record, search.enclosure, bits)
            if proof.digits < wanted and local_digits < most:
                local_digits = min(local_digits + wanted - proof.digits + 4, most)
                continue
            proof.deviation, where = max(deviations(record, search.enclosure, proof))
        if digits is not None and proof.digits < wanted:
            raise AccuracyError(
                f"{wanted} digits were asked for, but only {proof.digits} could be proved",
                digits=proof.digits,
            )
        claimed = problem.accuracy.digits
        if claimed and proof.deviation > _LENIENCE * 10.0 ** -min(claimed, proof.digits - 1):
            raise AccuracyError(
                f"the run is not the solution of its problem to its {claimed} digits. "
                f"It is off by {proof.deviation:.1e} in {where}"
            )
        if table := altered_table(record):
            raise AccuracyError(f"the run's table {table} is not the solution that its steps give")
        return proof


def statement_of(formulation: Formulation) -> ProblemStatement:
    """The statement to be proved about a problem. Raises `Unproved` for one that is not covered."""
    if isinstance(formulation, OdeFormulation):
        return OdeStatement(formulation.problem)
    if formulation.is_undamped_natural and formulation.rank < formulation.problem.size:
        raise Unproved("its Fisher matrix is singular, and balls cannot show a rank")
    kind = FlowStatement
    if isinstance(formulation, PerceptronFormulation):
        is_measure = formulation.is_undamped_natural and formulation.definition.is_scalar_pair
        kind = MeasureStatement if is_measure else PerceptronStatement
    return kind(formulation.problem, formulation.defined_in)


def _require_provable(statement: ProblemStatement, solution: DenseSolution) -> None:
    if solution.reason not in statement.ends:
        raise Unproved(
            f"it ends as {solution.reason} at t = {float(solution.t):.10g}, where its field is not smooth. "
            "A run to an earlier time may be proved"
        )
    passed = [event for event in solution.events if isinstance(event.name, str) and event.t != solution.t]
    if passed:
        raise Unproved(
            f"it goes through an end at t = {float(passed[0].t):.10g}. Run it without through=True"
        )
    if not any(segment.steps for segment in solution.segments):
        raise Unproved("it ends where it starts")
