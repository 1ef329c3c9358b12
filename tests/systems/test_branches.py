"""Equations with branches, against their closed forms."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from mpmath import exp, mpf
from scipy.integrate import solve_ivp

import flowlab as fl
from flowlab.codegen import compiler


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workdps(60):
        yield


def assert_ends_at(run, *expected):
    assert run.end.reason == "reached" and "Python" not in run.end.message
    for found, value in zip(run.exact.y[-1], expected, strict=True):
        assert abs(found - value) <= 10.0**-run.digits * abs(value)


def dose(t):
    return 40 if t % 24 < 1 else 0


def after_doses(days):
    return sum(800 * (1 - exp(-mpf(1) / 20)) * exp(-mpf(24 * day - 1) / 20) for day in range(1, days + 1))


@pytest.mark.parametrize("digits", [10, 24])
@pytest.mark.parametrize(
    "pulse",
    [
        lambda t: 23 <= t < 24,
        lambda t: (t >= 23) & (t < 24),
        lambda t: abs(t - 23.5) < 0.5,
        lambda t: np.heaviside(t - 23, 1) - np.heaviside(t - 24, 1),
        lambda t: math.floor(t) == 23,
        lambda t: ([0] * 23 + [1] + [0] * 20)[int(t)],
    ],
)
def test_a_switched_pulse(pulse, digits):
    run = fl.solve(lambda t, y: 5 * pulse(t) - y / 10, (0, 40), [0], digits=digits)
    assert_ends_at(run, 50 * (1 - exp(-mpf("0.1"))) * exp(-mpf("1.6")))


def test_a_pulse_between_two_zeros_of_one_guard():
    assert_ends_at(fl.solve(lambda t, y: [1e4 * ((t - 50) ** 2 < 1e-8)], (0, 100), [1]), 3)


def test_periodic_doses():
    assert_ends_at(fl.solve(lambda t, y: dose(t) - y / 20, (0, 168), [0], digits=20), after_doses(7))


@pytest.mark.parametrize("rtol", [1e-3, 1e-8])
def test_periodic_doses_in_solve_ivp(rtol):
    def f(t, y, rate):
        return dose(t) - rate * y

    found = solve_ivp(f, (0, 168), [0], fl.Radau, rtol=rtol, atol=1e-12, args=(0.05,), dense_output=True)
    assert found.success and found.y[0, -1] == pytest.approx(float(after_doses(7)), rel=rtol)
    assert found.sol(48)[0] == pytest.approx(float(after_doses(2)), rel=rtol)


def test_many_periods_at_a_loose_tolerance_are_not_zeno():
    run = fl.solve(lambda t, y: [t % 1 < 0.25], (0, 150), [0], rtol=0.01)
    assert (run.end.reason, run.y[-1, 0]) == ("reached", pytest.approx(37.5))


def test_a_stiff_equation_with_doses():
    def f(t, y):
        x = 800 * y[0] - 400 * y[1]
        return [dose(t) - y[0] / 20 - x, x]

    def flow(rate, duration):
        return mpmath.expm(mpmath.matrix([[-mpf("800.05"), 400, rate], [800, -400, 0], [0, 0, 0]]) * duration)

    run = fl.solve(f, (0, 48), [0, 0])
    assert_ends_at(run, *((flow(0, 23) * flow(40, 1)) ** 2)[:2, 2])
    assert run.work.steps < 1000


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda t, y: [np.where((t > 1) == (y[0] > 0), 1, 0)], 3),
        (lambda t, y: [np.where((t > 1) != (y[0] > 0), 1, 0)], 2),
        (lambda t, y: [(t > 1) ^ (t > 2)], 2),
        (lambda t, y: [np.where(~(y[0] > 2), k := 1 if t < 5 else 2, k / 2)], 3),
        (lambda t, y: [np.logical_not(y[0] > 2) * 1.0], 2),
        (lambda t, y: [(t > 1) + (t > 2)], 4),
        (lambda t, y: [np.sum(np.array([1, 2]) < t)], 4),
        (lambda t, y: [np.select([t < 1, t < 2], [1, 2], 4)], 8),
        (lambda t, y: [max(t, 1, 4 - 2 * t)], Fraction(49, 6)),
        (lambda t, y: np.clip(y, 2, 9) * (y < 2) + 3 * (y >= 2), Fraction(19, 2)),
        (lambda t, y: [round(t) + np.ceil(t) + t // 2], Fraction(25, 2)),
        (lambda t, y: [np.interp(t, [0.5, 1, 2, 2, 2.5], [0, 1, 1, 3, 5])], Fraction(27, 4)),
        (lambda t, y: [np.interp(t, [0, 0.5], [0, 1], period=1)], Fraction(5, 2)),
        (lambda t, y: [np.sign(t - 1) * abs(t - 1)], Fraction(5, 2)),
        (lambda t, y: [1 if 1 / (t - 1.25) > 0 else 0], Fraction(11, 4)),
        (lambda t, y: [1 if np.log(2 - t) < 0 else 0], 2),
    ],
)
def test_conditions(f, expected):
    expected = mpf(expected.numerator) / expected.denominator if isinstance(expected, Fraction) else expected
    assert_ends_at(fl.solve(f, (0, 3), [1], digits=13), expected)


def test_a_negated_condition_in_a_function_that_is_not_traced():
    def f(t, y):
        return [np.where(~(y[0] > 2), 1, 0.5) + 0 * mpmath.besselj(0, t)]

    assert fl.solve(f, (0, 3), [1], digits=13).y[-1, 0] == pytest.approx(3, rel=1e-13)


def test_backwards():
    assert_ends_at(fl.solve(lambda t, y: [np.floor(t)], (3.5, 0), [0]), -4.5)


@pytest.mark.parametrize(
    "limit", [np.maximum, lambda a, b: np.clip(b, a, None), lambda a, b: a + np.sign(b) * 0.5]
)
def test_nan_is_not_swallowed(limit):
    with pytest.warns(fl.FlowWarning, match="NaN"):
        run = fl.solve(lambda t, y: [limit(1, np.log(1 - t))], (0, 3), [0])
    assert (run.end.reason, run.end.t) == ("not_finite", pytest.approx(1, rel=1e-10))


def friction(t, y):
    return [y[1], -y[0] - 0.1 * np.sign(y[1])]


def test_a_jump_where_a_component_is_zero():
    run = fl.solve(friction, (0, 6), [1, 0], digits=20)
    assert_ends_at(run, -mpf("0.1") + mpf("0.7") * mpmath.cos(6), -mpf("0.7") * mpmath.sin(6))


def test_friction_sticks():
    assert_ends_at(fl.solve(friction, (0, 40), [1.05, 0]), mpf("-0.05"), 0)
    found = solve_ivp(friction, (0, 40), [1.05, 0], fl.Radau, rtol=1e-9, atol=1e-12)
    assert found.y[:, -1] == pytest.approx([-0.05, 0], abs=1e-8)


def test_static_friction_has_its_own_limit():
    def f(t, y):
        force = t / 10 - y[0]
        if y[1] == 0:
            return [0, 0 if abs(force) <= 0.3 else force - 0.2 * np.sign(force)]
        return [y[1], force - 0.2 * np.sign(y[1])]

    # It breaks loose at t = 3, and stops again after three quarters of a period.
    run = fl.solve(f, (0, 8), [0, 0])
    assert run.at(2.9).tolist() == [0, 0]
    assert_ends_at(run, (2 + 3 * mpmath.pi / 2) / 10, 0)


def test_sliding_ends_where_a_side_stops_pushing():
    run = fl.solve(lambda t, y: np.array([t / 2, t / 3]) - np.sign(y), (0, 4), [0.1, 0.2])
    assert run.at(1.5).tolist() == [0, 0]
    assert_ends_at(run, 1, mpf(1) / 6)


def test_sliding_on_a_curve():
    def f(t, y):
        inwards = 1 if y @ y > 1 else -2
        return [-y[1] - inwards * y[0], y[0] - inwards * y[1]]

    assert_ends_at(fl.solve(f, (0, 7), [2, 0], digits=18), mpmath.cos(7), mpmath.sin(7))


def test_levels_that_meet():
    def f(t, y):
        q = np.sign(y[0] - y[1]) * np.sqrt(abs(y[0] - y[1]))
        return [-q, q]

    run = fl.solve(f, (0, 3), [5, 1])
    assert_ends_at(run, 3, 3)
    assert run.at(1) == pytest.approx([3.5, 2.5], rel=1e-10)


def test_a_tank_runs_empty():
    run = fl.solve(lambda t, y: [-math.sqrt(y[0]) if y[0] > 0 else 0], (0, 3), [1], digits=6)
    assert_ends_at(run, 0)


def test_ties_at_the_start_follow_the_field_along_a_chain():
    run = fl.solve(lambda t, y: [1, *np.maximum(y[:-1], 0)], (0, 2), np.zeros(7))
    assert_ends_at(run, *(mpf(2) ** k / math.factorial(k) for k in range(1, 8)))


@pytest.mark.parametrize(
    ("rates", "t_end", "digits"),
    [([2.29, 2.67, 1.8, 1.99], 3, 8), ([1.46, 2.72, 2.45, 2.89, 1.89], 1, 20)],
)
def test_rounding_does_not_cross_a_guard_that_starts_as_a_power_of_the_time(rates, t_end, digits):
    def f(t, y):
        return [rates[0], *(rates[1:] * np.maximum(y[:-1], 0))]

    run = fl.solve(f, (0, t_end), np.zeros(len(rates)), digits=digits, max_steps=2000)
    assert_ends_at(run, *np.cumprod([mpf(str(rate)) * t_end / k for k, rate in enumerate(rates, 1)]))


def test_zeno_behaviour_ends_at_its_instant():
    run = fl.solve(lambda t, y: [y[1], -2 * np.sign(y[0]) - np.sign(y[1])], (0, 10), [1, 0], digits=6)
    # From rest at x, the next rest is at −x/3, after the time (4/3)√(2x).
    instant = 4 * math.sqrt(2) / 3 / (1 - 3**-0.5)
    assert (run.end.reason, run.end.t) == ("not_unique", pytest.approx(instant, rel=1e-6))
    assert "Zeno" in run.end.message


@pytest.mark.parametrize(
    "relu", [lambda y: np.maximum(y, 0), lambda y: np.array([x if x > 0 else 0 for x in y])]
)
def test_many_kinks_compile_few_kernels(relu):
    starts = np.random.default_rng(0).uniform(-2, 0, 14).round(3)
    before = compiler._unrolled.cache_info().misses
    run = fl.solve(lambda t, y: 1 - relu(y), (0, 3), starts, digits=7)
    assert_ends_at(run, *(1 - exp(-3 - mpf(str(x))) for x in starts))
    assert compiler._unrolled.cache_info().misses - before <= 3 * 6


def test_an_event_on_a_switch_fires_once():
    events = [lambda t, y: y[0] - 0.1, lambda t, y: 3 * t - 0.3]
    run = fl.solve(lambda t, y: [1 if y[0] < 0.1 else 2], (0, 1), [0], events=events)
    assert sorted(event.index for event in run.events) == [0, 1]
    run = fl.solve(friction, (0, 14), [1.05, 0], events=lambda t, y: y[1])
    assert [event.t for event in run.events] == pytest.approx(np.pi * np.arange(1, 5))


def test_sliding_on_a_moving_surface_ends_on_time():
    run = fl.solve(lambda t, y: [0.8 * np.sign(np.sin(t) - y[0])], (0, 3), [0])
    assert_ends_at(run, mpf("0.6") - mpf("0.8") * (3 - mpmath.acos(mpf("-0.8"))))


def test_events_fire_across_switches():
    event = fl.Event(lambda t, y: max(y[0], 0) - 2.5 if t > 0.1 else -1)
    assert fl.solve(lambda t, y: [np.floor(t)], (0, 9), [0], events=event).end.t == pytest.approx(2.75)


def test_a_branch_that_is_never_taken_may_fail():
    def f(t, y):
        if t > 0.3:
            raise RuntimeError
        return y

    assert_ends_at(fl.solve(f, (0, 0.3), [1]), exp(mpf("0.3")))
    with pytest.raises(RuntimeError):
        fl.solve(f, (0, 0.4), [1])


def test_out_tells_apart_branches_that_the_start_does_not_take(tmp_path):
    def solve(late, **options):
        def f(t, y, cap):
            return [1 if y[0] < cap else 0.5 if y[0] < 70 else late]

        return fl.solve(f, (0, 100), [1], out=tmp_path / "run.h5", **options)

    assert solve(0.5, args=(50,)).y[-1, 0] == solve(0.5, args=(50,)).y[-1, 0] == pytest.approx(75.5)
    for late, cap in (0.5, 20), (0.25, 50):
        with pytest.raises(fl.InputError, match="different problem"):
            solve(late, args=(cap,))
