"""All the zeros of a smooth function on one step, however close they lie."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr
from numpy.polynomial import chebyshev

from flowlab.numbers.types import FloatArray

# g is sampled at the Chebyshev points of this degree. The matrices map the samples to the Chebyshev
# coefficients of g and of g′.
_DEGREE = 8
_POINTS = (1 - np.cos(np.pi * np.arange(_DEGREE + 1) / _DEGREE)) / 2
_POINTS[_DEGREE // 2] = 0.5
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(2 * _POINTS - 1, _DEGREE))
_TO_SLOPE = chebyshev.chebder(_TO_SERIES)

# Past these limits only a change of sign counts. They are met at poles, jumps and multiple zeros.
_MOST_HALVINGS = 120
_MOST_INTERVALS = 600


def refine(g: Callable[[mpfr], mpfr], a: mpfr, b: mpfr, bits: int) -> mpfr:
    """A zero between a and b, where g differs in sign, by the Anderson–Björck method with bisection.

    The result lies on b's side of the zero.
    """
    g_a, g_b = g(a), g(b)
    if g_a == 0:
        return a
    side, resolution, width = g_b > 0, gmpy2.exp2(-bits), abs(b - a)
    for iteration in range(1, 6 * bits):
        if g_b == 0 or abs(b - a) <= resolution * max(abs(a), abs(b)):
            break
        x = b - g_b * (b - a) / (g_b - g_a)
        if iteration % 4 == 0:
            if abs(b - a) > width / 2:
                # Four iterations have not halved the bracket.
                x = (a + b) / 2
            width = abs(b - a)
        # A step shorter than the resolution would never cross the zero, and close the bracket.
        shortest = resolution * abs(b) / 4
        if not abs(x - b) >= shortest:
            x = b + gmpy2.copy_sign(shortest, a - b) if gmpy2.is_finite(x) else (a + b) / 2
        g_x = g(x)
        if (g_x > 0) == (g_b > 0):
            shrink = 1 - g_x / g_b
            g_a *= shrink if shrink > 0 else 0.5
        else:
            a, g_a = b, g_b
        b, g_b = x, g_x
    return b if g_b == 0 or (g_b > 0) == side else a


def zeros(
    g: Callable[[mpfr], mpfr], start: float, bits: int, poles: bool = False, cuts: Sequence[float] = ()
) -> list[tuple[mpfr, int]]:
    """The changes of sign of g for θ in (start, 1], each with the sign that follows it.

    The search starts from the intervals between the `cuts`. An interval is halved until its Chebyshev series
    shows that g keeps its sign or is monotonic. A change of sign at a pole counts only if `poles` is true.
    """
    g = functools.cache(g)
    ends = sorted({mpfr(start), mpfr(1), *(mpfr(cut) for cut in cuts if cut > start)})
    found, pending = [], [(a, b, 0) for a, b in itertools.pairwise(ends)][::-1]
    scale = max((abs(g(x)) for x in ends if gmpy2.is_finite(g(x))), default=0)
    for visited in range(2 * _MOST_INTERVALS):
        if not pending:
            break
        a, b, depth = pending.pop()
        values = [g(a + (b - a) * x) for x in _POINTS.tolist()]
        sizes = sorted(abs(value) for value in values if gmpy2.is_finite(value))
        if not sizes or sizes[-1] == 0:
            continue
        scale = max(scale, sizes[-1]) if depth == 0 else scale
        is_smooth = len(sizes) == len(values)
        may_halve = depth < (_MOST_HALVINGS if is_smooth else 16) and visited < _MOST_INTERVALS
        if may_halve and not (is_smooth and _is_simple(np.array([float(x / sizes[-1]) for x in values]))):
            pending += [((a + b) / 2, b, depth + 1), (a, (a + b) / 2, depth + 1)]
        elif values[0] * values[-1] < 0 or (values[-1] == 0 and abs(values[0]) > 0):
            theta = refine(g, a, b, bits)
            # At a pole the sign changes too, but there g has grown.
            if poles or abs(g(theta)) <= 1e3 * scale:
                found.append((theta, -1 if values[0] > 0 else 1))
    return found


def _is_simple(values: FloatArray) -> bool:
    """Whether samples show that g or g′ keeps its sign. The last two terms estimate what they miss."""
    series, slope = abs(_TO_SERIES @ values), abs(_TO_SLOPE @ values)
    unseen = series[-2:].sum()
    return series[0] > series[1:].sum() + 4 * unseen or slope[0] > slope[1:].sum() + 2 * _DEGREE**2 * unseen
