"""Taylor series and complex values of traced functions, against mpmath."""

import mpmath
import numpy as np
import pytest
from gmpy2 import mpfr

from flowlab.codegen.functions import Traced
from flowlab.numbers.multiprecision import precision
from flowlab.tracing.continuation import complex_value, taylor_coefficients
from flowlab.tracing.program import Program

FUNCTIONS = {
    "tanh": (lambda a: a.tanh(), mpmath.tanh),
    "softplus": (lambda a: a.logaddexp(0), lambda a: mpmath.log(1 + mpmath.exp(a))),
    "gelu": (lambda a: a * a.ndtr(), lambda a: a * mpmath.erfc(-a / mpmath.sqrt(2)) / 2),
    "erf": (lambda a: a.erf(), mpmath.erf),
    "waves": (
        lambda a: a.sin() * (2 * a).cos() + a.arctan(),
        lambda a: mpmath.sin(a) * mpmath.cos(2 * a) + mpmath.atan(a),
    ),
    "powers": (
        lambda a: (3 + a) ** 0.3 + (1 + a * a).sqrt() + (4 + a).log(),
        lambda a: (3 + a) ** mpmath.mpf("0.3") + mpmath.sqrt(1 + a * a) + mpmath.log(4 + a),
    ),
}


def assert_agree(program, point, expected):
    with precision(256):
        found = Traced(program)([*map(mpfr, point)])
    assert max(abs(mpmath.mpf(str(x)) - y) for x, y in zip(found, expected, strict=True)) < 1e-50


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("a", [-1.25, 0, 0.5])
def test_series_and_complex_value(name, a):
    traced, exact = FUNCTIONS[name]
    function = Program(lambda x, _: traced(x[0]), 1, 0)
    with mpmath.workdps(80):
        series = Program(lambda x, _: taylor_coefficients(function, x[0], x[1], 9), 2, 0)
        assert_agree(series, [a, 0.75], mpmath.taylor(lambda y: exact(a + 0.75 * y), 0, 8))
        value = exact(mpmath.mpc(a, 0.625))
        parts = Program(lambda x, _: np.array(complex_value(function, *x)), 2, 0)
        assert_agree(parts, [a, 0.625], [value.real, value.imag])
