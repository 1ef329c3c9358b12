"""The promise of `digits`: two runs at different tolerances, tightened until they agree."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.checks import FLOAT_DIGITS
from flowlab.arithmetic.multiprecision import to_float
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Reason
from flowlab.solver.solution import DenseSolution, Work
from flowlab.solver.system import ErrorScale, HybridSystem, Tolerance

# The rougher tolerance lies this many digits beyond those asked for, and the finer one this many more.
_ROUGH, _FINER = 0.7, 1.5
_ATTEMPTS = 6
_MOST_EXTRA_DIGITS = 130
# A repeated attempt that took more calls than this in multiprecision is the last.
_MOST_CALLS = 100_000
# Times this near an end, relative to the time elapsed, are "near" it.
NEAR = 0.01


class CheckpointStore(Protocol):
    """Where runs are kept as they grow, so that a later call can go on with them."""

    def load(self, tolerance: Tolerance) -> DenseSolution | None: ...

    def keep(self, tolerance: Tolerance, solution: DenseSolution) -> None: ...


@dataclass(frozen=True)
class ErrorEstimate:
    solution: DenseSolution
    # The largest difference between the two runs, in the measure of the promise.
    error: float
    holds: bool
    disagreement: str = ""


def integrate_resumably(
    store: CheckpointStore | None, system: HybridSystem, tolerance: Tolerance
) -> DenseSolution:
    if store is None:
        return integrate(system, tolerance)
    solution = store.load(tolerance)
    if solution is None or solution.ending is None:
        solution = integrate(system, tolerance, solution, lambda growing: store.keep(tolerance, growing))
        store.keep(tolerance, solution)
    return solution


def integrate_checked(
    system: HybridSystem, digits: int, store: CheckpointStore | None = None
) -> ErrorEstimate:
    """The finer of two runs that agree to `digits`, or the best that could be had."""
    goal, working, work = 10.0**-digits, digits + _ROUGH, Work()
    highest = FLOAT_DIGITS + 0.5 if system.floats_only else digits + _MOST_EXTRA_DIGITS
    verdicts = []
    for attempt in range(_ATTEMPTS):
        working = min(working, highest)
        rough, fine = (
            integrate_resumably(
                store, system, Tolerance(10.0 ** -(working + extra), None, True, True, not extra)
            )
            for extra in (0, _FINER)
        )
        work += rough.work + fine.work
        with fine.precision(), np.errstate(all="ignore"):
            error, disagreement = _difference(system, rough, fine, goal)
        if system.floats_only and digits > FLOAT_DIGITS:
            error, disagreement = max(error, 10.0**-FLOAT_DIGITS), "the function, which computes in float64"
        verdicts.append(ErrorEstimate(fine, error, error <= goal, disagreement))
        is_costly = (
            attempt > 0 and fine.work.calls > _MOST_CALLS and not fine.segments[-1].arithmetic.is_compiled
        )
        if error <= goal or working >= highest or is_costly or fine.reason is Reason.WORK_LIMIT:
            break
        # Once two runs have parted altogether, their difference no longer says how much is missing.
        working += math.log10(error / goal) + 1 if error < 1e-2 else max(digits, 6) * (1 + attempt)
    best = min(reversed(verdicts), key=lambda verdict: verdict.error)
    best.solution.work = work
    return best


def _difference(
    system: HybridSystem, rough: DenseSolution, fine: DenseSolution, goal: float
) -> tuple[float, str]:
    """The largest relative difference, and where it is. Rows that a singularity spoils leave `fine`."""
    t0 = mpfr(system.t0)

    def time_error(a: mpfr, b: mpfr) -> float:
        return float(abs(a - b) / max(abs(b), abs(b - t0))) if a != b else 0.0

    is_cut_short = Reason.WORK_LIMIT in (rough.reason, fine.reason)
    differences = [(0.0, "")]
    if is_cut_short:
        if abs(rough.t - t0) < abs(fine.t - t0):
            fine.trim(rough.t)
            fine.t, fine.ending = fine.last()[1], rough.ending
            fine.events = [event for event in fine.events if abs(event.t - t0) <= abs(fine.t - t0)]
    elif rough.reason != fine.reason and {rough.reason, fine.reason} != {Reason.EVENT, Reason.REACHED}:
        return math.inf, f"the end, which was {rough.reason} in one run and {fine.reason} in the other"
    else:
        differences.append((time_error(rough.t, fine.t), "the time of the end"))

    # Whether a mark at the very end falls just before or after it is beyond the digits asked for.
    last = abs(fine.t - t0) * (1 - mpfr(goal))
    for name in {event.name for event in rough.events + fine.events}:
        met = (
            [m.t for m in solution.events if m.name == name and abs(m.t - t0) < last]
            for solution in (rough, fine)
        )
        for a, b in itertools.zip_longest(*met):
            if a is None or b is None:
                return math.inf, f"an event or passage at t = {float(a or b):.6g} that only one run met"
            differences.append((time_error(a, b), f"the time of the event or passage at t = {float(b):.6g}"))

    times, errors = _errors(system, rough, fine)
    if fine.falls_short and not is_cut_short:
        spoilt = next((k for k, error in enumerate(errors) if error > goal), len(errors))
        if spoilt < len(errors) and abs(fine.t - times[spoilt]) < NEAR * abs(fine.t - t0):
            fine.trim(times[spoilt - 1])
            errors = errors[:spoilt]
    worst = int(np.argmax(errors))
    return max(*differences, (float(errors[worst]), f"the state at t = {float(times[worst]):.6g}"))


def _errors(system: HybridSystem, rough: DenseSolution, fine: DenseSolution) -> tuple[list[mpfr], np.ndarray]:
    """The difference of the states at each step of `fine`, and in the middle of each."""
    t0 = mpfr(system.t0)
    corners = [event.t for event in fine.events if isinstance(event.name, str)]
    all_times, all_errors, peak = [], [], None
    for segment in fine.segments:
        points = [segment.row(0)]
        for step in range(segment.steps):
            middle = mpfr(segment.stop if step == segment.steps - 1 else 1) / 2
            points += [segment.split(segment.curve(step)(middle)), segment.row(step + 1)]
        times, rows = [t for t, _ in points], np.array([y for _, y in points])
        others = rough.at(times)
        if segment is fine.segments[-1] and fine.reason == rough.reason and not fine.falls_short:
            others[-1] = rough.last()[::2]
        is_near = np.array(
            [any(abs(t - corner) < NEAR * abs(corner - t0) for corner in corners) for t in times]
        )

        errors = np.full(len(times), np.nan)
        for view in system.error_measures(segment.frame):
            wanted = np.isnan(errors) & ~(is_near & view.is_fragile)
            if wanted.any():
                ours = np.array([view(segment.frame, y) for y in rows])
                theirs = np.array([view(other.frame, y) for other, y in others])
                sizes, peak = _sizes(abs(to_float(ours)), view.sizes, peak)
                errors[wanted] = np.max(abs(to_float(ours - theirs)) / sizes, axis=1)[wanted]
        if segment.reparametrised:
            # Where the clock stands still the speed is infinite, and the state is no smooth function of t.
            errors[0] = 0
            errors[-1] *= segment.stop == 1 or segment is fine.segments[-1]
        all_times += times
        all_errors.append(np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
    return all_times, np.concatenate(all_errors)


def _sizes(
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
