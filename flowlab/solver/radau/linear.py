"""Newton's linear systems (γ/h − J) x = r, one for each eigenvalue γ of A⁻¹, and their dense solvers."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen import foreign, jit
from flowlab.codegen.jit import CompiledNumber, Handle, Mask, inlined, nearest_float, numbers, where
from flowlab.codegen.packed import foremost, gather, packed, packs, scatter
from flowlab.numbers.formats import LANES
from flowlab.numbers.types import FloatArray, IntArray, StoredArray
from flowlab.solver.radau import growth, lu
from flowlab.solver.radau.control import MAX_FACTOR
from flowlab.solver.radau.layout import Control, Stages

# While Newton's iteration contracts this fast, its Jacobian is kept, as in RADAU5.
REUSE_RATE = 1e-3


# The columns of the stages that belong to the four systems of a pack.
_Columns = tuple[int, int, int, int]


class ErrorFilter(Protocol):
    """The part of a `LinearSolver` that damps the stiff components of an error."""

    def solve_error(self, stages: Stages, columns: int) -> None:
        """Solve the real system for each of the first columns of S, into R."""


class LinearSolver(ErrorFilter, Protocol):
    """Solves Newton's systems in compiled code.

    It is a named tuple with these methods, marked by `jitable_methods`. The stepper is compiled for each.
    """

    def prepare(
        self, stages: Stages, control: Any, eigenvalues: StoredArray, s: int, h: CompiledNumber
    ) -> None:
        """Update the Jacobian, at the middle column of X, and the factors, if `control` shows the need.

        For SIMD lanes, `control` is the mask of the lanes that need it.
        """

    def bound_growth(self, stages: Stages, control: Control, tolerances: NDArray[np.void]) -> None:
        """Confirm `control.growth_bound`, or set it and `control.growth` from the eigenvalues."""

    def limit_effects(self, stages: Stages, shift: CompiledNumber, is_due: Mask) -> None:
        """Reduce each of `stages.random` until it moves no other variable by more than its tolerance."""

    def solve_stages(self, stages: Stages, s: int) -> None:
        """Solve all the systems, from the columns of S into those of R."""


@jit.jitable_methods
class _LU(NamedTuple):
    """The memory and the common methods of the dense solvers.

    With more variables than J has rows, Newton's matrix is block diagonal, with J in each block.
    """

    # The kernel that gives J, and its inputs.
    derivative: Handle
    point: StoredArray
    J: StoredArray
    factors: StoredArray
    permutations: IntArray
    # Three real matrices and a complex one, for `growth.py`.
    scratch: FloatArray
    complex_scratch: NDArray[np.complex128]
    # Calls that find the growth again in the run's arithmetic, if that is wider than float64.
    precise_calls: IntArray

    def bound_growth(self, stages: Stages, control: Control, tolerances: NDArray[np.void]) -> None:
        A, radius, error = self.scratch[0], control.growth_bound, control.jacobian_error
        growth.set_floats(numbers(self.J), control.direction, A)
        growth.restrict(A, tolerances, stages.inexact)
        # A rate that may limit the next step is kept up to date.
        is_near, control.growth = control.growth * MAX_FACTOR > radius, 0.0
        if is_near or not growth.is_cleared(A, radius, self.scratch[1], self.scratch[2]):
            fastest, control.coupling = growth.fastest_growth(
                A, control.least_growth, error, self.complex_scratch
            )
            growth.set_growth(control, fastest)
            # In floats, a slow mode may be lost among fast ones, and a Jordan block may seem to grow.
            if (
                error * control.coupling > radius
                or radius / MAX_FACTOR < control.growth < control.coupling / 10
            ):
                foreign.run(self.precise_calls)

    def limit_effects(self, stages: Stages, shift: CompiledNumber, is_due: Mask) -> None:
        J, n = numbers(self.J), len(self.J)
        for k in range(len(stages.random)):
            first, j, effect = k - k % n, k % n, 0.0
            for i in range(n):
                bearable = stages.scale[first + i] * (shift + abs(nearest_float(J[i, i])))
                effect = max(effect, abs(nearest_float(J[i, j]) * stages.random[k]) / bearable)
            stages.random[k] /= where(is_due, max(effect, 1.0), 1.0)

    def solve_stages(self, stages: Stages, s: int) -> None:
        factors, n = numbers(self.factors), len(self.J)
        for first in range(0, len(stages.S), n):
            S, R = numbers(stages.S)[first : first + n], numbers(stages.R)[first : first + n]
            lu.solve_real(factors[0], self.permutations[0], S, R, 0)
            for k in range(1, s, 2):
                lu.solve_complex(factors[k], factors[k + 1], self.permutations[k], S, R, k)

    def solve_error(self, stages: Stages, columns: int) -> None:
        n = len(self.J)
        for first in range(0, len(stages.S), n):
            S, R = numbers(stages.S)[first : first + n], numbers(stages.R)[first : first + n]
            for j in range(columns):
                lu.solve_real(numbers(self.factors)[0], self.permutations[0], S, R, j)


@jit.jitable_methods
class DenseLU(_LU):
    """LU with partial pivoting, in the run's own arithmetic. J is the tangent along each unit vector."""

    def prepare(
        self, stages: Stages, control: Control, eigenvalues: StoredArray, s: int, h: CompiledNumber
    ) -> None:
        J, factors, n = numbers(self.J), numbers(self.factors), len(self.J)
        if _needs_factors(self.derivative, numbers(self.point), J, stages, control, s, h):
            lu.assemble(J, eigenvalues, s, 1.0 / h, factors)
            lu.factor_with_pivoting(factors, s, self.permutations, stages.scale[-n:])


