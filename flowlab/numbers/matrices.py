"""Small dense matrices of Python objects."""

from __future__ import annotations

from typing import Any

import numpy as np


def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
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


def identity(n: int) -> np.ndarray:
    return np.eye(n, dtype=object)


def inverse(matrix: np.ndarray) -> np.ndarray:
    return solve(matrix, identity(len(matrix)))


def symmetric(matrix: Any) -> np.ndarray:
    """The upper triangle, mirrored. Traced code then computes each entry once."""
    square = np.array(matrix, dtype=object)
    return np.where(np.tri(len(square), dtype=bool), square.T, square)
