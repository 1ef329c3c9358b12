"""Newton's linear systems for many unknowns, as calls of LAPACK that compiled code makes.

They only steer the iteration, so float64 serves every arithmetic. Python runs only to renew the Jacobian.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from flowlab.codegen.foreign import Call, Calls, call_rows
from flowlab.codegen.jacobians import Pattern
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.library_lu import Assembly, ExternalLU

# An argument of a LAPACK routine, and a routine's name with its first arguments.
_Argument: TypeAlias = str | int | FloatArray
_Routine: TypeAlias = tuple[str, *tuple[_Argument, ...]]


@dataclass(frozen=True)
class Full:
    """LAPACK's storage of a full matrix of order n. Subclasses are its other ways to store one.

    Routines are named without the letter for their type.
    """

    n: int

    @property
    def size(self) -> int:
        """The number of stored entries."""
        return self.n**2

    def places(self, rows: IntArray, columns: IntArray) -> IntArray:
        """Where the entries at these rows and columns are stored."""
        return rows + columns * self.n

    def factor(self, A: FloatArray) -> _Routine:
        """The routine that factors A, and its arguments before the pivots."""
        return "getrf", self.n, self.n, A, self.n

    def solve(self, A: FloatArray, count: int) -> _Routine:
        """The routine that solves for `count` right-hand sides, and its arguments before the pivots."""
        return "getrs", "N", self.n, count, A, self.n


@dataclass(frozen=True)
class Band(Full):
    """LAPACK's band storage, with `lower` diagonals below the main one and `upper` above it."""

    lower: int
    upper: int

    @property
    def _height(self) -> int:
        """The rows of the storage, with room for what pivoting fills in."""
        return 2 * self.lower + self.upper + 1

    @property
    def size(self) -> int:
        return self.n * self._height

    def places(self, rows: IntArray, columns: IntArray) -> IntArray:
        return self.lower + self.upper + rows - columns + columns * self._height

    def factor(self, A: FloatArray) -> _Routine:
        return "gbtrf", self.n, self.n, self.lower, self.upper, A, self._height

    def solve(self, A: FloatArray, count: int) -> _Routine:
        return "gbtrs", "N", self.n, self.lower, self.upper, count, A, self._height


class Tridiagonal(Full):
    """LAPACK's tridiagonal storage: three diagonals end to end, and a fourth for what pivoting fills in."""

    @property
    def size(self) -> int:
        return 4 * self.n

    def places(self, rows: IntArray, columns: IntArray) -> IntArray:
        return (1 + columns - rows) * self.n + np.minimum(rows, columns)

    def factor(self, A: FloatArray) -> _Routine:
        lower, diagonal, upper, fill = A.reshape(4, -1)
        return "gttrf", self.n, lower, diagonal, upper, fill

    def solve(self, A: FloatArray, count: int) -> _Routine:
        lower, diagonal, upper, fill = A.reshape(4, -1)
        return "gttrs", "N", self.n, count, lower, diagonal, upper, fill


class Factoriser(ABC):
    """The memory of an `ExternalLU`, and the calls that it makes."""

    def __init__(self, n: int, stage_counts: Sequence[int], assembly: Assembly) -> None:
        self.n, self.stage_counts, self.assembly, self.calls = n, stage_counts, assembly, Calls()
        self.shifts, self.vectors = np.zeros(max(stage_counts)), np.zeros((max(stage_counts), n))

    def solver(
        self,
        renew: Callable[[int], None],
        bound_growth: Callable[[int], None],
        limit_effects: Callable[[int], None],
        is_costly: bool,
    ) -> ExternalLU:
        """The `LinearSolver` that makes these calls. The three functions are its callbacks into Python."""
        return ExternalLU(
            call_rows({s: [self.calls.python(renew, s)] for s in self.stage_counts}),
            call_rows({s: self.factor(s) for s in self.stage_counts}),
            call_rows({s: self.solve(1, s) for s in self.stage_counts}),
            call_rows({columns: self.solve(columns, columns) for columns in (1, 2)}),
            call_rows({0: [self.calls.python(bound_growth, 0)]}),
            call_rows({0: [self.calls.python(limit_effects, 0)]}),
            is_costly,
            self.assembly,
            self.shifts,
            self.vectors,
        )

    def clear(self) -> None:
        """Set the Jacobian to zero."""
        self.assembly.entries[:] = 0

    @abstractmethod
    def update(self, J: FloatMatrix) -> None:
        """Set the Jacobian that the next factorisation uses."""

    @abstractmethod
    def factor(self, s: int) -> list[Call]:
        """The calls that factor the matrices for s stages."""

    @abstractmethod
    def solve(self, real: int, rows: int) -> list[Call]:
        """The calls that solve for the first `rows` vectors, in place.

        The first `real` of them are for the real system. The others are pairs of real and imaginary parts.
        """


