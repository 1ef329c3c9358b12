"""Many floats, each of which stands for the decimal that it prints as."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.exact import rational


class DecimalFloats(Sequence[mpq]):
    """Rationals that are worked out when they are asked for, and kept from `low` to `high`."""

    def __init__(self, floats: np.ndarray, low: mpq, high: mpq) -> None:
        self.floats, self._low, self._high = floats, low, high

    def __len__(self) -> int:
        return len(self.floats)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return DecimalFloats(self.floats[index], self._low, self._high)
        return min(max(rational(self.floats[index]), self._low), self._high)


def plain_floats(values: Any) -> np.ndarray | None:
    """A copy of an array of float64, or of a list of floats. None for anything else, or if it is empty."""
    if type(values) is np.ndarray:
        return values.copy() if values.dtype == float and values.size and values.ndim else None
    is_listed = type(values) in (list, tuple) and values and {*map(type, values)} <= {float, np.float64}
    return np.array(values) if is_listed else None
