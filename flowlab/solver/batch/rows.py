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

# Each has at least twice the bits of the one before.
WIDENING = FLOAT64, DOUBLE_DOUBLE, Arithmetic(256), Arithmetic(576), Arithmetic(MASTER_BITS)


def kernel_of(function: Traced, working: Arithmetic = FLOAT64, dither: bool = False) -> Kernel:
    """On float64 arrays, for this thread alone. It computes in `working`."""
    return _kernel(function, function.unrolls, working, dither, threading.get_ident())


@functools.lru_cache(maxsize=512)
def _kernel(function: Traced, unrolls: bool, working: Arithmetic, dither: bool, thread: int) -> Kernel:
    if working == FLOAT64 and unrolls:
        return lane_kernel(function, dither)
    return function.kernel(FLOAT64, working, dither=dither)


def interpreted(function: Traced) -> Traced:
    """The same function, for which no machine code is written."""
    return Traced(function.program, function.parameters, unrolls=False)


def at_rows(
    function: Traced, t: np.ndarray, y: np.ndarray, working: Arithmetic = FLOAT64, dither: bool = False
) -> np.ndarray:
    if not len(t):
        return np.empty((0, function.outputs))
    return kernel_of(function, working, dither).at_rows(t, y)


def guarded(function: Traced, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With guard digits."""
    return at_rows(function, t, y, DOUBLE_DOUBLE)


def settled(function: Traced, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With more and more guard digits, until the arithmetic before had the first digits right."""
    values, rows = at_rows(interpreted(function), t, y), np.arange(len(t))
    for working in WIDENING[1:]:
        finer = at_rows(function, t[rows], y[rows], working)
        is_open = ~(largest(abs(values[rows] / finer - 1)) < 1e-3)
        values[rows], rows = finer, rows[is_open]
    return values


def dithered(y: np.ndarray) -> np.ndarray:
    """Moved by a rounding error. The sign depends on |y| alone, so that a symmetric start stays symmetric."""
    return y * np.where(abs(y).view(np.uint64) % 7 < 3, 1 + 2.0**-52, 1 - 2.0**-52)


def largest(rows: np.ndarray) -> np.ndarray:
    """The maximum of each row. NumPy's own is slow on rows this short."""
    return functools.reduce(np.maximum, rows.T)
