"""Kinds of input on which well-known solvers have failed."""

import math
import os
import subprocess
import sys
from fractions import Fraction

import gmpy2
import mpmath
import numpy as np
import pytest
from mpmath import mpf

import flowlab as fl


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(120):
        yield


def zero_of_first(**options):
    return fl.Event(lambda t, y: y[0], **options)


@pytest.mark.parametrize(("gap", "digits"), [("0.1", 10), ("0.1", 30), ("1e-9", 12)])
def test_two_events_in_one_step(gap, digits):
    y0 = 25 - Fraction(gap) ** 2
    run = fl.solve(lambda t, y: [2 * (t - 5)], (0, 10), [y0], digits=digits, events=zero_of_first(stop=False))
    assert [event.direction for event in run.events] == [-1, 1]
    for event, t in zip(run.exact.events, (5 - mpf(gap), 5 + mpf(gap)), strict=True):
        assert abs(event.t - t) < 5 * 10.0**-digits


def test_two_events_in_one_step_of_an_unchecked_run():
    run = fl.solve(lambda t, y: [2 * (t - 5)], (0, 10), [24.99], rtol=1e-8, events=zero_of_first(stop=False))
    assert [event.t for event in run.events] == pytest.approx([4.9, 5.1], rel=1e-8)


def test_many_events_of_a_fast_function_on_a_slow_solution():
    event = fl.Event(lambda t, y: np.sin(40 * t + 1), stop=False)
    run = fl.solve(lambda t, y: [1], (0, 4), [0], events=event)
    assert [event.t for event in run.events] == pytest.approx((np.pi * np.arange(1, 52) - 1) / 40, rel=1e-10)


def test_a_pole_of_an_event_is_no_zero():
    run = fl.solve(lambda t, y: [1], (0, 4), [0.1], events=fl.Event(lambda t, y: np.tan(y[0]), stop=False))
    assert [event.t for event in run.events] == pytest.approx([np.pi - 0.1])


def test_tiny_time_scale():
    run = fl.solve(lambda t, y: 1e20 * (1 + y**2), (0, 1), [0], events=fl.Event(lambda t, y: y[0] - 1))
    assert run.end.reason == "event"
    assert run.end.t == pytest.approx(np.pi / 4 * 1e-20, rel=1e-10, abs=0)
    assert run.y[-1, 0] == pytest.approx(1, rel=1e-10)


def test_event_before_the_first_output_time():
    run = fl.solve(lambda t, y: -y, (0, 2), [1], t_eval=[2], events=fl.Event(lambda t, y: y[0] - 0.5))
    assert run.end.t == pytest.approx(math.log(2), rel=1e-10)
    assert (run.t.shape, run.y.shape, run.exact.y.shape) == ((0,), (0, 1), (0, 1))


def test_fast_start_away_from_zero():
    run = fl.solve(lambda t, y: 1e40 / y**2, (3, 4), [1])
    assert run.y[-1, 0] == pytest.approx((1 + 3e40) ** (1 / 3), rel=1e-10)


@pytest.mark.parametrize("accuracy", [{"digits": 8}, {"rtol": 1e-8, "atol": 1e-8, "dense": True}])
def test_dense_output_on_a_stiff_problem(accuracy):
    run = fl.solve(lambda t, y: -1e6 * (y - np.sin(t)) + np.cos(t), (0, 10), [0], **accuracy)
    t = np.linspace(0, 10, 1001)
    assert abs(run.at(t)[:, 0] - np.sin(t)).max() < 1e-8
    assert run.work.steps < 500


@pytest.mark.parametrize(
    "f",
    [
        lambda t, y: [1.0 if t <= 0.25 else math.nan],
        lambda t, y: [np.where(t <= 0.25, 1, np.nan)],
        lambda t, y: [1.0 if float(y[0]) <= 0.25 else math.nan],
    ],
)
@pytest.mark.parametrize("accuracy", [{}, {"rtol": 1e-8}])
def test_nan_from_f(f, accuracy):
    with pytest.warns(fl.FlowWarning, match="NaN"):
        run = fl.solve(f, (0, 1), [0], **accuracy)
    assert run.end.reason == "not_finite"
    assert run.end.t == pytest.approx(0.25, rel=1e-10)
    assert run.y[:, 0] == pytest.approx(run.t) and run.t[-1] > 0.249


