"""Beyond double-double: Taylor's steps, Radau's with many stages, and the choice between them."""

import json
from pathlib import Path

import mpmath
import numpy as np
import pytest
from reference import distance
from scipy.special import erf

import flowlab as fl

DIGITS = 40
# f, y(0) and the solution. Between them they use each recurrence.
CLOSED_FORMS = {
    "square": (lambda t, y: 1 + y * y, 0, mpmath.tan),
    "quotient": (lambda t, y: t / y, 1, lambda t: mpmath.sqrt(1 + t * t)),
    "root": (lambda t, y: np.sqrt(y), 1, lambda t: (1 + t / 2) ** 2),
    "exp": (lambda t, y: np.exp(-y), 1, lambda t: mpmath.log(t + mpmath.e)),
    "log": (lambda t, y: y * np.log(y), 2, lambda t: 2 ** mpmath.exp(t)),
    "sine": (lambda t, y: np.sin(y), 1, lambda t: 2 * mpmath.atan(mpmath.tan(0.5) * mpmath.exp(t))),
    "power": (lambda t, y: y**0.25, 1, lambda t: mpmath.cbrt(1 + 3 * t / 4) ** 4),
    "arctan": (lambda t, y: [np.arctan(t)], 1, lambda t: 1 + t * mpmath.atan(t) - mpmath.log1p(t * t) / 2),
    "erf": (lambda t, y: [erf(t)], 1, lambda t: 1 + mpmath.quad(mpmath.erf, [0, t])),
    "flat start": (lambda t, y: [t**60 * t**60], 1, lambda t: 1 + t**121 / 121),
}


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_taylor_steps_follow_closed_forms(name):
    f, y0, solution = CLOSED_FORMS[name]
    run = fl.solve(f, (0, 1), [y0], digits=DIGITS)
    with mpmath.workdps(60):
        expected = [solution(mpmath.mpf(t)) for t in ("0.37", "1")]
    assert distance(run.exact.at(["0.37", "1"]), expected) < 10.0**-DIGITS


def test_an_equation_that_is_not_stiff_factors_nothing():
    run = fl.solve(lambda t, y: [y[1], -y[0]], (0, -10), [0, 1], digits=DIGITS, events=lambda t, y: y[0])
    with mpmath.workdps(60):
        assert distance([e.t for e in run.exact.events], -mpmath.pi * np.arange(1, 4)) < 10.0**-DIGITS
    assert run.work.factorisations == 0


def test_a_stiff_stretch_goes_to_radau_and_back():
    def f(t, y):
        return -(10**9) * np.exp(-4 * t) * (y - np.sin(t)) + np.cos(t)

    run = fl.solve(f, (0, 300), [0], digits=DIGITS, floor=1)
    with mpmath.workdps(60):
        assert distance(run.exact.y[-1], mpmath.sin(300), floor=1) < 10.0**-DIGITS
    assert run.work.factorisations > 0 and run.work.steps < 3000
    # Taylor's steps here are about 3 long.
    assert fl.solve(f, (0, 600), [0], digits=DIGITS, floor=1).work.factorisations == run.work.factorisations


def test_steps_of_many_stages_do_not_dwindle():
    problem = json.loads((Path(__file__).parents[2] / "data/reference/published.json").read_text())["ROBER"]
    rhs = eval(f"lambda y1, y2, y3: [{', '.join(problem['rhs'])}]")
    fine, coarse = (
        fl.solve(lambda t, y: rhs(*y), (0, problem["t_end"]), problem["y0"], digits=digits, max_steps=1000)
        for digits in (50, 22)
    )
    assert distance(fine.exact.y[-1], problem["y_end"]) < 1e-12
    assert distance(fine.exact.y[-1], coarse.exact.y[-1]) < 1e-22


def test_the_natural_field_at_real_nodes_agrees_with_the_general_one():
    model = fl.Perceptron("pos")
    wide, narrow = (fl.integrate(model, "natural", [0.5, 3, 9, 6], 1, digits=d) for d in (DIGITS, 22))
    assert wide.end.reason == narrow.end.reason
    assert distance(wide.exact.y[-1], narrow.exact.y[-1]) < 1e-21