@jit.jitable_methods
class PackedLU(NamedTuple):
    """`DenseLU` for float64, which factors four systems at once in SIMD packs.

    A pack holds one entry of each, and the real system counts as complex. The four share the pivots of the
    first, so the error estimate's system has its own. Should those not suit another system, its poor factors
    only slow the iteration.
    """

    derivative: Handle
    point: StoredArray
    J: StoredArray
    # For each group of systems, their real and imaginary parts, and their order of rows.
    factors: StoredArray
    permutations: IntArray
    scratch: FloatArray
    complex_scratch: NDArray[np.complex128]
    precise_calls: IntArray
    # A right-hand side and a solution. Each row has a real and an imaginary pack.
    vectors: StoredArray

    bound_growth, limit_effects = _LU.bound_growth, _LU.limit_effects  # type: ignore[misc]

    def prepare(
        self, stages: Stages, control: Control, eigenvalues: StoredArray, s: int, h: CompiledNumber
    ) -> None:
        J, factors, n = self.J, packed(self.factors), len(self.J)
        if not _needs_factors(self.derivative, self.point, J, stages, control, s, h):
            return
        for group in range(s // (2 * LANES) + 1):
            re, im, order = factors[group, 0], factors[group, 1], self.permutations[group]
            real, (lowest, second, third, fourth) = _columns(group, s)
            # The padding after the eigenvalues gives the real one its imaginary part of zero.
            a, b = (
                gather(eigenvalues, real),
                gather(eigenvalues, (lowest or s, second or s, third or s, fourth or s)),
            )
            a, b = a * (1.0 / h), b * (1.0 / h)
            for i in range(n):
                for j in range(n):
                    re[i, j], im[i, j] = -J[i, j], 0.0
                re[i, i], im[i, i], order[i] = re[i, i] + a, b, i
            for k in range(n):
                lu.pivot(re, im, True, order, stages.scale[-n:], k)
                lu.eliminate_complex(re, im, k)

    def solve_stages(self, stages: Stages, s: int) -> None:
        x = packed(self.vectors)[1]
        for group in range(s // (2 * LANES) + 1):
            real, imaginary = _columns(group, s)
            for first in range(0, len(stages.S), len(x)):
                _solve_group(self, group, stages.S[first : first + len(x)], real, imaginary)
                for i in range(len(x)):
                    scatter(stages.R[first + i], imaginary, x[i, 1])
                    scatter(stages.R[first + i], real, x[i, 0])

    def solve_error(self, stages: Stages, columns: int) -> None:
        """Solve the real system for two columns at once, as the parts of one complex vector."""
        x = packed(self.vectors)[1]
        for j in range(0, columns, 2):
            k = min(j + 1, columns - 1)
            for first in range(0, len(stages.S), len(x)):
                _solve_group(self, 0, stages.S[first : first + len(x)], (j, j, j, j), (k, k, k, k))
                for i in range(len(x)):
                    stages.R[first + i, k], stages.R[first + i, j] = foremost(x[i, 1]), foremost(x[i, 0])


@jit.jitable_methods
class UnpivotedLU(_LU):
    """LU for SIMD lanes, which cannot pivot. Poor factors only slow the iteration, and shorten the step."""

    def prepare(
        self, stages: Stages, is_due: Mask, eigenvalues: StoredArray, s: int, h: CompiledNumber
    ) -> None:
        """Renew J in the lanes that are due, and factor. Those in mid-step get the same factors again."""
        factors = self.factors
        for i in range(len(self.point)):
            self.point[i, 0] = where(is_due, stages.X[i, s // 2], self.point[i, 0])
        _update_jacobian(self.derivative, self.point, 1, self.J, 0.0)
        lu.assemble(self.J, eigenvalues, s, 1.0 / h, factors)
        for k in range(len(self.J)):
            lu.eliminate_real(factors[0], k)
            for slot in range(1, s, 2):
                lu.eliminate_complex(factors[slot], factors[slot + 1], k)


@inlined
def _needs_factors(
    derivative: Handle,
    seeds: StoredArray,
    J: StoredArray,
    stages: Stages,
    control: Control,
    s: int,
    h: CompiledNumber,
) -> bool:
    """Whether the step size or J is new. J is updated here if Newton's iteration was slow."""
    h_abs, n = abs(nearest_float(h)), len(J)
    if control.rate > REUSE_RATE:
        for i in range(n + 1):
            row = i + len(stages.S) - n if i else 0
            for j in range(packs(seeds, n)):
                packed(seeds)[i, j] = numbers(stages.X)[row, s // 2]
        _update_jacobian(derivative, seeds, n, J, seeds[n + 1, 0] * 0.0)
        control.jacobians, control.growth_bound = control.jacobians + 1, math.inf
    elif abs(h_abs - control.h_factored) <= 1e-6 * h_abs:
        # The step size has changed by rounding alone.
        return False
    control.h_factored = h_abs
    control.factorisations += 1
    return True


@inlined
def _columns(group: int, s: int) -> tuple[_Columns, _Columns]:
    """The columns of the real parts of a group's systems, and those of the imaginary parts.

    The last system is repeated to fill the group.
    """
    first, last = 2 * LANES * group, s - 1
    a, b, c, d = first, min(first + 2, last), min(first + 4, last), min(first + 6, last)
    return (max(a - 1, 0), max(b - 1, 0), max(c - 1, 0), max(d - 1, 0)), (a, b, c, d)


@inlined
def _solve_group(solver: PackedLU, group: int, S: StoredArray, real: _Columns, imaginary: _Columns) -> None:
    """Solve a group's four systems for these columns of S, into `solver.vectors[1]`."""
    factors, rhs, x = packed(solver.factors), packed(solver.vectors)[0], packed(solver.vectors)[1]
    for i in range(len(S)):
        rhs[i, 0], rhs[i, 1] = gather(S[i], real), gather(S[i], imaginary)
    lu.solve_complex(factors[group, 0], factors[group, 1], solver.permutations[group], rhs, x, 0)


@inlined
def _update_jacobian(
    kernel: Handle, inputs: StoredArray, columns: int, J: StoredArray, zero: CompiledNumber
) -> None:
    """Evaluate J, with zero for any entry that is not finite, so that Newton's matrix leaves it out."""
    jit.evaluate(kernel, inputs, J, columns)
    for i in range(len(J)):
        for j in range(len(J)):
            J[i, j] = where(abs(nearest_float(J[i, j])) < math.inf, J[i, j], zero)
