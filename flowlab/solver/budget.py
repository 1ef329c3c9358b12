"""When a run has to give up: its work is used up, or it gets nowhere."""

from __future__ import annotations

from gmpy2 import mpfr

from flowlab.base.limits import DEFAULT_CALLS, DEFAULT_STEPS
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.singularity import diagnose
from flowlab.solver.solution import DenseSolution

# A run has stalled if this many steps together get nowhere.
_WINDOW = 1500
# A change of regime counts as this many calls of a field in Python.
_TURN_COST = 1000
_MOST_INSTANT_LEGS = 40


class WorkBudget:
    def __init__(self, solution: DenseSolution, t0: mpfr, rtol: float, max_steps: int | None) -> None:
        self.solution, self.t0, self.rtol, self.max_steps = solution, t0, rtol, max_steps
        self.slow_calls = self.instant_legs = 0.0
        self.window = solution.work, solution.t

    @property
    def steps_left(self) -> int:
        return (self.max_steps or DEFAULT_STEPS) - self.solution.work.steps

    @property
    def shortest_step(self) -> float:
        """Far below the tolerance, so that a fast transition is not taken for a singularity."""
        return max(min(1e-40, 1e-5 * self.rtol) * float(self._elapsed), 1e-305)

    @property
    def _elapsed(self) -> mpfr:
        return abs(self.solution.t - self.t0)

    def spend(self, slow_calls: float) -> None:
        self.slow_calls += slow_calls

    def exhausted(self) -> Ending | None:
        is_slow = self.max_steps is None and self.slow_calls > DEFAULT_CALLS
        return Ending(Reason.WORK_LIMIT) if is_slow or self.steps_left <= 0 else None

    def after_leg(self, entered: mpfr) -> Ending | None:
        """Switches that crowd towards one instant leave no rule for what follows it."""
        self.spend(_TURN_COST)
        is_instant = abs(self.solution.t - entered) <= self.rtol * self._elapsed
        self.instant_legs = (self.instant_legs + 1) * is_instant
        return Ending(Reason.NOT_UNIQUE) if self.instant_legs > _MOST_INSTANT_LEGS else self.exhausted()

    def stalled(self, stepper: Stepper, status: int) -> Ending | None:
        solution, (earlier, then) = self.solution, self.window
        is_stalled = status == at.SHORT and stepper.dials[at.STEP] < stepper.dials[at.MIN_STEP]
        steps, rejected = solution.work.steps - earlier.steps, solution.work.rejected - earlier.rejected
        if steps + rejected >= _WINDOW:
            # Many failures are a sign of chatter at a jump, where the steps scale with the tolerance.
            nowhere = self.rtol if 4 * rejected > steps else min(self.rtol, 1e-11)
            is_stalled |= abs(solution.t - then) <= nowhere * self._elapsed
            self.window = solution.work, solution.t
        return (
            diagnose(solution, self.rtol, stepper.counts[at.FAULT] == at.NOT_FINITE) if is_stalled else None
        )
