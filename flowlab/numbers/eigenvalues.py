"""The eigenvalues of a symmetric matrix of mpfr numbers, at the current precision.

The libraries are as accurate, but slower. At 256 bits and order 30, mpmath's `eigsy` takes ten times as long.
FLINT has only a solver for general complex matrices, which takes twice as long, and seven times for a matrix
of low rank. Both also have one precision for all threads.
"""

from __future__ import annotations

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError
from flowlab.numbers.multiprecision import vector
from flowlab.numbers.types import ExactArray


def eigenvalues(matrix: ExactArray) -> ExactArray:
    """The eigenvalues in ascending order, by Householder's reflections and then implicit QR steps.

    They are all NaN if an entry is not finite.
    """
    if not all(map(gmpy2.is_finite, matrix.flat)):
        return matrix[0] * np.nan
    d, e = _tridiagonal(matrix + mpfr(0))
    negligible = max(map(abs, d + e)) * gmpy2.exp2(-gmpy2.get_context().precision)
    found = []
    for _ in range(100 * len(matrix)):
        while e and abs(e[-1]) <= negligible:
            found.append(d.pop())
            e.pop()
        if not e:
            return vector(sorted(found + d))
        _qr_step(d, e, max((k + 1 for k, x in enumerate(e) if abs(x) <= negligible), default=0))
    raise AccuracyError("the eigenvalues did not settle")


def _tridiagonal(A: ExactArray) -> tuple[list[mpfr], list[mpfr]]:
    """The diagonal and the subdiagonal of a tridiagonal matrix with the same eigenvalues."""
    diagonal, subdiagonal = [A[0, 0]], []
    while len(A) > 1:
        v, A = A[1:, 0].copy(), A[1:, 1:]
        length = gmpy2.copy_sign(gmpy2.sqrt(v @ v), v[0])
        subdiagonal.append(length)
        if length:
            v[0] += length
            image = A @ v / (length * v[0])
            update = np.outer(v, image - v * (v @ image / (2 * length * v[0])))
            A = A - update - update.T
        diagonal.append(A[0, 0])
    return diagonal, subdiagonal


def _qr_step(d: list[mpfr], e: list[mpfr], first: int) -> None:
    """One implicit QR step with Wilkinson's shift, in place, on the block from `first` to the end."""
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
