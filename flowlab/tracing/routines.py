"""Factorisations and solves, each written once as loops without branches.

`Loops` decides what a loop does. In a trace it unrolls. In `codegen` it becomes machine code for any
arithmetic, with a separate problem in each SIMD lane, so a pivot is chosen by selection and not by its
index. A value that one round of a loop hands to the next has to lie in an array.

Each routine takes the loops, the arrays that it writes (`out`), those of each operand, the order n and the
rank r.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from gmpy2 import mpq

# An integer and a real number, in the form that the `Loops` choose: an int and a `Symbol` in a trace, and
# values of the machine code in `codegen`. They have no common type that this layer could name.
Index: TypeAlias = Any
Entry: TypeAlias = Any
Shapes: TypeAlias = Sequence[tuple[Index, Index]]


class Memory(Protocol):
    """A flat array of entries."""

    def __getitem__(self, place: Index, /) -> Entry: ...

    def __setitem__(self, place: Index, value: Entry, /) -> None: ...


class Loops(Protocol):
    """The loops, constants and selections in which a routine is written."""

    @property
    def bits(self) -> int: ...

    def range(self, start: Index, stop: Index) -> Iterable[Index]: ...

    def sweeps(self, n: Index, excess: Callable[[], Entry]) -> Iterable[object]:
        """Enough rounds of Jacobi's method for order n. They may end once `excess` is not positive."""

    def number(self, value: int | mpq) -> Entry: ...

    def if_less(self, a: Entry, b: Entry, then: Entry, otherwise: Entry) -> Entry: ...


@dataclass(frozen=True)
class Matrix:
    """A part of some flat memory. With one index it is a vector."""

    memory: Memory
    first: Index
    columns: Index

    def _place(self, key: Index | tuple[Index, Index]) -> Index:
        return self.first + (key[0] * self.columns + key[1] if isinstance(key, tuple) else key)

    def __getitem__(self, key: Index | tuple[Index, Index]) -> Entry:
        return self.memory[self._place(key)]

    def __setitem__(self, key: Index | tuple[Index, Index], value: Entry) -> None:
        self.memory[self._place(key)] = value


def matrices(memory: Memory, shapes: Shapes) -> list[Matrix]:
    """Matrices of these shapes, which lie end to end in `memory`."""
    found, first = [], 0
    for rows, columns in shapes:
        found.append(Matrix(memory, first, columns))
        first = first + rows * columns
    return found


@dataclass(frozen=True)
class Routine:
    """A function with the shapes of its arrays, which follow from n and r.

    `shapes` are those of the arrays that it writes: first the result, and then its working memory.
    """

    function: Callable[..., None]
    shapes: Callable[[Index, Index], Shapes]
    operands: tuple[Callable[[Index, Index], Shapes], ...]

    def size(self, n: int, r: int) -> int:
        """The number of entries that the routine writes."""
        return sum(rows * columns for rows, columns in self.shapes(n, r))

    def run(self, loops: Loops, out: Memory, operands: Sequence[Memory], n: Index, r: Index) -> None:
        given = zip([out, *operands], [self.shapes, *self.operands], strict=False)
        self.function(loops, *(matrices(memory, shapes(n, r)) for memory, shapes in given), n, r)


def _copy(loops: Loops, target: Matrix, source: Matrix, count: Index) -> None:
    for k in loops.range(0, count):
        target[k] = source[k]


def _clear(loops: Loops, target: Matrix, count: Index) -> None:
    for k in loops.range(0, count):
        target[k] = loops.number(0)


def _dot(loops: Loops, total: Matrix, term: Callable[[Index], Entry], start: Index, stop: Index) -> Entry:
    """The sum of the terms, which is formed in `total`."""
    total[0] = loops.number(0)
    for k in loops.range(start, stop):
        total[0] += term(k)
    return total[0]


# Gauss's elimination without pivots, which is stable for a definite matrix.


