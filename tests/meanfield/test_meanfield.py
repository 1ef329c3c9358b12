import math
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erf

from flowlab import FlowWarning, InputError
from flowlab.meanfield import Activation, Architecture, Network, measure, predict
from flowlab.meanfield.activations import averages_of

VARIANCES = {"erf": (3, 0.64), "relu": (2, 0.1), "linear": (1, 0.1), "tanh": (3, 0.64)}
EQUAL, WIDE, UNEQUAL = (200, 200, 200, 1), (800, 800, 800, 1), (200, 400, 600, 300, 4)


def architecture(name, widths=EQUAL, **changes):
    settings = dict(zip(("weight_variance", "bias_variance"), VARIANCES[name], strict=True))
    return Architecture(widths, **{"activation": name, **settings, **changes})


@pytest.mark.parametrize(
    ("name", "widths", "kappas"),
    [
        ("erf", EQUAL, (1.2393211276, 0.125712242293)),
        ("erf", UNEQUAL, (0.975449480924, 0.137489633013)),
        ("relu", EQUAL, (1.575, 0.401494217255)),
        ("relu", UNEQUAL, (1.3, 0.416233930908)),
        ("linear", EQUAL, (1.65, 0.15)),
        ("linear", UNEQUAL, (1.4, 0.2)),
    ],
)
def test_constants(name, widths, kappas):
    theory = predict(architecture(name, widths), 100)
    assert (theory.kappa1, theory.kappa2) == pytest.approx(kappas, rel=1e-11, abs=0)


def test_layer_by_layer():
    theory = predict(architecture("erf"), 100)
    assert theory.forward_variance == pytest.approx([1, 0.6838807, 0.63882892], abs=5e-9)
    assert theory.forward_covariance == pytest.approx([0, 0.09881091, 0.18957458], abs=5e-9)
    assert theory.backward_variance == pytest.approx([1.07828369, 1.11354164, 1], abs=5e-9)
    assert theory.backward_covariance == pytest.approx([0.29227224, 0.6259421, 1], abs=5e-9)


@pytest.mark.parametrize(
    ("shape", "samples", "four_digits"),
    [
        (architecture("erf"), 100, (0.006197, 0.06201, 54.74, 7.436, 4.376)),
        (architecture("erf", UNEQUAL), 50, (0.009754, 0.4694, 192.8, 41.48, 22.14)),
        (architecture("erf", WIDE), 100, (0.001549, 0.06201, 219, 7.436, 4.376)),
        (architecture("relu", WIDE), 100, (0.001969, 0.3688, 661.2, 6.3, 18.5)),
        (architecture("linear", WIDE), 100, (0.002063, 0.099, 264, 3.3, 9.5)),
        (architecture("erf", WIDE, bias_variance=0), 100, (0.001742, 0.03885, 22.3, 8.362, 3.632)),
        (architecture("relu"), 100, (0.007875, 0.3688, 165.3, 6.3, 18.5)),
        (architecture("relu", UNEQUAL), 50, (0.013, 2.545, 542.4, 34.4, 133.6)),
        (architecture("linear"), 100, (0.00825, 0.099, 66, 3.3, 9.5)),
        (architecture("linear", UNEQUAL), 50, (0.014, 0.98, 280, 18.4, 69.6)),
        (architecture("erf", bias_variance=0), 100, (0.006968, 0.03885, 5.575, 8.362, 3.632)),
        (architecture("relu", bias_variance=0), 100, (0.0075, 0.2777, 141.8, 6, 18)),
    ],
)
def test_statistics(shape, samples, four_digits):
    theory = predict(shape, samples)
    values = (
        theory.mean,
        theory.second_moment,
        theory.largest,
        theory.fisher_rao_diagonal,
        theory.fisher_rao,
    )
    assert tuple(float(f"{value:.4g}") for value in values) == four_digits


