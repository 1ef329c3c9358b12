"""The hybrid system of a user's equation with branches."""

from __future__ import annotations

from collections.abc import Sequence

from gmpy2 import mpfr

from flowlab.codegen.functions import Function
from flowlab.codegen.user_functions import CHECKED_OPERATIONS, UserFunction
from flowlab.flows.systems.ode import OdeStructure, OdeSystem
from flowlab.numbers.types import Exact, ExactArray
from flowlab.solver.branches.filippov import ModeFunctions
from flowlab.solver.branches.modes import Branches
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, Segment
from flowlab.solver.system import Entry, EventSpec, InitialValueProblem, Tolerance
from flowlab.tracing.piecewise import PiecewiseTrace

# The trace is compared with the function at about this many points of a run, and at fewer if it is long.
_CHECKED_POINTS = 40


class PiecewiseSystem(OdeSystem):
    """The system of an equation whose branches make its modes. Its parameters are the event functions."""

    transition_cost = 150

    def __init__(
        self,
        f: UserFunction,
        trace: PiecewiseTrace,
        events: tuple[Function, ...],
        structure: OdeStructure,
    ) -> None:
        super().__init__(structure, events)
        self.f, self.functions = f, ModeFunctions(trace)

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        return ivp

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        return self._branches(ivp, tolerance).enter(ivp.t0, ivp.start)

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        return self._branches(ivp, tolerance).enter(segment.row(segment.steps)[0], y)

    def _branches(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Branches:
        base = self.mode_of(None, self.parameters, ivp.start)
        return Branches(self.functions, base, ivp, tolerance, self.f.demoting)

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        """The ending, after a check of the trace against f along the solution."""
        count = CHECKED_OPERATIONS // len(self.functions.trace.tape.nodes)
        self.f.check(_samples(solution.segments, min(max(count, 3), _CHECKED_POINTS)))
        if ending.reason is Reason.WORK_LIMIT and len(solution.segments) > 1000:
            detail = (
                "the run reached its limit on work, after thousands of switches between the branches of f. "
                "The solution so far is kept. If they come ever faster, that is chattering: end the run "
                "earlier, or give f a branch for the state at rest. Otherwise raise max_steps."
            )
            return Ending(Reason.WORK_LIMIT, detail)
        return super().explain(ivp, solution, ending)


def system_of(
    f: UserFunction,
    t_end: Exact,
    events: tuple[Function, ...],
    specs: tuple[EventSpec, ...],
    floor: tuple[float, ...] | None,
) -> OdeSystem:
    """The system of a right-hand side, with branches or without."""
    assert f.start is not None
    field = f.verified(f.start, t_end)
    if isinstance(field, PiecewiseTrace):
        return PiecewiseSystem(f, field, events, OdeStructure(None, specs, floor))
    return OdeSystem.of((field, *events), specs, floor)


def _samples(segments: Sequence[Segment], count: int) -> list[list[mpfr]]:
    """Points within steps, spread over the segments."""
    steps = [
        (segment, k) for segment in segments if segment.steps for k in {segment.steps // 2, segment.steps - 1}
    ]
    # An odd stride does not fall into step with a period of two or four.
    return [
        segment.curve(k)(0.618 * mpfr(segment.stop if k == segment.steps - 1 else 1))
        for segment, k in steps[:: 2 * (len(steps) // (2 * count)) + 1]
    ]
