"""Giving a loaded problem the user's functions in the place of those in its file."""

from __future__ import annotations

from typing import Any

from flowlab.base.errors import InputError
from flowlab.codegen.placeholders import Placeholder
from flowlab.flows.events import Event, as_events
from flowlab.flows.flow import Flow
from flowlab.flows.problems.problem import Problem
from flowlab.flows.problems.user_code import require_present
from flowlab.models.model import Model
from flowlab.models.user_chart import UserChart
from flowlab.numbers.checks import as_arguments
from flowlab.results.io.description import describe, restore
from flowlab.results.io.programs import changed_role, describe_programs
from flowlab.results.io.user_parts import UserParts
from flowlab_charts.chart import Chart


def rebound(problem: Problem, **given: Any) -> Problem:
    """The problem with `f`, `args`, `model`, `flow`, `chart` or `events`, as the first call had them."""
    given = {keyword: value for keyword, value in given.items() if value is not None}
    if not given:
        return problem
    own = UserParts()
    described = describe(problem, own)
    before = describe_programs(problem, own)
    places: dict[str, Any] = {"f": own.f, "args": own.args, "model": own.model, "flow": own.flow}
    places |= {"chart": own.charts, "events": own.events}
    for keyword in given:
        if not places.get(keyword):
            wanted = ", ".join(f"{name}=" for name, place in places.items() if place) or "none"
            raise InputError(f"this run takes no {keyword}=; expected, of your own functions, {wanted}")

    if not callable(f := given.get("f", print)):
        raise InputError(f"f is {f!r}; expected a function f(t, y)")
    for keyword, kind in (("model", Model), ("flow", Flow)):
        if keyword in given and not (
            isinstance(part := given[keyword], kind) and _is_like(part, places[keyword])
        ):
            raise InputError(f"{keyword} is {part!r}; expected your {places[keyword]}")
    own.f, own.model, own.flow = (given.get(keyword, places[keyword]) for keyword in ("f", "model", "flow"))
    if "args" in given:
        own.args = as_arguments(given["args"])
        if len(own.args) != described["args"]:
            raise InputError(f"args has length {len(own.args)}; expected {described['args']}")
    elif described.get("args") and isinstance(places["f"], Placeholder):
        # Of `args` a file has only the numbers, which suit only its own programs.
        own.args = (Placeholder("args"),) * described["args"]
    events = _supply_events(own, given["events"]) if "events" in given else []
    # A flow or an event brings its own chart.
    for chart in [own.flow and own.flow.defined_in, *(event.chart for event in events)]:
        _supply_chart(own, chart)
    charts = given.get("chart", ())
    for chart in charts if isinstance(charts, list | tuple) else [charts]:
        if not _supply_chart(own, chart):
            raise InputError(f"chart is {chart!r}; expected {' or '.join(map(repr, own.charts.values()))}")
    found = restore(described, own)
    require_present(found)
    if any(isinstance(function.function, Placeholder) for _, function in problem.user_functions):
        after = describe_programs(found, own)
        if role := changed_role(before, {role: after.get(role, {}) for role in before}):
            raise InputError(
                f"{role}, or a number that it uses, is not the same as in the file; expected the run's own"
            )
    return found


def _is_like(given: Any, stand_in: Any) -> bool:
    if isinstance(given, Flow):
        names = [getattr(flow.defined_in, "name", flow.defined_in) for flow in (given, stand_in)]
        return given.name == stand_in.name and names[0] == names[1]
    return (given.name, *(given.coordinates or ())) == (stand_in.name, *(stand_in.coordinates or ()))


def _supply_events(own: UserParts, given: Any) -> list[Event]:
    """Only the functions are taken. What else the events were is in the file."""
    events = [event for event in as_events(given) if isinstance(event, Event)]
    if len(events) != len(own.events):
        raise InputError(f"events has {len(events)} functions; expected {len(own.events)}")
    own.events = {index: event.g for index, event in zip(own.events, events, strict=True)}
    return events


def _supply_chart(own: UserParts, chart: Any) -> bool:
    if not isinstance(chart, Chart) or chart in own.charts.values():
        return isinstance(chart, Chart)
    for number, known in own.charts.items():
        if UserChart(known).stands_for(chart):
            own.charts[number] = chart
            return True
    return False