@pytest.mark.parametrize(
    ("name", "rates"), [("erf", (0.0338, 0.0642)), ("relu", (0.0118, 0.0224)), ("linear", (0.0278, 0.0528))]
)
def test_critical_rates(name, rates):
    theory = predict(architecture(name), 50)
    assert (theory.learning_rate(), theory.learning_rate(0.9)) == pytest.approx(rates, abs=5e-5)


def test_count_bound_and_wide_output():
    theory = predict(architecture("erf", WIDE), 100)
    assert (int(theory.count_bound(30)), theory.count_bound(1)) == (66, 100)
    theory = predict(architecture("erf", (200,) * 4), 5, wide_output=True)
    assert (round(theory.mean, 3), round(theory.second_moment), round(theory.largest)) == (0.826, 85, 139)


@pytest.mark.parametrize("name", ["erf", "relu", "linear"])
@pytest.mark.parametrize(("q", "c"), [(1.7, 0.6), (1.7, -1.7), (0.01, 0), (30, 29.99)])
def test_closed_forms_agree_with_quadrature(name, q, c):
    closed = averages_of(name)
    numeric = averages_of(Activation(closed.function, closed.derivative))
    assert numeric.value_product(q, c) == pytest.approx(closed.value_product(q, c), rel=1e-10, abs=1e-14)
    assert numeric.slope_product(q, c) == pytest.approx(closed.slope_product(q, c), rel=1e-10, abs=1e-14)
    assert numeric.stretch_products(q) == pytest.approx(closed.stretch_products(q), rel=1e-10)


def test_kinks_are_honoured_and_missed_ones_warn():
    hard_tanh = (lambda a: np.clip(a, -1, 1), lambda a: 1.0 * (abs(a) < 1))
    inside = erf(1 / 2)  # P(|a| < 1) at variance 2
    assert averages_of(Activation(*hard_tanh, kinks=(1, -1))).slope_product(2, 0) == pytest.approx(
        inside**2, rel=1e-11
    )
    with pytest.warns(FlowWarning, match="kinks"):
        averages_of(Activation(*hard_tanh)).slope_product(2, 2)


def jacobian_by_differences(network, inputs, step=1e-5):
    columns = []
    for layer in network.layers:
        for index in np.ndindex(layer.shape):
            centre, values = layer[index], []
            for layer[index] in (centre + step, centre - step, centre):
                values.append(network(inputs).ravel())
            columns.append((values[0] - values[1]) / (2 * step))
    return np.transpose(columns)


@pytest.fixture(params=VARIANCES)
def small(request):
    network = Network.sample(architecture(request.param, (4, 5, 3, 2)), seed=1)
    inputs = np.random.default_rng(2).standard_normal((6, 4))
    return network, inputs, jacobian_by_differences(network, inputs)


def flatten(layers):
    return np.concatenate([layer.ravel() for layer in layers])


def test_dual_gram_matrix_agrees_with_the_explicit_fisher_matrix(small):
    network, inputs, jacobian = small
    fisher = jacobian.T @ jacobian / len(inputs)
    spectrum = np.linalg.eigvalsh(fisher)
    is_weight = [np.vstack([np.ones_like(layer[:-1]), 0 * layer[-1]]) for layer in network.layers]
    weights = flatten(network.layers) * flatten(is_weight)
    variances = network.architecture.weight_variance * flatten([mask / (len(mask) - 1) for mask in is_weight])

    measured = measure(network, inputs)
    assert measured.eigenvalues == pytest.approx(spectrum[-12:], abs=1e-8 * spectrum[-1])
    assert (measured.mean, measured.second_moment) == pytest.approx((spectrum.mean(), np.mean(spectrum**2)))
    assert measured.fisher_rao == pytest.approx(weights @ fisher @ weights)
    assert measured.fisher_rao_diagonal == pytest.approx(variances @ fisher.diagonal())
    assert measured.count(0.1) == np.sum(spectrum >= 0.1)


