"""Newton's linear systems (γ/h − J) x = r, one for each eigenvalue γ of A⁻¹.

Slot 0 of `factors` holds the LU factors of the real system. Slots k and k + 1, for odd k, hold the real
and imaginary parts of a complex one, and so do those columns of the vectors. Pivots are stored inverted.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from flowlab.arithmetic.formats import LANES
from flowlab.codegen import foreign, jit
from flowlab.codegen.jit import Handle, Mask, Real, count, inlined, jitable, nearest_float, numbers, where
from flowlab.codegen.packed import foremost, gather, greatest, packed, packs, scatter
from flowlab.solver.radau.layout import DIVERGED, NOT_FINITE, Control, Stages

# While Newton's iteration contracts this fast, its Jacobian is kept, as in RADAU5.
REUSE_RATE = 1e-3
# The same for a Jacobian that costs many iterations.
_COSTLY_REUSE_RATE = 0.1


_Columns = tuple[int, int, int, int]


class LinearSolver(Protocol):
    """A named tuple with these methods, marked by `jitable_methods`. The stepper is compiled for each."""

    def prepare(self, stages: Stages, control: Any, eigenvalues: np.ndarray, s: int, h: Real) -> Mask:
        """Update the Jacobian, at the middle column of X, and the factors, if `control` shows the need.

        Returns whether J is seen to have a real eigenvalue beyond γ/h. The method would damp that growing
        component, and so would the error estimate.
        """

    def solve_stages(self, stages: Stages, s: int) -> None:
        """Solve all the systems, from the columns of S into those of R."""

    def solve_error(self, stages: Stages, columns: int) -> None:
        """Solve the real system for each of the first columns of S, into R."""


@jit.jitable_methods
class _LU(NamedTuple):
    # The kernel that gives J, and its inputs.
    derivative: Handle
    point: np.ndarray
    J: np.ndarray
    factors: np.ndarray
    permutations: np.ndarray

    def solve_stages(self, stages: Stages, s: int) -> None:
        factors, S, R = numbers(self.factors), numbers(stages.S), numbers(stages.R)
        _solve_real(factors[0], self.permutations[0], S, R, 0)
        for k in range(1, s, 2):
            _solve_complex(factors[k], factors[k + 1], self.permutations[k], S, R, k)

    def solve_error(self, stages: Stages, columns: int) -> None:
        for j in range(columns):
            _solve_real(
                numbers(self.factors)[0], self.permutations[0], numbers(stages.S), numbers(stages.R), j
            )


@jit.jitable_methods
class DenseLU(_LU):
    """LU with partial pivoting, in the run's own arithmetic. J is the tangent along each unit vector."""

    def prepare(self, stages: Stages, control: Control, eigenvalues: np.ndarray, s: int, h: Real) -> bool:
        J, factors, n = numbers(self.J), numbers(self.factors), len(self.J)
        if not _needs_factors(self.derivative, numbers(self.point), J, stages, control, s, h):
            return False
        _assemble(J, eigenvalues, s, 1.0 / h, factors)
        is_negative = _factor_with_pivoting(factors, s, self.permutations, stages.scale)
        return is_negative != (n % 2 == 1 and nearest_float(h) < 0)


