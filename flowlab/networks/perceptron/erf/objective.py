"""Closed forms for f(x) = Σ vᵢ φ(wᵢ·x), with φ(a) = erf(a/√2) and x ~ N(0, I).

Everything follows from ⟨φ(a·x) φ(b·x)⟩ = (2/π) k(a, b), where k = asin(a·b / √((1 + |a|²)(1 + |b|²))).
The formulas act on whole arrays, of symbols, of mpfr numbers or of floats.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.models.objective import Objective
from flowlab.models.unit_sums import UnitSum
from flowlab.networks.activations import ERF
from flowlab.networks.perceptron.averages.sampled import GaussianInput, Units
from flowlab.networks.perceptron.erf import measure
from flowlab.networks.unit_sums import Neurons
from flowlab.numbers.exact import Irrational
from flowlab.numbers.matrices import symmetric
from flowlab.numbers.types import NumberArray, SymbolArray
from flowlab.tracing.tape import Symbol
from flowlab_charts import Shape
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import InPlaceChart
from flowlab_charts.units import HiddenUnits

TWO_OVER_PI = Irrational(lambda: 2 / gmpy2.const_pi())

_IN_MPFR: dict[np.ufunc, np.ufunc] = {
    np.sqrt: np.frompyfunc(gmpy2.sqrt, 1, 1),
    np.arctan: np.frompyfunc(gmpy2.atan, 1, 1),
}


def _each(function: np.ufunc, x: NumberArray) -> NumberArray:
    """Apply `np.sqrt` or `np.arctan` to an array, which may also hold mpfr numbers."""
    return (_IN_MPFR[function] if isinstance(x.flat[0], mpfr) else function)(x)


class Correlations:
    """k(aᵢ, bⱼ) and its derivatives, for the rows of a and of b. In a sum, b's units have the outputs v."""

    def __init__(self, a: NumberArray, b: NumberArray) -> None:
        self.a, self.b, self.is_scalar = a, b, a.shape[1] == 1
        aa, bb = (a * a).sum(axis=1)[:, None], (b * b).sum(axis=1)
        self.A, self.B, self.dot = 1 + aa, 1 + bb, a @ b.T
        self.D = 1 + (aa + bb) + (0 if self.is_scalar else aa * bb - self.dot * self.dot)
        self.scale = 1 / _each(np.sqrt, self.D)

    @property
    def value(self) -> NumberArray:
        return _each(np.arctan, self.dot * self.scale)

    @functools.cached_property
    def across(self) -> NumberArray:
        """bⱼ − (aᵢ·bⱼ) aᵢ / Aᵢ, which for a scalar input would cancel. Times `scale`, it is ∂k/∂a."""
        if self.is_scalar:
            return self.b * (1 / self.A)[..., None]
        return self.b - self.a[:, None] * (self.dot * (1 / self.A))[..., None]

    def slopes(self, v: NumberArray) -> NumberArray:
        """Σⱼ vⱼ ∂k/∂a, which is `across` summed without forming it."""
        shares = self.scale * v
        if self.is_scalar:
            return (shares @ self.b) * (1 / self.A)
        return shares @ self.b - self.a * ((shares * self.dot).sum(axis=1, keepdims=True) * (1 / self.A))

    def mixed(self, factors: NumberArray) -> NumberArray:
        """∂²k/∂a∂b times factors[i, j]. The axes are i, a's input, j and b's input."""
        a, shares = self.a, self.scale * factors
        if self.is_scalar:
            return (shares / self.D)[:, None, :, None]
        flat = np.eye(a.shape[1], dtype=a.dtype) - a[:, :, None] * (a / self.A)[:, None]
        bent = self.across * (shares * self.A / self.D)[..., None]
        blocks = flat[:, :, None] * shares[:, None, :, None]
        blocks -= self.across.swapaxes(1, 2)[..., None] * bent[:, None]
        return blocks

    def curvatures(self, v: NumberArray) -> NumberArray:
        """Σⱼ vⱼ ∂²k/∂a∂a."""
        a, b, A, shares = self.a, self.b, self.A, self.scale * v
        along = (shares * self.dot).sum(axis=1, keepdims=True) / A
        flat = a[:, :, None] * ((2 * a * along - shares @ b) / A)[:, None]
        flat -= np.eye(a.shape[1], dtype=a.dtype) * along[..., None]
        back = a[:, None] if self.is_scalar else a[:, None] * self.B[:, None] - b * self.dot[..., None]
        return flat - self.across.swapaxes(1, 2) @ (back * (shares / self.D)[..., None])


