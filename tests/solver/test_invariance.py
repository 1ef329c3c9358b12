"""A start that lies exactly on an invariant subspace stays on it, however unstable that is."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import flowlab as fl

ACCURACIES = [{}, {"digits": 20}, {"digits": 40}, {"rtol": 1e-6}]
INPUTS = np.linspace(-2, 2, 7)


def two_units(w):
    outputs = w[2] * np.tanh(w[0] * INPUTS) + w[3] * np.tanh(w[1] * INPUTS)
    return np.sum((outputs - np.tanh(3 * INPUTS) - 2 * np.tanh(INPUTS / 4)) ** 2)


@pytest.mark.parametrize("accuracy", ACCURACIES)
def test_a_zero(accuracy):
    run = fl.solve(lambda t, y: [1 - y[0], y[0] * y[1]], (0, 1e12), [0.5, 0], **accuracy)
    assert run.y[-1] == pytest.approx([1, 0], abs=1e-6) and not run.y[:, 1].any() and len(run.t) < 200


@pytest.mark.parametrize("accuracy", ACCURACIES)
@pytest.mark.parametrize(
    "rate", [lambda x: 30 * x - 3, lambda x: np.sqrt(40 * x) - 2, lambda x: np.log(10 * x)]
)
def test_a_constant_that_floats_cannot_hold(accuracy, rate):
    run = fl.solve(lambda t, y: [1 - y[0], y[0] * rate(y[1])], (0, 1e6), [0.5, 0.1], **accuracy)
    assert run.y[:, 1] == pytest.approx(0.1, rel=1e-15) and len(run.t) < 200


def test_a_constant_of_a_function_that_cannot_be_traced():
    run = fl.solve(lambda t, y: [1 - float(y[0]), y[1] * (y[1] - 1)], (0, 1e4), [0.5, 1])
    assert run.y[-1] == pytest.approx([1, 1], rel=1e-10)


@pytest.mark.parametrize("accuracy", ACCURACIES[::3])
@pytest.mark.parametrize("sign", [1, -1])
def test_units_that_are_equal_or_opposite(accuracy, sign):
    start = [0.3, sign * 0.3, 0.7, sign * 0.7]
    run = fl.integrate(fl.Model(loss=two_units), "plain", start, 1e6, **accuracy)
    assert np.array_equal(run.y[:, ::2], sign * run.y[:, 1::2]) and run.end.reason == "reached"
    apart = fl.integrate(fl.Model(loss=two_units), "plain", np.add(start, [1e-9, 0, 0, 0]), 1e6, **accuracy)
    assert apart.loss[-1] < run.loss[-1] / 100


def test_the_stable_manifold_of_a_saddle():
    run = fl.integrate(fl.Model(loss=lambda w: (w[0] * w[1] - 1) ** 2 / 2), "plain", [0.7, -0.7], 1e4)
    assert run.y[-1] == pytest.approx([0, 0], abs=1e-10)


def test_variables_that_leave_zero_together():
    run = fl.solve(lambda t, y: 1 - y + 3 * (y - y[::-1]), (0, 1e3), [0, 0])
    assert run.y[-1] == pytest.approx([1, 1], rel=1e-10)


def test_it_holds_across_a_branch_only_while_it_is_invariant():
    def f(t, y, push):
        return [y[0] - 1 + (push if t > 100 else 0), -y[1] if t < 50 else y[1] / 100]

    assert fl.solve(f, (0, 1e3), [1, 1], args=(0,)).y[-1, 0] == 1
    assert fl.solve(f, (0, 146), [1, 1], args=(1e-20,)).y[-1, 0] == pytest.approx(
        1 + 1e-20 * math.exp(46), rel=1e-10
    )


def test_a_term_that_rounding_loses_breaks_it():
    run = fl.solve(lambda t, y: y + 1e-30 - 1, (0, 69), [1])
    assert run.y[-1, 0] == pytest.approx(1 + 1e-30 * math.exp(69), rel=1e-10)
    run = fl.solve(lambda t, y: [y[0] - y[1] + 1e-30, y[1] - y[0]], (0, 35), [1, 1])
    assert run.y[-1, 0] - run.y[-1, 1] == pytest.approx(1e-30 * math.exp(70) / 2, rel=1e-9)


def test_in_scipys_method_and_with_many_unknowns():
    start = np.where(np.arange(200) % 2, 0.1, 0.6)
    result = solve_ivp(lambda t, y: (10 * y - 1) * (1 - y), (0, 1e9), start, fl.Radau)
    assert result.y[:, -1] == pytest.approx(np.where(start > 0.5, 1, 0.1), rel=1e-5) and len(result.t) < 100


def test_the_derivative_across_it_still_grows():
    run = fl.solve(lambda t, y: [1 - y[0], y[0] * y[1]], (0, 20), [1, 0])
    assert run.sensitivity().y[1, 1] == pytest.approx(math.exp(20), rel=1e-9)


def test_equal_variables_of_a_function_that_cannot_be_traced():
    run = fl.solve(lambda t, y: [1 - float(y[1]), 1 - float(y[0])], (0, 100), [2, 2])
    assert run.at(20) == pytest.approx(1 + math.exp(-20), rel=1e-10) and np.array_equal(*run.y.T)
    parted = fl.solve(lambda t, y: [-float(y[0]), -float(y[1]) * (1 + (t > 1))], (0, 2), [1, 1], breaks=[1])
    assert parted.y[-1] == pytest.approx(np.exp([-2, -3]), rel=1e-10)
