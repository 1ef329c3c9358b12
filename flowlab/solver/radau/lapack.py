"""Newton's linear systems for many unknowns, by LAPACK.

They only steer the iteration, so float64 serves every arithmetic, and an old Jacobian, or none, serves for
as long as the iteration converges well. A symmetric one is made tridiagonal once, for all steps and stages.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from gmpy2 import mpfr
from scipy.linalg import lapack

from flowlab.arithmetic.formats import Arithmetic
from flowlab.codegen.functions import Function
from flowlab.codegen.kernel import KERNEL_TYPE, Kernel
from flowlab.solver.radau import layout as at

# The Jacobian is renewed when a round of the iteration leaves more than this of the error.
_SLOW_RATE = 0.1


def floats(array: np.ndarray) -> np.ndarray:
    """The nearest floats to an array of any arithmetic."""
    return np.asarray(array.real, dtype=float)


def widened(array: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    return array if arithmetic.is_compiled else np.frompyfunc(mpfr, 1, 1)(array)


class _General:
    """Its systems have a row of complex numbers for each shift. The first shift is real."""

    def __init__(self, J: np.ndarray) -> None:
        self.J = J

    def factor(self, shifts: np.ndarray) -> bool:
        """Returns whether a mode grows faster than the real shift."""
        eye = np.eye(len(self.J))
        self.factors = [lapack.zgetrf(eye * shift - self.J, overwrite_a=True)[:2] for shift in shifts]
        lu, pivots = self.factors[0]
        return bool((np.sum(lu.diagonal().real < 0) + np.sum(pivots != np.arange(len(eye)))) % 2)

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return np.array(
            [lapack.zgetrs(*factors, row)[0] for factors, row in zip(self.factors, rows, strict=False)]
        )


class _Tridiagonal:
    """The systems of all the shifts, end to end, are one tridiagonal system."""

    def __init__(self, diagonal: np.ndarray, beside: np.ndarray) -> None:
        self.diagonal, self.beside = diagonal, np.append(-beside, 0j)

    def factor(self, shifts: np.ndarray) -> bool:
        diagonals = shifts[:, None] - self.diagonal
        beside = np.concatenate([self.beside] * len(shifts))[:-1]
        self.factors = lapack.zgttrf(beside, diagonals.ravel(), beside)[:5]
        return lapack.dpttrf(diagonals[0].real, self.beside.real[:-1])[2] > 0

    def solve(self, rows: np.ndarray) -> np.ndarray:
        return lapack.zgttrs(*self.factors, rows.ravel(), overwrite_b=True)[0].reshape(rows.shape)


class Delegate:
    """Answers the stepper's requests, on the stepper's own arrays. Time runs forwards."""

    def __init__(
        self, field: Function, state: Arithmetic, method: at.Method, control: at.Control, stages: at.Stages
    ) -> None:
        self.field, self.state, self.control, self.stages = field, state, control, stages
        self.modes = []
        for s, table in zip(method.ladder, method.tables, strict=True):
            parts = np.insert(floats(table[at.VECTORS, at.EIGENVALUES, :s]), 1, 0)
            self.modes.append(parts.view(complex))
        n = field.outputs
        self.J = np.zeros((n, n))
        self.basis: Any = None
        self.system: Any = _Tridiagonal(np.zeros(n), np.zeros(n - 1))
        self.factored: Any = None
        self.kernel = Kernel(lambda inputs, outputs, request: self._answer(request), state.zeros(1), state, n)
        if state.is_compiled:
            self.kernel.keep_alive = KERNEL_TYPE(self._called)
            self.kernel.entry = ctypes.cast(self.kernel.keep_alive, ctypes.c_void_p).value

    def _called(self, inputs: int, outputs: int, parameters: int, request: int, stride: int) -> None:
        try:
            self._answer(request)
        except BaseException as failure:
            self.kernel.failures.append(failure)
        if self.kernel.failures:
            self.stages.R[:] = np.nan

    def _answer(self, request: int) -> None:
        stages = self.stages
        if request == at.PREPARE:
            self._prepare()
        elif request == at.SOLVE_STAGES:
            self._solve(stages.S[:, : len(self.columns)], self.columns)
        else:
            for j in range(request):
                self._solve(stages.F[:, j : j + 1], self.columns[:1], j)

    def _prepare(self) -> None:
        _, dials, counts, _ = self.control
        modes, rate = self.modes[counts[at.RUNG]], dials[at.RATE]
        # A rate of 1 follows any failed step, and the start.
        if _SLOW_RATE < rate < 1 or (rate >= 1 and counts[at.FAULT] in (at.DIVERGED, at.NOT_FINITE)):
            self._renew(floats(self.stages.X[:, len(modes) - 1]))
        if self.factored != (wanted := (self.system, len(modes), dials[at.FACTORED_STEP])):
            self.factored, counts[at.FACTORISATIONS] = wanted, counts[at.FACTORISATIONS] + 1
            counts[at.UNSTABLE] = self.system.factor(modes / dials[at.FACTORED_STEP])
            # Where each stage's column lies among the real and imaginary parts of the modes.
            self.columns = np.delete(np.arange(2 * len(modes)), 1)
            self.parts = np.zeros((len(modes), len(self.J), 2))

    def _renew(self, point: np.ndarray) -> None:
        assert self.field.jacobian is not None
        self.control.counts[at.JACOBIANS] += 1
        if not np.isfinite(J := self.field.jacobian(point)).all():
            return
        self.J, room = J, 32 * len(J)
        if not self.field.is_symmetric:
            self.system = _General(J)
            return
        reflections, diagonal, beside, scales, _ = lapack.dsytrd(J.T, lower=True, lwork=room)
        self.system, self.basis = _Tridiagonal(diagonal, beside), np.eye(len(J))
        self.basis[1:, 1:] = lapack.dorgqr(reflections[1:, :-1], scales, lwork=room)[0]
        self.back = self.basis.T.copy()

    def _solve(self, right: np.ndarray, columns: np.ndarray, first: int = 0) -> None:
        rows = floats(right).T if self.basis is None else floats(right).T @ self.basis
        modes, parts = np.divmod(columns, 2)
        self.parts[:] = 0
        self.parts[modes, :, parts] = rows
        rows = self.system.solve(self.parts.view(complex)[..., 0])[..., None].view(float)[modes, :, parts]
        rows = rows if self.basis is None else rows @ self.back
        self.stages.R[:, first : first + len(rows)] = widened(rows.T, self.state)
