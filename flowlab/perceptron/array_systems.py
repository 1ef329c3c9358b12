"""The courses of a large perceptron. They keep to the weights, and leave the matrices to LAPACK."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.codegen.functions import Function
from flowlab.flows.flow import Plain
from flowlab.flows.spectral import Spectral
from flowlab.flows.state import Layout
from flowlab.perceptron.array_fields import NaturalField, PlainField
from flowlab.perceptron.erf.objective import ErfLandscape
from flowlab.perceptron.spectral_fields import SpectralFunction
from flowlab.solver.system import Entry, Tolerance
from flowlab.systems.smooth import SmoothCourse
from flowlab.systems.switching import SwitchingCourse
from flowlab_charts import Chart


class LargeCourse(SmoothCourse):
    def bare_field(self, chart: Chart, y: np.ndarray) -> Function:
        flow = self.problem.flow
        assert isinstance(self.landscape, ErfLandscape)
        kind = PlainField if isinstance(flow, Plain) else NaturalField
        return kind(self.landscape, [*self.model._parameters, *flow._parameters])

    def enter(self, chart: Chart, y: np.ndarray, mode: tuple[int, ...], tolerance: Tolerance) -> Entry:
        field, layout = self.bare_field(chart, y), Layout(self.landscape, chart)
        is_plain = isinstance(field, PlainField)
        return self.entry(layout, mode, y, None, field, self.sizes(chart), [], trusted=is_plain)


class LargeSwitchingCourse(SwitchingCourse):
    floats_only = True

    def function(self, name: str, layout: Layout, rule: Spectral, origin: Any, *own: Any) -> Function:
        return SpectralFunction(name, layout, rule, self.model._parameters, own)
