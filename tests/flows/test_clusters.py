"""Runs in which units draw together, and the natural flow of their moments."""

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp

import flowlab as fl

TRIPLE = fl.Perceptron([(3, 1)], fixed_outputs=[1, 1, 1])
SHARES = [0.3, 0.45, 0.25]
X = np.array([0.35, 0.82, 0.33, -1.3, 0.91, 0.45, -0.54, 0.58, 0.36, 0.29, 0.03, 0.55])
Y = np.sin(2 * X) + X * X / 5


def gap(run, i, j, sign=1):
    with mpmath.workprec(1100):
        w = run.end.point.in_chart("weights", 100)
        return w[j] - sign * w[i]


def test_units_other_than_the_first_pair_keep_their_distance():
    committee = fl.Perceptron([(1, [1, 0]), (1, [0, 1])], fixed_outputs=[1, 0.5, 0.5])
    run = fl.integrate(committee, "plain", [0.1, 0.3, 0.3, 0.1, 0.25, 0.05], 1e24)
    assert run.end.reason == "reached" and run.clusters() == [(1, 2)]
    # The first unit is exact, so the others follow the law of two halves of a unit on their own.
    law = run.decay(of=lambda w: w[4] - w[2])
    assert law.exponent == pytest.approx(-0.5, abs=law.error) and law.error < 1e-5


def test_mirror_images_go_as_the_units_themselves():
    model = fl.Perceptron("in", units=3)
    plain, mirrored = (
        fl.integrate(model, "plain", [0.9, 1.03, 1.2 * sign, 0.3, 0.3, 0.4 * sign], 1e16) for sign in (1, -1)
    )
    assert 0 < abs(gap(plain, 1, 2)) < 1e-6
    assert abs(gap(mirrored, 1, 2, -1) / gap(plain, 1, 2) + 1) < 2e-10
    assert mirrored.clusters() == [(0, 1, 2)]


def test_a_difference_that_no_narrow_arithmetic_sees_still_decays():
    """Two equal units on data draw together at the rate that the Hessian has across them."""
    model = fl.Perceptron(data=(X, Y), activation="tanh", fixed_outputs=[1, 1, 0.5], weight_decay=0.5)
    rest = model.critical_point([0.5, 0.5, 0.3], digits=60).point
    H, (w, _, other) = model.hessian(rest), rest.in_chart("weights", 60)
    with mpmath.workdps(80):
        run = fl.integrate(model, "plain", [w, w + mpmath.mpf("1e-36"), other], 10)
    assert float(gap(run, 0, 1)) == pytest.approx(1e-36 * np.exp(-10 * (H[0, 0] - H[0, 1])), rel=1e-9, abs=0)


def test_a_file_and_a_comparison_have_the_chart(tmp_path):
    run = fl.integrate(TRIPLE, "plain", [0.9, 1.03, 1.2], 1e10)
    run.save(tmp_path / "run.h5")
    loaded, chart = fl.load(tmp_path / "run.h5"), TRIPLE.cluster_chart((2, 0, 1))
    assert loaded.at(5e9, chart).tolist() == run.at(5e9, chart).tolist()
    compared = fl.compare(loaded)
    assert compared["cluster_0_1_2"].is_complete and compared["cluster_0_1_2"].deviation < 1e-10


@pytest.mark.parametrize("chart", ["auto", "blowdown_0_1_2"])
def test_the_moments_relax_as_the_exponential_however_close_the_units(chart, tmp_path):
    model, offsets = fl.Perceptron("in", units=3, activation="tanh"), np.array([-1e-12, 2e-13, 1e-12])
    fl.integrate(model, "natural", model.near_cluster(offsets, SHARES), 2, chart=chart).save(
        tmp_path / "run.h5"
    )
    w, v = fl.load(tmp_path / "run.h5").end.point.in_chart("weights", 60).reshape(2, 3)
    with mpmath.workdps(60):
        moments = [float(v @ (w - 1) ** n) for n in range(1, 6)]
    assert moments == pytest.approx(
        [np.exp(-2) * (SHARES @ offsets**n) for n in range(1, 6)], rel=1e-9, abs=0
    )


def test_spare_units_fade_for_any_time():
    model = fl.Perceptron("in", activation="tanh")
    run = fl.integrate(model, "natural", model.near_overlap(1e-3, 0.3), 1e4, rtol=1e-6)
    assert run.end.reason == "reached" and run.y[-1, [0, 2, 3]] == pytest.approx([1, 1, 0], abs=1e-100)


