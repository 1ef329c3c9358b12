"""Truncated power series in two variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.types import Number, NumberArray


class Series:
    """The series Σ c[i, j] xⁱyʲ over i + j < len(c). The rest of c is zero. In arrays it acts as a number."""

    __slots__ = ("c",)

    def __init__(self, c: NumberArray) -> None:
        self.c = c

    @staticmethod
    def of(terms: int, *entries: tuple[int, int, Number]) -> Series:
        """The series of degree below `terms` whose nonzero coefficients are given as (i, j, value)."""
        c = np.zeros((terms, terms), dtype=object)
        for i, j, value in entries:
            c[i, j] = value
        return Series(c)

    def _like(self, other: Number) -> Series:
        return other if isinstance(other, Series) else Series.of(len(self.c), (0, 0, other))

    def __add__(self, other: Number) -> Series:
        return NotImplemented if isinstance(other, np.ndarray) else Series(self.c + self._like(other).c)

    def __mul__(self, other: Number) -> Series:
        if not isinstance(other, Series):
            return NotImplemented if isinstance(other, np.ndarray) else Series(self.c * other)
        terms, product = len(self.c), np.zeros_like(self.c)
        a, b = sorted([self.c, other.c], key=np.count_nonzero)
        for i, j in zip(*np.nonzero(a), strict=True):
            left = terms - i - j
            product[i : i + left, j : j + left] += b[:left, :left] * a[i, j]
        return Series(np.triu(product[:, ::-1])[:, ::-1])

    def __truediv__(self, other: Number) -> Series:
        if not isinstance(other, Series):
            return NotImplemented if isinstance(other, np.ndarray) else self * (1 / mpfr(other))
        # Each of Newton's steps doubles the number of correct terms of the reciprocal.
        inverse = self._like(1 / other.c[0, 0])
        for _ in range(len(self.c).bit_length()):
            inverse = inverse * (2 - other * inverse)
        return self * inverse

    def __neg__(self) -> Series:
        return Series(-self.c)

    def __sub__(self, other: Number) -> Series:
        return self + -other

    def __rsub__(self, other: Number) -> Series:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def derivative(self, axis: int) -> Series:
        """The derivative by x (axis 0) or y (axis 1). Its highest terms are unknown, and are left at zero."""
        powers = np.arange(len(self.c), dtype=object)
        return Series(np.roll(self.c * (powers if axis else powers[:, None]), -1, axis))

    def at(self, x: Number, y: Number) -> Number:
        return polynomial([polynomial(row, y) for row in self.c], x)


def polynomial(coefficients: Sequence[Number] | NumberArray, x: Number) -> Number:
    """The value of a polynomial at x, by Horner's rule. The constant coefficient comes first."""
    total = 0 * x
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total
