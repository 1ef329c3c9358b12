"""What people write in f: it traces, or it runs as it is, or it is refused."""

import functools
import math
from math import cos

import mpmath
import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import scipy.sparse
import scipy.special
from mpmath import mpf
from scipy.integrate import solve_ivp

import flowlab as fl

ROTATION = scipy.sparse.csr_matrix([[0.0, 1.0], [-1.0, 0.0]])
calls = 0


def assert_right(run, expected, is_traced=True):
    assert ("ran in Python" not in run.end.message) == is_traced
    with mpmath.workdps(60):
        assert abs(run.exact.y[-1, 0] / expected() - 1) < 10.0**-run.digits


def filled(t, y):
    slope = np.zeros(2)
    slope[0] += y[1]
    slope[1:] = -y[:1]
    return slope


def filled_matrix(t, y):
    matrix = np.eye(2)
    matrix[0, 1] = t
    return np.linalg.solve(matrix, matrix @ np.array([y[1], -y[0]], dtype=float))


def masked(t, y):
    slope = np.array([y[1], -y[0]])
    slope[y > 5] = 0
    return slope * np.array([1.0, 1.0, 7.0])[np.append(y, 9) < 5]


def importing(t, y):
    from math import hypot

    return [y[1], -y[0] / hypot(*y)]


class Oscillator:
    def __init__(self):
        self.matrix, self.calls = ROTATION, 0

    def radius(self, y):
        return math.sqrt(y @ y)

    def __call__(self, t, y):
        self.calls += 1
        return self.matrix @ y / self.radius(y)


@pytest.mark.parametrize(
    "f",
    [
        filled,
        filled_matrix,
        masked,
        importing,
        Oscillator(),
        Oscillator().__call__,
        lambda t, y: ROTATION @ y,
        lambda t, y: (2 * ROTATION + ROTATION.T).dot(y),
        lambda t, y: scipy.linalg.solve([[0, 3], [2, 0]], [-3 * y[0], 2 * y[1]]),
        lambda t, y: np.linalg.inv([[0, -np.linalg.det([y, [-y[1], y[0]]])], [1, 0]]) @ y,
        functools.partial(lambda t, y, sine: [-sine(t), -cos(t)], sine=math.sin),
    ],
)
def test_ways_to_write_a_rotation(f):
    assert_right(fl.solve(f, (0, 1), [1, 0], digits=20), lambda: mpmath.cos(1))


@pytest.mark.parametrize(
    ("integrand", "exact"),
    [
        (
            lambda t: math.log(2 + t, 3) * math.atan2(t, 2),
            lambda t: mpmath.log(2 + t, 3) * mpmath.atan2(t, 2),
        ),
        (lambda t: math.sin(math.pi * t) + math.e, lambda t: mpmath.sinpi(t) + mpmath.e),
        (lambda t: mpmath.pi, lambda t: +mpmath.pi),
        (lambda t: 2 * mpmath.pi * mpmath.sqrt(2) / 3, lambda t: 2 * mpmath.pi * mpmath.sqrt(2) / 3),
        (
            lambda t: mpmath.sech(t) * mpmath.gamma(mpf(1) / 3),
            lambda t: mpmath.sech(t) * mpmath.gamma(mpf(1) / 3),
        ),
        (lambda t: scipy.special.erf(np.array([t, t]))[0], mpmath.erf),
        (lambda t: 1e45 * scipy.special.erfc(10 + t), lambda t: mpf(10) ** 45 * mpmath.erfc(10 + t)),
        (lambda t: 1e50 * scipy.special.ndtr(t - 16), lambda t: mpf(10) ** 50 * mpmath.ncdf(t - 16)),
        (lambda t: scipy.special.expit([t])[0], mpmath.sigmoid),
        (
            lambda t: np.logaddexp(800 + t, 801 - t),
            lambda t: mpmath.log(mpmath.exp(800 + t) + mpmath.exp(801 - t)),
        ),
    ],
)
def test_functions_and_constants_have_all_their_digits(integrand, exact):
    before = mpmath.mp.prec
    assert_right(
        fl.solve(lambda t, y: [integrand(t)], (0, 1), [0], digits=22), lambda: mpmath.quad(exact, [0, 1])
    )
    assert mpmath.mp.prec == before


def test_mpmath_in_f():
    run = fl.solve(lambda t, y: [mpmath.cos(t) * y[0]], (0, 2), [1], digits=25)
    assert_right(run, lambda: mpmath.exp(mpmath.sin(2)))
    run = fl.solve(lambda t, y: [-mpmath.besselj(1, t)], (0, 2), [1], digits=25)
    assert_right(run, lambda: mpmath.besselj(0, 2), is_traced=False)


