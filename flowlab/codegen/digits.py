"""Sums and products of numbers in the form of `numbers.radix`, written without branches.

Every step is exact but for the digits dropped at the end. So a sum has a small relative error however much
cancels, as in any floating-point arithmetic with a guard digit.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from flowlab.codegen.reals import Double
from flowlab.numbers.radix import BASE, DIGIT_BITS, Radix

# Adding this to a double, and taking it away again, rounds to a whole number.
_ROUNDER = 1.5 * 2**52


def _choose(condition: ir.Value, then: Sequence[Double], otherwise: Sequence[Double]) -> list[Double]:
    return [a.where(condition, b) for a, b in zip(then, otherwise, strict=True)]


def _strides(reach: int) -> list[int]:
    """Falling powers of two, from which any shift up to `reach` can be made."""
    return [1 << k for k in reversed(range(reach.bit_length()))]


def _shifted(digits: list[Double], gap: Double) -> list[Double]:
    """The digits moved down by `gap` places. Those that pass the last place are lost."""
    for stride in _strides(len(digits)):
        is_due = gap.compare(">=", stride)
        digits = _choose(is_due, [*[gap.like(0)] * stride, *digits][: len(digits)], digits)
        gap = (gap - stride).where(is_due, gap)
    return digits


@dataclass(frozen=True, eq=False)
class Digits:
    """A wide number in registers: B^exponent · Σ digits[k] · B⁻ᵏ, where B is `BASE`."""

    exponent: Double
    digits: Sequence[Double]

    @staticmethod
    def of(parts: Sequence[Double]) -> Digits:
        """The number with these `parts`: the exponent, and then the digits."""
        return Digits(parts[0], parts[1:])

    @staticmethod
    def from_double(x: Double, radix: Radix) -> Digits:
        exponent = ((x.binade() + 1) / DIGIT_BITS).intrinsic("floor")
        rest, digits = x.scaled(exponent * -DIGIT_BITS), []
        for _ in range(3):
            digits.append(rest.intrinsic("rint"))
            rest = (rest - digits[-1]) * BASE
        blank = Digits(exponent, [x.like(0)] * radix.digits)
        return blank._normalised(exponent, [*digits, *blank.digits], 2, x)

    @property
    def parts(self) -> list[Double]:
        return [self.exponent, *self.digits]

    @property
    def limbs(self) -> list[ir.Value]:
        return [part.value for part in self.parts]

    def mantissa(self) -> Double:
        """x / B^exponent, to the accuracy of a double."""
        first, second, third = self.digits[:3]
        return (first + (second + third * (1 / BASE)) * (1 / BASE)).where(first.is_finite(), first)

    def __neg__(self) -> Digits:
        return Digits(self.exponent, [-digit for digit in self.digits])

    def __abs__(self) -> Digits:
        return (-self).where(self.digits[0] < 0, self)

    def __lt__(self, other: Digits) -> ir.Value:
        return (self - other).digits[0] < 0

    def where(self, condition: ir.Value, otherwise: Digits) -> Digits:
        return Digits.of(_choose(condition, self.parts, otherwise.parts))

    def __add__(self, other: Digits) -> Digits:
        is_lower = self.exponent < other.exponent
        upper, lower = other.where(is_lower, self), self.where(is_lower, other)
        zero = self.exponent.like(0)
        aligned = _shifted([*lower.digits, zero], abs(self.exponent - other.exponent))
        columns = [zero, *(a + b for a, b in zip(upper.digits, aligned, strict=False)), aligned[-1]]
        estimate = self.digits[0] + other.digits[0]
        return self._normalised(upper.exponent + 1, self._carried(columns), len(aligned), estimate)

    def __sub__(self, other: Digits) -> Digits:
        return self + -other

    def __mul__(self, other: Digits) -> Digits:
        exponent, estimate = self.exponent + other.exponent + 1, self.digits[0] * other.digits[0]
        return self._normalised(exponent, self._carried(self._long_product(other)), 2, estimate)

    def accumulated(self, a: Digits, b: Digits) -> Digits:
        """self + a·b in fixed point. `self` has three more digits, and an exponent at least 2 above a·b's."""
        columns = _shifted(a._long_product(b), self.exponent - (a.exponent + b.exponent + 2))
        sums = [self.digits[0], *(x + y for x, y in zip(self.digits[1:], columns, strict=True))]
        return Digits(self.exponent, self._carried(sums))

    def floating(self, estimate: Double) -> Digits:
        """Normalise a sum that was `accumulated`. `estimate` is the result if that is infinite or NaN."""
        columns, result = self._carried(self.digits), Digits(self.exponent, self.digits[:-3])
        return result._normalised(self.exponent, columns, len(columns) - 1, estimate)

    def _long_product(self, other: Digits) -> list[Double]:
        """The columns of a product before the carries. The first has the sum of the exponents, plus 1."""
        n, base, zero = len(self.digits), BASE, self.exponent.like(0)
        columns = [zero] * (n + 2)
        for level in range(n + 1):
            # The running sum is so large that it takes from each product just the multiples of B.
            upper = start = zero.like(_ROUNDER * base)
            for k in range(max(0, level - n + 1), min(level + 1, n)):
                a, b = self.digits[k], other.digits[level - k]
                before, upper = upper, a.intrinsic("fma", b, upper)
                if level < n:
                    columns[level + 1] += a.intrinsic("fma", b, before - upper)
            columns[level] = (upper - start).intrinsic("fma", zero.like(1 / base), columns[level])
        return columns

    def _carried(self, columns: Sequence[Double]) -> list[Double]:
        """Pass the excess of each column to the one before it, all at once."""
        like, base = self.exponent.like, BASE
        carries = [x.intrinsic("fma", like(1 / base), like(_ROUNDER)) - _ROUNDER for x in columns[1:]]
        kept = [carry.intrinsic("fma", like(-base), x) for carry, x in zip(carries, columns[1:], strict=True)]
        return [*(x + carry for x, carry in zip([columns[0], *kept], carries, strict=False)), kept[-1]]

    def _normalised(self, exponent: Double, digits: list[Double], reach: int, estimate: Double) -> Digits:
        """Drop up to `reach` leading zeros. `estimate` is the result if that is infinite or NaN."""
        zero = exponent.like(0)
        for stride in _strides(reach):
            is_due = functools.reduce(zero.builder.and_, [x.compare("==", 0) for x in digits[:stride]])
            digits = _choose(is_due, [*digits[stride:], *[zero] * stride], digits)
            exponent = (exponent - stride).where(is_due, exponent)
        exponent = exponent.where(digits[0].compare("!=", 0), -math.inf)
        return Digits(
            exponent, [digits[0].where(estimate.is_finite(), estimate), *digits[1 : len(self.digits)]]
        )
