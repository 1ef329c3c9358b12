import math

import mpmath
import numpy as np
import pytest
from scipy import stats

import flowlab as fl
from flowlab import InputError
from studies import _kit as kit


@pytest.mark.parametrize(
    ("claim", "inside", "outside"),
    [
        (lambda x: kit.close("", -10, x, rtol=0.1), -10.9, -11.1),
        (lambda x: kit.close("", 0, x, atol=0.1), -0.09, 0.11),
        (lambda x: kit.within_errors("", 1, kit.Estimate(x, 0.1)), 1.39, 1.41),
        (lambda x: kit.within_errors("", 1, kit.Estimate(x, 0.1), k=2, bias=0.5, resolution=1), 0.31, 0.29),
        (lambda x: kit.at_most("", 1, x), 1, 1.01),
        (lambda x: kit.at_least("", 1, x), 1, 0.99),
        (lambda x: kit.at_least("", 1, kit.Estimate(x, 0.1)), 1.31, 1.29),
        (lambda x: kit.between("", 1, 2, kit.Estimate(x, 0.1)), 1.69, 1.71),
        (lambda x: kit.equal("", "step_unit", x), np.str_("step_unit"), "reached"),
    ],
)
def test_verdict_turns_at_the_stated_edge(claim, inside, outside):
    assert claim(inside).holds is True
    assert claim(outside).holds is False
    assert claim(math.nan).holds is False


@pytest.mark.parametrize(
    ("options", "sharp", "noisy"),
    [
        ({}, 0.24, 0.26),
        ({"resolution": 0.2}, 0.049, 0.051),
        ({"rival": 4}, 0.49, 0.51),
        ({"bias": 0.6}, 0.09, 0.11),
    ],
)
def test_noise_fails_a_claim_even_when_the_value_is_right(options, sharp, noisy):
    assert kit.within_errors("", 2, kit.Estimate(2, sharp), **options).holds
    assert not kit.within_errors("", 2, kit.Estimate(2, noisy), **options).holds


def test_a_measurement_that_suits_the_rival_too_supports_neither():
    between = kit.Estimate(1.5, 0.15)
    assert not kit.within_errors("", 1, between, rival=2).holds
    assert not kit.within_errors("", 2, between, rival=1).holds


def test_noise_refutes_nothing():
    assert not kit.within_errors("", 1, kit.Estimate(3, 10), rival=3, expected=False).as_expected


def test_load_says_what_a_table_is(tmp_path):
    kit.Output(tmp_path).save("table", x=[1, 2])
    with pytest.raises(InputError, match="a study's table"):
        fl.load(tmp_path / "table.h5")


def test_long_numbers_keep_their_digits():
    with mpmath.workdps(40):
        third = mpmath.mpf(1) / 3
        near = third + mpmath.mpf("1e-30")
    assert kit.close("", third, near, rtol=1e-29).holds
    assert not kit.close("", third, near, rtol=1e-31).holds
    assert kit.close("", third, near, rtol=1e-29).predicted.startswith("0." + "3" * 38)


def test_estimates_agree_with_scipy():
    x, noise = np.random.default_rng(0).uniform(1, 2, size=(2, 30))
    y = 3 * x**-2 * noise
    reference = stats.linregress(np.log(x), np.log(y))
    expected = (reference.slope, reference.intercept, reference.stderr, reference.intercept_stderr)
    assert kit.fit_power_law(x, y) == pytest.approx(expected, rel=1e-10)
    assert kit.sample_mean(y) == pytest.approx((np.mean(y), stats.sem(y)), rel=1e-12)


def test_arrays_come_back_as_they_were_stored(tmp_path):
    stored = {"name": "δ", "labels": [["a", "γ"]], "count": 3, "flag": True, "grid": np.eye(2) / 3}
    kit.Output(tmp_path).save("u0.01", **stored)
    np.testing.assert_equal(kit.Stored(tmp_path).load("u0.01"), stored)


