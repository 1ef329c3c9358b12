"""Which `LinearSolver` a stepper gets, with its memory and its Jacobian."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.foreign import Calls, call_rows
from flowlab.codegen.functions import Traced
from flowlab.codegen.jacobians import tangent_kernel
from flowlab.numbers.formats import FLOAT64, LANES, Arithmetic
from flowlab.numbers.multiprecision import SHARED_PRECISION, precision, round_up
from flowlab.numbers.types import FloatArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.growth import restrict, set_growth
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.linear import DenseLU, ErrorFilter, PackedLU
from flowlab.solver.system import Mode
from flowlab.tracing.sparsity import sparsity_of

if TYPE_CHECKING:
    from flowlab.solver.radau.structure import Structure

# Up to this many unknowns, dense factors in the run's own arithmetic are quick whatever the pattern.
MOST_DENSE = 48
# Up to this many, they are kept for a full Jacobian, and for a tolerance that wants over `_MANY_STAGES`.
_MEDIUM, _MANY_STAGES = 300, 31
# Beyond this many stages, the tableau's eigenvectors are too ill-conditioned for factors in float64.
_MAX_FLOAT_STAGES = 19
# Up to this many unknowns, eigenvalues that floats cannot resolve are found in the run's own arithmetic.
_MOST_PRECISE = 24
# The most numbers in the factors of all the stages, and in those of one stage if they are to be kept.
_MOST_STORED, _MOST_KEPT = 2e7, 2e5


class NewtonMatrix(Protocol):
    """The Python side of a `LinearSolver`."""

    # An exception cannot pass through compiled code, so it waits here.
    failures: list[BaseException]
    # Whether the solver calls back into Python during a step, and whether Python evaluates the Jacobian's
    # kernel.
    calls_python: bool
    is_interpreted: bool
    # About how many operations a step takes for each unknown. It bounds the length of a segment.
    cost: int

    @property
    def solver(self) -> ErrorFilter:
        """What the stepper's loop takes: a `LinearSolver`, or the `Series` of Taylor's method."""

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        """Change to a mode of the same `matrix_key`."""

    def reset(self) -> None:
        """Forget the last Jacobian."""

    def jacobian(self) -> FloatMatrix:
        """The last Jacobian that Newton's iteration used, or zero, in floats."""


def matrix_key(mode: Mode) -> Hashable:
    """A key that is equal for modes that can share a `NewtonMatrix`, or None if it is too large to keep."""
    if mode.varied is not None:
        return mode.field.outputs, mode.varied.outputs
    field, structure = mode.field, _structure(mode)
    if field.outputs <= MOST_DENSE and field.jacobian is None:
        return field.outputs
    if _size(mode) > _MOST_KEPT:
        return None
    return field.outputs, structure, mode.jacobian is None, field.jacobian is None, field.is_symmetric


def affordable(stage_counts: tuple[int, ...], mode: Mode) -> tuple[int, ...]:
    """The stage counts that a mode can use.

    Each stage has a matrix to store and factor, and a library's factors in float64 allow only so many stages.
    """
    is_external = _is_external(mode, stage_counts[-1] > _MANY_STAGES)
    size = _size(mode) if is_external else (mode.varied or mode.field).outputs ** 2
    counts = tuple(s for s in stage_counts if s == stage_counts[0] or s * size <= _MOST_STORED)
    if is_external:
        return tuple(s for s in counts if s <= _MAX_FLOAT_STAGES) or (_MAX_FLOAT_STAGES,)
    return counts


def newton_matrix(mode: Mode, state: Arithmetic, method: at.Method, memory: at.Memory) -> NewtonMatrix:
    """Dense factors in the run's arithmetic for a small system, and otherwise a library's in float64."""
    n, counts = (mode.varied or mode.field).outputs, method.stage_counts.tolist()
    if not _is_external(mode, counts[-1] > _MAX_FLOAT_STAGES):
        return _Dense(n, state, method, memory)
    # Imported late, because SciPy is slow to load.
    from flowlab.solver.radau import external

    if structure := _structure(mode):
        return external.ByTangents(structure, state, counts, memory)
    if mode.jacobian is not None:
        return external.ByUser(n, state, counts, memory)
    return external.ByField(mode, state, counts, memory)


