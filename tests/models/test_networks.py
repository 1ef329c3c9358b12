"""Any activation, biases, weight decay and data, against plain NumPy."""

import pickle

import numpy as np
import pytest
from plain_networks import ACTIVATIONS, PlainNetwork, last_state, wavy
from reference import distance
from scipy.special import erf
from stored_runs import assert_same

import flowlab as fl

TEACHER = [(2, 0.5), (1, 2)]
START = np.array([0.6, 1.4, 1.1, 0.7])
TANH = fl.Perceptron(TEACHER, activation="tanh")
ALL_PARTS = {"activation": "softplus", "bias": True, "output_bias": True, "weight_decay": 0.01}


def bump(a):
    return a * np.tanh(a)


def assert_agrees(model, plain, error=1e-11):
    p = np.random.default_rng(1).normal(size=len(model.coordinates)).round(2) * 0.7
    assert model.loss(p) == pytest.approx(plain.loss(p), rel=error)
    assert model.gradient(p) == pytest.approx(plain.gradient(p), abs=error)
    assert model.fisher(p) == pytest.approx(plain.fisher(p), abs=error)
    assert model.hessian(p) == pytest.approx(plain.hessian(p), abs=1e-7)


@pytest.mark.parametrize("activation", [*ACTIVATIONS, bump])
def test_on_data(activation):
    options = ALL_PARTS | {"activation": activation}
    assert_agrees(fl.Perceptron(data=wavy(13, 2), **options), PlainNetwork(*wavy(13, 2), 2, **options))


@pytest.mark.parametrize(
    ("teacher", "options"),
    [
        (TEACHER, {"activation": "logistic"}),
        (TEACHER, {"activation": bump}),
        (TEACHER, {"activation": "erf", "output_bias": True, "weight_decay": 0.1}),
        ([(2, [0.5, 0.3]), (-1, [1, -1])], {"activation": "gelu", "bias": True, "output_bias": True}),
        ([(2, [0.5, 0.3]), (-1, [1, -1])], {"activation": "silu"}),
    ],
)
def test_on_gaussian_inputs(teacher, options):
    assert_agrees(fl.Perceptron(teacher, **options), PlainNetwork.of_teacher(teacher, 2, **options))


@pytest.mark.parametrize(
    ("teacher", "point"), [(TEACHER, [0.3, 40, 1, -2]), ([(1, [1, 2])], [1, 0, 2, 1, 3, -1])]
)
def test_erf_by_quadrature_is_its_closed_form(teacher, point):
    closed = fl.Perceptron(teacher)
    summed = fl.Perceptron(teacher, activation=lambda a: erf(a * np.sqrt(a * 0 + 0.5)))
    for name in ("loss", "gradient", "fisher"):
        found, known = (getattr(model, name)(point, digits=25) for model in (summed, closed))
        assert distance(found, known, floor=1e-3) < 1e-25


def test_a_steep_unit_costs_no_digits():
    assert TANH.loss([1e12, 0.5, 1, 0]) == pytest.approx(TANH.loss([1e13, 0.5, 1, 0]), rel=1e-11)
    # The square of a step is 1, and 1 − tanh² has the integral 2/w.
    step = fl.Perceptron([(0, 1)], units=1, activation="tanh")
    assert 1 - 2 * step.loss([1e6, 1]) == pytest.approx(2e-6 / np.sqrt(2 * np.pi), rel=1e-9)


def velocity_of(flow, plain):
    def velocity(t, p):
        gradient = plain.gradient(p)
        if flow.name == "plain":
            return -gradient
        if flow.name == "absh":
            sizes, vectors = np.linalg.eigh(plain.hessian(p))
            return -vectors @ (gradient @ vectors / (abs(sizes) + 1))
        damping = getattr(flow, "damping", 0)
        damping = damping(t) if callable(damping) else float(damping)
        return -np.linalg.solve(plain.fisher(p) + damping * np.eye(len(p)), gradient)

    return velocity


