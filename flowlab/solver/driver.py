"""One run at one tolerance: from regime to regime, in the arithmetic that each stretch needs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.multiprecision import LEDGER_BITS, precision
from flowlab.base import progress
from flowlab.solver import precision_control
from flowlab.solver.budget import Allowance
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.events import crossings
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper, stepper_for
from flowlab.solver.solution import Mark, Path, Piece, Work
from flowlab.solver.system import TIME_LEFT, Course, Entry, Regime, Role, Tolerance

# The most numbers that one piece may hold for each of its stages.
_PIECE_SIZE = 10**6


def follow(
    course: Course, tolerance: Tolerance, path: Path | None = None, keep: Callable[[Path], None] | None = None
) -> Path:
    """Follow a course to its end, or go on with an unfinished `path`. `keep` sees the path as it grows."""
    bits = max(LEDGER_BITS, int(tolerance.bits) + 256)
    with precision(bits), np.errstate(all="ignore"), progress.Bar("integrating", 1) as report:
        course.prepare(tolerance)
        driver = _Driver(course, tolerance, path or Path(t=mpfr(course.t0)), keep, report)
        path = driver.path
        if path.pieces:
            piece, _, y = path.last()
            entry: Entry | Ending = course.resume(piece, y, tolerance)
        else:
            entry = driver.start(*course.begin(tolerance))
        while not isinstance(entry, Ending):
            entry = driver.leg(*entry)
        path.ending = entry
        path.ending = course.explain(path)
    return path


class _Driver:
    def __init__(
        self, course: Course, tolerance: Tolerance, path: Path, keep: Any, report: Callable[[float], None]
    ) -> None:
        self.course, self.tolerance, self.path, self.keep, self.report = course, tolerance, path, keep, report
        self.t0, self.t_end = mpfr(course.t0), mpfr(course.t_end)
        self.direction = 1 if self.t_end >= self.t0 else -1
        self.narrowest = precision_control.narrowest(tolerance.bits, course.floats_only)
        self.allowance = Allowance(path, self.t0, tolerance.rtol, course.max_steps)

    def start(self, regime: Regime, coordinates: np.ndarray) -> Entry | Ending:
        """List the levels that have been passed already."""
        if regime.watch is None or not any(watch.is_level for watch in regime.watches):
            return regime, coordinates
        values = regime.watch([self.t0, *self._state(regime, coordinates)])
        passed = [watch for watch, x in zip(regime.watches, values, strict=True) if watch.is_level and x < 0]
        self.path.marks += [Mark(watch.name, self.t0, regime.frame, coordinates, -1) for watch in passed]
        if not any(watch.stops for watch in passed):
            return regime, coordinates
        self.t_end = self.t0
        self.leg(regime, coordinates)
        return Ending(Reason.EVENT)

    def leg(self, regime: Regime, coordinates: np.ndarray) -> Entry | Ending:
        """Follow one regime for as long as it lasts. Between pieces, its rounding errors are audited."""
        path, tolerance, entered = self.path, self.tolerance, self.path.t
        y, is_trusted = self._state(regime, coordinates), regime.trusted and not tolerance.checked
        stepper = stepper_for(regime, tolerance, self.narrowest, self.narrowest)
        if regime.sizes.memory and path.pieces:
            stepper.bounds[at.PEAK] = abs(np.vstack([p.y.real for p in path.pieces]).astype(float)).max(
                axis=0
            )
        stepper = stepper if is_trusted else self._audited(stepper, y)
        room = 16 if stepper.is_interpreted else 512 if is_trusted else 48
        state, is_first = stepper.state.pack(y, tolerance.dither), True

        while True:
            before = path.work.steps
            status, mark = self._add_piece(stepper, state, room, is_first)
            is_first &= path.work.steps == before
            if mark is not None and mark.name != TIME_LEFT:
                return self._turn(regime, mark, entered)
            if regime.clocked and status == at.DONE and mark is None and path.t != self.t_end:
                # The clock has run down before the end time.
                path.t = path.last()[1]
                return Ending(Reason.NOT_UNIQUE)
            if status == at.DONE:
                path.t = self.t_end
                return Ending(Reason.REACHED)
            if ending := self.allowance.stalled(stepper, status) or self.allowance.exhausted():
                return ending
            self.report(float((path.t - self.t0) / (self.t_end - self.t0)))
            if self.keep:
                self.keep(path)
            y = list(stepper.state.unpack(stepper.log.y[stepper.counts[at.ROW]]))
            stepper = self._audited(stepper, y)
            state = stepper.state.pack(y)
            room = min(2 * room, 64 if stepper.is_interpreted else 4096) if status == at.FULL else room

    def _state(self, regime: Regime, coordinates: np.ndarray) -> list[mpfr]:
        offset = coordinates if regime.origin is None else coordinates - regime.origin
        return [*offset, *[self.path.t] * regime.clocked]

    def _audited(self, stepper: Stepper, y: list[mpfr]) -> Stepper:
        if self.course.floats_only:
            return stepper
        return precision_control.audited(stepper, [self.path.t, *y], self.t_end, self.narrowest)

    def _turn(self, regime: Regime, mark: Mark, entered: mpfr) -> Entry | Ending:
        self.path.t = mark.t
        if isinstance(mark.name, int):
            return Ending(Reason.EVENT)
        if self.keep and self.path.pieces[-1].steps > 1:
            # A run cannot be taken up at a change of regime, so it is kept as it was one step earlier.
            self.keep(self.path.without_last_step())
        outcome = self.course.turn(regime, mark, self.tolerance)
        return outcome if isinstance(outcome, Ending) else self.allowance.after_leg(entered) or outcome

    def _add_piece(
        self, stepper: Stepper, y: np.ndarray, room: int, is_first: bool
    ) -> tuple[int, Mark | None]:
        """Returns why the piece ended, and the mark that stopped it, if one did."""
        path, regime, dials, counts = self.path, stepper.regime, stepper.dials, stepper.counts
        span = abs(self.t_end - path.t)
        room = min(
            room, self.allowance.steps_left, 1 + _PIECE_SIZE // len(y) // (10 if stepper.delegate else len(y))
        )
        dials[at.MIN_STEP] = self.allowance.shortest_step
        dials[at.FIRST_STEP] = min(regime.first_step, float(span) / 16)
        if regime.clocked:
            stepper.open_log(y, room, 0, 1e300, 1e300, 1)
        else:
            stepper.open_log(y, room, path.t, span, self.t_end, self.direction)

        status, stop, mark = stepper.advance() if span else at.DONE, 1, None
        while status == at.FLAGGED:
            crossed, spent = crossings(stepper, self._piece(stepper), is_first and counts[at.ROW] == 1)
            self.allowance.spend(spent)
            is_done = stepper.log.sigma[counts[at.ROW]] == stepper.clock[at.SPAN]
            for theta, watch, crossing in crossed:
                if watch.role is Role.MARK and watch.name != TIME_LEFT:
                    path.marks.append(crossing)
                if watch.stops and not (is_done and watch.role is Role.HINT):
                    stop, mark = theta, crossing
            status = (
                at.DONE if mark or is_done else at.FULL if self.allowance.exhausted() else stepper.advance()
            )

        piece = self._piece(stepper, stop)
        piece = (piece.first(piece.steps - 1) if stop == 0 else piece).detached()
        path.append(piece)
        if status != at.DONE:
            path.t = piece.row(piece.steps)[0]
        work = Work(piece.steps, *counts[at.REJECTED :].tolist())
        counts[at.REJECTED :] = 0
        self.allowance.spend(work.calls * stepper.is_interpreted * regime.field.cost)
        path.work += work
        if path.guard is None or path.guard.bits < stepper.inner.bits:
            path.guard = stepper.inner
        return status, mark

    def _piece(self, stepper: Stepper, stop: Any = 1) -> Piece:
        regime, steps, (sigma, y, coefficients) = stepper.regime, int(stepper.counts[at.ROW]), stepper.log
        where = regime.frame, regime.origin, regime.clocked, stepper.state, self.path.t, self.direction
        return Piece(*where, sigma[: steps + 1], y[: steps + 1], coefficients[:steps], stop)
