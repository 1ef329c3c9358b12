"""Wide numbers in compiled code, against MPFR."""

import math
import random

import gmpy2
import numpy as np
import pytest
from evaluation import awkward_pairs
from gmpy2 import mpfr, mpq

from flowlab.codegen.compiled import compiled
from flowlab.codegen.jit import dot, log2, nearest_float, numbers, rounded_like
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.radix import STORED_RADICES

every_radix = pytest.mark.parametrize("radix", STORED_RADICES, ids=str)
SHORT, LONG = (Arithmetic(STORED_RADICES[k].bits) for k in (0, -1))


def operations(first, second, results, floats):
    a, b, out = numbers(first), numbers(second), numbers(results)
    for k in range(len(a)):
        x, y = a[k], b[k]
        out[k, 0], out[k, 1], out[k, 2], out[k, 3] = x + y, x - y, x * y, x / y
        out[k, 4], out[k, 5], out[k, 6] = abs(x), 0.1 - x * 3, rounded_like(x, y)
        floats[k, 0], floats[k, 1] = nearest_float(x), log2(x)
    for k in range(len(a)):
        out[k, 7] = dot(a[: k % 23], b[: k % 23][::-1]) if k % 2 else dot(a[k : k + 2], b[k : k + 2])


def results_of(a, b, arithmetic):
    out, floats = arithmetic.zeros(len(a), 8), np.zeros((len(a), 2))
    compiled(operations, arithmetic)(a, b, out, floats)
    return out, floats


@every_radix
def test_operations_keep_their_bits_whatever_cancels(radix):
    arithmetic = Arithmetic(radix.bits)
    pairs = filter(all, awkward_pairs(radix, 400))
    first, second = (arithmetic.pack(x) for x in zip(*pairs, strict=True))
    out, floats = results_of(first, second, arithmetic)
    with precision(2400):
        a, b, found = map(arithmetic.unpack, (first, second, out))
        unit = mpfr(2) ** -radix.bits
        for column, expected in enumerate([a + b, a - b, a * b, a / b, abs(a), None, a]):
            assert expected is None or np.all(abs(found[:, column] - expected) <= unit * abs(expected))
        assert np.all(abs(found[:, 5] - (mpfr(0.1) - 3 * a)) <= unit * (3 * abs(a) + 0.1))
        assert floats[:, 0] == pytest.approx(a.astype(float), rel=3e-16, abs=0)
        assert floats[:, 1] == pytest.approx([float(gmpy2.log2(abs(x))) for x in a], abs=1e-12)
        for k in range(len(a)):
            terms = a[: k % 23] * b[: k % 23][::-1] if k % 2 else a[k : k + 2] * b[k : k + 2]
            assert abs(found[k, 7] - sum(terms)) <= unit * sum(abs(terms))


def test_a_result_has_the_digits_of_its_longer_operand():
    out, _ = results_of(LONG.pack([mpq(1, 3)] * 2), SHORT.pack([7] * 2), LONG)
    with precision(2400):
        found = LONG.unpack(out)[0]
        assert abs(found[3] * 21 - 1) < mpfr(2) ** -LONG.bits
        assert mpfr(2) ** -(SHORT.bits + 60) < abs(found[6] * 3 - 1) < mpfr(2) ** -SHORT.bits


def test_zeros_infinities_and_nans_behave_as_in_floats():
    values = [0, math.inf, -math.inf, math.nan, 4, -0.25]
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    out, _ = results_of(SHORT.converted(a), SHORT.converted(b), SHORT)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(SHORT.floats(out[:, :5]).T, [a + b, a - b, a * b, a / b, abs(a)])
        np.testing.assert_array_equal(SHORT.floats(out[::2, 7]), (a * b).reshape(-1, 2).sum(axis=1))


def test_floats_pass_through_arrays_unchanged():
    rng = random.Random(0)
    mantissas = [0.5, -0.5, 1 - 2.0**-53, 0.5 + 2.0**-53]
    x = np.array([math.ldexp(m, e) for e in range(-1073, 1025) for m in (*mantissas, rng.uniform(-1, 1))])
    wide = SHORT.converted(x.reshape(-1, 5))
    assert (SHORT.floats(wide).ravel() == x).all()
    assert np.all((wide["digits"][..., 0] != 0).ravel() == (x != 0))
    with precision(256):
        assert (LONG.unpack(LONG.converted(wide, SHORT)).ravel() == FLOAT64.unpack(x)).all()
    assert (DOUBLE_DOUBLE.converted(wide[::50], SHORT) == x.reshape(-1, 5)[::50]).all()
