"""The `LinearSolver` whose factors and solves are calls of a library."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen import foreign, jit
from flowlab.codegen.jit import CompiledNumber, Mask, jitable, nearest_float, numbers
from flowlab.numbers.types import FloatArray, IntArray, StoredArray
from flowlab.solver.radau.layout import DIVERGED, NOT_FINITE, Control, Stages
from flowlab.solver.radau.linear import REUSE_RATE

# While Newton's iteration contracts this fast, a Jacobian that costs many iterations is kept.
_COSTLY_REUSE_RATE = 0.1


class Assembly(NamedTuple):
    """How the matrices of an `ExternalLU` are put together. They lie end to end in `factors`."""

    # The entries of J, the row of each, and the places in a matrix of each and of the diagonal.
    entries: FloatArray
    rows: IntArray
    places: IntArray
    diagonal: IntArray
    # Where each variable is put in the vectors.
    position: IntArray
    # Each equation is multiplied by its weight, which has the sign of h. If `is_scaled`, the weights also put
    # the equations in units of the allowed errors.
    is_scaled: bool
    weights: FloatArray
    factors: FloatArray


@jit.jitable_methods
class ExternalLU(NamedTuple):
    """A `LinearSolver` for which a library factors and solves, in float64.

    Each array of calls has a list for each number of columns, as `foreign.run` takes it.
    """

    renew_calls: IntArray
    factor_calls: IntArray
    stage_calls: IntArray
    error_calls: IntArray
    growth_calls: IntArray
    limit_calls: IntArray
    # Whether the Jacobian is so costly that an old one, or none, serves while the iteration converges.
    is_costly: bool
    assembly: Assembly
    # γ/|h|, and a row for each column of S, which is solved for in place.
    shifts: FloatArray
    vectors: FloatArray

    def prepare(
        self, stages: Stages, control: Control, eigenvalues: StoredArray, s: int, h: CompiledNumber
    ) -> None:
        h_abs, is_due = abs(nearest_float(h)), control.rate > REUSE_RATE
        if self.is_costly:
            has_failed = control.last_failure == DIVERGED or control.last_failure == NOT_FINITE
            is_due = control.rate > _COSTLY_REUSE_RATE and (control.rate < 1 or has_failed)
        if is_due:
            foreign.run(self.renew_calls[s])
            control.jacobians, control.growth_bound = control.jacobians + 1, math.inf
        elif abs(h_abs - control.h_factored) <= 1e-6 * h_abs:
            return
        control.h_factored = h_abs
        control.factorisations += 1
        for k in range(s):
            self.shifts[k] = nearest_float(eigenvalues[k]) / h_abs
        _assemble_floats(self.assembly, self.shifts, s, math.copysign(1.0, nearest_float(h)), stages.scale)
        foreign.run(self.factor_calls[s])

    def bound_growth(self, stages: Stages, control: Control, tolerances: NDArray[np.void]) -> None:
        foreign.run(self.growth_calls[0])

    def limit_effects(self, stages: Stages, shift: CompiledNumber, is_due: Mask) -> None:
        foreign.run(self.limit_calls[0])

    def solve_stages(self, stages: Stages, s: int) -> None:
        _solve_by(self.stage_calls[s], self.assembly, self.vectors, numbers(stages.S), numbers(stages.R), s)

    def solve_error(self, stages: Stages, columns: int) -> None:
        S, R = numbers(stages.S), numbers(stages.R)
        _solve_by(self.error_calls[columns], self.assembly, self.vectors, S, R, columns)


@jitable
def _assemble_floats(assembly: Assembly, shifts: FloatArray, s: int, sign: float, scale: FloatArray) -> None:
    """Fill `assembly.factors` with the matrices γ/h − J, with their rows multiplied by the weights."""
    weights, largest = assembly.weights, 0.0
    for i in range(len(scale)):
        largest = max(largest, scale[i])
    for i in range(len(scale)):
        weights[i] = sign * (min(largest / scale[i], 1e150) if assembly.is_scaled else 1.0)
    flat, size = assembly.factors, len(assembly.factors) // len(shifts)
    for place in range(s * size):
        flat[place] = 0.0
    for k in range(s):
        # The real and imaginary parts of a complex matrix alternate.
        is_imaginary, stride = k > 0 and k % 2 == 0, 2 if k > 0 else 1
        first = (k - 1) * size + 1 if is_imaginary else k * size
        for e in range(0 if is_imaginary else len(assembly.entries)):
            flat[first + stride * assembly.places[e]] = -assembly.entries[e] * weights[assembly.rows[e]]
        for i in range(len(assembly.diagonal)):
            flat[first + stride * assembly.diagonal[i]] += shifts[k] * abs(weights[i])


@jitable
def _solve_by(
    calls: IntArray, assembly: Assembly, vectors: FloatArray, S: StoredArray, R: StoredArray, columns: int
) -> None:
    """Solve for the first columns of S, into R. `calls` work in place on `vectors`, in floats."""
    for i in range(len(S)):
        for j in range(columns):
            vectors[j, assembly.position[i]] = nearest_float(S[i, j]) * assembly.weights[i]
    foreign.run(calls)
    zero = S[0, 0] * 0.0
    for i in range(len(S)):
        for j in range(columns):
            R[i, j] = zero + vectors[j, assembly.position[i]]
