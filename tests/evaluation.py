"""Calling a kernel from a test, as the stepper does, and measuring its error against mpmath."""

import random

import mpmath
import numpy as np
from gmpy2 import mpq

from flowlab.codegen.functions import Traced
from flowlab.codegen.kernel import KERNEL_TYPE
from flowlab.numbers.formats import LANES
from flowlab.numbers.multiprecision import precision, round_up, to_mpmath
from flowlab.numbers.radix import DIGIT_BITS
from flowlab.tracing.program import Program

REFERENCE_BITS = 2400


def traced(function, inputs, parameters=()):
    return Traced(Program(function, inputs, len(parameters)), parameters)


def evaluate(function, points, state, inner=None, **options):
    """The points as they were rounded, and the results, as mpmath numbers with a row for each point."""
    kernel = function.kernel(state, inner or state, **options)
    count, stride = len(points), round_up(len(points), LANES)
    inputs, outputs = state.zeros(len(points[0]), stride), state.zeros(function.outputs, stride)
    for column, point in enumerate(points):
        inputs[:, column] = state.pack(point)
    if state.is_compiled:
        addresses = (array.ctypes.data for array in (inputs, outputs, kernel.parameters))
        KERNEL_TYPE(kernel.entry)(*addresses, count, stride)
    else:
        kernel.entry(inputs, outputs, count)
    if kernel.failures:
        raise kernel.failures[0]
    with precision(REFERENCE_BITS), np.errstate(all="ignore"):
        return [to_mpmath(state.unpack(array[:, :count].T), REFERENCE_BITS) for array in (inputs, outputs)]


def bits_right(found, expected):
    """How many leading bits agree. Zeros, infinities and NaNs agree fully or not at all."""
    with mpmath.workprec(REFERENCE_BITS):
        if found == expected or (mpmath.isnan(found) and mpmath.isnan(expected)):
            return np.inf
        if not (expected and mpmath.isfinite(expected) and mpmath.isfinite(found)):
            return -np.inf
        error = abs((found - expected) / expected)
    return float(-mpmath.log(error, 2))


def awkward_pairs(radix, count):
    """Numbers whose digits lie at the ends of their range, and partners that cancel or dwarf them."""
    rng, base = random.Random(radix.digits), 2**DIGIT_BITS

    def number():
        digits = [0, 1, -1, base // 2, -base // 2, base // 2 - 1, *(rng.randrange(base) for _ in range(4))]
        value = rng.choice([1, 1, base // 2 - 1, rng.randrange(1, base)])
        for _ in range(radix.digits):
            value = value * base + rng.choice(digits)
        return rng.choice([1, -1]) * value * mpq(base) ** rng.randint(-radix.digits - 2, 2 - radix.digits)

    for _ in range(count):
        a, small = number(), mpq(2) ** -rng.randrange(radix.bits + 100)
        yield (
            a,
            rng.choice(
                [number(), number() * small, a * (1 + small), -a * (1 - small), -a, a + number() * small]
            ),
        )
