"""The compiled factorisations and their derivatives, against NumPy and mpmath, in each kind of number."""

import mpmath
import numpy as np
import pytest

from flowlab.codegen.functions import Traced
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import precision, to_mpmath
from flowlab.tracing.program import Program
from flowlab.tracing.solves import Eigensystem, Gram, Rows, solve_unpivoted
from flowlab.tracing.sums import SumRange

RNG = np.random.default_rng(0)


def integers(*shape):
    return RNG.integers(-4, 5, shape).astype(object)


B, C, D, RIGHT = integers(9, 3), integers(3, 7), integers(3, 7), integers(9)
WIDE, S, T = integers(9, 7), integers(32, 32), integers(32, 32)


def by_rows(A, rank):
    one = A[0, 0].like(1)
    rows = Rows(grid := SumRange.line(one), np.full(9, grid.within(1)), A, RIGHT * one)
    return Gram(one.tape, [rows]).solve(np.zeros(7, dtype=object), rank)


def least_norm(A, rank):
    U, sizes, V = mpmath.svd_r(mpmath.matrix(A.tolist()))
    return sum(V[k, :].T * (U[:, k].T * mpmath.matrix(RIGHT))[0] / sizes[k] for k in range(rank))


def symmetric(s, n):
    return (S + S.T + (T + T.T) * s + 100 * np.eye(32, dtype=object))[:n, :n]


# Each is a function of one number: on symbols, and in mpmath.
CASES = {
    "QR": (lambda s: by_rows(WIDE + B @ D * s, None), lambda s: least_norm(WIDE + B @ D * s, 7)),
    "QR of rank 3": (lambda s: by_rows(B @ (C + D * s), 3), lambda s: least_norm(B @ (C + D * s), 3)),
    "Cholesky of rank 3": (
        lambda s: Gram(s.tape, (A := B @ (C + D * s)).T @ A).solve(RIGHT @ A, 3),
        lambda s: least_norm(B @ (C + D * s), 3),
    ),
    "LU": (
        lambda s: solve_unpivoted(symmetric(s, 32), S[0] * s),
        lambda s: mpmath.lu_solve(symmetric(s, 32).tolist(), [*(S[0] * s)]),
    ),
    "eigenvalues": (
        lambda s: Eigensystem(symmetric(s, 9)).live_values,
        lambda s: mpmath.eigsy(mpmath.matrix(symmetric(s, 9).tolist()), eigvals_only=True),
    ),
}


@pytest.mark.parametrize("arithmetic", [FLOAT64, DOUBLE_DOUBLE, Arithmetic(136)], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(name, arithmetic):
    formula, reference = CASES[name]
    traced, places = Traced(Program(lambda x, _: formula(x[1]), 2, 0)), np.array([0.25, -0.5, 0.75, 1.5, -2])
    inputs = arithmetic.converted(np.array([0 * places, places, np.ones(5)]))
    with precision(400), mpmath.workprec(400):
        values, slopes = (
            to_mpmath(
                arithmetic.unpack(traced.kernel(arithmetic, arithmetic, tangent)(inputs[: 2 + tangent])), 400
            )
            for tangent in (False, True)
        )
        for k in (0, 3, 4):
            here, ahead = (np.array([*reference(mpmath.mpf(places[k]) + step)]) for step in (0, 2.0**-200))
            for found, expected in ((values[:, k], here), (slopes[:, k], (ahead - here) * 2**200)):
                assert max(abs(found - expected)) < max(abs(expected)) * 2.0 ** (12 - arithmetic.bits)


def test_a_rank_that_is_too_low_gives_no_answer():
    traced = Traced(Program(lambda x, _: by_rows(B @ (C + D * x[0]), 2), 1, 0))
    assert np.isnan(traced.kernel(FLOAT64, FLOAT64)(np.ones((1, 1)))).all()
