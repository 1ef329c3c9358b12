"""Small dense matrices of Python objects."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from flowlab.numbers.types import Number, NumberArray


def solve(matrix: NumberArray, right: NumberArray) -> NumberArray:
    """matrix⁻¹ · right by Gauss's elimination with partial pivoting."""
    n = len(matrix)
    rows = np.column_stack([matrix, right]).astype(object)
    for k in range(n):
        best = k + int(np.argmax(abs(rows[k:, k])))
        rows[[k, best]] = rows[[best, k]]
        rows[k, k + 1 :] *= 1 / rows[k, k]
        rows[k + 1 :, k + 1 :] -= np.outer(rows[k + 1 :, k], rows[k, k + 1 :])
    for k in reversed(range(n)):
        rows[:k, n:] -= np.outer(rows[:k, k], rows[k, n:])
    return rows[:, n:].reshape(np.shape(right))


def identity(n: int) -> NumberArray:
    return np.eye(n, dtype=object)


def inverse(matrix: NumberArray) -> NumberArray:
    return solve(matrix, identity(len(matrix)))


def symmetric(matrix: NumberArray | Sequence[Sequence[Number] | NumberArray]) -> NumberArray:
    """The symmetric matrix with this upper triangle. Traced code then computes each entry once."""
    square = np.array(matrix, dtype=object)
    return np.where(np.tri(len(square), dtype=bool), square.T, square)