@pytest.mark.parametrize("root", [np.sqrt, math.sqrt])
def test_trial_step_leaves_the_domain(root):
    assert fl.solve(lambda t, y: [-root(y[0])], (0, 1.9), [1]).y[-1, 0] == pytest.approx(0.0025, rel=1e-10)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("digits", [10, 20])
def test_f_defined_only_on_the_span(sign, digits):
    def f(t, y):
        if not 0 <= sign * t <= 1e-9:
            raise RuntimeError(f"called at {t}")
        return y

    run = fl.solve(f, (0, sign * 1e-9), [1], digits=digits)
    assert abs(run.exact.y[-1, 0] - mpmath.exp(sign * mpf("1e-9"))) < 10.0**-digits


@pytest.mark.parametrize(
    ("f", "t", "exponent", "solution"),
    [
        (lambda t, y: y**2, 1, -1, lambda t: 1 / (1 - t)),
        (lambda t, y: -1 / (2 * y), 1, 0.5, lambda t: mpmath.sqrt(1 - t)),
        (lambda t, y: 1 / (4 - 2 * y), 1, 0.5, lambda t: 2 - mpmath.sqrt(1 - t)),
        (lambda t, y: 8 * y**1.125, 1, -8, lambda t: (1 - t) ** -8),
        (lambda t, y: np.exp(y - 1), 1, 0, lambda t: 1 - mpmath.log(1 - t)),
        (lambda t, y: [(1 - t) ** -2], 1, -1, lambda t: 1 / (1 - t)),
    ],
)
@pytest.mark.parametrize("digits", [10, 22])
def test_finite_time_end(f, t, exponent, solution, digits):
    run = fl.solve(f, (0, 2), [1], digits=digits)
    assert run.end.reason == "blow_up"
    assert abs(run.exact.end.t - t) < 10.0**-digits
    assert run.end.exponent == pytest.approx(exponent, abs=1e-3)
    assert 0.98 < run.exact.t[-1] < t
    assert abs(run.exact.y[-1, 0] / solution(run.exact.t[-1]) - 1) < 10.0**-digits


def test_finite_time_end_backwards_and_unchecked():
    run = fl.solve(lambda t, y: -(y**2), (0, -2), [1], rtol=1e-8)
    assert (run.end.reason, run.end.t, run.end.exponent) == (
        "blow_up",
        pytest.approx(-1),
        pytest.approx(-1, 1e-3),
    )


def test_a_fast_transition_is_no_end():
    run = fl.solve(lambda t, y: y**2 * (1 - 1e-20 * y), (0, 2), [1], digits=6)
    assert (run.end.reason, run.y[-1, 0]) == ("reached", pytest.approx(1e20))


@pytest.mark.parametrize("opaque", [False, True])
def test_f_writes_into_its_argument(opaque):
    def f(t, y):
        y *= -2 + 0 * float(y[0]) if opaque else -2
        return y

    y0 = np.array([1.0])
    assert fl.solve(f, (0, 1), y0).y[-1, 0] == pytest.approx(math.exp(-2), rel=1e-10)
    assert y0[0] == 1


def test_complex_f_is_refused_with_the_reason():
    with pytest.raises(fl.InputError, match="real and imaginary parts"):
        fl.solve(lambda t, y: 1j * y, (0, np.pi), [1.0])


def test_precision_does_not_leak():
    before = mpmath.mp.prec, gmpy2.get_context().precision
    for digits in (30, 60):
        run = fl.solve(lambda t, y: -y, (0.0, 1.0), [1.0], digits=digits)
        assert abs(run.exact.y[-1, 0] * mpmath.e - 1) < 10.0**-digits
    assert (mpmath.mp.prec, gmpy2.get_context().precision) == before


