"""A user's own model, chart, metric and events."""

import math

import mpmath
import numpy as np
import pytest
from reference import distance

import flowlab as fl

COIN = fl.Model(
    loss=lambda p: -0.7 * np.log(p[0]) - 0.3 * np.log(1 - p[0]), metric=lambda p: [[1 / (p[0] * (1 - p[0]))]]
)


class Logit(fl.Chart):
    name, coordinates = "logit", ("theta",)

    def to_weights(self, y):
        return 1 / (1 + np.exp(-y))

    def from_weights(self, p):
        return np.log(p / (1 - p))


@pytest.mark.parametrize("chart", ["auto", Logit()])
def test_the_natural_flow_of_a_coin(chart):
    run = fl.integrate(COIN, "natural", [0.1], 2, digits=30, chart=chart)
    with mpmath.workdps(50):
        assert distance(run.exact.y[-1], (7 - 6 * mpmath.exp(-2)) / 10) < 1e-30


def test_a_metric_flow_can_use_the_model():
    model = fl.Perceptron("pos")
    start = model.near_overlap(0.5, 0.3)
    own = fl.MetricFlow(lambda x: model.fisher(x) + 1e-3 * np.eye(4))
    ends = [fl.integrate(model, flow, start, 0.1, digits=20).exact.y[-1] for flow in (own, fl.Natural(1e-3))]
    assert distance(*ends) < 1e-19


@pytest.mark.parametrize("contains", [lambda y: y[0] > 0.5, lambda y: 0.5 < y[0] < 9 and y[1] < 4])
def test_a_run_ends_where_it_leaves_a_chart(contains):
    polar = fl.Chart(
        "polar",
        ["radius", "angle"],
        to_weights=lambda y: [y[0] * np.cos(y[1]), y[0] * np.sin(y[1])],
        from_weights=lambda x: [np.hypot(*x), np.arctan2(x[1], x[0])],
        contains=contains,
    )
    run = fl.integrate(fl.Model(lambda x: x @ x / 2), "plain", [3, 4], 5, chart=polar)
    assert (run.end.reason, run.end.t) == ("left_chart", pytest.approx(math.log(10), rel=1e-10))
    assert run.in_chart("polar")[-1] == pytest.approx([0.5, math.atan2(4, 3)])


@pytest.mark.parametrize(
    "g", [lambda t, y: y[0] - 0.5, lambda t, y: max(y[0], 0) - 0.5, lambda t, y: math.log(2 * y[0])]
)
def test_events_that_can_and_cannot_be_traced(g):
    run = fl.integrate(COIN, "natural", [0.1], 2, events=[fl.Event(g)])
    assert run.end.t == pytest.approx(math.log(3), rel=1e-10)


def test_a_changed_constant_is_noticed():
    rate = [1.0]
    model = fl.Model(lambda x: rate[0] * x[0] ** 2 / 2)
    for rate[0] in (1.0, 2.5):
        assert fl.integrate(model, "plain", [1], 1).y[-1, 0] == pytest.approx(math.exp(-rate[0]))


def test_a_subclass_defines_its_loss_and_still_evaluates_it_to_any_digits():
    class Bowl(fl.Model):
        def __init__(self, k):
            self.k = k

        def loss(self, w):
            return self.k * w[0] ** 2 / 2

    class WithMetric(Bowl):
        def metric(self, w):
            return [[self.k]]

    for model in (Bowl(3), WithMetric(3)):
        assert model.loss([2]) == model.loss([2], digits=30) == 6
        assert fl.velocity(model, "plain", [2]) == [-6]
    assert fl.velocity(WithMetric(3), "natural", [2]) == [-2]
    with pytest.raises(fl.InputError, match="metric is missing"):
        Bowl(3).fisher([2])


def test_a_loss_may_build_on_a_parents_a_mixins_or_another_models():
    class Square:
        def loss(self, w):
            return w[0] ** 2

    class Bowl(Square, fl.Model):
        pass

    class Tilted(Bowl):
        def loss(self, w):
            return super().loss(w) + w[0]

    assert Bowl().loss([2], digits=30) == 4
    assert Tilted().loss([2], digits=30) == fl.Model(loss=Tilted().loss).loss([2]) == 6
    assert fl.velocity(Tilted(), "plain", [2]) == [-5]


def test_what_is_missing_or_cannot_be_traced_is_named():
    with pytest.raises(fl.InputError, match="metric is missing"):
        fl.integrate(fl.Model(lambda x: x @ x), "natural", [1], 1)
    with pytest.raises(fl.InputError, match="loss cannot be traced"):
        fl.integrate(fl.Model(lambda x: math.gamma(x[0])), "plain", [1], 1)