@dataclass(frozen=True)
class ErfObjective(Objective):
    """The objective of the erf network, with a teacher of `teachers` units.

    The parameters are 2/π, the teacher's w and the teacher's v.
    """

    shape: Shape
    teachers: int

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return 1 + self.teachers * (self.shape.inputs + 1)

    @property
    def operations(self) -> int:
        """About how many operations the gradient takes."""
        return self.shape.units * (self.shape.units + self.teachers) * (4 * self.shape.inputs + 12)

    def teacher(self, p: NumberArray) -> tuple[NumberArray, NumberArray]:
        """The teacher's w, with a row for each unit, and its v."""
        count = self.teachers * self.shape.inputs
        return p[1 : 1 + count].reshape(self.teachers, -1), p[1 + count : self.parameters]

    def student(self, x: NumberArray) -> tuple[NumberArray, NumberArray]:
        """The student's w, with a row for each unit, and its v."""
        shape, count = self.shape, self.shape.units * self.shape.inputs
        v = x[count:] if shape.fixed_outputs is None else np.array(shape.fixed_outputs, dtype=x.dtype)
        return x[:count].reshape(shape.units, -1), v

    def _error(self, x: NumberArray, p: NumberArray) -> tuple[NumberArray, NumberArray]:
        """The units of f − f₀."""
        (w, v), (teacher_w, teacher_v) = self.student(x), self.teacher(p)
        return np.vstack([w, teacher_w]), np.concatenate([v, -teacher_v])

    def loss(self, x: NumberArray, p: NumberArray) -> Any:
        """The loss, as a symbol, an mpfr number or a float, whichever x holds."""
        w, v = self._error(x, p)
        return p[0] * (v @ Correlations(w, w).value @ v) / 2

    def as_unit_sum(self, units: HiddenUnits) -> UnitSum:
        """The network as a `UnitSum`, in which the units' series are averaged by a quadrature."""
        network = Units(self.shape, ERF, False)
        return Neurons(
            units, ERF, GaussianInput(network, network.as_teacher(self.teachers)), self.teachers, first=1
        )

    def loss_in(self, chart: AtlasChart, y: SymbolArray, p: SymbolArray) -> Symbol:
        if chart.extends_weights and not isinstance(chart, InPlaceChart):
            return p[0] * measure.loss(chart, y, measure.of_teacher(*self.teacher(p)))
        return super().loss_in(chart, y, p)

    def pull(self, x: NumberArray, p: NumberArray, b: NumberArray, outputs: NumberArray) -> NumberArray:
        """⟨∇f, g⟩, for the network g that has the units b and these outputs."""
        w, v = self.student(x)
        k = Correlations(w, b)
        by_w = k.slopes(outputs) * (v * p[0])[:, None]
        return np.concatenate([by_w.ravel(), *self.shape.if_free((k.value @ outputs) * p[0])])

    def gradient(self, x: NumberArray, p: NumberArray) -> NumberArray:
        return self.pull(x, p, *self._error(x, p))

    def fisher(self, x: NumberArray, p: NumberArray) -> NumberArray:
        return _mirrored(self._fisher(x, p))

    def _fisher(self, x: NumberArray, p: NumberArray) -> NumberArray:
        w, v = self.student(x)
        k, count, G = Correlations(w, w), w.size, np.empty((len(x), len(x)), dtype=x.dtype)
        G[:count, :count] = k.mixed(np.outer(v, v) * p[0]).reshape(count, count)
        if self.shape.fixed_outputs is None:
            by_a = k.across * (k.scale * (v * p[0])[:, None])[..., None]
            G[:count, count:] = by_a.swapaxes(1, 2).reshape(count, -1)
            G[count:, :count], G[count:, count:] = G[:count, count:].T, k.value * p[0]
        return G

    def hessian(self, x: NumberArray, p: NumberArray) -> NumberArray:
        (w, v), (b, outputs), H = self.student(x), self._error(x, p), self._fisher(x, p)
        k, rows = Correlations(w, b), np.arange(w.size).reshape(*w.shape, 1)
        H[rows, rows.swapaxes(1, 2)] += k.curvatures(outputs) * (v * p[0])[:, None, None]
        if self.shape.fixed_outputs is None:
            rows, columns = rows[..., 0], w.size + np.arange(len(w))[:, None]
            H[rows, columns] = H[columns, rows] = H[rows, columns] + k.slopes(outputs) * p[0]
        return _mirrored(H)


def _mirrored(matrix: NumberArray) -> NumberArray:
    return symmetric(matrix) if matrix.dtype == object else matrix
