"""Disturbances that are below the tolerance at some time, and grow."""

import math

import growing_errors
import mpmath
import numpy as np
import pytest
from scipy import sparse
from scipy.integrate import solve_ivp

import flowlab as fl
from flowlab.solver.radau.eigenvalues import diagonalise
from flowlab.solver.radau.growth import is_cleared


def delayed_hopf(t, y, e):
    x, v = y[0] - 1, y[1] - 1
    return [(t * x - v) / e, (t * v + x) / e]


def focus(t, y):
    x, v = y[0] - 1, y[1] - 1
    return [x - 10 * v, v + 10 * x]


def two_saddles(w):
    return ((w[0] * w[1] - 1) ** 2 + (w[2] * w[3] - 2) ** 2) / 2


@pytest.mark.parametrize("seed", [*range(5 * len(growing_errors.EQUATIONS)), 954, 9388])
def test_a_random_equation_has_its_digits(seed):
    family, error = growing_errors.attempt(seed, growing_errors.EQUATIONS)
    assert isinstance(error, float) and error <= 1, family


# The seeds that are left out take up to a minute each.
@pytest.mark.parametrize("seed", [0, 1, 2, 3, 6, 8, 9])
def test_a_random_deep_linear_network_has_its_digits(seed):
    error = growing_errors.attempt(seed, growing_errors.NETWORKS)[1]
    assert isinstance(error, float) and error <= 1


@pytest.mark.parametrize("digits", [4, 10, 20, 40])
@pytest.mark.parametrize("e", [0.015, 0.005])
def test_an_oscillation_that_decays_and_grows_again(e, digits):
    run = fl.solve(delayed_hopf, (-1, 1), [1.5, 1], args=(e,), digits=digits)
    with mpmath.workdps(60):
        assert abs(run.exact.y[-1, 0] / (1 + mpmath.cos(2 / mpmath.mpf(str(e))) / 2) - 1) < 10.0**-digits


@pytest.mark.parametrize("copies", [1, 2, 4])
@pytest.mark.parametrize("span", [(-1, 1), (1, -1)])
def test_any_number_of_real_modes(copies, span):
    assert fl.solve(lambda t, y: 200 * t * (y - 1), span, [2] * copies).y[-1] == pytest.approx(2, rel=1e-10)


@pytest.mark.parametrize("digits", [4, 10, 40])
def test_a_rate_that_is_positive_only_for_a_moment(digits):
    run = fl.solve(
        lambda t, y: (1 - y) * (1 - 400 * np.exp(-(((t - 90) / 0.12) ** 2))), (0, 91), [2], digits=digits
    )
    assert run.y[-1, 0] == pytest.approx(
        1 + math.exp(48 * math.sqrt(math.pi) - 91), rel=10.0 ** -min(digits, 13)
    )


def test_parametric_resonance_which_no_eigenvalue_shows():
    def mathieu(t, y, rest):
        return [y[1] - rest, -(1 + 0.4 * np.cos(2 * t)) * (y[0] - rest)]

    linear = fl.solve(mathieu, (0, 400), [1, 0], args=(0,), digits=12).y[-1]
    run = fl.solve(mathieu, (0, 400), ["1.00000000000000001", 1], args=(1,))
    assert abs(linear).max() > 1e16 and run.y[-1] == pytest.approx(1 + 1e-17 * linear, rel=1e-9)


def test_a_faint_pulse_that_then_grows():
    def f(t, y, rest):
        return y - rest + 1e-13 * np.exp(-(((t - 3.3) / 0.01) ** 2))

    right = 1e-15 * math.sqrt(math.pi) * math.exp(31.700025)
    assert fl.solve(f, (0, 35), [1], args=(1,)).y[-1, 0] == pytest.approx(1 + right, rel=1e-10)
    assert fl.solve(f, (0, 35), [0], args=(0,), floor=1).y[-1, 0] == pytest.approx(right, abs=1e-10)


def test_a_floor_is_lowered_for_a_component_that_rises_from_below_it():
    run = fl.solve(lambda t, y: y * np.tanh(t - 400), (0, 800), [1])
    assert run.y[-1, 0] == pytest.approx(1, rel=1e-10)
    assert run.exact.y.min() < 1e-173


def test_a_refusal_says_when_and_by_how_much_errors_grow():
    with pytest.raises(fl.AccuracyError, match=r"grow by a factor of \S+ or more between t = 1\d{3}\b"):
        fl.solve(lambda t, y: (y - 1) * np.tanh(t - 1000), (0, 2000), [2])


@pytest.mark.parametrize(
    ("f", "start"),
    [
        (lambda t, y: [(t - 50) / 20 * (float(y[0]) - 1)], 2),
        (lambda t, y: [(float(y[0]) - 1) * (-1 if t < 50 else 0.6)], 2),
        (lambda t, y: [(float(y[0]) - 1) * 0.46 + 1e-20], 1),
        (lambda t, y: [(float(y[0]) - 1) * 0.46], "1.00000000000000000001"),
    ],
)
def test_a_function_in_floats_is_refused_where_it_has_lost_the_disturbance(f, start):
    with pytest.raises(fl.AccuracyError, match="Errors grow by"):
        fl.solve(f, (0, 100), [start])


