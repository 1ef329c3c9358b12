"""The arithmetics, and how their numbers are stored in arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.numbers import radix
from flowlab.numbers.multiprecision import MASTER_BITS, ZERO, precision, round_up, rounded, vector
from flowlab.numbers.radix import Radix
from flowlab.numbers.types import BoolArray, ExactArray, FloatArray, Number, StoredArray

# Compiled code works on this many columns at a time, so the rows of its arrays are padded to a multiple.
LANES = 4

_FLOAT_BITS, _PAIR_BITS = 53, 104

# The types for which `float` gives the double nearest to what they mean.
_PLAIN = frozenset({float, np.float64, int, mpq, mpfr})


def _nearest_float(value: Number) -> float:
    with precision(_FLOAT_BITS):
        return float(rounded(value))


def _pair(x: mpfr) -> complex:
    """x as a double-double: the high part is the real part, and the low part the imaginary one."""
    high = float(x)
    return complex(high, float(x - high) if math.isfinite(high) else 0)


class Arithmetic(NamedTuple):
    """float64, double-double, the wide numbers of `radix` or gmpy2's mpfr, by the bits that it carries.

    An array of double-doubles has dtype complex128, which merely serves to hold (high, low) pairs.
    """

    bits: int

    @staticmethod
    def holding(bits: float) -> Arithmetic:
        """The cheapest arithmetic that has at least `bits`."""
        if bits <= _PAIR_BITS:
            return FLOAT64 if bits <= _FLOAT_BITS else DOUBLE_DOUBLE
        return Arithmetic(Radix.holding(bits).bits if bits <= radix.MOST_BITS else round_up(bits, 64))

    @property
    def is_compiled(self) -> bool:
        """Whether compiled code can read its arrays. If not, they hold mpfr objects."""
        return self.bits <= radix.MOST_STORED_BITS

    @property
    def is_wide(self) -> bool:
        """Whether its arrays hold the numbers of a `Radix`."""
        return _PAIR_BITS < self.bits <= radix.MOST_STORED_BITS

    @property
    def _radix(self) -> Radix:
        return Radix.holding(self.bits)

    @property
    def dtype(self) -> np.dtype | type:
        if self.is_wide:
            return radix.STORED
        return {_FLOAT_BITS: float, _PAIR_BITS: complex}.get(self.bits, object)

    def __str__(self) -> str:
        return {_FLOAT_BITS: "float64", _PAIR_BITS: "double-double"}.get(self.bits, f"{self.bits}-bit")

    def zeros(self, *shape: int) -> StoredArray:
        if self.is_wide:
            zeros = np.zeros(shape, radix.STORED)
            zeros["count"], zeros["exponent"] = self._radix.digits, -math.inf
            return zeros
        return np.zeros(shape, self.dtype) if self.is_compiled else np.full(shape, mpfr(0), object)

    def pack(self, values: Iterable[Number], dither: bool = False) -> StoredArray:
        """Round numbers to this arithmetic.

        With `dither`, each inexact one is moved by a further rounding error. Two runs that are compared
        would otherwise share the errors of their inputs, and could not show them.
        """
        if self.bits == _FLOAT_BITS and not dither:
            return np.array([x if type(x) in _PLAIN else _nearest_float(x) for x in values], dtype=float)
        with precision(max(MASTER_BITS, self.bits + 64)):
            return self.narrow(self.widened(values, dither))

    def widened(self, values: Iterable[Number], dither: bool = False) -> list[mpfr]:
        """The mpfr numbers that `pack` rounds. They have bits to spare."""
        with precision(max(MASTER_BITS, self.bits + 64)):
            wide, narrow = [rounded(value) for value in values], precision(self.bits)
            return [x + x * self._nudge(x) if dither and x != narrow.plus(x) else x for x in wide]

    def narrow(self, values: Sequence[mpfr]) -> StoredArray:
        """Round mpfr numbers to this arithmetic."""
        if self.bits == _FLOAT_BITS:
            return np.array([float(x) for x in values])
        if self.bits == _PAIR_BITS:
            return np.array([_pair(x) for x in values], dtype=complex)
        if self.is_wide:
            parts = np.array([self._radix.split(x) for x in values], dtype=float)
            return self._radix.stored(parts.reshape(-1, self._radix.digits + 1))
        return vector(mpfr(x, self.bits) for x in values)

    def unpack(self, array: StoredArray) -> ExactArray:
        """An array of this arithmetic as mpfr objects, at the current precision."""
        if not self.is_compiled:
            return array
        if self.is_wide:
            parts = radix.parts_of(array.ravel())[:, : self._radix.digits + 1]
            return vector(map(self._radix.join, parts.tolist())).reshape(array.shape)
        items = array.ravel().tolist()
        # Only −0 leaves the sign of every zero as it is.
        zero = -ZERO
        numbers = (
            [zero + x for x in items] if self.bits == _FLOAT_BITS else [zero + x.real + x.imag for x in items]
        )
        return vector(numbers).reshape(array.shape)

    def floats(self, array: StoredArray) -> FloatArray:
        """The nearest floats to an array of this arithmetic. They may be a view of it."""
        if self.is_wide:
            return radix.nearest_floats(array)
        return array.real if self.is_compiled else array.astype(float)

    def is_nonzero(self, array: StoredArray) -> BoolArray:
        """Whether each number differs from zero, though it may be too small for a float."""
        return array["digits"][..., 0] != 0 if self.is_wide else array.astype(bool)

    def converted(self, array: StoredArray, source: Arithmetic | None = None) -> StoredArray:
        """An array of `source`, or of floats, in this arithmetic. It may be the same array."""
        source = source or FLOAT64
        if source == self:
            return array
        if self == FLOAT64:
            return source.floats(array)
        if (source, self) == (FLOAT64, DOUBLE_DOUBLE):
            return array.astype(complex)
        if self.is_wide and (source.is_wide or source == FLOAT64):
            return self._radix.stored((radix.parts_of if source.is_wide else radix.parts_of_floats)(array))
        with precision(max(MASTER_BITS, source.bits)):
            return self.narrow([*source.unpack(array).flat]).reshape(array.shape)

    def _nudge(self, x: mpfr) -> mpfr:
        """The relative change by which `dither` moves x."""
        # The sign depends on |x| alone, so that a symmetric problem stays symmetric.
        return gmpy2.div_2exp(ZERO + (1 if hash(abs(x)) % 7 < 3 else -1), self.bits - 1)


FLOAT64 = Arithmetic(_FLOAT_BITS)
DOUBLE_DOUBLE = Arithmetic(_PAIR_BITS)
