"""The natural flow with vector inputs."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from reference import CASES, distance

import flowlab as fl

PLANE = CASES["plateau_plane"]["teacher"]
INDEFINITE = CASES["plateau_indefinite"]["teacher"]


def correlation(a, b):
    return mpmath.asin(a @ b / mpmath.sqrt((1 + a @ a) * (1 + b @ b))) * 2 / mpmath.pi


def inner_product(first, second):
    return sum(v * other_v * correlation(w, other_w) for v, w in first for other_v, other_w in second)


def test_velocity_solves_the_normal_equations_of_the_bare_correlation():
    model, digits = fl.Perceptron(INDEFINITE), 25
    point = model.near_overlap(["1e-4", "-2e-4"], "1.5")
    with mpmath.workdps(80):
        y = list(point.in_chart("weights", 80))
        teacher = [(mpmath.mpf(v), np.array([*map(mpmath.mpf, w)])) for v, w in INDEFINITE]

        def network(x):
            return [(x[4], np.array(x[:2])), (x[5], np.array(x[2:4]))]

        def both(*x):
            return inner_product(network(x[:6]), network(x[6:]))

        def pull(*x):
            return inner_product(network(x), [*teacher, *((-v, w) for v, w in network(y))])

        orders = np.eye(6, dtype=int).tolist()
        G = mpmath.matrix([[mpmath.diff(both, y + y, i + j) for j in orders] for i in orders])
        expected = list(mpmath.lu_solve(G, [mpmath.diff(pull, y, i) for i in orders]))
        assert distance(fl.velocity(model, "natural", point, digits=digits), expected) < 10.0**-digits


def test_curve_is_the_same_in_both_charts_to_25_digits():
    model = fl.Perceptron(INDEFINITE)
    start, half = model.near_overlap(["0.1", "-0.2"], "0.3"), fl.loss_below("1/2", of="plateau")
    free, in_weights = (
        fl.integrate(model, "natural", start, 1, digits=25, events=half, chart=chart).exact
        for chart in ("auto", "weights")
    )
    assert free.end.reason == in_weights.end.reason == "event"
    assert distance([free.end.t, *free.y[-1]], [in_weights.end.t, *in_weights.y[-1]], floor=1) < 2e-25


def test_loss_falls_at_the_rate_two_near_the_teacher():
    model = fl.Perceptron(PLANE)
    run = fl.integrate(model, "natural", model.near_overlap([0.01, -0.02], 0.3), 20)
    early, late = (model.loss(y) for y in run.at([14, 15]))
    # The law neglects terms of relative size exp(−t).
    assert np.log(early / late) == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize("name", ["stable_pos", "cusp_neg", "linear_neg"])
def test_on_a_line_it_is_the_scalar_flow(name):
    case, line = CASES[name], np.array([Fraction(2, 7), Fraction(-3, 7), Fraction(6, 7)])
    model = fl.Perceptron([(v, Fraction(str(w)) * line) for v, w in fl.Perceptron(case["teacher"]).teacher])
    run = fl.integrate(
        model, "natural", model.near_overlap(Fraction(case["u"]) * line, case["z"]), 1, digits=25
    )
    assert run.end.reason == case.get("reason", "step_unit")
    assert distance(run.exact.end.t, case["expected"]["t"]) < 1e-25


def test_the_scalar_model_of_an_end_on_a_line_has_a_whole_plateau():
    model = fl.Perceptron([(10, [0.24, 0.32]), (5, [2.4, 3.2])])
    scalar = fl.integrate(model, "natural", model.near_overlap([0.006, 0.008], -1.5), 1).end.point.model
    assert scalar.inputs == 1
    assert np.allclose(scalar.plateau().K, fl.Perceptron("pos").plateau().K, rtol=1e-12, atol=0)


@pytest.mark.parametrize("name", ["stable_pos", "cusp_neg", "linear_neg"])
def test_stalled_ends_get_the_names_and_times_of_located_ones(name, monkeypatch):
    monkeypatch.setattr("flowlab.networks.perceptron.formulation.reduction_of", lambda problem: None)
    case = CASES[name]
    model = fl.Perceptron([(v, [w, 0]) for v, w in fl.Perceptron(case["teacher"]).teacher])
    run = fl.integrate(model, "natural", model.near_overlap([case["u"], 0], case["z"]), 1, digits=5)
    assert run.end.reason == case.get("reason", "step_unit")
    assert distance(run.exact.end.t, case["expected"]["t"]) < 1e-5
