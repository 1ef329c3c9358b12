"""Other activations, biases and data, against values from a separate 600-bit program."""

import json
from pathlib import Path

import pytest
from reference import distance

import flowlab as fl

CASES = json.loads((Path(__file__).parents[2] / "data/reference/networks.json").read_text())
DIGITS = 25


def cases(kind):
    return pytest.mark.parametrize("name", [name for name, case in CASES.items() if case["kind"] == kind])


def set_up(name):
    case = CASES[name]
    model = fl.Perceptron(
        **{key: case[key] for key in ("teacher", "data", "activation", "bias") if key in case}
    )
    start = model.near_overlap(case["u"], case["z"]) if "u" in case else case.get("weights")
    return case, model, start, case["expected"]


@cases("plateau")
def test_plateau(name):
    _, model, _, expected = set_up(name)
    plateau = model.plateau(DIGITS)
    for key, value in expected.items():
        assert distance(getattr(plateau, key), value) < 10.0**-DIGITS


@cases("point")
def test_point(name):
    _, model, point, expected = set_up(name)
    assert distance(model.loss(point, DIGITS), expected["loss"]) < 10.0**-DIGITS
    assert distance(model.spectrum(point, digits=DIGITS), expected["fisher_eigenvalues"]) < 10.0**-DIGITS
    for flow, velocity in expected["velocity_in_weights"].items():
        assert distance(fl.velocity(model, flow, point, digits=DIGITS), velocity) < 10.0**-DIGITS


@cases("trajectory")
@pytest.mark.parametrize("digits", [10, DIGITS])
def test_trajectory(name, digits):
    case, model, start, expected = set_up(name)
    flow = fl.Natural(case["damping"]) if "damping" in case else case["flow"]
    run = fl.integrate(model, flow, start, case["t_end"], digits=digits).exact
    assert distance(run.y[-1], expected["weights"], floor=1) < 10.0**-digits
    assert distance(run.loss[-1], expected["loss"]) < 10.0**-digits


def test_a_channel_is_followed_and_named():
    case, model, start, expected = set_up("channel")
    run = fl.integrate(model, "plain", start, 1e20)
    assert distance(run.exact.at(case["t_end"]), expected["weights"]) < 1e-10
    assert distance(run.exact.at(case["t_end"], "overlap")[0], expected["u"]) < 1e-10
    assert run.end.reason == "reached" and run.work.steps < 3000
    assert "channel to infinity" in run.end.message and "t^-0.250" in run.end.message
