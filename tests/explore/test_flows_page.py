"""What the page on the flows near the overlap says and draws."""

import re

import numpy as np
import pytest
from explore.shown import Shown
from scipy.integrate import solve_ivp
from scipy.special import erf

# The best single unit for the teacher pos, and its loss.
S, R, PLATEAU = 1.838658, 9.556803, 0.2657285
HALVED = r"Yes: .* down to half of the plateau's at t = ([\d.]+)\. "
X = np.linspace(-8, 8, 321)
DENSITY = np.exp(-X * X / 2) / np.exp(-X * X / 2).sum()


def network(weights):
    """The loss and the plain velocity, by a sum over a grid of inputs."""
    w, v = np.reshape(weights, (2, -1, 1))
    units = erf(w * X / np.sqrt(2))
    error = np.sum(v * units, axis=0) - 10 * erf(0.4 * X / np.sqrt(2)) - 5 * erf(4 * X / np.sqrt(2))
    slopes = np.vstack([v * X * np.sqrt(2 / np.pi) * np.exp(-((w * X) ** 2) / 2), units])
    return DENSITY @ error**2 / 2, -slopes @ (DENSITY * error)


def mixture(weights):
    (a, b, share), bell = weights, lambda mean: np.exp(-((X - mean) ** 2) / 2) / np.sqrt(2 * np.pi) * 0.05
    truth, p = 0.3 * bell(-1) + 0.7 * bell(1), share * bell(a) + (1 - share) * bell(b)
    slopes = np.array([share * (X - a) * bell(a), (1 - share) * (X - b) * bell(b), bell(a) - bell(b)])
    return truth @ np.log(truth / p), slopes @ (truth / p)


@pytest.mark.parametrize(
    ("model", "field", "start", "plateau"),
    [
        ("two units", network, [S - 0.035, S + 0.065, 0.65 * R, 0.35 * R], PLATEAU),
        ("three units", network, [S - 0.035, S + 0.065, S, 1.3 * R / 3, 0.7 * R / 3, R / 3], PLATEAU),
        ("mixture", mixture, [0.365, 0.465, 0.65], mixture([0.4, 0.4, 0.5])[0]),
    ],
)
def test_the_time_of_escape(model, field, start, plateau):
    shown = Shown("flows", model=model, flow="plain", u="1/10", z="0.3", t_end="30")
    options = {
        "method": "LSODA",
        "rtol": 1e-8,
        "atol": 1e-10,
        "events": lambda t, y: field(y)[0] - plateau / 2,
    }
    expected = solve_ivp(lambda t, y: field(y)[1], (0, 30), start, **options).t_events[0][0]
    assert float(re.match(HALVED, shown.text)[1]) == pytest.approx(expected, 1e-3)
    assert f"plateau's {plateau:.4g}" in shown.text and "predicts" not in shown.text
    assert shown.curve("start")[:, 0] == pytest.approx([0.3, 0.1])


def test_an_escape_of_the_natural_flow_is_called_one():
    shown = Shown("flows", u="0.0032", z="−0.01")
    # With a loss that fell as exp(−2t) from the start, it would take ln(2)/2.
    assert np.log(2) / 2 < float(re.match(HALVED, shown.text)[1]) < 0.4


def test_any_fall_below_the_plateau_is_an_escape():
    shown = Shown("flows", teacher="(1, 0.3), (-8, 3), (-8, 4)", z="0.3", t_end="1e-3")
    found = float(re.match(r"Yes: it escaped at t = (\S+), when the loss fell below", shown.text)[1])
    assert found == pytest.approx(float(re.search(r"at about t = (\S+)\.$", shown.text)[1]), 0.03)
    assert shown.curve("above the plateau")[0, -1] < found < shown.curve("below the plateau")[0, 0]
    assert "has not halved" in shown.text


@pytest.mark.parametrize(
    ("texts", "opening"),
    [
        ({"z": "0.9", "u": "1e-30"}, "Not by t = 1000:"),
        ({"z": "0.3", "u": "1e-12", "t_end": "30"}, "Not by t = 30:"),
        ({"u": "5.6", "t_end": "10"}, "Not by t = 10:"),
        ({"t_end": "1"}, "Not by t = 1:"),
        ({"u": "1e-30"}, "No:"),
        ({"z": "0.3", "u": "0"}, "No:"),
        ({"z": "0.3", "t_end": "0.01"}, "Yes: the loss is below the plateau's 0.2657 from the start"),
        ({"z": "0.3", "u": "1e-12"}, "Yes: the loss fell below"),
    ],
)
def test_the_answer_is_no_only_where_that_is_known(texts, opening):
    assert Shown("flows", flow="plain", **texts).text.startswith(opening)


def test_nothing_is_predicted_where_u_is_large_for_the_teacher():
    shown = Shown("flows", teacher="(1, 2), (1, 2.001)")
    assert "predicts" not in shown.text and "E" not in shown.curves


def test_an_unbounded_unit_becomes_a_ramp():
    assert "one unit became a ramp" in Shown("flows", activation="softplus").text


def test_the_prediction_is_given_only_where_it_applies():
    near, far = Shown("flows"), Shown("flows", u="5.6")
    assert near.text.startswith("No: the last loss is 2.15e-10 above")
    assert "At t = 1.59291e-05 one unit became a step" in near.text
    assert "predicts that one unit becomes a step at about t = 1.6e-05" in near.text and "E" in near.curves
    assert "predicts" not in far.text and "E" not in far.curves and "axes are widened" in far.warnings


def test_nothing_below_the_accuracy_is_printed_or_drawn():
    shown = Shown("flows", flow="plain", t_end="1e300")
    assert shown.text.startswith("No: the last loss equals the plateau's 0.2657, to within")
    assert "up to t = 1e+12 at most" in shown.warnings
    gap = shown.curve("above the plateau")[1]
    assert gap.min() >= 1e-12 and (np.diff(gap) <= 0).all()


def test_a_run_of_few_steps_is_a_smooth_curve_up_to_a_marked_end():
    shown = Shown("flows", u="-0.1", z="1.76")
    z, u = shown.curve("path")
    on_the_axes = abs(z[1:]) < 3
    assert on_the_axes.sum() > 20 and abs(np.diff(z)[on_the_axes]).max() < 0.2
    assert shown.curve("it ends beyond the axes", "path")[0] > 2.8
    assert f"At t = {shown.curve('end', 'loss')[0, 0]:.6g} two units merged" in shown.text
    # Near the overlap, δ = (1 − z²)u² hardly changes over so short a time.
    assert ((1 - z * z) * u * u)[:-1][on_the_axes] == pytest.approx((1 - 1.76**2) / 100, 0.2)


def test_a_teacher_of_one_unit_shows_the_critical_slowdown():
    shown = Shown("flows", teacher="(1, 2)", flow="plain", u="0.5", z="0.3", t_end="1e12")
    assert shown.text.startswith("There is no plateau")
    assert float(re.search(r"power law t\^(\S+)\.", shown.text)[1]) == pytest.approx(-2, 0.01)


@pytest.mark.parametrize("texts", [{"u": "0"}, {"activation": "relu"}])
def test_the_advice_to_damp_can_be_followed(texts):
    shown = Shown("flows", damping="0.001", t_end="1", **texts)
    assert "At t = 1 the run reached its end time" in shown.text


def test_a_start_that_already_fits_the_teacher_has_no_loss():
    # ReLU units with positive weights are all multiples of one function.
    assert (
        "The last loss is 0, to the run's accuracy." in Shown("flows", activation="relu", flow="plain").text
    )
