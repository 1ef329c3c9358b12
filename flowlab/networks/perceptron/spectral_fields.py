"""The fields of `spectral` for a large perceptron, in its weights and to the accuracy of float64.

LAPACK's eigenvalues have errors in proportion to the largest. The small ones are refined, with their vectors,
by residuals in double-double, so that the velocity keeps its digits up to a condition number of about 1e10.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr
from scipy.linalg import lapack

from flowlab.codegen.functions import Pointwise, Traced
from flowlab.codegen.kernel import Kernel, OnColumns
from flowlab.flows.spectral import Spectral
from flowlab.models.state import StateLayout
from flowlab.networks.perceptron.array_fields import OfWeights, product
from flowlab.networks.perceptron.erf.objective import ErfObjective
from flowlab.numbers.exact import Irrational
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import to_float, vector
from flowlab.numbers.types import FloatArray, Number, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol

# An eigenvalue is small if, with the damping, it is below this fraction of the largest.
_SMALL = 1e-2


class SpectralFunction(OfWeights):
    """The "field", the "guards" or the "eigenvalues", with the parameters that `Spectral` names."""

    floats_only = True

    def __init__(
        self,
        name: str,
        layout: StateLayout,
        rule: Spectral,
        parameters: Sequence[Number | Irrational],
        extra: Sequence[Number],
    ) -> None:
        assert isinstance(layout.objective, ErfObjective)
        super().__init__(layout.objective, parameters)
        self.name, self.rule, self.reparametrised = name, rule, layout.reparametrised
        self.inputs += self.reparametrised
        self.outputs = len(rule.guards(self.n)) if name == "guards" else self.inputs - 1
        numbers = FLOAT64.pack(extra or [0] * 3)
        self.damping, self.rcond, self.slack = numbers[:3]
        self.signs, self.kept = np.split(numbers[3:], 2)
        self._kernels: dict[int, OnColumns] = {}

    def residuals(self, points: FloatArray) -> FloatArray:
        """`_residual` at each column, computed in double-double."""
        if (thread := threading.get_ident()) not in self._kernels:
            traced = Traced(_residual(self.objective, self.rule.matrix), self.parameters)
            self._kernels[thread] = traced.kernel(FLOAT64, DOUBLE_DOUBLE)
        return self._kernels[thread](points)

    def matrix(self, y: FloatArray) -> FloatArray:
        """G or H at the weights y."""
        return getattr(self.objective, self.rule.matrix)(y, self.p)

    def _in_floats(self, point: FloatArray) -> FloatArray:
        y = point[1 : 1 + self.n]
        if not np.isfinite(matrix := self.matrix(y)).all():
            return np.full(self.outputs, np.nan)
        return getattr(_Modes(self, y, matrix), self.name)()

    def jacobian(self, point: FloatArray) -> FloatArray:
        """The part of the Jacobian that is left at an equilibrium, which is where the flow can be stiff."""
        y, J = point[1 : 1 + self.n], np.zeros((self.outputs, self.outputs))
        if np.isfinite(matrix := self.matrix(y)).all():
            modes = _Modes(self, y, matrix)
            J[: self.n, : self.n] = (
                -(modes.basis * modes.psi) @ modes.basis.T @ self.objective.hessian(y, self.p)
            )
            if self.reparametrised:
                J *= modes.field()[-1]
        return J

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        def change(given: FloatArray) -> FloatArray:
            point, direction = given[: self.inputs], np.r_[0, given[self.inputs :]]
            step = 1e-7 / (abs(direction).max() or 1)
            return (self._in_floats(point + step * direction) - self._in_floats(point - step * direction)) / (
                2 * step
            )

        function = change if tangent else self._in_floats
        return lambda point: vector(map(mpfr, function(to_float(point)).tolist()))

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        return self.python_kernel(
            lambda X: state.converted(np.array([self._in_floats(x) for x in state.floats(X).T]).T), state
        )


class _Modes:
    """The eigendecomposition of G or H at one point. `shares` is the gradient in that basis."""

    def __init__(self, of: SpectralFunction, y: FloatArray, matrix: FloatArray) -> None:
        self.of, self.y = of, y
        self.values, self.basis, _ = lapack.dsyevd(matrix.T, overwrite_a=True)
        self.shares = of.objective.gradient(y, of.p) @ self.basis
        small = np.flatnonzero(abs(self.values) + of.damping < _SMALL * abs(self.values).max())
        # What is left of the matrix in that basis, besides its diagonal.
        self.rest = np.zeros_like(matrix)
        if len(small):
            points = np.tile(np.r_[0, y][:, None], len(small))
            found = of.residuals(np.vstack([points, self.basis[:, small], self.values[small]]))
            self.rest[:, small], self.shares[small] = self.basis.T @ found[:-1], found[-1]
            self.values += self.rest.diagonal()
            np.fill_diagonal(self.rest, 0)

    def eigenvalues(self) -> FloatArray:
        return self.values

    @functools.cached_property
    def sizes(self) -> FloatArray:
        return self.of.signs * self.values + self.of.damping

    @functools.cached_property
    def psi(self) -> FloatArray:
        return self._inverses(self.of.kept)

    def _inverses(self, kept: FloatArray) -> FloatArray:
        return np.divide(1, self.sizes, out=np.zeros_like(kept), where=kept > 0)

    def _velocity(self, kept: FloatArray) -> FloatArray:
        """−ψ(matrix)∇L, to first order in `rest` (Daleckii and Krein)."""
        psi, branch = self._inverses(kept), self.of.signs * kept
        differences = -np.outer(self.of.signs * psi, psi)
        gaps = self.values[:, None] - self.values
        np.divide(psi[:, None] - psi, gaps, out=differences, where=(branch[:, None] != branch) & (gaps != 0))
        return -self.basis @ (psi * self.shares + self.shares @ (differences * self.rest))

    def _slide(self, k: int) -> tuple[FloatArray, float]:
        """Filippov's velocity, and the share of mode k in it that keeps the eigenvalue on the cutoff."""
        of, top = self.of, int(np.argmax(self.sizes))
        mode, largest = self.basis[:, k], self.basis[:, top]

        def approach(velocity: FloatArray) -> float:
            change = of.matrix(self.y + 1e-100j * velocity).imag
            return of.signs[k] * (mode @ change @ mode) - of.rcond * of.signs[top] * (
                largest @ change @ largest
            )

        without, extra = self._velocity(of.kept), self._velocity(np.eye(of.n)[k])
        share = -approach(without) / approach(extra)
        return without + extra * share, share

    def field(self) -> FloatArray:
        sliding = self.of.rule.sliding
        velocity = self._velocity(self.of.kept) if sliding is None else self._slide(sliding)[0]
        if not self.of.reparametrised:
            return velocity
        return np.append(velocity, 1) * (np.prod(np.sign(self.sizes)) / np.sqrt(1 + velocity @ velocity))

    def guards(self) -> FloatArray:
        of, sliding = self.of, self.of.rule.sliding
        parts = [of.signs * self.values + of.slack] if of.rule.matrix == "hessian" else []
        if of.rule.has_cutoff:
            cutoffs = (2 * of.kept - 1) * (self.sizes - of.rcond * self.sizes.max())
            parts.append(cutoffs[np.arange(of.n) != sliding])
        if sliding is not None:
            share = self._slide(sliding)[1]
            parts.append(np.array([share, 1 - share]))
        return np.concatenate(parts)


@cached
def _residual(objective: ErfObjective, matrix: str) -> Program:
    """The program from (point, vector q, number μ) to (matrix − μI)q and q·∇L."""

    def both(inputs: SymbolArray, p: SymbolArray) -> list[Symbol]:
        y, q = np.split(inputs[1:-1], 2)
        return [*(product(objective, matrix, y, p, q) - q * inputs[-1]), q @ objective.gradient(y, p)]

    return Program(both, 2 + 2 * objective.shape.size, objective.parameters)
