"""Mixtures, and users' outputs, densities and residuals."""

import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import flowlab as fl

SAMPLES = np.random.default_rng(0).normal(0.5, 1.5, 30).round(2)
X = np.linspace(-1, 1, 201).round(2)
Y = (2 * np.exp(-X) + 0.1 * np.sin(9 * X)).round(3)


def normal(w, x):
    return -(((x - w[0]) / w[1]) ** 2) / 2 - np.log(w[1])


def test_the_fisher_matrix_of_a_normal_has_all_its_digits():
    G = fl.Model(log_density=normal, data=SAMPLES).fisher([0.3, 0.5], digits=20)
    assert abs(G - np.diag([4, 8])).max() < 1e-20


@pytest.mark.parametrize(
    ("log_density", "support", "w", "expected"),
    [
        (normal, None, [-3e4, 1e-2], np.diag([1e4, 2e4])),
        (normal, None, [2, 1e5], np.diag([1e-10, 2e-10])),
        (lambda w, x: -np.log(w[1] + (x[0] - w[0]) ** 2 / w[1]), None, [5, 2], np.eye(2) / 8),
        (lambda w, x: math.log(w[0]) - w[0] * x, (0, np.inf), [300], [[300**-2]]),
        (lambda w, x: np.log(w[0]) + (w[0] - 1) * np.log(x), (0, 1), [0.5], [[4]]),
    ],
    ids=["far and narrow", "wide", "Cauchy", "exponential", "power"],
)
def test_other_densities(log_density, support, w, expected):
    G = fl.Model(log_density=log_density, data=[0.2, 0.7], support=support).fisher(w)
    assert pytest.approx(np.array(expected), rel=1e-14, abs=1e-16 * np.max(expected)) == G


def test_the_natural_flow_of_a_normal_moves_its_moments_as_an_exponential():
    run = fl.integrate(fl.Model(log_density=normal, data=SAMPLES), "natural", [3, 0.5], 4)
    misses = np.column_stack([run.y[:, 0] - SAMPLES.mean(), (run.y**2).sum(axis=1) - (SAMPLES**2).mean()])
    assert misses == pytest.approx(np.outer(np.exp(-run.t), misses[0]), abs=1e-9)


def test_an_output_and_residuals_follow_the_flow_that_scipy_does():
    def descent(t, w):
        growth = np.exp(w[1] * X)
        return -np.array([growth, w[0] * X * growth]) @ (w[0] * growth - Y) / len(X)

    expected = integrate.solve_ivp(descent, (0, 3), [1, 0.1], "DOP853", rtol=1e-13, atol=1e-14).y[:, -1]
    by_sample = fl.Model(output=lambda w, x: w[0] * np.exp(w[1] * x[0]), data=(X, Y))
    by_arrays = fl.Model(
        residuals=lambda w: (w[0] * np.exp(w[1] * X) - Y + 0 * np.tanh(w[0] * X)) / np.sqrt(len(X))
    )
    for model in (by_sample, by_arrays):
        assert fl.integrate(model, "plain", [1, 0.1], 3).y[-1] == pytest.approx(expected, rel=1e-10)


def test_long_residuals_become_a_loop_with_the_same_values():
    def residuals(w):
        fit = w[0] * np.tanh(w[1] * X + w[2]) + np.arange(len(X)) * w[2] / 100 - Y
        return np.concatenate([fit, 0.1 * w, np.sin(w[0] * X[::2]) / 2])

    model, w = fl.Model(residuals=residuals), np.array([0.7, -1.2, 0.3])
    J = np.array([residuals(w + 1e-30j * e).imag * 1e30 for e in np.eye(3)]).T
    assert model.loss(w) == pytest.approx(residuals(w) @ residuals(w) / 2, rel=1e-14)
    assert model.fisher(w) == pytest.approx(J.T @ J, rel=1e-13)
    assert fl.velocity(model, "natural", w) == pytest.approx(-np.linalg.lstsq(J, residuals(w))[0], rel=1e-12)


