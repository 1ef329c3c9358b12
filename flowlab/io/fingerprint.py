"""Telling a user's functions from others of the same name, without storing them."""

from __future__ import annotations

import hashlib
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.multiprecision import precision, rounded
from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.user_functions import lift
from flowlab.flows.events import Event
from flowlab.io.user_parts import is_users
from flowlab.perceptron.model import Perceptron
from flowlab.problems.placeholders import given_charts
from flowlab.problems.problem import OdeProblem, Problem

_BITS, _PROBES = 512, 64


def fingerprint(problem: Problem) -> str:
    """A hash of what the user's functions do, or "" if there are none.

    One that can be traced is known by its operations and constants, and any other by some of its values.
    """
    found = []
    with precision(_BITS), warnings.catch_warnings(action="ignore"):
        for function, outputs in _functions(problem):
            try:
                found.append(_behaviour(function, outputs, _probes(problem)))
            except Exception as error:  # A part that the run never calls need not work.
                found.append(type(error).__name__)
    return hashlib.sha256(repr(found).encode()).hexdigest() if found else ""


def _probes(problem: Problem) -> list[list[mpfr]]:
    """The start, and then points at every time of the run that stray further and further from it."""
    if isinstance(problem, OdeProblem):
        (first, last), start = problem.t_span, problem.y0
    else:
        first, last, start = 0, problem.t_end, tuple(x or 1 for x in problem.start._coordinates)
    draw, size = random.Random(0).random, max(map(abs, start)) or 1
    reaches = [0, *(mpq(10 * k**3, _PROBES**3) for k in range(1, _PROBES))]
    return [
        [
            mpfr(first + (last - first) * mpq(37 * k % _PROBES, _PROBES - 1)),
            *(mpfr(x + reach * (abs(x) or size) * mpq(2 * draw() - 1)) for x in start),
        ]
        for k, reach in enumerate(reaches)
    ]


def _behaviour(function: Callable[[Any, Any], Any], outputs: int, probes: list[list[mpfr]]) -> Any:
    lifted = lift(function, "a function", probes[0], outputs)
    if not isinstance(lifted, Traced):
        return [_values(lifted, probe) for probe in probes]
    trace, constants = lifted.program.trace(_BITS)
    return trace.code.nodes, trace.code.outputs, [format(rounded(x), "a") for x in constants]


def _values(function: Function, probe: list[mpfr]) -> list[str] | None:
    try:
        return [format(mpfr(x), "a") for x in function(probe)]
    except Exception:  # A probe may lie where the run never goes.
        return None


def _functions(problem: Problem) -> Iterator[tuple[Callable[[Any, Any], Any], int]]:
    """Each as a function of (t, y), with the number of its results."""

    def with_args(function: Any, args: Sequence[Any]) -> Callable[[Any, Any], Any]:
        return lambda t, y: function(t, y, *args)

    def timeless(function: Any) -> Callable[[Any, Any], Any]:
        return lambda _, y: function(y)

    args = problem.args if isinstance(problem, OdeProblem) else ()
    yield from ((with_args(event.g, args), 1) for event in problem.events if isinstance(event, Event))
    if isinstance(problem, OdeProblem):
        yield with_args(problem.f, args), len(problem.y0)
        return
    model, flow, n = problem.model, problem.flow, len(problem.start)
    if not isinstance(model, Perceptron):
        yield from ((timeless(model._own_loss), 1), (timeless(model.metric), n * n))
    if is_users(flow):
        yield (
            (timeless(flow.metric), n * n)
            if hasattr(flow, "metric")
            else (lambda *_: sum(flow._parameters), 1)
        )
    for chart in filter(is_users, dict.fromkeys(given_charts(problem))):
        yield from ((timeless(chart.to_weights), n), (timeless(chart.from_weights), n))
        yield from ((timeless(chart.jacobian), n * n), (timeless(chart.inverse_jacobian), n * n))
        yield timeless(lambda y, chart=chart: np.where(chart.contains(y), 1, -1)), 1
