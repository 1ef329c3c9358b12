"""Objectives that are weighted sums over points: the samples of a data set, or a quadrature's nodes.

Arrays have one column a point. In a trace there is a single column, which stands for them all.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowlab.networks.perceptron.averages.objective import NetworkObjective
from flowlab.networks.quadrature import rule_for
from flowlab.numbers.matrices import symmetric
from flowlab.tracing.sums import Grid

# The most numbers in the residuals' Jacobian that NumPy holds at a time.
_BLOCK = 2**17


class Samples(NamedTuple):
    inputs: np.ndarray
    targets: np.ndarray
    # The average of a bᵀ, for two arrays with a column for each point.
    average: Callable[[np.ndarray, np.ndarray], np.ndarray]


class Fit:
    """A network on some samples. `derivative(k, a)` is that of the activation."""

    def __init__(
        self, objective: NetworkObjective, x: np.ndarray, samples: Samples, derivative: Callable[..., Any]
    ) -> None:
        (w, self.v, c), self.shape, self.samples = objective.student(x), objective.shape, samples
        self.phi = functools.cache(functools.partial(derivative, a=w @ samples.inputs))
        self.residuals = (self.v @ self.phi(0) + c - samples.targets)[None]

    def _by_outputs(self) -> list[np.ndarray]:
        """The derivatives of f by v and by the output bias."""
        return [*self.shape.if_free(self.phi(0)), *[np.ones_like(self.residuals)] * self.shape.output_bias]

    @functools.cached_property
    def jacobian(self) -> np.ndarray:
        by_w = (self.v[:, None] * self.phi(1))[:, None] * self.samples.inputs
        return np.vstack([by_w.reshape(-1, by_w.shape[-1]), *self._by_outputs()])

    def loss(self) -> Any:
        return self.samples.average(self.residuals, self.residuals)[0, 0] / 2

    def gradient(self) -> np.ndarray:
        average, residuals = self.samples.average, self.residuals
        by_w = average(
            residuals, (self.phi(1)[:, None] * self.samples.inputs).reshape(-1, residuals.shape[1])
        )
        by_w = self.v[:, None] * by_w.reshape(len(self.v), -1)
        return np.concatenate([by_w.ravel(), *(average(residuals, rows)[0] for rows in self._by_outputs())])

    def fisher(self) -> np.ndarray:
        return self.samples.average(self.jacobian, self.jacobian)

    def correction(self) -> np.ndarray:
        """G⁻¹∇L, by the modified Gram–Schmidt method on the Jacobian and the residuals."""
        rows = np.vstack([self.jacobian, self.residuals])
        R = np.zeros((len(rows) - 1, len(rows)), dtype=object)
        for k in range(len(R)):
            products = self.samples.average(rows[k : k + 1], rows[k:])[0]
            R[k, k + 1 :] = products[1:] / products[0]
            rows[k + 1 :] -= R[k, k + 1 :, None] * rows[k]
        for k in reversed(range(len(R))):
            R[:k, -1] -= R[:k, k] * R[k, -1]
        return R[:, -1]

    def hessian(self) -> np.ndarray:
        H, (inputs, _, average), (m, n) = self.fisher(), self.samples, (self.shape.units, self.shape.inputs)
        mixed, bent = average(self.residuals * self.phi(1), inputs), self.residuals * self.phi(2)
        for i in range(m):
            own = slice(i * n, i * n + n)
            H[own, own] += average(inputs * bent[i], inputs) * self.v[i]
            for output in self.shape.if_free(m * n + i):
                H[own, output] = H[output, own] = H[own, output] + mixed[i]
        return H


@dataclass(frozen=True)
class SampledObjective(NetworkObjective):
    def samples(self, x: np.ndarray, p: np.ndarray) -> Samples:
        raise NotImplementedError

    def fit(self, x: np.ndarray, p: np.ndarray) -> Fit:
        return Fit(self, x, self.samples(x, p), self.activation.derivative)

    def loss(self, x: np.ndarray, p: np.ndarray) -> Any:
        return self.fit(x, p).loss()

    def gradient(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return self.fit(x, p).gradient()

    def fisher(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return symmetric(self.fit(x, p).fisher())

    def hessian(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        return symmetric(self.fit(x, p).hessian())

    def with_bias(self, inputs: np.ndarray) -> np.ndarray:
        return np.vstack([inputs, np.ones_like(inputs[:1])]) if self.bias else inputs

    def teacher_at(self, inputs: np.ndarray, p: np.ndarray) -> np.ndarray:
        w, v = self.teacher(p)
        return v @ self.activation.derivative(0, w @ inputs)


@dataclass(frozen=True)
class DataObjective(SampledObjective):
    """The parameters are a table for each input, one for y, and their length."""

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return self.shape.inputs - self.bias + 2

    def samples(self, x: np.ndarray, p: np.ndarray) -> Samples:
        *tables, count = p[: self.parameters]
        grid = Grid(count.like(1), count)
        *inputs, target = ([grid.sample(table)] for table in tables)
        average = _average_on(grid, grid.column.if_less(count, 1 / count, 0))
        return Samples(
            self.with_bias(np.array(inputs, dtype=object)), np.array(target, dtype=object), average
        )

    def hessian_in_floats(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """By BLAS, and with nothing traced that grows as the square of the weights. The last row is y."""
        count, step, H = columns.shape[1], max(_BLOCK // len(x), 256), np.zeros((len(x), len(x)))
        for first in range(0, count, step):
            block = columns[:, first : first + step]
            computed: list[np.ndarray] = []

            def derivative(order: int, a: np.ndarray, computed: list[np.ndarray] = computed) -> np.ndarray:
                computed[:] = computed or self.activation.in_floats(2, a)
                return computed[order]

            samples = Samples(self.with_bias(block[:-1]), block[-1], lambda a, b: a @ b.T / count)
            H += Fit(self, x, samples, derivative).hessian()
        return H


@dataclass(frozen=True)
class ScalarGaussianObjective(SampledObjective):
    """One input, with or without a bias. All averages share one rule, so G is a true Gram matrix."""

    def samples(self, x: np.ndarray, p: np.ndarray) -> Samples:
        w = np.vstack([self.student(x)[0], self.teacher(p)[0]])
        rule = rule_for(self.activation, w[:, 0], w[:, 1] if self.bias else [0] * len(w), x[0])
        grid = Grid(x[0].like(1), rule.length)
        node, weight = rule.node(grid.column)
        inputs = self.with_bias(np.array([[node]], dtype=object))
        return Samples(inputs, self.teacher_at(inputs, p), _average_on(grid, weight))


def _average_on(grid: Grid, weight: Any) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda a, b: grid.total((a * weight) @ b.T)
