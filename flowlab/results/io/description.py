"""A whole problem as JSON. With the `programs` of the user's functions, it is enough to run it again."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.codegen.placeholders import Placeholder, name_of
from flowlab.flows.events import CountedEvent, Event, LossBelow, UserEvent, loss_below
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.numbers.json_values import Json, describe_numbers, restore_numbers, typed
from flowlab.results.io import parts
from flowlab.results.io.stored_program import StoredProgram
from flowlab.results.io.user_parts import UserParts

_ACCURACY = "digits", "rtol", "atol", "dense", "floor", "max_steps"


def describe(problem: Problem, own: UserParts | None = None) -> Json:
    """The user's own parts are put into `own`."""
    own = own or UserParts()
    if isinstance(problem, OdeProblem):
        own.f, own.args = problem.f.function, problem.f.args
        described = {
            "type": "ode",
            "f": name_of(own.f),
            "args": len(own.args or ()),
            **{name: describe_numbers(getattr(problem, name)) for name in ("t_span", "y0", "t_eval")},
        }
    else:
        described = {
            "type": "flow",
            "model": parts.describe_model(problem.definition.model, own),
            "flow": parts.describe_flow(problem.flow, own),
            "start": parts.describe_location(problem.start, own),
            "t_end": describe_numbers([problem.t_end])[0],
            "chart": problem.chart and parts.describe_chart(problem.chart, own),
            "through": problem.through,
        }
    events = [_describe_event(event, index, own) for index, event in enumerate(problem.events)]
    accuracy = {name: getattr(problem.accuracy, name) for name in _ACCURACY}
    listed = {name: list(value) if isinstance(value, tuple) else value for name, value in accuracy.items()}
    # Keys that came after the format's first release are written only when they are set.
    optional = {"max_step": problem.accuracy.max_step, "breaks": describe_numbers(problem.accuracy.breaks)}
    listed |= {name: value for name, value in optional.items() if value}
    return {**described, "events": events, "accuracy": listed}


def restore(described: Json, own: UserParts | None = None) -> Problem:
    """A user's part that is not in `own` gets a placeholder."""
    own = own or UserParts()
    listed = typed(described["events"], list)
    events: Any = tuple(_restore_event(event, index, own) for index, event in enumerate(listed))
    accuracy = {name: described["accuracy"][name] for name in _ACCURACY}
    if described["type"] == "ode":
        accuracy["max_step"] = described["accuracy"].get("max_step")
        accuracy["breaks"] = restore_numbers(described["accuracy"].get("breaks", []))
        (first, last), y0 = restore_numbers(described["t_span"], 2), restore_numbers(described["y0"])
        times = None if described["t_eval"] is None else restore_numbers(described["t_eval"])
        if not 0 <= typed(described["args"], int) < 10**6 or not y0:
            raise ValueError("the equation has no state, or an absurd number of arguments")
        f = own.f or own.placeholder("f", described["f"])
        args = (
            _stored_arguments([f, *(event.g for event in events)], described["args"])
            if own.args is None
            else own.args
        )
        return OdeProblem.of(
            f,
            (first, last),
            y0,
            args=args,
            t_eval=times,
            events=events,
            accuracy=Accuracy.read(len(y0), **accuracy),
        )
    if described["type"] != "flow":
        raise ValueError(f"the problem's type is {described['type']!r:.40}; expected 'flow' or 'ode'")
    model = parts.restore_model(described["model"], own)
    start = parts.restore_location(described["start"], model, own)
    return FlowProblem.of(
        parts.restore_flow(described["flow"], own),
        start,
        restore_numbers([described["t_end"]])[0],
        chart=None if described["chart"] is None else parts.restore_chart(described["chart"], own),
        through=typed(described["through"], bool),
        events=events,
        accuracy=Accuracy.read(len(start), **accuracy),
    )


def _stored_arguments(functions: list[Any], count: int) -> tuple[Any, ...]:
    """The numbers in `args`, if all the functions are programs that have them as parameters."""
    programs = [getattr(function, "program", None) for function in functions]
    if not (count and all(isinstance(x, StoredProgram) and x.arguments for x in programs)):
        return (Placeholder("args"),) * count
    numbers = programs[0].parameters[: programs[0].arguments]  # type: ignore[union-attr]
    return tuple(tuple(part) for part in np.array_split(np.array(numbers, dtype=object), count))


def _describe_event(event: UserEvent | LossBelow, index: int, own: UserParts) -> Json:
    if isinstance(event, LossBelow):
        value = describe_numbers([event.value])[0]
        return {"type": "loss_below", "value": value, "of": event.of, "stop": event.stop}
    own.events[index] = event.g.function
    chart = parts.describe_chart(event.chart, own)
    return {
        "type": "user",
        "name": name_of(event.g.function),
        "chart": chart,
        "direction": event.direction,
        "stop": event.stop,
        **({"count": event.count} if event.count else {}),
    }


def _restore_event(described: Json, index: int, own: UserParts) -> Event | LossBelow:
    if described["type"] == "loss_below":
        return loss_below(described["value"], described["of"], described["stop"])
    g = own.events.get(index) or own.placeholder(f"event {index}", described["name"])
    if "count" in described:
        return CountedEvent(g, direction=described["direction"], stop=False, count=described["count"])
    return Event(g, parts.restore_choice(described["chart"], own), described["direction"], described["stop"])