def test_side_effects_reach_the_users_variables():
    own = 0

    def count():
        global calls
        calls += 1

    def f(t, y):
        nonlocal own
        own += 1
        count()
        return [math.cos(t)]

    before, oscillator = calls, Oscillator()
    assert_right(fl.solve(f, (0, 1), [0], digits=20), lambda: mpmath.sin(1))
    fl.solve(oscillator, (0, 1), [1, 0])
    assert calls - before == own > 0 and oscillator.calls > 0 and oscillator.matrix is ROTATION


def catching(t, y):
    try:
        return [np.cos(t) if t < 5 else 0]
    except TypeError:
        return [0]


def catching_a_conversion(t, y):
    try:
        return [np.cos(float(t))]
    except TypeError:
        return [0]


@pytest.mark.parametrize(
    "f",
    [
        lambda t, y: [np.cos(t) if np.isscalar(t) else 0],
        lambda t, y: [np.cos(t) if isinstance(t, float) else 1],
        lambda t, y: [np.cos(t) if t < 0.5 or y.dtype == float else 0],
        catching,
        catching_a_conversion,
    ],
)
def test_a_trace_unlike_the_function_is_not_integrated(f):
    assert fl.solve(f, (0, 1), [0]).y[-1, 0] == pytest.approx(math.sin(1), rel=1e-10)
    assert solve_ivp(f, (0, 1), [0], fl.Radau, rtol=1e-8, atol=1e-10).y[0, -1] == pytest.approx(math.sin(1))


def test_a_function_that_is_not_repeatable_is_refused():
    rng = np.random.default_rng(0)
    for f in (lambda t, y: -y + rng.normal(), lambda t, y: -y + (rng.normal() if t > 0.5 else 0)):
        with pytest.raises(fl.InputError, match="not repeatable"):
            fl.solve(f, (0, 1), [1])


@pytest.mark.parametrize("start", [0, 0.7])
def test_a_relay_that_remembers_its_state_is_refused(start):
    is_on = True

    def f(t, y):
        nonlocal is_on
        is_on = False if y[0] > 1 else True if y[0] < 0.5 else is_on
        return [1 if is_on else -1]

    with pytest.raises(fl.InputError, match="not repeatable"):
        fl.solve(f, (0, 3), [start])


def test_a_threshold_from_mpmath():
    run = fl.solve(lambda t, y: [1 if t < mpmath.pi / 3 else 0], (0, 2), [0], digits=22)
    assert_right(run, lambda: mpmath.pi / 3)


@pytest.mark.parametrize("start", ["1e-80", "1e-250"])
def test_cancellation_to_zero(start):
    run = fl.solve(lambda t, y: np.exp(y) - 1, (0, 1), [start])
    assert run.y[-1, 0] == pytest.approx(math.e * float(start), rel=1e-10, abs=0)


def test_cancellation_in_a_function_of_math():
    run = fl.solve(lambda t, y: [(1 - math.cos(y[0])) / y[0] ** 2], (0, 1), [1e-9], digits=6)
    time = mpmath.quad(lambda y: y**2 / (2 * mpmath.sin(y / 2) ** 2), [1e-9, run.y[-1, 0]])
    assert time == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda t, y: [(1 - math.cos(float(y[0]))) / y[0] ** 2],
        lambda t, y: (1 - scipy.special.j0(y)) / y**2,
    ],
)
def test_cancellation_in_floats_is_refused(f):
    with pytest.raises(fl.AccuracyError, match="float64"):
        fl.solve(f, (0, 1), [1e-9], digits=6)


def test_the_error_of_f_reaches_the_caller():
    table = scipy.interpolate.interp1d([0, 48], [0, 1])
    assert fl.solve(lambda t, y: [table(t)], (0, 48), [0]).y[-1, 0] == pytest.approx(24)
    with pytest.raises(ValueError, match="interpolation range"):
        fl.solve(lambda t, y: [table(t)], (0, 50), [0])
    with pytest.raises(ValueError, match="interpolation range"):
        solve_ivp(lambda t, y: [table(t)], (0, 50), [0], fl.Radau)


@pytest.mark.parametrize("has_branch", [False, True])
def test_f_may_change_between_steps(has_branch):
    rate = [1.0]
    solver = fl.Radau(lambda t, y: -rate[0] * (abs(y) if has_branch else y), 0, [1.0], 2, 0.3, 1e-10, 1e-12)
    while solver.t < 0.5:
        solver.step()
    changed, rate[0] = solver.t, 3.0
    while solver.status == "running":
        solver.step()
    assert solver.y[0] == pytest.approx(math.exp(-changed - 3 * (2 - changed)), rel=1e-8)


def test_a_model_takes_whole_array_functions():
    model = fl.Model(loss=lambda w: np.sum(np.where(w > 0, w, 2 * w) ** 2) / 2 + math.cos(0 * w[0]))
    assert fl.integrate(model, "plain", [1, -1], 1).y[-1] == pytest.approx([math.exp(-1), -math.exp(-4)])
