"""Telling a user's functions from others of the same name, without storing them.

One that can be traced is known by its operations and parameters, and any other by some of its values.
"""

import hashlib
import random
import warnings
from collections.abc import Iterable
from typing import Any

from gmpy2 import mpfr, mpq

from flowlab.arithmetic.multiprecision import precision, rounded
from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.flow import is_built_in, options_of
from flowlab.problems.problem import OdeProblem, Problem

_BITS, _PROBES = 512, 64


def fingerprint(problem: Problem) -> str:
    """A hash of what the user's functions do, or "" if there are none."""
    return _digest(problem, (own for _, own in problem.user_functions))


def matches(stored: str, problem: Problem) -> bool:
    """Also if `stored` is from a release that traced `args` as constants. Call it before the run."""

    def with_constants(own: UserFunction) -> UserFunction:
        return UserFunction(own.apply, own.what, own.size, own.shape, ())

    functions = (with_constants(own) for _, own in problem.user_functions)
    return stored == fingerprint(problem) or stored == _digest(problem, functions)


def _digest(problem: Problem, functions: Iterable[UserFunction]) -> str:
    listed, found = list(functions), []
    if not (isinstance(problem, OdeProblem) or is_built_in(problem.flow) or problem.rule.is_user):
        total = sum(options_of(problem.flow).values())
        place = sum(key != "chart" for key, _ in problem.user_functions)
        listed.insert(place, UserFunction(lambda _: total, "the options", problem.size, ()))
    with precision(_BITS), warnings.catch_warnings(action="ignore"):
        probes = _probes(problem) if listed else []
        for own in listed:
            try:
                found.append(_behaviour(own.for_solver(probes[0]), probes))
            except Exception as error:  # A part that the run never calls need not work.
                found.append(type(error).__name__)
    return hashlib.sha256(repr(found).encode()).hexdigest() if found else ""


def _probes(problem: Problem) -> list[list[mpfr]]:
    """The start, and then points at every time of the run that stray further and further from it."""
    if isinstance(problem, OdeProblem):
        (first, last), start = problem.t_span, problem.y0
    else:
        first, last, start = 0, problem.t_end, tuple(x or 1 for x in problem.start.coordinates)
    draw, size = random.Random(0).random, max(map(abs, start)) or 1
    reaches = [0, *(mpq(10 * k**3, _PROBES**3) for k in range(1, _PROBES))]
    return [
        [
            mpfr(first + (last - first) * mpq(37 * k % _PROBES, _PROBES - 1)),
            *(mpfr(x + reach * (abs(x) or size) * mpq(2 * draw() - 1)) for x in start),
        ]
        for k, reach in enumerate(reaches)
    ]


def _behaviour(function: Function, probes: list[list[mpfr]]) -> Any:
    if not isinstance(function, Traced):
        return [_values(function, probe) for probe in probes]
    code = function.program.trace(_BITS)[0].code
    return code.nodes, code.outputs, [format(rounded(x), "a") for x in function.parameters]


def _values(function: Function, probe: list[mpfr]) -> list[str] | None:
    try:
        return [format(mpfr(x), "a") for x in function(probe)]
    except Exception:  # A probe may lie where the run never goes.
        return None
