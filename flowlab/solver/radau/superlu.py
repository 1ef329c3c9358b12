"""Newton's linear systems for a sparse Jacobian that fits no narrow band, by SciPy's SuperLU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import SuperLU as SparseFactors
from scipy.sparse.linalg import splu

from flowlab.codegen.foreign import Call
from flowlab.numbers.types import FloatArray
from flowlab.solver.radau.lapack import Factoriser
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.library_lu import Assembly


def shifted_factors(J: FloatMatrix, shift: complex) -> SparseFactors | None:
    """The factors of shift · I − J, or None if it is singular.

    Pivots are taken from the diagonal. Then no scaling matters, and a full row fills in no other.
    """
    matrix = sparse.csc_array(sparse.eye_array(n := J.shape[0], format="csc") * shift - J)
    longest = max(np.diff(matrix.indptr).max(), np.bincount(matrix.indices, minlength=1).max())
    # Minimum degree fills in less, but a full row or column takes it n² operations.
    ordering = "COLAMD" if longest > 10 * math.sqrt(n) else "MMD_AT_PLUS_A"
    try:
        return splu(matrix, ordering, diag_pivot_thresh=0, options={"SymmetricMode": True})
    except RuntimeError:
        return None


def shifted_solver(J: FloatMatrix, shift: float) -> Callable[[FloatArray], FloatArray] | None:
    """A function that solves (shift · I − J) x = b, or None if that is singular. J may be dense."""
    if not isinstance(J, np.ndarray):
        return (factors := shifted_factors(J, shift)) and factors.solve
    *factors, info = linalg.lapack.dgetrf(shift * np.eye(len(J)) - J)
    return None if info else functools.partial(linalg.lu_solve, factors, check_finite=False)


class SuperLU(Factoriser):
    """Sparse LU by callbacks into Python, which cost little beside the work on such a matrix."""

    def __init__(self, n: int, stage_counts: Sequence[int]) -> None:
        none = np.zeros(0, int)
        assembly = Assembly(np.zeros(0), none, none, none, np.arange(n), False, np.ones(n), np.zeros(0))
        super().__init__(n, stage_counts, assembly)

    def update(self, J: FloatMatrix) -> None:
        self.J = sparse.csc_array(J)

    def factor(self, s: int) -> list[Call]:
        return [self.calls.python(self._factor, s)]

    def solve(self, real: int, rows: int) -> list[Call]:
        return [self.calls.python(functools.partial(self._solve, real), rows)]

    def _factor(self, s: int) -> None:
        J, shifts = self.J * self.assembly.weights[0], self.shifts
        self.factors: list[SparseFactors] = []
        for shift in (shifts[0], *shifts[1:s].view(complex)):
            self.factors.append(shifted_factors(J, shift))

    def _solve(self, real: int, rows: int) -> None:
        vectors = self.vectors
        if None in self.factors:
            vectors[:] = np.nan
            return
        vectors[:real] = self.factors[0].solve(vectors[:real].T).T
        for k, factors in zip(range(real, rows, 2), self.factors[1:], strict=False):
            solution = factors.solve(vectors[k] + 1j * vectors[k + 1])
            vectors[k], vectors[k + 1] = solution.real, solution.imag
