"""The eigenvalues of a symmetric matrix of mpfr numbers, at the current precision."""

from __future__ import annotations

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError
from flowlab.numbers.multiprecision import vector


def eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """Ascending, by Householder's reflections and then QR steps with Wilkinson's shift."""
    if not all(map(gmpy2.is_finite, matrix.flat)):
        return matrix[0] * np.nan
    d, e = _tridiagonal(matrix + mpfr(0))
    negligible, found = max(map(abs, d + e)) * gmpy2.exp2(-gmpy2.get_context().precision), []
    for _ in range(100 * len(matrix)):
        while e and abs(e[-1]) <= negligible:
            found.append(d.pop())
            e.pop()
        if not e:
            return vector(sorted(found + d))
        _chase(d, e, max((k + 1 for k, x in enumerate(e) if abs(x) <= negligible), default=0))
    raise AccuracyError("the eigenvalues did not settle")


def _tridiagonal(A: np.ndarray) -> tuple[list[mpfr], list[mpfr]]:
    diagonal, beside = [A[0, 0]], []
    while len(A) > 1:
        v, A = A[1:, 0].copy(), A[1:, 1:]
        beside.append(length := gmpy2.copy_sign(gmpy2.sqrt(v @ v), v[0]))
        if length:
            v[0] += length
            image = A @ v / (length * v[0])
            update = np.outer(v, image - v * (v @ image / (2 * length * v[0])))
            A = A - update - update.T
        diagonal.append(A[0, 0])
    return diagonal, beside


def _chase(d: list[mpfr], e: list[mpfr], first: int) -> None:
    """One implicit step on the block from `first` to the end."""
    half = (d[-2] - d[-1]) / 2
    shift = d[-1] - e[-1] ** 2 / (half + gmpy2.copy_sign(gmpy2.hypot(half, e[-1]), half))
    x, bulge = d[first] - shift, e[first]
    for k in range(first, len(e)):
        length = gmpy2.hypot(x, bulge)
        c, s = x / length, bulge / length
        if k > first:
            e[k - 1] = length
        turn = s * (d[k + 1] - d[k]) + 2 * c * e[k]
        d[k], d[k + 1], e[k] = d[k] + s * turn, d[k + 1] - s * turn, c * turn - e[k]
        if k + 1 < len(e):
            x, bulge, e[k + 1] = e[k], s * e[k + 1], c * e[k + 1]
