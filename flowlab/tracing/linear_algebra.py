"""NumPy's `solve`, `inv` and `det`, and sparse products, on stand-ins for numbers."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np

from flowlab.numbers.types import IntArray, Number, NumberArray

if TYPE_CHECKING:
    from flowlab.tracing.scalar import Scalar

# Turns any number into a stand-in.
Like = Callable[[Number], "Scalar"]


def solve(like: Like, matrix: NumberArray, right: NumberArray) -> NumberArray:
    n = len(matrix)
    if len(right) != n:
        raise ValueError(f"the right side has {len(right)} rows; expected {n}")
    rows, _ = _triangular(like, matrix, right.reshape(n, -1))
    for k in reversed(range(n)):
        for j in range(k + 1, n):
            rows[k, n:] -= rows[j, n:] * rows[k, j : j + 1]
        rows[k, n:] /= rows[k, k : k + 1]
    return rows[:, n:].reshape(right.shape)


def inverse(like: Like, matrix: NumberArray) -> NumberArray:
    return solve(like, matrix, np.eye(len(matrix), dtype=object))


def determinant(like: Like, matrix: NumberArray) -> Number:
    rows, sign = _triangular(like, matrix, matrix[:, :0])
    return sign * np.prod(rows.diagonal())


def _triangular(like: Like, matrix: NumberArray, right: NumberArray) -> tuple[NumberArray, Scalar]:
    """[matrix, right] after Gaussian elimination with partial pivoting, and the sign of the permutation.

    A solution is smooth where the pivot changes, so rows are exchanged by selection and there is no guard.
    """
    n = len(matrix)
    if matrix.shape != (n, n):
        raise ValueError(f"the matrix has shape {matrix.shape}; expected a square one")
    rows, sign = np.frompyfunc(like, 1, 1)(np.hstack([matrix, right])), like(1)
    # A constant matrix is eliminated in floats too, which gives its pivots and keeps its zeros.
    floats = matrix.astype(float) if all(isinstance(x, Real) for x in matrix.flat) else None
    for k in range(n):
        if floats is None:
            for i in range(k + 1, n):
                first, second = rows[k, k].apply("abs"), rows[i, k].apply("abs")
                for j in range(k, rows.shape[1]):
                    a, b = rows[k, j], rows[i, j]
                    rows[k, j], rows[i, j] = first.if_less(second, b, a), first.if_less(second, a, b)
                sign = first.if_less(second, -sign, sign)
        else:
            pivot = k + int(np.argmax(abs(floats[k:, k])))
            if floats[pivot, k] == 0:
                raise np.linalg.LinAlgError("Singular matrix")
            rows[[k, pivot]], floats[[k, pivot]] = rows[[pivot, k]], floats[[pivot, k]]
            floats[k + 1 :] -= np.outer(floats[k + 1 :, k] / floats[k, k], floats[k])
            sign = sign if pivot == k else -sign
        rows[k + 1 :, k + 1 :] -= np.outer(rows[k + 1 :, k] / rows[k, k : k + 1], rows[k, k + 1 :])
    return rows, sign


def sparse_product(
    height: int, rows: IntArray, columns: IntArray, entries: NumberArray, other: NumberArray
) -> NumberArray:
    """A matrix of numbers, given by its nonzero entries, times an array of objects."""
    operands, totals = list(other), list(np.zeros((height, *other.shape[1:]), dtype=object))
    is_empty = [True] * height
    for row, column, entry in zip(rows.tolist(), columns.tolist(), entries.tolist(), strict=True):
        term = operands[column] if entry == 1 else entry * operands[column]
        totals[row] = term if is_empty[row] else totals[row] + term
        is_empty[row] = False
    return np.fromiter(totals, object) if other.ndim == 1 else np.array(totals, dtype=object)
