"""Inequalities between symmetric matrices of Taylor models, for all τ in [−1, 1]."""

from __future__ import annotations

import numpy as np
import scipy.linalg
from flint import arb

from flowlab.proofs.enclosures.taylor_models import ModelArray, TaylorModel, Unproved

as_models: np.ufunc = np.frompyfunc(TaylorModel.of, 1, 1)
values_at: np.ufunc = np.frompyfunc(TaylorModel.at, 2, 1)
_restricted: np.ufunc = np.frompyfunc(TaylorModel.on, 3, 1)


def is_positive_definite(matrix: ModelArray, halvings: int) -> bool:
    """Whether the pivots of Gaussian elimination on the lower triangle are certainly positive.

    Where that fails, the interval is halved, up to so many times.
    """
    rows = matrix.copy()
    try:
        for k in range(len(rows)):
            if not rows[k, k].range() > 0:
                raise Unproved
            inverse = rows[k, k].inverse() if k + 1 < len(rows) else None
            for i in range(k + 1, len(rows)):
                rows[i, k + 1 : i + 1] -= rows[k + 1 : i + 1, k] * (rows[i, k] * inverse)
        return True
    except Unproved:
        halves = (_restricted(matrix, arb(a), arb(a + 1)) for a in (-1, 0))
        return halvings > 0 and all(is_positive_definite(half, halvings - 1) for half in halves)


def least_factor(A: ModelArray, B: ModelArray, margin: float = 0.0, halvings: int = 4) -> arb:
    """A number λ for which λB − A is positive definite, and which is not much larger than it has to be."""
    A, B = as_models(A), as_models(B)
    low, high = _sampled(A, B, 7 if halvings else 1)
    margin += 0.2 * (high - low) + 1e-4 * abs(high) + 1e-20
    for factor in (1, 6, 36):
        if is_positive_definite(B * (bound := arb(high + factor * margin)) - A, halvings):
            return bound
    raise Unproved("the growth of errors could not be bounded")


def _sampled(A: ModelArray, B: ModelArray, count: int) -> tuple[float, float]:
    """The range of the pencil's largest eigenvalue at some points. It is only a guess."""
    found = []
    for tau in np.cos(np.linspace(0, np.pi, count)):
        a, b = values_at(A, arb(tau)), values_at(B, arb(tau))
        scale = np.array([1 / abs(x).mid().sqrt() for x in b.diagonal()], dtype=object)
        try:
            a, b = ((x * np.outer(scale, scale)).astype(float) for x in (a, b))
            found.append(scipy.linalg.eigh(a, b, eigvals_only=True)[-1])
        except ValueError:
            raise Unproved("the growth of errors could not be bounded") from None
    return min(found), max(found)
