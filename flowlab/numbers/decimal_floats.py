"""Many floats, each of which stands for the decimal that it prints as."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.exact import rational
from flowlab.numbers.types import FloatArray


class DecimalFloats(Sequence[mpq]):
    """Floats as exact decimals, each converted when it is read and clipped to [low, high]."""

    def __init__(self, floats: FloatArray, low: mpq, high: mpq) -> None:
        self.floats, self._low, self._high = floats, low, high

    def __len__(self) -> int:
        return len(self.floats)

    @overload
    def __getitem__(self, index: int) -> mpq: ...

    @overload
    def __getitem__(self, index: slice) -> DecimalFloats: ...

    def __getitem__(self, index: int | slice) -> mpq | DecimalFloats:
        if isinstance(index, slice):
            return DecimalFloats(self.floats[index], self._low, self._high)
        return min(max(rational(self.floats[index]), self._low), self._high)


def plain_floats(values: object) -> FloatArray | None:
    """A copy of an array of float64, or of a list of floats. None for anything else, or if it is empty."""
    if type(values) is np.ndarray:
        return values.copy() if values.dtype == float and values.size and values.ndim else None
    if type(values) is list or type(values) is tuple:
        return np.array(values) if values and {*map(type, values)} <= {float, np.float64} else None
    return None
