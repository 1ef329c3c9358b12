"""The plain and natural fields of a large perceptron, in its weights.

Matrices are formed and factored in float64. Only products of a matrix with a vector are traced, which cost
no more than the gradient. In a wider arithmetic they give residuals, and these refine LAPACK's solution.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import gmpy2
import numpy as np
from scipy.linalg import lapack

from flowlab.codegen.functions import Function, Pointwise, Traced
from flowlab.codegen.kernel import Kernel, OnColumns
from flowlab.networks.perceptron.erf.objective import ErfObjective
from flowlab.numbers.exact import Irrational
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import rounded, vector
from flowlab.numbers.radix import MOST_STORED_BITS
from flowlab.numbers.types import FloatArray, Number, StoredArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol

# Beyond this many operations NumPy is as quick as traced code, in float64 and in wider arithmetics.
_TRACED_FLOATS, _TRACED_WIDE = 40_000, 400_000
# Up to this many, machine code takes under two seconds to make, and is five times as fast as the interpreter.
_UNROLLED = 12_000
# The largest condition number of G, scaled to a unit diagonal, at which its float64 factors are of use.
MOST_CONDITION = 1e14


def product(
    objective: ErfObjective, matrix: str, y: SymbolArray, p: SymbolArray, x: SymbolArray
) -> SymbolArray:
    """G x or H x at the weights y, as `matrix` is "fisher" or "hessian"."""
    if matrix == "hessian":
        return linearize(lambda moved: objective.gradient(moved, p), y)[1](x)
    return linearize(lambda moved: objective.pull(y, p, *objective.student(moved)), y)[1](x)


class OfWeights(Function):
    """A function of the time and the weights of an erf perceptron. `p` has the parameters in float64."""

    def __init__(self, objective: ErfObjective, parameters: Sequence[Number | Irrational]) -> None:
        self.objective, self.parameters, self.n = objective, parameters, objective.shape.size
        self.inputs, self.outputs = 1 + self.n, self.n
        self.p, self.cost = FLOAT64.pack(parameters), 4 + self.n**2 // 400


class PlainField(OfWeights):
    """The field −∇L. Its kernel is traced while that is quicker than NumPy."""

    is_symmetric = True

    def jacobian(self, point: FloatArray) -> FloatArray:
        return -self.objective.hessian(point[1:], self.p)

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        p = vector(map(rounded, self.parameters))
        return lambda point: -self.objective.gradient(vector(point[1:]), p)

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        is_float = max(state, working) == FLOAT64
        if is_float and self.objective.operations <= _UNROLLED:
            # Imported late, because LLVM is slow to load.
            from flowlab.codegen.compiler import unrolled_kernel

            return unrolled_kernel(Traced(_descent(self.objective), self.parameters), dither)
        if self.objective.operations <= (_TRACED_FLOATS if is_float else _TRACED_WIDE):
            return Traced(_descent(self.objective), self.parameters).kernel(state, working, dither=dither)
        if not is_float:
            return super().kernel(state, working)
        p = FLOAT64.pack(self.parameters, dither)
        return self.python_kernel(
            lambda X: -np.array([self.objective.gradient(y, p) for y in X[1:].T]).T, state
        )


class Factors:
    """The Cholesky factor of G + λI, scaled to a unit diagonal, and its condition number.

    G is overwritten.
    """

    def __init__(self, G: FloatArray, damping: float) -> None:
        self.scale = 1 / np.sqrt(G.diagonal() + damping)
        G *= self.scale * self.scale[:, None]
        np.fill_diagonal(G, 1)
        norm = lapack.dlange("1", G.T)
        self.factor, failed = lapack.dpotrf(G.T, overwrite_a=True, clean=False)
        is_sound = not failed and np.isfinite(norm)
        self.condition = 1 / max(lapack.dpocon(self.factor, norm)[0], 1e-30) if is_sound else 1e30

    def solve(self, right: FloatArray) -> FloatArray:
        return (lapack.dpotrs(self.factor, (right.T * self.scale).T)[0].T * self.scale).T


class NaturalField(OfWeights):
    """The field −(G + λI)⁻¹∇L. The last parameter is λ. Where G is too ill-conditioned, the field is NaN."""

    @functools.cached_property
    def _residual(self) -> Traced:
        return Traced(_residual(self.objective), self.parameters)

    def factors(self, y: FloatArray) -> Factors:
        return Factors(self.objective.fisher(y, self.p), self.p[-1])

    def _refined(self, points: StoredArray, residual: OnColumns, state: Arithmetic, bits: int) -> StoredArray:
        """The velocity at each column of `points`, to so many bits, by iterative refinement."""
        factors = [self.factors(y) for y in state.floats(points[1:]).T]
        if not (worst := max(each.condition for each in factors)) < 30 * MOST_CONDITION:
            return state.converted(np.full(points[1:].shape, np.nan))
        x = change = state.zeros(*points[1:].shape)
        # Each round gains the bits of a float, less those of the condition number.
        for _ in range(math.ceil(bits / (55 - math.log2(worst)))):
            x, rest = np.split(residual(np.vstack([points, x, change])), 2)
            solved = [each.solve(b) for each, b in zip(factors, state.floats(rest).T, strict=True)]
            change = state.converted(np.array(solved).T)
        # NumPy can add only floats and mpfr objects.
        can_add = x.dtype in (float, object)
        return x + change if can_add else residual(np.vstack([points, x, change]))[: self.n]

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        residual, bits = self._residual.in_mpfr(), gmpy2.get_context().precision
        state = Arithmetic(max(bits, MOST_STORED_BITS + 1))
        return lambda point: self._refined(
            vector(point)[:, None], lambda X: vector(residual(X[:, 0]))[:, None], state, bits
        )[:, 0]

    def kernel(
        self, state: Arithmetic, working: Arithmetic, tangent: bool = False, dither: bool = False
    ) -> Kernel:
        residual, bits = self._residual.kernel(state, working, dither=dither), state.bits
        return self.python_kernel(
            lambda X: self._refined(X, residual, state, 1 if working == FLOAT64 else bits), state
        )

    def jacobian(self, point: FloatArray) -> FloatArray:
        """The field's Jacobian: (G + λI)⁻¹ times the residual's derivative at a fixed velocity."""
        n, factors = self.n, self.factors(point[1:])
        x = -factors.solve(self.objective.gradient(point[1:], self.p))
        seeds = np.vstack([np.tile(np.r_[point, x, 0 * x][:, None], n), np.eye(3 * n, n)])
        return factors.solve(self._residual.kernel(FLOAT64, FLOAT64, tangent=True)(seeds)[n:])


@cached
def _descent(objective: ErfObjective) -> Program:
    return Program(lambda x, p: -objective.gradient(x[1:], p), 1 + objective.shape.size, objective.parameters)


@cached
def _residual(objective: ErfObjective) -> Program:
    """The program from (point, velocity, correction) to the corrected velocity x and −∇L − (G + λI)x."""

    def both(inputs: SymbolArray, p: SymbolArray) -> list[Symbol]:
        y, x, change = np.split(inputs[1:], 3)
        x = x + change
        return [*x, *-(objective.gradient(y, p) + product(objective, "fisher", y, p, x) + x * p[-1])]

    return Program(both, 1 + 3 * objective.shape.size, objective.parameters + 1)
