"""The floats in a problem that may have been rounded before it was given, as 8/3 is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from flowlab.arithmetic.formats import FLOAT64
from flowlab.flows.events import Event
from flowlab.perceptron.model import Perceptron
from flowlab.problems.problem import OdeProblem, Problem
from flowlab.tracing.program import Program


def floats_in(problem: Problem) -> list[Any]:
    """Nested lists of numbers. They include the constants in those of the user's functions that trace."""
    functions = [event.g for event in problem.events if isinstance(event, Event)]
    if isinstance(problem, OdeProblem):
        return [_constants(g, len(problem.y0), problem.args) for g in (problem.f, *functions)]
    model, flow = problem.model, problem.flow
    timeless = [] if isinstance(model, Perceptron) else [model._own_loss, model.metric]
    timeless += [flow.metric] if hasattr(flow, "metric") else []
    functions += [lambda _, y, g=g: g(y) for g in timeless]
    given = model._rounded_floats, problem.start._rounded_floats, vars(flow)["_rounded_floats"]
    return [given, *(_constants(g, len(problem.start), ()) for g in functions)]


def _constants(function: Callable[..., Any], size: int, args: Any) -> list[Any]:
    try:
        return Program(lambda x, _: function(x[0], x[1:].copy(), *args), size + 1, 0).trace(FLOAT64.bits)[1]
    except Exception:  # It cannot be traced, and the run itself will see to that.
        return []
