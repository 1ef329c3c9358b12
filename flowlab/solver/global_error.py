"""The global error estimate behind `digits`: two runs at different tolerances, tightened until they agree."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from gmpy2 import mpfr

from flowlab.base import progress
from flowlab.numbers.checks import FLOAT_DIGITS
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.solver.amplification import PARTED, deepest_dip, growth_of, sharpness
from flowlab.solver.differences import NEAR, Floors, state_errors
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Reason
from flowlab.solver.rising import first_floors
from flowlab.solver.solution import DenseSolution, Work
from flowlab.solver.system import InitialValueProblem, Tolerance

# The coarse tolerance lies this many digits beyond those asked for, and the finer one this many more.
COARSE, _FINER = 0.7, 1.5
_ATTEMPTS = 8
_MOST_EXTRA_DIGITS = 130
# If more than `_FEW_DIGITS` are missing, the floors are lowered first: to `_BELOW_DIP` times the deepest dip
# below them, but not below `_LEAST_FLOOR_FACTOR` times what they were at first.
_FEW_DIGITS, _BELOW_DIP, _LEAST_FLOOR_FACTOR = 3, 1e-3, 1e-230
# A repeated attempt that took more calls than this in wide numbers is the last.
_MOST_CALLS = 1_000_000
# The most steps of the fine run, once the coarse one has stopped in noise.
_STEPS_BEFORE_NOISE = 300


class CheckpointStore(Protocol):
    """Where runs are kept as they grow, so that a later call can go on with them."""

    def load(self, tolerance: Tolerance) -> DenseSolution | None:
        """The run that was last kept for this tolerance, finished or not, or None."""

    def keep(self, tolerance: Tolerance, solution: DenseSolution) -> None:
        """Keep the run at this tolerance, as far as it has come."""


@dataclass(frozen=True)
class ErrorEstimate:
    """The fine run of a checked pair, and whether the estimate of its error `holds` the digits asked for."""

    solution: DenseSolution
    # The largest difference between the two runs, relative to the size of each coordinate.
    error: float
    holds: bool
    # Sentences on where the runs differ, and on how their errors grow.
    disagreement: str = ""


@functools.lru_cache(maxsize=64)
def tolerance_pair(
    digits: float, floor_factor: float = 1.0, floors: Floors = None
) -> tuple[Tolerance, Tolerance]:
    """The tolerances of the coarse run, whose local error has these digits, and of the fine one."""
    fine = Tolerance(
        10.0 ** -(digits + _FINER), dense=True, checked=True, floor_factor=floor_factor, first_floors=floors
    )
    return dataclasses.replace(fine, rtol=10.0**-digits, dither=True), fine


def integrate_resumably(
    store: CheckpointStore | None,
    ivp: InitialValueProblem,
    tolerance: Tolerance,
    activity: str = "integrating",
) -> DenseSolution:
    """`integrate`, going on from what `store` has of the run, and keeping checkpoints there."""
    if store is None:
        return integrate(ivp, tolerance, activity=activity)
    solution = store.load(tolerance)
    if solution is None or solution.ending is None:
        solution = integrate(
            ivp, tolerance, solution, lambda growing: store.keep(tolerance, growing), activity
        )
        store.keep(tolerance, solution)
    return solution


def integrate_checked(
    ivp: InitialValueProblem, digits: int, store: CheckpointStore | None = None
) -> ErrorEstimate:
    """The finer of two runs that agree to `digits`, or the best that could be had."""
    check, estimates, work = Check(ivp, digits), [], Work()
    for attempt in range(_ATTEMPTS):
        activity = f"tightening the check to {check.local_digits:.0f} digits" if attempt else "integrating"
        coarse, fine = _two_runs(store, ivp, *check.tolerances, activity)
        work += coarse.work + fine.work
        with fine.precision(), np.errstate(all="ignore"):
            if attempt == 0 and check.is_held_up_by_start(fine):
                continue
            estimates.append(estimate := check.compare(coarse, fine))
            is_wide = fine.segments[-1].arithmetic > DOUBLE_DOUBLE
            is_costly = attempt > 0 and is_wide and fine.work.calls > _MOST_CALLS
            if estimate.holds or is_costly or fine.reason is Reason.WORK_LIMIT or not check.tighten(estimate):
                break
    best = min(reversed(estimates), key=lambda estimate: estimate.error)
    best.solution.work = work
    if best.holds:
        return best
    return dataclasses.replace(
        best, disagreement=f"{best.disagreement} {check.growth(coarse, fine)}".rstrip()
    )


class Check:
    """The tolerances and floors of a pair of runs, and how they are tightened when the runs disagree."""

    def __init__(self, ivp: InitialValueProblem, digits: int) -> None:
        self.ivp, self.digits, self.goal = ivp, digits, 10.0**-digits
        self.highest = FLOAT_DIGITS + 0.5 if ivp.system.floats_only else digits + _MOST_EXTRA_DIGITS
        self.local_digits, self.floor_factor, self.partings = min(digits + COARSE, self.highest), 1.0, 0
        self.first_floors: Floors = None
        self.last_error = math.nan

    @property
    def tolerances(self) -> tuple[Tolerance, Tolerance]:
        """The tolerances of the next coarse run and the next fine one."""
        coarse, fine = tolerance_pair(self.local_digits, self.floor_factor, self.first_floors)
        is_in_floats = self.ivp.system.floats_only and self.digits < FLOAT_DIGITS
        if is_in_floats:
            coarse = dataclasses.replace(coarse, least_error=2.0**-52)
        return coarse, fine

    def is_held_up_by_start(self, solution: DenseSolution) -> bool:
        """Whether components that rise from zero used up the work. If so, later runs give them floors."""
        if solution.reason is Reason.WORK_LIMIT and self.ivp.max_steps is None:
            self.first_floors = first_floors(self.ivp, solution)
        return self.first_floors is not None

    def compare(self, coarse: DenseSolution, fine: DenseSolution) -> ErrorEstimate:
        """Estimate the error. It adopts floors for components that rise from zero, if those explain it."""
        error, place = difference(self.ivp, coarse, fine, self.goal, self.first_floors)
        if self.first_floors is None and self._is_far_off(error) and fine.reason is not Reason.WORK_LIMIT:
            floors = first_floors(self.ivp, fine)
            floored = difference(self.ivp, coarse, fine, self.goal, floors) if floors else (error, place)
            if floored[0] < min(error / 10**_FEW_DIGITS, PARTED):
                self.first_floors, (error, place) = floors, floored
        if self.ivp.system.floats_only and self.digits > FLOAT_DIGITS:
            error, place = max(error, 10.0**-FLOAT_DIGITS), "the function, which computes in float64"
        return ErrorEstimate(fine, error, error <= self.goal, f"The limit is {place}.")

    def tighten(self, estimate: ErrorEstimate) -> bool:
        """Prepare a more accurate pair of runs. Returns False if there can be none.

        It lowers the floors if a component rose from far below its floor, and otherwise the tolerance.
        """
        error, has_parted = estimate.error, not estimate.error < PARTED
        # Lower floors that changed nothing are not lowered again.
        may_help = self._is_far_off(error) and (has_parted or error != self.last_error)
        dip, self.last_error = deepest_dip(self.ivp, estimate.solution) if may_help else 1.0, error
        if dip < self.floor_factor * _BELOW_DIP and self.floor_factor > _LEAST_FLOOR_FACTOR:
            enough = 0 if has_parted else self.floor_factor * self.goal / error / 10
            self.floor_factor = max(dip * _BELOW_DIP, enough, _LEAST_FLOOR_FACTOR)
            return True
        self.partings += has_parted
        missing = max(self.digits, 8) * self.partings if has_parted else math.log10(error / self.goal) + 1.5
        if has_parted and estimate.solution.reason in (Reason.REACHED, Reason.EVENT):
            missing = max(
                missing, self.digits + math.log10(sharpness(estimate.solution)) + 2 - self.local_digits
            )
        before, self.local_digits = self.local_digits, min(self.local_digits + missing, self.highest)
        return self.local_digits > before

    def growth(self, coarse: DenseSolution, fine: DenseSolution) -> str:
        """A sentence on when and by how much errors grow, if they do."""
        with fine.precision(), np.errstate(all="ignore"):
            return growth_of(*state_errors(self.ivp, coarse, fine, self.goal, self.first_floors))

    def _is_far_off(self, error: float) -> bool:
        return error > max(min(self.goal * 10**_FEW_DIGITS, PARTED), self.goal)


def _is_in_noise(solution: DenseSolution) -> bool:
    """Whether `WorkBudget` stopped the run because components had decayed into rounding errors."""
    return solution.reason is Reason.WORK_LIMIT and bool(solution.ending and solution.ending.is_beyond)


def _two_runs(
    store: CheckpointStore | None, ivp: InitialValueProblem, loose: Tolerance, tight: Tolerance, activity: str
) -> tuple[DenseSolution, DenseSolution]:
    coarse = integrate_resumably(store, ivp, loose, activity)
    if not _is_in_noise(coarse):
        return coarse, integrate_resumably(store, ivp, tight, activity)
    # The call has to be made again with a floor, so only its cheap beginning is worth checking.
    steps = sum(segment.steps for segment in coarse.segments if segment.arithmetic <= DOUBLE_DOUBLE)
    fine = integrate(dataclasses.replace(ivp, max_steps=min(max(steps, 1), _STEPS_BEFORE_NOISE)), tight)
    fine.ending = coarse.ending
    return coarse, fine


@progress.if_slow("comparing the two runs")
def difference(
    ivp: InitialValueProblem, coarse: DenseSolution, fine: DenseSolution, goal: float, floors: Floors = None
) -> tuple[float, str]:
    """The largest relative difference of two runs in their ends, events and states, and words for where.

    Modifies `fine`: it drops the last steps before a singularity if they miss the goal.
    """
    t0 = mpfr(ivp.t0)

    def time_error(a: mpfr, b: mpfr) -> float:
        return float(abs(a - b) / max(abs(b), abs(b - t0))) if a != b else 0.0

    is_cut_short = Reason.WORK_LIMIT in (coarse.reason, fine.reason)
    differences = [(0.0, "")]
    if is_cut_short:
        if abs(coarse.t - t0) < abs(fine.t - t0):
            fine.trim(coarse.t)
            fine.t, fine.ending = fine.last()[1], coarse.ending
            fine.events = [event for event in fine.events if abs(event.t - t0) <= abs(fine.t - t0)]
    elif coarse.reason != fine.reason and {coarse.reason, fine.reason} != {Reason.EVENT, Reason.REACHED}:
        return math.inf, f"the end, which was {coarse.reason} in one run and {fine.reason} in the other"
    else:
        differences.append((time_error(coarse.t, fine.t), "the time of the end"))

    # Whether an event at the very end falls just before or after it is beyond the digits asked for.
    last = abs(fine.t - t0) * (1 - mpfr(goal))
    for name in {event.name for event in coarse.events + fine.events}:
        met = (
            [m.t for m in solution.events if m.name == name and abs(m.t - t0) < last]
            for solution in (coarse, fine)
        )
        for a, b in itertools.zip_longest(*met):
            if a is None or b is None:
                return math.inf, f"an event or passage at t = {float(a or b):.6g} that only one run met"
            differences.append((time_error(a, b), f"the time of the event or passage at t = {float(b):.6g}"))

    times, errors = state_errors(ivp, coarse, fine, goal, floors)
    if fine.falls_short and not is_cut_short:
        near = bisect.bisect(
            range(len(errors)), 0, key=lambda k: abs(fine.t - times[k]) < NEAR * abs(fine.t - t0)
        )
        # The last row that is kept has to be near.
        near += 2
        spoilt = near + int(np.argmax(np.append(errors[near:] > goal, True)))
        if spoilt < len(errors):
            fine.trim(times[spoilt - 1])
            errors = errors[:spoilt]
    elif _is_in_noise(fine) and (spoilt := int(np.argmax(errors > goal))):
        fine.trim(times[spoilt - 1])
        fine.t, errors = fine.last()[1], errors[:spoilt]
        fine.events = [event for event in fine.events if abs(event.t - t0) <= abs(fine.t - t0)]
    worst = int(np.argmax(errors))
    return max(*differences, (float(errors[worst]), f"the state at t = {float(times[worst]):.6g}"))
