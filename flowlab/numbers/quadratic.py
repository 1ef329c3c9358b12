"""Numbers a + bη with η² = D, over any kind of number.

With D = −1 these are the complex numbers. In general ψ(m + η) = a + bη holds the mean a and the divided
difference b of ψ on the two nodes m ± √D. Nothing here takes that root, so the nodes may be real,
complex or equal. The parts may be such numbers themselves, with a higher `level` outside.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from flowlab.numbers.types import Number


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The number a + bη, where η² = D. One of a lower `level` acts on it as a scalar."""

    a: Number
    b: Number
    D: Number = -1
    level: int = 1

    __array_priority__ = 1.0

    def _with(self, a: Number, b: Number) -> Quadratic:
        return Quadratic(a, b, self.D, self.level)

    def _is_peer(self, other: object) -> TypeGuard[Quadratic]:
        return isinstance(other, Quadratic) and other.level == self.level

    def _norm(self) -> Number:
        return self.a * self.a - self.b * self.b * self.D

    def __add__(self, other: Number) -> Quadratic:
        if self._is_peer(other):
            return self._with(self.a + other.a, self.b + other.b)
        return self._with(self.a + other, self.b)

    def __mul__(self, other: Number) -> Quadratic:
        if self._is_peer(other):
            return self._with(
                self.a * other.a + self.b * other.b * self.D, self.a * other.b + self.b * other.a
            )
        return self._with(self.a * other, self.b * other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Quadratic:
        return self._with(-self.a, -self.b)

    def __sub__(self, other: Number) -> Quadratic:
        return self + -other

    def __rsub__(self, other: Number) -> Quadratic:
        return -self + other

    def __truediv__(self, other: Number) -> Quadratic:
        return self * (1 / other) if self._is_peer(other) else self._with(self.a / other, self.b / other)

    def __rtruediv__(self, other: Number) -> Quadratic:
        return self._with(self.a, -self.b) * (other / self._norm())

    def sqrt(self) -> Quadratic:
        """The principal root, for values with a positive real part."""
        root_of_norm = np.sqrt(self._norm())
        return (self + root_of_norm) / np.sqrt(2 * (self.a + root_of_norm))