@jit.jitable_methods
class PackedLU(NamedTuple):
    """`DenseLU` for float64. A pack holds an entry of four systems, and the real one counts as complex.

    They share the pivots of the first, which for the error estimate's system is itself. Should those not
    suit another, its poor factors only slow the iteration.
    """

    derivative: Handle
    point: np.ndarray
    J: np.ndarray
    # For each group of systems, their real and imaginary parts, and their order of rows.
    factors: np.ndarray
    permutations: np.ndarray
    # A right-hand side and a solution. Each row has a real and an imaginary pack.
    vectors: np.ndarray

    def prepare(self, stages: Stages, control: Control, eigenvalues: np.ndarray, s: int, h: Real) -> bool:
        J, factors, n = self.J, packed(self.factors), len(self.J)
        if not _needs_factors(self.derivative, self.point, J, stages, control, s, h):
            return False
        is_negative = n % 2 == 1 and h < 0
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
                has_swapped = _pivot(re, im, True, order, stages.scale, k)
                is_negative ^= (group == 0) & (has_swapped != (foremost(re[k, k]) < 0))
                _eliminate_complex(re, im, k)
        return is_negative

    def solve_stages(self, stages: Stages, s: int) -> None:
        x = packed(self.vectors)[1]
        for group in range(s // (2 * LANES) + 1):
            real, imaginary = _columns(group, s)
            _solve_group(self, group, stages.S, real, imaginary)
            for i in range(len(x)):
                scatter(stages.R[i], imaginary, x[i, 1])
                scatter(stages.R[i], real, x[i, 0])

    def solve_error(self, stages: Stages, columns: int) -> None:
        """A real matrix solves for two columns at once, as the parts of a complex one."""
        x = packed(self.vectors)[1]
        for j in range(0, columns, 2):
            k = min(j + 1, columns - 1)
            _solve_group(self, 0, stages.S, (j, j, j, j), (k, k, k, k))
            for i in range(len(x)):
                stages.R[i, k], stages.R[i, j] = foremost(x[i, 1]), foremost(x[i, 0])


@jit.jitable_methods
class UnpivotedLU(_LU):
    """LU for SIMD lanes, which cannot pivot. Poor factors only slow the iteration, and shorten the step."""

    def prepare(self, stages: Stages, is_due: Mask, eigenvalues: np.ndarray, s: int, h: Real) -> Mask:
        """Lanes in the middle of a step get the same factors again."""
        factors, sign = self.factors, 1.0
        for i in range(len(self.point)):
            self.point[i, 0] = where(is_due, stages.X[i, s // 2], self.point[i, 0])
        _update_jacobian(self.derivative, self.point, 1, self.J, 0.0)
        _assemble(self.J, eigenvalues, s, 1.0 / h, factors)
        for k in range(len(self.J)):
            sign = where(factors[0, k, k] < 0.0, -sign, sign)
            _eliminate_real(factors[0], k)
            for slot in range(1, s, 2):
                _eliminate_complex(factors[slot], factors[slot + 1], k)
        return sign < 0.0


class Assembly(NamedTuple):
    """How the matrices of an `ExternalLU` are put together. They lie end to end in `factors`."""

    # The entries of J, the row of each, and the places in a matrix of each and of the diagonal.
    entries: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    diagonal: np.ndarray
    # Where each variable is put in the vectors.
    position: np.ndarray
    # The factors on the equations. They have the sign of h, and if `is_scaled` they undo the error's scale.
    is_scaled: bool
    weights: np.ndarray
    factors: np.ndarray
    # Those of the real system, counted from 1, if its determinant is to be tested.
    pivots: np.ndarray


@jit.jitable_methods
class ExternalLU(NamedTuple):
    """A library factors and solves, in float64. It has a list of calls for each number of columns."""

    renew_calls: np.ndarray
    factor_calls: np.ndarray
    stage_calls: np.ndarray
    error_calls: np.ndarray
    # If so, an old Jacobian, or none, serves for as long as the iteration converges.
    is_costly: bool
    assembly: Assembly
    # γ/|h|, and a row for each column of S, which is solved for in place.
    shifts: np.ndarray
    vectors: np.ndarray
    # A call may set it to other than zero.
    is_unstable: np.ndarray

    def prepare(self, stages: Stages, control: Control, eigenvalues: np.ndarray, s: int, h: Real) -> bool:
        h_abs, is_due = abs(nearest_float(h)), control.rate > REUSE_RATE
        if self.is_costly:
            has_failed = control.last_failure == DIVERGED or control.last_failure == NOT_FINITE
            is_due = control.rate > _COSTLY_REUSE_RATE and (control.rate < 1 or has_failed)
        if is_due:
            foreign.run(self.renew_calls[s])
            control.jacobians += 1
        elif abs(h_abs - control.h_factored) <= 1e-6 * h_abs:
            return False
        control.h_factored = h_abs
        control.factorisations += 1
        for k in range(s):
            self.shifts[k] = nearest_float(eigenvalues[k]) / h_abs
        _assemble_floats(self.assembly, self.shifts, s, math.copysign(1.0, nearest_float(h)), stages.scale)
        foreign.run(self.factor_calls[s])
        return self.is_unstable[0] != 0 or _is_negative(self.assembly)

    def solve_stages(self, stages: Stages, s: int) -> None:
        _solve_by(self.stage_calls[s], self.assembly, self.vectors, numbers(stages.S), numbers(stages.R), s)

    def solve_error(self, stages: Stages, columns: int) -> None:
        S, R = numbers(stages.S), numbers(stages.R)
        _solve_by(self.error_calls[columns], self.assembly, self.vectors, S, R, columns)


@jitable
def _assemble_floats(of: Assembly, shifts: np.ndarray, s: int, sign: float, scale: np.ndarray) -> None:
    """Each matrix is `weights` times γ/h − J."""
    weights, largest = of.weights, 0.0
    for i in range(len(scale)):
        largest = max(largest, scale[i])
    for i in range(len(scale)):
        weights[i] = sign * (min(largest / scale[i], 1e150) if of.is_scaled else 1.0)
    flat, size = of.factors, len(of.factors) // len(shifts)
    for place in range(s * size):
        flat[place] = 0.0
    for k in range(s):
        # The real and imaginary parts of a complex matrix alternate.
        is_imaginary, stride = k > 0 and k % 2 == 0, 2 if k > 0 else 1
        first = (k - 1) * size + 1 if is_imaginary else k * size
        for e in range(0 if is_imaginary else len(of.entries)):
            flat[first + stride * of.places[e]] = -of.entries[e] * weights[of.rows[e]]
        for i in range(len(of.diagonal)):
            flat[first + stride * of.diagonal[i]] += shifts[k] * abs(weights[i])


@jitable
def _is_negative(of: Assembly) -> bool:
    is_negative = False
    for i in range(len(of.pivots)):
        is_negative ^= (of.pivots[i] != i + 1) != (of.factors[of.diagonal[i]] < 0)
    return is_negative


@jitable
def _solve_by(
    calls: np.ndarray, of: Assembly, vectors: np.ndarray, S: np.ndarray, R: np.ndarray, columns: int
) -> None:
    for i in range(len(S)):
        for j in range(columns):
            vectors[j, of.position[i]] = nearest_float(S[i, j]) * of.weights[i]
    foreign.run(calls)
    zero = S[0, 0] * 0.0
    for i in range(len(S)):
        for j in range(columns):
            R[i, j] = zero + vectors[j, of.position[i]]


@inlined
def _needs_factors(
    derivative: Handle, seeds: np.ndarray, J: np.ndarray, stages: Stages, control: Control, s: int, h: Real
) -> bool:
    """Whether the step size or J is new. J is updated here if Newton's iteration was slow."""
    h_abs, n = abs(nearest_float(h)), len(J)
    if control.rate > REUSE_RATE:
        for i in range(n + 1):
            for j in range(packs(seeds, n)):
                packed(seeds)[i, j] = numbers(stages.X)[i, s // 2]
        _update_jacobian(derivative, seeds, n, J, seeds[n + 1, 0] * 0.0)
        control.jacobians += 1
    elif abs(h_abs - control.h_factored) <= 1e-6 * h_abs:
        # The step size has changed by rounding alone.
        return False
    control.h_factored = h_abs
    control.factorisations += 1
    return True


@inlined
def _columns(group: int, s: int) -> tuple[_Columns, _Columns]:
    """Those of the real and of the imaginary parts of a group's systems. The last one fills it up."""
    first, last = 2 * LANES * group, s - 1
    a, b, c, d = first, min(first + 2, last), min(first + 4, last), min(first + 6, last)
    return (max(a - 1, 0), max(b - 1, 0), max(c - 1, 0), max(d - 1, 0)), (a, b, c, d)


@inlined
def _solve_group(lu: PackedLU, group: int, S: np.ndarray, real: _Columns, imaginary: _Columns) -> None:
    factors, rhs, x = packed(lu.factors), packed(lu.vectors)[0], packed(lu.vectors)[1]
    for i in range(len(S)):
        rhs[i, 0], rhs[i, 1] = gather(S[i], real), gather(S[i], imaginary)
    _solve_complex(factors[group, 0], factors[group, 1], lu.permutations[group], rhs, x, 0)


@inlined
def _update_jacobian(kernel: Handle, inputs: np.ndarray, columns: int, J: np.ndarray, zero: Real) -> None:
    """An entry that is not finite is left out of Newton's matrix."""
    jit.evaluate(kernel, inputs, J, columns)
    for i in range(len(J)):
        for j in range(len(J)):
            J[i, j] = where(abs(nearest_float(J[i, j])) < math.inf, J[i, j], zero)


@jitable
def _assemble(J: np.ndarray, eigenvalues: np.ndarray, s: int, h_inv: Real, factors: np.ndarray) -> None:
    for k in range(s):
        is_imaginary = k > 0 and k % 2 == 0
        for i in range(len(J)):
            for j in range(len(J)):
                factors[k, i, j] = J[i, j] * 0.0 if is_imaginary else -J[i, j]
            factors[k, i, i] += eigenvalues[k] * h_inv


@jitable
def _factor_with_pivoting(factors: np.ndarray, s: int, permutations: np.ndarray, scale: np.ndarray) -> bool:
    """Returns whether the real system's determinant is negative."""
    A, is_negative = factors[0], False
    for slot in range(s):
        for i in range(len(scale)):
            permutations[slot, i] = i
    for k in range(len(scale)):
        is_negative ^= _pivot(A, A, False, permutations[0], scale, k)
        is_negative ^= nearest_float(A[k, k]) < 0
        _eliminate_real(A, k)
        for slot in range(1, s, 2):
            _pivot(factors[slot], factors[slot + 1], True, permutations[slot], scale, k)
            _eliminate_complex(factors[slot], factors[slot + 1], k)
    return is_negative


@inlined
def _pivot(
    re: np.ndarray, im: np.ndarray, is_complex: bool, order: np.ndarray, scale: np.ndarray, k: int
) -> bool:
    """Returns whether rows were swapped. They are compared in units of `scale`, which may span 100 orders."""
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
    return best != k


@inlined
def _eliminate_real(A: np.ndarray, k: int) -> None:
    A[k, k] = 1.0 / A[k, k]
    for i in range(k + 1, len(A)):
        if count(nearest_float(A[i, k]) != 0):
            A[i, k] = m = A[i, k] * A[k, k]
            for j in range(k + 1, len(A)):
                A[i, j] -= m * A[k, j]


@inlined
def _eliminate_complex(re: np.ndarray, im: np.ndarray, k: int) -> None:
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
def _solve_real(A: np.ndarray, order: np.ndarray, rhs: np.ndarray, x: np.ndarray, column: int) -> None:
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
def _solve_complex(
    re: np.ndarray, im: np.ndarray, order: np.ndarray, rhs: np.ndarray, x: np.ndarray, k: int
) -> None:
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
