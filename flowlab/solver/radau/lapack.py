"""Newton's linear systems for many unknowns, by LAPACK.

They only steer the iteration, so float64 serves every arithmetic, and an old Jacobian, or none, serves for
as long as the iteration converges well. A symmetric one is made tridiagonal once, for all steps and stages.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpfr
from scipy.linalg import lapack

from flowlab.arithmetic.formats import Arithmetic
from flowlab.codegen.functions import Function
from flowlab.codegen.jit import Address
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.linear import PythonSolver

# The Jacobian is renewed when an iteration leaves more than this of the error. It costs many iterations.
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
        """Returns whether an odd number of real eigenvalues lie beyond the real shift."""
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


class LapackSolver:
    """The Python side of a `PythonSolver`. It works on the stepper's own arrays. Time runs forwards."""

    def __init__(
        self, field: Function, state: Arithmetic, method: at.Method, control: at.Control, stages: at.Stages
    ) -> None:
        self.field, self.state, self.control, self.stages = field, state, control, stages
        self.eigenvalues = {
            s: np.insert(floats(table[at.VECTORS, at.EIGENVALUES, :s]), 1, 0).view(complex)
            for s, table in zip(*method, strict=True)
        }
        n = field.outputs
        self.J = np.zeros((n, n))
        self.basis: np.ndarray | None = None
        self.system: _General | _Tridiagonal = _Tridiagonal(np.zeros(n), np.zeros(n - 1))
        self.factored: object = None
        # An exception cannot pass through compiled code, so it waits here.
        self.failures: list[BaseException] = []
        self._keep_alive: list[object] = []
        self.callbacks = PythonSolver(
            self._address(self.prepare, ctypes.c_int64, ctypes.c_double),
            self._address(self.solve_stages, ctypes.c_int64),
            self._address(self.solve_error, ctypes.c_int64),
        )

    def _address(self, method: Callable[..., bool | None], *types: Any) -> Address:
        def callback(*arguments: float) -> bool:
            try:
                if not self.failures:
                    return bool(method(*arguments))
            except BaseException as failure:
                self.failures.append(failure)
            self.stages.R[:] = np.nan
            return False

        if not self.state.is_compiled:
            return method
        self._keep_alive.append(function := ctypes.CFUNCTYPE(ctypes.c_int64, *types)(callback))
        return ctypes.cast(function, ctypes.c_void_p).value

    def prepare(self, s: int, h: float) -> bool:
        control, eigenvalues = self.control, self.eigenvalues[s]
        has_failed = control.rate >= 1 and control.last_failure in (at.DIVERGED, at.NOT_FINITE)
        if _SLOW_RATE < control.rate < 1 or has_failed:
            self._update_jacobian(floats(self.stages.X[:, s // 2]))
        if self.factored != (self.system, s, h):
            self.factored = self.system, s, h
            control.factorisations += 1
            self.is_unstable = self.system.factor(eigenvalues / abs(h))
            # Where each stage's column lies among the real and imaginary parts of the complex systems.
            self.columns = np.delete(np.arange(s + 1), 1)
            self.parts = np.zeros((len(eigenvalues), len(self.J), 2))
        return self.is_unstable

    def solve_stages(self, s: int) -> None:
        self._solve(slice(s), self.columns)

    def solve_error(self, columns: int) -> None:
        for j in range(columns):
            self._solve(slice(j, j + 1), self.columns[:1])

    def _update_jacobian(self, point: np.ndarray) -> None:
        assert self.field.jacobian is not None
        self.control.jacobians += 1
        if not np.isfinite(J := self.field.jacobian(point)).all():
            return
        self.J, lwork = J, 32 * len(J)
        if not self.field.is_symmetric:
            self.system = _General(J)
            return
        reflections, diagonal, beside, scales, _ = lapack.dsytrd(J.T, lower=True, lwork=lwork)
        self.system, self.basis = _Tridiagonal(diagonal, beside), np.eye(len(J))
        self.basis[1:, 1:] = lapack.dorgqr(reflections[1:, :-1], scales, lwork=lwork)[0]
        self.back = self.basis.T.copy()

    def _solve(self, columns: slice, places: np.ndarray) -> None:
        rows = floats(self.stages.S[:, columns]).T
        shifts, parts = np.divmod(places, 2)
        self.parts[:] = 0
        self.parts[shifts, :, parts] = rows if self.basis is None else rows @ self.basis
        rows = self.system.solve(self.parts.view(complex)[..., 0])[..., None].view(float)[shifts, :, parts]
        rows = rows if self.basis is None else rows @ self.back
        self.stages.R[:, columns] = widened(rows.T, self.state)
