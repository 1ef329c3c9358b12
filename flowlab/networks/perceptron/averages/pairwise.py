"""Objectives that follow from the averages of two units at a time."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flowlab.networks.perceptron.averages.objective import NetworkObjective
from flowlab.networks.quadrature import quadrature_for, uniform
from flowlab.numbers.matrices import identity, symmetric
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.derivatives import stop_gradient, symbols, variation
from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol


class Correlation(Protocol):
    """k(a, b) = ⟨φ(a·x) φ(b·x)⟩, with ∂k/∂a, ∂²k/∂a∂b and ∂²k/∂a∂a."""

    def value(self) -> Symbol: ...

    def slope(self) -> SymbolArray: ...

    def mixed(self) -> SymbolArray: ...

    def curvature(self) -> SymbolArray: ...


Correlations = Callable[[int, int], Correlation]


@dataclass(frozen=True)
class PairwiseObjective(NetworkObjective):
    """An objective that is a quadratic form in the terms of f − y.

    The terms are the student's units, its output bias if it has one, and then those of −y.
    """

    def terms(self, x: SymbolArray, p: SymbolArray) -> tuple[list[Number], Correlations]:
        """The factor on each term, and the correlation of any two."""
        raise NotImplementedError

    def teacher_terms(self, x: SymbolArray, p: SymbolArray) -> tuple[list[Number], list[SymbolArray | None]]:
        """The factor and the w of each term, where y is a teacher. The output bias has None for its w."""
        (w, v, c), (teacher_w, teacher_v) = self.student(x), self.teacher(p)
        if self.shape.output_bias:
            return [*v, c, *-teacher_v], [*w, None, *teacher_w]
        return [*v, *-teacher_v], [*w, *teacher_w]

    @property
    def _free(self) -> list[int]:
        """The terms whose factors are weights."""
        units = [*self.shape.if_free(*range(self.shape.units))]
        return [*units, self.shape.units] if self.shape.output_bias else units

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        factors, k = self.terms(x, p)
        pairs = itertools.combinations_with_replacement(range(len(factors)), 2)
        products = (k(i, j).value() * factors[i] * factors[j] / (2 if i == j else 1) for i, j in pairs)
        return sum(products, x[0].like(0))

    def _slopes(self, factors: list[Number], k: Correlations, i: int) -> SymbolArray:
        return sum(k(i, j).slope() * factor for j, factor in enumerate(factors))  # type: ignore[return-value]

    def gradient(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        factors, k = self.terms(x, p)
        by_w = [self._slopes(factors, k, i) * factors[i] for i in range(self.shape.units)]
        by_outputs = [sum(k(i, j).value() * factor for j, factor in enumerate(factors)) for i in self._free]
        return np.array([*np.concatenate(by_w), *by_outputs], dtype=object)

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        factors, k = self.terms(x, p)
        m, n = self.shape.units, self.shape.inputs
        G = np.zeros((len(x), len(x)), dtype=object)
        for i, j in itertools.combinations_with_replacement(range(m), 2):
            G[i * n : i * n + n, j * n : j * n + n] = k(i, j).mixed() * (factors[i] * factors[j])
        for column, j in enumerate(self._free, m * n):
            G[: m * n, column] = np.concatenate([k(i, j).slope() * factors[i] for i in range(m)])
            G[m * n :, column] = [k(i, j).value() for i in self._free]
        return symmetric(G)

    def hessian(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        factors, k = self.terms(x, p)
        m, n = self.shape.units, self.shape.inputs
        H = self.fisher(x, p)
        for i in range(m):
            block = slice(i * n, i * n + n)
            H[block, block] += (
                sum(k(i, j).curvature() * factor for j, factor in enumerate(factors)) * factors[i]
            )
            for output in self.shape.if_free(m * n + i):
                H[block, output] += self._slopes(factors, k, i)
        return symmetric(H)


@dataclass(frozen=True)
class VectorGaussianObjective(PairwiseObjective):
    """The objective of smooth units on several Gaussian inputs.

    Two units see only a plane of the inputs, so each average is a quadrature in two dimensions. The formulas
    carry first derivatives only.
    """

    def terms(self, x: SymbolArray, p: SymbolArray) -> tuple[list[Number], Correlations]:
        factors, units = self.teacher_terms(x, p)

        @functools.cache
        def averages(i: int, j: int) -> Callable[[int, int], Symbol]:
            if i > j:
                return lambda k, l: averages(j, i)(l, k)
            return functools.cache(_Plane(self, units[i], units[j], i == j, x[0]).average)

        return factors, lambda i, j: _BySteinsLemma(self, units[i], units[j], averages(i, j))

    def parts(self, w: SymbolArray | None) -> tuple[SymbolArray, Number]:
        """A unit's weights with a zero in the place of its bias, and that bias."""
        w = np.zeros(self.shape.inputs, dtype=object) if w is None else w
        return (np.append(w[:-1], 0), w[-1]) if self.bias else (w, 0)


