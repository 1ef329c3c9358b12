"""The matrix C(τ) of a norm in which errors grow little over one step. It is a guess, made in float64."""

from __future__ import annotations

import functools
from typing import TypeAlias

import numpy as np
from flint import arb, arb_poly
from numpy.polynomial import chebyshev, polynomial
from numpy.typing import NDArray

from flowlab.numbers.types import FloatArray, NumberArray
from flowlab.proofs.enclosures.taylor_models import BallArray, ModelArray, Unproved
from flowlab.proofs.enclosures.tubes import Ellipsoid

PolynomialArray: TypeAlias = NDArray[np.object_]

_DEGREE = 20
_POINTS = -np.cos(np.linspace(0, np.pi, _DEGREE + 1))
# The ellipsoid is carried along by the linearised flow if the eigenvalues of A are at most this.
_MILD = 1.5
# No axis of the ellipsoid is shorter than this fraction of its extent in the coordinates.
_THINNEST = 1e-3


def sizes(entry: Ellipsoid, noise: BallArray) -> BallArray:
    """The size of the error in each coordinate, from the entry's widths and the step's noise."""
    return np.array([(x * x + y * y).mid().sqrt().mid() for x, y in zip(entry.widths(), noise, strict=True)])


def euclidean(entry: Ellipsoid, noise: BallArray) -> PolynomialArray:
    """A constant multiple of the identity as C, which suits a symmetric Jacobian."""
    square = (max(entry.widths()) ** 2 + max(noise) ** 2).mid()
    C = np.empty((len(noise),) * 2, dtype=object)
    for i, j in np.ndindex(C.shape):
        C[i, j] = arb_poly([square * (i == j)])
    return C


def adapted(A: ModelArray, entry: Ellipsoid, noise: BallArray) -> tuple[PolynomialArray, float]:
    """A C that follows the linearised flow, and the rate of growth that A's eigenvalues make inevitable.

    `noise` is the error that the step adds.
    """
    scale, n = sizes(entry, noise), len(A)
    outer = np.outer(scale, scale)
    first = (entry.C * entry.radius**2 / outer).astype(float) + np.diag((noise / scale).astype(float) ** 2)
    series = np.zeros((max(len(x.polynomial) for x in A.ravel().tolist()) or 1, n, n))
    for i, j in np.ndindex(n, n):
        entries = (A.item(i, j).polynomial * (scale[j] / scale[i])).coeffs()
        series[: len(entries), i, j] = entries
    try:
        samples = np.moveaxis(polynomial.polyval(_POINTS, series), -1, 0)
        eigenvalues = np.linalg.eigvals(samples)
        is_mild = abs(eigenvalues).max() <= _MILD
        maps = _propagators(series)[None] if is_mild else _projectors(samples)
    except np.linalg.LinAlgError:
        raise Unproved("the growth of errors could not be bounded") from None
    reach = abs(maps).max(axis=1).sum(axis=(0, 2))
    first = (first + np.diag(_THINNEST * reach) ** 2) / np.outer(reach, reach)
    maps = maps * (reach / reach[:, None])
    if not is_mild:
        first = _carried(maps[:, :1], first)[0]
    return _fitted(_carried(maps, first), outer * np.outer(reach, reach)), max(eigenvalues.real.max(), 0)


def _carried(maps: NumberArray, C: FloatArray) -> FloatArray:
    """Σ M C Mᴴ over the groups of `maps`, at each point."""
    return (maps @ C @ maps.conj().swapaxes(-1, -2)).sum(axis=0).real


def _propagators(series: FloatArray) -> NumberArray:
    """The linearised flow from τ = −1 to each point, by the Taylor series of Φ′ = AΦ."""
    terms: list[NumberArray | float] = [np.eye(series.shape[1])]
    for k in range(48):
        terms.append(sum(a @ b for a, b in zip(series, reversed(terms), strict=False)) / (k + 1))
    values = np.moveaxis(polynomial.polyval(_POINTS, np.array(terms)), -1, 0)
    return values @ np.linalg.inv(values[0])


def _projectors(samples: NumberArray) -> NumberArray:
    """A's spectral projectors, by group and point: one for each fast eigenvalue, and one for the rest."""
    values, vectors = np.linalg.eig(samples)
    middle, inverses = values[_DEGREE // 2], np.linalg.pinv(vectors, 0)
    ranked = np.append(np.sort(abs(middle))[::-1], 0)
    gaps = np.where(ranked[1:] < 8, ranked[:-1] / np.maximum(ranked[1:], 0.3), 0)
    least = ranked[gaps.argmax()]

    def distances(a: NumberArray) -> FloatArray:
        return abs(a[..., None] - middle) / (abs(a[..., None]) + abs(middle) + 0.1)

    groups = np.where(abs(middle) >= least, (distances(middle) < 0.02).argmax(axis=1), -1)
    members = groups[distances(values).argmin(axis=-1)]
    fast = [(vectors * (members == group)[:, None]) @ inverses for group in set(groups) - {-1}]
    return np.array([*fast, np.eye(len(middle)) - sum(fast)])


def _fitted(samples: FloatArray, scale: BallArray) -> PolynomialArray:
    """The lower triangle of C, as polynomials that interpolate its samples at `_POINTS`."""
    if not np.isfinite(samples).all():
        raise Unproved("the growth of errors could not be bounded")
    series = np.tensordot(_interpolation(), samples, 1)
    length = 1 + np.flatnonzero(abs(series).max(axis=(1, 2)) > 1e-13)[-1]
    C, basis = np.empty(scale.shape, dtype=object), _basis()
    for i, j in zip(*np.tril_indices(len(C)), strict=True):
        C[i, j] = sum(T * arb(c) for T, c in zip(basis, series[:length, i, j], strict=False)) * scale[i, j]
    return C


@functools.cache
def _interpolation() -> NumberArray:
    return np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE))


@functools.cache
def _basis() -> list[arb_poly]:
    return [arb_poly(chebyshev.cheb2poly(row).tolist()) for row in np.eye(_DEGREE + 1)]