class LapackLU(Factoriser):
    """LU with partial pivoting. It takes a Jacobian as the entries of `pattern`."""

    def __init__(
        self,
        pattern: Pattern,
        storage: Full,
        position: IntArray,
        stage_counts: Sequence[int],
        is_scaled: bool = True,
    ) -> None:
        n, self.storage, self.info = pattern.n, storage, np.zeros(1, np.intc)
        self.pivots, self.pair = np.zeros((max(stage_counts), n), np.intc), np.zeros((n, 2))
        assembly = Assembly(
            np.zeros(len(pattern.rows)),
            pattern.rows,
            storage.places(position[pattern.rows], position[pattern.columns]),
            storage.places(position, position),
            position,
            is_scaled,
            np.ones(n),
            np.zeros(max(stage_counts) * storage.size),
        )
        super().__init__(n, stage_counts, assembly)

    def update(self, J: FloatArray) -> None:
        self.assembly.entries[:] = J

    def factor(self, s: int) -> list[Call]:
        return [self._on_slot(k, self.storage.factor(self._matrix(k))) for k in (0, *range(1, s, 2))]

    def solve(self, real: int, rows: int) -> list[Call]:
        return self._solve(self.vectors, real, rows)

    def _solve(self, vectors: FloatArray, real: int, rows: int) -> list[Call]:
        n, call, parts = self.n, self.calls.library, self.pair.T
        calls = [self._on_slot(0, self.storage.solve(self._matrix(0), real), vectors, n)]
        for k in range(real, rows, 2):
            calls += [call("dcopy", n, vectors[k + j], 1, parts[j], 2) for j in (0, 1)]
            calls.append(self._on_slot(k, self.storage.solve(self._matrix(k), 1), self.pair, n))
            calls += [call("dcopy", n, parts[j], 2, vectors[k + j], 1) for j in (0, 1)]
        return calls

    def _matrix(self, slot: int) -> FloatArray:
        """The memory of the real matrix for slot 0, and of a complex one for an odd slot."""
        return self.assembly.factors.reshape(-1, self.storage.size)[slot : slot + (2 if slot else 1)]

    def _on_slot(self, slot: int, call: _Routine, *right: _Argument) -> Call:
        """The call of a routine, real or complex, with the pivots of a slot and the right-hand sides."""
        name, *arguments = call
        prefix = "z" if slot else "d"
        return self.calls.library(prefix + name, *arguments, self.pivots[slot], *right, self.info)


class SymmetricLU(LapackLU):
    """LU for a symmetric Jacobian, which is reduced to J = QTQᵀ with T tridiagonal.

    One reduction serves all the steps and stages that use that Jacobian.
    """

    def __init__(self, n: int, stage_counts: Sequence[int]) -> None:
        i = np.arange(n)
        pattern = Pattern(n, np.r_[i, i[1:], i[:-1]], np.r_[i, i[:-1], i[1:]])
        super().__init__(pattern, Tridiagonal(n), i, stage_counts, is_scaled=False)
        self.basis, self.rotated = np.eye(n, order="F"), self.vectors.copy()

    def clear(self) -> None:
        super().clear()
        self.basis[:] = np.eye(self.n)

    def update(self, J: FloatArray) -> None:
        reflections, diagonal, beside, scales, _ = lapack.dsytrd(J.T, lower=True, lwork=16 * self.n)
        self.basis[1:, 1:] = lapack.dorgqr(reflections[1:, :-1], scales, lwork=16 * self.n)[0]
        super().update(np.concatenate([diagonal, beside, beside]))

    def eigenvalues(self) -> FloatArray:
        """The eigenvalues of the Jacobian, ascending."""
        diagonal, beside, _ = np.split(self.assembly.entries, [self.n, 2 * self.n - 1])
        return lapack.dsterf(diagonal, beside)[0]

    def solve(self, real: int, rows: int) -> list[Call]:
        def product(transposes: str, source: FloatArray, target: FloatArray) -> Call:
            n, Q = self.n, self.basis
            return self.calls.library(
                "dgemm", transposes, "N", n, rows, n, 1.0, Q, n, source, n, 0.0, target, n
            )

        return [
            product("T", self.vectors, self.rotated),
            *self._solve(self.rotated, real, rows),
            product("N", self.rotated, self.vectors),
        ]
