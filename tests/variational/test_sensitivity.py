"""Sensitivities against closed forms, and against differences of runs at twice the digits."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from plain_networks import wavy
from scipy.linalg import expm

import flowlab as fl

POS, TEACHER = fl.Perceptron("pos"), [10, Fraction(2, 5), 5, 4]
NEAR, FAR = [Fraction(1, 100), Fraction(3, 2), Fraction(18386, 10**4), Fraction(9557, 1000)], [1, 2, 5, 4]


def assert_agrees(change, run_of, values, digits, chart=None, column=None):
    """Along one direction, by central differences. `run_of` takes the values and the digits."""
    direction = [Fraction(k + 2, 3) * (column in (None, k)) for k in range(len(values))]
    step, ends = Fraction(1, 10 ** (digits // 2 + 5)), []
    with mpmath.workdps(60):
        for sign in (1, -1):
            moved = [x + sign * step * dx for x, dx in zip(values, direction, strict=True)]
            end = run_of(moved, 2 * digits + 2).exact.end
            ends.append(np.r_[end.t, end.point if chart is None else end.point.in_chart(chart, 50)])
        expected = (ends[0] - ends[1]) * (step.denominator // 2)
        found = np.vstack([change.exact.t, change.exact.y]) @ [
            mpmath.mpf(x.numerator) / x.denominator for x in direction
        ]
        assert abs(found[0] - expected[0]) <= 10.0**-digits * abs(expected[0]) + 1e-40
        assert max(abs(found - expected)) < 10.0**-digits * max(abs(expected))


def test_twenty_digits_by_the_start_and_args_at_an_event(tmp_path):
    def decay(t, y, k, name):
        return -k * y

    half = fl.Event(lambda t, y, k, name: y[0] - 0.5)
    fl.solve(decay, (0, 9), [3, 1], args=(2, "x"), events=half, digits=20).save(tmp_path / "run.h5")
    run, own = fl.load(tmp_path / "run.h5"), {"f": decay, "args": (2, "x"), "events": half}
    by_start, by_args = run.sensitivity(**own).exact, run.sensitivity("Args", **own).exact
    with mpmath.workdps(40):
        sixth = mpmath.mpf(1) / 6
        assert abs(np.r_[by_start.t, by_start.y.ravel()] - [sixth, 0, 0, 0, -sixth / 3, sixth]).max() < 1e-21
        assert abs(by_args.t[0] + mpmath.log(6) / 4) < 1e-21 and abs(by_args.y).max() < 1e-21
    assert run.sensitivity().t == pytest.approx([1 / 6, 0])


def test_a_derivative_that_has_decayed_keeps_its_digits():
    run = fl.solve(lambda t, y: 1 - y, (0, 40), [3])
    assert run.sensitivity().y[0, 0] == pytest.approx(np.exp(-40), rel=1e-10, abs=0)


def test_through_switches_and_sliding():
    def run_of(values, digits):
        def f(t, y, friction):
            return [y[1], -y[0] - friction * np.sign(y[1])]

        return fl.solve(f, (0, 12), values[:2], args=values[2:], digits=digits)

    values = [1, Fraction(1, 4), Fraction(1, 5)]
    run = run_of(values, 10)
    assert run.y[-1, 1] == 0
    assert_agrees(run.sensitivity(), lambda x, d: run_of(x + values[2:], d), values[:2], 10)
    assert_agrees(run.sensitivity("args"), lambda x, d: run_of(values[:2] + x, d), values[2:], 10)


HALF = {"events": fl.loss_below(0.5, of="start")}
FLOWS = [
    ("plain", NEAR, 30, {}),
    ("plain", FAR, 30, HALF),
    ("natural", NEAR, 1, {"through": True, "events": fl.loss_below(0.5, of="plateau")}),
    (fl.Natural(0.01), FAR, 1, {}),
    (fl.Pinv(1e-4), FAR, 1, {}),
    ("absh", FAR, 0.5, {}),
    (fl.Adam(0.1), FAR, 0.3, {}),
]


@pytest.mark.parametrize(("flow", "start", "t_end", "options"), FLOWS, ids=lambda x: str(x)[:12])
@pytest.mark.parametrize("to", ["start", "teacher"])
def test_each_flow(flow, start, t_end, options, to):
    chart = "overlap" if start is NEAR else "weights"

    def run_of(values, digits):
        model = POS if to == "start" else fl.Perceptron([values[:2], values[2:]])
        point = model.point(chart, values if to == "start" else start)
        return fl.integrate(model, flow, point, t_end, digits=digits, **options)

    values = start if to == "start" else TEACHER
    assert_agrees(run_of(values, 7).sensitivity(to, chart), run_of, values, 7, chart)


def test_the_time_of_an_end_and_the_damping():
    def run_of(values, digits):
        return fl.integrate(POS, "natural", POS.point("overlap", values), 1, digits=digits)

    run = run_of(NEAR, 8)
    change, step = run.sensitivity(chart="overlap"), Fraction(1, 10**8)
    later, earlier = (run_of([NEAR[0] + x, *NEAR[1:]], 18).exact.end.t for x in (step, -step))
    assert (
        change.t[0] == pytest.approx(float((later - earlier) / 2e-8), rel=1e-8) and np.isnan(change.y).all()
    )

    def damped(values, digits):
        return fl.integrate(POS, fl.Natural(*values), FAR, 1, digits=digits)

    assert_agrees(damped([0.1], 8).sensitivity("damping"), damped, [Fraction(1, 10)], 8, "weights")


def test_the_time_of_a_blow_up():
    assert fl.solve(lambda t, y: y * y, (0, 9), [2]).sensitivity().t == pytest.approx([-1 / 4], rel=1e-10)


def test_a_start_at_rest():
    start = POS.near_overlap(0, 0.5)
    found = fl.integrate(POS, "plain", start, 2).sensitivity().y
    assert found == pytest.approx(expm(-2 * POS.hessian(start)), abs=1e-9)


def test_relu_on_data():
    model, start = fl.Perceptron(data=wavy(6), activation="relu", bias=True), [1, 0, -1, 1, 1, 1]

    def run_of(values, digits):
        return fl.integrate(model, "plain", values, 3, digits=digits)

    assert_agrees(run_of(start, 6).sensitivity(), run_of, start, 6, "weights")


def test_what_has_no_sensitivity_says_so():
    run = fl.solve(
        lambda t, y: [3 * (t - 1) ** 2], (0, 2), [-1], events=fl.Event(lambda t, y: y[0]), rtol=1e-10
    )
    with pytest.raises(fl.AccuracyError, match="grazes"):
        run.sensitivity()
    with pytest.raises(fl.InputError, match="start"):
        run.sensitivity("teacher")
    with pytest.raises(fl.InputError, match="cannot be traced"):
        fl.solve(lambda t, y: [-float(y[0])], (0, 1), [1]).sensitivity()


def test_exponents_are_those_of_the_singular_values():
    A = np.array([[-1, 30, 0], [0, -2, 1], [0, -1, 0.5]])
    found = fl.solve(lambda t, y: A @ y, (0, 3), [1, 1, 1]).lyapunov()
    assert found == pytest.approx(np.log(np.linalg.svd(expm(3 * A))[1]) / 3, abs=1e-10)


def test_exponents_of_a_long_stiff_run():
    A = np.array([[-1e6, 1], [1e6, -1.001]])
    found = fl.solve(lambda t, y: A @ y + [0, 1], (0, 1e9), [1, 1], digits=8).lyapunov()
    assert found == pytest.approx(np.sort(np.linalg.eigvals(A))[::-1], rel=1e-5)
    assert found.sum() == pytest.approx(np.trace(A), rel=1e-8)


def test_exponents_of_a_flow_are_those_of_its_sensitivity():
    run = fl.integrate(POS, "plain", POS.point("overlap", NEAR), 2, digits=8)
    assert run.lyapunov() == pytest.approx(np.log(np.linalg.svd(run.sensitivity().y)[1]) / 2, abs=1e-6)


@pytest.mark.parametrize("flow", ["plain", "natural"])
def test_a_flow_runs_backwards(flow, tmp_path):
    there = fl.integrate(POS, flow, FAR, 0.01, digits=14)
    fl.integrate(POS, flow, there.end.point, -0.01).save(tmp_path / "back.h5")
    back = fl.load(tmp_path / "back.h5")
    assert back.y[-1] == pytest.approx(FAR, rel=1e-10) and back.at(-0.004) == pytest.approx(there.at(0.006))
