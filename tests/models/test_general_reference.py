"""Deep networks, cross-entropy, mixtures and clusters, against a separate program that worked at 600 bits."""

import json
from pathlib import Path

import mpmath
import pytest

import flowlab as fl

CASES = json.loads((Path(__file__).parents[2] / "data/reference/general.json").read_text())
DIGITS = 20


def of_kind(kind):
    return [name for name, case in CASES.items() if case["kind"] == kind]


def model_of(case):
    if "teacher" in case:
        return fl.Perceptron(case["teacher"], units=len(case["weights"]) // 2)
    if "truth" in case:
        return fl.Mixture(case["truth"])
    options = {name: case[name] for name in ("activation", "bias", "loss")}
    return fl.Network(case["layers"], data=(case["x"], case["y"]), **options)


def assert_close(found, expected):
    with mpmath.workdps(40):
        for x, text in zip(found, expected, strict=True):
            assert abs(x - mpmath.mpf(text)) <= abs(mpmath.mpf(text)) * 10.0**-DIGITS


@pytest.mark.parametrize("name", of_kind("point"))
def test_point(name):
    case = CASES[name]
    model, weights, expected = model_of(case), case["weights"], case["expected"]
    assert_close([model.loss(weights, DIGITS)], [expected["loss"]])
    assert_close(model.spectrum(weights, digits=DIGITS), expected["fisher_eigenvalues"])
    for flow, velocity in expected["velocity_in_weights"].items():
        assert_close(fl.velocity(model, flow, weights, digits=DIGITS), velocity)


@pytest.mark.parametrize("name", of_kind("trajectory"))
def test_trajectory(name):
    case = CASES[name]
    flow = fl.Natural(case["damping"]) if "damping" in case else case["flow"]
    run = fl.integrate(model_of(case), flow, case["weights"], case["t_end"], digits=DIGITS)
    assert_close(
        [*run.exact.y[-1], run.exact.loss[-1]], [*case["expected"]["weights"], case["expected"]["loss"]]
    )
