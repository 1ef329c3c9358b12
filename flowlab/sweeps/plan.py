"""What all the runs of a sweep share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from gmpy2 import mpq

from flowlab.codegen import arguments
from flowlab.flows.flow import Flow
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.problems.formulation import formulate
from flowlab.flows.problems.parameters import parameters_of, with_parameters
from flowlab.flows.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.flows.problems.user_code import require_present
from flowlab.ivp.calls import flow_problem, is_auto
from flowlab.models.model import definition_of
from flowlab.models.points import Location, Points
from flowlab.models.user_chart import in_atlas
from flowlab.numbers.checks import exact, exact_vector
from flowlab.numbers.exact import Real
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.results.labelled import state_names
from flowlab.sweeps.grids import Grid
from flowlab_charts.chart import AtlasChart, Chart, Weights


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """A problem whose start is only a placeholder, in the chart of the real ones."""

    template: Problem
    # For a sweep from a file, the names of the charts that it holds.
    kept: tuple[str, ...] | None = None
    # The parameters that vary, each as a name and a place among the numbers of that name.
    varied: tuple[tuple[str, int], ...] = ()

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
        template.chart_named(template.defined_in)
        named = None if is_auto(chart) else template.held(definition.chart(chart, given_in))
        formulate(template).check()
        return Plan(dataclasses.replace(template, chart=named))

    @property
    def flow_problem(self) -> FlowProblem:
        if not isinstance(self.template, FlowProblem):
            raise AttributeError("this sweep came from fl.solve_many, so it has no model, flow or loss")
        return self.template

    @property
    def start_chart(self) -> AtlasChart:
        template = self.template
        return (
            template.start.chart
            if isinstance(template, FlowProblem)
            else Weights((*state_names(template.size),))
        )

    @property
    def names(self) -> list[str]:
        """Those of a grid's columns."""
        numbered = [f"{name}_{k}" if name in ("teacher", "args") else name for name, k in self.varied]
        return [*map(str, self.start_chart.coordinates), *numbered]

    def at(self, values: Sequence[Any]) -> FlowProblem:
        """The template with these values of the varied parameters."""
        problem: Any = self.template
        for name in dict.fromkeys(name for name, _ in self.varied):
            own = [exact(x, name) for x, (other, _) in zip(values, self.varied, strict=True) if other == name]
            problem = with_parameters(problem, name, own)
        return problem

    def problem(self, row: Sequence[Any]) -> Problem:
        """For a row of a grid."""
        coordinates, values = row[: self.template.size], row[self.template.size :]
        if isinstance(self.template, OdeProblem):
            return self._equation(self.template, exact_vector(coordinates, "y0"), values)
        template = self.at(values)
        start = template.definition.location(template.start.chart, coordinates)
        with precision(MASTER_BITS):
            return dataclasses.replace(
                template, start=start, chart=template.chart and start.enter(template.chart)[0]
            )

    def _equation(self, template: OdeProblem, y0: tuple[mpq, ...], values: Sequence[Any]) -> OdeProblem:
        require_present(template)
        numbers = arguments.numbers(template.f.args or ())
        for (_, k), x in zip(self.varied, values, strict=True):
            exact(x, "args")
            numbers[k] = x
        args = arguments.with_numbers(template.f.args or (), numbers)
        f = dataclasses.replace(template.f, args=args, start=(template.t_span[0], *y0))
        events = (
            dataclasses.replace(event, g=dataclasses.replace(event.g, args=args)) for event in template.events
        )
        return dataclasses.replace(template, f=f, y0=y0, events=(*events,))

    def needs_plateau(self, grid: Grid) -> bool:
        levels = [getattr(event, "of", None) for event in self.template.events]
        return "plateau" in levels or any(column is None for column in grid.columns)

    @property
    def parameters(self) -> dict[str, Sequence[mpq]]:
        """The template's values under each name of which some vary."""
        return {
            name: values for name, values in parameters_of(self.template).items() if name in dict(self.varied)
        }

    @functools.cached_property
    def charts(self) -> dict[str, AtlasChart]:
        """Those in which the final points are kept."""
        if not isinstance(template := self.template, FlowProblem):
            return {"y": self.start_chart}
        own = [chart for chart in (template.defined_in, template.chart) if isinstance(chart, AtlasChart)]
        charts = template.definition.charts(template.start.chart) | {
            chart.name.lower(): chart for chart in own
        }
        return charts if self.kept is None else {name: charts[name] for name in self.kept}
