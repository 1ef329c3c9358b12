"""The trusted part, given what it should accept and what it should not."""

import numpy as np
import pytest
from flint import arb, arb_poly, fmpq

import flowlab as fl
from flowlab.flows.problems.formulation import formulate
from flowlab.networks.perceptron.erf.confluent_field import confluent_field
from flowlab.networks.perceptron.erf.natural_fields import at_real_nodes
from flowlab.proofs import proving
from flowlab.proofs.enclosures.definiteness import as_models, is_positive_definite
from flowlab.proofs.enclosures.enclosure import Enclosure
from flowlab.proofs.enclosures.taylor_models import TaylorModel, Unproved, working
from flowlab.proofs.enclosures.tubes import Curve
from flowlab.results.readout import record_of
from flowlab_charts import Moments

NAMES = ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "atan", "erf", "erfc", "inverse"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("length", [1, 2, 5, 30])
def test_a_model_contains_its_function_however_short_it_is(name, length):
    rng = np.random.default_rng(length)
    with working(200, length):
        for radius in (0, 1e-3) * 10:
            p = arb_poly([rng.uniform(1, 2), *rng.uniform(-0.1, 0.1, 4)])
            model = getattr(TaylorModel(p + arb(0, radius)), name)()
            for tau in (-1, 1, *rng.uniform(-1, 1, 3)):
                x = p(arb(tau)) + radius * rng.choice([-0.999, 0.999]).item()
                assert model.at(arb(tau)).contains(1 / x if name == "inverse" else getattr(x, name)())
            assert length < 30 or radius or model.at(arb(1)).rad() < 1e-6


@pytest.mark.parametrize("name", ["sqrt", "log", "inverse"])
def test_a_singularity_within_the_interval_is_refused(name):
    with working(200, 30), pytest.raises(Unproved):
        getattr(TaylorModel(arb_poly([0.99, 1])), name)()


@pytest.mark.parametrize(("margin", "expected"), [(1e-2, True), (-1e-9, False)])
def test_a_matrix_is_definite_only_if_it_is_so_throughout(margin, expected):
    with working(200, 20):
        tau = TaylorModel(arb_poly([0, 1]))
        matrix = as_models(np.array([[arb(1), tau], [tau, arb(1) + margin]], dtype=object))
        assert is_positive_definite(matrix, 6) == expected


def statement_of(run):
    return proving.statement_of(formulate(record_of(run).problem))


@pytest.mark.parametrize("coefficients", [[1, 0.1], [1.1, 0.11, 0.005], [5, -1], [1]])
def test_a_wrong_curve_gets_a_tube_that_still_holds_the_solution(coefficients):
    statement = statement_of(fl.solve(lambda t, y: y, (0, 0.2), [1]))
    with working(200, 10):
        enclosure, shape = Enclosure(statement, None, 100), np.empty((1, 1), dtype=object)
        shape[0, 0] = arb_poly([1])
        step = enclosure.step(None, Curve(fmpq(0), fmpq(1, 5), (arb_poly(coefficients),)))
        step.linearise(100, np.array([arb(1e-3)]))
        with pytest.raises(Unproved):
            step.verify(shape)
        step.linearise(100, np.array([arb(100)]))
        step.verify(shape)
        enclosure.accept()
        with pytest.raises(Unproved):
            enclosure.accept()
        for t in map(arb, (0, 0.1, 0.19)):
            assert enclosure.states(t)[0][1][0].contains(t.exp())


@pytest.mark.parametrize("D", [1e-6, 1e-4])
def test_short_series_with_their_remainders_contain_the_closed_form(D):
    model = fl.Perceptron("pos")
    statement = statement_of(fl.integrate(model, "natural", model.near_overlap(0.1, 0.3), 1e-6))
    layout = statement.layout(Moments())
    with working(600):
        y = [*map(arb, (D, 1e-3, 0.7, 8))]
        closed = statement.formula(at_real_nodes(layout))
        for program in (confluent_field(layout, 24), at_real_nodes(layout, False)):
            short = statement.formula(program, bits=104)
            assert all(map(arb.contains, short(arb(0), y), closed(arb(0), y)))
            found, true = (own.derivatives(arb(0), y)[:, 1:].ravel() for own in (short, closed))
            assert all(map(arb.overlaps, found, true))
            assert 0 < max(x.rad() for x in short(arb(0), y)) < 1
