"""`fl.jit` traces once and changes no result, and a repeated call for a user's model is never stale."""

import collections
import copy
import math
import pickle
import types
from fractions import Fraction

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import flowlab as fl
from flowlab.results.readout import record_of


def assert_same(a, b):
    assert np.array_equal(a.t, b.t)
    assert np.array_equal(a.y, b.y)
    assert (a.work, a.error, a.end.message) == (b.work, b.error, b.end.message)


def pendulum(t, y, k):
    return [y[1], -k * math.sin(y[0])]


@fl.jit
def decay(t, y, k=1):
    """Its own docstring."""
    return -k * y


def test_it_is_not_called_again_for_new_args_starts_spans_or_tolerances():
    calls = []

    @fl.jit
    def f(t, y, k):
        calls.append(t)
        return -k * y

    fl.solve(f, (0, 1), [1], args=(2,))
    calls.clear()
    for k, y0, end in [(3, 1, 1), (0.5, 7, 2), (0, -1, 3), (Fraction(1, 3), 2, -1), (np.float64(1), 1, 1)]:
        for options in ({}, {"rtol": 1e-11}):
            run = fl.solve(f, (0, end), [y0], args=(k,), **options)
            assert run.y[-1, 0] == pytest.approx(y0 * math.exp(-k * end), rel=1e-10)
    assert not calls


@pytest.mark.parametrize("options", [{}, {"rtol": 1e-6}, {"digits": 20}, {"t_eval": [0.5, 1]}])
def test_the_results_are_those_without_it(options):
    quick = fl.jit(pendulum)
    for k in (1, 2.5):
        assert_same(*(fl.solve(f, (0, 3), [1, 0], args=(k,), **options) for f in (quick, pendulum)))


def test_it_is_still_the_function():
    assert decay(0, 3, k=2) == -6
    assert (decay.__name__, decay.__doc__) == ("decay", "Its own docstring.")
    with pytest.raises(fl.InputError, match="expected a function"):
        fl.jit(3)


def test_each_size_has_its_own_trace():
    for y0 in ([1], [1, 2, 3], [2], [1, 2]):
        assert fl.solve(decay, (0, 1), y0).y[-1] == pytest.approx(np.array(y0) / math.e, rel=1e-10)


Rates = collections.namedtuple("Rates", "k")


@pytest.mark.parametrize(
    ("rate", "given"),
    [
        (lambda n: sum(1 for _ in range(n)), [1, 2, 1]),
        (lambda k: 1 if k > 0 else 2, [0.5, -0.5, 0.5]),
        (lambda flag: 1 + flag, [True, False]),
        (len, ["a", "bc", [1, 1, 1], (1, 1), np.ones(4)]),
        (sum, [[1, 2], [1, 2, 3], np.array([2.0, 2.0]), np.full(300, 0.01), np.full(300, 0.02)]),
        (lambda p: p["k"], [{"k": 1}, {"k": 2}]),
        (lambda p: p.k, [Rates(1), Rates(2), types.SimpleNamespace(k=3), types.SimpleNamespace(k=4)]),
    ],
)
def test_args_that_are_no_parameters_are_never_stale(rate, given):
    f = fl.jit(lambda t, y, a: -rate(a) * y)
    for a in given:
        assert fl.solve(f, (0, 1), [1], args=(a,)).y[-1, 0] == pytest.approx(math.exp(-rate(a)), rel=1e-10)


def test_args_that_change_in_place_are_read_again():
    f = fl.jit(lambda t, y, a, b, c: -(a[0] + b[0] + c.k) * y)
    a, b, c = np.ones(2), np.ones(300), types.SimpleNamespace(k=1)
    for k, change in enumerate(
        [lambda: None, lambda: a.fill(2), lambda: b.fill(2), lambda: setattr(c, "k", 2)]
    ):
        change()
        assert fl.solve(f, (0, 1), [1], args=(a, b, c)).y[-1, 0] == pytest.approx(math.exp(-3 - k), rel=1e-10)


def test_a_closure_that_has_changed_is_read_again():
    k = 1.5
    f = fl.jit(lambda t, y, a: -a * k * y)
    fl.solve(f, (0, 1), [1], args=(1,))
    k = 2.5
    assert fl.solve(f, (0, 1), [1], args=(2,)).y[-1, 0] == pytest.approx(math.exp(-5), rel=1e-10)
    assert fl.solve(fl.jit(f), (0, 1), [1], args=(2,)).y[-1, 0] == pytest.approx(math.exp(-5), rel=1e-10)


