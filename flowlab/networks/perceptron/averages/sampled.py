"""The perceptron as a case of the general model: on data, or on one Gaussian input by a quadrature."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from flowlab.codegen.user_functions import UserFunction
from flowlab.models.averages import Sample
from flowlab.networks.activations import Activation
from flowlab.networks.perceptron.averages.objective import student_of
from flowlab.networks.quadrature import quadrature_for
from flowlab.numbers.types import FloatArray, SymbolArray
from flowlab.tracing.sums import SumRange
from flowlab_charts import Shape

# The most numbers in the outputs' Jacobian that NumPy holds at a time.
_BLOCK = 2**17


@dataclass(frozen=True)
class Units:
    """The `Output` Σ vᵢ φ(wᵢ·x) + c. With `bias`, the last entry of x is always 1."""

    shape: Shape
    activation: Activation
    bias: bool

    def __call__(self, x: SymbolArray, inputs: SymbolArray) -> SymbolArray:
        w, v, c = student_of(self.shape, x)
        extended = np.array([*inputs, 1] if self.bias else [*inputs])
        return np.array([v @ self.activation.derivative(0, w @ extended) + c])

    def functions(self, size: int) -> list[UserFunction]:
        return [self.activation.user_function] if self.activation.user_function else []

    def as_teacher(self, units: int) -> Units:
        """A network of so many such units, with free outputs and no output bias."""
        return replace(self, shape=Shape(units, self.shape.inputs))

    def hessian_in_floats(self, x: FloatArray, columns: FloatArray) -> FloatArray:
        """The Hessian of the squared loss, by BLAS. Each of `columns` is a sample, and the last row is y."""
        (w, v, c), shape, n = student_of(self.shape, x), self.shape, self.shape.inputs
        H, step = np.zeros((len(x), len(x))), max(_BLOCK // len(x), 256)
        for first in range(0, columns.shape[1], step):
            *given, y = columns[:, first : first + step]
            ones = np.ones_like(y)
            inputs = np.array([*given, ones] if self.bias else given)
            phi, slope, bend = self.activation.in_floats(2, w @ inputs)
            by_w = ((v[:, None] * slope)[:, None] * inputs).reshape(-1, len(y))
            by_c = [ones] if shape.output_bias else []
            J = np.vstack([by_w, *shape.if_free(phi), *by_c])
            residuals = v @ phi + c - y
            H += J @ J.T
            for i, mixed in enumerate((residuals * slope) @ inputs.T):
                block = slice(i * n, i * n + n)
                H[block, block] += (inputs * (residuals * bend[i] * v[i])) @ inputs.T
                for output in shape.if_free(w.size + i):
                    H[block, output] = H[output, block] = H[block, output] + mixed
        return H / columns.shape[1]


@dataclass(frozen=True)
class GaussianInput:
    """The `Average` over one standard normal input. The parameters are the teacher's weights."""

    student: Units
    teacher: Units

    @property
    def parameters(self) -> int:
        return self.teacher.shape.size

    def sample(self, x: SymbolArray, p: SymbolArray) -> Sample:
        student, p = self.student, p[: self.parameters]
        w = np.vstack([student_of(student.shape, x)[0], student_of(self.teacher.shape, p)[0]])
        quadrature = quadrature_for(
            student.activation, w[:, 0], w[:, 1] if student.bias else [0] * len(w), x[0]
        )
        if student.activation.is_odd and not (student.bias or student.shape.output_bias):
            quadrature = quadrature.folded()
        nodes = SumRange.line(quadrature.length)
        node, weight = quadrature.node(nodes.column)
        return Sample(nodes, nodes.within(weight), np.array([node]), self.teacher(p, np.array([node])))
