"""A seeded search for critical points: from many starts at once in float64, and then each to its digits.

Damped steps find points of any degeneracy, at about the scale of their starts. Newton's steps, which do not
depend on the scale of the loss or of any weight, find the isolated ones at every scale.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from flowlab.base.errors import AccuracyError, InputError
from flowlab.codegen.functions import Traced
from flowlab.models.critical import CriticalPoint, critical_point
from flowlab.models.objective import quantity
from flowlab.numbers.checks import whole
from flowlab.numbers.exact import Reals
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.types import BoolArray, FloatArray

if TYPE_CHECKING:
    from flowlab.models.definition import Definition

_MOST_WEIGHTS, _MOST_STARTS, _STEPS = 30, 100_000, 300
# Damped steps that lead this many times as far as the starts lie are on their way to infinity.
_FAR = 1e3
# Random starts are also taken up to this many decades larger and smaller.
_DECADES = 9

# From rows of weights to rows of a quantity's entries.
OnRows = Callable[[FloatArray], FloatArray]


def in_floats(definition: Definition, name: str, size: int) -> OnRows:
    """The quantity `name` of `Local`, as a float64 function of rows of weights."""
    if size > _MOST_WEIGHTS:
        raise InputError(f"the model has {size} weights; expected at most {_MOST_WEIGHTS} for a search")
    program = quantity(definition.objective, name, definition.weights(size))
    return Traced(program, definition.parameters).kernel(FLOAT64, FLOAT64).at_rows


@np.errstate(all="ignore")
def search(definition: Definition, starts: Reals, seed: int) -> list[CriticalPoint]:
    """The critical points that are reached from a number of random starts, or from rows of weights."""
    near, spread = _starts(definition, starts, seed)
    size, reach = near.shape[1], _FAR * (max(abs(near).max(), 1) if np.asarray(starts).ndim else 1)
    loss, gradient, hessian = (in_floats(definition, name, size) for name in ("loss", "gradient", "hessian"))
    found: list[CriticalPoint] = []
    for x, may_degenerate in (
        (_by_damped_steps(gradient, hessian, near, reach), True),
        (_by_newton(gradient, hessian, spread), False),
    ):
        tried = [] if may_degenerate else [*map(_signature, found)]
        x = x[np.argsort(abs(x).max(axis=1), kind="stable")]
        for row, (value,), H in zip(x, loss(x), hessian(x), strict=True):
            sizes = np.linalg.eigvalsh(H.reshape(size, size))
            sizes[abs(sizes) < 1e-8 * abs(sizes).max() * may_degenerate] = 0
            if any(_are_alike((value, sizes), known, 1e-6) for known in tried):
                continue
            tried.append((value, sizes))
            with contextlib.suppress(AccuracyError, InputError):
                new = critical_point(definition.locate(row), None)
                is_known = any(_are_alike(_signature(new), _signature(old), 1e-13) for old in found)
                # Far out, a saturated unit looks like a degenerate point in any arithmetic.
                if not is_known and (may_degenerate or not new.nullity):
                    found.append(new)
    return sorted(found, key=lambda point: (point.loss, point.index, point.nullity))


def _twice(starts: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Two copies of the starts, and a mask of the second.

    The first is taken to the nearest zero of the gradient, and the second downhill.
    """
    return np.tile(starts, (2, 1)), np.arange(2 * len(starts))[:, None] >= len(starts)


def _apply(vectors: FloatArray, factors: FloatArray, g: FloatArray) -> FloatArray:
    """For each row, the matrix with these eigenvectors and eigenvalues, times g."""
    return np.nan_to_num(np.einsum("kij,kj->ki", vectors, np.einsum("kij,ki->kj", vectors, g) * factors))


def _by_damped_steps(gradient: OnRows, hessian: OnRows, starts: FloatArray, reach: float) -> FloatArray:
    """The points at which damped steps converge, within `reach` of the origin."""
    (x, descends), size = _twice(starts), starts.shape[1]
    is_found = np.zeros(len(x), bool)
    for _ in range(_STEPS):
        if not len(rows := np.flatnonzero(~is_found & (abs(x).max(axis=1) < reach))):
            break
        g, scale = gradient(x[rows]), 1 + abs(x[rows]).max(axis=1, keepdims=True)
        sizes, vectors = np.linalg.eigh(np.nan_to_num(hessian(x[rows])).reshape(-1, size, size))
        residual, largest = abs(g).max(axis=1, keepdims=True) / scale, abs(sizes).max(axis=1, keepdims=True)
        damping = np.maximum(residual, 1e-9 * largest)
        inverses = np.where(descends[rows], 1 / (abs(sizes) + 2 * damping), sizes / (sizes**2 + damping**2))
        x[rows] -= _apply(vectors, inverses, g)
        is_found[rows] = (residual <= 1e-13 * largest)[:, 0]
    return x[is_found]


