"""Flows with memory or a schedule, and a model that is given by its residuals."""

import numpy as np
import pytest
from plain_networks import PlainNetwork, last_state

import flowlab as fl

TEACHER, START = [(2, 0.5), (1, 2)], np.array([0.6, 1.4, 1.1, 0.7])
MODEL, PLAIN = fl.Perceptron(TEACHER), PlainNetwork.of_teacher(TEACHER, 2, "erf")
BOWL = fl.Model(lambda x: x @ x / 2, lambda x: np.eye(len(x)))


def test_a_heavy_ball_in_a_bowl():
    run = fl.integrate(BOWL, fl.Momentum(1.2), [1], 10, events=fl.Event(lambda t, y: y[0], stop=False))
    exact = np.exp(-0.6 * run.t) * (np.cos(0.8 * run.t) + 0.75 * np.sin(0.8 * run.t))
    assert run.y[:, 0] == pytest.approx(exact, abs=1e-10) and run.loss == pytest.approx(
        exact**2 / 2, abs=1e-10
    )
    assert run.events[0].t == pytest.approx((np.pi - np.arctan(4 / 3)) / 0.8, rel=1e-10)
    assert len(run.end.point) == 1


@pytest.mark.parametrize("chart", ["auto", "weights", "blowdown"])
def test_momentum_is_one_curve_in_each_chart(chart):
    def f(t, y):
        return np.r_[y[4:], -PLAIN.gradient(y[:4]) - 0.5 * y[4:]]

    run = fl.integrate(MODEL, fl.Momentum(0.5), START, 2, chart=chart)
    assert run.y[-1] == pytest.approx(last_state(f, np.r_[START, 0 * START], 2)[:4], abs=1e-9)


def test_adam():
    def f(t, y):
        g, (_, m, s) = PLAIN.gradient(y[:4]), y.reshape(3, 4)
        return np.r_[-m / (np.sqrt(s) + 1e-8), (g - m) / 0.1, (g * g - s) / 2]

    run, g = fl.integrate(MODEL, fl.Adam(0.1, 2), START, 1), PLAIN.gradient(START)
    assert run.y[-1] == pytest.approx(last_state(f, np.r_[START, g, g * g], 1)[:4], abs=1e-9)
    halved = fl.integrate(MODEL, "Adam", START, 1, events=fl.loss_below(0.5, of="start"))
    assert halved.end.reason == "event" and halved.loss[-1] == pytest.approx(halved.loss[0] / 2, rel=1e-9)


def test_a_damping_that_depends_on_the_time(tmp_path):
    flow = fl.Natural(damping=lambda t: t)
    fl.integrate(BOWL, flow, [1], 3).save(tmp_path / "run.h5")
    run = fl.load(tmp_path / "run.h5").extend(7, model=BOWL, flow=flow)
    assert run.y[:, 0] == pytest.approx(1 / (1 + run.t), rel=1e-10)


def test_the_natural_flow_of_residuals_shrinks_them_exponentially():
    model = fl.Model(residuals=lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]])
    run = fl.integrate(model, "natural", [-1.2, 1], 3)
    assert run.loss == pytest.approx(12.1 * np.exp(-2 * run.t), rel=1e-8)
    assert model.fisher([0, 0]) == pytest.approx(np.diag([1, 100]))
