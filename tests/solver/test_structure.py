"""Many unknowns, with each kind of factors, against the eigenmodes of the discrete Laplacian."""

import mpmath
import numpy as np
import pytest
from reference import distance
from scipy import sparse

import flowlab as fl


def laplacian(n):
    return sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n)) * (n + 1) ** 2


def mode(n, k):
    """An eigenvector of `laplacian`, and its eigenvalue."""
    angle = np.pi * k / (n + 1)
    return np.sin(angle * np.arange(1, n + 1)), -((2 * (n + 1) * np.sin(angle / 2)) ** 2)


def line():
    return laplacian(2000), *mode(2000, 1)


def shuffled_biharmonic():
    (y, rate), order = mode(100, 1), np.random.default_rng(0).permutation(100)
    return (-laplacian(100) @ laplacian(100)).tocsr()[order][:, order], y[order], -(rate**2)


def square():
    y, rate = mode(40, 1)
    return sparse.kronsum(laplacian(40), laplacian(40)), np.kron(y, y), 2 * rate


@pytest.mark.parametrize("problem", [line, shuffled_biharmonic, square])
def test_a_mode_decays_at_its_rate(problem):
    A, y0, rate = problem()
    run = fl.solve(lambda t, y: A @ y, (0, -1 / rate), y0, digits=8)
    np.testing.assert_allclose(run.y[-1], y0 / np.e, rtol=1e-8)
    assert run.work.steps < 200


def test_float_factors_serve_twenty_digits():
    n = 60
    with mpmath.workdps(40):
        y0 = [mpmath.sinpi(mpmath.mpf(k) / (n + 1)) for k in range(1, n + 1)]
        decay = mpmath.exp(-((2 * (n + 1) * mpmath.sinpi(mpmath.mpf(1) / (2 * n + 2))) ** 2))
        expected = [y * decay for y in y0]
    A = laplacian(n)
    assert distance(fl.solve(lambda t, y: A @ y, (0, 1), y0, digits=20).exact.y[-1], expected) < 1e-20


def test_a_full_row_and_column_leave_the_rest_sparse():
    n = 3000

    def f(t, y):
        return np.append(1000 * (y[-1] - y[:-1]), y[:-1].mean() - y[-1])

    y0 = np.append(np.linspace(1, 3, n), 1)
    # The mean plus 1000 times the last component is conserved.
    np.testing.assert_allclose(fl.solve(f, (0, 5), y0, rtol=1e-8).y[-1], 1002 / 1001, rtol=1e-7)


def test_a_large_dense_equation_is_refused():
    with pytest.raises(fl.InputError, match="dense"):
        fl.solve(lambda t, y: y.sum() - y, (0, 1), np.ones(2500))
