"""What a network is made of and learns from, and which objective computes that."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_BITS, most_bits_of_sum
from flowlab.models.averages import DataAverage
from flowlab.models.data.samples import Data
from flowlab.models.likelihoods import Squared
from flowlab.models.objective import Decayed, Objective
from flowlab.networks.activations import ERF, Activation
from flowlab.networks.perceptron.averages.objective import WithFreeOutputBias
from flowlab.networks.perceptron.averages.pairwise import VectorGaussianObjective
from flowlab.networks.perceptron.averages.sampled import GaussianInput, Units
from flowlab.networks.perceptron.erf.objective import TWO_OVER_PI, ErfObjective
from flowlab.networks.perceptron.erf.plateau import Teacher
from flowlab.networks.perceptron.relu.objectives import GaussianReluObjective
from flowlab.networks.unit_sums import OneLayerObjective
from flowlab.numbers.exact import Irrational
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number
from flowlab_charts import Shape
from flowlab_charts.units import HiddenUnits

# The values of an objective's parameters.
Parameters = tuple[Number | Irrational | Table, ...]


@dataclass(frozen=True)
class Task:
    """All that defines a perceptron but its shape. It has either a teacher on Gaussian inputs, or data."""

    teacher: Teacher = ()
    data: Data | None = None
    activation: Activation = ERF
    bias: bool = False
    weight_decay: mpq = mpq(0)  # noqa: RUF009

    @property
    def inputs(self) -> int:
        """The length of each w."""
        return len(self.teacher[0][1]) if self.data is None else len(self.data.inputs) + self.bias

    @property
    def has_erf_closed_form(self) -> bool:
        return self.activation == ERF and not self.bias and self.data is None

    @property
    def most_bits(self) -> int:
        """The widest arithmetic in which the objective can be computed."""
        if self.data is not None:
            return most_bits_of_sum(len(self.data))
        if self.has_erf_closed_form or self.activation.slopes:
            return MAX_BITS
        return most_bits_of_sum(is_double=self.inputs - self.bias > 1)

    def check(self) -> None:
        """Raise an `InputError` if no objective can compute this task."""
        if self.data is not None and len(self.data.targets) > 1:
            raise InputError(f"the data has {len(self.data.targets)} targets; expected one, or an fl.Network")
        if self.data is not None or (self.activation.user_function and not self.activation.trace):
            return
        if self.inputs <= self.bias:
            raise InputError("the teacher's w has one entry; expected at least two, as the last is the bias")
        if self.activation.slopes and self.bias and self.inputs > 2:
            raise InputError(
                f"{self.activation.name} with biases on {self.inputs - 1} Gaussian inputs has no closed form "
                "here; expected one input, no bias, or data"
            )
        if not (self.activation.slopes or self.activation.strip) or self.activation.growth > 2:
            raise InputError(
                f"the activation {self.activation.name!r} has a kink or grows too fast, so a quadrature "
                "cannot keep its digits; expected an analytic one, one that is linear on each side of zero, "
                "or data"
            )

    def hidden_units(self, shape: Shape) -> HiddenUnits:
        count, is_free = shape.units * shape.inputs, shape.fixed_outputs is None
        return HiddenUnits(
            shape.names(range(shape.units)),
            tuple(tuple(range(first, first + shape.inputs)) for first in range(0, count, shape.inputs)),
            tuple((count + k,) if is_free else () for k in range(shape.units)),
            (0,) * shape.units,
            self.activation.is_odd,
            fixed_outputs=shape.fixed_outputs,
        )

    def _without_decay(self, shape: Shape) -> tuple[Objective, Parameters]:
        """The objective without weight decay, and its parameters."""
        units = Units(shape, self.activation, self.bias)
        if self.data is not None:
            average = DataAverage(len(self.data.inputs), 1)
            return OneLayerObjective(units, Squared(), average, self.activation), self.data.parameters
        v, w = zip(*self.teacher, strict=True)
        parameters = *(x for row in w for x in row), *v
        if self.has_erf_closed_form:
            inner = ErfObjective(dataclasses.replace(shape, output_bias=False), len(v))
            return WithFreeOutputBias(inner) if shape.output_bias else inner, (TWO_OVER_PI, *parameters)
        if shape.inputs - self.bias == 1 and not self.activation.slopes:
            quadrature = GaussianInput(units, units.as_teacher(len(v)))
            return OneLayerObjective(units, Squared(), quadrature, self.activation, len(v)), parameters
        kind = GaussianReluObjective if self.activation.slopes else VectorGaussianObjective
        return kind(shape, self.activation, self.bias, len(v)), parameters

    def objective(self, shape: Shape) -> tuple[Objective, Parameters]:
        """The objective of a student of this shape, and its parameters."""
        objective, parameters = self._without_decay(shape)
        if self.weight_decay:
            return Decayed(objective), (*parameters, self.weight_decay)
        return objective, parameters
