"""A whole problem as JSON. With the `programs` of the user's functions, it is enough to run it again."""

from __future__ import annotations

import numpy as np
from gmpy2 import mpq

from flowlab.codegen.placeholders import Placeholder, name_of
from flowlab.flows.events import CountedEvent, Event, LossBelow, UserEvent, loss_below
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.problems.problem import FlowProblem, OdeProblem, Problem
from flowlab.numbers.json_values import Json, describe_numbers, restore_numbers, typed
from flowlab.results.io import parts
from flowlab.results.io.stored_program import StoredProgram
from flowlab.results.io.user_parts import UserParts

_ACCURACY = "digits", "rtol", "atol", "dense", "floor", "max_steps"


def describe(problem: Problem, user_parts: UserParts | None = None) -> Json:
    """The JSON of a problem. It only names the user's functions, and puts them into `user_parts`."""
    user_parts = user_parts or UserParts()
    if isinstance(problem, OdeProblem):
        user_parts.f, user_parts.args = problem.f.function, problem.f.args
        described = {
            "type": "ode",
            "f": name_of(user_parts.f),
            "args": len(user_parts.args or ()),
            **{name: describe_numbers(getattr(problem, name)) for name in ("t_span", "y0", "t_eval")},
        }
    else:
        described = {
            "type": "flow",
            "model": parts.describe_model(problem.definition.model, user_parts),
            "flow": parts.describe_flow(problem.flow, user_parts),
            "start": parts.describe_location(problem.start, user_parts),
            "t_end": describe_numbers([problem.t_end])[0],
            "chart": problem.chart and parts.describe_chart(problem.chart, user_parts),
            "through": problem.through,
        }
    events = [_describe_event(event, index, user_parts) for index, event in enumerate(problem.events)]
    accuracy = {name: getattr(problem.accuracy, name) for name in _ACCURACY}
    listed = {name: list(value) if isinstance(value, tuple) else value for name, value in accuracy.items()}
    # Keys that came after the format's first release are written only when they are set.
    optional = {"max_step": problem.accuracy.max_step, "breaks": describe_numbers(problem.accuracy.breaks)}
    listed |= {name: value for name, value in optional.items() if value}
    return {**described, "events": events, "accuracy": listed}


def restore(described: Json, user_parts: UserParts | None = None) -> Problem:
    """The problem that `describe` gave this JSON for. A function not in `user_parts` gets a placeholder."""
    user_parts = user_parts or UserParts()
    listed = typed(described["events"], list)
    events = tuple(_restore_event(event, index, user_parts) for index, event in enumerate(listed))
    accuracy = {name: described["accuracy"][name] for name in _ACCURACY}
    if described["type"] == "ode":
        accuracy["max_step"] = described["accuracy"].get("max_step")
        accuracy["breaks"] = restore_numbers(described["accuracy"].get("breaks", []))
        (first, last), y0 = restore_numbers(described["t_span"], 2), restore_numbers(described["y0"])
        times = None if described["t_eval"] is None else restore_numbers(described["t_eval"])
        if not 0 <= typed(described["args"], int) < 10**6 or not y0:
            raise ValueError("the equation has no state, or an absurd number of arguments")
        f = user_parts.f or user_parts.placeholder("f", described["f"])
        user_events = [event for event in events if isinstance(event, Event)]
        if len(user_events) < len(events):
            raise ValueError("an equation has an event of the loss")
        args = user_parts.args
        if args is None:
            args = _stored_arguments([f, *(event.g for event in user_events)], described["args"])
        return OdeProblem.of(
            f,
            (first, last),
            y0,
            args=args,
            t_eval=times,
            events=user_events,
            accuracy=Accuracy.read(len(y0), **accuracy),
        )
    if described["type"] != "flow":
        raise ValueError(f"the problem's type is {described['type']!r:.40}; expected 'flow' or 'ode'")
    model = parts.restore_model(described["model"], user_parts)
    start = parts.restore_location(described["start"], model, user_parts)
    return FlowProblem.of(
        parts.restore_flow(described["flow"], user_parts),
        start,
        restore_numbers([described["t_end"]])[0],
        chart=None if described["chart"] is None else parts.restore_chart(described["chart"], user_parts),
        through=typed(described["through"], bool),
        events=events,
        accuracy=Accuracy.read(len(start), **accuracy),
    )


def _stored_arguments(functions: list[object], count: int) -> tuple[Placeholder | tuple[mpq, ...], ...]:
    """The `args` of a loaded equation: numbers if every function's program has them, or else placeholders."""
    programs = [getattr(function, "program", None) for function in functions]
    usable = [x for x in programs if isinstance(x, StoredProgram) and x.arguments]
    if not count or len(usable) < len(programs):
        return (Placeholder("args"),) * count
    numbers = usable[0].parameters[: usable[0].arguments]
    return tuple(tuple(part) for part in np.array_split(np.array(numbers, dtype=object), count))


def _describe_event(event: UserEvent | LossBelow, index: int, user_parts: UserParts) -> Json:
    if isinstance(event, LossBelow):
        value = describe_numbers([event.value])[0]
        return {"type": "loss_below", "value": value, "of": event.of, "stop": event.stop}
    user_parts.events[index] = event.g.function
    chart = parts.describe_chart(event.chart, user_parts)
    return {
        "type": "user",
        "name": name_of(event.g.function),
        "chart": chart,
        "direction": event.direction,
        "stop": event.stop,
        **({"count": event.count} if event.count else {}),
    }


def _restore_event(described: Json, index: int, user_parts: UserParts) -> Event | LossBelow:
    if described["type"] == "loss_below":
        return loss_below(described["value"], described["of"], described["stop"])
    g = user_parts.events.get(index) or user_parts.placeholder(f"event {index}", described["name"])
    if "count" in described:
        return CountedEvent(g, direction=described["direction"], stop=False, count=described["count"])
    return Event(
        g, parts.restore_choice(described["chart"], user_parts), described["direction"], described["stop"]
    )