class _Plane:
    """The averages ⟨φ⁽ᵏ⁾(p) φ⁽ˡ⁾(q)⟩, where p and q are two units' arguments.

    A w of None is the constant 1.
    """

    def __init__(
        self,
        objective: VectorGaussianObjective,
        first: SymbolArray | None,
        second: SymbolArray | None,
        is_same: bool,
        like: Symbol,
    ) -> None:
        (a, alpha), (b, beta) = objective.parts(first), objective.parts(second)
        activation = objective.activation
        self.activation, self.are_constant = activation, (first is None, second is None)
        self.moments = symbols(like.tape, [a @ a, b @ b, a @ b, alpha, beta])
        A, B, C, alpha, beta = stop_gradient(self.moments)
        length = A.sqrt()
        along = length if is_same else B.sqrt() if first is None else (-A).if_less(0, C / length, 0)
        outer = quadrature_for(activation, [length, along], [alpha, beta], like)
        self.inner_weight: Number
        if is_same or any(self.are_constant):
            self.nodes = SumRange(like.like(1), outer.length)
            xi, self.outer_weight = outer.node(self.nodes.column)
            across, self.inner_weight = 0, 1
        else:
            spread = (B - along * along).maximum(0).sqrt()
            inner = uniform(activation, spread)
            self.nodes = SumRange(outer.length, inner.length)
            xi, self.outer_weight = outer.node(self.nodes.row)
            eta, self.inner_weight = inner.node(self.nodes.column)
            across = spread * eta
        self.arguments = length * xi + alpha, along * xi + beta + across
        self._frozen = functools.cache(self._integrate)

    def _integrate(self, k: int, l: int) -> Symbol:
        first, second = (
            int(order == 0) if is_constant else self.activation.derivative(order, np.array([argument]))[0]
            for order, argument, is_constant in zip((k, l), self.arguments, self.are_constant, strict=True)
        )
        return self.nodes.total([(first * self.outer_weight) * (second * self.inner_weight)])[0]

    def average(self, k: int, l: int) -> Symbol:
        """⟨φ⁽ᵏ⁾(p) φ⁽ˡ⁾(q)⟩, with its derivative by Price's theorem.

        The derivative of the quadrature itself would be singular for parallel units.
        """
        dA, dB, dC, d_alpha, d_beta = variation(self.moments)
        frozen = self._frozen
        by_spread = (frozen(k + 2, l) * dA + frozen(k, l + 2) * dB) / 2 + frozen(k + 1, l + 1) * dC
        return frozen(k, l) + (by_spread + frozen(k + 1, l) * d_alpha + frozen(k, l + 1) * d_beta)


class _BySteinsLemma:
    """A `Correlation` by Stein's lemma: ⟨x g⟩ = ⟨∇g⟩ turns each factor x into derivatives of the units."""

    def __init__(
        self,
        objective: VectorGaussianObjective,
        first: SymbolArray | None,
        second: SymbolArray | None,
        average: Callable[[int, int], Symbol],
    ) -> None:
        self.a, self.b, self.average = objective.parts(first)[0], objective.parts(second)[0], average
        self.constant = identity(len(self.a))[-1] * int(objective.bias)

    def _vector(self, k: int, l: int) -> SymbolArray:
        average = self.average
        return self.a * average(k + 1, l) + self.b * average(k, l + 1) + self.constant * average(k, l)

    def _matrix(self, k: int, l: int) -> SymbolArray:
        parts = (self.a, k + 1, l), (self.b, k, l + 1), (self.constant, k, l)
        spread = np.diag(1 - self.constant) * self.average(k, l)
        return sum((np.outer(x, self._vector(*orders)) for x, *orders in parts), spread)

    def value(self) -> Symbol:
        return self.average(0, 0)

    def slope(self) -> SymbolArray:
        return self._vector(1, 0)

    def mixed(self) -> SymbolArray:
        return self._matrix(1, 1)

    def curvature(self) -> SymbolArray:
        return self._matrix(2, 0)
