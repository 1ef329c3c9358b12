"""Overflow, components that decay into noise, and Ctrl-C."""

import math
import signal
import sys
import threading

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, j0

import flowlab as fl


def test_a_singularity_beyond_overflow():
    run = fl.solve(lambda t, y: y**1.01, (0, 200), [1])
    assert run.end.reason == "blow_up" and run.end.t == pytest.approx(100, rel=1e-10)


def test_overflow_is_no_singularity():
    with pytest.warns(fl.FlowWarning, match=r"y\[0\] .* overflowed"):
        run = fl.solve(lambda t, y: y, (0, 800), [1])
    assert run.end.reason == "not_finite" and run.end.t == pytest.approx(
        math.log(sys.float_info.max), rel=1e-3
    )


def test_a_function_that_saturates_beyond_float64():
    run = fl.solve(lambda t, y: 1 / (1 + np.exp(-1000 * (t - 1))) - y, (0, 2), [0.5], digits=12)
    forced = sum(
        quad(lambda t: math.exp(t - 2) * expit(1000 * (t - 1)), a, b, epsabs=1e-15, epsrel=1e-13)[0]
        for a, b in [(0.95, 1), (1, 1.05), (1.05, 2)]
    )
    assert run.y[-1, 0] == pytest.approx(0.5 * math.exp(-2) + forced, rel=1e-12)


def test_a_softplus_whose_exponential_overflows():
    run = fl.solve(lambda t, y: np.log(1 + np.exp(1000 * (t - 1))) / 1000, (0, 3), [1])
    assert run.y[-1, 0] == pytest.approx(3 + math.pi**2 / 6e6, rel=1e-10)


MINIMUM = np.array([1.0, 2.0, 3.0, 5.0]) ** (1 / 3)


def gradient(x):
    return x**3 - np.array([1, 2, 3, 5])


def heavy_ball(t, y):
    return [*y[4:], *(-y[4:] / 2 - gradient(y[:4]))]


def adam(t, y):
    m, v, g = y[1], y[2], y[0] ** 3 - 2
    return [-m / (np.sqrt(v) + 1e-8), 10 * (g - m), g * g - v]


def test_a_component_in_noise_gets_more_bits():
    run = fl.solve(heavy_ball, (0, 1000), [2, 2, 2, 2, 0, 0, 0, 0])
    assert run.end.reason == "reached" and run.y[-1, :4] == pytest.approx(MINIMUM, rel=1e-10)


def test_one_in_the_noise_of_a_function_in_floats_is_named_with_a_floor_that_serves():
    def solve(**options):
        return fl.solve(
            lambda t, y: heavy_ball(t, np.array([*map(float, y)])), (0, 1000), [2] * 4 + [0] * 4, **options
        )

    with pytest.warns(fl.FlowWarning, match=r"y\[[4-7]\].*floor=") as caught:
        assert solve().end.reason == "work_limit"
    floor = float(str(caught[0].message).split("floor=")[1].split(",")[0])
    assert solve(floor=floor).y[-1, :4] == pytest.approx(MINIMUM, rel=1e-10)


def test_a_component_below_its_floor_stays_under_its_square_root():
    run = fl.solve(adam, (0, 300), [2, 0, 36], floor=1)
    assert run.end.reason == "reached" and run.y[-1, 0] == pytest.approx(MINIMUM[1], rel=1e-10)


def test_more_steps_are_advised_only_where_they_help():
    def message(t_end):
        with pytest.warns(fl.FlowWarning):
            return fl.solve(
                lambda t, y: [y[1], -y[0]], (0, t_end), [1, 0], rtol=1e-6, max_steps=2000
            ).end.message

    assert "Raise max_steps" in message(1e5) and "Raise max_steps" not in message(1e15)


@pytest.mark.parametrize("is_traced", [False, True])
def test_ctrl_c_is_never_lost(is_traced):
    def f(t, y):
        return [y[1], -y[0] * (1 if is_traced else j0(0 * t))]

    fl.solve(f, (0, 1), [1, 0], rtol=1e-6)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(0.03, 0.06, 3 if is_traced else 20):
            timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
            with pytest.raises(KeyboardInterrupt):
                timer.start()
                fl.solve(f, (0, 1e6 if is_traced else 1e4), [1, 0], rtol=1e-6, max_steps=10**7)
            timer.join()
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_power_of_an_array_is_not_taken_for_a_pulse():
    run = fl.solve(lambda t, y: -1e6 * (y - 1) ** 3 - (y - 1), (0, 1e12), [2, 0.5])
    assert run.y[-1] == pytest.approx(1, rel=1e-10) and run.work.calls < 20_000


def test_components_that_rise_from_zero_keep_their_digits_where_they_can():
    run = fl.solve(lambda t, y: [1, *y[:-1]], (0, 1), [0] * 6)
    assert run.at(1e-4)[-1] == pytest.approx(1e-24 / 720, rel=1e-10, abs=0)
