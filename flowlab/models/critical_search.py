"""A seeded search for critical points: from many starts at once in float64, and then each to its digits."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from flowlab.base.errors import AccuracyError, InputError
from flowlab.codegen.functions import Traced
from flowlab.models.critical import CriticalPoint, critical_point
from flowlab.models.objective import quantity
from flowlab.numbers.checks import whole
from flowlab.numbers.formats import FLOAT64

if TYPE_CHECKING:
    from flowlab.models.definition import Definition

_MOST_WEIGHTS, _MOST_STARTS, _STEPS = 30, 100_000, 300
# Weights beyond this are taken to be on their way to infinity.
_FAR = 1e3


def in_floats(definition: Definition, name: str, size: int) -> Any:
    """From rows of weights to rows of a quantity's entries."""
    if size > _MOST_WEIGHTS:
        raise InputError(f"the model has {size} weights; expected at most {_MOST_WEIGHTS} for a search")
    program = quantity(definition.objective, name, definition.weights(size))
    return Traced(program, definition.parameters).kernel(FLOAT64, FLOAT64).at_rows


@np.errstate(all="ignore")
def search(definition: Definition, starts: Any, seed: int) -> list[CriticalPoint]:
    """Each start is taken twice: to the nearest zero of the gradient, and downhill."""
    x = np.tile(_starts(definition, starts, seed), (2, 1))
    size, descends = x.shape[1], np.arange(len(x))[:, None] >= len(x) // 2
    loss, gradient, hessian = (in_floats(definition, name, size) for name in ("loss", "gradient", "hessian"))
    is_found = np.zeros(len(x), bool)
    for _ in range(_STEPS):
        if not len(rows := np.flatnonzero(~is_found & (abs(x).max(axis=1) < _FAR))):
            break
        g, scale = gradient(x[rows]), 1 + abs(x[rows]).max(axis=1, keepdims=True)
        sizes, vectors = np.linalg.eigh(np.nan_to_num(hessian(x[rows])).reshape(-1, size, size))
        residual, largest = abs(g).max(axis=1, keepdims=True) / scale, abs(sizes).max(axis=1, keepdims=True)
        damping = np.maximum(residual, 1e-9 * largest)
        inverses = np.where(descends[rows], 1 / (abs(sizes) + 2 * damping), sizes / (sizes**2 + damping**2))
        shares = np.einsum("kij,ki->kj", vectors, g) * inverses
        x[rows] -= np.nan_to_num(np.einsum("kij,kj->ki", vectors, shares))
        is_found[rows] = (residual <= 1e-13 * largest)[:, 0]

    x = x[is_found]
    x = x[np.argsort(abs(x).max(axis=1), kind="stable")]
    rough: list[tuple[float, np.ndarray]] = []
    found: list[CriticalPoint] = []
    for row, (value,), H in zip(x, loss(x), hessian(x), strict=True):
        sizes = np.linalg.eigvalsh(H.reshape(size, size))
        sizes[abs(sizes) < 1e-8 * abs(sizes).max()] = 0
        if any(_are_alike((value, sizes), known, 1e-6) for known in rough):
            continue
        rough.append((value, sizes))
        with contextlib.suppress(AccuracyError, InputError):
            new = critical_point(definition.locate(row), None)
            found += [new] * (not any(_are_alike(_signature(new), _signature(old), 1e-13) for old in found))
    return sorted(found, key=lambda point: (point.loss, point.index, point.nullity))


def _signature(point: CriticalPoint) -> tuple[float, np.ndarray]:
    return point.loss, point.eigenvalues


def _are_alike(a: tuple[float, np.ndarray], b: tuple[float, np.ndarray], tolerance: float) -> bool:
    """A symmetry keeps the spectrum. Along a family of degenerate points, only its signs stay."""
    scale = abs(a[1]).max()
    if not np.isclose(a[0], b[0], tolerance, tolerance**2 * scale) or any(np.sign(a[1]) != np.sign(b[1])):
        return False
    return not a[1].all() or np.allclose(a[1], b[1], 0, 100 * tolerance * scale)


def _starts(definition: Definition, starts: Any, seed: int) -> np.ndarray:
    if np.ndim(starts):
        return np.atleast_2d(definition.model.point("weights", starts).in_chart()).astype(float)
    if not (names := definition.model.coordinates):
        raise InputError(
            "the model's size is not known; expected its coordinates=, or rows of weights as starts"
        )
    count, rng = (
        whole(starts, "starts", 1, _MOST_STARTS),
        np.random.default_rng(whole(seed, "seed", 0, 2**63)),
    )
    return rng.normal(size=(count, len(names))) * np.exp(rng.uniform(-1, 2, size=(count, len(names))))
