"""One run of a hybrid system at one tolerance.

`integrate` loops over modes. Within a mode, the stepper takes a segment of steps at a time. Between
segments the driver checks the work budget, saves a checkpoint, and adjusts the precision.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpfr

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.types import ExactArray, StoredArray
from flowlab.solver.branches.modes import BranchMode, transition, with_guards
from flowlab.solver.budget import WorkBudget
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.events import locate_events
from flowlab.solver.invariance import Subspace
from flowlab.solver.method_choice import MethodChoice
from flowlab.solver.noise import within_domain
from flowlab.solver.precision_control import adjust_precision, narrowest
from flowlab.solver.radau.layout import BUFFER_FULL, FINISHED, POSSIBLE_EVENT
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.solution import DenseSolution, LocatedEvent
from flowlab.solver.step_limits import Breaks, longest_step
from flowlab.solver.system import TIME_LEFT, Entry, EventSpec, InitialValueProblem, Mode, Role, Tolerance
from flowlab.solver.taylor.stepper import TaylorStepper
from flowlab.tracing.tape import Untraceable

# The most numbers that a segment holds for each stage, which bounds its memory and its time.
_SEGMENT_SIZE = 10**6
# A step's error is small relative to the state at its end. Early in the first step the state may be far
# smaller, so that step is taken again if an event lies before this fraction of it.
_EARLY = 2.0**-7
# The search between samples is in float64, so below this tolerance only a guard places a kink well enough.
_FINEST_SEARCH = 1e-15


def integrate(
    ivp: InitialValueProblem,
    tolerance: Tolerance,
    solution: DenseSolution | None = None,
    checkpoint: Callable[[DenseSolution], None] | None = None,
    activity: str = "integrating",
) -> DenseSolution:
    """Integrate to the end, or continue an unfinished `solution`.

    `checkpoint` is called with the solution after each segment. `activity` labels the progress bar.
    """
    bits = max(MASTER_BITS, int(tolerance.bits) + 256)
    with precision(bits), np.errstate(all="ignore"), progress.Bar(activity, 1) as report:
        system, ivp = ivp.system, ivp.system.prepare(ivp, tolerance)
        driver = _Driver(ivp, tolerance, solution or DenseSolution(t=mpfr(ivp.t0)), checkpoint, report)
        solution = driver.solution
        if solution.segments:
            segment, _, y = solution.last()
            driver.recall_subspace()
            entry: Entry | Ending = system.resume(ivp, segment, y, tolerance)
        else:
            entry = driver.start(*system.begin(ivp, tolerance))
        while not isinstance(entry, Ending):
            entry = driver.integrate_mode(*entry)
        solution.ending = entry
        solution.ending = system.explain(ivp, solution, entry)
    return solution


@dataclass
class _Driver:
    """The state of one call of `integrate`, which adds segments to `solution`."""

    ivp: InitialValueProblem
    tolerance: Tolerance
    solution: DenseSolution
    checkpoint: Callable[[DenseSolution], None] | None
    report: progress.Bar

    def __post_init__(self) -> None:
        self.system, self.t0, self.t_end = self.ivp.system, mpfr(self.ivp.t0), mpfr(self.ivp.t_end)
        self.narrowest = narrowest(self.tolerance.bits, self.system.floats_only)
        self.budget = WorkBudget(self.solution, self.ivp, self.tolerance.rtol)
        self.breaks = Breaks(self.ivp, (FLOAT64 if self.system.floats_only else self.narrowest).bits)
        self.subspace: Subspace | None = None
        self.peaks, self.last_in_peaks = np.zeros(1), 0

    def recall_subspace(self) -> None:
        """Find the invariant subspace of the start again, for a run that is resumed."""
        mode, coordinates = self.system.begin(self.ivp, self.tolerance)
        stepper = self._stepper_for(mode)
        stepper.start_at([self.t0, *self._state(mode, coordinates, self.t0)])
        self.subspace = stepper.subspace

    def start(self, mode: Mode, coordinates: ExactArray) -> Entry | Ending:
        """Record the level events that hold at the start. A terminal one ends the run there."""
        if mode.event_function is None or not mode.has_levels:
            return mode, coordinates
        values = mode.event_function([self.t0, *self._state(mode, coordinates, self.t0)])
        passed = [spec for spec, x in zip(mode.event_specs, values, strict=True) if spec.is_level and x < 0]
        self.solution.events += [LocatedEvent(e.name, self.t0, mode.frame, coordinates, -1) for e in passed]
        if not any(spec.stops for spec in passed):
            return mode, coordinates
        self.t_end = self.t0
        self.integrate_mode(mode, coordinates)
        return Ending(Reason.EVENT)

    def integrate_mode(self, mode: Mode, coordinates: ExactArray) -> Entry | Ending:
        """Add segments until an event leaves the mode or the run ends. Returns what follows."""
        if self.tolerance.rtol < _FINEST_SEARCH and mode.has_kinks:
            with contextlib.suppress(Untraceable):
                mode, coordinates = with_guards(mode, self.solution.t, coordinates, self.ivp, self.tolerance)
        solution, entered, stepper = self.solution, self.solution.t, self._stepper_for(mode)
        y = self._state(mode, coordinates, entered)
        if solution.segments:
            stepper.enter_after(self.subspace, y)
        else:
            stepper.start_at([entered, *y])
        self.subspace = stepper.subspace
        span = float(abs(self.t_end - self.t0))
        stepper.set_limits(span, longest_step(mode, self.ivp.max_step, span, self.tolerance))
        self.breaks.pass_up_to(solution.t)
        if mode.sizes.memory and solution.segments:
            self.peaks = np.maximum(self.peaks, solution.peaks(self.last_in_peaks))
            self.last_in_peaks = len(solution.segments) - 1
            stepper.set_peaks(self.peaks)
        is_trusted = mode.is_well_conditioned and not self.tolerance.checked
        stepper = stepper if is_trusted else self._adjust_precision(stepper, y)
        # Segments start short where the precision may have to change, or where steps are slow.
        capacity = 16 if stepper.is_interpreted else 512 if is_trusted else 48
        state, steps_before = stepper.state.pack(y, self.tolerance.dither), solution.work.steps

        choice = MethodChoice(self.system)

        while True:
            is_first = solution.work.steps == steps_before
            unrounded = None if solution.segments else [self.t0, *y]
            status, event = self._add_segment(stepper, state, capacity, unrounded, is_first=is_first)
            if event is not None and event.name != TIME_LEFT:
                return self._transition(mode, event, entered)
            if mode.reparametrised and status == FINISHED and event is None and solution.t != self.t_end:
                # The new independent variable has run out, and the time has stood still short of its end.
                solution.t = solution.last()[1]
                return Ending(Reason.NOT_UNIQUE)
            if status == FINISHED and self._bound == self.t_end:
                solution.t = self.t_end
                return Ending(Reason.REACHED)
            if status == FINISHED:
                solution.t = solution.last()[1]
                self.breaks.pass_next()
                self.breaks.pass_up_to(solution.t)
                stepper.restart()
            ending = self.budget.after_segment(stepper, status, self.t_end)
            if outcome := self._guard_kinks(mode, ending) if mode.has_kinks else ending:
                return outcome
            self._report(self.solution.t)
            if self.checkpoint:
                self.checkpoint(solution)
            y = within_domain(stepper, solution.t, list(stepper.state.unpack(stepper.segment().y[-1])))
            last, stepper = stepper, self._adjust_precision(choice.next(stepper, status, [solution.t, *y]), y)
            state = stepper.state.pack(y)
            if type(last) is not type(stepper) or last.state <= DOUBLE_DOUBLE < stepper.state:
                capacity = 16
            elif status == BUFFER_FULL:
                capacity = min(2 * capacity, 64 if stepper.is_interpreted or stepper.state.is_wide else 4096)

    def _guard_kinks(self, mode: Mode, ending: Ending | None) -> Entry | Ending | None:
        """The mode with guards at its kinks if the run creeps or has stalled, and otherwise `ending`.

        Guards come last, because short steps cross a kink far more quickly. But those cannot slide along one.
        """
        creeps, self.budget.creeps = self.budget.creeps, False
        needs_guards = ending.reason is not Reason.WORK_LIMIT if ending else creeps
        if not needs_guards:
            return ending
        try:
            return with_guards(mode, *self.solution.last()[1:], self.ivp, self.tolerance)
        except Untraceable as error:
            if not (creeps and self.budget.fails_often) or self.ivp.max_steps is not None:
                return ending
            raise InputError(
                f"by t = {float(self.solution.t):.4g} the run slides along a kink, which guards cannot "
                f"follow here: {error}; expected an earlier end, or a smooth function, such as softplus for "
                "ReLU"
            ) from None

    def _report_steps(self, stepper: Stepper) -> None:
        segment = stepper.segment()
        self._report(segment.row_time(segment.steps))

    def _report(self, t: mpfr) -> None:
        if self.t_end != self.t0:
            self.report(float((t - self.t0) / (self.t_end - self.t0)), f"t = {float(t):.6g}")

    @property
    def _bound(self) -> mpfr:
        """The time that the next segment may not pass."""
        return self.t_end if self.breaks.next is None or self.t_end == self.t0 else self.breaks.next

    def _is_terminal(self, spec: EventSpec) -> bool:
        """Whether the zero that has just been listed ends the mode."""
        return spec.stops or 0 < spec.count <= sum(event.name == spec.name for event in self.solution.events)

    def _stepper_for(self, mode: Mode) -> Stepper:
        return stepper_for(self.system, mode, self.tolerance, self.narrowest, self.narrowest, TaylorStepper)

    def _state(self, mode: Mode, coordinates: ExactArray, t: mpfr) -> list[mpfr]:
        """The stepper's variables: the coordinates less the origin, and the time if that is a variable."""
        offset = coordinates if mode.origin is None else coordinates - mode.origin
        return [*offset, t] if mode.reparametrised else [*offset]

    def _adjust_precision(self, stepper: Stepper, y: list[mpfr]) -> Stepper:
        if self.system.floats_only:
            return stepper
        return adjust_precision(self.system, stepper, [self.solution.t, *y], self.t_end, self.narrowest)

    def _transition(self, mode: Mode, event: LocatedEvent, entered: mpfr) -> Entry | Ending:
        """What follows the terminal event of a mode that began at the time `entered`."""
        self.solution.t = event.t
        self._report(self.solution.t)
        if isinstance(event.name, int):
            return Ending(Reason.EVENT)
        if self.checkpoint and self.solution.segments[-1].steps > 1:
            # A run cannot be resumed at a transition, so it is saved as it was one step earlier.
            self.checkpoint(self.solution.without_last_step())
        if isinstance(outcome := transition(self.system, mode, event, self.tolerance), Ending):
            return outcome
        detects_zeno = self.system.detects_zeno or isinstance(mode, BranchMode)
        return self.budget.after_transition(entered, self.system, detects_zeno) or outcome

    def _add_segment(
        self, stepper: Stepper, y: StoredArray, capacity: int, unrounded: list[mpfr] | None, *, is_first: bool
    ) -> tuple[int, LocatedEvent | None]:
        """Take up to `capacity` steps from y, locate their events, and append both to the solution.

        Returns the stepper's status and the terminal event, if any. With such an event, the status is
        FINISHED. `is_first` marks a mode's first segment, and `unrounded` is as in `locate_events`.
        """
        solution, budget, n = self.solution, self.budget, len(y)
        capacity = min(capacity, budget.steps_left, 1 + _SEGMENT_SIZE // n // stepper.matrix.cost)
        begin = functools.partial(
            stepper.begin_segment,
            y,
            solution.t,
            self._bound,
            capacity=capacity,
            min_step=budget.min_step,
            within=self.breaks.within(),
        )
        begin()

        status = FINISHED if solution.t == self.t_end else stepper.advance(self._report_steps)
        theta_end, event = 1, None
        while status == POSSIBLE_EVENT:
            is_first_step = is_first and stepper.control.steps == 1
            crossings, calls = locate_events(
                stepper, is_first_step=is_first_step, unrounded=unrounded if is_first_step else None
            )
            budget.spend(calls)
            early = next((theta for theta, _, _ in crossings if 0 < theta < _EARLY), 0)
            if early and stepper.control.steps == 1 and solution.t == self.t0 and stepper.mode.is_searched:
                h_abs = float(2 * early * stepper.state.floats(stepper.segment().sigma)[1])
                if h_abs > budget.min_step:
                    stepper.restart(h_abs)
                    begin()
                    status = stepper.advance(self._report_steps)
                    continue
            for theta, spec, located in crossings:
                if spec.role is Role.EVENT and spec.name != TIME_LEFT:
                    solution.events.append(located)
                # Rounding may put a guard that lies at the end time just inside the last step.
                slack = abs(self.t_end - solution.t) * 2.0 ** (2 - min(stepper.state.bits, 1000))
                is_at_end = spec.role is Role.GUARD and abs(self.t_end - located.t) <= slack
                if self._is_terminal(spec) and not (
                    stepper.is_finished and (spec.role is Role.HINT or is_at_end)
                ):
                    theta_end, event = theta, located
                    break
            if event or stepper.is_finished:
                status = FINISHED
            else:
                status = BUFFER_FULL if budget.exhausted() else stepper.advance(self._report_steps)

        segment = stepper.segment(theta_end)
        segment = (segment.first(segment.steps - 1) if theta_end == 0 else segment).detached()
        solution.append(segment)
        if status != FINISHED:
            solution.t = segment.row(segment.steps)[0]
        work = stepper.take_work(segment.steps)
        budget.spend_on(stepper, work)
        solution.work += work
        solution.field_arithmetic = max(solution.field_arithmetic or stepper.working, stepper.working)
        return status, event
