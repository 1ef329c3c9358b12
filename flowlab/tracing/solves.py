"""Linear solves and eigenpairs in a trace, as calls of the `routines`.

An "array" node gathers symbols into a block, a "call" makes a block from one or two others, and an "entry"
reads one. A factorisation is never differentiated. The first derivatives of a solution follow from the
implicit function theorem, and those of an eigenpair from perturbation theory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from flowlab.numbers.matrices import symmetric
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing import routines
from flowlab.tracing.derivatives import stop_gradient, symbols, variation
from flowlab.tracing.routines import ROUTINES, Routine
from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol, Tape

# Up to these orders a routine is unrolled, so that Taylor's method, proofs and any precision can run it.
_MOST_UNROLLED_LU, _MOST_UNROLLED_EIGEN = 30, 6


class Rows(NamedTuple):
    """The least-squares problem of minimising Σ weightₖ (rowₖ·x − rightₖ)², summed also over `points`.

    The arrays hold the terms of one point.
    """

    points: SumRange
    weights: SymbolArray
    rows: SymbolArray
    right: SymbolArray

    def normal_matrix(self) -> SymbolArray:
        """The matrix of the normal equations, Σ weight · row rowᵀ."""
        upper, weighted = np.triu_indices(self.rows.shape[1]), self.rows * self.weights[:, None]
        matrix = np.zeros((self.rows.shape[1],) * 2, dtype=object)
        matrix[upper] = self.points.total((weighted[:, upper[0]] * self.rows[:, upper[1]]).sum(axis=0))
        return symmetric(matrix)

    def residual(self, x: SymbolArray, multiple: int) -> SymbolArray:
        """The residual of the normal equations at x, with their right side multiplied by `multiple`."""
        return self.points.total((self.weights * (self.right * multiple - self.rows @ x)) @ self.rows)


class _Unrolled:
    """The `Loops` of a trace."""

    range = range

    def __init__(self, tape: Tape) -> None:
        self.tape, self.number = tape, tape.symbol

    @property
    def bits(self) -> int:
        return self.tape.bits

    def sweeps(self, n: int, excess: Callable[[], Symbol]) -> Iterable[object]:
        # Convergence is quadratic once it has set in.
        return range(math.ceil(math.log2(self.bits)) + (n > 4) if n > 2 else 1)

    def if_less(self, a: Symbol, b: Symbol, then: Symbol, otherwise: Symbol) -> Symbol:
        return a.if_less(b, then, otherwise)

    def run(self, routine: Routine, n: int, *operands: SymbolArray) -> SymbolArray:
        """Record a routine operation by operation, and return all that it writes."""
        out = np.empty(routine.size(n, n), dtype=object)
        routine.run(self, out, [np.ravel(operand) for operand in operands], n, n)
        return out


def _block(tape: Tape, *parts: object) -> Symbol:
    """An "array" node of all the entries of the parts."""
    first, *others = (x for part in parts for x in symbols(tape, part).ravel())
    return first.apply("array", *others)


def _constant_block(tape: Tape, *parts: object) -> Symbol:
    """As `_block`, but with no derivative."""
    return _block(tape, *(stop_gradient(symbols(tape, part)) for part in parts))


def _call(routine: Routine, n: int, r: int, *blocks: Symbol) -> Symbol:
    like = blocks[0].like
    return like(ROUTINES.index(routine)).apply("call", like(n), like(r), *blocks)


def _entries(block: Symbol, count: int) -> SymbolArray:
    return np.fromiter((block.apply("entry", block.like(k)) for k in range(count)), dtype=object)


def solve_unpivoted(matrix: SymbolArray, right: SymbolArray) -> SymbolArray:
    """matrix⁻¹ · right, for a matrix whose leading minors do not vanish."""
    tape = next(x.tape for x in (*right, *matrix.flat) if isinstance(x, Symbol))
    if (n := len(right)) <= _MOST_UNROLLED_LU:
        loops = _Unrolled(tape)
        factors = loops.run(routines.FACTOR_LU, n, symbols(tape, matrix))
        return loops.run(routines.SOLVE_LU, n, factors, symbols(tape, right))
    block = _call(routines.FACTOR_LU, n, n, _constant_block(tape, matrix))
    x = _entries(_call(routines.SOLVE_LU, n, n, block, _constant_block(tape, right)), n)
    change = _block(tape, variation(right - matrix @ x))
    return x + _entries(_call(routines.SOLVE_LU, n, n, block, change), n)


class Gram:
    """G = Σ weight · row rowᵀ + damping · I, which is given by its `Rows`, or else as a matrix.

    The rows are factored by QR, which loses half the digits that G itself would.
    """

    def __init__(self, tape: Tape, given: Sequence[Rows] | SymbolArray, damping: Number = 0) -> None:
        self.tape, self.given, self.damping = tape, given, tape.symbol(damping)
        self.n = len(given) if isinstance(given, np.ndarray) else given[0].rows.shape[1]

    def solve(self, extra: SymbolArray, rank: int | None = None) -> SymbolArray:
        """G⁺(Σ weight · right · row + extra).

        A `rank` below the order has to be G's at every point nearby.
        """
        tape, n, zeros = self.tape, self.n, [0] * self.n
        if rank is None and isinstance(self.given, np.ndarray):
            return solve_unpivoted(self.given + np.diag([self.damping] * n), extra)
        if rank is None:
            routine, factors = routines.SOLVE_TRIANGLE, self._triangle
        else:
            routine = routines.SOLVE_LEAST_NORM
            factors = _call(routines.FACTOR_LQ, n, rank, self._pivoted(rank))

        def apply(right: Symbol) -> SymbolArray:
            return _entries(_call(routine, n, rank or n, factors, right), n)

        x = apply(_constant_block(tape, 1, extra, zeros))
        change = variation(symbols(tape, self.residual(x, 1) + extra))
        # The null space turns too (Golub and Pereyra, 1973).
        turn = zeros if rank is None else -self.residual(apply(_block(tape, 0, x, zeros)), 0)
        return x + apply(_block(tape, 0, change, variation(symbols(tape, turn))))

    def residual(self, x: SymbolArray, multiple: int) -> SymbolArray:
        """multiple · Σ weight · right · row − G x."""
        if isinstance(self.given, np.ndarray):
            return -(self.given @ x + x * self.damping)
        return sum((part.residual(x, multiple) for part in self.given), -x * self.damping)

    def pivots(self, scale: Symbol) -> SymbolArray:
        """The pivots of G times `scale`, in the order in which the pivoted factorisation takes them.

        Beyond the rank of G they are rounding errors or NaN.
        """
        given = self.given
        scaled = (
            given * scale
            if isinstance(given, np.ndarray)
            else [x._replace(weights=x.weights * scale) for x in given]
        )
        return _entries(Gram(self.tape, scaled)._pivoted(self.n), 2 * self.n)[self.n :]

    @functools.cached_property
    def _triangle(self) -> Symbol:
        tape, n = self.tape, self.n
        block = _call(routines.START_TRIANGLE, n, n, _constant_block(tape, self.damping))
        for points, *parts in self.given:
            rows = (_constant_block(tape, *row) for row in zip(*parts, strict=True))
            block = points.rows.apply("triangle", points.columns, block, *rows)
        return block

    def _pivoted(self, rank: int) -> Symbol:
        if isinstance(self.given, np.ndarray):
            return _call(routines.PIVOTED_CHOLESKY, self.n, rank, _constant_block(self.tape, self.given))
        return _call(routines.PIVOTED_QR, self.n, rank, self._triangle)


class Eigensystem:
    """The eigenpairs of a symmetric matrix of symbols.

    `values` ascend, and `basis` has their vectors as columns. Neither has derivatives. Those are carried by
    `change`, the first-order change of the matrix in that basis.
    """

    def __init__(self, matrix: SymbolArray) -> None:
        tape, n = matrix[0, 0].tape, len(matrix)
        if n <= _MOST_UNROLLED_EIGEN:
            found = _Unrolled(tape).run(routines.DIAGONALISE, n, stop_gradient(matrix))
            change = _Unrolled(tape).run(routines.CHANGE_BASIS, n, found, variation(matrix))
        else:
            block = _call(routines.DIAGONALISE, n, n, _constant_block(tape, matrix))
            found = _entries(block, n + n * n)
            change = _entries(
                _call(routines.CHANGE_BASIS, n, n, block, _block(tape, variation(matrix))), n * n
            )
        self.values, self.basis = found[:n], found[n : n + n * n].reshape(n, n).T
        self.change = symmetric(change[: n * n].reshape(n, n))

    @functools.cached_property
    def live_values(self) -> SymbolArray:
        """The eigenvalues, with their derivatives."""
        return self.values + self.change.diagonal()

    def live_vector(self, k: int) -> SymbolArray:
        """A simple eigenvalue's vector, with its derivative."""
        others = [j for j in range(len(self.values)) if j != k]
        return self.basis[:, k] + sum(
            self.basis[:, j] * (self.change[j, k] / (self.values[k] - self.values[j])) for j in others
        )

    def apply(self, psi: SymbolArray, divided: Callable[[int, int], Number], x: SymbolArray) -> SymbolArray:
        """ψ(matrix) x, given ψ at the eigenvalues and its divided differences (Daleckii and Krein)."""
        n, modes = len(x), x @ self.basis
        differences = symmetric([[divided(i, j) if i <= j else 0 for j in range(n)] for i in range(n)])
        return self.basis @ (psi * modes + (differences * self.change) @ modes)
