"""The systems (γ/h − J) x = r, one for each eigenvalue γ of the tableau.

Slot 0 of `factors` holds the real system. Slots k and k + 1, for odd k, hold the real and imaginary
parts of a complex one. Pivots are stored inverted. They are chosen in units of each variable's
tolerance, since the variables may differ in size by a hundred orders.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.codegen.jit import jitable, nearest_float


@jitable
def factorise(
    J: np.ndarray, eigenvalues: np.ndarray, s: int, rate: Any, scale: np.ndarray, factors: Any, pivots: Any
) -> bool:
    """Factor the systems for the step 1/`rate`. Returns whether the real one's determinant is negative."""
    n = len(scale)
    for k in range(s):
        is_imaginary = k > 0 and k % 2 == 0
        for i in range(n):
            for j in range(n):
                factors[k, i, j] = J[i, j] * 0.0 if is_imaginary else -J[i, j]
            factors[k, i, i] += eigenvalues[k] * rate
    for k in range(1, s, 2):
        _factor_complex(factors[k], factors[k + 1], pivots[k], scale)
    return _factor_real(factors[0], pivots[0], scale) != (n % 2 == 1 and nearest_float(rate) < 0)


@jitable
def _bring_up_pivot(re: Any, im: Any, is_complex: bool, order: Any, scale: np.ndarray, k: int) -> bool:
    best, largest = k, -1.0
    for i in range(k, len(scale)):
        size = (abs(nearest_float(re[i, k])) + abs(nearest_float(im[i, k]))) / scale[order[i]]
        if size > largest:
            best, largest = i, size
    if best != k:
        order[k], order[best] = order[best], order[k]
        for j in range(len(scale)):
            re[k, j], re[best, j] = re[best, j], re[k, j]
            if is_complex:
                im[k, j], im[best, j] = im[best, j], im[k, j]
    return best != k


@jitable
def _factor_real(A: Any, order: Any, scale: np.ndarray) -> bool:
    n, is_negative = len(scale), False
    for i in range(n):
        order[i] = i
    for k in range(n):
        is_negative ^= _bring_up_pivot(A, A, False, order, scale, k)
        is_negative ^= nearest_float(A[k, k]) < 0
        A[k, k] = 1.0 / A[k, k]
        for i in range(k + 1, n):
            if nearest_float(A[i, k]) != 0:
                A[i, k] = m = A[i, k] * A[k, k]
                for j in range(k + 1, n):
                    A[i, j] -= m * A[k, j]
    return is_negative


@jitable
def _factor_complex(re: Any, im: Any, order: Any, scale: np.ndarray) -> None:
    n = len(scale)
    for i in range(n):
        order[i] = i
    for k in range(n):
        _bring_up_pivot(re, im, True, order, scale, k)
        # Scaled first, so that the squares cannot overflow.
        shrink = 1.0 / (abs(re[k, k]) + abs(im[k, k]))
        a, b = re[k, k] * shrink, im[k, k] * shrink
        norm = shrink / (a * a + b * b)
        re[k, k], im[k, k] = a, b = a * norm, -b * norm
        for i in range(k + 1, n):
            if nearest_float(re[i, k]) != 0 or nearest_float(im[i, k]) != 0:
                re[i, k], im[i, k] = p, q = re[i, k] * a - im[i, k] * b, re[i, k] * b + im[i, k] * a
                for j in range(k + 1, n):
                    re[i, j] -= p * re[k, j] - q * im[k, j]
                    im[i, j] -= p * im[k, j] + q * re[k, j]


@jitable
def solve_real(A: Any, order: Any, right: Any, x: Any, column: int) -> None:
    n = len(order)
    for i in range(n):
        total = right[order[i], column]
        for j in range(i):
            total -= A[i, j] * x[j, column]
        x[i, column] = total
    for i in range(n - 1, -1, -1):
        total = x[i, column]
        for j in range(i + 1, n):
            total -= A[i, j] * x[j, column]
        x[i, column] = total * A[i, i]


@jitable
def solve_complex(re: Any, im: Any, order: Any, right: Any, x: Any, k: int) -> None:
    """The real parts of the vectors are in column k, and the imaginary parts in the next."""
    n = len(order)
    for i in range(n):
        a, b = right[order[i], k], right[order[i], k + 1]
        for j in range(i):
            a -= re[i, j] * x[j, k] - im[i, j] * x[j, k + 1]
            b -= re[i, j] * x[j, k + 1] + im[i, j] * x[j, k]
        x[i, k], x[i, k + 1] = a, b
    for i in range(n - 1, -1, -1):
        a, b = x[i, k], x[i, k + 1]
        for j in range(i + 1, n):
            a -= re[i, j] * x[j, k] - im[i, j] * x[j, k + 1]
            b -= re[i, j] * x[j, k + 1] + im[i, j] * x[j, k]
        x[i, k], x[i, k + 1] = a * re[i, i] - b * im[i, i], a * im[i, i] + b * re[i, i]
