"""What a file holds of a user's functions, by their roles in the problem.

That is the program of one that can be traced, and the values at some points of any other.
"""

from __future__ import annotations

import hashlib
import random
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.codegen import arguments
from flowlab.codegen.functions import Traced
from flowlab.codegen.placeholders import Placeholder
from flowlab.codegen.user_functions import UserFunction
from flowlab.codegen.verification import values_at
from flowlab.flows.flow import is_built_in, options_of
from flowlab.flows.problems.problem import OdeProblem, Problem, UserEvent
from flowlab.models import atlas
from flowlab.models.definition import Definition
from flowlab.models.user_objective import UserObjective
from flowlab.numbers.json_values import Json, describe_numbers
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.types import Number
from flowlab.results.io.stored_program import (
    StoredProgram,
    describe_number,
    describe_piecewise,
    describe_smooth,
)
from flowlab.results.io.user_parts import UserParts
from flowlab.tracing.arrays import is_number
from flowlab.tracing.piecewise import PiecewiseTrace

PROBE_BITS, _PROBES = 512, 64
# Values in floats count as the same within this part of their size, since processors differ in the last bits.
_SAME_VALUES = 2.0**-46


def model_roles(definition: Definition, size: int) -> dict[str, UserFunction]:
    """The user's functions in a model, by their roles, such as "model loss"."""
    if isinstance(objective := definition.objective, UserObjective):
        return {f"model {name}": function for name, function in objective.named_functions(size).items()}
    return dict(zip(["model activation"], objective.functions(size), strict=False))


def _roles(problem: Problem, user_parts: UserParts) -> dict[str, UserFunction]:
    found = {f"event {k}": event.g for k, event in enumerate(problem.events) if isinstance(event, UserEvent)}
    if isinstance(problem, OdeProblem):
        return found | {"f": problem.f}
    found |= model_roles(problem.definition, problem.size)
    for k, function in enumerate(problem.rule.user_functions):
        found[f"flow {k}" if k else "flow"] = function
    for chart in atlas.user_charts(*problem.given_charts):
        number = user_parts.number(chart.given)
        found |= {f"chart {number} {name}": f for name, f in chart.functions.items() if chart.defines(name)}
    return found


def describe_programs(problem: Problem, user_parts: UserParts) -> Json:
    """The JSON of each of the user's functions in a problem, by its role.

    `user_parts` has to come from describing the problem, since that numbers the charts.
    """
    roles = _roles(problem, user_parts)
    described = describe_roles(roles, probes_of(problem) if roles else [])
    if not (isinstance(problem, OdeProblem) or is_built_in(problem.flow) or problem.rule.is_user):
        described["flow"] = {"values": [], "numbers": describe_numbers(options_of(problem.flow).values())}
    return described


def describe_roles(roles: Mapping[str, UserFunction], probes: Sequence[list[mpfr]]) -> Json:
    """The JSON of these functions, by their roles. One that has no trace is evaluated at the `probes`."""
    with precision(PROBE_BITS), warnings.catch_warnings(action="ignore"):
        described = {role: _with_references(function, probes) for role, function in roles.items()}
    return {role: entry for role, entry in described.items() if entry is not None}


def _with_references(function: UserFunction, probes: Sequence[list[mpfr]]) -> Json | None:
    """The JSON of a function, with hashes of the values that it refers to unless its trace says all.

    If the trace is not the whole function, a change may show only in those values.
    """
    count = len(arguments.numbers(function.args or ()))
    is_whole = isinstance(function.trace, Traced) and function.free_arguments == count
    if (
        is_whole
        or isinstance(function.function, Placeholder)
        or isinstance(function.trace, NotImplementedError)
    ):
        return _describe(function, probes)
    try:
        with function.calling():
            described = _describe(function, probes)
    except InputError:
        # The function has changed since its run, so it says nothing of that. The run can still be saved.
        described = _describe(function, probes) if isinstance(function.trace, Traced) else {"values": []}
    return described and described | {"references": function.digests}


def _describe(function: UserFunction, probes: Sequence[list[mpfr]]) -> Json | None:
    """The JSON of a function, or None if it was not given or an earlier file knew only its name."""
    if isinstance(function.function, Placeholder):
        return function.function.described
    trace, described = function.trace, {}
    if isinstance(trace, NotImplementedError):
        return None
    if isinstance(trace, Traced | PiecewiseTrace):
        described = (
            describe_smooth(trace) if isinstance(trace, Traced) else describe_piecewise(trace, probes[0])
        )
        count = function.free_arguments
        if count and count == len(arguments.numbers(function.args or ())):
            described["arguments"] = count
        try:
            StoredProgram(described)
        except (ValueError, TypeError):
            # It is too long, or has a quadrature.
            described = {"sha256": hashlib.sha256(repr(described).encode()).hexdigest()}
        if isinstance(trace, Traced):
            return described
    # A change on a path that was not explored may still show in the values.
    values = (values_at(function.on_floats, np.array(probe, dtype=float)) for probe in probes)
    listed = [None if row is None else [*map(repr, row.tolist())] for row in values]
    return described | {"values": listed, "numbers": numbers_in(function.args)}


def probes_of(problem: Problem) -> list[list[mpfr]]:
    """Points (t, y) at which to compare functions: the start, then ever further from it, at all times."""
    if isinstance(problem, OdeProblem):
        (first, last), start = problem.t_span, problem.y0
    else:
        first, last, start = 0, problem.t_end, tuple(x or 1 for x in problem.start.coordinates)
    draw, size = random.Random(0).random, max(map(abs, start)) or 1
    reaches = [0, *(mpq(10 * k**3, _PROBES**3) for k in range(1, _PROBES))]
    with precision(PROBE_BITS):
        return [
            [
                mpfr(first + (last - first) * mpq(37 * k % _PROBES, _PROBES - 1)),
                *(mpfr(x + reach * (abs(x) or size) * mpq(2 * draw() - 1)) for x in start),
            ]
            for k, reach in enumerate(reaches)
        ]


def numbers_in(value: object, show: Callable[[Number], object] = describe_number) -> object:
    """The numbers and strings in `value`. Of another object, which may print its address, only the type."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return [numbers_in(x, show) for x in (value.items() if isinstance(value, dict) else value)]
    if is_number(value):
        return show(value)
    return value if isinstance(value, str) else type(value).__name__


def changed_role(stored: Json, asked: Json) -> str | None:
    """The role of a function that is not the same in two descriptions, if there is one."""
    return next(
        (role for role in stored | asked if not _are_same(stored.get(role, {}), asked.get(role, {}))), None
    )


def _are_same(first: Json, second: Json) -> bool:
    """Whether two descriptions are of one function. Its values may differ in their last bits."""
    exact, other = (
        {key: x for key, x in entry.items() if key not in ("values", "references")}
        for entry in (first, second)
    )
    values, others = first.get("values", []), second.get("values", [])
    ours, theirs = first.get("references", {}), second.get("references", {})
    if any(theirs.get(name, digest) != digest for name, digest in ours.items()):
        return False
    return exact == other and len(values) == len(others) and all(map(_are_close, values, others))


def _are_close(first: list[str] | None, second: list[str] | None) -> bool:
    if first is None or second is None or len(first) != len(second):
        return first == second
    a, b = np.array(first, float), np.array(second, float)
    return np.allclose(a, b, 0, _SAME_VALUES * abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True)
