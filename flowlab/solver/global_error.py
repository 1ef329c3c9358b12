"""The global error estimate behind `digits`: two runs at different tolerances, tightened until they agree."""

from __future__ import annotations

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.checks import FLOAT_DIGITS
from flowlab.arithmetic.formats import FLOAT64
from flowlab.arithmetic.multiprecision import to_float
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Reason
from flowlab.solver.solution import DenseSolution, Work
from flowlab.solver.system import ErrorScale, InitialValueProblem, Tolerance

# The coarse tolerance lies this many digits beyond those asked for, and the finer one this many more.
COARSE, _FINER = 0.7, 1.5
_ATTEMPTS = 6
_MOST_EXTRA_DIGITS = 130
# A repeated attempt that took more calls than this in multiprecision is the last.
_MOST_CALLS = 100_000
# The most steps of the fine run, once the coarse one has stopped in noise.
_STEPS_BEFORE_NOISE = 300
# Times this near an end, relative to the time elapsed, are "near" it.
NEAR = 0.01


class CheckpointStore(Protocol):
    """Where runs are kept as they grow, so that a later call can go on with them."""

    def load(self, tolerance: Tolerance) -> DenseSolution | None: ...

    def keep(self, tolerance: Tolerance, solution: DenseSolution) -> None: ...


@dataclass(frozen=True)
class ErrorEstimate:
    solution: DenseSolution
    # The largest difference between the two runs, relative to the size of each coordinate.
    error: float
    holds: bool
    disagreement: str = ""


def tolerance_pair(digits: float) -> tuple[Tolerance, Tolerance]:
    """For the coarse run, whose local error has these digits, and for the fine one."""
    return (
        Tolerance(10.0**-digits, dense=True, checked=True, dither=True),
        Tolerance(10.0 ** -(digits + _FINER), dense=True, checked=True),
    )


def integrate_resumably(
    store: CheckpointStore | None, ivp: InitialValueProblem, tolerance: Tolerance
) -> DenseSolution:
    if store is None:
        return integrate(ivp, tolerance)
    solution = store.load(tolerance)
    if solution is None or solution.ending is None:
        solution = integrate(ivp, tolerance, solution, lambda growing: store.keep(tolerance, growing))
        store.keep(tolerance, solution)
    return solution


def integrate_checked(
    ivp: InitialValueProblem, digits: int, store: CheckpointStore | None = None
) -> ErrorEstimate:
    """The finer of two runs that agree to `digits`, or the best that could be had."""
    goal, local_digits, work = 10.0**-digits, digits + COARSE, Work()
    highest = FLOAT_DIGITS + 0.5 if ivp.system.floats_only else digits + _MOST_EXTRA_DIGITS
    estimates = []
    for attempt in range(_ATTEMPTS):
        local_digits = min(local_digits, highest)
        coarse, fine = _two_runs(store, ivp, local_digits)
        work += coarse.work + fine.work
        with fine.precision(), np.errstate(all="ignore"):
            error, disagreement = _difference(ivp, coarse, fine, goal)
        if ivp.system.floats_only and digits > FLOAT_DIGITS:
            error, disagreement = max(error, 10.0**-FLOAT_DIGITS), "the function, which computes in float64"
        estimates.append(ErrorEstimate(fine, error, error <= goal, disagreement))
        is_costly = (
            attempt > 0 and fine.work.calls > _MOST_CALLS and not fine.segments[-1].arithmetic.is_compiled
        )
        if error <= goal or local_digits >= highest or is_costly or fine.reason is Reason.WORK_LIMIT:
            break
        # Once two runs have parted altogether, their difference no longer says how much is missing.
        local_digits += math.log10(error / goal) + 1 if error < 1e-2 else max(digits, 6) * (1 + attempt)
    best = min(reversed(estimates), key=lambda estimate: estimate.error)
    best.solution.work = work
    return best


def _is_in_noise(solution: DenseSolution) -> bool:
    return solution.reason is Reason.WORK_LIMIT and bool(solution.ending and solution.ending.is_beyond)


def _two_runs(
    store: CheckpointStore | None, ivp: InitialValueProblem, digits: float
) -> tuple[DenseSolution, DenseSolution]:
    loose, tight = tolerance_pair(digits)
    coarse = integrate_resumably(store, ivp, loose)
    if not _is_in_noise(coarse):
        return coarse, integrate_resumably(store, ivp, tight)
    # The call has to be made again with a floor, so only its cheap beginning is worth checking.
    steps = sum(segment.steps for segment in coarse.segments if segment.arithmetic.is_compiled)
    fine = integrate(dataclasses.replace(ivp, max_steps=min(max(steps, 1), _STEPS_BEFORE_NOISE)), tight)
    fine.ending = coarse.ending
    return coarse, fine