@pytest.mark.parametrize("floor", [None, 1])
def test_a_burst_of_growth_from_below_the_floor(floor):
    def f(t, y):
        return (200 / 0.3 / np.sqrt(np.pi) * np.exp(-(((t - 180) / 0.3) ** 2)) - 1) * y

    assert fl.solve(f, (0, 200), [1], floor=floor).y[-1, 0] == pytest.approx(1, rel=1e-10)


def test_a_push_that_only_many_digits_can_feel():
    assert fl.solve(lambda t, y: y + 1e-60 - 1, (0, 138), [1]).y[-1, 0] == pytest.approx(
        1 + 1e-60 * math.exp(138), rel=1e-10
    )
    run = fl.solve(lambda t, y: y - 1 + 1e-80 * np.exp(-1e4 * (t - 5) ** 2), (0, 193), [1])
    assert run.y[-1, 0] == pytest.approx(1 + 1e-82 * math.sqrt(math.pi) * math.exp(188.000025), rel=1e-10)


def test_a_switch_far_below_the_floor():
    run = fl.solve(lambda t, y: [-y[0], 1 if y[0] < 1e-80 else 0], (0, 400), [1, 0])
    assert run.y[-1, 1] == pytest.approx(400 - 80 * math.log(10), rel=1e-10)


def test_the_time_of_an_event():
    run = fl.solve(lambda t, y: 200 * t * (y - 1), (-1, 2), [2, 2], events=fl.Event(lambda t, y: y[0] - 3))
    assert run.end.t == pytest.approx(math.sqrt(1 + math.log(2) / 100), rel=1e-10)


def test_sensitivities():
    e, angle = 0.015, 2 / 0.015
    run = fl.solve(delayed_hopf, (-1, 1), [1.5, 1], args=(e,))
    turn = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    assert run.sensitivity().y == pytest.approx(np.array(turn), abs=1e-9)
    assert run.sensitivity("args").y[0, 0] == pytest.approx(math.sin(angle) / e**2, rel=1e-9)


@pytest.mark.parametrize("digits", [4, 10])
def test_many_runs(digits):
    es = np.array([0.1, 0.03, 0.015, 0.01, 0.005])
    many = fl.solve_many(delayed_hopf, (-1, 1), [1.5, 1], args=(es,), digits=digits, workers=1)
    assert many.final()[:, 0] == pytest.approx(1 + np.cos(2 / es) / 2, rel=10.0**-digits)


@pytest.mark.parametrize("digits", [4, 10])
def test_many_runs_that_could_all_end_at_either_attractor(digits):
    def pitchfork(t, y):
        x = 0.6 * (y[0] - 1) + 0.8 * (y[1] - 2)
        rate, across = x * (200 * t - x * x), 0.8 * (y[0] - 1) - 0.6 * (y[1] - 2)
        return [0.6 * rate - 0.8 * across, 0.8 * rate + 0.6 * across]

    starts = np.array([1.3, 1.5]) + np.random.default_rng(0).normal(size=(24, 2)).round(2)
    ends = fl.solve_many(pitchfork, (-1, 2), starts, digits=digits, workers=1).final()
    assert np.array_equal(np.sign((ends - [1, 2]) @ [0.6, 0.8]), np.sign((starts - [1, 2]) @ [0.6, 0.8]))


def test_the_lanes_resolve_growth_in_an_unchecked_run():
    starts = [[1, 1 + 2.0**-30], [1, 1 - 2.0**-29]]
    ends = fl.solve_many(focus, (0, 12), starts, rtol=1e-4, atol=1e-3, workers=1).final()
    assert ends[:, 1] - 1 == pytest.approx(
        np.array([1, -2]) * 2.0**-30 * math.exp(12) * math.cos(120), rel=0.01
    )


