"""Plateaus, laws of decay, merging units and small losses, against closed forms."""

import json
import math

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad

import flowlab as fl
from flowlab.cli import main

TRIPLE, START = fl.Perceptron([(3, 1)], fixed_outputs=[1, 1, 1]), [0.9, 1.03, 1.2]


def staircase(t_end):
    """The diagonal of three linear layers, which keep equal, learning diag(3, 1.5, 0.5)."""
    model = fl.Model(residuals=lambda w: np.prod(w.reshape(3, 3), axis=0) - np.array([3, 1.5, 0.5]))
    return fl.integrate(model, "plain", [1e-3] * 9, t_end)


def test_three_units_merge_by_the_law(tmp_path):
    fl.integrate(TRIPLE, "plain", START, 1e16).save(tmp_path / "run.h5")
    run, prefactor = fl.load(tmp_path / "run.h5"), 9 * math.sqrt(3) * math.pi / 32
    law = run.decay()
    assert law.kind == "power" and abs(law.exponent + 2) <= law.error < 1e-5 and law.limit == 0
    assert (law.prefactor, law.lojasiewicz) == pytest.approx((prefactor, 0.75), rel=1e-4)
    assert run.decay(of=lambda w: w[1] - w[0]).exponent == pytest.approx(-0.5, rel=1e-5)
    assert run.loss_at(1e16) * 1e32 == pytest.approx(prefactor, rel=1e-6)
    assert run.clusters() == [(0, 1, 2)] and run.plateaus() == []


@pytest.mark.parametrize("t_end", [1e-3, 10, 1e3, 10**4.75, 1e5, 1e6, 10**6.25, 2e7, 1e10])
def test_a_short_run_is_unclear_or_within_its_error(t_end):
    run = fl.integrate(TRIPLE, "plain", START, t_end)
    for law, exponent in [(run.decay(), -2), (run.decay(of=lambda w: w[1] - w[0]), -0.5)]:
        assert law.exponent is None if law.kind == "unclear" else abs(law.exponent - exponent) <= law.error
        assert (law.kind == "unclear") == (t_end <= 1e3) or 1e3 < t_end < 1e10
    assert run.plateaus() == [] and (run.clusters() == [(0, 1, 2)] or t_end <= 1e3)


def test_what_is_no_plateau():
    bowl = fl.Model(lambda w: w[0] ** 2 / 2 + 2 * w[1] ** 2)
    runs = [
        fl.integrate(bowl, flow, [1, 1], t)
        for flow, t in [(fl.Momentum(0.1), 60), ("momentum", 60), ("plain", -5)]
    ]
    runs.append(fl.integrate(TRIPLE, "plain", START, 1e16, rtol=1e-8))
    assert [run.plateaus() for run in runs] == [[]] * 4


@pytest.mark.parametrize("constant", [0, 0.25, 1e7])
def test_a_constant_in_the_loss_changes_no_plateau(constant):
    model = fl.Model(lambda w: constant - w[0] ** 2 / 2 + w[0] ** 4 / 4)
    # The loss has fallen by a twentieth where w² = 1 − √0.95.
    square = 1 - math.sqrt(0.95)
    for t_end, last in [(30, math.log(square / (1 - square) * 1e12) / 2), (5, 5)]:
        (plateau,) = fl.integrate(model, "plain", [1e-6], t_end).plateaus()
        assert (plateau.t_start, plateau.index) == (0, 1) and plateau.t_end == pytest.approx(last, rel=1e-4)


def test_a_law_is_in_the_time_itself():
    power = fl.solve(lambda t, y: -2 * y / t, (100, 1e4), [1e-4]).decay(of=lambda y: y[0])
    assert (power.exponent, power.prefactor) == pytest.approx((-2, 1))
    for span in [(10, 30), (0, -30)]:
        run = fl.solve(lambda t, y, sign: sign * y, span, [1], args=(-np.sign(span[1]),))
        assert run.decay(of=lambda y: y[0]).at(0.7 * span[1]) == pytest.approx(run.at(0.7 * span[1])[0])


