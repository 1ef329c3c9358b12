"""Kernels that compute with more bits than their arrays hold."""

import math
import operator
import random

import mpmath as mp
import numpy as np
import pytest
from evaluation import REFERENCE_BITS, awkward_pairs, bits_right, evaluate, traced
from gmpy2 import mpq

from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.radix import MOST_BITS, Radix
from flowlab.tracing.solves import solve_unpivoted


@pytest.mark.parametrize("digits", [4, 5, 7, 14])
def test_algebra_keeps_its_bits_whatever_cancels(digits):
    def algebra(x, p=None, root=np.sqrt):
        a, b = x
        return [a + b, a - b, a * b, a / b, root(abs(a)), np.where(a < b, 1, 0)]

    arithmetic = Arithmetic(Radix(digits).bits)
    function = traced(algebra, 2)
    assert not function.kernel(arithmetic, arithmetic).is_interpreted
    given, found = evaluate(function, list(filter(all, awkward_pairs(Radix(digits), 400))), arithmetic)
    with mp.workprec(REFERENCE_BITS):
        for point, results in zip(given, found, strict=True):
            expected = algebra(point, root=mp.sqrt)
            assert min(map(bits_right, results, [*expected[:-1], int(expected[-1])])) >= arithmetic.bits


def test_the_widest_radix_keeps_its_bits_inside_a_kernel():
    def residuals(x, p):
        a, b = x[0] / 3, x[1] / 7
        return [
            (a * b / b - a) / a,
            (np.sqrt(abs(a)) ** 2 - abs(a)) / a,
            ((a + b) - a - b) / (abs(a) + abs(b)),
        ]

    function, state, working = traced(residuals, 2), Arithmetic(Radix(14).bits), Arithmetic(MOST_BITS)
    assert not function.kernel(state, working).is_interpreted
    _, found = evaluate(function, list(awkward_pairs(Radix(14), 400)), state, working)
    assert 0 < abs(found).max() < mp.ldexp(1, -MOST_BITS)


def hilbert(x, p=None):
    """A solve that loses about 80 bits."""
    return solve_unpivoted(
        1 / (np.add.outer(range(17), range(17)).astype(object) + x[0]), np.ones(17, object)
    )


@pytest.mark.parametrize(("state", "working"), [(53, 192), (104, 192), (128, 256), (53, 1024)])
def test_an_ill_conditioned_solve_is_right_to_the_last_bits(state, working):
    state, working, function = Arithmetic(state), Arithmetic(working), traced(hilbert, 1)
    assert not function.kernel(state, working).is_interpreted
    given, found = evaluate(function, [(1 + k / 7,) for k in range(5)], state, working)
    with mp.workprec(400):
        for (shift,), results in zip(given, found, strict=True):
            matrix = mp.matrix([[1 / (i + j + shift) for j in range(17)] for i in range(17)])
            assert min(map(bits_right, results, mp.lu_solve(matrix, [1] * 17))) >= state.bits - 1


@pytest.mark.parametrize("working", [DOUBLE_DOUBLE, Arithmetic(192)], ids=str)
def test_guard_digits_survive_the_ends_of_the_range_of_doubles(working):
    function = traced(lambda x, p: [(x[0] * x[0] - x[1] * x[1]) / x[0] / x[1], x[0] * x[1] / x[0]], 2)
    assert not function.kernel(FLOAT64, working).is_interpreted
    sizes = [1, 1e-150, 0.3, 7, 5, 4, 3, 2, 1e-180, 1e-300, 1e-310, 1e160, 1.7e308]
    given, found = evaluate(function, [(x, x * (1 + 1e-12)) for x in sizes], FLOAT64, working)
    with mp.workprec(300):
        for (a, b), (gap, same) in zip(given, found, strict=True):
            assert bits_right(gap, (a * a - b * b) / a / b) >= 52.9
            assert same == b


def test_the_remainders_of_quotients_and_roots_do_not_underflow():
    function = traced(lambda x, p: [x[0] / x[1] - x[2], np.sqrt(x[0]) - x[3]], 4)
    points = [(a, b, a / b, math.sqrt(a)) for a, b in [(1e-307, 3e-300), (3e-307, 7e-100), (1, 3.3)]]
    given, found = evaluate(function, points, FLOAT64, DOUBLE_DOUBLE)
    with mp.workprec(300):
        for (a, b, quotient, root), results in zip(given, found, strict=True):
            assert min(map(bits_right, results, [a / b - quotient, mp.sqrt(a) - root])) > 45


def test_a_constant_beyond_the_range_of_doubles_keeps_its_bits():
    function = traced(lambda x, p: [p[0] * x[0] * x[0]], 1, [mpq(1, 10**400)])
    assert evaluate(function, [(2.0**600,)], FLOAT64, DOUBLE_DOUBLE)[1][0, 0] == float(mpq(2**1200, 10**400))


@pytest.mark.parametrize(("state", "working"), [(53, 104), (53, 192), (104, 192), (128, 192)])
def test_zeros_infinities_and_nans_behave_as_in_floats(state, working):
    def outcomes(x, p=None):
        a, b = x[0] / x[1], x[2] / x[3]
        algebra = [action(a, b) for action in (operator.add, operator.sub, operator.mul, operator.truediv)]
        return [*algebra, np.where(a < b, 1, 2), *(f(a) for f in (abs, np.sqrt, np.arctan, np.exp, np.log))]

    ratios = [(0, 1), (1, 0), (-1, 0), (0, 0), (4, 1), (-1, 4)]
    points = [(*a, *b) for a in ratios for b in ratios]
    _, found = evaluate(traced(outcomes, 4), points, Arithmetic(state), Arithmetic(working))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found.astype(float), [outcomes(np.array(x, float)) for x in points], 1e-15)


@pytest.mark.parametrize("state", [FLOAT64, DOUBLE_DOUBLE], ids=str)
def test_numbers_pass_through_unchanged(state):
    rng = random.Random(1)
    values = [mpq(rng.getrandbits(104), 2**104) * mpq(-2) ** power for power in range(-1074, 1024)]
    points = [(x,) for x in (*values, 0, math.ulp(0), np.finfo(float).max)]
    given, found = evaluate(traced(lambda x, p: x, 1), points, state, Arithmetic(192))
    assert (given == found).all()


@pytest.mark.parametrize("working", [104, 192, 2048])
def test_a_series_is_cut_for_the_working_precision(working):
    function = traced(lambda x, p: [x[0].tape.bits], 1)
    assert evaluate(function, [(0,)], FLOAT64, Arithmetic(working))[1][0, 0] >= working


@pytest.mark.parametrize("working", [DOUBLE_DOUBLE, Arithmetic(192)], ids=str)
def test_dither_moves_a_parameter_by_a_rounding_of_the_working_arithmetic(working):
    function = traced(lambda x, p: [3 * p[0] - 1], 1, [mpq(1, 3)])
    plain, moved = (
        evaluate(function, [(0,)], FLOAT64, working, dither=flag)[1][0, 0] for flag in (False, True)
    )
    assert 0.5 <= abs(moved - plain) * 2**working.bits <= 4


def test_what_machine_code_cannot_do_is_left_to_gmpy2():
    square = traced(lambda x, p: x * x, 1)
    assert square.kernel(FLOAT64, Arithmetic(1088)).is_interpreted
    assert square.kernel(Arithmetic(640), Arithmetic(640)).is_interpreted
    assert not square.kernel(Arithmetic(128), Arithmetic(128)).is_interpreted
    assert not square.kernel(FLOAT64, FLOAT64).is_interpreted
