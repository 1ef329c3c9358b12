"""`fl.Network`, against closed forms and against backpropagation in NumPy."""

from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import softmax

import flowlab as fl

IRIS = Path(__file__).parents[2] / "data/samples/iris.csv"
RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(20, 2)).round(2), RNG.integers(3, size=20)
Y = (np.sin(X[:, 0]) * X[:, 1]).round(2)


def classifier(**options):
    return fl.Network([2, 2, 3], data=(X, LABELS), loss="cross_entropy", **options)


def jacobians(net, w):
    """Of each sample's outputs, by a complex step."""

    def outputs(z):
        h = X
        for k, (matrix, biases) in enumerate(net.layers(z)):
            h = (np.tanh(h) if k else h) @ matrix.T + biases
        return h

    return outputs(w), np.stack([outputs(w + 1e-30j * e).imag * 1e30 for e in np.eye(len(w))], axis=-1)


def gradient_and_fisher(net, w):
    logits, J = jacobians(net, w)
    p = softmax(logits, axis=1)
    F = p[:, :, None] * np.eye(3) - p[:, :, None] * p[:, None, :]
    gradient = np.einsum("sk,ski->i", p - np.eye(3)[LABELS], J)
    return gradient / len(X), np.einsum("ski,skl,slj->ij", J, F, J) / len(X)


def test_three_linear_layers_learn_one_mode_after_another():
    # With these four samples, L = ½|W − diag(3, 1.5, 0.5)|².
    x = np.vstack([2 * np.eye(3), np.zeros(3)])
    net = fl.Network([3] * 4, "linear", bias=False, data=(x, x * [3, 1.5, 0.5]))
    half = fl.Event(lambda t, w: w[0] ** 3 - 1.5, stop=False)
    run = fl.integrate(net, "plain", np.tile(1e-3 * np.eye(3).ravel(), 3), 1500, events=half, digits=20)
    with mpmath.workdps(40):
        places = [mpmath.mpf(10) ** -k for k in (3, 2, 1)] + [mpmath.cbrt(1.5)]
        expected = mpmath.quad(lambda a: 1 / (a**2 * (3 - a**3)), places)
        assert abs(run.exact.events[0].t / expected - 1) < 1e-20 and abs(expected - 333.136822976638) < 1e-12
    assert [net.loss(run.at(t)) for t in (100, 500, 1400)] == pytest.approx([5.75, 1.25, 0.125], rel=1e-5)


def test_the_logistic_loss_keeps_its_digits_to_the_end_of_time():
    net = fl.Network([1, 1], bias=False, data=([1, -1], ["yes", "no"]), loss="Cross-Entropy")
    exact = fl.integrate(net, "plain", [0], 1e100, digits=20).exact
    with mpmath.workdps(40):
        assert all(
            abs((w + mpmath.exp(w)) / (t + 1) - 1) < 1e-20 * max(w, 1)
            for t, (w,) in zip(exact.t, exact.y, strict=True)
        )
        assert abs(exact.loss[-1] * mpmath.mpf(10) ** 100 - 1) < 1e-17


@pytest.mark.parametrize("outputs", [1, 2])
def test_separable_data_leads_to_the_hard_margin(outputs):
    # The first two samples are the support vectors, and the hard-margin solution is (1, 1/2).
    x, labels = [[1, 0], [0, -2], [3, 1]], [1, 0, 1]
    net = fl.Network([2, outputs], bias=False, data=(x, labels), loss="cross_entropy")
    w = fl.integrate(net, "plain", np.zeros(2 * outputs), 1e100).at([1e60, 1e100])
    w = w if outputs == 1 else w[:, 2:] - w[:, :2]
    assert (w[1] - w[0]) / np.log(1e40) == pytest.approx([1, 0.5], rel=1e-9)


def test_the_natural_flow_of_a_linear_network_takes_its_product_to_the_target_as_an_exponential():
    target = np.array([[2, 0.5], [-1, 1]])
    net = fl.Network([2, 3, 2], "linear", bias=False, data=(X, (X @ target.T).round(6)))
    run = fl.integrate(net, "natural", net.random_start(seed=3), 3)
    misses = np.array([(second @ first - target) for (first, _), (second, _) in map(net.layers, run.y)])
    assert misses == pytest.approx(misses[0] * np.exp(-run.t)[:, None, None], abs=1e-9)
    assert "rank 4 of 12" in run.end.message


def velocity_in_numpy(net, name, w):
    gradient, G = gradient_and_fisher(net, w)
    if name == "absh":
        G = (
            np.array(
                [
                    gradient_and_fisher(net, w + e)[0] - gradient_and_fisher(net, w - e)[0]
                    for e in 1e-5 * np.eye(15)
                ]
            )
            / 2e-5
        )
    values, vectors = np.linalg.eigh(G)
    is_kept = abs(values) > {"natural": 1e-14, "pinv": 1e-9 * values.max(), "absh": 1e-8}[name]
    return -vectors[:, is_kept] @ (gradient @ vectors[:, is_kept] / abs(values[is_kept]))


