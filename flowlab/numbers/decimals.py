"""Binary numbers of any width as decimal strings that read back to the last bit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr
from numpy.typing import NDArray

from flowlab.base.errors import InputError
from flowlab.numbers.multiprecision import precision, vector
from flowlab.numbers.types import Number, NumberOrArray


def to_decimals(values: NumberOrArray | Sequence[Number], bits: int) -> NDArray[np.bytes_]:
    """The values, rounded to `bits`, as an array of ASCII strings of the same shape."""
    array, style = np.asarray(values, dtype=object), f".{math.ceil(bits * math.log10(2)) + 1}g"
    with precision(bits):
        return np.array([format(mpfr(x, bits), style) for x in array.flat], dtype=bytes).reshape(array.shape)


def from_decimals(strings: NDArray[np.bytes_], bits: int) -> Any:
    """The inverse of `to_decimals`: an array of mpfr numbers, or just one for an array without axes."""
    try:
        with precision(bits):
            return vector(map(mpfr, strings.ravel().tolist())).reshape(strings.shape)[()]
    except ValueError:
        raise InputError("a stored number is not a decimal") from None
