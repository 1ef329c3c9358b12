"""The plain flow of two units on a scalar input, near the plateau, without cancellation.

The correlation of the error with a unit at s* + d is a power series g(d). Its coefficients are linear in the
student's moments about s*, and the two largest parts of them, which cancel, are left out exactly.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from flowlab.arithmetic.formats import FLOAT64, Arithmetic
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.codegen.user_functions import cached
from flowlab.flows.state import Layout, State
from flowlab.perceptron.erf import series
from flowlab.perceptron.erf.plateau import BestUnit
from flowlab.tracing.program import Program


def terms_for(arithmetic: Arithmetic) -> int:
    return 20 if arithmetic == FLOAT64 else 36


def radius(s: float, terms: int, rtol: float) -> float:
    """Within this distance of s, what the series leaves out is below the tolerance, relative to u³."""
    return math.sqrt(s * s + 0.5) * min(1 / 8, (rtol / 1000) ** (1 / (terms - 3)))


@cached
def coefficients(best: BestUnit, terms: int) -> list[Any]:
    with precision(MASTER_BITS):
        k, t = series.in_weights(best, terms)
    return [*t[2:], *(k[a, b] for a, b in _entries(terms))]


def _entries(terms: int) -> list[tuple[int, int]]:
    return [(a, b) for a in range(terms) for b in range(a + 1) if a + b <= terms]


def distances(state: State) -> tuple[Any, Any]:
    """w₁ − s* and w₂ − s*."""
    (u, z, _, _), shift = state.y, state.offset[2]
    return shift + u * ((z - 1) / 2), shift + u * ((z + 1) / 2)


@cached
def field(layout: Layout, terms: int) -> Program:
    """In the overlap chart, with the origin at the plateau. Its own parameters are `coefficients`."""

    def velocity(state: State) -> np.ndarray:
        (_, z, _, r), (_, _, shift, gain) = state.y, state.offset
        d, v = np.array(distances(state)), np.array([r * (1 + z) / 2, r * (1 - z) / 2])
        moments, weighted = [gain, r * shift], v * d
        while len(moments) < terms:
            weighted = weighted * d
            moments.append(weighted.sum())

        g = [0, 0, *-state.own[: terms - 2]]
        # The smallest terms are added first.
        for (a, b), k in reversed(list(zip(_entries(terms), state.own[terms - 2 :], strict=True))):
            g[a] += k * moments[b]
            if a != b:
                g[b] += k * moments[a]
        value, slope = 0 * d, 0 * d
        for coefficient in reversed(g):
            value, slope = value * d + coefficient, slope * d + value
        return state.velocity_from(None, [*(-v * slope), *-value])

    return layout.program(velocity, terms - 2 + len(_entries(terms)))