def _by_newton(gradient: OnRows, hessian: OnRows, starts: FloatArray) -> FloatArray:
    """The regular points at which Newton's method converges.

    No step changes a weight by more than the sum of its size and its size at the start.
    """
    (x, descends), size = _twice(starts), starts.shape[1]
    first = np.where(x, abs(x), abs(x).max(axis=1, keepdims=True) + ~x.any(axis=1, keepdims=True))
    is_found, is_lost = np.zeros((2, len(x)), bool)
    for _ in range(_STEPS // 2):
        if not len(rows := np.flatnonzero(~is_found & ~is_lost)):
            break
        g, H = gradient(x[rows]), hessian(x[rows]).reshape(-1, size, size)
        # Ruiz's equilibration makes the largest entry of each row of H about 1.
        scales = np.ones(g.shape)
        for _ in range(8):
            scales /= np.sqrt(abs(H * scales[:, None] * scales[..., None]).max(axis=2))
        scaled = H * scales[:, None] * scales[..., None]
        is_lost[rows] = ~(np.isfinite(scaled).all(axis=(1, 2)) & np.isfinite(g).all(axis=1))
        sizes, vectors = np.linalg.eigh(np.nan_to_num(scaled, posinf=0, neginf=0))
        signs = np.where(descends[rows], 1, np.sign(sizes))
        step = scales * _apply(vectors, signs / np.maximum(abs(sizes), 1e-13), scales * g)
        length = (abs(step) / (abs(x[rows]) + first[rows])).max(axis=1)
        x[rows] -= step / np.maximum(length, 1)[:, None]
        is_settled = (abs(step) <= 1e-9 * abs(x[rows]) + 1e-30 * first[rows]).all(axis=1) | (length < 1e-15)
        is_found[rows] = is_settled & ~is_lost[rows] & (abs(sizes).min(axis=1) > 1e-10)
        is_lost[rows] |= is_settled
    return x[is_found]


def _signature(point: CriticalPoint) -> tuple[float, FloatArray]:
    return point.loss, point.eigenvalues


def _are_alike(a: tuple[float, FloatArray], b: tuple[float, FloatArray], tolerance: float) -> bool:
    """Whether two pairs (loss, eigenvalues) belong to one critical point, up to symmetry.

    A symmetry keeps the spectrum. Along a family of degenerate points, only its signs stay.
    """
    least = abs(a[1][a[1] != 0]).min(initial=np.inf) if a[1].any() else 0
    if not np.isclose(a[0], b[0], tolerance, tolerance**2 * least) or any(np.sign(a[1]) != np.sign(b[1])):
        return False
    return not a[1].all() or np.allclose(a[1], b[1], 100 * tolerance, 0)


def _starts(definition: Definition, starts: Reals, seed: int) -> tuple[FloatArray, FloatArray]:
    """The starts for damped steps, and the starts for Newton's method."""
    if np.asarray(starts).ndim:
        given = np.atleast_2d(definition.model.point("weights", starts).in_chart()).astype(float)
        return given, given
    if not (names := definition.model.coordinates):
        raise InputError(
            "the model's size is not known; expected its coordinates=, or rows of weights as starts"
        )
    shape = whole(starts, "starts", 1, _MOST_STARTS), len(names)
    rng = np.random.default_rng(whole(seed, "seed", 0, 2**63))
    near = rng.normal(size=shape) * np.exp(rng.uniform(-1, 2, size=shape))
    # A quadrature has a scale of its own, and is slow far from it.
    if getattr(definition.function("loss", definition.weights(len(names))), "has_quadrature", False):
        return near, near
    decades = [rng.uniform(-_DECADES, _DECADES, (shape[0], columns)) for columns in (1, len(names))]
    return near, np.vstack([near, *(near * 10**exponents for exponents in decades)])
