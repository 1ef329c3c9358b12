"""Numbers as a few large digits and an exponent, each held in a double: the form that compiled code takes.

    x = B^exponent · (d₀ + d₁/B + d₂/B² + ...),   d₀ ≠ 0,   |dₖ| ≤ B/2, or a few units more

The digits are signed, so cancellation shows as leading zeros, and no carry has to travel. With an exponent
of its own, a number never underflows, as the low parts of a sum of doubles would.
Zero has the exponent −∞. An infinity or a NaN stands in d₀, and the rest then means nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.types import FloatArray, StoredArray

# A column of a long multiplication of up to 31 such digits adds up without rounding.
DIGIT_BITS = 48
BASE = 2.0**DIGIT_BITS

# A product can be wrong by three units of its last digit for each digit, and a function by a few products.
_MARGIN = 8

# In an array, a number has its count of digits, its exponent, and its digits padded with zeros. All counts
# share this form, so code that is compiled for it serves them all.
SLOTS = 16
STORED = np.dtype([("count", float), ("exponent", float), ("digits", float, SLOTS - 2)])


@dataclass(frozen=True)
class Radix:
    """The format of numbers with this many digits."""

    digits: int

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def holding(bits: float) -> Radix:
        """The smallest of `RADICES` that has at least `bits`."""
        return next(radix for radix in RADICES if radix.bits >= bits)

    @property
    def bits(self) -> int:
        """The bits that can be relied on. The first digit may be 1, and so counts for nothing."""
        return DIGIT_BITS * (self.digits - 1) - _MARGIN

    def split(self, x: mpfr) -> list[float]:
        """The exponent of x, followed by its digits."""
        x = x if isinstance(x, mpfr) else mpfr(x)
        if not gmpy2.is_regular(x):
            return [-math.inf, float(x)] + [0.0] * (self.digits - 1)
        exponent = gmpy2.get_exp(x) // DIGIT_BITS
        mantissa, power = map(int, x.as_mantissa_exp())
        shift = power + DIGIT_BITS * (self.digits - 1 - exponent)
        rest = abs(mantissa) << shift if shift >= 0 else abs(mantissa) >> -shift
        sign = -1 if mantissa < 0 else 1
        half, parts = 1 << (DIGIT_BITS - 1), []
        for _ in range(self.digits - 1):
            carried = (rest + half) >> DIGIT_BITS
            parts.append(sign * (rest - (carried << DIGIT_BITS)))
            rest = carried
        return [exponent, sign * rest, *reversed(parts)]

    def join(self, parts: Sequence[float]) -> mpfr:
        """The inverse of `split`, rounded to the current precision."""
        exponent, leading = parts[:2]
        if not leading or not math.isfinite(leading):
            return mpfr(leading)
        mantissa = 0
        for digit in parts[1:]:
            mantissa = (mantissa << DIGIT_BITS) + int(digit)
        # gmpy2 overflows or underflows long before this bound on its argument.
        power = int(max(-(2**31) + 1, min(2**31 - 1, DIGIT_BITS * (exponent + 1 - self.digits))))
        return gmpy2.mul_2exp(mpfr(mantissa), power) if power > 0 else gmpy2.div_2exp(mpfr(mantissa), -power)

    def stored(self, parts: FloatArray) -> StoredArray:
        """A `STORED` array, from exponents and digits along the last axis. Further digits are cut off."""
        parts = parts[..., : self.digits + 1]
        slots = np.zeros((*parts.shape[:-1], SLOTS))
        slots[..., 0], slots[..., 1 : 1 + parts.shape[-1]] = self.digits, parts
        return slots.view(STORED)[..., 0]


def parts_of(array: StoredArray) -> FloatArray:
    """The exponents and digits of a `STORED` array, along a last axis."""
    return array[..., None].view(float)[..., 1:]


@np.errstate(all="ignore")
def parts_of_floats(x: FloatArray) -> FloatArray:
    """The exponent and the first three digits of each float, as `split` gives them. The others are zero."""
    is_regular = np.isfinite(x) & (x != 0)
    exponent = np.frexp(x)[1] // DIGIT_BITS
    rest, digits = np.ldexp(np.where(is_regular, abs(x), 0), -DIGIT_BITS * exponent), []
    for _ in range(3):
        digits.append(np.floor(rest) + (rest - np.floor(rest) >= 0.5))
        rest = (rest - digits[-1]) * BASE
    first, *others = (np.copysign(1, x) * digit + 0.0 for digit in digits)
    return np.stack([np.where(is_regular, exponent, -math.inf), np.where(is_regular, first, x), *others], -1)


@np.errstate(all="ignore")
def nearest_floats(array: StoredArray) -> FloatArray:
    """The floats that are nearest to the numbers of a `STORED` array."""
    first, second, third = (array["digits"][..., k] for k in range(3))
    power = DIGIT_BITS * np.fmin(np.fmax(array["exponent"], -64), 64).astype(int)
    return np.where(np.isfinite(first), np.ldexp(first + (second + third / BASE) / BASE, power), first)


# Each needs a compilation, so there are few. Beyond the last, the gain on gmpy2 would be small.
RADICES = tuple(map(Radix, (4, 5, 6, 7, 9, 11, 14, 18, 23)))
STORED_RADICES = tuple(radix for radix in RADICES if radix.digits <= SLOTS - 2)
MOST_BITS, MOST_STORED_BITS = RADICES[-1].bits, STORED_RADICES[-1].bits
