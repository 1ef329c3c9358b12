"""What the objectives of all activations share."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from flowlab.codegen.user_functions import UserFunction
from flowlab.models.objective import Objective
from flowlab.models.unit_sums import UnitSum
from flowlab.networks.activations import Activation
from flowlab.numbers.matrices import identity
from flowlab.numbers.types import Number, NumberArray, SymbolArray
from flowlab.tracing.tape import Symbol
from flowlab_charts import Shape
from flowlab_charts.units import HiddenUnits


def student_of(shape: Shape, x: NumberArray) -> tuple[NumberArray, NumberArray, Number]:
    """Split the weights into w, with a row for each unit, v, and the output bias, which is 0 if absent."""
    count = shape.units * shape.inputs
    v = x[count:][: shape.units] if shape.fixed_outputs is None else np.array(shape.fixed_outputs, x.dtype)
    return x[:count].reshape(shape.units, -1), v, x[-1] if shape.output_bias else 0


@dataclass(frozen=True)
class NetworkObjective(Objective):
    """The base of the objectives of a perceptron that learns a teacher of `teachers` units.

    The parameters are the teacher's w and then its v. With `bias`, the last input is always 1.
    """

    shape: Shape
    activation: Activation
    bias: bool
    teachers: int

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return self.teachers * (self.shape.inputs + 1)

    def functions(self, size: int) -> list[UserFunction]:
        return [self.activation.user_function] if self.activation.user_function else []

    def student(self, x: SymbolArray) -> tuple[SymbolArray, SymbolArray, Number]:
        """The student's w, v and output bias."""
        return student_of(self.shape, x)

    def teacher(self, p: SymbolArray) -> tuple[SymbolArray, SymbolArray]:
        """The teacher's w, with a row for each unit, and its v."""
        count = self.teachers * self.shape.inputs
        return p[:count].reshape(self.teachers, self.shape.inputs), p[count : count + self.teachers]


@dataclass(frozen=True)
class WithFreeOutputBias(Objective):
    """An objective with an output bias c added. Units and teacher must have mean 0, so that c adds ½c²."""

    inner: Objective

    @functools.cached_property
    def parameters(self) -> int:  # type: ignore[override]
        return self.inner.parameters

    def as_unit_sum(self, units: HiddenUnits) -> UnitSum | None:
        return self.inner.as_unit_sum(units)

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        return self.inner.loss(x[:-1], p) + x[-1] * x[-1] / 2

    def gradient(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return np.concatenate([self.inner.gradient(x[:-1], p), x[-1:]])

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return _bordered(self.inner.fisher(x[:-1], p))

    def hessian(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        return _bordered(self.inner.hessian(x[:-1], p))


def _bordered(matrix: SymbolArray) -> SymbolArray:
    bordered = identity(len(matrix) + 1)
    bordered[:-1, :-1] = matrix
    return bordered
