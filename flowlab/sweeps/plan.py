"""What all the starts of a sweep share."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from gmpy2 import mpq

from flowlab.arithmetic.exact import Real
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.flows.flow import Flow
from flowlab.geometry.user_chart import in_atlas
from flowlab.ivp.calls import flow_problem, is_auto
from flowlab.models.model import definition_of
from flowlab.models.points import Location, Point, Points, location_of
from flowlab.problems.accuracy import Accuracy
from flowlab.problems.formulation import FlowFormulation, formulate, formulate_flow
from flowlab.problems.problem import FlowProblem
from flowlab_charts.chart import AtlasChart, Chart


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A problem whose start is only a placeholder, in the chart of the real ones."""

    template: FlowProblem
    # For a sweep from a file, the names of the charts that it holds.
    kept: tuple[str, ...] | None = None

    @staticmethod
    def read(
        flow: str | Flow, starts: Points, t_end: Real, accuracy: Accuracy, chart: str | Chart, **options: Any
    ) -> Plan:
        """A fault in anything but a start is the whole sweep's, and is raised here."""
        definition, given_in = definition_of(starts.model), in_atlas(starts.given_in)
        placeholder = Location(
            definition, given_in, [mpq(k + 2, 7) for k in range(len(given_in.coordinates))]
        )
        template = flow_problem(flow, placeholder, t_end, accuracy, **options)
        formulate(template).check()
        template.chart_named(template.defined_in)
        named = None if is_auto(chart) else template.held(definition.chart(chart, given_in))
        return Plan(dataclasses.replace(template, chart=named))

    @property
    def formulation(self) -> FlowFormulation:
        return formulate_flow(self.template.definition, self.template)

    def problem(self, point: Point) -> FlowProblem:
        template, given = self.template, location_of(point)
        start = Location(template.definition, template.start.chart, given.coordinates, given.rounded_floats)
        with precision(MASTER_BITS):
            return dataclasses.replace(
                template, start=start, chart=template.chart and start.enter(template.chart)[0]
            )

    @functools.cached_property
    def charts(self) -> dict[str, AtlasChart]:
        """Those in which the final points are kept."""
        template = self.template
        own = [chart for chart in (template.defined_in, template.chart) if isinstance(chart, AtlasChart)]
        charts = template.definition.charts(template.start.chart) | {
            chart.name.lower(): chart for chart in own
        }
        return charts if self.kept is None else {name: charts[name] for name in self.kept}