def test_a_training_step_follows_the_gradient(small):
    network, inputs, jacobian = small
    trained, losses = network.train(inputs, np.zeros((6, 2)), rate=0.01, steps=1)
    gradient = jacobian.T @ network(inputs).ravel() / 6
    assert flatten(trained.layers) - flatten(network.layers) == pytest.approx(-0.01 * gradient, abs=1e-9)
    assert losses == pytest.approx([np.sum(net(inputs) ** 2) / 12 for net in (network, trained)])


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_training_turns_unstable_at_the_networks_own_critical_rate(momentum):
    network = Network.sample(architecture("erf", (40, 40, 40, 1)), seed=3)
    inputs = np.random.default_rng(4).standard_normal((10, 40))
    rate, targets = measure(network, inputs).learning_rate(momentum), network(inputs) + 1e-9
    below, above = (
        network.train(inputs, targets, rate=factor * rate, steps=200, momentum=momentum)[1]
        for factor in (0.98, 1.02)
    )
    assert below[-1] < 1e-4 * below[0] and above[-1] > 1e4 * above[0]


def test_what_users_type():
    typed = Architecture(np.array(EQUAL), "ReLU", weight_variance="2", bias_variance="1E-1")
    assert typed == architecture("relu")


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs" / "meanfield.md").read_text(encoding="utf-8")
    names = {}
    for block in manual.split("```python\n")[1:]:
        exec(block.split("```")[0], names)
    assert names["sample"].largest == pytest.approx(names["theory"].largest, rel=0.3)


def test_diverging_training_stops():
    network = Network.sample(architecture("relu", (8,) * 6), seed=0)
    _, losses = network.train(np.eye(8), np.eye(8), rate=1e3, steps=1000)
    assert max(losses[:-1]) <= 1e100 and not losses[-1] <= 1e100


@pytest.mark.parametrize("name", VARIANCES)
def test_real_layers_follow_the_recurrences(name):
    shape = architecture(name, (100, 200, 150, 2))
    theory, networks = predict(shape, 10), [measure(shape, 10, seed=seed) for seed in range(60)]
    for variable in ("forward_variance", "forward_covariance", "backward_variance", "backward_covariance"):
        values = np.array([getattr(network, variable) for network in networks])
        allowed = 4 * values.std(axis=0) / math.sqrt(len(values)) + 1 / min(shape.widths[:-1])
        assert np.all(abs(values.mean(axis=0) - getattr(theory, variable)) < allowed)


def test_width_2000_with_100_samples_fits_in_a_gibibyte():
    tracemalloc.start()
    try:
        measure(architecture("erf", (2000, 2000, 2000, 1)), 100)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: architecture("erf", (5, 1)), r"\(5, 1\); expected"),
        (lambda: architecture("erf", 5), "widths is 5"),
        (lambda: architecture("erf", (5, 2.5, 1)), "2.5; expected an integer"),
        (lambda: architecture("erf", activation="gelu"), "'gelu'; expected erf, relu"),
        (lambda: architecture("erf", weight_variance=0), "weight_variance is 0"),
        (lambda: architecture("erf", bias_variance=math.nan), "bias_variance is nan"),
        (lambda: Activation(math.tanh, np.cos), "function is .* array"),
        (lambda: Activation(np.sin, np.sin), "expected the slope"),
        (lambda: measure(architecture("erf", (10**6,) * 3), 1), "would take 1,000,000,000,000 numbers"),
        (lambda: measure(architecture("erf", (10**6, 10**6, 1)), 1), "parameters would take"),
        (lambda: predict(architecture("erf"), 0), "samples is 0"),
        (lambda: predict("erf", 5), "expected an Architecture"),
        (lambda: predict(architecture("linear", (5,) * 200, weight_variance=10), 5), "layer 14"),
        (lambda: predict(architecture("erf"), 5).learning_rate(1), r"momentum is 1; .* \[0, 1\)"),
        (lambda: predict(architecture("erf"), 5).count_bound(0), "threshold is 0"),
        (lambda: measure(architecture("erf"), np.ones((3, 7))), r"\(3, 7\); expected \(any, 200\)"),
        (lambda: measure(architecture("erf"), 3, seed=-1), "seed is -1"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
