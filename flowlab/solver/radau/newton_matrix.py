"""Which `LinearSolver` a stepper gets, with its memory and its Jacobian."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Protocol

import numpy as np

from flowlab.arithmetic.formats import LANES, Arithmetic
from flowlab.arithmetic.multiprecision import round_up
from flowlab.codegen.jacobians import tangent_kernel
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.linear import DenseLU
from flowlab.solver.system import Mode

# Beyond this many stages, the tableau's eigenvectors are too ill-conditioned for LAPACK's float64.
_MAX_LAPACK_STAGES = 19


class NewtonMatrix(Protocol):
    """The Python side of a `LinearSolver`."""

    # What `advance` takes.
    solver: Any
    # An exception cannot pass through compiled code, so it waits here.
    failures: list[BaseException]
    # Whether Python runs during a step, and whether it does so for each call of the Jacobian's kernel.
    calls_python: bool
    is_interpreted: bool
    # About how many operations a step takes for each unknown. It bounds the length of a segment.
    cost: int

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        """Turn to a mode of the same `layout_of`."""

    def reset(self) -> None:
        """Forget the last Jacobian."""

    def jacobian(self) -> np.ndarray:
        """In floats, the last one that Newton's iteration used, or zero."""


def layout_of(mode: Mode) -> Hashable:
    """Modes for which this is equal can share a `NewtonMatrix`. It is None if none is worth keeping."""
    return None if mode.field.jacobian is not None else mode.field.outputs


def affordable(stage_counts: tuple[int, ...], mode: Mode) -> tuple[int, ...]:
    """Each stage has a matrix of its own to store and factor."""
    counts = tuple(s for s in stage_counts if s == stage_counts[0] or s * mode.field.outputs**2 <= 2e7)
    if mode.field.jacobian is not None:
        return tuple(s for s in counts if s <= _MAX_LAPACK_STAGES) or (_MAX_LAPACK_STAGES,)
    return counts


def newton_matrix(
    mode: Mode, state: Arithmetic, method: at.Method, control: at.Control, stages: at.Stages
) -> NewtonMatrix:
    if mode.field.jacobian is not None:
        return _ByLapack(state, method, control, stages)
    return _Dense(mode.field.outputs, state, method)


class _Dense:
    calls_python = False

    def __init__(self, n: int, state: Arithmetic, method: at.Method) -> None:
        self.state, self.cost, padded, zeros = state, n, round_up(n, LANES), state.zeros
        # The inputs of the tangent kernel: the point in every column, above an identity matrix.
        seeds = zeros(1 + 2 * n, padded)
        seeds[1 + n :].reshape(-1)[:: padded + 1] = state.converted(np.ones(1))
        self.J, width = zeros(n, padded), method.tables.shape[-1]
        self.memory = seeds, self.J, zeros(method.stage_counts[-1], n, n), np.zeros((width, n), int)

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        if mode.jacobian is None:
            self.tangent = mode.field.kernel(self.state, working, tangent=True)
        else:
            self.tangent = tangent_kernel(mode.field, mode.jacobian, self.state)
        self.solver = DenseLU(self.tangent.handle, *self.memory)
        self.failures, self.is_interpreted = self.tangent.failures, self.tangent.is_interpreted

    def reset(self) -> None:
        self.J[:] = self.state.zeros(1)

    def jacobian(self) -> np.ndarray:
        return self.state.floats(self.J[:, : len(self.J)]).copy()


class _ByLapack:
    calls_python, is_interpreted, cost = True, False, 10

    def __init__(self, state: Arithmetic, method: at.Method, control: at.Control, stages: at.Stages) -> None:
        self.memory = state, method, control, stages

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        # Imported late, because SciPy is slow to load.
        from flowlab.solver.radau.lapack import LapackSolver

        self.lapack = LapackSolver(mode.field, *self.memory)
        self.solver, self.failures = self.lapack.callbacks, self.lapack.failures

    def reset(self) -> None:
        self.lapack.J[:] = 0

    def jacobian(self) -> np.ndarray:
        return self.lapack.J
