"""A flow that is added in this file alone gets charts, events, sweeps and files."""

from dataclasses import dataclass

import mpmath
import numpy as np
import pytest

import flowlab as fl
from flowlab.flows.flow import Flow, Rule
from flowlab.tracing.solves import solve_unpivoted


def newton(local, rate):
    return -rate * solve_unpivoted(local.hessian, local.gradient)


@dataclass(frozen=True, repr=False)
class Newton(Flow):
    """ξ̇ = −rate · H⁻¹∇L, along which the gradient decays as exp(−rate · t)."""

    rate: float = 1
    name = "newton"
    _options = ("rate",)

    def _rule(self, size):
        return Rule(newton)


MODEL = fl.Model(lambda x: np.cosh(x[0]) + np.exp(x[1]) - x[1] + x[0] * x[1] / 4)


def test_it_has_its_digits():
    run = fl.integrate(MODEL, Newton("0.5"), [1, 0.5], 2, digits=20)
    first, last = (MODEL.gradient(point, digits=25) for point in (run.start, run.end.point))
    with mpmath.workdps(30):
        assert max(abs(last / first * mpmath.e - 1)) < 1e-19


def test_it_runs_on_the_perceptron_in_a_sweep_and_from_a_file(tmp_path):
    model, starts = fl.Perceptron("in", units=1), [[1.1, 1.05], [0.9, 0.95]]
    swept = fl.sweep(model, Newton(2), starts, 1, digits=8)
    assert swept.counts == {"reached": 2}
    for start, end in zip(starts, swept.final(), strict=True):
        assert model.gradient(end) == pytest.approx(model.gradient(start) * np.exp(-2), abs=1e-8)
    swept[0].save(tmp_path / "run.h5")
    later = fl.load(tmp_path / "run.h5").extend(2, flow=Newton(2))
    assert model.gradient(later.end.point) == pytest.approx(model.gradient(starts[0]) * np.exp(-4), abs=1e-8)
