"""Gaussian elimination on small real and complex matrices, in any arithmetic.

Slot 0 of `factors` holds the LU factors of the real system. Slots k and k + 1, for odd k, hold the real
and imaginary parts of a complex one, and so do those columns of the vectors. Pivots are stored inverted.
"""

from __future__ import annotations

from flowlab.codegen.jit import CompiledNumber, count, inlined, jitable, nearest_float
from flowlab.codegen.packed import foremost, greatest
from flowlab.numbers.types import FloatArray, IntArray, StoredArray


@jitable
def assemble(
    J: StoredArray, eigenvalues: StoredArray, s: int, h_inv: CompiledNumber, factors: StoredArray
) -> None:
    """Fill `factors` with the matrices γ/h − J, one for each eigenvalue γ."""
    for k in range(s):
        is_imaginary = k > 0 and k % 2 == 0
        for i in range(len(J)):
            for j in range(len(J)):
                factors[k, i, j] = J[i, j] * 0.0 if is_imaginary else -J[i, j]
            factors[k, i, i] += eigenvalues[k] * h_inv


@jitable
def factor_with_pivoting(factors: StoredArray, s: int, permutations: IntArray, scale: FloatArray) -> None:
    """Factor all the matrices in place, with partial pivoting. `permutations` get their orders of rows."""
    A = factors[0]
    for slot in range(s):
        for i in range(len(scale)):
            permutations[slot, i] = i
    for k in range(len(scale)):
        pivot(A, A, False, permutations[0], scale, k)
        eliminate_real(A, k)
        for slot in range(1, s, 2):
            pivot(factors[slot], factors[slot + 1], True, permutations[slot], scale, k)
            eliminate_complex(factors[slot], factors[slot + 1], k)


@inlined
def pivot(
    re: StoredArray, im: StoredArray, is_complex: bool, order: IntArray, scale: FloatArray, k: int
) -> None:
    """Swap the row with the largest entry in column k into place, and record that in `order`.

    Rows are compared in units of `scale`, which may span 100 orders of magnitude.
    """
    best, largest = k, -1.0
    for i in range(k, len(scale)):
        size = foremost(abs(nearest_float(re[i, k])) + abs(nearest_float(im[i, k]))) / scale[order[i]]
        if size > largest:
            best, largest = i, size
    if best != k:
        order[k], order[best] = order[best], order[k]
        for j in range(len(scale)):
            re[k, j], re[best, j] = re[best, j], re[k, j]
            if is_complex:
                im[k, j], im[best, j] = im[best, j], im[k, j]


@inlined
def eliminate_real(A: StoredArray, k: int) -> None:
    """Step k of the LU factorisation of A, in place."""
    A[k, k] = 1.0 / A[k, k]
    for i in range(k + 1, len(A)):
        if count(nearest_float(A[i, k]) != 0):
            A[i, k] = m = A[i, k] * A[k, k]
            for j in range(k + 1, len(A)):
                A[i, j] -= m * A[k, j]


@inlined
def eliminate_complex(re: StoredArray, im: StoredArray, k: int) -> None:
    """Step k of the LU factorisation of re + i · im, in place."""
    # Scaled first, so that the squares cannot overflow.
    shrink = 1.0 / (abs(re[k, k]) + abs(im[k, k]))
    a, b = re[k, k] * shrink, im[k, k] * shrink
    norm = shrink / (a * a + b * b)
    re[k, k], im[k, k] = a, b = a * norm, -b * norm
    for i in range(k + 1, len(re)):
        if count(greatest(abs(nearest_float(re[i, k])) + abs(nearest_float(im[i, k]))) != 0):
            re[i, k], im[i, k] = p, q = re[i, k] * a - im[i, k] * b, re[i, k] * b + im[i, k] * a
            for j in range(k + 1, len(re)):
                re[i, j] -= p * re[k, j] - q * im[k, j]
                im[i, j] -= p * im[k, j] + q * re[k, j]


@jitable
def solve_real(A: StoredArray, order: IntArray, rhs: StoredArray, x: StoredArray, column: int) -> None:
    """Solve for one column of `rhs`, into that of x, by forward and back substitution."""
    n = len(order)
    for i in range(n):
        total = rhs[order[i], column]
        for j in range(i):
            total -= A[i, j] * x[j, column]
        x[i, column] = total
    for i in range(n - 1, -1, -1):
        total = x[i, column]
        for j in range(i + 1, n):
            total -= A[i, j] * x[j, column]
        x[i, column] = total * A[i, i]


@inlined
def solve_complex(
    re: StoredArray, im: StoredArray, order: IntArray, rhs: StoredArray, x: StoredArray, k: int
) -> None:
    """`solve_real` for a complex system, whose vectors have their parts in the columns k and k + 1."""
    n = len(order)
    for i in range(n):
        a, b = rhs[order[i], k], rhs[order[i], k + 1]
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
