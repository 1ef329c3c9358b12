"""Functions of the time and the state at many points, with one point in each row of float64 arrays."""

from __future__ import annotations

import functools
import threading

import numpy as np

from flowlab.codegen.compiler import lane_kernel
from flowlab.codegen.functions import Traced
from flowlab.codegen.kernel import Kernel
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import MASTER_BITS
from flowlab.numbers.types import FloatArray, NumberArray

# Each has at least twice the bits of the one before.
WIDENING = FLOAT64, DOUBLE_DOUBLE, Arithmetic(256), Arithmetic(576), Arithmetic(MASTER_BITS)


def kernel_of(function: Traced, working: Arithmetic = FLOAT64, dither: bool = False) -> Kernel:
    """The function's kernel on float64 arrays, for this thread alone. It computes in `working`."""
    return _kernel(function, function.unrolls, working, dither, threading.get_ident())


@functools.lru_cache(maxsize=512)
def _kernel(function: Traced, unrolls: bool, working: Arithmetic, dither: bool, thread: int) -> Kernel:
    if working == FLOAT64 and unrolls:
        return lane_kernel(function, dither)
    return function.kernel(FLOAT64, working, dither=dither)


def interpreted(function: Traced) -> Traced:
    """A copy of the function that the interpreter evaluates, so that no machine code is written."""
    return Traced(function.program, function.parameters, unrolls=False)


def at_rows(
    function: Traced, t: FloatArray, y: FloatArray, working: Arithmetic = FLOAT64, dither: bool = False
) -> FloatArray:
    """The function at each time in t and row of y, computed in `working` and rounded to floats."""
    if not len(t):
        return np.empty((0, function.outputs))
    return kernel_of(function, working, dither).at_rows(t, y)


def guarded(function: Traced, t: FloatArray, y: FloatArray) -> FloatArray:
    """The function at each row, computed with the guard digits of double-double."""
    return at_rows(function, t, y, DOUBLE_DOUBLE)


def settled(function: Traced, t: FloatArray, y: FloatArray) -> FloatArray:
    """The function at each row, in ever wider arithmetic until two in turn agree to three digits."""
    values, rows = at_rows(interpreted(function), t, y), np.arange(len(t))
    for working in WIDENING[1:]:
        finer = at_rows(function, t[rows], y[rows], working)
        is_open = ~(largest(abs(values[rows] / finer - 1)) < 1e-3)
        values[rows], rows = finer, rows[is_open]
    return values


def dithered(y: FloatArray) -> FloatArray:
    """y, moved by a rounding error whose sign depends on |y| alone, so that a symmetry is kept."""
    return y * np.where(abs(y).view(np.uint64) % 7 < 3, 1 + 2.0**-52, 1 - 2.0**-52)


def largest(rows: NumberArray) -> NumberArray:
    """The maximum of each row, of floats or booleans. `max(axis=1)` is slow on rows this short."""
    return functools.reduce(np.maximum, rows.T)
