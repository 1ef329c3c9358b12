"""What all the runs of a sweep share."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from gmpy2 import mpq

from flowlab.codegen import arguments
from flowlab.flows.events import Events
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
    """The problem of a sweep. The start of `template` is a placeholder, in the chart of the real starts."""

    template: Problem
    # For a sweep from a file, the names of the charts that it holds.
    kept: tuple[str, ...] | None = None
    # The parameters that vary, each as a name and a place among the numbers of that name.
    varied: tuple[tuple[str, int], ...] = ()

    @staticmethod
    def read(
        flow: str | Flow,
        starts: Points,
        t_end: Real,
        accuracy: Accuracy,
        chart: str | Chart,
        *,
        through: bool,
        events: Events,
    ) -> Plan:
        """The plan of a call of `sweep`. A fault in anything but a start is raised here."""
        definition, given_in = definition_of(starts.model), in_atlas(starts.given_in)
        placeholder = Location(
            definition, given_in, [mpq(k + 2, 7) for k in range(len(given_in.coordinates))]
        )
        template = flow_problem(flow, placeholder, t_end, accuracy, through=through, events=events)
        template.chart_named(template.defined_in)
        named = None if is_auto(chart) else template.held(definition.chart(chart, given_in))
        formulate(template).check()
        return Plan(dataclasses.replace(template, chart=named))

    @property
    def flow_problem(self) -> FlowProblem:
        """The template of a flow. For an equation it raises an `AttributeError`, which suits `hasattr`."""
        if not isinstance(self.template, FlowProblem):
            raise AttributeError("this sweep came from fl.solve_many, so it has no model, flow or loss")
        return self.template

    @property
    def start_chart(self) -> AtlasChart:
        """The chart of the starts. An equation has one with the coordinates y0, y1, ..."""
        if isinstance(self.template, FlowProblem):
            return self.template.start.chart
        return Weights(tuple(state_names(self.template.size)))

    @property
    def names(self) -> list[str]:
        """The names of a grid's columns: the coordinates, and then the parameters that vary."""
        numbered = [f"{name}_{k}" if name in ("teacher", "args") else name for name, k in self.varied]
        return [*map(str, self.start_chart.coordinates), *numbered]

    def at(self, values: Sequence[object]) -> FlowProblem:
        """The template with these values of the varied parameters."""
        problem = self.template
        for name in dict.fromkeys(name for name, _ in self.varied):
            numbers = [
                exact(x, name) for x, (other, _) in zip(values, self.varied, strict=True) if other == name
            ]
            problem = with_parameters(problem, name, numbers)
        assert isinstance(problem, FlowProblem)
        return problem

    def problem(self, row: Sequence[Real | None]) -> Problem:
        """The problem of one row of a grid."""
        coordinates, values = row[: self.template.size], row[self.template.size :]
        if isinstance(self.template, OdeProblem):
            return self._equation(self.template, exact_vector(coordinates, "y0"), values)
        template = self.at(values)
        start = template.definition.location(template.start.chart, coordinates)
        with precision(MASTER_BITS):
            return dataclasses.replace(
                template, start=start, chart=template.chart and start.enter(template.chart)[0]
            )

    def _equation(self, template: OdeProblem, y0: tuple[mpq, ...], values: Sequence[object]) -> OdeProblem:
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
        """Whether a coordinate of the starts, or the level of an event, is taken from the plateau."""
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
        """The charts in which the last points are kept, by their names."""
        if not isinstance(template := self.template, FlowProblem):
            return {"y": self.start_chart}
        charts = dict(template.definition.charts(template.start.chart))
        for chart in (template.defined_in, template.chart):
            if isinstance(chart, AtlasChart):
                charts[chart.name.lower()] = chart
        return charts if self.kept is None else {name: charts[name] for name in self.kept}
