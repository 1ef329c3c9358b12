"""Every function and operator, and its derivative, against mpmath in every arithmetic."""

import functools
import operator
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from evaluation import bits_right, evaluate, traced

from flowlab.codegen import compiler
from flowlab.codegen.functions import Opaque
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic


def signed(*sizes):
    return [sign + size for size in sizes for sign in "+-"]


NEAR_ONE = ["0.999999999999", "0.9999999999999999999999"]
SMALL = ["0", *signed("1e-100", "1e-20", "3e-9", "0.0625", "0.3466", "0.5", "0.9", *NEAR_ONE)]
MODERATE = [*SMALL, *signed("1", "1.7", "2.3", "11", "37.5", "650")]
ANY = [*MODERATE, *signed("1e9", "1e40", "1e200")]
POSITIVE = [x for x in ANY if x[0] == "+"] + ["1.000000000001", "1.00000000000000000001", "1e-250"]
ANGLES = [*MODERATE, "3.141592653589793", "1.5707963267948966", "-355", "1e6", "123456789012.3"]
DECAYING = [*MODERATE, "-1e4", "-1e200"]

UNARY = {
    "negative": (np.negative, operator.neg, ANY),
    "abs": (abs, abs, ANY),
    "fabs": (np.fabs, abs, ANY),
    "sign": (np.sign, mp.sign, ANY),
    "square": (np.square, lambda x: x * x, MODERATE),
    "reciprocal": (np.reciprocal, lambda x: 1 / x, ANY[1:]),
    "sqrt": (np.sqrt, mp.sqrt, ["0", *POSITIVE]),
    "cbrt": (np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), ANY),
    "exp": (np.exp, mp.exp, [*MODERATE, "709.7"]),
    "exp2": (np.exp2, lambda x: 2**x, MODERATE),
    "expm1": (np.expm1, mp.expm1, DECAYING),
    "log": (np.log, mp.log, POSITIVE),
    "log2": (np.log2, lambda x: mp.log(x, 2), POSITIVE),
    "log10": (np.log10, mp.log10, POSITIVE),
    "log1p": (np.log1p, mp.log1p, SMALL + POSITIVE),
    "sin": (np.sin, mp.sin, ANGLES),
    "cos": (np.cos, mp.cos, ANGLES),
    "tan": (np.tan, mp.tan, ANGLES),
    "arcsin": (np.arcsin, mp.asin, [*SMALL, "1", "-1"]),
    "arccos": (np.arccos, mp.acos, [*SMALL, "1", "-1"]),
    "arctan": (np.arctan, mp.atan, ANY),
    "sinh": (np.sinh, mp.sinh, MODERATE),
    "cosh": (np.cosh, mp.cosh, MODERATE),
    "tanh": (np.tanh, mp.tanh, ANY),
    "arcsinh": (np.arcsinh, mp.asinh, ANY),
    "arccosh": (np.arccosh, mp.acosh, [x for x in POSITIVE if float(x) >= 1 and "0.9" not in x]),
    "arctanh": (np.arctanh, mp.atanh, SMALL),
    "expit": (scipy.special.expit, mp.sigmoid, [*MODERATE, "1e4", "1e200"]),
    "x**7": (lambda x: x**7, lambda x: x**7, MODERATE[5:]),
    "x**-3": (lambda x: x**-3, lambda x: x**-3, MODERATE[3:]),
    "x**1.5": (lambda x: x**1.5, lambda x: x**1.5, ["0", "0.3", "2", "1e40"]),
    "x**0.3": (lambda x: x**0.3, lambda x: x ** mp.mpf("0.3"), ["0", "0.3", "2", "1e4"]),
    "x**101": (lambda x: x**101, lambda x: x**101, ["0", "-1.1", "0.9"]),
    "1/3-x": (lambda x: Fraction(1, 3) - x, lambda x: mp.mpf(1) / 3 - x, ["0", "-7", "1e-9"]),
}
PAIRS = [(a, b) for a in signed("1e-30", "0.7", "3", "1e90") for b in signed("2e-30", "0.7", "5e60")]
AXES = [("0", "2"), ("0", "-2"), ("2", "0"), ("-2", "0"), ("1e200", "-3e200"), ("1e-200", "2e-200")]
BINARY = {
    "add": (np.add, operator.add, PAIRS),
    "subtract": (np.subtract, operator.sub, PAIRS),
    "multiply": (np.multiply, operator.mul, PAIRS),
    "divide": (np.divide, operator.truediv, PAIRS),
    "power": (
        np.power,
        mp.power,
        [("2", "0.3"), ("-2", "3"), ("-2", "-2"), ("0", "2"), ("0", "0"), ("7", "0")],
    ),
    "maximum": (np.maximum, max, PAIRS),
    "minimum": (np.minimum, min, PAIRS),
    "hypot": (np.hypot, mp.hypot, [*PAIRS, *AXES, ("0", "0")]),
    "arctan2": (np.arctan2, mp.atan2, [*PAIRS, *AXES, ("0", "0")]),
}
CASES = {name: (f, exact, [(x,) for x in xs]) for name, (f, exact, xs) in UNARY.items()} | BINARY
CASES["erf"] = scipy.special.erf, mp.erf, [(x,) for x in ANY]
CASES["erfc"] = (
    scipy.special.erfc,
    mp.erfc,
    [(x,) for x in (*SMALL, *signed("0.49", "1", "2.3", "5", "8.5", "9", "11", "17", "24"), "-1e40")],
)

