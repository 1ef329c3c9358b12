"""A model that is added in this file alone, with a parameter, a special field and an end of its own."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pytest

import flowlab as fl
from flowlab.flows.systems.flow import GENERAL, SPECIAL
from flowlab.models.definition import Definition
from flowlab.models.objective import Objective
from flowlab.models.state import SpecialField
from flowlab.results.readout import record_of
from flowlab.solver.ends import Ending


@dataclass(frozen=True)
class WellObjective(Objective):
    """L = k(eˣ − x). Its gradient k(eˣ − 1) cancels near 0, and its metric vanishes at x = 1."""

    parameters = 1

    def loss(self, x, p):
        return p[0] * (np.exp(x[0]) - x[0])

    def fisher(self, x, p):
        return np.array([[x[0] - 1]])


@dataclass
class NearZero(SpecialField):
    layout: object

    def field(self):
        return self.layout.program(lambda state: [-state.model[0] * np.expm1(state.y[0])]), []

    def guard(self):
        return self.layout.program(lambda state: state.extra[0] - state.y[0] ** 2, 1), [0.25]

    def hint(self):
        return self.layout.program(lambda state: state.y[0] ** 2 - state.extra[0], 1), [0.01]

    def suits(self, y):
        return y[0] ** 2 < 0.01


class WellDefinition(Definition):
    def special_field(self, layout, tolerance):
        return NearZero(layout)

    def name_end(self, near, far, power):
        return Ending(fl.Reason.BLOW_UP, "the metric vanished.") if abs(near[0] - 1) < 1e-3 else None


class Well(fl.Model):
    coordinates = ("x",)

    def __init__(self, k):
        self.k = k

    def _define(self):
        return WellDefinition(self, WellObjective(), [self.k])


@pytest.mark.parametrize("k", [1, Fraction(5, 2)])
def test_its_special_field_takes_over_and_keeps_the_digits(k):
    run = fl.integrate(Well(k), "plain", [1], 40, floor=1e-200)
    assert run.y[:, 0] == pytest.approx(-np.log1p(np.expm1(-1) * np.exp(-float(k) * run.t)), rel=1e-10, abs=0)
    states = [segment.frame.discrete for segment in record_of(run).solution.segments]
    assert list(dict.fromkeys(states)) == [GENERAL, SPECIAL]


def test_it_names_its_end():
    assert fl.integrate(Well(1), "natural", [2], 10, digits=6).end.message.endswith("the metric vanished.")
