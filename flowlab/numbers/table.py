"""A long list of exact numbers, which compiled code reads in the arithmetic of a run."""

from __future__ import annotations

import functools
import hashlib

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.exact import rational
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.types import FloatArray, NumberArray, StoredArray

# A kernel may read this far past the end.
_PADDING = 16
# Numbers are converted this many at a time, since their wide forms in Python take much memory.
_BATCH = 2**14


class Table:
    """A column of samples. Two with the same contents are equal.

    `values` are floats, which mean the decimals that they print as, or ASCII strings of any length.
    """

    def __init__(self, values: NumberArray) -> None:
        self.values = np.ascontiguousarray(values)
        self.digest = hashlib.sha256(self.values.tobytes()).hexdigest()
        self._arrays: dict[tuple[Arithmetic, bool], StoredArray] = {}

    @staticmethod
    def of(numbers: list[mpq]) -> Table:
        """A table of rationals: in floats if those hold every number exactly, and otherwise as text."""
        table = Table(np.array([float(x) for x in numbers]))
        return table if table.exact() == numbers else Table(np.array([str(x) for x in numbers], dtype=bytes))

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<{len(self)} numbers, {self.digest[:12]}>"

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Table, (self.values,)

    @functools.cached_property
    def floats(self) -> FloatArray:
        if self.values.dtype == float:
            return self.values
        return np.array([float(x) for x in self.exact()])

    def exact(self, part: slice = slice(None)) -> list[mpq]:
        listed = self.values[part].tolist()
        return [*map(rational, listed if self.values.dtype == float else map(bytes.decode, listed))]

    def address(self, arithmetic: Arithmetic, dither: bool) -> int:
        """The address of the numbers as an array of `arithmetic`, padded by repeating the last.

        It stays valid while the table lives. `dither` is as in `Arithmetic.pack`.
        """
        if (key := (arithmetic, dither)) not in self._arrays:
            array = self._rounded(arithmetic, dither)
            self._arrays.setdefault(key, np.concatenate([array, np.repeat(array[-1:], _PADDING)]))
        return self._arrays[key].ctypes.data

    def _rounded(self, arithmetic: Arithmetic, dither: bool) -> StoredArray:
        if arithmetic != FLOAT64:
            parts = (slice(first, first + _BATCH) for first in range(0, len(self), _BATCH))
            return np.concatenate([arithmetic.pack(self.exact(part), dither) for part in parts])
        bits = abs(self.floats).view(np.uint64)
        # As `Arithmetic.pack` does. A float whose last 20 bits are zero is taken to be exact.
        nudges = np.where(bits % 7 < 3, 2.0**-52, -(2.0**-52)) * (dither & (bits % 2**20 != 0))
        return self.floats + self.floats * nudges
