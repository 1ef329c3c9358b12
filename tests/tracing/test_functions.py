import math
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from evaluation import bits_right, evaluate, traced

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Opaque
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.tracing.derivatives import jacobian, stop_gradient, variation
from flowlab.tracing.scalar import NeedsFloats
from flowlab.tracing.tape import Untraceable

every_arithmetic = pytest.mark.parametrize("arithmetic", [FLOAT64, DOUBLE_DOUBLE, Arithmetic(128)], ids=str)


def choices(x, p=None):
    _, a, b = x
    conditions = [a < b, a <= b, a > b, a >= b, a == b, a != b, a > 0, (a < 1) & (b > 1), (a < 0) | (b < 0)]
    return [
        *(np.where(condition, a + 10, b - 10) for condition in conditions),
        (a > 0) * b,
        b * (a > 0),
        1 - (a > 0),
        np.float64(2) * a,
        np.int64(3) - b,
        np.where(np.float64(1) < a, 1, 2),
        *np.abs(x[1:]),
        *np.maximum(a, np.array([0, 1])),
        np.minimum(1, b),
        np.sum(x[1:] ** 2) + x[1:] @ np.array([[1, 2], [3, 4]]) @ x[1:],
    ]


@every_arithmetic
def test_choices_and_arrays_agree_with_numpy(arithmetic):
    points = [(0, a, b) for a in (-2, 0, 0.5, 3) for b in (-2, 0.5, 4)]
    _, found = evaluate(traced(choices, 3), points, arithmetic)
    assert found.tolist() == [[float(y) for y in choices(np.array(point, float))] for point in points]


def test_a_branch_and_a_float_are_refused_by_name():
    with pytest.raises(Untraceable):
        traced(lambda x, p: [x[0] if x[0] > 0 else 0], 1)
    with pytest.raises(NeedsFloats):
        traced(lambda x, p: [math.sin(x[0])], 1)


@every_arithmetic
def test_a_float_constant_is_the_decimal_that_it_prints_as(arithmetic):
    function = traced(lambda x, p: [0.1 * x[0], mp.mpf(0.1) * x[0], p[0], Fraction(2, 7)], 1, ["0.7"])
    _, (found,) = evaluate(function, [(1,)], arithmetic)
    with mp.workprec(300):
        expected = mp.mpf("0.1"), mp.mpf(0.1), mp.mpf("0.7"), mp.mpf(2) / 7
    assert min(map(bits_right, found, expected)) >= arithmetic.bits


def lorenz(x, p=None):
    t, a, b, c = x
    return [10 * (b - a), a * (28 - c) - b + t, a * b - 3 * c]


LORENZ_SEEDS = [(7, 1, 2, 3, *direction) for direction in np.eye(3, dtype=int)]
LORENZ_JACOBIAN = np.array([[-10, 10, 0], [25, -1, -1], [2, 1, -3]])


@every_arithmetic
def test_the_tangent_gives_the_jacobian(arithmetic):
    _, found = evaluate(traced(lorenz, 4), LORENZ_SEEDS, arithmetic, tangent=True)
    assert (found.T == LORENZ_JACOBIAN).all()


def test_the_tangent_of_a_gradient_is_a_hessian():
    gradient = traced(lambda x, p: jacobian(lambda y: y[0] ** 3 * y[1] + x[0] * y[1] ** 2, x[1:]), 3)
    _, found = evaluate(gradient, [(7, 2, 5, 1, 0), (7, 2, 5, 0, 1)], FLOAT64, tangent=True)
    assert found.tolist() == [[60, 12], [12, 14]]


def test_frozen_has_only_the_value_and_variation_only_the_slope():
    function = traced(lambda x, p: [*stop_gradient(x[1:] ** 2), *variation(x[1:] ** 2)], 2)
    assert evaluate(function, [(0, 3)], FLOAT64)[1].tolist() == [[9, 0]]
    assert evaluate(function, [(0, 3, 1)], FLOAT64, tangent=True)[1].tolist() == [[0, 6]]


@every_arithmetic
@pytest.mark.parametrize("floats_only", [False, True])
def test_an_opaque_function_is_differenced(arithmetic, floats_only):
    function = Opaque(lambda x: lorenz(x) if x[1] > 0 else [0, 0, 0], 4, 3, floats_only)
    assert function.kernel(arithmetic, arithmetic).is_interpreted
    assert evaluate(function, [(7, 1, 2, 3), (7, -1, 2, 3)], arithmetic)[1].tolist() == [
        [10, 30, -7],
        [0, 0, 0],
    ]
    _, found = evaluate(function, LORENZ_SEEDS, arithmetic, tangent=True)
    assert abs(found.T - LORENZ_JACOBIAN).max() < (1e-6 if floats_only or arithmetic == FLOAT64 else 1e-16)


@every_arithmetic
def test_an_opaque_function_outside_its_domain_is_nan(arithmetic):
    function = Opaque(lambda x: [math.log(x[0])], 1, 1, True)
    assert mp.isnan(evaluate(function, [(-1,)], arithmetic)[1][0, 0])


@every_arithmetic
@pytest.mark.parametrize("error", [KeyError, InputError])
def test_the_exception_of_an_opaque_function_reaches_the_caller(arithmetic, error):
    def failing(x):
        raise error("mine")

    with pytest.raises(error, match="mine"):
        evaluate(Opaque(failing, 1, 1, False), [(1,)], arithmetic)
