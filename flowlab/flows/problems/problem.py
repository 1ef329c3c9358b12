"""Everything that determines a run, checked and held exactly: enough to make it again.

A problem holds the traces of the user's functions, so it does not change with what they refer to.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

from gmpy2 import mpq

from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.events import Event, LossBelow, UserEvent
from flowlab.flows.flow import Flow, Rule, rounded_floats_of, rule_of
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.models import atlas
from flowlab.models.definition import Definition
from flowlab.models.points import Location
from flowlab.models.user_chart import in_atlas
from flowlab_charts.chart import AtlasChart, Chart

# The user's functions, each with the keyword by which `extend` and `refine` take it.
UserFunctions = list[tuple[str, UserFunction]]


@dataclass(frozen=True, eq=False)
class FlowProblem:
    """A flow from a start, with all the options of `integrate`."""

    flow: Flow
    rule: Rule
    defined_in: str | AtlasChart
    start: Location
    t_end: mpq
    # None lets the run choose.
    chart: AtlasChart | None
    through: bool
    events: tuple[UserEvent | LossBelow, ...]
    accuracy: Accuracy
    t_eval = None

    @staticmethod
    def of(
        flow: Flow,
        start: Location,
        t_end: mpq,
        *,
        chart: AtlasChart | None,
        through: bool,
        events: Sequence[Event | LossBelow],
        accuracy: Accuracy,
    ) -> FlowProblem:
        """The problem, with the user's functions and charts made ready for tracing."""
        # A user's chart is traced once, however often it is named.
        charts, size = {start.chart: start.chart}, len(start)

        def held(given: Chart) -> AtlasChart:
            traced = in_atlas(given)
            return charts.setdefault(traced, traced)

        def held_or_name(given: str | Chart) -> str | AtlasChart:
            return held(given) if isinstance(given, Chart) else given

        held_events = tuple(
            UserEvent.of(e, k, size, held_or_name(e.chart)) if isinstance(e, Event) else e
            for k, e in enumerate(events)
        )
        return FlowProblem(
            flow,
            rule_of(flow, size),
            held_or_name(flow.defined_in),
            start,
            t_end,
            None if chart is None else held(chart),
            through,
            held_events,
            accuracy,
        )

    @property
    def definition(self) -> Definition:
        return self.start.definition

    @property
    def t_span(self) -> tuple[mpq, mpq]:
        return mpq(0), self.t_end

    @property
    def size(self) -> int:
        return len(self.start)

    @property
    def user_events(self) -> list[UserEvent]:
        return [event for event in self.events if isinstance(event, UserEvent)]

    @property
    def given_charts(self) -> list[AtlasChart]:
        """The charts that the problem holds as objects, and not just by name."""
        given = self.chart, self.defined_in, self.start.chart, *[event.chart for event in self.user_events]
        return [chart for chart in given if chart is not None and not isinstance(chart, str)]

    @property
    def named_charts(self) -> dict[str, AtlasChart]:
        """The model's charts and the given ones, by their names in lower case."""
        given = {chart.name.lower(): chart for chart in reversed(self.given_charts)}
        return self.definition.charts(self.start.chart) | given

    def chart_named(self, chart: str | Chart) -> AtlasChart:
        """The chart for a user's name or `Chart`. The run's chart and the flow's take precedence."""
        for given in (self.chart, self.defined_in):
            if (
                isinstance(given, AtlasChart)
                and isinstance(chart, str)
                and given.name.lower() == chart.lower()
            ):
                return given
        return self.held(self.definition.chart(chart, self.start.chart))

    def held(self, chart: AtlasChart) -> AtlasChart:
        """The problem's trace of a user's chart if it has one, or else the chart itself."""
        return (
            next((given for given in self.given_charts if given == chart), chart) if chart.is_user else chart
        )

    @functools.cached_property
    def user_functions(self) -> UserFunctions:
        found: UserFunctions = [("events", event.g) for event in self.user_events]
        found += zip(repeat("model"), self.definition.objective.functions(self.size))
        found += zip(repeat("flow"), self.rule.user_functions)
        for chart in dict.fromkeys(atlas.user_charts(*self.given_charts)):
            found += zip(repeat("chart"), chart.functions.values())
        return found

    @property
    def rounded_floats(self) -> tuple[float, ...]:
        """The floats in the input that were probably rounded before flowlab got them."""
        return *self.definition.rounded_floats, *self.start.rounded_floats, *rounded_floats_of(self.flow)


@dataclass(frozen=True, eq=False)
class OdeProblem:
    """An equation y′ = f(t, y) from y0, with all the options of `solve`."""

    f: UserFunction
    t_span: tuple[mpq, mpq]
    y0: tuple[mpq, ...]
    t_eval: Sequence[mpq] | None
    events: tuple[UserEvent, ...]
    accuracy: Accuracy
    given_charts = rounded_floats = ()

    @staticmethod
    def of(
        f: Callable[..., object],
        t_span: tuple[mpq, mpq],
        y0: tuple[mpq, ...],
        *,
        args: tuple[object, ...] = (),
        t_eval: Sequence[mpq] | None = None,
        events: Sequence[Event] = (),
        accuracy: Accuracy,
    ) -> OdeProblem:
        """The problem, with the user's functions made ready for tracing."""
        held_events = tuple(
            [UserEvent.of(event, k, len(y0), "weights", args) for k, event in enumerate(events)]
        )
        field = UserFunction(f, "f", len(y0), (len(y0),), args, (t_span[0], *y0))
        return OdeProblem(field, t_span, y0, t_eval, held_events, accuracy)

    @property
    def size(self) -> int:
        return len(self.y0)

    @property
    def user_events(self) -> list[UserEvent]:
        return [*self.events]

    @property
    def user_functions(self) -> UserFunctions:
        return [("events", event.g) for event in self.events] + [("f", self.f)]


Problem = FlowProblem | OdeProblem
