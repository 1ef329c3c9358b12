"""Binary numbers of any width as decimal strings that read back to the last bit."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.numbers.multiprecision import precision, vector


def to_decimals(values: Any, bits: int) -> np.ndarray:
    """An array of ASCII strings, for the values rounded to `bits`."""
    array, style = np.asarray(values, dtype=object), f".{math.ceil(bits * math.log10(2)) + 1}g"
    with precision(bits):
        return np.array([format(mpfr(x, bits), style) for x in array.flat], dtype=bytes).reshape(array.shape)


def from_decimals(strings: np.ndarray, bits: int) -> Any:
    """An array of mpfr numbers, or just one for an array without axes."""
    try:
        with precision(bits):
            return vector(map(mpfr, strings.ravel().tolist())).reshape(strings.shape)[()]
    except ValueError:
        raise InputError("a stored number is not a decimal") from None
