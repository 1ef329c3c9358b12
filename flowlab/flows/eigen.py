"""The eigenpairs of a small symmetric matrix as straight-line code, by Jacobi's rotations.

The rotations themselves are never differentiated. Derivatives come from perturbation theory.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.matrices import identity, symmetric
from flowlab.tracing.derivatives import stop_gradient, symbols, variation


class Eigensystem:
    """`values` ascend and `basis` has their vectors as columns. Neither carries a derivative."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.values, self.basis = _diagonalise(stop_gradient(matrix))
        # The first-order change of the matrix, in that basis.
        self.change = symmetric(self.basis.T @ variation(matrix) @ self.basis)

    @functools.cached_property
    def live_values(self) -> np.ndarray:
        return self.values + self.change.diagonal()

    def live_vector(self, k: int) -> np.ndarray:
        """A simple eigenvalue's vector, with its derivative."""
        others = [j for j in range(len(self.values)) if j != k]
        return self.basis[:, k] + sum(
            self.basis[:, j] * (self.change[j, k] / (self.values[k] - self.values[j])) for j in others
        )

    def apply(self, psi: np.ndarray, divided: Callable[[int, int], Any], x: np.ndarray) -> np.ndarray:
        """ψ(matrix) x, given ψ at the eigenvalues and its divided differences (Daleckii and Krein)."""
        n, modes = len(x), x @ self.basis
        differences = symmetric([[divided(i, j) if i <= j else 0 for j in range(n)] for i in range(n)])
        return self.basis @ (psi * modes + (differences * self.change) @ modes)


def _diagonalise(A: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    tape, n = A[0, 0].tape, len(A)
    A, Q, pairs = A.copy(), symbols(tape, identity(n)), list(itertools.combinations(range(n), 2))
    norm = sum(abs(x) for x in A.flat)
    negligible = norm * mpq(1, 2 ** (tape.bits + 8))
    # Convergence is quadratic once it has set in.
    for _ in range(math.ceil(math.log2(tape.bits)) + (n > 4) + (n > 8) if n > 2 else 1):
        for p, q in pairs:
            off, gap = A[p, q], A[q, q] - A[p, p]
            slope = 2 * off / (gap + gap.if_less(0, -1, 1) * np.sqrt(gap * gap + 4 * off * off))
            tangent = negligible.if_less(abs(off), slope, 0)
            cosine = 1 / np.sqrt(1 + tangent * tangent)
            sine, diagonal = tangent * cosine, (A[p, p] - tangent * off, A[q, q] + tangent * off)
            for M in (A, Q):
                M[:, p], M[:, q] = M[:, p] * cosine - M[:, q] * sine, M[:, p] * sine + M[:, q] * cosine
            A[p], A[q] = A[:, p].copy(), A[:, q].copy()
            (A[p, p], A[q, q]), A[p, q], A[q, p] = diagonal, 0 * off, 0 * off

    # What has not converged must not pass for an answer.
    left = sum((abs(A[pair]) for pair in pairs), 0 * norm)
    spoiler = (negligible * 2**16).if_less(left, np.sqrt(-left), 0)
    columns = list(np.vstack([A.diagonal() + spoiler, Q]).T)
    for sweep in range(n):
        for k in range(sweep % 2, n - 1, 2):
            a, b = columns[k : k + 2]
            columns[k] = [b[0].if_less(a[0], y, x) for x, y in zip(a, b, strict=True)]
            columns[k + 1] = [b[0].if_less(a[0], x, y) for x, y in zip(a, b, strict=True)]
    ordered = np.array(columns, dtype=object).T
    return ordered[0], ordered[1:]
