"""The charts of groups of units: their maps, their Jacobians, and what they refuse."""

import numpy as np
import pytest

import flowlab as fl

X = np.linspace(-1, 2, 6)
DEEP = fl.Network([1, 3, 2, 1], data=(X, np.sin(X)))
THREE = fl.Perceptron("pos", units=3)
MIXTURE = fl.Mixture([(1, 0)], components=3)
CHARTS = {
    "vector w": (fl.Perceptron([(1, [1, 2])], units=3), "cluster", (2, 0, 1)),
    "fixed outputs": (fl.Perceptron("in", fixed_outputs=[1, 2, 3]), "cluster", (0, 1, 2)),
    "first layer": (DEEP, "cluster", (0, 2, 1)),
    "second layer": (DEEP, "cluster", [3, 4]),
    "components": (MIXTURE, "cluster", (0, 1)),
    "all components": (MIXTURE, "cluster", np.arange(3)),
    "moments": (THREE, "blowdown", (0, 1, 2)),
    "moments of some": (THREE, "blowdown", (0, 2)),
    "moments of components": (MIXTURE, "blowdown", (1, 2)),
}


@pytest.mark.parametrize("name", CHARTS)
def test_the_maps_are_inverse_and_have_their_jacobians(name):
    model, kind, group = CHARTS[name]
    chart = getattr(model, f"{kind}_chart")(group)
    weights = np.linspace(0.1, 0.4, len(model.coordinates)) ** 1.5
    y = model.point("weights", weights).in_chart(chart)
    assert model.point(chart, y).in_chart("weights") == pytest.approx(weights, rel=1e-9)
    assert np.array(chart.to_weights(y), float) == pytest.approx(weights, rel=1e-9)

    def forward(x):
        return np.array(chart.from_weights(x), complex)

    inverse = np.array([forward(weights + 1e-30j * e).imag * 1e30 for e in np.eye(len(y))]).T
    assert inverse @ model.jacobian(weights, chart) == pytest.approx(np.eye(len(y)), abs=1e-7)
    if kind == "cluster":
        assert np.array(chart.inverse_jacobian(y), float) == pytest.approx(inverse, abs=1e-12)


def test_a_cluster_has_the_weighted_mean_and_the_differences():
    point = THREE.point("weights", ["1", "1.00000000000000000003", "0.99999999999999999999", 1, 2, 5])
    chart = THREE.cluster_chart((0, 1, 2))
    assert chart.coordinates == ("mean_w1", "w2-w1", "w3-w1", "sum_v1", "v2-v1", "v3-v1")
    assert point.in_chart(chart) == pytest.approx([1, 3e-20, -1e-20, 8, 1, 4], rel=1e-15, abs=0)
    assert point.in_chart("Cluster_0_1_2").tolist() == point.in_chart(chart).tolist()


def test_a_pair_has_the_charts_of_the_chapter():
    pair = fl.Perceptron("pos")
    assert THREE.cluster_chart((0, 2)) == THREE.overlap_chart((0, 2))
    assert pair.blowdown_chart((0, 1)).coordinates == ("delta", "gamma", "s", "r")


def test_the_fisher_matrix_is_regular_in_the_moments():
    chart = THREE.blowdown_chart((0, 1, 2))
    near, nearer = (
        THREE.spectrum(THREE.near_cluster(u * np.array([-1, 0.2, 1]), [0.5, 0.7, -0.2]), chart=chart)
        for u in (1e-6, 1e-12)
    )
    assert near == pytest.approx(nearer, rel=1e-4, abs=0)


def test_near_cluster_lies_about_the_plateau():
    plateau = THREE.plateau()
    w, v = THREE.near_cluster([-1e-3, 0, 2e-3], ["0.3", "0.45", "0.25"]).in_chart().reshape(2, 3)
    assert w - plateau.s == pytest.approx([-1e-3, 0, 2e-3], abs=1e-15)
    assert v == pytest.approx(plateau.r * np.array([0.3, 0.45, 0.25]))
    start = fl.Mixture(data=[1, 2, 6]).near_cluster([-0.5, 0.5])
    assert start.in_chart().tolist() == [2.5, 3.5, 0.5]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: THREE.cluster_chart(()), "two or more"),
        (lambda: THREE.cluster_chart(1), "two or more"),
        (lambda: THREE.cluster_chart((0, 3)), "names the unit 3"),
        (lambda: THREE.blowdown_chart((0, -1)), "names the unit -1"),
        (lambda: THREE.cluster_chart((0, 1.5)), "names the unit 1.5"),
        (lambda: THREE.cluster_chart((0, 1, 0)), "repeats the unit 0"),
        (lambda: DEEP.cluster_chart((2, 3)), "mixes layers.*0 to 2, 3 to 4"),
        (lambda: DEEP.blowdown_chart((0, 1)), "one input weight"),
        (lambda: fl.Perceptron("in", units=7).blowdown_chart(range(7)), "at most 6"),
        (lambda: fl.Model(lambda w: w @ w).cluster_chart((0, 1)), "no hidden units"),
        (
            lambda: MIXTURE.gradient(
                [0, 1, 2, 0.2, 0.3], fl.Perceptron("in", fixed_outputs=[1] * 5).cluster_chart((0, 1, 2))
            ),
            "another model's",
        ),
        (lambda: THREE.near_cluster([0, 1]), "each of the 3 units"),
        (lambda: THREE.near_cluster([0, 1, 2], [1, 1, 1]), "add up to 3"),
    ],
)
def test_bad_groups(call, message):
    with pytest.raises(fl.InputError, match=message):
        call()
