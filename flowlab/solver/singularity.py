"""Why the step size has underflowed: a blow-up, a field that is not smooth, or NaN."""

from __future__ import annotations

import itertools

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution


def diagnose(solution: DenseSolution, rtol: float, saw_nan: bool) -> Ending:
    elapsed = solution.t - solution.segments[0].row(0)[0]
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


def _exponent(solution: DenseSolution, elapsed: mpfr) -> float | None:
    """Fit y′ ~ |t* − t|^(exponent − 1) on intervals ever nearer to t*, and take the fit that changes least.

    The first intervals are not yet asymptotic, and on the last the steps no longer resolve the solution.
    """
    samples = [_speed(solution, solution.t - elapsed * mpfr(10) ** -k) for k in range(2, 32, 2)]
    fits = []
    for (far_gap, far), (near_gap, near) in itertools.pairwise(samples):
        ratios = [abs(a / b) for a, b in zip(near, far, strict=True) if a * b != 0]
        if ratios and 0 < near_gap < far_gap / 4:
            fits.append(1 + float(gmpy2.log(max(ratios)) / gmpy2.log(near_gap / far_gap)))
    pairs = [pair for pair in itertools.pairwise(fits) if max(pair) < 0.99] or itertools.pairwise(fits)
    return min(pairs, key=lambda pair: abs(pair[0] - pair[1]), default=(None, None))[1]


def _speed(solution: DenseSolution, t: mpfr) -> tuple[mpfr, np.ndarray]:
    """The time left, and y′, at the start of the step that holds t."""
    ((segment, _),) = solution.at([t])
    curve, theta = segment.curve(segment.locate(t)), gmpy2.exp2(-200)
    (t0, y0), (t1, y1) = segment.split(curve(0)), segment.split(curve(theta))
    return abs(solution.t - t0), (y1 - y0) / (t1 - t0)
