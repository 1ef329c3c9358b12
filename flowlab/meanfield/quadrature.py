"""Averages over a correlated Gaussian pair, for functions that are smooth between known kinks."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from scipy.special import roots_legendre

from flowlab.base.errors import FlowWarning, InputError
from flowlab.numbers.types import FloatArray

Elementwise = Callable[[FloatArray], FloatArray]

REACH = 10.0  # in standard deviations; the density there is 1e-22
TOLERANCE = 1e-11
NODES_A_PIECE = (32, 64, 128, 256, 512)

_legendre = cache(roots_legendre)


def pair_average(f: Elementwise, g: Elementwise, q: float, c: float, kinks: Sequence[float]) -> float:
    """E[f(a) g(b)], where a and b have mean 0, variance q and covariance c."""
    previous = math.inf
    for nodes in NODES_A_PIECE:
        terms = _terms(f, g, q, c, np.sort(kinks), nodes)
        average, size = float(terms.sum()), float(np.abs(terms).sum())
        if not math.isfinite(average):
            raise InputError(f"the activation averages to {average} at variance {q:g}; expected a number")
        change, previous = abs(average - previous), average
        if change <= TOLERANCE * size:
            return average
    warnings.warn(
        f"an average of the activation at variance {q:g} is good to about {change / size:.0e} only; "
        "list in `kinks` the points where it bends sharply",
        FlowWarning,
        stacklevel=2,
    )
    return average


def _terms(f: Elementwise, g: Elementwise, q: float, c: float, kinks: FloatArray, nodes: int) -> FloatArray:
    """The weighted terms of `pair_average`, with so many nodes on each piece."""
    a, weights = _normal_quadrature(np.zeros(1), math.sqrt(q), kinks, nodes)
    a, weights = a[0], weights[0]
    r = min(max(c / q, -1.0), 1.0)
    if abs(r) == 1:
        return weights * f(a) * g(r * a)
    # Given a, b is normal with mean r a and variance q (1 − r²).
    b, weights_given_a = _normal_quadrature(r * a, math.sqrt(q * (1 - r * r)), kinks, nodes)
    return (weights * f(a))[:, None] * weights_given_a * g(b)


def _normal_quadrature(
    means: FloatArray, deviation: float, kinks: FloatArray, nodes: int
) -> tuple[FloatArray, FloatArray]:
    """A row of points and weights for each mean: Gauss–Legendre on every piece between the kinks."""
    cuts = (np.array([-math.inf, *kinks, math.inf]) - means[:, None]) / deviation
    cuts = np.clip(cuts, -REACH, REACH)[..., None]
    half = np.diff(cuts, axis=1) / 2
    unit_points, unit_weights = _legendre(nodes)
    z = cuts[:, :-1] + half * (1 + unit_points)
    weights = half * unit_weights * np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return means[:, None] + deviation * z.reshape(len(means), -1), weights.reshape(len(means), -1)
