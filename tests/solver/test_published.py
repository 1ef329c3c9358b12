import json
from pathlib import Path

import mpmath
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import flowlab as fl

PROBLEMS = json.loads((Path(__file__).parents[2] / "data/reference/published.json").read_text())


def field(problem):
    names = ", ".join(f"y{k + 1}" for k in range(len(problem["rhs"])))
    lines = [f"{names}, = y", *(f"{name} = {value}" for name, value in problem.get("let", {}).items())]
    scope = {"sin": np.sin, "exp": np.exp, "pi": np.pi}
    exec(f"def f(t, y): {'; '.join(lines)}; return [{', '.join(problem['rhs'])}]", scope)
    return scope["f"]


@pytest.mark.parametrize(
    ("name", "digits"), [("ROBER", 12), ("HIRES", 12), ("VDPOL", 12), ("LORENZ_AB", 90), ("RINGMOD", 6)]
)
def test_published_values(name, digits):
    problem = PROBLEMS[name]
    run = fl.solve(field(problem), (0, problem["t_end"]), problem["y0"], digits=digits)
    with mpmath.workdps(120):
        for ours, theirs in zip(run.exact.y[-1], problem["y_end"], strict=True):
            assert abs(ours / mpmath.mpf(theirs) - 1) < 10.0**-digits


@pytest.mark.parametrize("name", ["ROBER", "HIRES", "VDPOL"])
def test_as_a_method_of_scipy(name):
    problem = PROBLEMS[name]
    y0, expected = (np.array(problem[key], dtype=float) for key in ("y0", "y_end"))
    result = solve_ivp(field(problem), (0, float(problem["t_end"])), y0, fl.Radau, rtol=1e-9, atol=1e-22)
    assert result.success and result.nfev > result.njev > 0
    assert result.y[:, -1] == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize("end", [10, -10])
@pytest.mark.parametrize("wrap", [np.asarray, lambda values: np.array(values, dtype=float)])
def test_scipy_features(end, wrap):
    times = np.linspace(0, end, 41)
    options = {"t_eval": times, "dense_output": True, "events": lambda t, y, k: y[0], "max_step": 0.7}
    result = solve_ivp(
        lambda t, y, k: wrap([y[1], -k * y[0]]),
        (0, end),
        [1, 0],
        fl.Radau,
        args=(1,),
        rtol=1e-10,
        atol=1e-10,
        **options,
    )
    assert result.y[0] == pytest.approx(np.cos(times), abs=1e-9)
    assert result.sol(end / 3) == pytest.approx([np.cos(end / 3), -np.sin(end / 3)], abs=1e-9)
    assert abs(result.t_events[0]) == pytest.approx(np.pi * np.array([0.5, 1.5, 2.5]))
    assert abs(np.diff(result.sol.ts)).max() < 0.7 + 1e-9


def test_scipy_is_told_of_a_failure():
    result = solve_ivp(lambda t, y: y**2, (0, 2), [1], fl.Radau, rtol=1e-8)
    assert not result.success and result.t[-1] == pytest.approx(1)
