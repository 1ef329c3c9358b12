"""The plain flow of two units on a scalar input, near the plateau, without cancellation.

The correlation of the error with a unit at s* + d is a power series g(d). Its coefficients are linear in the
student's moments about s*, and the two largest parts of them, which cancel, are left out exactly.
"""

from __future__ import annotations

import math

import numpy as np
from gmpy2 import mpfr

from flowlab.models.state import SpecialField, State, StateLayout, Term
from flowlab.networks.perceptron.erf import series
from flowlab.networks.perceptron.erf.plateau import SingleUnit
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.types import ExactArray, SymbolArray
from flowlab.solver.system import Tolerance
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts import Overlap


class PlainSeries(SpecialField):
    """The series field, in an overlap chart whose `origin` is the plateau.

    By symmetry it is the same in all the mirror images of the chart.
    """

    def __init__(
        self, best: SingleUnit, origin: ExactArray, layout: StateLayout, tolerance: Tolerance
    ) -> None:
        self.best, self.origin, self.layout = best, origin, layout
        s, arithmetic, rtol = float(origin[2]), tolerance.arithmetic, tolerance.rtol
        self.terms = 20 if arithmetic == FLOAT64 else 36
        # Within this distance of s, what the series leaves out is below the tolerance, relative to u³.
        self.radius = math.sqrt(s * s + 0.5) * min(1 / 8, (rtol / 1000) ** (1 / (self.terms - 3)))
        # The general formula has errors of order 1 in the last place, beside a speed of order u³.
        self.entry_radius = min(0.7 * self.radius, (1e3 * 2.0**-arithmetic.bits / rtol) ** (1 / 3))

    def field(self) -> Term:
        return _field(self.layout, self.terms), _coefficients(self.best, self.terms)

    def guard(self) -> Term:
        return _within(self.layout, 1), [self.radius]

    def hint(self) -> Term:
        return _within(self.layout, -1), [self.entry_radius]

    def suits(self, y: ExactArray) -> bool:
        u, z, s, _ = map(float, y - self.origin)
        return abs(s) + abs(u) * (1 + abs(z)) / 2 < self.entry_radius


@cached
def _within(layout: StateLayout, sign: int) -> Program:
    """A function that has this sign where both units lie within a radius, its extra parameter, of s*."""

    def margin(state: State) -> Symbol:
        d1, d2 = _distances(state)
        return sign * (state.extra[0] ** 4 - d1**4 - d2**4)

    return layout.program(margin, 1)


@cached
def _coefficients(best: SingleUnit, terms: int) -> list[mpfr]:
    with precision(MASTER_BITS):
        k, t = series.in_weights(best, terms)
    return [*t[2:], *(k[a, b] for a, b in _entries(terms))]


def _entries(terms: int) -> list[tuple[int, int]]:
    return [(a, b) for a in range(terms) for b in range(a + 1) if a + b <= terms]


def _distances(state: State) -> tuple[Symbol, Symbol]:
    """w₁ − s* and w₂ − s*."""
    (u, z, _, _), shift = state.y, state.offset[2]
    return shift + u * ((z - 1) / 2), shift + u * ((z + 1) / 2)


@cached
def _field(layout: StateLayout, terms: int) -> Program:
    """The series field. Its extra parameters are `_coefficients`."""

    def velocity(state: State) -> SymbolArray:
        (_, z, _, r), (_, _, shift, gain) = state.y, state.offset
        d, v = np.array(_distances(state)), np.array([r * (1 + z) / 2, r * (1 - z) / 2])
        moments, weighted = [gain, r * shift], v * d
        while len(moments) < terms:
            weighted = weighted * d
            moments.append(weighted.sum())

        g = [0, 0, *-state.extra[: terms - 2]]
        # The smallest terms are added first.
        for (a, b), k in reversed(list(zip(_entries(terms), state.extra[terms - 2 :], strict=True))):
            g[a] += k * moments[b]
            if a != b:
                g[b] += k * moments[a]
        value, slope = 0 * d, 0 * d
        for coefficient in reversed(g):
            value, slope = value * d + coefficient, slope * d + value
        return Overlap().push(state.y, [*(-v * slope), *-value])

    return layout.program(velocity, terms - 2 + len(_entries(terms)))
