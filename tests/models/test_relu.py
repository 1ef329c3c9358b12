"""ReLU units: closed forms on Gaussian inputs, and kinks as events on data."""

import numpy as np
import pytest
from plain_networks import PlainNetwork, wavy
from reference import distance

import flowlab as fl


@pytest.mark.parametrize("bias", [False, True])
def test_closed_forms_agree_with_a_fine_grid(bias):
    teacher, p = [(2, [0.5, 0.3]), (-1, [1, -1])], np.array([0.3, 0.1, -0.2, 0.5, 1, 0.5, 0.2])
    options = {"activation": "relu", "bias": bias, "output_bias": True}
    model = fl.Perceptron(teacher, **options)
    plain = PlainNetwork.of_teacher(teacher, 2, nodes=200_000 if bias else 700, **options)
    assert model.loss(p) == pytest.approx(plain.loss(p), rel=1e-4)
    assert model.gradient(p) == pytest.approx(plain.gradient(p), abs=1e-3)
    assert model.fisher(p) == pytest.approx(plain.fisher(p), abs=1e-3)


def test_a_weight_sticks_at_a_kink():
    # With v = 1 the loss is ½ mean (max(wx, 0) + 1)², which is least at w = 0. From 1, ẇ = −(w + 1)/2.
    model = fl.Perceptron(data=([1, -1], [-1, -1]), fixed_outputs=[1], activation="relu")
    run = fl.integrate(model, "plain", [1], 5, digits=20)
    assert run.at(1)[0] == pytest.approx(2 * np.exp(-0.5) - 1, rel=1e-14)
    assert abs(run.at([1.39, 5])).max() < 1e-20 and run.end.reason == "reached"


def test_a_flow_on_data_is_the_limit_of_small_steps():
    data, start = wavy(12), np.array([1, 0.2, -1, 0.3, 0.5, -0.4, 1, 0.5, -1])
    run = fl.integrate(fl.Perceptron(data=data, units=3, activation="relu", bias=True), "plain", start, 10)
    x, y, h = np.c_[data[0], np.ones(12)], data[1], 2e-4
    w, v = start[:6].reshape(3, 2).copy(), start[6:].copy()
    for _ in range(round(10 / h)):
        units = np.maximum(w @ x.T, 0)
        residuals = (v @ units - y) * (h / 12)
        w, v = w - v[:, None] * (((units > 0) * residuals) @ x), v - units @ residuals
    assert run.y[-1] == pytest.approx(np.r_[w.ravel(), v], abs=2e-3)
    assert abs(run.y[-1, :6].reshape(3, 2) @ x.T).min() < 1e-12, "it should end on a kink"
    # Each unit's |w|² − v² is conserved.
    balance = (run.y[:, :6].reshape(-1, 3, 2) ** 2).sum(axis=2) - run.y[:, 6:] ** 2
    assert abs(balance - balance[0]).max() < 1e-9
    assert distance(run.exact.y[-1], run.refine(16).exact.y[-1], floor=1) < 1e-10


def test_what_has_no_meaning_at_kinks_is_refused():
    model = fl.Perceptron(data=wavy(12), activation="relu")
    for flow, message in (("natural", "rank of G changes"), ("pinv", "kinks")):
        with pytest.raises(fl.InputError, match=message):
            fl.integrate(model, flow, [1, -1, 1, 1], 1)