@pytest.mark.parametrize(
    "flow",
    [fl.Plain(), fl.Natural(), fl.Natural(lambda t: 1 / (1 + t)), fl.Pinv(), fl.AbsHessian(1)],
    ids=repr,
)
def test_each_flow_on_data(flow):
    x, _ = wavy(20)
    data = x, (np.tanh(x / 2) + np.tanh(2 * x)).round(2)
    run = fl.integrate(fl.Perceptron(data=data, activation="tanh"), flow, START, 0.2, digits=8)
    expected = last_state(velocity_of(flow, PlainNetwork(*data, 2, "tanh")), START, 0.2)
    assert run.end.reason == "reached" and run.y[-1] == pytest.approx(expected, abs=1e-8)


def test_a_flow_on_two_gaussian_inputs():
    teacher, start = [(2, [0.5, 0.3]), (-1, [1, -1])], np.array([0.3, 0.1, -0.2, 0.5, 1, 0.5])
    run = fl.integrate(fl.Perceptron(teacher, activation="tanh"), "plain", start, 1, digits=8)
    plain = PlainNetwork.of_teacher(teacher, 2, "tanh", nodes=91)
    assert run.y[-1] == pytest.approx(last_state(velocity_of(fl.Plain(), plain), start, 1), abs=1e-8)


def test_a_larger_network_with_all_parts():
    data, start = wavy(50, 2), np.random.default_rng(0).normal(size=17).round(2)
    run = fl.integrate(fl.Perceptron(data=data, units=4, **ALL_PARTS), "plain", start, 3)
    expected = last_state(velocity_of(fl.Plain(), PlainNetwork(*data, 4, **ALL_PARTS)), start, 3)
    assert run.y[-1] == pytest.approx(expected, abs=1e-10)


def test_K_gives_the_loss_and_the_rate_near_the_plateau():
    plateau, u, z = TANH.plateau(digits=30), 1e-8, 1.5
    start = TANH.near_overlap(u, z)
    excess = TANH.loss(start, digits=30) - plateau.loss
    assert float(excess / u**2) == pytest.approx(float(-(1 - z * z) * plateau.K[0, 0] / 2), rel=1e-6)
    run = fl.integrate(TANH, "plain", start, 10_000)
    assert run.in_chart("overlap")[-1, 0] < 1e-20
    assert distance(run.exact.in_chart("overlap")[-1], run.refine(16).exact.in_chart("overlap")[-1]) < 1e-10


def test_a_plateau_with_an_output_bias_is_critical():
    options = {"activation": "tanh", "bias": True, "output_bias": True}
    model = fl.Perceptron(data=wavy(30), **options)
    plateau, single = model.plateau(), PlainNetwork(*wavy(30), 1, **options)
    assert abs(single.gradient(np.r_[plateau.s, plateau.r, plateau.c])).max() < 1e-13
    assert model.loss(model.near_overlap([0, 0], 0.3)) == pytest.approx(plateau.loss, rel=1e-14)


def test_the_natural_flow_has_a_named_end_in_each_chart():
    run = fl.integrate(TANH, "natural", TANH.near_overlap(0.1, -1.5), 1, digits=6)
    assert run.end.reason == "linear_unit" and run.excess_loss.min() > 0
    early = fl.integrate(TANH, "natural", run.start, run.end.t / 2, digits=6)
    charts = fl.compare(early)
    assert [charts[name].deviation < 1e-5 for name in ("overlap", "blowdown")] == [True, True]


def test_the_time_of_a_step_unit_is_that_of_the_closed_form():
    # A bias of zero stays zero, since the teacher is odd. With it the averages are sums.
    closed, summed = fl.Perceptron("pos"), fl.Perceptron("pos", bias=True)
    w1, w2, v1, v2 = start = [1.7, 40, 9.5, -0.01]
    end, known = (
        fl.integrate(m, "natural", y, 1, rtol=1e-8).end
        for m, y in ((summed, [w1, 0, w2, 0, v1, v2]), (closed, start))
    )
    assert end.reason == known.reason == "step_unit" and end.t == pytest.approx(known.t, rel=1e-7)


