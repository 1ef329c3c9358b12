"""Comparing what a function does on stand-ins with what it does on floats."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Function, Numbers, Traced
from flowlab.numbers.multiprecision import precision, to_float
from flowlab.numbers.types import FloatArray, Number
from flowlab.tracing.evaluation import EVALUATED, Evaluation
from flowlab.tracing.piecewise import PiecewiseTrace

# The function on floats, at the time and the state.
Plain = Callable[[float, FloatArray], FloatArray]

# Where the probes lie in the span. No round fraction is among them, since a switch is likely to be at one.
_FRACTIONS = (0.0137, 0.2813, 0.6182, 0.9431)
# Rounding in float64 explains a difference of this many error bounds, with room for another order of sums.
_ROUNDING = 2.0**-42
# Two calls may differ by this share of the function's size, as those of an iteration from a warm start do.
_REPEATABLE = 1e-6


def probes(start: Numbers, t_end: Number | None) -> list[FloatArray]:
    """The start, and a few points across the span with states near it. No component changes its sign."""
    first = np.array([float(x) for x in start])
    t0, y0 = first[0], first[1:]
    span = t0 + 1 if t_end is None else min(max(float(t_end), t0 - 1e100), t0 + 1e100)
    sizes = np.where(y0, y0, abs(y0).max() or 1)
    shares = (0.05 + 0.04 * np.sin(k + np.arange(len(y0)) ** 2) for k in range(len(_FRACTIONS)))
    return [
        first,
        *(np.append(t0 + x * (span - t0), y0 + s * sizes) for x, s in zip(_FRACTIONS, shares, strict=True)),
    ]


def values_at(
    plain: Plain, point: FloatArray, time: Callable[[float], float] = np.float64
) -> FloatArray | None:
    """The function's values, or None if it fails, since the solution may never go to this point."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return plain(time(point[0]), point[1:].copy())
    except Exception:
        return None


def require_repeatable(plain: Plain, points: Sequence[FloatArray], what: str) -> None:
    """Raise an `InputError` if a second call at one of the points gives other values than the first."""
    first = [values_at(plain, point) for point in points]
    for point, before in reversed(list(zip(points, first, strict=True))):
        after = values_at(plain, point)
        if before is None or after is None:
            continue
        with np.errstate(all="ignore"):
            differs = abs(after - before) > _REPEATABLE * abs(before).max()
        if differs.any():
            k = int(np.argmax(differs))
            seen = f"at t = {point[0]:g} it gave {before[k]:.6g}, and then {after[k]:.6g}"
            raise not_repeatable(what, seen)


def not_repeatable(what: str, evidence: str) -> InputError:
    """The error for a function whose values change from call to call."""
    return InputError(
        f"{what} is not repeatable: {evidence}; expected a function of t and y alone. "
        "Draw random numbers outside it, and change a remembered state only between runs"
    )


def agrees(plain: Plain, trace: Traced | PiecewiseTrace, point: FloatArray) -> bool:
    """Whether the trace has the function's values, to within what rounding in float64 can do to them."""
    if (expected := values_at(plain, point)) is None:
        return True
    if isinstance(trace, Traced) and not EVALUATED.issuperset(
        node[0] for node in trace.program.trace(256)[0].nodes
    ):
        # It has called a model, whose sums and derivatives have no bounds here.
        return agrees_in_multiprecision(plain, trace, point)
    with precision(256):
        x = [*map(mpfr, point.tolist())]
        if isinstance(trace, Traced):
            recorded = trace.program.trace(256)[0]
            evaluation = Evaluation(recorded.nodes, x, trace.parameters.__getitem__)
            outputs = recorded.outputs
        else:
            evaluation = trace.evaluation(x, _ROUNDING)
            outputs = trace.path(evaluation).outputs
        found = to_float(evaluation.values(outputs))
    if any(
        cell is not None and cell % 2 == 0 and evaluation.is_inexact(k)
        for k, cell in evaluation.cells.items()
    ):
        return True  # In floats, the point may be on either side of that switch.
    allowed = np.array([evaluation.error_bound(k) for k in outputs]) * _ROUNDING
    if _is_within(found, expected, allowed):
        return True
    # A sum of conditions on the time counts them if it is Python's float, and is their `or` if it is NumPy's.
    expected = values_at(plain, point, float)
    return expected is not None and _is_within(found, expected, allowed)


def agrees_in_multiprecision(plain: Plain, function: Function, point: FloatArray) -> bool:
    """Whether `function` has the values of `plain`. Its values at 53 bits show what rounding can do."""
    if (expected := values_at(plain, point)) is None:
        return True
    found = []
    for bits in (256, 53):
        with precision(bits), warnings.catch_warnings(action="ignore"):
            found.append(to_float(function([*map(mpfr, point.tolist())])))
    with np.errstate(all="ignore"):
        return _is_within(found[0], expected, 1e-6 * abs(found[0]).max() + 1e3 * abs(found[1] - found[0]))


def _is_within(found: FloatArray, expected: FloatArray, allowed: FloatArray) -> bool:
    """Whether the values differ by at most `allowed`. Expected ones that are not finite are skipped."""
    with np.errstate(all="ignore"):
        is_off = (abs(found - expected) > allowed + 1e-290) | np.isnan(found)
        return not np.any(is_off & (abs(expected) < math.inf))
