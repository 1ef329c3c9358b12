"""The courses of a large perceptron. They keep to the weights, and leave the matrices to LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.codegen.functions import Function
from flowlab.flows.flow import Plain
from flowlab.flows.spectral import Spectral
from flowlab.flows.state import Layout
from flowlab.perceptron.array_fields import NaturalField, PlainField
from flowlab.perceptron.erf.objective import ErfObjective
from flowlab.perceptron.spectral_fields import SpectralFunction
from flowlab.solver.system import Entry, Tolerance
from flowlab.systems.smooth import SmoothSystem
from flowlab.systems.switching import SwitchingSystem
from flowlab_charts import Chart


class ArraySystem(SmoothSystem):
    def bare_field(self, chart: Chart, y: np.ndarray) -> Function:
        flow = self.problem.flow
        assert isinstance(self.objective, ErfObjective)
        kind = PlainField if isinstance(flow, Plain) else NaturalField
        return kind(self.objective, [*self.model._parameters, *flow._parameters])

    def enter(self, chart: Chart, y: np.ndarray, discrete: tuple[int, ...], tolerance: Tolerance) -> Entry:
        field, layout = self.bare_field(chart, y), Layout(self.objective, chart)
        is_plain = isinstance(field, PlainField)
        return self.entry(
            layout, discrete, y, None, field, self.sizes(chart), [], is_well_conditioned=is_plain
        )


class ArraySwitchingSystem(SwitchingSystem):
    floats_only = True

    def function(self, name: str, layout: Layout, rule: Spectral, origin: Any, *own: Any) -> Function:
        return SpectralFunction(name, layout, rule, self.model._parameters, own)
