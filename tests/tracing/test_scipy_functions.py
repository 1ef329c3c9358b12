"""SciPy's interpolators and the other functions that have substitutes, against themselves on floats."""

import dataclasses
import importlib.util
import math
import sys

import numpy as np
import pytest
from scipy import interpolate, special
from scipy.integrate import quad

import flowlab as fl

X = np.linspace(0, 3, 7)
V = np.sin(X)
BOTH = np.column_stack([V, V * V])
KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic"]
CURVES = {kind: interpolate.interp1d(X, V, kind) for kind in KINDS} | {
    "extrapolated": interpolate.interp1d(X[1:-1], V[1:-1], fill_value="extrapolate"),
    "filled": interpolate.interp1d(X[1:-1], V[1:-1], bounds_error=False, fill_value=(1, 2)),
    "rows": interpolate.interp1d(X, BOTH.T),
    "columns": interpolate.interp1d(X, BOTH, "cubic", axis=0),
    "spline": interpolate.CubicSpline(X, BOTH),
    "periodic": interpolate.CubicSpline([0, 0.5, 1], [0, 1, 0], bc_type="periodic"),
    "pchip": interpolate.PchipInterpolator(X, V),
    "basis": interpolate.make_interp_spline(X, BOTH),
    "held": interpolate.InterpolatedUnivariateSpline(X[1:-1], V[1:-1], ext=3),
}


def traced_integral(u, end=3):
    run = fl.solve(lambda t, y: [np.sum(u(t))], (0, end), [1])
    assert "Python" not in run.end.message
    return run.y[-1, 0] - 1


@pytest.mark.parametrize("name", CURVES)
def test_an_interpolator_is_traced(name):
    right = quad(lambda t: np.sum(CURVES[name](t)), 0, 3, points=np.linspace(0, 3, 13))[0]
    assert traced_integral(CURVES[name]) == pytest.approx(right, rel=1e-10)


def test_narrow_inputs_are_not_missed():
    triangle = interpolate.interp1d([0, 500, 500.5, 501, 1000], [0, 0, 2, 0, 0])
    assert traced_integral(triangle, 1000) == pytest.approx(1, rel=1e-10)
    assert traced_integral(lambda t: 1000 * np.isclose(t, 2.3, rtol=0, atol=1e-3)) == pytest.approx(
        2, rel=1e-10
    )


def test_a_spline_serves_as_a_derivative_as_a_loss_and_in_a_file(tmp_path):
    tck, parabola = interpolate.splrep(X, V), interpolate.CubicSpline(X, (X - 1) ** 2)
    assert traced_integral(lambda t: interpolate.splev(t, tck, der=1)) == pytest.approx(V[-1], rel=1e-10)
    run = fl.integrate(fl.Model(lambda w: parabola(w[0])), "plain", [2.5], 1)
    assert run.y[-1, 0] == pytest.approx(1 + 1.5 * math.exp(-2), rel=1e-10)
    fl.solve(lambda t, y: [parabola(t)], (0, 2), [1]).save(tmp_path / "run.h5")
    assert fl.load(tmp_path / "run.h5").extend(3).y[-1, 0] == pytest.approx(4, rel=1e-10)


def test_nan_to_num_is_not_dropped():
    run = fl.solve(lambda t, y: [1, np.nan_to_num(np.sqrt(5 - y[0]))], (0, 10), [0, 1], digits=6)
    assert run.y[-1] == pytest.approx([10, 1 + 2 / 3 * 5**1.5], rel=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        special.logsumexp,
        lambda w: special.logsumexp(w.reshape(2, 2), axis=1) @ [1, 2],
        lambda w: special.logsumexp([w[0], w[1]], b=[2, 3]),
        lambda w: special.softmax(w)[1],
        lambda w: special.log_softmax(1000 * w.reshape(2, 2), axis=0)[0, 1],
        lambda w: w[0] * np.allclose(w, w) + math.isclose(w[0], 0.3) + np.isclose(w, 2).sum(),
    ],
)
def test_a_loss_has_the_values_of_scipy(loss):
    w = np.array([0.3, -1, 2, 0.5])
    model = fl.Model(lambda w, f=loss: f(w))
    assert model.loss(w) == pytest.approx(loss(w), rel=1e-14)


@pytest.mark.parametrize("options", [{}, {"frozen": True, "slots": True}])
def test_a_dataclass_may_call_math(options):
    @dataclasses.dataclass(**options)
    class Forcing:
        rate: float

        def __call__(self, t):
            return math.sin(self.rate * t)

    assert traced_integral(Forcing(2)) == pytest.approx((1 - math.cos(6)) / 2, rel=1e-10)


def test_a_users_module_may_have_a_name_of_the_standard_library(tmp_path, monkeypatch):
    (tmp_path / "colorsys.py").write_text("import math\ndef force(t):\n    return math.cos(t)\n")
    spec = importlib.util.spec_from_file_location("colorsys", tmp_path / "colorsys.py")
    monkeypatch.setitem(sys.modules, "colorsys", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    assert traced_integral(module.force) == pytest.approx(math.sin(3), rel=1e-10)


@pytest.mark.parametrize("function", [math.acosh, lambda x: math.log1p(x - 2)])
def test_any_domain_error_of_math_counts_as_nan(function):
    with pytest.warns(fl.FlowWarning):
        run = fl.solve(lambda t, y: [1 + 0 * function(float(2 - t))], (0, 3), [1], rtol=1e-6)
    assert run.end.reason == "not_finite" and run.end.t == pytest.approx(1)


def test_a_function_in_float32_is_refused():
    with pytest.raises(fl.AccuracyError, match="float32"):
        fl.solve(lambda t, y: -np.asarray(y, dtype=np.float32), (0, 1), [1])


TENTH = np.full((1, 1), 0.1, np.float32)
SINGLE_PRECISION = {
    "matrix": (lambda t, y: TENTH @ y, ()),
    "number": (lambda t, y: [TENTH[0, 0] * y[0]], ()),
    "number in args": (lambda t, y, k: [k * y[0]], (TENTH[0, 0],)),
    "matrix in args": (lambda t, y, a: a @ y, (TENTH,)),
    "large matrix in args": (lambda t, y, a: a[:1, :1] @ y, (np.tile(TENTH, (17, 17)),)),
    "branch": (lambda t, y: [TENTH[0, 0] * y[0] if y[0] > 0 else 0], ()),
    "untraced": (lambda t, y: [float(TENTH[0, 0]) * float(y[0])], ()),
}


@pytest.mark.parametrize(("f", "args"), SINGLE_PRECISION.values(), ids=SINGLE_PRECISION)
def test_a_float32_in_a_function_has_the_value_that_numpy_gives_it(f, args):
    run = fl.solve(f, (0, 100), [1], args=args)
    assert run.y[-1, 0] == pytest.approx(math.exp(100 * TENTH.item()), rel=1e-10)


@pytest.mark.parametrize("rates", [TENTH[0], [TENTH[0, 0]]], ids=["array", "list"])
def test_a_float32_has_that_value_in_many_runs_too(rates):
    many = fl.solve_many(lambda t, y, k: k * y, (0, 100), [1], args=(rates,))
    assert many.final()[0, 0] == pytest.approx(math.exp(100 * TENTH.item()), rel=1e-10)
