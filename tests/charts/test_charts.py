import gmpy2
import numpy as np
import pytest
from gmpy2 import mpfr

import flowlab as fl
from flowlab.models import atlas
from flowlab.numbers.multiprecision import precision
from flowlab.tracing.eager import Eager
from flowlab_charts import Blowdown, Edge, Moments, Nodes, Overlap, Shape, Step
from flowlab_charts.chart import Weights

ANALYTIC = [
    Overlap(),
    Blowdown(),
    Overlap(Shape(4, 2), (3, 1)),
    Overlap(Shape(3, 2, (gmpy2.mpq(1), gmpy2.mpq(3), gmpy2.mpq(2))), (0, 2)),
]


def in_mpfr(function, y):
    result = np.array(function(np.array([Eager(x) for x in y])), dtype=object)
    return np.vectorize(lambda x: Eager(y[0]).like(x).value, otypes=[object])(result)


def random_point(chart, seed):
    weights = np.array([mpfr(x) for x in np.random.default_rng(seed).normal(size=len(chart.coordinates))])
    return weights, *atlas.enter(Weights(tuple(chart.coordinates)), chart, weights)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("chart", [*ANALYTIC, Moments(), Nodes(), Step(), Edge()])
def test_round_trip_at_50_digits(chart, seed):
    with precision(220):
        weights, branch, y = random_point(chart, seed)
        assert atlas.contains(branch, y)
        assert max(abs(in_mpfr(branch.to_weights, y) - weights)) < 1e-50


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("chart", ANALYTIC)
def test_both_jacobians_at_50_digits(chart, seed):
    with precision(400):
        _, branch, y = random_point(chart, seed)
        h, identity = mpfr("1e-40"), np.eye(len(y), dtype=int)
        differences = [
            (in_mpfr(branch.to_weights, y + h * e) - in_mpfr(branch.to_weights, y - h * e)) / (2 * h)
            for e in identity.astype(object)
        ]
        forward, backward = in_mpfr(branch.jacobian, y), in_mpfr(branch.inverse_jacobian, y)
        assert np.max(abs(forward - np.column_stack(differences))) < 1e-50
        assert np.max(abs(backward @ forward - identity)) < 1e-50


def test_known_coordinates():
    point = fl.Perceptron("pos").point("weights", [1, 3, 3, 1])
    assert point.in_chart("overlap").tolist() == [2, 0.5, 1.5, 4]
    assert point.in_chart("blowdown").tolist() == [3, 3, 1.5, 4]
    p, a = np.array([0.5, 0.9]), np.array([3 / np.sqrt(2), 3 / np.sqrt(10)])
    centre = np.average(p, weights=a)
    second, third = (np.average((p - centre) ** k, weights=a) for k in (2, 3))
    assert point.in_chart("moments") == pytest.approx([second, third / second, centre, a.sum()])
    assert point.in_chart("step")[1] == pytest.approx(np.log((1 - 0.81) / second**4))


def test_a_lone_point_takes_the_stated_branch():
    model = fl.Perceptron("pos")
    swapped = model.point("weights", [3, -1, 1, -3])
    assert model.point("moments", swapped.in_chart("moments")).in_chart("weights") == pytest.approx(
        [1, 3, 3, 1]
    )
    assert model.point("blowdown", [3, -3, 1.5, 4]).in_chart("overlap")[0] == 2


@pytest.mark.parametrize("y", [[0, 1, 1, 1], [-1, 0.5, 1, 1], [1, 1, 1, 0]])
def test_the_blowdown_has_no_inverse_in_the_cusp(y):
    with pytest.raises(fl.InputError, match="outside"):
        fl.Perceptron("pos").point("blowdown", y)
