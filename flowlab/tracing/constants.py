"""The constants in a user's function, as numbers that can be had at any precision."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import gmpy2
import mpmath
import numpy as np

from flowlab.numbers.exact import Irrational, rational
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number
from flowlab.tracing.arrays import is_number

_MPMATH_CONSTANT = type(mpmath.pi)


def exact_constant(value: object) -> Any:
    """`value` as a constant of a trace, or None if it is no real number or `Table`.

    `mpmath.pi` and its like become an `Irrational`, and so have all their digits.
    """
    if isinstance(value, _MPMATH_CONSTANT) and value.name != mpmath.eps.name:
        return _irrational(value.func)
    return promoted(value) if isinstance(value, Irrational | Table) or is_number(value) else None


def promoted(value: Any) -> Any:
    """A float32 or float16, or an array of them, in float64. Anything else is returned as it is.

    NumPy does that to one that meets the state, so the trace has to do the same.
    """
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.vectorize(promoted, otypes=[object])(value)
    is_short = isinstance(value, np.generic | np.ndarray) and value.dtype.kind == "f" and value.itemsize < 8
    return value.astype(float) if is_short else value


def decimal_of(value: Number) -> Number:
    """A finite float as the fraction that it stands for, and any other number as it is."""
    return rational(value) if isinstance(value, float) and math.isfinite(value) else value


@functools.cache
def _irrational(digits_of: Callable[[int, str], tuple[int, int, int, int]]) -> Irrational:
    """The constant that mpmath computes by `digits_of(bits, rounding)`."""

    def compute() -> gmpy2.mpfr:
        sign, mantissa, exponent, _ = digits_of(gmpy2.get_context().precision, "n")
        return gmpy2.mpfr(-mantissa if sign else mantissa) * gmpy2.exp2(exponent)

    return Irrational(compute)