# A power is an exponential, which magnifies the rounding of its argument.
LOSS = {"cbrt": 9, "exp2": 9, "x**101": 5, "x**0.3": 4, "erfc": 10}


@functools.cache
def function_of(name):
    function, _, points = CASES[name]
    return traced(lambda x, p: [function(*x[1:])], 1 + len(points[0]))


def check_values(name, function, arithmetic):
    _, exact, points = CASES[name]
    given, found = evaluate(function, [("0", *point) for point in points], arithmetic)
    with mp.workprec(arithmetic.bits + 200):
        for point, (value,) in zip(given, found, strict=True):
            expected = exact(*point[1:])
            assert bits_right(value, expected) >= arithmetic.bits - LOSS.get(name, 3), (
                point,
                value,
                expected,
            )


@pytest.mark.parametrize("arithmetic", [FLOAT64, DOUBLE_DOUBLE, Arithmetic(192)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values(name, arithmetic):
    check_values(name, function_of(name), arithmetic)


@pytest.mark.parametrize("bits", [53, 104, 136, 184, 376, 616])
@pytest.mark.parametrize("name", CASES)
def test_values_in_the_compiled_interpreter(name, bits, monkeypatch):
    monkeypatch.setattr(compiler, "_unrolled", lambda code, bits: None)
    arithmetic = Arithmetic(bits)
    assert not function_of(name).kernel(arithmetic, arithmetic).is_interpreted
    check_values(name, function_of(name), arithmetic)


@pytest.mark.parametrize("name", CASES)
def test_values_of_a_function_that_is_not_traced(name):
    function, _, points = CASES[name]
    check_values(name, Opaque(lambda x: [function(*x[1:])], 1 + len(points[0]), 1, False), Arithmetic(640))


def check_slope(name, point, direction):
    given, ((found,),) = evaluate(
        function_of(name), [("0", *point, *direction)], Arithmetic(128), tangent=True
    )
    x, exact = given[0][1 : 1 + len(point)], CASES[name][1]
    with mp.workprec(200):
        expected = mp.diff(lambda s: exact(*(a + s * b for a, b in zip(x, direction, strict=True))), 0)
        assert abs(found - expected) <= 1e-35 * abs(expected) + 1e-50, (point, found, expected)


@pytest.mark.parametrize("name", CASES)
def test_slopes(name):
    if name in BINARY:
        points = [("1.3", "0.4"), ("0.4", "-1.3")]
    else:
        points = [(x,) for x in ("0.3", "0.8")] if name != "arccosh" else [("1.3",)]
        points += [("-0.6",)] * any(x[0] == "-" for (x,) in CASES[name][2])
    for point in points:
        check_slope(name, point, (3, -2)[: len(point)])


@pytest.mark.parametrize("name", ["tanh", "arcsinh", "expit", "arcsin", "arccos", "sinh", "x**101", "erf"])
def test_slopes_at_zero_where_a_formula_changes_branch(name):
    check_slope(name, ("0",), (1,))


@pytest.mark.parametrize("name", ["hypot", "arctan2"])
@pytest.mark.parametrize("point", [("0", "2"), ("2", "0"), ("-2", "0"), ("1", "1"), ("1", "-1")])
def test_slopes_on_axes_and_diagonals(name, point):
    check_slope(name, point, (3, -2))


@pytest.mark.parametrize("arithmetic", [FLOAT64, DOUBLE_DOUBLE], ids=str)
@pytest.mark.parametrize("name", ["expit", "tanh", "arctan"])
def test_a_saturated_activation_has_no_slope(name, arithmetic):
    _, found = evaluate(function_of(name), [(0, 1e100, 1), (0, -1e100, 1)], arithmetic, tangent=True)
    assert all(abs(slope) < 1e-150 for slope in found.flat)


@pytest.mark.parametrize("arithmetic", [FLOAT64, DOUBLE_DOUBLE, Arithmetic(128)], ids=str)
@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "arcsin", "arccos", "arccosh", "x**0.3"])
def test_outside_its_domain_a_function_is_nan(name, arithmetic):
    _, found = evaluate(function_of(name), [(0, -3), (0, float("nan"))], arithmetic)
    assert all(map(mp.isnan, found.flat))
