"""The hybrid systems of a large perceptron. They keep to the weights, and leave the matrices to LAPACK."""

from collections.abc import Sequence

from flowlab.codegen.functions import Function
from flowlab.flows.flow import PLAIN
from flowlab.flows.spectral import Spectral
from flowlab.flows.systems.flow import Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.flows.systems.switching import SwitchingSystem
from flowlab.models.state import StateLayout
from flowlab.networks.perceptron.array_fields import NaturalField, PlainField
from flowlab.networks.perceptron.erf.objective import ErfObjective
from flowlab.networks.perceptron.spectral_fields import SpectralFunction
from flowlab.numbers.types import ExactArray, Number
from flowlab.solver.system import Mode, Tolerance
from flowlab_charts.chart import AtlasChart


class ArraySystem(SmoothSystem):
    """The plain or natural flow, computed on arrays."""

    def bare_field(self, chart: AtlasChart, y: ExactArray | None) -> Function:
        assert isinstance(self.objective, ErfObjective)
        kind = PlainField if self.structure.rule == PLAIN else NaturalField
        return kind(self.objective, [*self.definition.parameters, *self.parameters.options])

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        field, is_plain = self.bare_field(frame.chart, None), self.structure.rule == PLAIN
        return self.assemble(frame, None, field, self.sizes(frame.chart), is_well_conditioned=is_plain)


class ArraySwitchingSystem(SwitchingSystem):
    """The `pinv` or `absh` flow, computed on arrays in float64."""

    floats_only = True

    def function(
        self,
        name: str,
        layout: StateLayout,
        form: Spectral,
        origin: ExactArray | None,
        extra: Sequence[Number],
    ) -> Function:
        return SpectralFunction(name, layout, form, self.definition.parameters, extra)
