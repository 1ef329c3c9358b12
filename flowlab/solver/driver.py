"""One run at one tolerance: from regime to regime, in the arithmetic that each stretch needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.base import progress
from flowlab.solver import precision_control
from flowlab.solver.budget import WorkBudget
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.events import crossings
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment, Work
from flowlab.solver.system import TIME_LEFT, Entry, InitialValueProblem, Mode, Role, Tolerance

# The most numbers that one piece may hold for each of its stages.
_PIECE_SIZE = 10**6


def integrate(
    ivp: InitialValueProblem,
    tolerance: Tolerance,
    solution: DenseSolution | None = None,
    keep: Callable[[DenseSolution], None] | None = None,
) -> DenseSolution:
    """Follow a course to its end, or go on with an unfinished `solution`."""
    bits = max(MASTER_BITS, int(tolerance.bits) + 256)
    with precision(bits), np.errstate(all="ignore"), progress.Bar("integrating", 1) as report:
        system, ivp = ivp.system, ivp.system.prepare(ivp, tolerance)
        driver = _Driver(ivp, tolerance, solution or DenseSolution(t=mpfr(ivp.t0)), keep, report)
        solution = driver.solution
        if solution.segments:
            segment, _, y = solution.last()
            entry: Entry | Ending = system.resume(ivp, segment, y, tolerance)
        else:
            entry = driver.start(*system.begin(ivp, tolerance))
        while not isinstance(entry, Ending):
            entry = driver.leg(*entry)
        solution.ending = entry
        solution.ending = system.explain(ivp, solution, entry)
    return solution


class _Driver:
    def __init__(
        self,
        ivp: InitialValueProblem,
        tolerance: Tolerance,
        solution: DenseSolution,
        keep: Any,
        report: Callable[[float], None],
    ) -> None:
        self.system, self.tolerance, self.solution, self.keep, self.report = (
            ivp.system,
            tolerance,
            solution,
            keep,
            report,
        )
        self.t0, self.t_end = mpfr(ivp.t0), mpfr(ivp.t_end)
        self.direction = 1 if self.t_end >= self.t0 else -1
        self.narrowest = precision_control.narrowest(tolerance.bits, ivp.system.floats_only)
        self.budget = WorkBudget(solution, self.t0, tolerance.rtol, ivp.max_steps)

    def start(self, mode: Mode, coordinates: np.ndarray) -> Entry | Ending:
        """List the levels that have been passed already."""
        if mode.event_function is None or not any(watch.is_level for watch in mode.event_specs):
            return mode, coordinates
        values = mode.event_function([self.t0, *self._state(mode, coordinates)])
        passed = [
            watch for watch, x in zip(mode.event_specs, values, strict=True) if watch.is_level and x < 0
        ]
        self.solution.events += [
            LocatedEvent(watch.name, self.t0, mode.frame, coordinates, -1) for watch in passed
        ]
        if not any(watch.stops for watch in passed):
            return mode, coordinates
        self.t_end = self.t0
        self.leg(mode, coordinates)
        return Ending(Reason.EVENT)

    def leg(self, mode: Mode, coordinates: np.ndarray) -> Entry | Ending:
        """Follow one regime for as long as it lasts. Between pieces, its rounding errors are audited."""
        solution, tolerance, entered = self.solution, self.tolerance, self.solution.t
        y, is_well_conditioned = (
            self._state(mode, coordinates),
            mode.is_well_conditioned and not tolerance.checked,
        )
        stepper = stepper_for(mode, tolerance, self.narrowest, self.narrowest)
        if mode.sizes.memory and solution.segments:
            stepper.bounds[at.PEAK] = abs(np.vstack([p.y.real for p in solution.segments]).astype(float)).max(
                axis=0
            )
        stepper = stepper if is_well_conditioned else self._audited(stepper, y)
        room = 16 if stepper.is_interpreted else 512 if is_well_conditioned else 48
        state, is_first = stepper.state.pack(y, tolerance.dither), True

        while True:
            before = solution.work.steps
            status, event = self._add_piece(stepper, state, room, is_first)
            is_first &= solution.work.steps == before
            if event is not None and event.name != TIME_LEFT:
                return self._transition(mode, event, entered)
            if mode.reparametrised and status == at.DONE and event is None and solution.t != self.t_end:
                # The clock has run down before the end time.
                solution.t = solution.last()[1]
                return Ending(Reason.NOT_UNIQUE)
            if status == at.DONE:
                solution.t = self.t_end
                return Ending(Reason.REACHED)
            if ending := self.budget.stalled(stepper, status) or self.budget.exhausted():
                return ending
            self.report(float((solution.t - self.t0) / (self.t_end - self.t0)))
            if self.keep:
                self.keep(solution)
            y = list(stepper.state.unpack(stepper.log.y[stepper.counts[at.ROW]]))
            stepper = self._audited(stepper, y)
            state = stepper.state.pack(y)
            room = min(2 * room, 64 if stepper.is_interpreted else 4096) if status == at.FULL else room

    def _state(self, mode: Mode, coordinates: np.ndarray) -> list[mpfr]:
        offset = coordinates if mode.origin is None else coordinates - mode.origin
        return [*offset, *[self.solution.t] * mode.reparametrised]

    def _audited(self, stepper: Stepper, y: list[mpfr]) -> Stepper:
        if self.system.floats_only:
            return stepper
        return precision_control.audited(stepper, [self.solution.t, *y], self.t_end, self.narrowest)

    def _transition(self, mode: Mode, event: LocatedEvent, entered: mpfr) -> Entry | Ending:
        self.solution.t = event.t
        if isinstance(event.name, int):
            return Ending(Reason.EVENT)
        if self.keep and self.solution.segments[-1].steps > 1:
            # A run cannot be taken up at a change of regime, so it is kept as it was one step earlier.
            self.keep(self.solution.without_last_step())
        outcome = self.system.transition(mode, event, self.tolerance)
        return outcome if isinstance(outcome, Ending) else self.budget.after_leg(entered) or outcome

    def _add_piece(
        self, stepper: Stepper, y: np.ndarray, room: int, is_first: bool
    ) -> tuple[int, LocatedEvent | None]:
        """Returns why the piece ended, and the mark that stopped it, if one did."""
        solution, mode, dials, counts = self.solution, stepper.mode, stepper.dials, stepper.counts
        span = abs(self.t_end - solution.t)
        room = min(
            room, self.budget.steps_left, 1 + _PIECE_SIZE // len(y) // (10 if stepper.delegate else len(y))
        )
        dials[at.MIN_STEP] = self.budget.shortest_step
        dials[at.FIRST_STEP] = min(mode.first_step, float(span) / 16)
        if mode.reparametrised:
            stepper.open_log(y, room, 0, 1e300, 1e300, 1)
        else:
            stepper.open_log(y, room, solution.t, span, self.t_end, self.direction)

        status, stop, event = stepper.advance() if span else at.DONE, 1, None
        while status == at.FLAGGED:
            crossed, spent = crossings(stepper, self._piece(stepper), is_first and counts[at.ROW] == 1)
            self.budget.spend(spent)
            is_done = stepper.log.sigma[counts[at.ROW]] == stepper.clock[at.SPAN]
            for theta, watch, crossing in crossed:
                if watch.role is Role.EVENT and watch.name != TIME_LEFT:
                    solution.events.append(crossing)
                if watch.stops and not (is_done and watch.role is Role.HINT):
                    stop, event = theta, crossing
            status = (
                at.DONE if event or is_done else at.FULL if self.budget.exhausted() else stepper.advance()
            )

        segment = self._piece(stepper, stop)
        segment = (segment.first(segment.steps - 1) if stop == 0 else segment).detached()
        solution.append(segment)
        if status != at.DONE:
            solution.t = segment.row(segment.steps)[0]
        work = Work(segment.steps, *counts[at.REJECTED :].tolist())
        counts[at.REJECTED :] = 0
        self.budget.spend(work.calls * stepper.is_interpreted * mode.field.cost)
        solution.work += work
        if solution.field_arithmetic is None or solution.field_arithmetic.bits < stepper.inner.bits:
            solution.field_arithmetic = stepper.inner
        return status, event

    def _piece(self, stepper: Stepper, stop: Any = 1) -> Segment:
        mode, steps, (sigma, y, coefficients) = stepper.mode, int(stepper.counts[at.ROW]), stepper.log
        where = mode.frame, mode.origin, mode.reparametrised, stepper.state, self.solution.t, self.direction
        return Segment(*where, sigma[: steps + 1], y[: steps + 1], coefficients[:steps], stop)
