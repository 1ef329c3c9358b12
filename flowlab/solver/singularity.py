"""Why the step size has underflowed: a blow-up, a field that is not smooth, overflow, or NaN."""

from __future__ import annotations

import itertools

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.power_laws import exponent_between, singularity_ahead
from flowlab.numbers.types import ExactArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import Mode

# A state or a speed beyond this is about to overflow in the stepper.
_OVERFLOW = 1e295


def diagnose(solution: DenseSolution, mode: Mode, rtol: float, saw_nan: bool) -> Ending:
    """The ending of a run whose steps have shrunk to nothing.

    `saw_nan` says whether the last rejection was for NaN. Before a singularity, the rows of `solution` that
    are within the tolerance of its time are dropped.
    """
    elapsed = solution.t - solution.segments[0].row(0)[0]
    if saw_nan and elapsed and mode.origin is None and not mode.reparametrised:
        _, t, y = solution.last()
        sizes = np.fmax(abs(to_float(y)), abs(to_float(mode.field([t, *y]))))
        start = solution.segments[0].row(0)[1]
        if np.nanmax(sizes) > _OVERFLOW and abs(y).max() > 1e30 * abs(start).max():
            return _overflow(solution, mode, int(np.argmax(abs(y))), rtol, elapsed)
    exponent = _exponent(solution, elapsed) if elapsed else None
    is_singular = exponent is not None and exponent < 0.99
    if saw_nan and not is_singular:
        return Ending(Reason.NOT_FINITE)
    solution.trim(solution.t - elapsed * max(rtol, 1e-14))
    if not is_singular:
        detail = (
            "the steps shrank to nothing while the speed stayed finite, so the equation is not smooth here. "
            "If it switches between two branches, stop there with an event and go on with the right one."
        )
        return Ending(Reason.BLOW_UP, detail, 1.0, is_beyond=True)
    return Ending(Reason.BLOW_UP, exponent=exponent, is_beyond=True)


def _overflow(solution: DenseSolution, mode: Mode, index: int, rtol: float, elapsed: mpfr) -> Ending:
    """The ending where y[index] overflows: a blow-up at an extrapolated t*, if it is a power of t* − t."""

    def time_scale(t: mpfr) -> mpfr:
        ((_, y),) = solution.at([t])
        return y[index] / mode.field([t, *y])[index]

    last = solution.last()[1]
    scale = time_scale(last)
    # Over these spans y grows by many orders of magnitude, if not by all that it has.
    spans = [gmpy2.copy_sign(min(abs(k * scale), abs(elapsed) * k / 300), elapsed) for k in (100, 300)]
    (near, _), (far, left) = (singularity_ahead(scale, time_scale(last - span), span) for span in spans)
    if -1e6 < far < 0 and abs((near - far) * scale) <= 100 * rtol * abs(elapsed):
        solution.trim(last - spans[0] / 100)
        solution.t = last + left
        return Ending(Reason.BLOW_UP, exponent=float(far), is_beyond=True)
    detail = (
        f"y[{index}] or its derivative overflowed the range of float64. The solution so far is kept. "
        "To go further, solve for its logarithm."
    )
    return Ending(Reason.NOT_FINITE, detail)


def _exponent(solution: DenseSolution, elapsed: mpfr) -> float | None:
    """The exponent p in y′ ~ |t* − t|^(p − 1) at the end t*, or None if there are too few steps.

    It is fitted on intervals ever nearer to t*, and the fit that changes least is taken.

    The first intervals are not yet asymptotic, and on the last the steps no longer resolve the solution.
    """
    samples = [_speed(solution, solution.t - elapsed * mpfr(10) ** -k) for k in range(2, 32, 2)]
    fits = []
    for (far_gap, far), (near_gap, near) in itertools.pairwise(samples):
        ratios = [abs(a / b) for a, b in zip(near, far, strict=True) if a * b != 0]
        if ratios and 0 < near_gap < far_gap / 4:
            fits.append(1 + float(exponent_between(max(ratios), 1, near_gap / far_gap)))
    pairs = [pair for pair in itertools.pairwise(fits) if max(pair) < 0.99] or itertools.pairwise(fits)
    return min(pairs, key=lambda pair: abs(pair[0] - pair[1]), default=(None, None))[1]


def _speed(solution: DenseSolution, t: mpfr) -> tuple[mpfr, ExactArray]:
    """The time left, and y′, at the start of the step that holds t."""
    ((segment, _),) = solution.at([t])
    curve, theta = segment.curve(segment.locate(t)), gmpy2.exp2(-200)
    (t0, y0), (t1, y1) = segment.split(curve(0)), segment.split(curve(theta))
    return abs(solution.t - t0), (y1 - y0) / (t1 - t0)
