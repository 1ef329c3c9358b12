"""What all the starts of a sweep share."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from gmpy2 import mpq

from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.ivp.calls import flow_problem
from flowlab.models.model import Model
from flowlab.models.points import Point
from flowlab.problems.problem import FlowProblem
from flowlab_charts import Chart


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A problem whose start is only a stand-in, in the chart of the real ones."""

    template: FlowProblem
    # For a sweep from a file, the names of the charts that it holds.
    kept: tuple[str, ...] | None = None

    @staticmethod
    def read(model: Model, flow: Any, given_in: Chart, t_end: Any, chart: Any, *options: Any) -> Plan:
        """A fault in anything but a start is the whole sweep's, and is raised here."""
        stand_in = Point(model, given_in, [mpq(k + 2, 7) for k in range(len(given_in.coordinates))])
        template = flow_problem(model, flow, stand_in, t_end, "auto", *options)
        template.chart_named(template.flow.defined_in)
        is_auto = isinstance(chart, str) and chart.strip().lower() == "auto"
        return Plan(dataclasses.replace(template, chart=None if is_auto else model._chart(chart, given_in)))

    def problem(self, start: Point) -> FlowProblem:
        chart = self.template.chart
        with precision(MASTER_BITS):
            branch = None if chart is None else start._entered(chart)[0]
        problem = dataclasses.replace(self.template, start=start, chart=branch)
        problem.check()
        return problem

    @functools.cached_property
    def charts(self) -> dict[str, Chart]:
        """Those in which the final points are kept."""
        template = self.template
        own = [chart for chart in (template.flow.defined_in, template.chart) if isinstance(chart, Chart)]
        charts = template.model._charts(template.start._chart) | {chart.name.lower(): chart for chart in own}
        return charts if self.kept is None else {name: charts[name] for name in self.kept}