def _difference(
    ivp: InitialValueProblem, coarse: DenseSolution, fine: DenseSolution, goal: float
) -> tuple[float, str]:
    """The largest relative difference, and where it is.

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

    times, errors = state_errors(ivp, coarse, fine, goal)
    if fine.falls_short and not is_cut_short:
        spoilt = next((k for k, error in enumerate(errors) if error > goal), len(errors))
        if spoilt < len(errors) and abs(fine.t - times[spoilt]) < NEAR * abs(fine.t - t0):
            fine.trim(times[spoilt - 1])
            errors = errors[:spoilt]
    elif _is_in_noise(fine) and (spoilt := int(np.argmax(errors > goal))):
        fine.trim(times[spoilt - 1])
        fine.t, errors = fine.last()[1], errors[:spoilt]
        fine.events = [event for event in fine.events if abs(event.t - t0) <= abs(fine.t - t0)]
    worst = int(np.argmax(errors))
    return max(*differences, (float(errors[worst]), f"the state at t = {float(times[worst]):.6g}"))


def state_errors(
    ivp: InitialValueProblem, coarse: DenseSolution, fine: DenseSolution, goal: float = 0.0
) -> tuple[list[mpfr], np.ndarray]:
    """The difference of the states at each step of `fine`, and in the middle of each."""
    t0 = mpfr(ivp.t0)
    corners = [event.t for event in fine.events if isinstance(event.name, str)]
    all_times, all_errors, peak = [], [], None
    for segment in fine.segments:
        points = [segment.row(0)]
        for step in range(segment.steps):
            middle = mpfr(segment.stop if step == segment.steps - 1 else 1) / 2
            points += [segment.split(segment.curve(step)(middle)), segment.row(step + 1)]
        times, rows = [t for t, _ in points], np.array([y for _, y in points])
        others = coarse.at(times)
        if segment is fine.segments[-1] and fine.reason == coarse.reason and not fine.falls_short:
            others[-1] = coarse.last()[::2]
        is_near = np.array(
            [any(abs(t - corner) < NEAR * abs(corner - t0) for corner in corners) for t in times]
        )

        errors = np.full(len(times), np.nan)
        for measure in ivp.system.error_measures(ivp, segment.frame):
            wanted = np.isnan(errors) & ~(is_near & measure.is_fragile)
            if wanted.any():
                ours = np.array([measure(segment.frame, y) for y in rows])
                theirs = np.array([measure(other.frame, y) for other, y in others])
                sizes, peak = reference_sizes(abs(to_float(ours)), measure.sizes, peak)
                differences = abs(to_float(ours - theirs))
                # A component that reaches or leaves zero at a switch does so at another instant in each run.
                for end in [0] * (segment is not fine.segments[0]) + [-1] * (
                    segment is not fine.segments[-1]
                ):
                    is_then = [abs(t - times[end]) <= goal * abs(t - t0) for t in times]
                    is_zero = abs(to_float(ours[end])) <= (0 if peak is None else goal * peak)
                    differences[np.ix_(is_then, is_zero)] = 0
                if ivp.system.may_jump:
                    bits = (FLOAT64 if ivp.system.floats_only else segment.arithmetic).bits
                    for k in np.flatnonzero(np.max(differences / sizes, axis=1) > goal):
                        differences[k] = np.maximum(differences[k] - _blur(coarse, times[k], bits), 0)
                errors[wanted] = np.max(differences / sizes, axis=1)[wanted]
        if segment.reparametrised:
            # Where dt/dσ vanishes the speed is infinite, and the state is no smooth function of t.
            errors[0] = 0
            errors[-1] *= segment.stop == 1 or segment is fine.segments[-1]
        all_times += times
        all_errors.append(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    return all_times, np.concatenate(all_errors)


def _blur(solution: DenseSolution, t: mpfr, bits: int) -> np.ndarray:
    """How far the state moves while the time is too near to t for a field with these bits to place a jump."""
    margin = abs(t) * mpfr(2) ** (3 - bits)
    (_, before), (_, after) = solution.at([t - margin, t + margin])
    return abs(to_float(after - before))


def reference_sizes(
    values: np.ndarray, rule: ErrorScale, peak: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """What each coordinate's error is relative to. Near a zero it is the size over the adjacent steps."""
    padded = np.pad(values, ((2, 2), (0, 0)), mode="edge")
    before, after = np.fmax(padded[:-4], padded[1:-3]), np.fmax(padded[3:-1], padded[4:])
    is_dip = (values <= before) & (values <= after)
    sizes = np.where(is_dip, np.fmax(before, after), values)
    sizes = np.fmax(sizes, np.multiply(rule.follows, np.max(sizes * rule.leads, axis=1, keepdims=True)))
    if rule.memory:
        peaks = np.maximum.accumulate(values if peak is None else np.maximum(values, peak), axis=0)
        sizes, peak = np.fmax(sizes, rule.memory * peaks), peaks[-1]
    return np.fmax(sizes, np.maximum(rule.floor, 1e-305)), peak