def test_random_streams_depend_on_seed_and_label_alone(tmp_path):
    draws = [kit.Output(tmp_path, seed=seed).rng(label).random() for seed in (0, 1, 0) for label in "ab"]
    assert len(set(draws)) == 4 and draws[:2] == draws[4:]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kit.close("c", 1, 1), "positive tolerance"),
        (lambda: kit.close("c", 1, math.nan, rtol=1, expected=False), "NaN"),
        (lambda: kit.within_errors("c", 1, kit.Estimate(1, 1), rival=1), "other than"),
        (lambda: kit.within_errors("c", 1, kit.Estimate(1, 1), resolution=0), "positive"),
        (lambda: kit.fit_line([1, 2], [1, 2]), "3 or more"),
        (lambda: kit.fit_line([1, 2, 3], [1, 2, 3, 4]), "as many"),
        (lambda: kit.fit_power_law([1, 2, 3], [1, -2, 3]), "-2"),
        (lambda: kit.sample_mean([1, math.inf]), "inf"),
        (lambda: kit.Findings("", [kit.equal("c", 1, 1), kit.equal("c", 2, 2)], []), "distinct"),
        (lambda: kit.Plate("p", kit.panels(1, 2)[0], "").with_claims(c=[]), "letters from 'ab'"),
        (lambda: kit.Term("t", "A meaning.", [" "]), "empty spelling"),
    ],
)
def test_mistakes_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_estimates_combine_and_format():
    combined = kit.Estimate(5, 1).times(-3).minus(kit.Estimate(1, 4))
    assert f"{combined:.1f}" == "-16.0 ± 5.0"


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (4.30682, 0.223, "4.31 ± 0.22"),
        (-1e-5, 0.0062, "0.0000 ± 0.0062"),
        (1.234567e-12, 6.6e-15, "1.2346e-12 ± 6.6e-15"),
        (123456, 789, "1.2346e+05 ± 7.9e+02"),
        (2.5, 0, "2.5 ± 0"),
    ],
)
def test_an_estimate_shows_no_digits_past_its_error(value, error, text):
    assert f"{kit.Estimate(value, error)}" == text


@pytest.mark.parametrize(
    ("kind", "stated", "options", "inside", "outside"),
    [
        ("close", (2,), {"rtol": 0.1}, 2.1, 2.3),
        ("close", (0,), {"atol": 0.1}, 0.05, 0.2),
        ("within_errors", (1,), {"k": 2, "rival": 2}, kit.Estimate(1.1, 0.1), kit.Estimate(1.3, 0.1)),
        ("at_most", (1,), {}, 1, 2),
        ("at_least", (1,), {}, kit.Estimate(2, 0.1), kit.Estimate(1.1, 0.1)),
        ("between", (1, 2), {}, 1.5, 3),
        ("equal", ("step_unit",), {}, "step_unit", "reached"),
    ],
)
@pytest.mark.parametrize("expected", [True, False])
def test_an_expectation_gives_the_claim_of_the_single_call(kind, stated, options, inside, outside, expected):
    expectation = getattr(kit.expect, kind)("c", *stated, **options, expected=expected)
    assert expectation(inside).holds and not expectation(outside).holds
    assert expectation(inside) == getattr(kit, kind)("c", *stated, inside, **options, expected=expected)
    assert expectation(inside, of=0).name == "0: c"


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: kit.expect.close("c", 1), "positive tolerance"),
        (lambda: kit.expect.close("c", -0.25, atol=0.125), "under half"),
        (lambda: kit.expect.close("c", 1, rtol=0.3, atol=0.3), "under half"),
        (lambda: kit.expect.within_errors("c", 0), "rival or resolution"),
        (lambda: kit.expect.within_errors("c", 1, rival=1), "other than"),
        (lambda: kit.expect.at_most("c", math.inf), "finite"),
        (lambda: kit.expect.at_least("c", math.nan), "finite"),
        (lambda: kit.expect.between("c", 2, 1), "low ≤ high"),
    ],
)
def test_a_bad_expectation_is_refused_before_any_measurement(state, message):
    with pytest.raises(InputError, match=message):
        state()


def test_a_single_call_may_compare_a_prediction_that_is_zero_but_for_rounding():
    assert kit.close("c", 1e-17, 0, atol=1e-12).holds


@pytest.mark.parametrize(
    ("bound", "spec", "text"),
    [(3.4e-7, ".0e", "4e-07"), (3e-7, ".0e", "3e-07"), (9.1e-3, ".0e", "1e-02"), (0.0121, ".1%", "1.3%")],
)
def test_a_bound_is_rounded_up(bound, spec, text):
    assert kit.rounded_up(np.float64(bound), spec) == text


def test_the_criterion_of_an_estimate_states_each_demand_on_its_margin():
    claim = kit.within_errors("", 1, kit.Estimate(1, 0.01), bias=0.02, resolution=0.1, rival=2)
    assert claim.criterion == (
        "within 4 standard errors plus 0.02. That margin is 0.06, and must be under 0.1 and exclude the "
        "rival prediction 2"
    )
