"""The point at which a unit dies.

The node of a dying unit moves at a speed that is inversely proportional to its mass. It settles on a zero of
that speed as a fractional power of the time left, which no polynomial follows. The zero is found directly.
"""

from __future__ import annotations

import gmpy2
from gmpy2 import mpfr

from flowlab.codegen.functions import Function
from flowlab.numbers.multiprecision import precision, round_up, vector
from flowlab.numbers.types import ExactArray

_SECANT_STEPS = 20


def limit_point(field: Function, y: ExactArray, bits: int) -> ExactArray:
    """The point of `Moments` beside y at which the spread is 0 and the skew is at rest.

    It is found by the secant method. If that finds none nearby, the result is y.
    """

    def speed(skew: mpfr) -> mpfr:
        return field([mpfr(0), gmpy2.exp2(-bits - 32), skew, *y[2:]])[1]

    with precision(round_up(bits + 32, 64) + 128):
        a, b = y[1] * (1 + gmpy2.exp2(-30)), y[1]
        at_a = speed(a)
        for _ in range(_SECANT_STEPS):
            at_b = speed(b)
            a, at_a, b = b, at_b, b - at_b * (b - a) / (at_b - at_a)
            if not abs(b - y[1]) < abs(y[1]) / 10:
                break
            if abs(b - a) < abs(b) * gmpy2.exp2(-bits):
                return vector([mpfr(0), b, *y[2:]])
    return y