def coupled(kind, n):
    """A matrix with stable modes of many rates and the pair 1 ± 300i, and the pair's real eigenvectors."""
    rng, rates = np.random.default_rng(0), -np.geomspace(1, 1e6, n - 2)
    J = sparse.block_diag([[[1, -300], [300, 1]], sparse.diags_array(rates)], format="csr")
    basis = sparse.eye_array(n, format="csr")
    if kind == "dense":
        basis = np.linalg.qr(rng.normal(size=(n, n)))[0]
    for shift in () if kind in ("dense", "blocks") else (0, 1):
        order = rng.permutation(n) if kind == "sparse" else np.r_[shift:n, :shift] if shift else np.arange(n)
        turn = sparse.block_diag([sparse.csr_array([[0.6, -0.8], [0.8, 0.6]])] * (n // 2), format="csr")
        place = np.argsort(order)
        basis = turn[place][:, place] @ basis
    return basis @ J @ basis.T, basis @ np.eye(n, 2)


@pytest.mark.parametrize(
    ("kind", "n"),
    [("dense", 6), ("dense", 60), ("blocks", 400), ("banded", 100), ("banded", 600), ("sparse", 600)],
)
def test_scipys_method_resolves_a_growing_pair_among_stiff_modes(kind, n):
    J, pair = coupled(kind, n)
    result = solve_ivp(lambda t, y: J @ y, (0, 1), 1e-20 * pair[:, 0], fl.Radau, rtol=1e-6, atol=1e-6)
    assert result.y[:, -1] * 1e20 == pytest.approx(math.e * pair @ [math.cos(300), math.sin(300)], abs=1e-3)


@pytest.mark.parametrize(("kind", "n"), [("dense", 320), ("sparse", 600)])
def test_so_it_does_with_a_given_jacobian(kind, n):
    J, pair = coupled(kind, n)

    def f(t, y):
        return J @ np.array([*map(float, y)])

    result = solve_ivp(f, (0, 1), 1e-20 * pair[:, 0], fl.Radau, rtol=1e-6, atol=1e-6, jac=J)
    assert result.y[:, -1] * 1e20 == pytest.approx(math.e * pair @ [math.cos(300), math.sin(300)], abs=1e-3)


@pytest.mark.parametrize("rtol", [1e-6, 1e-20, 1e-40, 1e-100])
def test_each_arithmetic_resolves_growth_in_an_unchecked_run(rtol):
    run = fl.solve(
        lambda t, y: [y[0] - 10 * y[1], y[1] + 10 * y[0]], (0, 3), [0, "1e-250"], rtol=rtol, atol=1e-5
    )
    assert run.y[-1, 1] * 1e250 == pytest.approx(math.exp(3) * math.cos(30), rel=1e-3)


def test_a_checked_run_of_many_unknowns():
    def f(t, y):
        return 200 * t * (y - 1) + np.diff(y, 2, prepend=y[0], append=y[-1])

    start = 2 + np.arange(100) % 2 / 4
    assert fl.solve(f, (-0.5, 0.5), start, digits=6).y[-1].mean() == pytest.approx(2.125, rel=1e-6)


@pytest.mark.parametrize("size", [1e-13, 1e-40])
def test_a_small_start_of_a_model_keeps_its_relative_digits(size):
    model = fl.Model(loss=two_saddles)
    growths = np.exp([5, 5, 10, 10])
    assert fl.integrate(model, "plain", [size] * 4, 5).y[-1] == pytest.approx(
        size * growths, rel=1e-10, abs=0
    )
    swept = fl.sweep(model, "plain", [[size] * 4, [3 * size] * 4], 5, workers=1).final("weights")
    assert swept == pytest.approx(np.outer([size, 3 * size], growths), rel=1e-10, abs=0)
    assert fl.integrate(model, "plain", [size] * 4, 1e4).y[-1] == pytest.approx(
        [1, 1, 2**0.5, 2**0.5], rel=1e-10
    )


def test_the_perceptron_leaves_the_origin_in_the_weights():
    run = fl.integrate(fl.Perceptron("pos"), "plain", [1e-13, 2e-13, 3e-13, 1e-13], 1e4, chart="weights")
    # By LSODA on a quadrature.
    assert run.loss[-1] == pytest.approx(1.65336e-9, rel=1e-4)


@pytest.mark.parametrize("digits", [4, 10])
def test_steps_stay_long_on_a_curve_of_minima(digits):
    run = fl.integrate(
        fl.Model(loss=lambda w: (w[0] * w[1] - 1.3) ** 2), "plain", [0.5, 0.7], 1e25, digits=digits
    )
    x, y = run.y[-1]
    assert run.end.reason == "reached" and [x * y, y * y - x * x] == pytest.approx(
        [1.3, 0.24], abs=5 * 10.0**-digits
    )


def test_the_eigenvalues_and_the_quick_tests_against_lapack():
    rng = np.random.default_rng(0)
    for _ in range(200):
        n = rng.integers(1, 8)
        plain = rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.7) - np.diag(10 ** rng.uniform(-1, 2, n))
        units, right = 10 ** rng.uniform(-30, 30, n) ** rng.integers(2), np.linalg.eigvals(plain)
        A = plain * units / units[:, None]
        diagonalise(found := A.astype(complex))
        assert np.poly(found.diagonal()) == pytest.approx(np.poly(right), rel=1e-9, abs=1e-9)
        if fastest := abs(right[right.real > 1e-9]).max(initial=0):
            assert not is_cleared(A, 0.999 * fastest, *np.empty((2, n, n)))


def test_a_run_that_rounding_has_put_on_a_saddle_does_not_stall_there():
    def f(t, y):
        return (y - 1) * (2 - y)

    assert fl.solve(f, (0, 1e12), ["1.00000000000000000001"]).y[-1, 0] == pytest.approx(2, rel=1e-10)
    assert fl.solve(f, (0, 1e12), ["1.00000000000000000001"], rtol=1e-6).end.reason == "reached"
