"""The `NewtonMatrix` of many unknowns: its Jacobian in float64, and the library that factors it."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from flowlab.codegen.jacobians import entries_by_tangents
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau import spectrum
from flowlab.solver.radau.growth import set_growth
from flowlab.solver.radau.lapack import Factoriser, LapackLU, SymmetricLU
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.structure import Structure, full_structure
from flowlab.solver.radau.superlu import SuperLU
from flowlab.solver.system import Mode


class _External:
    """A `NewtonMatrix` that a library factors. Subclasses say where the Jacobian comes from."""

    calls_python, is_interpreted, cost = True, False, 1

    def __init__(
        self, factoriser: Factoriser, state: Arithmetic, memory: at.Memory, is_costly: bool = False
    ) -> None:
        self.factoriser, self.state, self.failures = factoriser, state, factoriser.calls.failures
        self.control, self.tolerances, self.stages = memory
        self.solver = factoriser.solver(
            lambda s: self.renew(self.stages.X[:, s // 2]),
            lambda _: self._bound_growth(),
            lambda _: self._limit_effects(),
            is_costly,
        )

    def renew(self, point: StoredArray) -> None:
        """Evaluate the Jacobian at a time and a state, and pass it to the factoriser."""
        raise NotImplementedError

    def jacobian(self) -> FloatMatrix:
        raise NotImplementedError

    def _bound_growth(self) -> None:
        """`LinearSolver.bound_growth`, by the cheapest method that decides."""
        control, signs = self.control, self.tolerances["sign"] * self.stages.inexact
        J = spectrum.restricted(self.jacobian(), self.tolerances["leader"], signs)
        J, radius, least = J * control.direction, control.growth_bound, control.least_growth
        if isinstance(self.factoriser, SymmetricLU) and J.shape[0] == len(signs):
            lowest, highest = self.factoriser.eigenvalues()[[0, -1]]
            rate = highest if control.direction > 0 else -lowest
            is_growing = rate > max(least, control.jacobian_error * max(highest, -lowest))
            set_growth(control, complex(rate * is_growing))
        elif (bound := spectrum.growth_bound(J)) <= radius:
            control.growth, control.growth_bound = min(control.growth, bound), bound
        else:
            set_growth(control, spectrum.fastest_growth(J, radius, least, control.jacobian_error))
            control.growth_bound = max(control.growth, radius * spectrum.REACH)

    def _limit_effects(self) -> None:
        """`LinearSolver.limit_effects`, for a dense or a sparse Jacobian."""
        J, random = abs(self.jacobian()), self.stages.random
        bearable = self.stages.scale * (abs(self.control.shift) + J.diagonal())
        largest = (J / bearable[:, None]).max(axis=0)
        effects = np.maximum(abs(random) * (largest.toarray().ravel() if sparse.issparse(J) else largest), 1)
        random /= effects


class ByTangents(_External):
    """A Jacobian from the field's tangents, along one direction for each colour of its columns."""

    def __init__(
        self,
        structure: Structure,
        state: Arithmetic,
        counts: list[int],
        memory: at.Memory,
    ) -> None:
        pattern, storage = structure.pattern, structure.storage
        factoriser = (
            LapackLU(pattern, storage, structure.position, counts) if storage else SuperLU(pattern.n, counts)
        )
        super().__init__(factoriser, state, memory)
        self.pattern, self.entries = pattern, np.zeros(len(pattern.rows))

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        self.entries_at = entries_by_tangents(mode.field, self.pattern, self.state, working)

    def renew(self, point: StoredArray) -> None:
        self.entries = _finite(self.entries_at(point))
        self.factoriser.update(self.jacobian() if isinstance(self.factoriser, SuperLU) else self.entries)

    def reset(self) -> None:
        self.entries[:] = 0

    def jacobian(self) -> FloatMatrix:
        return self.pattern.matrix(self.entries)


class ByUser(_External):
    """A sparse Jacobian from `Mode.jacobian`, whose pattern may change from call to call."""

    is_interpreted = True

    def __init__(self, n: int, state: Arithmetic, counts: list[int], memory: at.Memory) -> None:
        super().__init__(SuperLU(n, counts), state, memory)
        self.reset()

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        assert mode.jacobian is not None
        self.given = mode.jacobian

    def renew(self, point: StoredArray) -> None:
        self.J = sparse.csc_array(self.given(self.state.floats(point).copy()), dtype=float, copy=True)
        self.J.data = _finite(self.J.data)
        self.factoriser.update(self.J)

    def reset(self) -> None:
        self.J = sparse.csc_array((self.factoriser.n,) * 2)

    def jacobian(self) -> FloatMatrix:
        return self.J


class ByField(_External):
    """A full Jacobian from `Function.jacobian`, which costs as much as many iterations."""

    cost = 10

    def __init__(self, mode: Mode, state: Arithmetic, counts: list[int], memory: at.Memory) -> None:
        n = mode.field.outputs
        if mode.field.is_symmetric:
            factoriser: Factoriser = SymmetricLU(n, counts)
        else:
            full = full_structure(n)
            assert full.storage is not None
            factoriser = LapackLU(full.pattern, full.storage, full.position, counts)
        super().__init__(factoriser, state, memory, is_costly=True)
        self.J = np.zeros((n, n))

    def bind(self, mode: Mode, working: Arithmetic) -> None:
        self.field = mode.field

    def renew(self, point: StoredArray) -> None:
        assert self.field.jacobian is not None
        if np.isfinite(J := self.field.jacobian(self.state.floats(point))).all():
            self.J = J
            self.factoriser.update(J if self.field.is_symmetric else J.ravel())

    def reset(self) -> None:
        self.J = np.zeros_like(self.J)
        self.factoriser.clear()

    def jacobian(self) -> FloatArray:
        return self.J


def _finite(entries: FloatArray) -> FloatArray:
    """The entries, with zero for any that is not finite, so that Newton's matrix leaves it out."""
    return np.where(np.isfinite(entries), entries, 0)
