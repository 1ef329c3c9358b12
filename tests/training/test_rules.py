"""The compiled rules against plain NumPy on the same examples, and against the flows."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy.special import erf

import flowlab as fl
from flowlab.networks.perceptron.erf.activation import activation, taylor_table

VECTOR = [(2, [1, 0]), (-1, [0, 0.5])]
MODELS = {
    "scalar": (fl.Perceptron("pos"), [0.5, 2.5, 6, 4]),
    "three units": (fl.Perceptron(VECTOR, units=3), [0.9, 0.1, -0.3, 0.8, 0.5, -0.7, 1, -0.6, 0.4]),
    "committee": (fl.Perceptron(VECTOR, fixed_outputs=[1, -2]), [0.9, 0.1, -0.3, 0.8]),
}


def examples(seed, chain, steps, width):
    stream = np.random.SFC64(np.random.SeedSequence(seed, spawn_key=[chain]))
    return np.random.Generator(stream).standard_normal((steps, width))


def output_and_gradient(model, weights, x):
    """At each row of x."""
    count = model.units * model.inputs
    w, v = weights[:count].reshape(model.units, -1), np.array(model.fixed_outputs or weights[count:])
    a = x @ w.T
    by_w = (v * np.sqrt(2 / np.pi) * np.exp(-a * a / 2))[:, :, None] * x[:, None]
    hidden = erf(a / np.sqrt(2))
    return hidden @ v, np.hstack([by_w.reshape(len(x), -1), hidden])[:, : len(weights)]


def target(model, x):
    return sum(v * erf(x @ np.atleast_1d(w) / np.sqrt(2)) for v, w in model.teacher)


def grid(inputs):
    x = np.array(list(itertools.product(np.linspace(-9, 9, 401 if inputs == 1 else 109), repeat=inputs)))
    mass = np.exp(-np.sum(x * x, axis=1) / 2)
    return x, mass / mass.sum()


def by_hand(model, rule, start, gain, steps, noise=0, damping=0, rate=0.01, first_order=False):
    weights, size = np.array(start, float), len(start)
    average, (nodes, mass), path = np.eye(size), grid(model.inputs), [np.array(start, float)]
    eta = getattr(gain, "start", None)
    for step, example in enumerate(examples(5, 0, steps, model.inputs + bool(noise)), 1):
        x = example[None, : model.inputs]
        (f,), (g,) = output_and_gradient(model, weights, x)
        error, direction = f - target(model, x)[0] - noise * example[-1], g
        if rule == "natural":
            slopes = output_and_gradient(model, weights, nodes)[1]
            direction = np.linalg.solve((slopes.T * mass) @ slopes + damping * np.eye(size), g)
        if rule == "adaptive":
            direction = np.linalg.solve(average, g)
            truncated = (1 + rate) * np.linalg.inv(average) - rate * np.outer(direction, direction)
            average = (
                np.linalg.inv(truncated) if first_order else (1 - rate) * average + rate * np.outer(g, g)
            )
            average[(step - 1) % size, (step - 1) % size] += rate * damping * size
        weights = weights - (eta or gain(step)) * error * direction
        if eta:
            eta *= np.exp(gain.alpha * (gain.beta * error**2 / 2 - eta))
        path.append(weights)
    return np.array(path), np.linalg.inv(average)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("rule", "options"),
    [
        ("sgd", {}),
        ("sgd", {"noise": 0.3}),
        ("sgd", {"gain": fl.AdaptiveGain(0.02, alpha=2, beta=0.01), "noise": 0.1}),
        ("natural", {"damping": 0.05, "noise": 0.1}),
        ("natural", {"gain": lambda step: 1e-6}),
        ("adaptive", {"rate": 0.02}),
        ("adaptive", {"rate": 0.02, "damping": 0.1}),
        ("adaptive", {"rate": 0.002, "first_order": True}),
    ],
)
def test_every_step_agrees_with_numpy(name, rule, options):
    model, start = MODELS[name]
    options = {"gain": lambda step: 1 / (50 + step), "steps": 60} | options
    run = fl.train(model, rule, start, seed=5, **options)
    path, inverse = by_hand(model, rule, start, **options)
    np.testing.assert_allclose(run.in_chart("weights"), path, rtol=0, atol=1e-8 * abs(path - path[0]).max())
    if rule == "adaptive":
        np.testing.assert_allclose(run.end.inverse, inverse, atol=1e-10)


def test_blocks_join_without_a_seam():
    model, start = MODELS["scalar"]
    options = {"gain": lambda step: 1 / (100 + step), "steps": 3500, "noise": 0.1, "damping": 0.1}
    run = fl.train(model, "adaptive", start, seed=5, rows=7, events=fl.loss_below(0), **options)
    np.testing.assert_allclose(run.in_chart(), by_hand(model, "adaptive", start, **options)[0][::500])
    np.testing.assert_allclose(run.t[1:], np.cumsum(1 / (101 + np.arange(3500)))[499::500], rtol=1e-14)


def test_the_activation_is_right_to_rounding():
    for a in [0, 1e-300, 9, 40, np.inf, *np.random.default_rng(0).uniform(-10, 10, 500)]:
        value, slope = activation(taylor_table(), a)
        assert value == pytest.approx(float(mpmath.erf(a / mpmath.sqrt(2))), rel=1e-15, abs=0)
        assert slope == pytest.approx(float(2 * mpmath.npdf(a)), rel=0, abs=1e-15)


@pytest.mark.parametrize(
    ("rule", "flow"), [("sgd", "plain"), ("natural", fl.Natural(0.1)), ("adaptive", fl.Natural(0.1))]
)
def test_the_mean_of_chains_follows_the_flow(rule, flow):
    model, start = MODELS["scalar"]
    options = {"damping": 0.1} if rule != "sgd" else {}
    if rule == "adaptive":
        # Its estimate lags by the time gain/rate, which must be short.
        options |= {"inverse": np.linalg.inv(model.fisher(start) + 0.1 * np.eye(4)), "rate": 2e-3}
    run = fl.train(model, rule, start, gain=2e-6, steps=250_000, chains=4, rows=1, **options)
    expected = fl.integrate(model, flow, start, t_end=0.5, rtol=1e-8).y[-1]
    distance = np.linalg.norm(expected - start)
    assert np.linalg.norm(run.end.weights.mean(axis=0) - expected) < 0.02 * distance


@pytest.mark.parametrize("units", [2, 50])
def test_the_loss_agrees_with_quadrature(units):
    model = fl.Perceptron(VECTOR, units=units)
    start = np.random.default_rng(0).uniform(-0.7, 0.7, 3 * units)
    run, (x, mass) = fl.train(model, "sgd", start, gain=0.01, steps=50, rows=5), grid(2)
    errors = [output_and_gradient(model, weights, x)[0] - target(model, x) for weights in run.in_chart()]
    np.testing.assert_allclose(run.loss, np.square(errors) @ mass / 2, rtol=1e-9)


def test_a_small_loss_does_not_cancel():
    model = fl.Perceptron("in", units=1)
    run = fl.train(model, "natural", [1.1, 0.9], gain=0.02, steps=1000)
    assert 0 < run.loss[-1] < 1e-16
    assert run.loss[-1] == pytest.approx(model.loss(run.end.weights), rel=1e-5, abs=0)


def test_the_natural_rule_reaches_the_cramer_rao_bound():
    # With the gain 1/t, each of the 2 weights adds σ²/2t to the loss.
    model = fl.Perceptron("in", units=1)
    run = fl.train(model, "natural", [1, 1], gain=lambda k: 1 / (k + 30), steps=3000, noise=0.05, chains=400)
    assert np.mean(run.end.loss) * 3030 / 0.05**2 == pytest.approx(1, abs=4 / np.sqrt(400))
