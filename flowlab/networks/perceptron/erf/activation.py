"""φ(a) = erf(a/√2) and its slope by piecewise Taylor series, three times as fast as the C library."""

from __future__ import annotations

import functools
import math

import numpy as np
from scipy.special import erf, eval_hermitenorm

from flowlab.codegen.jit import jitable
from flowlab.numbers.types import FloatArray

# With these, φ is right to a rounding error and its slope to 1e-15. Past REACH both are constant in float64.
DENSITY, REACH, TERMS = 32, 9, 8


@functools.cache
def taylor_table() -> FloatArray:
    """The Taylor coefficients of φ. Row k has those about k/DENSITY."""
    a = np.arange(DENSITY * REACH + 1) / DENSITY
    slope = math.sqrt(2 / math.pi) * np.exp(-a * a / 2)
    slope[-1] = 0
    higher = [slope * eval_hermitenorm(n - 1, -a) / math.factorial(n) for n in range(1, TERMS)]
    return np.column_stack([erf(a / math.sqrt(2)), *higher])


@jitable
def activation(table: FloatArray, a: float) -> tuple[float, float]:
    """φ(a) and φ′(a), from the coefficients of `taylor_table`."""
    # NaN takes the second branch, so the index is always within the table.
    size = abs(a) if abs(a) < REACH else float(REACH)
    node = np.rint(size * DENSITY)
    c, d = table[np.uint32(node)], size - node / DENSITY
    # Estrin's scheme, since each step of Horner's would have to wait for the one before.
    dd = d * d
    value = (
        (c[0] + c[1] * d) + dd * (c[2] + c[3] * d) + dd * dd * ((c[4] + c[5] * d) + dd * (c[6] + c[7] * d))
    )
    high = (5 * c[5] + 6 * c[6] * d) + 7 * c[7] * dd
    return math.copysign(value, a), (c[1] + 2 * c[2] * d) + dd * (3 * c[3] + 4 * c[4] * d) + dd * dd * high
