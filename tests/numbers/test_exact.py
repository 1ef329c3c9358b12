from decimal import Decimal
from fractions import Fraction

import gmpy2
import mpmath
import numpy as np
import pytest
import sympy
from gmpy2 import mpq

from flowlab.base.errors import FlowWarning, InputError
from flowlab.numbers.checks import exact, exact_vector, long_floats, warn_if_rounded, whole

HUNDREDTHS = [0.01, "0.01", "1E-2", " 1e-2 ", "+.01", "1/100", Decimal("0.01"), Fraction(1, 100), mpq(1, 100)]


@pytest.mark.parametrize("value", [*HUNDREDTHS, np.float64(0.01), np.float32(0.01), np.array(0.01)], ids=repr)
def test_a_number_means_what_it_prints_as(value):
    assert exact(value, "x") == mpq(1, 100)


@pytest.mark.parametrize("value", [1e22, -1e-7, 1.5e299, 1e-300, -0.0, 123456.789, 0.1 + 0.2, 1e16])
def test_floats_in_every_notation(value):
    assert exact(value, "x") == Fraction(repr(value))


@pytest.mark.parametrize("value", [mpmath.mpf(-0.1), gmpy2.mpfr(-0.1)], ids=repr)
def test_a_multiprecision_number_means_its_bits(value):
    assert exact(value, "x") == Fraction(-0.1)


def test_zeros_and_integers_of_every_type():
    assert [exact(x, "x") for x in (mpmath.mpf(0), gmpy2.mpfr(0), "0e5", np.uint8(0))] == [0] * 4
    assert exact(10**40 + 1, "x") == 10**40 + 1


NOT_FINITE = [np.nan, -np.inf, "nan", "inf", mpmath.nan, mpmath.inf, -mpmath.inf, gmpy2.mpfr("inf"), "1/0"]
TOO_FAR = ["1e301", "1e-301", "1e999999999", mpmath.mpf("1e999999999"), 10**400, gmpy2.mpfr("1e300000000")]
NOT_NUMBERS = ["", "one", None, 1j, True, np.True_, [1], mpmath.mpc(1, 1)]


@pytest.mark.parametrize("value", [*NOT_FINITE, *TOO_FAR, *NOT_NUMBERS], ids=lambda x: repr(x)[:30])
def test_what_is_not_a_number_in_range_is_refused_by_name(value):
    with pytest.raises(InputError, match=r"^rate is .*; expected a finite real number"):
        exact(value, "rate")


def test_an_integer_too_long_to_print_is_refused():
    with pytest.raises(InputError, match="rate is"):
        exact(10**5000, "rate")
    with pytest.raises(InputError, match="steps is"):
        whole(10**5000, "steps", 1, 10)


def test_vectors():
    tenth = mpq(1, 10)
    assert exact_vector([0.1, "1/3", 2], "y") == (tenth, mpq(1, 3), 2)
    assert exact_vector(np.array([0.1], np.float32), "y", 1) == exact_vector("0.1", "y") == (tenth,)
    assert exact_vector(range(2), "y") == (0, 1)


@pytest.mark.parametrize(
    ("values", "message"),
    [([], "length 0"), ([1, 2, 3], "expected 2 numbers"), ([[1, 2]], "shape"), ([1, [2, 3]], r"y\[1\]")],
)
def test_a_vector_of_the_wrong_shape_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        exact_vector(values, "y", 2)


def test_whole_numbers():
    assert [whole(x, "n", 1, 10**6) for x in (1, 1e6, "12", np.int32(3))] == [1, 10**6, 12, 3]
    for value in (0, 2.5, 11, True, None, np.nan, "many"):
        with pytest.raises(InputError, match="whole number from 1 to 10"):
            whole(value, "n", 1, 10)


def test_a_rounded_float_is_suspect_only_if_more_digits_are_wanted():
    rounded_inputs = long_floats([0.1, (np.array([8 / 3, np.inf]), "1/3")])
    assert rounded_inputs == (8 / 3,)
    warn_if_rounded(rounded_inputs, 15)
    with pytest.warns(FlowWarning, match="2.666"):
        warn_if_rounded(rounded_inputs, 20)


def test_sympys_numbers_are_exact():
    assert exact_vector([sympy.Integer(2), sympy.Rational(-1, 3)], "y") == (2, mpq(-1, 3))
    assert abs(exact(sympy.sqrt(2), "x") ** 2 - 2) < mpq(10) ** -500
    for value in (sympy.Symbol("a"), sympy.I, sympy.oo, sympy.nan, sympy.zoo, sympy.exp(10**6)):
        with pytest.raises(InputError, match="expected a finite real number"):
            exact(value, "x")