def test_a_narrow_barrier_in_an_output_is_not_stepped_over():
    model = fl.Model(output=lambda w, x: w[0] - x[0] * np.exp(-(((w[0] - 3) / 1e-4) ** 2)), data=([1], [10]))
    top = optimize.brentq(
        lambda w: 1 + 2e8 * (w - 3) * np.exp(-(((w - 3) / 1e-4) ** 2)), 2.999, 2.9999, xtol=1e-14
    )
    assert fl.integrate(model, "plain", [0], 5).y[-1, 0] == pytest.approx(top, rel=1e-10)


def test_a_singular_metric_gives_the_velocity_of_least_norm():
    model = fl.Model(lambda w: (w[0] * w[1] - 1) ** 2 / 2, lambda w: np.outer(w[::-1], w[::-1]))
    run = fl.integrate(model, "natural", [2, 1], 3)
    assert run.y.prod(axis=1) == pytest.approx(1 + np.exp(-run.t)) and "rank 1 of 2" in run.end.message
    assert run.y[:, 0] ** 2 - run.y[:, 1] ** 2 == pytest.approx(3, rel=1e-10)


def test_a_tiny_eigenvalue_is_no_symmetry():
    tiny = mpmath.mpf(10) ** -60
    model = fl.Model(residuals=lambda w: [w[0] + w[1], tiny * (w[0] - w[1])])
    assert fl.integrate(model, "natural", [2, 1], 1).y[-1] == pytest.approx(
        np.array([2, 1]) / math.e, rel=1e-10
    )


def test_a_branch_that_is_not_taken_leaves_the_gradient_finite():
    def loss(w):
        root = np.sqrt(w[0])
        return np.where(w[0] > 0, w[1] * root, w[1] ** 2) + np.where(w[0] > 1, root, 0) + np.hypot(w[0], w[1])

    assert fl.Model(loss).gradient([-3, 4]) == pytest.approx([-0.6, 8.8], rel=1e-15)
    assert fl.Model(loss).hessian([-3, 4])[1, 1] == pytest.approx(2 + 9 / 125, rel=1e-15)


def test_a_mixture_on_data_has_the_fisher_matrix_of_its_own_distribution():
    model, w = fl.Mixture(data=SAMPLES), [-1, 4, 0.2]

    def scores(x):
        a, b = stats.norm.pdf(x, w[:2])
        return np.array([0.2 * a * (x + 1), 0.8 * b * (x - 4), a - b]) / np.sqrt(0.2 * a + 0.8 * b)

    expected = integrate.quad_vec(lambda x: np.outer(scores(x), scores(x)), -20, 20, epsrel=1e-13)[0]
    assert model.fisher(w) == pytest.approx(expected, rel=1e-11)
    logs = special.logsumexp(stats.norm.logpdf(SAMPLES[:, None], w[:2]), b=[0.2, 0.8], axis=1)
    assert model.loss(w) == pytest.approx(-logs.mean(), rel=1e-14)


@pytest.mark.parametrize("source", [{"truth": [(1, 0)]}, {"data": [-0.5, 0, 0.5]}])
def test_a_run_ends_where_a_share_reaches_zero(source):
    model = fl.Mixture(**source)
    run = fl.integrate(model, "plain", [3, 1, 0.05], 10)

    def descent(t, w):
        x, weights = (np.linspace(-12, 12, 961), None) if model.truth else (model.data, np.full(3, 1 / 3))
        weights = stats.norm.pdf(x) / 40 if weights is None else weights
        a, b, share = stats.norm.pdf(x, w[0]), stats.norm.pdf(x, w[1]), max(w[2], 0)
        return (
            np.array([share * a * (x - w[0]), (1 - share) * b * (x - w[1]), a - b])
            / (share * a + (1 - share) * b)
            @ weights
        )

    peer = integrate.solve_ivp(
        descent,
        (0, 10),
        [3, 1, 0.05],
        "DOP853",
        events=lambda t, w: w[2],
        rtol=1e-13,
        atol=1e-15,
        first_step=1e-3,
        max_step=1e-3 * 5,
    )
    assert run.end.reason == "dead_unit" and run.end.t == pytest.approx(peer.t_events[0][0], rel=1e-8)
    assert run.y[-1] == pytest.approx(peer.y_events[0][0], abs=1e-9)


def test_an_event_that_calls_a_quadrature_has_the_digits_of_the_run():
    model = fl.Mixture([(0.3, -0.5), (0.7, 0.4)])
    events = [fl.loss_below(0.002, stop=False), fl.Event(lambda t, w: model.loss(w) - 0.002, stop=False)]
    first, second = fl.integrate(model, "plain", [-0.2, 0.3, 0.5], 3, digits=24, events=events).exact.events
    assert abs(first.t - second.t) < 1e-24


