"""Kinks and cuts that are no branches of an equation, and narrow features in any flow."""

import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import flowlab as fl

# The root of the gradient, by mpmath.findroot.
WELL = 5.00005000125


def well():
    return fl.Model(lambda w: -w[0] - np.exp(-(((w[0] - 5) / 0.01) ** 2)), lambda w: [[1]], coordinates=["x"])


@pytest.mark.parametrize(
    "flow", ["natural", "pinv", fl.Natural(1e-12), fl.MetricFlow(lambda w: [[1]])], ids=str
)
def test_no_flow_jumps_a_well(flow):
    assert fl.integrate(well(), flow, [0], 10).y[-1, 0] == pytest.approx(WELL, rel=1e-10)


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-8}])
def test_no_sweep_jumps_a_well_or_a_pulse(options):
    sweep = fl.sweep(well(), "plain", [[0], [1], [2], [6]], 10, workers=1, **options)
    assert sweep.final()[:, 0] == pytest.approx([WELL, WELL, WELL, 16], rel=1e-7)
    many = fl.solve_many(
        lambda t, y, k: [1 + 1000 * np.exp(-(((t - k) / 0.001) ** 2))],
        (0, 10),
        [1],
        args=([3.3, 5.1],),
        **options,
    )
    assert many.final()[:, 0] == pytest.approx(11 + math.sqrt(math.pi), rel=1e-7)


def test_a_narrow_window_of_a_metric_or_a_schedule_counts():
    def bump(w):
        return [[1 + 1000 * np.exp(-(((w[0] - 5) / 0.001) ** 2))]]

    for model, flow in [
        (fl.Model(lambda w: -w[0], bump), "natural"),
        (fl.Model(lambda w: -w[0]), fl.MetricFlow(bump)),
    ]:
        assert fl.integrate(model, flow, [0], 10).y[-1, 0] == pytest.approx(
            10 - math.sqrt(math.pi), rel=1e-10
        )
    # By DOP853 in three pieces.
    flow = fl.Natural(damping=lambda t: np.where(abs(t - 500) < 1, 1e-2, 1e6))
    assert fl.integrate(fl.Perceptron("pos"), flow, [0.9, 1.1, 1, 2], 1000).loss[-1] == pytest.approx(
        0.3174096856
    )


def test_the_lasso_ends_where_proximal_steps_do():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 5))
    y, w = X @ [1, 0, 0, -2, 0] + 0.1 * rng.normal(size=20), np.zeros(5)
    run = fl.integrate(
        fl.Model(lambda w: np.mean((X @ w - y) ** 2) / 2 + 0.2 * np.sum(abs(w))), "plain", w, 100
    )
    for _ in range(5000):
        moved = w - 0.05 * X.T @ (X @ w - y) / 20
        w = np.sign(moved) * np.maximum(abs(moved) - 0.01, 0)
    assert (w == 0).any() and run.y[-1] == pytest.approx(w, abs=1e-10)


@pytest.mark.parametrize("flow", ["plain", "natural"])
def test_absolute_errors_lead_to_the_median(flow):
    model = fl.Model(lambda w: np.mean(abs(w[0] - np.array([1, 2, 4, 7, 11]))), lambda w: [[2]])
    assert fl.integrate(model, flow, [0], 100).y[-1, 0] == pytest.approx(4, rel=1e-10)


def test_a_relu_network_slides_as_the_perceptron_does():
    x, order = np.linspace(-1, 1, 8), [0, 2, 1, 3, 4, 5, 6]
    start = np.array([1, -0.5, 0.1, 0.3, 0.5, 0.2, 0])
    network = fl.Network([1, 2, 1], "relu", data=(x, abs(x)))
    perceptron = fl.Perceptron(data=(x, abs(x)), activation="relu", bias=True, output_bias=True)
    run = fl.integrate(network, "plain", start, 30)
    assert run.y[-1, order] == pytest.approx(
        fl.integrate(perceptron, "plain", start[order], 30).y[-1], abs=2e-10
    )
    step = np.eye(7)[2] * 1e-4
    ahead, behind = (fl.integrate(network, "plain", start + by, 30).y[-1] for by in (step, -step))
    assert run.sensitivity().y[:, 2] == pytest.approx((ahead - behind) / 2e-4, abs=1e-5)


def test_too_many_kinks_for_guards_are_refused():
    iris = Path(__file__).parents[2] / "data/samples/iris.csv"
    network = fl.Network([4, 4, 3], "relu", data=iris, loss="cross_entropy")
    with pytest.raises(fl.InputError, match=r"slides along a kink.*more than 500"):
        fl.integrate(network, "plain", network.random_start(), 100, rtol=1e-10)
    with pytest.raises(fl.InputError, match="more than 500"):
        fl.integrate(network, "plain", network.random_start(), 1e-3).sensitivity()


