"""Newton's linear systems for many unknowns, as calls of LAPACK that compiled code makes.

They only steer the iteration, so float64 serves every arithmetic. Python runs only to renew the Jacobian.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from flowlab.codegen.foreign import Call, Calls, table
from flowlab.codegen.jacobians import Pattern
from flowlab.solver.radau.library_lu import Assembly, ExternalLU


@dataclass(frozen=True)
class Full:
    """One of LAPACK's ways to store a matrix. Routines are named without the letter for their type."""

    n: int

    @property
    def size(self) -> int:
        return self.n**2

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return rows + columns * self.n

    def factor(self, A: np.ndarray) -> tuple[Any, ...]:
        """The routine, and its arguments before the pivots."""
        return "getrf", self.n, self.n, A, self.n

    def solve(self, A: np.ndarray, count: int) -> tuple[Any, ...]:
        return "getrs", "N", self.n, count, A, self.n


@dataclass(frozen=True)
class Band(Full):
    lower: int
    upper: int

    @property
    def _height(self) -> int:
        """With room for what pivoting fills in."""
        return 2 * self.lower + self.upper + 1

    @property
    def size(self) -> int:
        return self.n * self._height

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.lower + self.upper + rows - columns + columns * self._height

    def factor(self, A: np.ndarray) -> tuple[Any, ...]:
        return "gbtrf", self.n, self.n, self.lower, self.upper, A, self._height

    def solve(self, A: np.ndarray, count: int) -> tuple[Any, ...]:
        return "gbtrs", "N", self.n, self.lower, self.upper, count, A, self._height


class Tridiagonal(Full):
    """The three diagonals end to end, and a fourth for what pivoting fills in."""

    @property
    def size(self) -> int:
        return 4 * self.n

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (1 + columns - rows) * self.n + np.minimum(rows, columns)

    def factor(self, A: np.ndarray) -> tuple[Any, ...]:
        return "gttrf", self.n, *A.reshape(4, -1)

    def solve(self, A: np.ndarray, count: int) -> tuple[Any, ...]:
        return "gttrs", "N", self.n, count, *A.reshape(4, -1)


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
        return ExternalLU(
            table({s: [self.calls.python(renew, s)] for s in self.stage_counts}),
            table({s: self.factor(s) for s in self.stage_counts}),
            table({s: self.solve(1, s) for s in self.stage_counts}),
            table({columns: self.solve(columns, columns) for columns in (1, 2)}),
            table({0: [self.calls.python(bound_growth, 0)]}),
            table({0: [self.calls.python(limit_effects, 0)]}),
            is_costly,
            self.assembly,
            self.shifts,
            self.vectors,
        )

    def clear(self) -> None:
        """Take a Jacobian of zeros."""
        self.assembly.entries[:] = 0

    @abstractmethod
    def update(self, J: Any) -> None:
        """Take a new Jacobian."""

    @abstractmethod
    def factor(self, s: int) -> list[Call]: ...

    @abstractmethod
    def solve(self, real: int, rows: int) -> list[Call]:
        """The first `real` of the vectors are for the real system. The others, up to `rows`, are pairs."""


class LapackLU(Factoriser):
    """LU with partial pivoting. It takes a Jacobian as the entries of `pattern`."""

    def __init__(
        self,
        pattern: Pattern,
        storage: Full,
        position: np.ndarray,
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

    def update(self, J: np.ndarray) -> None:
        self.assembly.entries[:] = J

    def factor(self, s: int) -> list[Call]:
        return [self._on_slot(k, self.storage.factor(self._matrix(k))) for k in (0, *range(1, s, 2))]

    def solve(self, real: int, rows: int) -> list[Call]:
        return self._solve(self.vectors, real, rows)

    def _solve(self, vectors: np.ndarray, real: int, rows: int) -> list[Call]:
        n, call, parts = self.n, self.calls.library, self.pair.T
        calls = [self._on_slot(0, self.storage.solve(self._matrix(0), real), vectors, n)]
        for k in range(real, rows, 2):
            calls += [call("dcopy", n, vectors[k + j], 1, parts[j], 2) for j in (0, 1)]
            calls.append(self._on_slot(k, self.storage.solve(self._matrix(k), 1), self.pair, n))
            calls += [call("dcopy", n, parts[j], 2, vectors[k + j], 1) for j in (0, 1)]
        return calls

    def _matrix(self, slot: int) -> np.ndarray:
        return self.assembly.factors.reshape(-1, self.storage.size)[slot : slot + (2 if slot else 1)]

    def _on_slot(self, slot: int, call: tuple[Any, ...], *right: Any) -> Call:
        name, *arguments = call
        return self.calls.library("dz"[slot > 0] + name, *arguments, self.pivots[slot], *right, self.info)


class SymmetricLU(LapackLU):
    """A symmetric Jacobian is made tridiagonal once, for all the steps and stages that use it."""

    def __init__(self, n: int, stage_counts: Sequence[int]) -> None:
        i = np.arange(n)
        pattern = Pattern(n, np.r_[i, i[1:], i[:-1]], np.r_[i, i[:-1], i[1:]])
        super().__init__(pattern, Tridiagonal(n), i, stage_counts, is_scaled=False)
        self.basis, self.rotated = np.eye(n, order="F"), self.vectors.copy()

    def clear(self) -> None:
        super().clear()
        self.basis[:] = np.eye(self.n)

    def update(self, J: np.ndarray) -> None:
        reflections, diagonal, beside, scales, _ = lapack.dsytrd(J.T, lower=True, lwork=16 * self.n)
        self.basis[1:, 1:] = lapack.dorgqr(reflections[1:, :-1], scales, lwork=16 * self.n)[0]
        super().update(np.concatenate([diagonal, beside, beside]))

    def eigenvalues(self) -> np.ndarray:
        """Those of the Jacobian, ascending."""
        diagonal, beside, _ = np.split(self.assembly.entries, [self.n, 2 * self.n - 1])
        return lapack.dsterf(diagonal, beside)[0]

    def solve(self, real: int, rows: int) -> list[Call]:
        def product(transposes: str, source: np.ndarray, target: np.ndarray) -> Call:
            n, Q = self.n, self.basis
            return self.calls.library(
                "dgemm", transposes, "N", n, rows, n, 1.0, Q, n, source, n, 0.0, target, n
            )

        return [
            product("T", self.vectors, self.rotated),
            *self._solve(self.rotated, real, rows),
            product("N", self.rotated, self.vectors),
        ]
