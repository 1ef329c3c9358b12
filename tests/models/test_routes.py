"""A run does not depend on its route: within a span or not, traced or on arrays."""

import numpy as np
import pytest
from reference import distance

import flowlab as fl
from flowlab.models.model import definition_of
from flowlab.networks.perceptron import array_fields, formulation, large
from flowlab.results.readout import record_of

FLOWS = ["plain", "natural", fl.Natural(1e-3), fl.Pinv(0.02), fl.AbsHessian(1e-2)]


def near_teacher(units, inputs, outputs=None):
    """A start from which every flow is regular."""
    rng = np.random.default_rng([units, inputs])
    w = (np.eye(units, inputs) + 0.2 * rng.normal(size=(units, inputs))).round(2)
    model = fl.Perceptron([(1, row) for row in w], units, outputs)
    teacher = np.r_[w.ravel(), [] if outputs else np.ones(units)]
    return model, (teacher + 0.1 * rng.normal(size=len(teacher))).round(2)


def assert_same_curve(run, other, digits):
    assert run.end.reason == other.end.reason
    assert distance(run.exact.end.t, other.exact.end.t) < 2 * 10.0**-digits
    assert distance(run.exact.y[-1], other.exact.y[-1], floor=1) < 2 * 10.0**-digits


@pytest.mark.parametrize("flow", FLOWS, ids=str)
def test_span_leaves_the_curve_alone(flow, monkeypatch):
    model = fl.Perceptron([(1, [1, 0.2, -0.3, 0.4]), (1, [0, 1, 0.5, -0.2])])
    # The second unit is a combination of the other three.
    start = [0.9, 0.3, -0.2, 0.5, 0.1, 0.9, 0.4, -0.3, 1.1, 0.8]
    reduced = fl.integrate(model, flow, start, 1)
    assert record_of(reduced).formulation.integrated.definition.model.inputs == 3 or isinstance(flow, fl.Pinv)
    monkeypatch.setattr(formulation, "reduction_of", lambda problem: None)
    assert_same_curve(reduced, fl.integrate(model, flow, start, 1), 10)


def test_cutoff_counts_the_directions_across_the_span(monkeypatch):
    model, flow = fl.Perceptron([(3, [2, 2, 1]), (2, [1, 1, 0.5])]), fl.Pinv(0.01)
    start = [1.6, 1.6, 0.8, 0.6, 0.6, 0.3, 3, 2.5]
    reduced = fl.integrate(model, flow, start, 1)
    assert record_of(reduced).formulation.integrated.definition.model.inputs == 2
    monkeypatch.setattr(formulation, "reduction_of", lambda problem: None)
    assert_same_curve(reduced, fl.integrate(model, flow, start, 1), 10)


def test_events_read_the_full_coordinates():
    model, start = near_teacher(2, 300)
    level = (start[7] + model.teacher[0][1][7] * 0.25) / 1.25
    crossing = fl.Event(lambda t, y: y[7] - level, stop=False)
    run = fl.integrate(model, "plain", start, 1e4, events=[crossing, fl.loss_below(1e-3, of="start")])
    assert [event.index for event in run.events] == [0, 1]
    assert run.events[0].point.in_chart("weights")[7] == pytest.approx(level, abs=1e-10)
    assert model.loss(run.y[-1]) == pytest.approx(1e-3 * model.loss(start), rel=1e-9)


def test_functions_of_a_point_within_the_span(monkeypatch):
    model, start = near_teacher(2, 26)
    functions = model.loss, model.gradient, model.fisher, model.hessian
    reduced, spectra = (
        [f(start) for f in functions],
        [model.spectrum(start, of) for of in ("fisher", "hessian")],
    )
    monkeypatch.setattr(large, "reduce", lambda point, spare: None)
    whole = [f(start) for f in functions]
    for found, expected in zip(
        [*reduced, *spectra], [*whole, *map(np.linalg.eigvalsh, whole[2:])], strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("flow", "digits", "outputs"),
    [*((flow, 9, None) for flow in FLOWS), ("plain", 20, None), ("natural", 20, [1, 1])],
    ids=str,
)
def test_arrays_give_the_traced_curve(flow, digits, outputs, monkeypatch):
    model, start = near_teacher(2, 2, outputs)
    traced = fl.integrate(model, flow, start, 3, digits=digits)
    monkeypatch.setattr(formulation, "_MAX_TRACED_WEIGHTS", dict.fromkeys(formulation._MAX_TRACED_WEIGHTS, 0))
    monkeypatch.setattr(array_fields, "_TRACED_FLOATS", 0)
    on_arrays = fl.integrate(model, flow, start, 3, digits=digits)
    assert record_of(on_arrays).formulation.uses_arrays and not record_of(traced).formulation.uses_arrays
    assert_same_curve(on_arrays, traced, digits)


@pytest.mark.parametrize("flow", ["plain", "natural"])
def test_large_run_follows_the_models_own_derivatives(flow):
    from scipy.integrate import solve_ivp

    model, start = near_teacher(7, 9)
    objective, p = (
        definition_of(model).objective,
        np.array([2 / np.pi, *definition_of(model).parameters[1:]], dtype=float),
    )

    def velocity(t, y):
        metric = objective.fisher(y, p) if flow == "natural" else np.eye(len(y))
        return -np.linalg.solve(metric, objective.gradient(y, p))

    run = fl.integrate(model, flow, start, 5, digits=9)
    assert record_of(run).formulation.uses_arrays
    expected = solve_ivp(velocity, (0, 5), start, "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    np.testing.assert_allclose(run.y[-1], expected, rtol=0, atol=1e-9)