def _factor_lu(loops: Loops, out: list[Matrix], given: list[Matrix], n: Index, _: Index) -> None:
    """Factor a matrix as LU, with ones on U's diagonal.

    The result's diagonal holds the pivots' reciprocals.
    """
    (F,) = out
    _copy(loops, F, given[0], n * n)
    for k in loops.range(0, n):
        F[k, k] = inverse = 1 / F[k, k]
        for j in loops.range(k + 1, n):
            F[k, j] *= inverse
        for i in loops.range(k + 1, n):
            multiple = F[i, k]
            for j in loops.range(k + 1, n):
                F[i, j] -= multiple * F[k, j]


def _solve_lu(
    loops: Loops, out: list[Matrix], factors: list[Matrix], right: list[Matrix], n: Index, _: Index
) -> None:
    (x,), (F,) = out, factors
    _copy(loops, x, right[0], n)
    for k in loops.range(0, n):
        x[k] *= F[k, k]
        for i in loops.range(k + 1, n):
            x[i] -= F[i, k] * x[k]
    _back_substitute(loops, F, x, n)


def _back_substitute(loops: Loops, U: Matrix, x: Matrix, n: Index) -> None:
    """x ← U⁻¹x, where U has ones on its diagonal and only the part above that is read."""
    for step in loops.range(1, n):
        k = n - step
        for i in loops.range(0, k):
            x[i] -= U[i, k] * x[k]


# The QR factor of weighted rows [a, b], by Givens's rotations without square roots (Gentleman, 1973).
# Σ weight · aaᵀ = UᵀDU, and the least-squares solution is U⁻¹c. The triangle holds D, U above it, and then c.


def _start_triangle(loops: Loops, out: list[Matrix], damping: list[Matrix], n: Index, _: Index) -> None:
    """The triangle of no rows, for which G is the damping times the identity."""
    _clear(loops, out[0], n * (n + 1))
    for k in loops.range(0, n):
        out[0][k, k] = damping[0][0]


def _add_row(loops: Loops, out: list[Matrix], given: list[Matrix], n: Index, _: Index) -> None:
    """Add a weighted row to the triangle, in place. A row whose weight is zero need not be finite."""
    (T, row, left), (weight, entries) = out, given
    zero = loops.number(0)
    left[0] = weight[0]
    for j in loops.range(0, n + 1):
        row[j] = loops.if_less(zero, weight[0], entries[j], weight[0])
    for k in loops.range(0, n):
        a, before = row[k], T[k, k]
        weighted = left[0] * a
        T[k, k] = after = before + weighted * a
        # Where both are zero, the row passes unchanged.
        is_empty = loops.if_less(zero, after, zero, loops.number(1))
        inverse = 1 / (after + is_empty)
        cosine, sine = (before + is_empty) * inverse, weighted * inverse
        left[0] *= cosine
        for j in loops.range(k + 1, n + 1):
            x, u = row[j], T[k, j]
            row[j], T[k, j] = x - a * u, cosine * u + sine * x


def _solve_triangle(
    loops: Loops, out: list[Matrix], factors: list[Matrix], right: list[Matrix], n: Index, _: Index
) -> None:
    """G⁻¹g, plus a multiple of the least-squares solution."""
    (x,), T, (multiple, g) = out, factors[0], right
    _copy(loops, x, g, n)
    for k in loops.range(0, n):
        for j in loops.range(k + 1, n):
            x[j] -= T[k, j] * x[k]
        x[k] = x[k] / T[k, k] + multiple[0] * T[k, n]
    _back_substitute(loops, T, x, n)


# A matrix G of rank r as TᵀDT, where T has r rows. Each pivot is the column of which the largest share is
# left.


