"""A result belongs to its own problem, and a user's parts are checked."""

import math
from types import SimpleNamespace

import flint
import numpy as np
import pytest
from scipy import interpolate

import flowlab as fl


class Rates:
    def __init__(self):
        self.k, self.calls = np.ones(2), []

    def rate(self):
        return self.k[1]

    def untraced(self, t, y):
        self.calls.append(t)
        return [-self.rate() * float(y[0])]

    def branching(self, t, y):
        return -self.rate() * y if t < 1.5 else -2 * self.rate() * y


@pytest.mark.parametrize("name", ["untraced", "branching"])
def test_a_run_goes_on_only_while_its_function_is_the_same(name, tmp_path):
    own = Rates()
    run = fl.solve(getattr(own, name), (0, 1), [1], digits=6)
    assert run.extend(1.2).y[-1, 0] == pytest.approx(math.exp(-1.2), rel=1e-6)
    own.k[1] = 2
    for again in (lambda: run.extend(2), lambda: run.refine(7)):
        with pytest.raises(fl.InputError, match=r"\.k, which has changed"):
            again()
    run.save(tmp_path / "run.h5")
    assert fl.load(tmp_path / "run.h5").y[-1, 0] == run.y[-1, 0]
    own.k[1] = 1
    assert run.refine(7).y[-1, 0] == pytest.approx(math.exp(-1), rel=1e-7)


def test_an_object_among_the_args_is_watched():
    p = SimpleNamespace(k=1)
    run = fl.solve(lambda t, y, p: [-p.k * float(y[0])], (0, 1), [1], args=(p,), digits=6)
    p.k = 2
    with pytest.raises(fl.InputError, match="has changed"):
        run.extend(2)


def test_a_smooth_run_keeps_its_trace_and_jit_takes_a_new_one():
    p = {"k": 1}
    f = fl.jit(lambda t, y: -p["k"] * y)
    run = fl.solve(f, (0, 1), [1])
    p["k"] = 2
    assert run.extend(2).y[-1, 0] == pytest.approx(math.exp(-2), rel=1e-10)
    assert fl.solve(f, (0, 2), [1]).y[-1, 0] == pytest.approx(math.exp(-4), rel=1e-10)


def test_a_change_on_a_branch_that_no_probe_takes_shows_in_a_file(tmp_path):
    p = {"rate": 1}

    def sweep():
        def f(t, y, k):
            return -y * (p["rate"] if k > 1.5 else 1)

        return fl.solve_many(f, (0, 1), [1], args=([1.0, 2.0],), out=tmp_path / "sweep.h5", workers=1)

    def run():
        return fl.solve(
            lambda t, y: [p["rate"] if float(y[0]) > 50 else 1], (0, 100), [1], out=tmp_path / "run.h5"
        )

    first = sweep()
    assert sweep().final()[1, 0] == first[1].y[-1, 0] == pytest.approx(math.exp(-1))
    assert run().y[-1, 0] == run().y[-1, 0] == pytest.approx(101)
    p["rate"] = 2
    for call in (sweep, run, lambda: first[1]):
        with pytest.raises(fl.InputError, match=r"not the same|has changed"):
            call()


@pytest.mark.parametrize(
    "kind", [fl.Perceptron, lambda **options: fl.Network([1, 1, 1], bias=False, **options)]
)
def test_an_activation_that_has_changed_is_refused(kind):
    p, x = {"gain": 1}, np.linspace(-1, 1, 9)
    model = kind(data=(x, x**3), activation=lambda a: np.tanh(p["gain"] * a))
    start = np.arange(1, len(model.coordinates) + 1)
    run = fl.integrate(model, "plain", start, 0.1)
    p["gain"] = 2
    for call in (lambda: model.loss(start), lambda: fl.integrate(model, "plain", start, 0.1)):
        with pytest.raises(fl.InputError, match="gain"):
            call()
    f = np.tanh(np.outer(x, start[: len(start) // 2])) @ start[len(start) // 2 :]
    assert run.loss[0] == pytest.approx(np.mean((f - x**3) ** 2) / 2)


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"from_weights": np.log10}, "to_weights.from_weights"),
        ({"jacobian": lambda y: [[1]]}, "jacobian is"),
        ({"inverse_jacobian": lambda y: [[np.exp(y[0])]]}, "inverse_jacobian times"),
    ],
)
@pytest.mark.parametrize("start", [1, 2])
def test_the_maps_of_a_chart_must_agree(parts, said, start):
    class Log(fl.Chart):
        name, coordinates = "log", ("a",)

    for name, function in ({"to_weights": np.exp, "from_weights": np.log} | parts).items():
        setattr(Log, name, staticmethod(function))
    with pytest.raises(fl.InputError, match=said):
        fl.integrate(fl.Model(lambda w: w[0] ** 2), "plain", [start], 1, chart=Log())


def test_only_a_metric_flow_takes_a_matrix_that_is_not_symmetric():
    model = fl.Model(lambda w: w[0] + w[1], lambda w: [[2, 1 + w[0]], [1, 2]])
    with pytest.raises(fl.InputError, match="symmetric"):
        fl.integrate(model, "natural", [0, 0], 1)
    flow = fl.MetricFlow(lambda w: [[2, 1], [0, 2]])
    assert fl.integrate(fl.Model(lambda w: w[0] + w[1]), flow, [0, 0], 1).y[-1] == pytest.approx(
        [-0.25, -0.5]
    )


def test_a_model_has_to_be_its_trace():
    rng, x = np.random.default_rng(0), np.arange(1, 11.0)
    with pytest.raises(fl.InputError, match="not repeatable"):
        fl.integrate(fl.Model(lambda w: np.mean((w[0] - rng.choice(x, 2)) ** 2)), "plain", [0], 50)
    with pytest.raises(fl.InputError, match="other values on numbers"):
        fl.Model(lambda w: w[0] ** 2 * (2 if isinstance(w[0], float) else 1)).loss([1])


def test_solve_many_keeps_integers_and_gives_rows_at_chosen_times():
    many = fl.solve_many(lambda t, y, n: [sum(t**k for k in range(n))], (0, 1), [0], args=(np.arange(1, 3),))
    assert many.final()[:, 0] == pytest.approx([1, 1.5])
    many = fl.solve_many(
        lambda t, y, k: -k * y, (0, 1), [flint.fmpq(1, 3)], args=([1, 2],), t_eval=[0, 0.5, 1]
    )
    assert many.y[..., 0] == pytest.approx(np.exp(-np.outer([1, 2], [0, 0.5, 1])) / 3, rel=1e-10)


@pytest.mark.parametrize(
    "constant",
    [
        lambda k: interpolate.CubicSpline([0, 0.5, 1, 5], [k] * 4),
        lambda k: interpolate.make_interp_spline([0, 0.5, 1, 5], [k] * 4),
        lambda k: np.polynomial.Polynomial([k]),
        lambda k: np.poly1d([k]),
    ],
)
def test_a_curve_that_was_replaced_is_noticed(constant):
    u = constant(1.0)
    f = fl.jit(lambda t, y: -u(t) * y)
    many = fl.solve_many(f, (0, 1), [[1], [2]])
    assert fl.solve(f, (0, 1), [1]).y[-1, 0] == many[0].y[-1, 0] == pytest.approx(math.exp(-1))
    u = constant(2.0)
    assert fl.solve(f, (0, 1), [1]).y[-1, 0] == pytest.approx(math.exp(-2))
    with pytest.raises(fl.InputError, match="refers to u"):
        many[0]