def test_a_mixture_learns_its_truth_on_line():
    chain = fl.train(fl.Mixture([(0.3, -2), (0.7, 1)]), "sgd", [-1, 0.5, 0.5], gain=2e-4, steps=500_000)
    assert chain.end.weights == pytest.approx([-2, 1, 0.3], abs=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.Mixture([(0.3, 0), (0.3, 1)]), "add up to 1"),
        (lambda: fl.Mixture([0.3, 0.7]), r"pairs \(share, mean\)"),
        (lambda: fl.Mixture([(1, 0)]).loss([0, 1, 1.2]), "shares are"),
        (lambda: fl.Mixture([(1, 0)]).loss([0, 1]), "expected 3"),
        (lambda: fl.Mixture(data=np.ones((5, 2))), "2 columns"),
        (lambda: fl.integrate(fl.Mixture([(1, 0)]), "natural", [1, 1, 0.5], 1), "singular set"),
        (lambda: fl.Model(output=normal), "expected data="),
        (lambda: fl.Model(np.sum, data=(X, Y)), "only with output= or log_density="),
        (
            lambda: fl.Model(output=lambda w, x: w * x, data=(X, Y)).loss([1, 2]),
            "returned 2 numbers; expected 1",
        ),
        (lambda: fl.Model(log_density=normal, data=SAMPLES, support=(0, None)), "within the support"),
        (
            lambda: fl.Model(log_density=lambda w, x: -((x / w[0]) ** 2), data=SAMPLES).fisher([1]),
            "changes with x1",
        ),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(fl.InputError, match=message):
        make()


def bell(x):
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


@pytest.mark.parametrize(
    ("log_density", "right"),
    [
        (lambda w, x: np.log(bell(x - w[0])), 1),
        (lambda w, x: w[0] - x - 2 * np.log1p(np.exp(w[0] - x)), 1 / 3),
        (lambda w, x: w[0] - x - np.exp(w[0] - x), 1),
    ],
)
def test_a_density_may_leave_the_range_of_floats_far_out(log_density, right):
    assert fl.Model(log_density=log_density, data=[1, 2]).fisher([0.5], digits=12)[0, 0] == pytest.approx(
        right
    )


def test_a_chain_stops_before_it_leaves_the_domain():
    with pytest.warns(fl.FlowWarning, match="domain"):
        run = fl.train(
            fl.Mixture([(0.3, -1), (0.7, 1)]), "sgd", [-0.5, 0.5, 0.5], gain=0.05, steps=3000, chains=8
        )
    assert (
        "left_domain" in run.end.reason and ((run.end.weights[:, 2] > 0) & (run.end.weights[:, 2] < 1)).all()
    )
    waits = fl.Model(log_density=lambda w, x: np.log(w[0]) - w[0] * x, data=[1, 2, 3], support=(0, np.inf))
    with pytest.warns(fl.FlowWarning, match="At step 0"):
        assert fl.train(waits, "sgd", [1], gain=2, steps=1, batch=3).end.weights == [1]


def test_a_tiny_residual_does_not_lower_the_rank():
    model = fl.Model(residuals=lambda w: np.array([w[0] + w[1] - 1, 1e-100 * (w[1] - 2)]))
    assert fl.integrate(model, "natural", [0, 0], 3).y[-1] == pytest.approx(np.array([1, -2]) * np.expm1(-3))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0,1,2\n0.5,1.5,2.5\n3.5,4.5,5.5\n", "ambiguous"),
        ("nm,400,500\n1,.1,.2\n2,.3,.4\n3,.5,.6\n", "ambiguous"),
        ("1,2\n2,3,4\n4,5,6\n7,8,9\n", "line 1, column 3"),
        ("a,b,y\n<0.1,<0.1,<0.1\n2,3,4\n4,5,6\n", "line 2, column 1"),
    ],
)
def test_no_line_of_a_file_is_silently_dropped_or_taken_for_a_sample(text, said, tmp_path):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(fl.InputError, match=said):
        fl.Network([2, 1], data=tmp_path / "data.csv")
