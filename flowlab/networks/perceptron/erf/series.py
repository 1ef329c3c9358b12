"""Taylor coefficients about the best single unit, from which the fields near it are built without cancelling.

They come as (k, t): k[a, b] is a coefficient of the correlation of two units, and t[a] one of the
correlation of a unit with the teacher less the best unit. t[0] and t[1] vanish, since that unit is best.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.networks.perceptron.erf.plateau import SingleUnit
from flowlab.numbers.multiprecision import vector
from flowlab.numbers.types import Exact, ExactArray
from flowlab.tracing.eager import Eager
from flowlab_charts.moments import as_measure

Coefficients = tuple[ExactArray, ExactArray]


def node_and_mass(v: Exact, w: Sequence[Exact] | ExactArray) -> tuple[mpfr, mpfr]:
    """The node w²/(1 + w²) and the mass vw/√(1 + w²) of a unit on a scalar input."""
    node, mass = as_measure(Eager(mpfr(w[0])), Eager(mpfr(v)))
    assert isinstance(node, Eager) and isinstance(mass, Eager)
    return node.value, mass.value


def _kappa_series(x: mpfr, terms: int) -> list[mpfr]:
    """The Taylor coefficients of κ about x, from 2xκ′ + κ = (1 − x)^(−1/2).

    Each term loses the bits by which x lies below 1.
    """
    with gmpy2.context(precision=gmpy2.get_context().precision + terms * (2 - gmpy2.get_exp(x))):
        series, source = [gmpy2.asin(gmpy2.sqrt(x)) / gmpy2.sqrt(x)], gmpy2.rec_sqrt(1 - x)
        for n in range(terms - 1):
            series.append((source - (2 * n + 1) * series[n]) / (2 * x * (n + 1)))
            source *= (2 * n + 1) / ((2 * n + 2) * (1 - x))
    return series


def in_nodes(best: SingleUnit, terms: int) -> Coefficients:
    """The coefficients for κ(pp′), in powers of the nodes' distances from the best unit's node."""
    p, mass = node_and_mass(*best.unit()[::-1])
    kappa, powers = _kappa_series(p * p, 2 * terms), [p**n for n in range(2 * terms)]
    k = np.empty((terms, terms), dtype=object)
    for a, b in zip(*np.tril_indices(terms), strict=True):
        k[a, b] = k[b, a] = sum(
            kappa[a + b - j] * powers[a + b - 2 * j] * (math.comb(a + b - j, a) * math.comb(a, j))
            for j in range(b + 1)
        )
    t = -mass * k[0]
    for node, weight in (node_and_mass(*unit) for unit in best.teacher):
        t += vector(weight * node**a * term for a, term in enumerate(_kappa_series(p * node, terms)))
    t[: terms if best.is_teacher else 2] = mpfr(0)
    return k, t


def in_weights(best: SingleUnit, terms: int) -> Coefficients:
    """The coefficients in powers of w − s, with the factor 2/π."""
    (k, t), (s,) = in_nodes(best, terms), best.unit()[0]

    def power(exponent: mpfr) -> ExactArray:
        """(1 + w²)^exponent, from the differential equation that it solves."""
        series = [mpfr(0), (1 + s * s) ** exponent]
        for n in range(terms - 1):
            following = 2 * s * (exponent - n) * series[-1] + (2 * exponent - n + 1) * series[-2]
            series.append(following / ((n + 1) * (1 + s * s)))
        return vector(series[1:])

    shift = -power(mpfr(-1))
    shift[0] = mpfr(0)
    # Column j is the series of a unit's mass, times the j-th power of its node's distance.
    columns = [np.convolve(vector([s, mpfr(1)]), power(mpfr(-0.5)))[:terms]]
    while len(columns) < terms:
        columns.append(np.convolve(columns[-1], shift)[:terms])
    change, factor = np.column_stack(columns), 2 / gmpy2.const_pi()
    return change @ k @ change.T * factor, change @ t * factor