def test_a_qr_factor_reaches_a_start_that_is_very_near_the_overlap_set():
    x, _ = wavy(20)
    model = fl.Perceptron(data=(x, (np.tanh(x / 2) + np.tanh(2 * x)).round(2)), activation="tanh")
    start = model.near_overlap(1e-9, 0.5)
    velocity = fl.velocity(model, "natural", start, "overlap")
    lapse = 1e-7 / abs(velocity[1])
    run = fl.integrate(model, "natural", start, lapse, digits=14)
    change = (run.exact.in_chart("overlap")[-1] - start.in_chart("overlap", digits=20)).astype(float)
    assert change[:2] / lapse == pytest.approx(velocity[:2], rel=1e-5)


def test_a_sweep_on_data_is_its_single_runs():
    model = fl.Perceptron(data=wavy(13), activation="tanh")
    starts = model.near_overlap(u=[0.1, -0.4, 0.8], z=0.5, s=1, r=1)
    sweep = fl.sweep(model, "plain", starts, 5, digits=8)
    assert sweep.final() == pytest.approx(np.array([sweep[k].y[-1] for k in range(3)]), abs=1e-8)


@pytest.mark.parametrize("flow", ["plain", fl.Momentum(0.5)], ids=str)
def test_a_file_holds_the_data(flow, tmp_path):
    x, y = wavy(13)
    model = fl.Perceptron(data=([*x[1:], "0.12345678901234567890123"], y), **ALL_PARTS)
    run = fl.integrate(model, flow, [1, 0, -1, 0.5, 1, 1, 0], 1, out=tmp_path / "run.h5")
    loaded = fl.load(tmp_path / "run.h5")
    assert_same(loaded, run)
    assert_same(pickle.loads(pickle.dumps(run)), run)
    assert list(loaded.extend(2).y[-1]) == list(run.extend(2).y[-1])


def test_a_file_holds_an_own_activation(tmp_path):
    model = fl.Perceptron(data=wavy(13), activation=bump)
    (run := fl.integrate(model, "plain", START, 1, rtol=1e-6)).save(tmp_path / "run.h5")
    loaded = fl.load(tmp_path / "run.h5")
    assert np.array_equal(loaded.loss, run.loss)
    assert loaded.extend(2).at(1) == pytest.approx(run.y[-1], abs=1e-5)
    assert loaded.extend(2, model=model).at(1) == pytest.approx(run.y[-1], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "pos", "activation": "tan h"}, "tanh"),
        ({"teacher": "pos", "activation": np.log}, "finite on the whole line"),
        ({"teacher": "pos", "activation": lambda a: np.clip(a, -1, 1)}, "has a kink"),
        ({"teacher": [(1, 1)], "bias": True}, "the last is the bias"),
        ({"teacher": "pos", "weight_decay": -1}, "weight_decay"),
        ({"teacher": "pos", "data": wavy(5)}, "both"),
        ({"data": ([1, 2, 3], [1, 2])}, "shape"),
        ({"data": ([1, 2, 3], [1, np.nan, 2])}, "row 1 of the column 'y'"),
        ({"data": np.zeros((2_000_001, 2))}, "at most 2,000,000"),
    ],
)
def test_a_bad_network_is_refused(options, message):
    with pytest.raises(fl.InputError, match=message):
        fl.Perceptron(**options)


def test_mini_batches_follow_the_plain_flow():
    model = fl.Perceptron(data=wavy(12), **ALL_PARTS)
    start, plain = np.array([1, 0, -1, 0.5, 1, 1, 0]), PlainNetwork(*wavy(12), 2, **ALL_PARTS)
    whole = fl.train(model, "sgd", start, gain=0.1, steps=1, batch=12)
    assert whole.end.weights == pytest.approx(start - 0.1 * plain.gradient(start), abs=1e-14)
    assert whole.end.loss == pytest.approx(plain.loss(whole.end.weights), rel=1e-12)
    for rule, flow in (("sgd", fl.Plain()), ("natural", fl.Natural(0.5))):
        options = {"damping": 0.5} if rule == "natural" else {}
        run = fl.train(model, rule, start, gain=1e-3, steps=600, batch=4, **options)
        assert run.end.weights == pytest.approx(last_state(velocity_of(flow, plain), start, 0.6), abs=3e-3)
