"""A network of one hidden layer on a scalar input, with the squared loss, as a `UnitSum`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from flowlab.models.averages import Average, Sample
from flowlab.models.blocks import blocks_at, free_places, typical_weights, value_of
from flowlab.models.data.samples import Data
from flowlab.models.sampled import SampledObjective
from flowlab.models.unit_sums import Neuron, Tangents, Unit, UnitSum
from flowlab.networks.activations import ERF, Activation
from flowlab.numbers.types import Number, NumberArray, SymbolArray
from flowlab.tracing.scalar import if_less
from flowlab.tracing.solves import Rows
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart
from flowlab_charts.units import HiddenUnits

# The series of any built-in activation converges within this distance of the real axis.
_WIDEST_STRIP = 2.5


def largest_input(data: Data | None) -> float:
    """The largest size of the first input.

    A Gaussian input has none, so this is the value that gives the first terms of a series their sizes.
    """
    return 4.0 if data is None else float(abs(data.inputs[0].floats).max()) or 1.0


@dataclass(frozen=True)
class Neurons(UnitSum):
    """The sum Σ vᵢ φ(wᵢx), under the squared loss.

    The parameters of `average` begin at index `first` of the model's. A teacher's are its w and then its v.
    """

    activation: Activation
    average: Average
    teachers: int = 0
    first: int = 0

    def teacher(self, p: Sequence[Number] | NumberArray) -> list[tuple[Number, Number]]:
        weights = p[self.first :]
        return [(weights[k], weights[self.teachers + k]) for k in range(self.teachers)]

    def length(self, w: Number, largest_input: Number) -> Number:
        """About the radius of convergence of a unit's Taylor series in w.

        The singularities of a built-in activation lie on the imaginary axis, and so at least |w| away.
        """
        near = min(self.activation.strip, _WIDEST_STRIP) / largest_input + 0 * w
        half = if_less(w, 0, -w, w) / 2
        return near if self.activation.user_function else if_less(near, half, half, near)

    def room(self, m: Number, D: Number, largest_input: Number) -> Number:
        """Positive where a pair with the complex weights m ± √D has averages that can be computed.

        On a Gaussian input erf may outgrow the density. Another activation's poles may reach the inputs.
        """
        if self.activation == ERF:
            return m * m + D + mpq(1, 4) if self.teachers else 1 + 0 * D
        return 9 * m * m + D + (0 if self.teachers else (self.length(0 * m, largest_input) * mpq(9, 10)) ** 2)

    def _sample(self, w: SymbolArray, p: SymbolArray) -> tuple[Sample, Neuron]:
        sample = self.average.sample(np.concatenate([w, w, w[:1]]), p[self.first :])
        return sample, Neuron((self.activation.program(0), self.activation.program(1)), sample.inputs[0])

    def normal_equations(
        self,
        w: SymbolArray,
        p: SymbolArray,
        tangents: Callable[[Unit], Tangents],
        others: list[tuple[Symbol, Symbol]],
    ) -> tuple[SymbolArray, SymbolArray]:
        sample, unit = self._sample(w, p)
        basis, _, near = tangents(unit)
        target = (
            near + sum(v * unit.series(w, 1)[0] for w, v in others) if self.teachers else sample.targets[0]
        )
        rows = Rows(sample.points, np.array([sample.weight]), basis[None], np.array([target]))
        return rows.normal_matrix(), rows.residual(0 * basis, 1)

    def loss_in(self, chart: AtlasChart, y: SymbolArray, p: SymbolArray) -> Symbol:
        blocks = blocks_at(self.units, chart, y)
        sample, unit = self._sample(typical_weights(self.units, blocks), p)
        f = sum(value_of(block, unit) for block in blocks.values()) + sum(y[free_places(self.units)])
        return sample.points.total(sample.weight * (f - sample.targets[0]) ** 2) / 2


@dataclass(frozen=True)
class OneLayerObjective(SampledObjective):
    """The objective of a network with one hidden layer and the squared loss.

    `teachers` counts the teacher's units, and is 0 for data.
    """

    activation: Activation
    teachers: int = 0

    def as_unit_sum(self, units: HiddenUnits) -> UnitSum | None:
        return Neurons(units, self.activation, self.average, self.teachers) if self.activation.strip else None
