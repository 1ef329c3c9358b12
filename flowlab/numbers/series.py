"""Truncated power series in two variables."""

from __future__ import annotations

from typing import Any

import numpy as np
from gmpy2 import mpfr


class Series:
    """Σ c[i, j] xⁱyʲ over i + j < len(c). Its other entries are zero. It acts as a number in arrays."""

    __slots__ = ("c",)

    def __init__(self, c: np.ndarray) -> None:
        self.c = c

    @staticmethod
    def of(terms: int, *entries: tuple[int, int, Any]) -> Series:
        c = np.zeros((terms, terms), dtype=object)
        for i, j, value in entries:
            c[i, j] = value
        return Series(c)

    def _like(self, other: Any) -> Series:
        return other if isinstance(other, Series) else Series.of(len(self.c), (0, 0, other))

    def __add__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, np.ndarray) else Series(self.c + self._like(other).c)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Series):
            return NotImplemented if isinstance(other, np.ndarray) else Series(self.c * other)
        terms, product = len(self.c), np.zeros_like(self.c)
        a, b = sorted([self.c, other.c], key=np.count_nonzero)
        for i, j in zip(*np.nonzero(a), strict=True):
            left = terms - i - j
            product[i : i + left, j : j + left] += b[:left, :left] * a[i, j]
        return Series(np.triu(product[:, ::-1])[:, ::-1])

    def __truediv__(self, other: Any) -> Any:
        if not isinstance(other, Series):
            return NotImplemented if isinstance(other, np.ndarray) else self * (1 / mpfr(other))
        inverse = self._like(1 / other.c[0, 0])
        for _ in range(len(self.c).bit_length()):
            inverse = inverse * (2 - other * inverse)
        return self * inverse

    def __neg__(self) -> Series:
        return Series(-self.c)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def derivative(self, axis: int) -> Series:
        """Its terms of the highest degree are unknown, and are left at zero."""
        powers = np.arange(len(self.c), dtype=object)
        return Series(np.roll(self.c * (powers if axis else powers[:, None]), -1, axis))

    def at(self, x: Any, y: Any) -> Any:
        return polynomial([polynomial(row, y) for row in self.c], x)


def polynomial(coefficients: Any, x: Any) -> Any:
    """By Horner's rule. The constant comes first."""
    total = 0 * x
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total