def test_compiled_code_is_never_stale(tmp_path):
    script = "import flowlab as fl, rates; print(fl.solve(lambda t, y: -rates.k * y, (0, 1), [1]).y[-1, 0])"
    for k in (2, 0.5, 0.75):
        (tmp_path / "rates.py").write_text(f"k = {k}\n")
        printed = subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, env=os.environ)
        assert float(printed) == pytest.approx(math.exp(-k), rel=1e-10)


@pytest.mark.parametrize(
    "f",
    [
        lambda t, y: [np.where(t < 1, 1, -2)],
        lambda t, y: [1 if t < 1 else -2],
        lambda t, y: [1 - 3 * (t >= 1)],
    ],
)
def test_a_jump_in_f(f):
    assert fl.solve(f, (0, 3), [5]).at([0.5, 1, 3])[:, 0] == pytest.approx([5.5, 6, 2], rel=1e-10)


def test_a_jump_that_attracts_is_slid_on():
    run = fl.solve(lambda t, y: -np.sign(y - 1), (0, 3), [2], rtol=1e-8)
    assert (run.end.reason, run.y[-1, 0]) == ("reached", 1)


def test_a_function_of_floats_keeps_no_more_than_fifteen_digits():
    def f(t, y):
        return [math.cos(float(t))]

    assert fl.solve(f, (0, 1), [1], digits=14).y[-1, 0] == pytest.approx(1 + math.sin(1), rel=1e-14)
    with pytest.raises(fl.AccuracyError, match="float64") as caught:
        fl.solve(f, (0, 1), [1], digits=20)
    assert 13 < caught.value.digits <= 15
    assert caught.value.run.y[-1, 0] == pytest.approx(1 + math.sin(1), rel=1e-14)


def test_a_function_that_needs_floats_only_later():
    run = fl.solve(lambda t, y: [1 if t < 1 else math.exp(float(t) - 1)], (0, 2), [1], digits=8)
    assert run.y[-1, 0] == pytest.approx(1 + math.e, rel=1e-8)


def test_an_error_in_f_reaches_the_caller():
    def f(t, y):
        return y if t < 1 else {}["missing"]

    with pytest.raises(KeyError):
        fl.solve(f, (0, 2), [1])


def test_the_work_is_bounded():
    with pytest.warns(fl.FlowWarning, match="max_steps"):
        run = fl.solve(lambda t, y: [y[1], -y[0]], (0, 1e9), [1, 0], max_steps=50, digits=6)
    assert run.end.reason == "work_limit"
    assert run.y[-1, 0] == pytest.approx(np.cos(run.t[-1]), abs=1e-6)


def test_chaos_is_followed_by_raising_the_precision():
    def lorenz(t, y):
        return [10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 8 * y[2] / 3]

    run = fl.solve(lorenz, (0, 40), [1, 1, 1], digits=6)
    assert run.y[-1] == pytest.approx(fl.solve(lorenz, (0, 40), [1, 1, 1], rtol=1e-27).y[-1], rel=1e-6)


def test_a_small_unstable_mode_is_not_damped_away():
    run = fl.solve(lambda t, y: 50 * (y - 1) * (2 - y), (0, 10), ["1.00000000000000000001"])
    assert run.y[-1, 0] == pytest.approx(2)


def test_an_empty_span():
    run = fl.solve(lambda t, y: -y, (1, 1), [3])
    assert (run.t.tolist(), run.y.tolist(), run.end.reason) == ([1], [[3]], "reached")


@pytest.mark.parametrize("accuracy", [{}, {"rtol": 1e-8}, {"rtol": 1e-27}, {"digits": 20}, {"digits": 40}])
@pytest.mark.parametrize("slope", [1, -1])
def test_a_start_on_an_event_does_not_fire_it_by_being_rounded(accuracy, slope):
    event = fl.Event(lambda t, y: y[0] - 0.1, direction=slope)
    run = fl.solve(lambda t, y: [y[1], -y[0]], (0, 9), [0.1, slope], events=event, **accuracy)
    assert run.end.t == pytest.approx(2 * np.pi, rel=1e-7)
