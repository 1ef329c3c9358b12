import cmath
import itertools
import random
from fractions import Fraction

import gmpy2
import mpmath
import numpy as np
import pytest
from gmpy2 import mpfr, mpq

from flowlab.base.errors import AccuracyError
from flowlab.networks.perceptron.erf.objective import TWO_OVER_PI
from flowlab.numbers import matrices
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import NAN, precision, settle, smallness, to_float, to_mpmath
from flowlab.numbers.quadratic import Quadratic
from flowlab.numbers.radix import DIGIT_BITS, Radix

every_arithmetic = pytest.mark.parametrize("arithmetic", [FLOAT64, DOUBLE_DOUBLE, Arithmetic(192)], ids=str)


@pytest.mark.parametrize("power", [10, 60, 200])
def test_settle_outlasts_cancellation(power):
    (found,) = settle(lambda: [1 - gmpy2.cos(mpfr(10) ** -power)], 30)
    with mpmath.workdps(60):
        assert abs(to_mpmath(found, 200) / (2 * mpmath.sin(mpmath.mpf(10) ** -power / 2) ** 2) - 1) < 1e-30


def test_settle_tells_an_exact_zero_from_a_small_number():
    zero, noise, small, undefined = settle(
        lambda: [mpfr(0), gmpy2.sin(gmpy2.const_pi()), mpfr("1e-900"), NAN], 20
    )
    assert zero == noise == 0
    assert abs(small * 10**900 - 1) < 1e-15
    assert gmpy2.is_nan(undefined)


def test_settle_keeps_infinities_and_shapes():
    assert settle(lambda: [[1 / mpfr(0), mpfr(2)]], 20).tolist() == [[np.inf, 2]]
    assert settle(lambda: mpfr(2), 20) == 2


def test_settle_gives_up_on_what_does_not_converge():
    with pytest.raises(AccuracyError):
        settle(lambda: [mpfr(gmpy2.get_context().precision)], 10)


@every_arithmetic
def test_packing_rounds_once_whatever_the_callers_context(arithmetic):
    values = [mpq(1, 3), "0.1", "-2/7", 1e-200, Fraction(10**30 + 1, 7), 5]
    with gmpy2.context(precision=10, round=gmpy2.RoundUp):
        packed = arithmetic.pack([*values, TWO_OVER_PI])
    with precision(400):
        expected = [*(mpq(Fraction(str(x))) for x in values), 2 / gmpy2.const_pi()]
        assert max(abs(arithmetic.unpack(packed) / expected - 1)) <= 2.0**-arithmetic.bits


@every_arithmetic
def test_dither_moves_only_inexact_numbers_and_keeps_symmetry(arithmetic):
    values = [mpq(1, 3), mpq(-1, 3), 0.5, 0]
    with precision(400):
        plain, moved = (arithmetic.unpack(arithmetic.pack(values, dither)) for dither in (False, True))
        assert 0 < abs(moved[0] / plain[0] - 1) <= 2.0 ** (2 - arithmetic.bits)
        assert moved[1:].tolist() == [-moved[0], 0.5, 0]


@every_arithmetic
def test_an_infinity_stays_one(arithmetic):
    assert arithmetic.unpack(arithmetic.pack([np.inf, -np.inf])).tolist() == [np.inf, -np.inf]


def test_the_cheapest_arithmetic_is_chosen():
    asked = 1, 53, 53.5, 104, 105, 137, 1048, 1049
    assert [Arithmetic.holding(bits).bits for bits in asked] == [53, 53, 104, 104, 136, 184, 1048, 1088]


def test_conversions_ignore_mpmaths_precision():
    with precision(200):
        third = mpfr(1) / 3
    converted = to_mpmath([third, mpfr(0), -1 / mpfr(0)], 200)
    with mpmath.workprec(200):
        assert converted.tolist() == [mpmath.mpf(1) / 3, 0, -mpmath.inf]
    assert to_float(third) == 1 / 3
    assert smallness([0, 3, mpq(1, 1025), NAN]) == 10


@pytest.mark.parametrize("bits", [128, 192, 1024])
def test_digits_are_balanced_and_give_the_number_back(bits):
    rng, radix = random.Random(0), Radix.holding(bits)
    with precision(bits):
        for power, mantissa in itertools.product(range(-60, 60), (1, -(2**bits - 1), rng.getrandbits(bits))):
            x = mpfr(mantissa) * mpfr(2) ** (power * 41)
            _, *digits = parts = radix.split(x)
            assert digits[0] != 0
            assert max(map(abs, digits)) <= 2 ** (DIGIT_BITS - 1)
            assert radix.join(parts) == x


def test_solving_is_exact_in_rationals():
    matrix = np.array([[0, 2, 1], [3, 1, 4], [1, 5, 9]], dtype=object) * mpq(1)
    assert (matrix @ matrices.inverse(matrix) == np.eye(3)).all()
    definite = matrix @ matrix.T
    assert (definite @ matrices.solve(definite, np.array([1, 2, 3]))).tolist() == [1, 2, 3]
    assert matrices.symmetric([[1, 2], [7, 3]]).tolist() == [[1, 2], [2, 3]]


@pytest.mark.parametrize("D", [-1.0, 0.25])
def test_a_quadratic_number_holds_a_mean_and_a_divided_difference(D):
    def program(x, sqrt):
        return (3 - x) * x / (x * x + 1) + 2 / sqrt(x + 1) - x / 5

    found, root = program(Quadratic(2.0, 1.0, D), Quadratic.sqrt), cmath.sqrt(D)
    upper, lower = program(2 + root, cmath.sqrt), program(2 - root, cmath.sqrt)
    assert (found.a, found.b) == pytest.approx(((upper + lower) / 2, (upper - lower) / (2 * root)), rel=1e-14)