@pytest.mark.parametrize("name", ["natural", "pinv", "absh"])
def test_each_flow_that_factors_a_matrix(name):
    net = classifier()
    start = net.random_start(1, seed=2)
    assert fl.velocity(net, name, start) == pytest.approx(velocity_in_numpy(net, name, start), rel=1e-5)
    peer = solve_ivp(lambda t, w: velocity_in_numpy(net, name, w), (0, 2e-5), start, rtol=1e-7, atol=1e-9)
    assert fl.integrate(net, name, start, 2e-5).y[-1] == pytest.approx(peer.y[:, -1], abs=1e-5)


def test_the_sensitivity_of_the_flow_of_least_norm_is_that_of_differences():
    net = fl.Network([2, 2, 1], "linear", data=(X, Y))
    start, step = net.random_start(seed=1), 1e-5 * np.sin(np.arange(9)).round(2)
    ahead, behind = (fl.integrate(net, "natural", start + x, 1, digits=14).y[-1] for x in (step, -step))
    assert fl.integrate(net, "natural", start, 1).sensitivity().y @ step == pytest.approx(
        (ahead - behind) / 2, abs=1e-13
    )


def test_a_sweep_a_chain_and_a_critical_point_agree_with_a_run():
    net = classifier(weight_decay=0.05)
    starts = net.random_start(count=3)
    run = fl.integrate(net, "plain", starts[1], 2)
    assert fl.sweep(net, "plain", starts, 2, workers=1).final()[1] == pytest.approx(run.y[-1], abs=1e-9)
    chain = fl.train(net, "sgd", starts[1], gain=1e-4, steps=20_000, batch=20)
    assert chain.end.weights == pytest.approx(run.y[-1], abs=1e-4)
    found = net.critical_point(run.extend(1e3))
    w = found.point.in_chart()
    assert found.index == 0 and abs(gradient_and_fisher(net, w)[0] + 0.05 * w).max() < 1e-15


def test_the_adaptive_rule_estimates_the_fisher_matrix_of_the_classes():
    net = classifier()
    start = net.random_start()
    chain = fl.train(net, "adaptive", start, gain=1e-12, steps=20_000, batch=20, rate=1e-3, damping=0.1)
    assert np.linalg.inv(chain.end.inverse) == pytest.approx(
        gradient_and_fisher(net, start)[1] + 0.1 * np.eye(15), abs=3e-3
    )


def test_iris_from_its_file():
    net = fl.Network([2, 3], data=IRIS, target="Species", inputs=["petal_length", 3], loss="cross_entropy")
    run, (x, labels) = fl.integrate(net, "plain", net.random_start(0.1), 1e4), net.data
    assert net.classes == ("setosa", "versicolor", "virginica") and x[0].tolist() == [1.4, 0.2]
    assert np.mean(net.predict(run.y[-1], x).argmax(axis=1) == labels) > 0.95


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fl.Network(3, data=(X, Y)), "expected a list"),
        (lambda: fl.Network([2, 0, 1], data=(X, Y)), r"layers\[1\] is 0"),
        (lambda: fl.Network([3, 1], data=(X, Y)), "the data has 2 inputs"),
        (lambda: fl.Network([2, 2], data=(X, Y)), "1 targets"),
        (lambda: fl.Network([2, 2], data=(X, LABELS), loss="cross_entropy"), "3 classes"),
        (lambda: fl.Network([2, 2], data=(X, Y), loss="cross_entropy"), "expected a label"),
        (lambda: fl.Network([2, 1], data=(X, [1] * 20), loss="cross_entropy"), "1 labels"),
        (lambda: fl.Network([2, 1], data=(X, ["a", None] * 10), loss="cross_entropy"), "row 1 .* is None"),
        (lambda: fl.Network([2, 100, 100, 1], data=(X, Y)), "at most 2,000"),
        (lambda: fl.Network([4, 1], data=IRIS), r"line 2, column 5 \('species'\) is 'setosa'"),
        (
            lambda: fl.integrate(net := fl.Network([2, 30, 1], data=(X, Y)), "absh", net.random_start(), 1),
            "at most 60",
        ),
        (
            lambda: fl.integrate(net := classifier(weight_decay=0.1), "natural", net.random_start(), 1),
            "infinite",
        ),
        (lambda: fl.integrate(classifier(), "natural", np.zeros(15), 1), "singular set"),
        (lambda: fl.integrate(net := classifier(), fl.Pinv(0), net.random_start(), 1), "rank 12 of 15"),
        (
            lambda: fl.integrate(net := classifier(activation="relu"), "natural", net.random_start(), 1),
            "kinks",
        ),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(fl.InputError, match=message):
        make()
