"""The eigenvalues of a small matrix in float64, by the QR algorithm (Golub and Van Loan, 7.4 and 7.5).

LAPACK would make every run wait for SciPy to load, and takes longer to call than to compute at these sizes.
"""

from __future__ import annotations

import cmath
import math

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.jit import jitable

_MOST_SWEEPS, _MOST_ITERATIONS = 20, 60


@jitable
def diagonalise(A: NDArray[np.complex128]) -> float:
    """Leave the eigenvalues of the complex array A on its diagonal.

    Returns the largest entry off the diagonal once A is balanced, to which their errors are proportional.
    """
    coupling = _balance(A)
    _reduce_to_hessenberg(A)
    last, iterations = len(A) - 1, 0
    while last > 0:
        first = last
        while first > 0 and _size(A[first, first - 1]) > 1e-16 * (
            _size(A[first, first]) + _size(A[first - 1, first - 1])
        ):
            first -= 1
        if first == last or iterations == _MOST_ITERATIONS:
            last, iterations = last - 1, 0
            continue
        iterations += 1
        # An arbitrary shift now and then breaks the cycles that Wilkinson's can fall into.
        is_due = iterations % 10 == 0
        shift = A[last, last] + (0.7 + 0.4j) * A[last, last - 1] if is_due else _wilkinson_shift(A, last)
        _qr_step(A, first, last, shift)
    return coupling


@jitable
def _size(z: complex) -> float:
    """Re z| + |Im z|, which is cheaper than the modulus."""
    return abs(z.real) + abs(z.imag)


@jitable
def _balance(A: NDArray[np.complex128]) -> float:
    """Balance A by a diagonal similarity, and return its largest entry off the diagonal.

    If a row or a column is zero off the diagonal, its eigenvalue is on the diagonal, and the other is zeroed.
    """
    largest = 0.0
    for _ in range(_MOST_SWEEPS):
        is_balanced, largest = True, 0.0
        for i in range(len(A)):
            row = column = 0.0
            for j in range(len(A)):
                if j != i:
                    row, column = max(row, _size(A[i, j])), max(column, _size(A[j, i]))
            largest = max(largest, row)
            if row > 4 * column or column > 4 * row:
                is_balanced, diagonal = False, A[i, i]
                up = math.sqrt(row) / math.sqrt(column) if min(row, column) > 0 else 0.0
                down = 1 / up if up > 0 else 0.0
                for j in range(len(A)):
                    A[i, j] *= down
                    A[j, i] *= up
                A[i, i] = diagonal
        if is_balanced:
            break
    return largest


@jitable
def _reduce_to_hessenberg(A: NDArray[np.complex128]) -> None:
    """Reduce A, whose entries are still real, to Hessenberg form by Gaussian elimination with pivoting."""
    n = len(A)
    for k in range(1, n - 1):
        best = k
        for i in range(k + 1, n):
            best = i if _size(A[i, k - 1]) > _size(A[best, k - 1]) else best
        for j in range(n):
            A[k, j], A[best, j] = A[best, j], A[k, j]
        for i in range(n):
            A[i, k], A[i, best] = A[i, best], A[i, k]
        for i in range(k + 1, n):
            if A[i, k - 1].real != 0:
                factor, A[i, k - 1] = A[i, k - 1].real / A[k, k - 1].real, 0.0
                for j in range(k, n):
                    A[i, j] -= factor * A[k, j].real
                for j in range(n):
                    A[j, k] += factor * A[j, i].real


@jitable
def _wilkinson_shift(A: NDArray[np.complex128], last: int) -> complex:
    """The eigenvalue of the trailing 2 × 2 block that is nearer to its last entry."""
    half = (A[last - 1, last - 1] - A[last, last]) * 0.5
    product = A[last, last - 1] * A[last - 1, last]
    root = cmath.sqrt(half * half + product)
    larger = half + root if _size(half + root) > _size(half - root) else half - root
    return A[last, last] - product / larger if 0 < _size(larger) < math.inf else A[last, last]


@jitable
def _qr_step(A: NDArray[np.complex128], first: int, last: int, shift: complex) -> None:
    """One implicitly shifted QR step on the block from `first` to `last`, by Givens rotations."""
    x, y = A[first, first] - shift, A[first + 1, first]
    for k in range(first, last):
        shrink = 1.0 / max(_size(x) + _size(y), 1e-300)
        c, s = x * shrink, y * shrink
        length = math.sqrt(c.real * c.real + c.imag * c.imag + s.real * s.real + s.imag * s.imag)
        if length == 0:
            return
        c, s = c * (1.0 / length), s * (1.0 / length)
        for j in range(max(k - 1, first), last + 1):
            a, b = A[k, j], A[k + 1, j]
            A[k, j], A[k + 1, j] = c.conjugate() * a + s.conjugate() * b, c * b - s * a
        for i in range(first, min(k + 2, last) + 1):
            a, b = A[i, k], A[i, k + 1]
            A[i, k], A[i, k + 1] = a * c + b * s, b * c.conjugate() - a * s.conjugate()
        x, y = A[k + 1, k], A[min(k + 2, last), k]