@pytest.mark.parametrize(
    ("f", "t_end", "kind", "value"),
    [
        (lambda t, y: -((y - 2) ** 3), 1e12, "power", -0.5),
        (lambda t, y: -3 * (y - 2), 1e4, "exponential", 3),
        # These have corrections in 1/ln t and in 1/t.
        (lambda t, y: -y * (1 + 1 / np.log(t + 3)) / (t + 3), 1e60, "power", -1),
        (lambda t, y: -y * (1 - 1 / (t + 2)), 60, "exponential", 1),
    ],
)
def test_the_error_of_a_law_holds(f, t_end, kind, value):
    law = fl.solve(f, (0, t_end), [3], floor=1e-100).decay(of=lambda y: y[0])
    assert law.kind == kind and abs((law.exponent or law.rate) - value) <= law.error < 0.05 * abs(value)


@pytest.mark.parametrize("t_end", [20, 50, 100, 1e3])
def test_a_double_rate(t_end):
    law = fl.solve(lambda t, y: [y[1] - y[0], -y[1]], (0, t_end), [0, 1]).decay(of=lambda y: y[0])
    assert law.kind == "unclear" or abs(law.rate - 1) <= law.error


def test_an_oscillation_has_no_law():
    run = fl.solve(lambda t, y: [y[1], -y[0] - y[1] / 10], (0, 100), [1, 0])
    assert run.decay(of=lambda y: y[0]).kind == "unclear"


def test_the_staircase():
    run = staircase(1e4)
    plateaus = run.plateaus()
    assert [p.loss for p in plateaus] == pytest.approx([5.75, 1.25, 0.125], rel=1e-7)
    for plateau, s in zip(plateaus, (3, 1.5, 0.5), strict=True):
        # A plateau ends where its mode has a twentieth of its fall behind it.
        last = (s * (1 - math.sqrt(0.95))) ** (1 / 3)
        t_end = quad(lambda x, s=s: 1 / (s - x**-3), 1 / last, 1e3, epsrel=1e-9)[0]
        assert plateau.t_start <= plateau.t < plateau.t_end == pytest.approx(t_end, rel=1e-4)
        assert (plateau.index, plateau.clusters) == (0, [])
    law = run.decay()
    assert abs(law.rate - 6 * 0.5 ** (4 / 3)) <= law.error < 1e-3 and law.lojasiewicz == 0.5
    axes = run.plot().axes[0]
    assert len(axes.patches) == 3 and len(axes.lines) == 2


def test_a_plateau_that_the_run_has_not_left():
    *_, last = plateaus = staircase(500).plateaus()
    assert len(plateaus) == 2 and last.t_end == 500 and last.loss == pytest.approx(1.25)


@pytest.mark.parametrize(("z", "index", "is_left"), [(0.3, 1, True), (1.5, 0, False)])
def test_the_plateau_of_two_units(z, index, is_left):
    model = fl.Perceptron("pos")
    run = fl.integrate(model, "plain", model.near_overlap(1e-4, z), 1e3)
    plateau = run.plateaus()[0]
    assert plateau.loss == pytest.approx(model.plateau().loss, rel=1e-7)
    assert (plateau.index, plateau.clusters, plateau.t_end < 1e3) == (index, [(0, 1)], is_left)
    assert run.clusters() == [(0, 1)] * (not is_left)


def test_a_loss_far_below_the_errors_of_the_state():
    run = fl.integrate(fl.Model(lambda w: (w[0] - 3) ** 2 / 2), "plain", [4], 25)
    assert run.loss_at([1, 25]) == pytest.approx(np.exp([-2, -50]) / 2, rel=1e-10, abs=0)
    assert isinstance(run.exact.loss_at("25"), mpmath.mpf)
    with pytest.raises(fl.InputError, match="expected a time from"):
        run.loss_at(26)


def test_a_function_that_would_lose_the_digits_is_refused():
    run = fl.integrate(TRIPLE, "plain", START, 1)
    for of, message in [
        (3, "a function"),
        (lambda w: w, "3 numbers"),
        (lambda w: None, "None"),
        (lambda w: math.sqrt(w[0]), "floats"),
    ]:
        with pytest.raises(fl.InputError, match=message):
            run.decay(of=of)


def test_show_prints_them(tmp_path, capsys):
    model = fl.Perceptron("pos")
    fl.integrate(model, "plain", model.near_overlap(1e-2, 1.5), 1e3).save(path := str(tmp_path / "run.h5"))
    assert main(["show", path]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "plateau loss 0.26572" in text and "merging units (0, 1)" in text and "exp(-0.14" in text
    assert main(["show", path, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["decay"]["kind"] == "exponential" and facts["plateaus"][0]["clusters"] == [[0, 1]]