def _inverse_sizes(loops: Loops, sizes: Matrix, total: Matrix, n: Index) -> None:
    """Invert the columns' sizes, with a floor so that a column of mere rounding errors is not scaled up."""
    floor = _dot(loops, total, sizes.__getitem__, 0, n) * loops.number(mpq(1, 2 ** (loops.bits // 2)))
    for j in loops.range(0, n):
        sizes[j] = 1 / (sizes[j] + floor)


def _take_if_larger(
    loops: Loops,
    pivots: list[Matrix],
    k: Index,
    size: Entry,
    share: Entry,
    entry: Callable[[Index], Entry],
    n: Index,
) -> None:
    """Make a column pivot k, if it has a larger share than the best so far."""
    (shares, D, column), best = pivots, pivots[0][k]
    D[k] = loops.if_less(share, best, D[k], size)
    for i in loops.range(0, n):
        column[i] = loops.if_less(share, best, column[i], entry(i))
    shares[k] = loops.if_less(share, best, best, share)


def _spoil_if_rank_is_higher(
    loops: Loops, D: Matrix, share: Callable[[Index], Entry], total: Matrix, bits: int, n: Index, r: Index
) -> None:
    """Make the last pivot NaN if a share of more than 2^−bits is left of the columns."""
    left = _dot(loops, total, share, 0, n)
    D[r - 1] += loops.if_less(loops.number(mpq(1, 2**bits)), left, (-left).sqrt(), loops.number(0))


def _pivoted_qr(loops: Loops, out: list[Matrix], given: list[Matrix], n: Index, r: Index) -> None:
    """Find D and T from a triangle, by modified Gram–Schmidt. The last column of T is the rotated c."""
    (shares, D, T, W, column, scales, left, total), triangle = out, given[0]
    _clear(loops, W, n * (n + 1))
    _clear(loops, scales, n)
    for i in loops.range(0, n):
        W[i, i] = root = triangle[i, i].sqrt()
        for j in loops.range(i + 1, n + 1):
            W[i, j] = root * triangle[i, j]
        for j in loops.range(i, n):
            scales[j] += W[i, j] * W[i, j]
    _copy(loops, left, scales, n)
    _inverse_sizes(loops, scales, total, n)
    _clear(loops, T, r * (n + 1))
    for k in loops.range(0, r):
        shares[k] = loops.number(-1)
        for j in loops.range(0, n):
            share = left[j] * scales[j]
            _take_if_larger(loops, [shares, D, column], k, left[j], share, lambda i: W[i, j], n)  # noqa: B023
        inverse = 1 / D[k]
        for i in loops.range(0, n):
            weight = column[i] * inverse
            for j in loops.range(0, n + 1):
                T[k, j] += weight * W[i, j]
        _clear(loops, left, n + 1)
        for i in loops.range(0, n):
            weight = column[i]
            for j in loops.range(0, n + 1):
                W[i, j] = rest = W[i, j] - weight * T[k, j]
                left[j] += rest * rest
    _spoil_if_rank_is_higher(loops, D, lambda j: left[j] * scales[j], total, loops.bits, n, r)


def _pivoted_cholesky(loops: Loops, out: list[Matrix], given: list[Matrix], n: Index, r: Index) -> None:
    """Find D and T from G itself, by Cholesky's method. The last column of T is zero."""
    (shares, D, T, W, column, scales, _, total), (G,) = out, given
    for i in loops.range(0, n):
        scales[i] = abs(G[i, i])
        for j in loops.range(0, n):
            W[i, j] = G[i, j]
    _inverse_sizes(loops, scales, total, n)
    for k in loops.range(0, r):
        shares[k], T[k, n] = loops.number(-1), loops.number(0)
        for j in loops.range(0, n):
            share = abs(W[j, j]) * scales[j]
            _take_if_larger(loops, [shares, D, column], k, W[j, j], share, lambda i: W[j, i], n)  # noqa: B023
        inverse = 1 / D[k]
        for j in loops.range(0, n):
            T[k, j] = column[j] * inverse
        for i in loops.range(0, n):
            weight = column[i]
            for j in loops.range(0, n):
                W[i, j] -= weight * T[k, j]
    _spoil_if_rank_is_higher(loops, D, lambda j: abs(W[j, j]) * scales[j], total, loops.bits // 3, n, r)


def _factor_lq(loops: Loops, out: list[Matrix], given: list[Matrix], n: Index, r: Index) -> None:
    """Factor T = UᵀZ, where U is a unit triangle and Z has orthogonal rows. D is stored on U's diagonal."""
    (U, Z, inverses, total), (_, D, T, *_) = out, given
    _copy(loops, Z, T, r * (n + 1))
    for k in loops.range(0, r):
        U[k, k] = D[k]
        inverses[k] = 1 / _dot(loops, total, lambda j: Z[k, j] * Z[k, j], 0, n)  # noqa: B023
        for i in loops.range(k + 1, r):
            U[k, i] = part = _dot(loops, total, lambda j: Z[k, j] * Z[i, j], 0, n) * inverses[k]  # noqa: B023
            for j in loops.range(0, n):
                Z[i, j] -= part * Z[k, j]


def _solve_least_norm(
    loops: Loops, out: list[Matrix], factors: list[Matrix], right: list[Matrix], n: Index, r: Index
) -> None:
    """G⁺g, plus a multiple of the least-squares solution of least norm, plus the part of z that G annuls."""
    (x, y, total), (U, Z, inverses, _), (multiple, g, z) = out, factors, right

    def component(k: Index, vector: Matrix) -> Entry:
        return _dot(loops, total, lambda j: Z[k, j] * vector[j], 0, n) * inverses[k]

    def add(k: Index, amount: Entry) -> None:
        for j in loops.range(0, n):
            x[j] += amount * Z[k, j]

    _copy(loops, x, g, n)
    for k in loops.range(0, r):
        y[k] = component(k, x)
        add(k, -y[k])
    _back_substitute(loops, U, y, r)
    for k in loops.range(0, r):
        y[k] = y[k] / U[k, k] + multiple[0] * Z[k, n]
    for k in loops.range(0, r):
        for i in loops.range(k + 1, r):
            y[i] -= U[k, i] * y[k]
    # In this order, each step also mends what the rows of Z lack in orthogonality (Björck and Paige, 1992).
    _copy(loops, x, z, n)
    for step in loops.range(0, r):
        k = r - 1 - step
        add(k, y[k] * inverses[k] - component(k, x))


# The eigenpairs of a symmetric matrix.


def _diagonalise(loops: Loops, out: list[Matrix], given: list[Matrix], n: Index, _: Index) -> None:
    """Find the eigenpairs by Jacobi's rotations.

    The values ascend, and the rows of V are their vectors. The values are NaN unless the method converges.
    """
    values, V, A, total = out
    zero, one = loops.number(0), loops.number(1)
    _copy(loops, A, given[0], n * n)
    _clear(loops, V, n * n)
    for k in loops.range(0, n):
        V[k, k] = one
    negligible = _dot(loops, total, lambda k: abs(A[k]), 0, n * n) * loops.number(
        mpq(1, 2 ** (loops.bits + 8))
    )

    def largest_off_diagonal() -> Entry:
        total[0] = zero
        for p in loops.range(0, n):
            for q in loops.range(p + 1, n):
                total[0] = loops.if_less(abs(A[p, q]), total[0], total[0], abs(A[p, q]))
        return total[0]

    for _ in loops.sweeps(n, lambda: largest_off_diagonal() - negligible):
        for p in loops.range(0, n):
            for q in loops.range(p + 1, n):
                _rotate(loops, A, V, p, q, negligible, n)

    left = largest_off_diagonal()
    spoiler = loops.if_less(negligible * 2**16, left, (-left).sqrt(), zero)
    for k in loops.range(0, n):
        values[k] = A[k, k] + spoiler
    for done in loops.range(1, n):
        for k in loops.range(0, n - done):
            first, second = values[k], values[k + 1]
            values[k], values[k + 1] = _in_order(loops, first, second, first, second)
            for j in loops.range(0, n):
                V[k, j], V[k + 1, j] = _in_order(loops, first, second, V[k, j], V[k + 1, j])


def _rotate(loops: Loops, A: Matrix, V: Matrix, p: Index, q: Index, negligible: Entry, n: Index) -> None:
    """Apply the Jacobi rotation that makes A[p, q] zero, to A and to V."""
    off, first, second, zero = A[p, q], A[p, p], A[q, q], loops.number(0)
    gap = second - first
    root = (gap * gap + 4 * off * off).sqrt()
    tangent = loops.if_less(
        negligible, abs(off), 2 * off / (gap + loops.if_less(gap, zero, -root, root)), zero
    )
    cosine = 1 / (1 + tangent * tangent).sqrt()
    sine = tangent * cosine
    for M in (A, V):
        for j in loops.range(0, n):
            a, b = M[p, j], M[q, j]
            M[p, j], M[q, j] = a * cosine - b * sine, a * sine + b * cosine
    A[p, p], A[q, q], A[p, q], A[q, p] = first - tangent * off, second + tangent * off, zero, zero
    for j in loops.range(0, n):
        A[j, p], A[j, q] = A[p, j], A[q, j]


def _in_order(loops: Loops, first: Entry, second: Entry, a: Entry, b: Entry) -> tuple[Entry, Entry]:
    """(a, b), or (b, a) if `second` is less than `first`."""
    return loops.if_less(second, first, b, a), loops.if_less(second, first, a, b)


def _change_basis(
    loops: Loops, out: list[Matrix], eigen: list[Matrix], given: list[Matrix], n: Index, _: Index
) -> None:
    """V M Vᵀ for a symmetric M."""
    (result, half, total), V, (M,) = out, eigen[1], given
    _clear(loops, half, n * n)
    for i in loops.range(0, n):
        for k in loops.range(0, n):
            for j in loops.range(0, n):
                half[i, j] += V[i, k] * M[k, j]
        for k in loops.range(0, i + 1):
            result[i, k] = result[k, i] = _dot(loops, total, lambda j: half[i, j] * V[k, j], 0, n)  # noqa: B023


# The shapes of the arrays in each kind of block.


def _number(n: Index, r: Index) -> Shapes:
    return [(1, 1)]


def _vector(n: Index, r: Index) -> Shapes:
    return [(1, n)]


def _square(n: Index, r: Index) -> Shapes:
    return [(n, n)]


def _triangle(n: Index, r: Index) -> Shapes:
    return [(n, n + 1), (1, n + 1), (1, 1)]


def _pivoted(n: Index, r: Index) -> Shapes:
    return [(1, r), (1, r), (r, n + 1), (n, n + 1), (1, n), (1, n), (1, n + 1), (1, 1)]


def _lq(n: Index, r: Index) -> Shapes:
    return [(r, r), (r, n + 1), (1, r), (1, 1)]


def _eigen(n: Index, r: Index) -> Shapes:
    return [(1, n), (n, n), (n, n), (1, 1)]


# A routine that has two operands is linear in the second.
FACTOR_LU = Routine(_factor_lu, _square, (_square,))
SOLVE_LU = Routine(_solve_lu, _vector, (_square, _vector))
START_TRIANGLE = Routine(_start_triangle, _triangle, (_number,))
ADD_ROW = Routine(_add_row, _triangle, (lambda n, r: [(1, 1), (1, n + 1)],))
SOLVE_TRIANGLE = Routine(_solve_triangle, _vector, (_triangle, lambda n, r: [(1, 1), (1, n)]))
PIVOTED_QR = Routine(_pivoted_qr, _pivoted, (_triangle,))
PIVOTED_CHOLESKY = Routine(_pivoted_cholesky, _pivoted, (_square,))
FACTOR_LQ = Routine(_factor_lq, _lq, (_pivoted,))
SOLVE_LEAST_NORM = Routine(
    _solve_least_norm, lambda n, r: [(1, n), (1, r), (1, 1)], (_lq, lambda n, r: [(1, 1), (1, n), (1, n)])
)
DIAGONALISE = Routine(_diagonalise, _eigen, (_square,))
CHANGE_BASIS = Routine(_change_basis, lambda n, r: [(n, n), (n, n), (1, 1)], (_eigen, _square))

ROUTINES = (
    *(FACTOR_LU, SOLVE_LU, START_TRIANGLE, ADD_ROW, SOLVE_TRIANGLE, PIVOTED_QR, PIVOTED_CHOLESKY),
    *(FACTOR_LQ, SOLVE_LEAST_NORM, DIAGONALISE, CHANGE_BASIS),
)
