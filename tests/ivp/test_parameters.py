"""Parameters are data: a program is built once for all their values, and a run keeps its own."""

import pickle

import mpmath
import numpy as np
import pytest
from gmpy2 import mpfr

import flowlab as fl
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.numbers.multiprecision import precision, to_float
from flowlab.results.readout import record_of


def system_of(run):
    return record_of(run).formulation.ivp().system


def test_a_program_is_differentiated_by_time_state_and_parameters():
    traced = UserFunction(lambda t, y, a, b: a * np.sin(t * y) + b[0] * y**3, "f", 1, (1,), (2, [0.5])).trace
    t, y = 0.75, 1.25
    expected = {
        "time": [2 * y * np.cos(t * y)],
        "state": [2 * t * np.cos(t * y) + 1.5 * y**2],
        "parameters": [np.sin(t * y), y**3],
    }
    for variable, values in expected.items():
        assert to_float(traced.jacobian_by(variable)([mpfr(t), mpfr(y)])) == pytest.approx(values, rel=1e-14)


def test_a_field_is_differentiated_by_the_teacher_and_the_damping():
    weights, h = [0.5, 2, 3, 1], mpmath.mpf(2) ** -40

    def velocity(w=1, v=2, damping=0.25):
        return fl.velocity(fl.Perceptron([(v, w)]), fl.Natural(damping), weights, digits=40)

    run = fl.integrate(fl.Perceptron([(2, 1)]), fl.Natural(0.25), weights, 1e-3, rtol=1e-3)
    formulation = record_of(run).formulation
    with precision(200):
        field = formulation.system(SmoothSystem).bare_field(formulation.start.chart, None)
        J = to_float(field.jacobian_by("parameters")([*map(mpfr, [0, *weights])])).reshape(4, -1)
    with mpmath.workdps(50):
        for column, name, value in ((1, "w", 1), (2, "v", 2), (-1, "damping", 0.25)):
            difference = (velocity(**{name: value + h}) - velocity(**{name: value - h})) / (2 * h)
            assert J[:, column] == pytest.approx(difference.astype(float), rel=1e-13)


def test_new_starts_and_parameters_build_nothing_again():
    def decay(t, y, k):
        return -k * y

    runs = [fl.solve(decay, (0, 1), [y0], args=(k,)) for y0, k in ((1, 2), (3, 2), (1, 0.5), (1, 1))]
    assert [run.y[-1, 0] for run in runs] == pytest.approx(
        np.exp([-2, -2, -0.5, -1]) * [1, 3, 1, 1], rel=1e-10
    )
    assert system_of(runs[0]) is system_of(runs[1])
    assert len({id(system_of(run).steppers) for run in runs}) == 1

    models = fl.Perceptron([(1, 1)]), fl.Perceptron([(2, 0.5)])
    flows = [fl.integrate(m, fl.Natural(k), [0.5, 2, 3, 1], 1) for m, k in zip(models, (1, 2), strict=True)]
    assert system_of(flows[0]).steppers is system_of(flows[1]).steppers


def test_an_argument_whose_value_is_needed_still_traces():
    def chain(t, y, count, k, name):
        return [-k * y[i] for i in range(count)] if name == "decay" else None

    run = fl.solve(chain, (0, 1), [1, 2], args=(2, 0.5, "decay"), digits=20)
    with mpmath.workdps(30):
        assert abs(run.exact.y[-1, 1] - 2 * mpmath.exp(-0.5)) < 1e-20
    assert record_of(run).problem.f.trace.parameters == [0.5]


def test_a_run_keeps_the_functions_that_it_was_made_with(tmp_path):
    calls, runs = [], []

    def counted(value):
        calls.append(value)
        return value

    model = fl.Model(lambda p: counted(a) * p[0] ** 2 / 2, lambda p: [[counted(a)]])
    chart = fl.Chart(
        "scaled", ["q"], lambda q: q / counted(a), lambda p: counted(a) * p, lambda q: q[0] > -counted(a)
    )
    event = fl.Event(lambda t, y: y[0] + counted(a))
    for value in (2, 3):
        a = value
        runs.append(fl.integrate(model, "plain", [1], 1, chart=chart, events=event))
    a, made = 100, len(calls)
    for rate, run in zip((2, 3), runs, strict=True):
        p = np.exp(-rate * run.t)
        assert run.loss == pytest.approx(rate * p**2 / 2, rel=1e-9)
        assert run.in_chart(chart)[:, 0] == pytest.approx(rate * p, rel=1e-9)
        assert run.end.point.in_chart(chart) == pytest.approx(rate * p[-1], rel=1e-9)
        assert run.extend(2).y[-1] == pytest.approx(np.exp(-2 * rate), rel=1e-9)
        run.save(tmp_path / "run.h5")
    assert len(calls) == made
    assert pickle.loads(pickle.dumps(runs[0])).loss == pytest.approx(runs[0].loss)


def test_a_run_keeps_its_args():
    rates = np.array([1.0, 2.0])
    run = fl.solve(lambda t, y, k: -k * y, (0, 1), [1, 1], args=(rates,))
    rates[:] = 7
    assert run.refine(12).y[-1] == pytest.approx(np.exp([-1, -2]), rel=1e-12)