def test_an_activation_with_a_continuous_slope_needs_no_guards():
    x = np.linspace(-2, 2, 600)
    model = fl.Perceptron(data=(x, x * x), units=1, activation=lambda a: np.where(a > 0, a, np.expm1(a)))
    ahead, behind = (fl.integrate(model, "plain", [1 + by, 1], 1).y[-1] for by in (1e-4, -1e-4))
    assert fl.integrate(model, "plain", [1, 1], 1).sensitivity().y[:, 0] == pytest.approx(
        (ahead - behind) / 2e-4, abs=1e-5
    )


def test_sensitivities_jump_at_a_kink_and_at_a_cut():
    model = fl.Model(lambda w: -w[0] - 2 * np.maximum(w[0] - 1, 0))
    assert fl.integrate(model, "plain", [0], 2).sensitivity().y[0, 0] == pytest.approx(3, rel=1e-10)
    run = fl.solve(lambda t, y, a: [np.arctan2(np.sin(t + a), np.cos(t + a))], (0, 5), [0], args=(0.5,))
    assert run.sensitivity("args").y[0, 0] == pytest.approx(5 - 2 * math.pi, rel=1e-10)


def test_an_equation_slides_along_a_cut():
    run = fl.solve(lambda t, y: [0, -np.arctan2(y[1], y[0])], (0, 5), [-1, 1])
    assert run.end.reason == "reached" and run.y[-1] == pytest.approx([-1, 0], abs=1e-12)


def test_a_whole_power_keeps_its_sign_past_a_guard():
    run = fl.solve(lambda t, y: [-(y**3)[1] - 2 * np.sign(y[0]), 0], (0, 3), [1, -1])
    assert run.y[-1] == pytest.approx([0, -1], abs=1e-12)


def test_a_singular_centre_takes_its_own_branch():
    def f(r, y):
        return [0, -1 / 3] if r == 0 else [y[1], -(y[0] ** 5) - 2 * y[1] / r]

    assert fl.solve(f, (0, 3), [1, 0]).y[-1] == pytest.approx([0.5, -0.125], rel=1e-10)
    assert solve_ivp(f, (0, 3), [1, 0], fl.Radau, rtol=1e-9, atol=1e-9).y[:, -1] == pytest.approx(
        [0.5, -0.125]
    )


def test_a_power_of_zero_has_a_derivative_by_its_exponent():
    def effect(n):
        return mpmath.quad(lambda t: 1 / (1 + (-mpmath.expm1(-t)) ** -n), [0, 1, 3])

    run = fl.solve(lambda t, y, n: [1 - y[0], y[0] ** n / (1 + y[0] ** n)], (0, 3), [0, 0], args=(2.5,))
    assert run.sensitivity("args").y[1, 0] == pytest.approx(float(mpmath.diff(effect, 2.5, h=1e-5)), rel=1e-8)
    power_law = fl.Model(output=lambda w, x: w[0] * x ** w[1], data=([0, 1, 2, 3], [0, 2, 8, 18]))
    assert fl.integrate(power_law, "natural", [1, 1.5], 30).y[-1] == pytest.approx([2, 2], rel=1e-9)


@pytest.mark.parametrize("g", [lambda t, y: (y[0] < 2) | (y[0] > 9), lambda t, y: float(y[0]) < 2])
def test_an_event_may_be_true_or_false(g):
    assert fl.solve(lambda t, y: -y, (0, 5), [8], events=fl.Event(g)).end.t == pytest.approx(math.log(4))


def test_an_invariant_set_is_never_reached_unless_the_field_is_not_lipschitz():
    assert not fl.solve(lambda t, y: 1 - y, (0, 1000), [0], events=lambda t, y: y[0] - 1).events
    hinge = fl.Model(lambda w: np.maximum(1 - w[0], 0) - 1e-3 * np.maximum(w[0] - 1, 0) ** 2)
    run = fl.integrate(hinge, "plain", [0], 2, events=fl.Event(lambda t, y: y[0] - 0.5))
    assert run.end.t == pytest.approx(0.5)
    run = fl.solve(
        lambda t, y: -(np.cbrt(y) ** 2), (0, 5), [1], events=fl.Event(lambda t, y: y[0] - 1e-9), digits=6
    )
    assert run.end.t == pytest.approx(2.997, rel=1e-6)


@pytest.mark.parametrize("width", [1e-5, 1e-8])
def test_a_barrier_narrower_than_the_tolerance_delays_the_run(width):
    def metric(x):
        return 1 + np.exp(-(((x - 3) / width) ** 2)) / width

    right = pytest.approx(10 - math.sqrt(math.pi), rel=1e-4)
    assert fl.solve(lambda t, y: 1 / metric(y), (0, 9), [1], digits=4).y[-1, 0] == right
    model = fl.Model(lambda w: -w[0], lambda w: [[metric(w[0])]])
    assert fl.integrate(model, "natural", [1], 9, digits=4).y[-1, 0] == right


def test_a_kink_keeps_twenty_digits():
    run = fl.integrate(fl.Model(lambda w: -w[0] - 2 * np.maximum(w[0] - 1, 0)), "plain", [0.1], 2, digits=20)
    with mpmath.workdps(30):
        assert abs(run.exact.y[-1, 0] - mpmath.mpf("4.3")) < 1e-20
