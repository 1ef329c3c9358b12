"""Everything that determines a run, checked and held exactly: enough to make it again.

A problem holds the traces of the user's functions, so it does not change with what they refer to.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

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
        # A user's chart is traced once, however often it is named.
        charts, size = {start.chart: start.chart}, len(start)

        def held(given: Any) -> Any:
            return charts.setdefault(own := in_atlas(given), own) if isinstance(given, Chart) else given

        own = tuple(
            UserEvent.of(e, k, size, held(e.chart)) if isinstance(e, Event) else e
            for k, e in enumerate(events)
        )
        return FlowProblem(
            flow,
            rule_of(flow, size),
            held(flow.defined_in),
            start,
            t_end,
            held(chart),
            through,
            own,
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
        """Those that it holds as objects, and not just by name."""
        given = self.chart, self.defined_in, self.start.chart, *[event.chart for event in self.user_events]
        return [chart for chart in given if chart is not None and not isinstance(chart, str)]

    @property
    def named_charts(self) -> dict[str, AtlasChart]:
        own = {chart.name.lower(): chart for chart in reversed(self.given_charts)}
        return self.definition.charts(self.start.chart) | own

    def chart_named(self, chart: str | Chart) -> AtlasChart:
        for own in (self.chart, self.defined_in):
            if isinstance(own, AtlasChart) and isinstance(chart, str) and own.name.lower() == chart.lower():
                return own
        return self.held(self.definition.chart(chart, self.start.chart))

    def held(self, chart: AtlasChart) -> AtlasChart:
        """The problem's own trace of a user's chart, if it has one."""
        return next((own for own in self.given_charts if own == chart), chart) if chart.is_user else chart

    @functools.cached_property
    def user_functions(self) -> UserFunctions:
        found: UserFunctions = []
        for event in self.events:
            found += [("events", event.g)] if isinstance(event, UserEvent) else []
        found += zip(repeat("model"), self.definition.objective.functions(self.size))
        found += zip(repeat("flow"), self.rule.user_functions)
        for chart in dict.fromkeys(atlas.user_charts(*self.given_charts)):
            found += zip(repeat("chart"), chart.functions.values())
        return found

    @property
    def rounded_floats(self) -> tuple[float, ...]:
        return *self.definition.rounded_floats, *self.start.rounded_floats, *rounded_floats_of(self.flow)


@dataclass(frozen=True, eq=False)
class OdeProblem:
    f: UserFunction
    t_span: tuple[mpq, mpq]
    y0: tuple[mpq, ...]
    t_eval: Sequence[mpq] | None
    events: tuple[UserEvent, ...]
    accuracy: Accuracy
    given_charts = rounded_floats = ()

    @staticmethod
    def of(
        f: Callable[..., Any],
        t_span: tuple[mpq, mpq],
        y0: tuple[mpq, ...],
        *,
        args: tuple[Any, ...] = (),
        t_eval: Sequence[mpq] | None = None,
        events: Sequence[Event] = (),
        accuracy: Accuracy,
    ) -> OdeProblem:
        own = tuple([UserEvent.of(event, k, len(y0), "weights", args) for k, event in enumerate(events)])
        field = UserFunction(f, "f", len(y0), (len(y0),), args, (t_span[0], *y0))
        return OdeProblem(field, t_span, y0, t_eval, own, accuracy)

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