@pytest.mark.parametrize(
    "f",
    [
        lambda t, y, k: -k * y if t < 0.5 else y,
        lambda t, y, k: np.maximum(y, 0.5) * -k,
        lambda t, y, k: [-k * float(y[0])],
        lambda t, y, k: -k * y * (1 if isinstance(t, float) else 2),
    ],
)
def test_branches_and_functions_that_do_not_trace(f):
    quick = fl.jit(f)
    for k in (1, 2, 2):
        assert_same(*(fl.solve(own, (0, 1), [1], args=(k,), rtol=1e-8) for own in (quick, f)))


def test_events_keep_scipys_attributes():
    def half(t, y, k):
        return y[0] - 0.5

    half.terminal = True
    later = fl.jit(lambda t, y, k: y[0] - 0.5)
    later.terminal = True
    for event in (fl.jit(half), later, fl.Event(later)):
        for k in (1, 2):
            end = fl.solve(decay, (0, 9), [1], args=(k,), events=event).end
            assert (end.reason, end.t) == ("event", pytest.approx(math.log(2) / k, rel=1e-10))


def test_it_traces_within_another_function_and_in_solve_ivp():
    quick = fl.jit(pendulum)
    assert_same(*(fl.solve(lambda t, y, f=f: f(t, y, 2), (0, 1), [1, 0]) for f in (quick, pendulum)))
    a, b = (solve_ivp(f, (0, 1), [1, 0], fl.Radau, args=(2,), rtol=1e-9) for f in (quick, pendulum))
    assert np.array_equal(a.y, b.y)
    assert solve_ivp(decay, (0, 1), [1], fl.Radau, rtol=1e-10, atol=0).y[0, -1] == pytest.approx(1 / math.e)


class Decay:
    def __init__(self, k):
        self.k, self.calls = k, 0

    @fl.jit
    def f(self, t, y):
        self.calls += 1
        return -self.k * y


def test_a_method_has_a_trace_for_each_instance():
    for k in (1, 2, 3):
        own = Decay(k)
        assert fl.solve(own.f, (0, 1), [1]).y[-1, 0] == pytest.approx(math.exp(-k), rel=1e-10)
        own.calls = 0
        fl.solve(own.f, (0, 2), [1])
        assert own.calls == 0
    other = copy.copy(own)
    other.k = 5
    assert fl.solve(other.f, (0, 1), [1]).y[-1, 0] == pytest.approx(math.exp(-5), rel=1e-10)


@pytest.mark.parametrize("f", [decay, fl.jit(decay.__wrapped__), Decay(1).f])
def test_a_pickled_run_can_be_extended(f):
    for _ in range(2):
        run = pickle.loads(pickle.dumps(fl.solve(f, (0, 1), [1])))
        assert run.extend(2).y[-1, 0] == pytest.approx(math.exp(-2), rel=1e-10)


def test_a_decorated_function_can_be_pickled_and_keeps_its_name():
    assert pickle.loads(pickle.dumps(decay)).__wrapped__ is decay.__wrapped__
    assert decay.__qualname__ == "decay"


def test_files_do_not_tell_it_from_the_function(tmp_path):
    quick, path = fl.jit(pendulum), tmp_path / "run.h5"
    first = fl.solve(pendulum, (0, 1), [1, 0], args=(2,), out=path)
    assert_same(fl.solve(quick, (0, 1), [1, 0], args=(2,), out=path), first)
    fl.solve(quick, (0, 1), [1, 0], args=(2,)).save(path)
    assert_same(fl.load(path).extend(2, f=quick, args=(2,)), first.extend(2))


def system_of(run):
    return record_of(run).formulation.ivp().system


@pytest.mark.parametrize("flow", ["plain", "natural", "metric"])
def test_a_users_model_shares_its_system_only_while_its_traces_are_the_same(flow):
    scale = {"loss": 1.5, "metric": 2.5}

    def metric(x):
        return scale["metric"] * np.eye(2)

    model = fl.Model(lambda x: scale["loss"] * (x @ x) / 2, metric)
    chosen = fl.MetricFlow(metric) if flow == "metric" else flow

    def system(start, t_end):
        run, rate = fl.integrate(model, chosen, start, t_end), scale["loss"]
        rate /= 1 if flow == "plain" else scale["metric"]
        assert run.y[-1] == pytest.approx(np.array(start) * math.exp(-rate * t_end), rel=1e-10)
        assert run.loss[0] == pytest.approx(scale["loss"] * np.dot(start, start) / 2)
        return system_of(run)

    first = system([1, 2], 1)
    assert system([3, 1], 2) is first
    for name in scale:
        scale[name] += 1
        assert system([1, 2], 1) is not first