def natural_velocity(weights):
    """Of tanh units on the data, for complex weights too."""
    w, v = weights.reshape(2, -1)
    phi = np.tanh(np.outer(X, w))
    J = np.hstack([(1 - phi**2) * X[:, None] * v, phi])
    # With J = QR the normal equations, which have no complex conjugate, are well conditioned.
    Q, R = np.linalg.qr(J)
    return np.linalg.solve(R, np.linalg.solve(Q.T @ Q, Q.T @ (Y - phi @ v)))


def test_through_a_merger_is_the_way_round_it_in_complex_time():
    model, start = fl.Perceptron(data=(X, Y), activation="tanh"), [0.35, 0.82, 0.33, -1.3]
    stopped = fl.integrate(model, "natural", start, 1)
    assert stopped.end.reason == "derivative_unit" and stopped.clusters() == [(0, 1)]
    t, y = 1.5 * stopped.end.t, np.array(start, complex)
    for leg in (t / 2 + 0.3j * t, t / 2 - 0.3j * t):
        y = solve_ivp(
            lambda _, y, leg=leg: leg * natural_velocity(y), (0, 1), y, "DOP853", rtol=1e-10, atol=0
        ).y[:, -1]
    expected = np.mean((np.tanh(np.outer(X, y[:2])) @ y[2:] - Y) ** 2) / 2
    run = fl.integrate(model, "natural", start, t, through=True)
    assert [passage.t for passage in run.passages] == pytest.approx([stopped.end.t], rel=1e-9)
    assert abs(y[0].imag) > 0.05 and not run.is_network[-1]
    assert run.loss[-1] == pytest.approx(expected.real, rel=1e-8)


def test_a_unit_that_saturates_on_data_ends_as_a_step():
    start = [2.04, -2.56, 0.42, -0.57]
    run = fl.integrate(fl.Perceptron(data=(X, Y), activation="tanh"), "natural", start, 1, rtol=1e-10)

    def by_weight(w, state):
        """The time and the other weights, as functions of the w that diverges."""
        velocity = natural_velocity(np.insert(state[1:], 1, w))
        return np.append(1, np.delete(velocity, 1)) / velocity[1]

    middle = run.t[np.argmax(run.y[:, 1] < -10)]
    first = run.at(middle)
    rest = solve_ivp(
        by_weight, (first[1], -300), [middle, *np.delete(first, 1)], "DOP853", rtol=1e-10, atol=0
    )
    assert run.end.reason == "step_unit" and run.end.t == pytest.approx(rest.y[0, -1], rel=1e-7)


def test_a_symmetric_mixture_ends_where_its_components_meet():
    x = np.array([-0.7, -0.4, -0.1, 0.1, 0.4, 0.7])

    def score(x, m):
        return x * np.tanh(m * x) - m

    def slowness(m):
        """G over the slope of the loss, for means at ±m."""
        fisher = quad(
            lambda x: score(x, m) ** 2 * np.exp(-((x - m) ** 2) / 2), -12, 12, epsabs=0, epsrel=1e-12
        )[0]
        return -fisher / np.sqrt(2 * np.pi) / score(x, m).mean()

    run = fl.integrate(fl.Mixture(data=x), "natural", [-0.5, 0.5, 0.5], 10)
    assert run.end.reason == "dead_unit" and "became one" in run.end.message and run.clusters() == [(0, 1)]
    assert run.end.t == pytest.approx(quad(slowness, 0, 0.5, epsrel=1e-11)[0], rel=1e-9)


def test_a_share_that_only_approaches_zero_ends_nothing():
    run = fl.integrate(fl.Mixture([(1, 0)]), "plain", [-0.44, 0.06, 0.12], 1e14)
    assert run.end.reason == "reached" and not run.passages
    assert run.y[-1, 1:] == pytest.approx([0, 0], abs=1e-10)


def test_a_trapped_run_never_falls_below_the_plateau():
    model = fl.Perceptron("pos")
    run = fl.integrate(
        model, "plain", model.near_overlap(-0.01, -1.5), 1e6, events=fl.loss_below(1, of="plateau")
    )
    assert run.end.reason == "reached"


def test_through_needs_scalar_units():
    with pytest.raises(fl.InputError, match="scalar w"):
        fl.integrate(
            fl.Perceptron([(1, [1, 1]), (1, [0, 1])]), "natural", [1, 0, 0, 2, 1, 1], 1, through=True
        )
