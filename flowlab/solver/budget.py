"""When a run has to give up: it has reached its limit on work, or it makes no progress."""

from __future__ import annotations

from gmpy2 import mpfr

from flowlab.base.limits import DEFAULT_CALLS, DEFAULT_STEPS, MAX_STEPS
from flowlab.numbers.types import FloatArray
from flowlab.solver import noise
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.radau.layout import STEP_TOO_SMALL
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.singularity import diagnose
from flowlab.solver.solution import DenseSolution, Work
from flowlab.solver.system import HybridSystem, InitialValueProblem, Mode

# Progress is judged over this many attempts, which is more than a sharp but smooth transition takes.
_WINDOW = 1500
# A window of chattering steps moves the state by at most this many tolerances.
_CHATTER = 1e7
# Several guards may be crossed at one instant, but not this many in a row.
_MAX_INSTANT_TRANSITIONS = 40
# The work that a run may do in Python for components in noise, which takes a second or two. A call counts
# for each unknown, and in multiprecision, where the linear algebra is in Python too, for each pair of them.
_MOST_NOISY_WORK = 50_000
# The cost of a call in wide numbers, and of a stored wide number, in calls of a field in Python. The second
# keeps a solution within a gigabyte.
_WIDE_CALL, _WIDE_COEFFICIENT = 0.05, 0.25


class WorkBudget:
    """Counts the work of one run, and watches its progress over windows of `_WINDOW` attempted steps."""

    def __init__(self, solution: DenseSolution, ivp: InitialValueProblem, rtol: float) -> None:
        self.solution, self.t0, self.rtol, self.max_steps = solution, mpfr(ivp.t0), rtol, ivp.max_steps
        self.shortest_step = ivp.system.shortest_step(rtol)
        self.python_calls = self.instant_transitions = self.noisy_work = 0.0
        self.window, self.calls = (solution.work, solution.t), solution.work.calls
        # The mode and the state at the start of the window.
        self.window_start: tuple[Mode, FloatArray] | None = None
        # Two signs of chatter in the last window: the state hardly moved, and over a fifth of the attempts
        # failed.
        self.creeps = self.fails_often = False

    @property
    def steps_left(self) -> int:
        return (self.max_steps or DEFAULT_STEPS) - self.solution.work.steps

    @property
    def min_step(self) -> float:
        return max(self.shortest_step * float(self._elapsed), 1e-305)

    @property
    def _elapsed(self) -> mpfr:
        return abs(self.solution.t - self.t0)

    def spend(self, python_calls: float) -> None:
        """Count work that takes as long as this many calls of a field in Python."""
        self.python_calls += python_calls

    def spend_on(self, stepper: Stepper, work: Work) -> None:
        """Count a segment's work. Compiled steps are limited by their number alone, unless they are wide."""
        if stepper.is_interpreted:
            self.spend(work.calls * stepper.mode.field.cost)
        elif stepper.state.is_wide:
            self.spend(work.calls * _WIDE_CALL + stepper.segment().coefficients.size * _WIDE_COEFFICIENT)

    def exhausted(self) -> Ending | None:
        """The ending of a run that has reached its limit on steps or on calls, or None."""
        is_slow = self.max_steps is None and self.python_calls > DEFAULT_CALLS
        return Ending(Reason.WORK_LIMIT) if is_slow or self.steps_left <= 0 else None

    def after_segment(self, stepper: Stepper, status: int, t_end: mpfr) -> Ending | None:
        """The ending of a run that cannot go on, because of noise, a stall or its work. Otherwise None."""
        calls, self.calls = self.solution.work.calls - self.calls, self.solution.work.calls
        if stepper.is_interpreted and self.max_steps is None and (noisy := noise.in_noise(stepper)).any():
            self.noisy_work += calls * len(noisy) ** (1 if stepper.state.is_compiled else 2)
            if self.noisy_work > _MOST_NOISY_WORK:
                detail = (
                    f"the run stopped, because by t = {float(self.solution.t):.4g} it is in the "
                    f"rounding errors of its larger components. {noise.advice(stepper, noisy)}"
                )
                return Ending(Reason.WORK_LIMIT, detail, is_beyond=True)
        return self._stalled(stepper, status) or (self.exhausted() and self._out_of_work(stepper, t_end))

    def _out_of_work(self, stepper: Stepper, t_end: mpfr) -> Ending:
        """The ending at the limit on work. It advises more steps, unless they are steady and too short."""
        solution, last, ending = self.solution, self.solution.segments[-1], Ending(Reason.WORK_LIMIT)
        if solution.work.steps < _WINDOW:
            return ending
        h = float(abs(solution.t - last.row(0)[0])) / max(last.steps, 1)
        is_steady = h * solution.work.steps <= 2 * self._elapsed
        if is_steady and abs(t_end - solution.t) > MAX_STEPS * h:
            ending = Ending(
                Reason.WORK_LIMIT,
                f"the run reached its limit on work, with steps of {h:.1e}. At that size no max_steps "
                "reaches the end. The solution so far is kept. It changes too fast for so long a span.",
            )
        if (decayed := noise.decayed(stepper)).any():
            return Ending(Reason.WORK_LIMIT, f"{ending.sentence({})} {noise.advice(stepper, decayed)}")
        return ending

    def after_transition(self, entered: mpfr, system: HybridSystem, detects_zeno: bool) -> Ending | None:
        """Count a transition. Returns an ending at the limit on work, or for Zeno behaviour.

        Beyond transitions that accumulate, the solution is not unique.
        """
        self.spend(system.transition_cost)
        is_instant = abs(self.solution.t - entered) <= self.rtol * self._elapsed
        self.instant_transitions = self.instant_transitions + 1 if is_instant else 0
        is_zeno = self.instant_transitions > _MAX_INSTANT_TRANSITIONS and not detects_zeno
        return Ending(Reason.NOT_UNIQUE) if is_zeno else self.exhausted()

    def _has_moved(self, stepper: Stepper) -> bool:
        """Whether the state has moved since the last call by more than chatter would move it.

        Steps that chatter at a jump each move the state by a few tolerances.
        """
        before, y = self.window_start, stepper.state.floats(stepper.segment().y[-1])
        self.window_start = stepper.mode, y
        if before is None or before[0] is not stepper.mode:
            return True
        size = (abs(y) + stepper.atol / self.rtol).max()
        return bool(abs(y - before[1]).max() > min(_CHATTER * self.rtol, 0.01) * size)

    def _stalled(self, stepper: Stepper, status: int) -> Ending | None:
        """The diagnosed ending if the step size has underflowed, or a whole window made no progress."""
        solution, (earlier, then) = self.solution, self.window
        is_stalled = status == STEP_TOO_SMALL and stepper.control.h_abs < stepper.control.min_step
        steps, rejected = solution.work.steps - earlier.steps, solution.work.rejected - earlier.rejected
        if steps + rejected >= _WINDOW:
            # Many failures are a sign of chatter at a jump, where the steps scale with the tolerance.
            least_progress = self.rtol if 4 * rejected > steps else min(self.rtol, 1e-11)
            is_stalled |= abs(solution.t - then) <= least_progress * self._elapsed
            self.window = solution.work, solution.t
            self.creeps, self.fails_often = not self._has_moved(stepper), 4 * rejected > steps
        return diagnose(solution, stepper.mode, self.rtol, stepper.met_nan) if is_stalled else None
