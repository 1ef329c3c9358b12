"""Features far narrower than the span, and the options that limit steps."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import j0, sici

import flowlab as fl

ROOT_PI = math.sqrt(math.pi)
# Each shape, with its integral over the real line.
PULSES = {
    "gaussian": (lambda x: np.exp(-x * x), ROOT_PI),
    "flat top": (lambda x: np.exp(-(x**8)), 2 * math.gamma(9 / 8)),
    "squared lorentzian": (lambda x: 1 / (1 + x * x) ** 2, math.pi / 2),
    "sech²": (lambda x: 1 / np.cosh(x) ** 2, 2),
    "tanh − tanh": (lambda x: np.tanh(x + 3) - np.tanh(x - 3), 12),
    "sigmoids": (lambda x: 1 / (1 + np.exp(-x)) / (1 + np.exp(x - 4)), 4 / -math.expm1(-4)),
}


def untraced(f):
    """The same function, behind a call that only takes floats."""
    return lambda t, y: j0(0 * t) * np.asarray(f(t, y))


def test_a_start_at_rest():
    def f(t, y):
        return t * np.exp(-t * t)

    assert fl.solve(f, (0, 1e5), [1]).y[-1, 0] == pytest.approx(1.5, rel=1e-10)
    assert solve_ivp(f, (0, 1e3), [1], method=fl.Radau).y[0, -1] == pytest.approx(1.5, rel=1e-3)


@pytest.mark.parametrize("t", [1, 1e-20])
def test_an_early_event_on_a_huge_span(t):
    run = fl.solve(lambda t, y: t, (0, 1e100), [0], events=fl.Event(lambda _, y: y[0] - t * t / 2))
    assert run.end.t == pytest.approx(t, rel=1e-10, abs=0)


@pytest.mark.parametrize("t_end", [1e20, np.inf])
def test_a_fall_from_rest_in_scipy(t_end):
    def ground(t, y):
        return y[0] - 100

    ground.terminal = True
    found = solve_ivp(lambda t, y: [y[1], 9.81], (0, t_end), [0, 0], method=fl.Radau, events=ground)
    assert found.t_events[0] == pytest.approx([math.sqrt(200 / 9.81)], rel=1e-9)


@pytest.mark.parametrize("in_state", [False, True])
@pytest.mark.parametrize("name", PULSES)
def test_a_narrow_pulse_at_any_span(name, in_state):
    (shape, area), rng = PULSES[name], np.random.default_rng(len(name) + in_state)

    def f(t, y, centre, width):
        return [shape(((y[1] if in_state else t) - centre) / width) / width, 1]

    for span in (1e-6, 1e2, -1e12):
        centre, width = span * rng.uniform(0.2, 0.8), abs(span) * 10 ** rng.uniform(-6, -4)
        run = fl.solve(f, (0, span), [100, 0], args=(centre, width))
        assert run.y[-1, 0] == pytest.approx(100 + math.copysign(area, span), rel=1e-10)


def test_a_smooth_pulse_in_multiprecision():
    run = fl.solve(lambda t, y: np.exp(-((t - 50) ** 2)), (0, 100), [1], digits=32)
    assert run.y[-1, 0] == pytest.approx(1 + ROOT_PI, rel=1e-15)


def test_a_high_power_is_a_train_of_pulses():
    run = fl.solve(lambda t, y: np.cos(t) ** 2000, (1, 1 + 5 * math.pi), [1])
    assert run.y[-1, 0] == pytest.approx(1 + 5 * math.pi * (math.comb(2000, 1000) / 2**2000), rel=1e-10)


def test_a_removable_singularity_is_passed():
    run = fl.solve(lambda t, y: np.sin(t) / t, (-3, 3), [1])
    assert run.y[-1, 0] == pytest.approx(1 + 2 * sici(3)[0], rel=1e-10)


@pytest.mark.parametrize("width", [1, 1e-6])
def test_a_narrow_event(width):
    run = fl.solve(
        lambda t, y: 1, (0, 100), [0], events=lambda t, y: np.exp(-(((y[0] - 50) / width) ** 2)) - 0.5
    )
    half = width * math.sqrt(math.log(2))
    assert [event.t for event in run.events] == pytest.approx([50 - half, 50 + half], rel=1e-10)


def test_all_zeros_of_an_event_while_the_state_rests():
    run = fl.solve(lambda t, y: 0, (0, 300), [1], events=lambda t, y: np.sin(t))
    assert [event.t for event in run.events] == pytest.approx(math.pi * np.arange(1, 96), rel=1e-10)


def test_a_narrow_event_of_a_flow():
    event = fl.Event(lambda t, y: np.exp(-(((t - 70) * 100) ** 2)) - 0.5)
    model = fl.Perceptron("pos")
    run = fl.integrate(model, "plain", model.near_overlap(0.01, 1.5), 100, events=event)
    assert run.end.t == pytest.approx(70 - math.sqrt(math.log(2)) / 100, rel=1e-10)


def test_a_narrow_guard():
    run = fl.solve(lambda t, y: 1 if np.exp(-((t - 50) ** 2)) > 0.5 else 0, (0, 1e4), [1])
    assert run.y[-1, 0] == pytest.approx(1 + 2 * math.sqrt(math.log(2)), rel=1e-10)


@pytest.mark.parametrize("start", np.random.default_rng(0).uniform(1, 98, 3).round(2))
def test_an_untraced_pulse_of_a_hundredth_of_the_span(start):
    f = untraced(lambda t, y: [1.0 * (start <= t < start + 1)])
    assert fl.solve(f, (0, 100), [0], digits=8).y[-1, 0] == pytest.approx(1, rel=1e-8)


@pytest.mark.parametrize("wrap", [untraced, lambda f: f])
@pytest.mark.parametrize("span", [(0, 40), (40, 0)])
def test_breaks_are_rows_and_each_side_has_its_own_field(wrap, span):
    f = wrap(lambda t, y: [1024.0 * (23 <= t < 23 + 1 / 1024)])
    run = fl.solve(f, span, [5], breaks=[23 + 1 / 1024, 23, 0, 77])
    assert run.y[-1, 0] == pytest.approx(5 + np.sign(span[1] - span[0]), rel=1e-10)
    assert abs(run.t - 23).min() < 1e-13 and run.work.rejected == 0


def test_max_step_bounds_the_steps():
    run = fl.solve(lambda t, y: -y, (0, 3), [1], max_step=0.01)
    assert np.diff(run.t).max() <= 0.01 * (1 + 1e-8)
    for options in ({"max_step": 0}, {"max_step": math.nan}, {"breaks": [math.inf]}):
        with pytest.raises(fl.InputError, match=next(iter(options))):
            fl.solve(lambda t, y: -y, (0, 3), [1], **options)


def test_a_file_keeps_the_options_and_the_count_of_an_event(tmp_path):
    def f(t, y):
        return [y[1], -y[0]]

    def g(t, y):
        return y[0]

    g.terminal = 3
    fl.solve(f, (0, 2), [1, 0], events=g, max_step=0.25, breaks=[1.1, 3.3]).save(tmp_path / "run.h5")
    run = fl.load(tmp_path / "run.h5").extend(100, f=f, events=g)
    assert [event.t for event in run.events] == pytest.approx(math.pi * np.array([0.5, 1.5, 2.5]), rel=1e-10)
    assert run.end.reason == "event" and abs(run.t - 3.3).min() < 1e-14 and np.diff(run.t).max() < 0.2501


def test_a_purely_absolute_tolerance():
    run = fl.solve(lambda t, y: [y[1], -y[0]], (0, 10), [1e6, 0], rtol=0, atol=1e-6)
    assert run.y[-1, 0] == pytest.approx(1e6 * math.cos(10), abs=1e-5)


def test_a_complex_start_says_how_to_split_it():
    with pytest.raises(fl.InputError, match=r"z\.real, z\.imag"):
        fl.solve(lambda t, y: 1j * y, (0, 1), [1 + 0j])


def test_radau_clamps_a_short_first_step():
    found = solve_ivp(lambda t, y: -y, (5, 6), [1], method=fl.Radau, first_step=1e-30, rtol=1e-8, atol=0)
    assert found.y[0, -1] == pytest.approx(math.exp(-1), rel=1e-7)


def test_radau_uses_a_given_jacobian_and_its_pattern():
    n, calls = 30, []
    A = 1e3 * (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n))
    mode, rate = np.sin(np.arange(1, n + 1) * math.pi / (n + 1)), 4e3 * math.sin(math.pi / (2 * n + 2)) ** 2

    def calls_with(**options):
        calls.clear()
        f = untraced(lambda t, y: calls.append(t) or A @ y)
        found = solve_ivp(f, (0, 0.1), mode, method=fl.Radau, rtol=1e-8, atol=1e-10, **options)
        assert found.y[:, -1] == pytest.approx(mode * math.exp(-rate / 10), rel=1e-7)
        return len(calls)

    assert calls_with(jac=lambda t, y: A) < calls_with(jac_sparsity=A != 0) < calls_with()
