"""The theorem of docs/escape.md on random teachers, and the curve that predicts the outcome."""

import mpmath
import numpy as np
import pytest
from flint import arb
from reference import CASES

import flowlab as fl
from studies._escape.cases import random_case
from studies._escape.rate_bound import rate_bound


def sign_changes(values):
    return int(np.sum(np.diff(np.sign(values)) != 0))


@pytest.mark.parametrize("seed", range(20))
def test_a_measure_with_n_nodes_has_n_minus_1_zeros_only_if_its_masses_alternate(seed):
    rng, n = np.random.default_rng(seed), 3 + seed % 2
    with mpmath.workdps(60):
        nodes = [mpmath.mpf(x) for x in np.sort(rng.uniform(size=n))]

        def row(p):
            return [mpmath.asin(mpmath.sqrt(p * q)) / mpmath.sqrt(p * q) for q in nodes]

        zeros = mpmath.matrix([row(p) for p in rng.uniform(0.02, 0.98, n - 1).tolist()])
        masses = [*mpmath.lu_solve(zeros[:, 1:], -zeros[:, 0])]
        table = np.array([row(p) for p in np.linspace(1e-3, 1, 200).tolist()])
        assert sign_changes([1, *masses]) == n - 1 >= sign_changes(table @ [1, *masses])
        for flipped in np.eye(n):
            other = np.array([1, *masses]) * (1 - 2 * flipped)
            assert sign_changes(table @ other) <= sign_changes(other) < n - 1


@pytest.mark.parametrize("seed", range(8))
def test_the_stable_side_lies_above_the_plateau_and_the_flow_ends_in_time(seed):
    rng = np.random.default_rng(seed)
    model, z = random_case(rng, 2)
    plateau, (b1, b2) = model.plateau(), [v for v, _ in model.teacher]
    assert np.sign(plateau.K.item()) == np.sign(b1 * b2)

    w = plateau.s * np.exp(rng.normal(size=(300, 2)) * 10 ** rng.uniform(-2, 0, (300, 1)))
    share = rng.uniform(0, 1, 300) if b1 * b2 < 0 else -(10 ** rng.uniform(-3, 1, 300))
    students = np.column_stack([w, plateau.r * share, plateau.r * (1 - share)])
    assert model.loss(model.point("weights", students)).min() > plateau.loss

    run = fl.integrate(model, "natural", model.near_overlap(1e-7, z), 1)
    outcome = model.escape_curve().outcome(1e-7, z)
    assert run.end.reason == outcome.reason != "escape" and run.excess_loss.min() > 0
    assert run.end.t == pytest.approx(outcome.t, rel=1e-4, abs=0)


def test_the_proved_rate_is_below_the_true_one():
    model = fl.Perceptron("pos")
    c = float(rate_bound(model.teacher, arb(CASES["plateau_pos"]["expected"]["loss"]), 100))
    for z in (1.01, 1.5, -1.5, 10):
        run = fl.integrate(model, "natural", model.near_overlap(0.05, z), 1)
        rates = [-model.gradient(x) @ fl.velocity(model, "natural", x) for x in run.y[:-1:4]]
        assert 0 < c < min(rates) and run.end.t < run.excess_loss[0] / c


def test_the_curve_gives_the_loss_of_a_faint_unit():
    model = fl.Perceptron([(1, 0.3), (-8, 3), (-8, 4)])
    curve = model.escape_curve()
    outcome = curve.outcome(1e-6, 0.3)
    run = fl.integrate(
        model, "natural", model.near_overlap(1e-6, 0.3), 1, events=fl.loss_below(1, of="plateau")
    )
    nodes = run.y[-1, :2] ** 2 / (1 + run.y[-1, :2] ** 2)
    assert outcome.reason == "escape" and abs(nodes - outcome.node).min() < 1e-6
    assert abs(curve(outcome.node)) < 1e-9 * abs(curve(curve.node))


@pytest.mark.parametrize(
    "call", [lambda: fl.Perceptron("in").escape_curve(), lambda: fl.Perceptron("pos").escape_curve()(2)]
)
def test_bad_input(call):
    with pytest.raises(fl.InputError, match="expected"):
        call()
