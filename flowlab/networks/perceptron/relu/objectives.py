"""Closed forms for units that are linear on each side of zero.

Such a unit is φ′ · w·x, so all follows from the moments ⟨φ′ᵢ φ′ⱼ x̃ x̃ᵀ⟩, where x̃ = (x, 1) or (x, 1, y).
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from flowlab.models.objective import Objective
from flowlab.networks.perceptron.averages.pairwise import Correlations, PairwiseObjective
from flowlab.numbers.matrices import identity, symmetric
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.tape import Symbol


@dataclass(frozen=True)
class _FromMoments:
    """The `Correlation` of two terms a·x̃ and b·x̃, from the moments of x̃ weighted by both their slopes."""

    moments: SymbolArray
    a: SymbolArray
    b: SymbolArray
    inputs: int

    def value(self) -> Symbol:
        return self.a @ (self.moments @ self.b)

    def slope(self) -> SymbolArray:
        return (self.moments @ self.b)[: self.inputs]

    def mixed(self) -> SymbolArray:
        return self.moments[: self.inputs, : self.inputs]

    def curvature(self) -> SymbolArray:
        raise NotImplementedError


@dataclass(frozen=True)
class _ByMoments(PairwiseObjective):
    """The base of the objectives whose correlations are `_FromMoments`. The Hessian comes from the trace."""

    def hessian(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return Objective.hessian(self, x, p)

    def extended(self, w: SymbolArray | None, length: int) -> SymbolArray:
        """Pad w with zeros, so that it multiplies x̃. None stands for the constant 1."""
        if w is None:
            return identity(length)[self.shape.inputs - self.bias]
        return np.array([*w, *[0] * (length - len(w))], dtype=object)

    def correlations(
        self, vectors: list[SymbolArray], moments: Callable[[int, int], SymbolArray]
    ) -> Correlations:
        ordered = functools.cache(moments)
        return lambda i, j: _FromMoments(
            ordered(min(i, j), max(i, j)), vectors[i], vectors[j], self.shape.inputs
        )


@dataclass(frozen=True)
class GaussianReluObjective(_ByMoments):
    """The objective on Gaussian inputs: one input with a bias, or any number without."""

    def terms(self, x: SymbolArray, p: SymbolArray) -> tuple[list[Number], Correlations]:
        factors, units = self.teacher_terms(x, p)
        assert self.activation.slopes is not None
        below, above = self.activation.slopes
        on_both = _on_a_line if self.bias else _in_a_wedge
        vectors = [self.extended(w, self.shape.inputs + (not self.bias)) for w in units]

        def halves(i: int) -> list[tuple[mpq, int]]:
            """The slope on each half-space. The constant has the same on both halves of any."""
            both = [(1, 1), (1, -1)] if units[i] is None else [(above, 1), (below, -1)]
            return [(slope, side) for slope, side in both if slope]

        def moments(i: int, j: int) -> SymbolArray:
            a, b = (identity(self.shape.inputs)[0] if units[k] is None else units[k] for k in (i, j))
            a, b, is_same = symbols(x[0].tape, a), symbols(x[0].tape, b), i == j
            pairs = itertools.product(halves(i), halves(j))
            return sum(  # type: ignore[return-value]
                on_both(a * first, b * second, is_same) * (s * t)
                for (s, first), (t, second) in pairs
                if not is_same or first == second
            )

        return factors, self.correlations(vectors, moments)


def _in_a_wedge(a: SymbolArray, b: SymbolArray, is_same: bool) -> SymbolArray:
    """⟨x̃ x̃ᵀ⟩ where a·x and b·x are positive (Cho and Saul, NIPS 22, 2009). θ is the angle between them."""
    a, b, pi = a / np.sqrt(a @ a), b / np.sqrt(b @ b), 4 * a[0].like(1).arctan()
    moments = identity(len(a) + 1) * mpq(1, 2)
    if not is_same:
        total, difference = _length(a + b), _length(a - b)
        moments = identity(len(a) + 1) * (total.arctan2(difference) / pi)
        # sin θ is half the product of the two lengths.
        for vector, ratio, length in (
            (a + b, difference / total, total),
            (a - b, -total / difference, difference),
        ):
            moments[:-1, :-1] += np.outer(vector, vector * ((-length).if_less(0, ratio, 0) / (4 * pi)))
    moments[-1, :-1] = moments[:-1, -1] = (a + b) / (8 * pi).sqrt()
    return moments


def _length(vector: SymbolArray) -> Symbol:
    """The Euclidean norm, with a derivative of zero at zero."""
    square = vector @ vector
    return (-square).if_less(0, square.sqrt(), 0)


def _on_a_line(a: SymbolArray, b: SymbolArray, is_same: bool) -> SymbolArray:
    """⟨x̃ x̃ᵀ⟩ where a₀x + a₁ and b₀x + b₁ are positive, which is on an interval."""
    # Beyond this, the density is below any precision.
    far, pi = a[0].like(200), 4 * a[0].like(1).arctan()
    low, high = -far, far
    for slope, offset in (a, b):
        is_steep = functools.partial(abs(offset).if_less, far * abs(slope))
        kink = -offset / slope
        low = low.maximum(is_steep(slope.if_less(0, -far, kink), (-offset).if_less(0, -far, far)))
        high = high.minimum(is_steep(slope.if_less(0, kink, far), far))
    high = high.maximum(low)
    at_low, at_high = ((-x * x / 2).exp() / (2 * pi).sqrt() for x in (low, high))
    mass, first = high.ndtr() - low.ndtr(), at_low - at_high
    return np.array([[mass + (low * at_low - high * at_high), first], [first, mass]], dtype=object)


@dataclass(frozen=True)
class PatternObjective(_ByMoments):
    """The objective on data, while no sample changes sides.

    The parameters are the upper triangles of the moments, for each of `pairs`. After the student's units
    comes one more, which is linear on all samples.
    """

    @property
    def length(self) -> int:
        """The length of x̃ = (x, 1, y)."""
        return self.shape.inputs - self.bias + 2

    @functools.cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [*itertools.combinations_with_replacement(range(self.shape.units + 1), 2)]

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return len(self.pairs) * self.length * (self.length + 1) // 2

    def terms(self, x: SymbolArray, p: SymbolArray) -> tuple[list[Number], Correlations]:
        (w, v, c), m = self.student(x), self.shape.units
        factors, units = ([*v, c], [*w, None]) if self.shape.output_bias else ([*v], [*w])
        vectors = [self.extended(unit, self.length) for unit in units]
        triangles = dict(zip(self.pairs, p[: self.parameters].reshape(len(self.pairs), -1), strict=True))

        def moments(i: int, j: int) -> SymbolArray:
            matrix = np.zeros((self.length,) * 2, dtype=object)
            matrix[np.triu_indices(self.length)] = triangles[min(i, m), min(j, m)]
            return symmetric(matrix)

        return [*factors, -1], self.correlations([*vectors, identity(self.length)[-1]], moments)


@dataclass(frozen=True)
class AcrossKink(Objective):
    """A `PatternObjective` with one unit turned to the other side of one kink, for points on that kink.

    The samples there are x = λ · normal, and the unit's slope on each changes by Δ. The further parameters
    are 1 for that unit and 0 for the others, the normal, and these means over the data: Δλ²φ′ⱼ for each
    unit j, Δλ, Δλy and Δ²λ².
    """

    pattern: PatternObjective

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return self.pattern.parameters + 2 * self.pattern.shape.units + self.pattern.shape.inputs + 3

    def _changes(self, x: SymbolArray, p: SymbolArray) -> tuple[SymbolArray, SymbolArray, Symbol, Symbol]:
        """δ, such that ∇f changes by Δλδ; the means of Δλ∇f and of Δλ(f − y); and that of Δ²λ²."""
        shape, (w, v, c) = self.pattern.shape, self.pattern.student(x)
        ends = np.cumsum([shape.units, shape.inputs, shape.units])
        chosen, normal, shares, (constant, target, square) = np.split(p[self.pattern.parameters :], ends)
        outputs = shares * (w @ normal)
        delta = np.concatenate([np.outer(chosen * v, normal).ravel(), [0] * (len(x) - w.size)])
        pull = [*np.outer(shares * v, normal).flat, *shape.if_free(*outputs)]
        if shape.output_bias:
            pull.append(constant)
        return delta, np.array(pull, dtype=object), v @ outputs + constant * c - target, square

    def gradient(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        delta, _, residual, _ = self._changes(x, p)
        return self.pattern.gradient(x, p) + delta * residual

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        delta, pull, _, square = self._changes(x, p)
        change = np.outer(delta, pull + delta * (square / 2))
        return symmetric(self.pattern.fisher(x, p) + change + change.T)
