"""Giving a loaded problem the user's functions in the place of those in its file."""

from __future__ import annotations

from typing import Any

from flowlab.base.errors import InputError
from flowlab.codegen.placeholders import Placeholder
from flowlab.flows.events import Event, Events, as_events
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
    """The problem with the user's `f`, `args`, `model`, `flow`, `chart` or `events` put back into it.

    They must be as the first call had them. For a loaded problem, that is checked against its programs.
    """
    given = {keyword: value for keyword, value in given.items() if value is not None}
    if not given:
        return problem
    user_parts = UserParts()
    described = describe(problem, user_parts)
    before = describe_programs(problem, user_parts)
    places = {keyword: getattr(user_parts, keyword) for keyword in ("f", "args", "model", "flow")}
    places |= {"chart": user_parts.charts, "events": user_parts.events}
    for keyword in given:
        if not places.get(keyword):
            wanted = ", ".join(f"{name}=" for name, place in places.items() if place) or "none"
            raise InputError(f"this run takes no {keyword}=; expected, of your own functions, {wanted}")

    if "f" in given and not callable(given["f"]):
        raise InputError(f"f is {given['f']!r}; expected a function f(t, y)")
    for keyword, kind in (("model", Model), ("flow", Flow)):
        part = given.get(keyword)
        if part is not None and not (isinstance(part, kind) and _is_like(part, places[keyword])):
            raise InputError(f"{keyword} is {part!r}; expected your {places[keyword]}")
    user_parts.f = given.get("f", user_parts.f)
    user_parts.model = given.get("model", user_parts.model)
    user_parts.flow = given.get("flow", user_parts.flow)
    if "args" in given:
        user_parts.args = as_arguments(given["args"])
        if len(user_parts.args) != described["args"]:
            raise InputError(f"args has length {len(user_parts.args)}; expected {described['args']}")
    elif described.get("args") and isinstance(places["f"], Placeholder):
        # Of `args` a file has only the numbers, which suit only its own programs.
        user_parts.args = (Placeholder("args"),) * described["args"]
    events = _supply_events(user_parts, given["events"]) if "events" in given else []
    # A flow or an event brings its own chart.
    for chart in [user_parts.flow and user_parts.flow.defined_in, *(event.chart for event in events)]:
        _supply_chart(user_parts, chart)
    charts = given.get("chart", ())
    for chart in charts if isinstance(charts, list | tuple) else [charts]:
        if not _supply_chart(user_parts, chart):
            raise InputError(
                f"chart is {chart!r}; expected {' or '.join(map(repr, user_parts.charts.values()))}"
            )
    found = restore(described, user_parts)
    require_present(found)
    if any(isinstance(function.function, Placeholder) for _, function in problem.user_functions):
        after = describe_programs(found, user_parts)
        if role := changed_role(before, {role: after.get(role, {}) for role in before}):
            raise InputError(
                f"{role}, or a number that it uses, is not the same as in the file; expected the run's own"
            )
    return found


def _is_like(given: Model | Flow, stand_in: Model | Flow) -> bool:
    """Whether a model or a flow has the names of the one that stands for it in a loaded run."""
    if isinstance(given, Flow):
        assert isinstance(stand_in, Flow)
        names = [getattr(flow.defined_in, "name", flow.defined_in) for flow in (given, stand_in)]
        return given.name == stand_in.name and names[0] == names[1]
    assert isinstance(stand_in, Model)
    return (given.name, *(given.coordinates or ())) == (stand_in.name, *(stand_in.coordinates or ()))


def _supply_events(user_parts: UserParts, given: Events) -> list[Event]:
    """Put the events' functions into `user_parts`, and return the events. Their options are in the file."""
    events = [event for event in as_events(given) if isinstance(event, Event)]
    if len(events) != len(user_parts.events):
        raise InputError(f"events has {len(events)} functions; expected {len(user_parts.events)}")
    user_parts.events = {index: event.g for index, event in zip(user_parts.events, events, strict=True)}
    return events


def _supply_chart(user_parts: UserParts, chart: object) -> bool:
    """Put a user's chart in the place of its stand-in. Returns whether it is one of the run's charts."""
    if not isinstance(chart, Chart):
        return False
    if chart in user_parts.charts.values():
        return True
    for number, known in user_parts.charts.items():
        if UserChart(known).stands_for(chart):
            user_parts.charts[number] = chart
            return True
    return False