def solve_shifted(J: FloatMatrix, shift: float, right: FloatArray, scale: FloatArray) -> NDArray[np.floating]:
    """(shift − J)⁻¹ times each column, in floats. Columns and solutions are in units of `scale`."""
    if len(scale) <= MOST_DENSE and isinstance(J, np.ndarray):
        matrix = np.nan_to_num(np.eye(len(J)) * shift - J * scale / scale[:, None])
        return np.linalg.solve(matrix, right) if np.linalg.slogdet(matrix).sign else right / shift
    from flowlab.solver.radau.superlu import shifted_solver

    solve, units = shifted_solver(J, shift), (scale / scale.max())[:, None]
    return right / shift if solve is None else solve(right * units) / units


def _is_external(mode: Mode, has_many_stages: bool) -> bool:
    """Whether a library factors the matrices, in float64."""
    n = (mode.varied or mode.field).outputs
    if mode.field.jacobian is not None or n > _MEDIUM:
        return True
    if n <= MOST_DENSE or has_many_stages:
        return False
    return not ((structure := _structure(mode)) and structure.is_full)


def _structure(mode: Mode) -> Structure | None:
    """The structure of a large Jacobian that comes from the field's tangents. None for any other."""
    field = mode.field
    if field.outputs <= MOST_DENSE or field.jacobian is not None or mode.jacobian is not None:
        return None
    from flowlab.solver.radau.structure import full_structure, structure_of

    sparsity = sparsity_of(field.program.trace(FLOAT64.bits)[0]) if isinstance(field, Traced) else None
    return structure_of(sparsity) if sparsity else full_structure(field.outputs)


def _size(mode: Mode) -> int:
    """About how many numbers the factors of one matrix hold. A user's large Jacobian counts as sparse."""
    n, structure = mode.field.outputs, _structure(mode)
    return structure.size if structure else n * (n if mode.jacobian is None else min(n, 100))


class _Dense:
    """The `NewtonMatrix` of a small system, which compiled code factors in the run's arithmetic."""

    def __init__(self, n: int, state: Arithmetic, method: at.Method, memory: at.Memory) -> None:
        self.state, self.cost, padded, zeros = state, n, round_up(n, LANES), state.zeros
        # The inputs of the tangent kernel: the point in every column, above an identity matrix.
        seeds = zeros(1 + 2 * n, padded)
        seeds[1 + n :].reshape(-1)[:: padded + 1] = state.converted(np.ones(1))
        self.J, width = zeros(n, padded), method.tableaux.shape[-1]
        s, orders = method.stage_counts[-1], np.zeros((width, n), int)
        self.kind: Callable[..., ErrorFilter] = PackedLU if state == FLOAT64 else DenseLU
        self.shared, self.calls = memory, Calls()
        self.calls_python = state > FLOAT64 and n <= _MOST_PRECISE
        precise = [self.calls.python(self._find_growth, 0)] if self.calls_python else []
        scratch = np.zeros((3, n, n)), np.zeros((n, n), complex), call_rows({0: precise})[0]
        if self.kind is PackedLU:
            rest = [zeros(s // (2 * LANES) + 1, 2, n, n * LANES), orders, *scratch, zeros(2, n, 2 * LANES)]
        else:
            rest = [zeros(s, n, n), orders, *scratch]
        self.memory, self.zero = (seeds, self.J, *rest), zeros(1)

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        if mode.jacobian is None:
            self.tangent = (mode.varied or mode.field).kernel(self.state, working, tangent=True)
        else:
            self.tangent = tangent_kernel(mode.field, mode.jacobian, self.state)
        self.solver = self.kind(self.tangent.handle, *self.memory)
        self.failures, self.is_interpreted = self.tangent.failures, self.tangent.is_interpreted
        self.calls.failures, self.field = self.failures, mode.field

    def _find_growth(self, _: int) -> None:
        """Find the fastest growing mode again, with all the bits of the run."""
        # Imported late, because few runs need it.
        from flint import acb_mat, arb, ctx, fmpq

        (control, tolerances, stages), bits = self.shared, self.state.bits
        if self.field.floats_only:
            return
        with precision(bits), SHARED_PRECISION, ctx.workprec(bits):
            J = self.state.unpack(self.J[:, : len(self.J)]) * control.direction
            restrict(J, tolerances, stages.inexact)
            matrix = acb_mat([[arb(fmpq(*map(int, x.as_integer_ratio()))) for x in row] for row in J])
            values = np.array([*map(complex, matrix.eig(algorithm="approx"))])
        # Differences have half the bits.
        error = 2.0 ** (8 - min(bits if isinstance(self.field, Traced) else bits // 2, 1000))
        least = max(control.least_growth, error * control.coupling)
        set_growth(control, max(values[values.real > least], key=abs, default=0j))

    def reset(self) -> None:
        self.J[:] = self.zero

    def jacobian(self) -> FloatArray:
        return self.state.floats(self.J[:, : len(self.J)]).copy()
