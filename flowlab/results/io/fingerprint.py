"""Telling a user's functions from others of the same name, without storing them.

One that can be traced is known by its operations and parameters, and any other by some of its values.
"""

import contextlib
import hashlib
import itertools
import math
import random
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.codegen.functions import Function, Opaque, Traced
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.flow import is_built_in, options_of
from flowlab.flows.problems.problem import OdeProblem, Problem
from flowlab.numbers.multiprecision import precision, rounded
from flowlab.numbers.table import Table
from flowlab.tracing.arrays import is_number
from flowlab.tracing.code import Recording
from flowlab.tracing.piecewise import PiecewiseTrace
from flowlab.tracing.program import Program

_BITS, _PROBES = 512, 64
_MOST_COMBINATIONS = 4096


def fingerprint(problem: Problem) -> str:
    """A hash of what the user's functions do, or "" if there are none."""
    with precision(_BITS), warnings.catch_warnings(action="ignore"):
        functions = _functions(problem)
        probes = _probes(problem) if functions else []
        return _digest([_behaviour(own, probes) for own in functions])


def matches(stored: str, problem: Problem) -> bool:
    """Also if `stored` is from the first release, which traced less. Call it before the run."""
    if stored == fingerprint(problem):
        return True
    with precision(_BITS), warnings.catch_warnings(action="ignore"):
        choices = [_first_release(own, _probes(problem)) for own in _functions(problem)]
    return stored in map(_digest, itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS))


def _digest(found: Sequence[Any]) -> str:
    return hashlib.sha256(repr(list(found)).encode()).hexdigest() if found else ""


def _functions(problem: Problem) -> list[UserFunction]:
    listed = [own for _, own in problem.user_functions]
    if not (isinstance(problem, OdeProblem) or is_built_in(problem.flow) or problem.rule.is_user):
        total = sum(options_of(problem.flow).values())
        place = sum(key != "chart" for key, _ in problem.user_functions)
        listed.insert(place, UserFunction(lambda _: total, "the options", problem.size, ()))
    return listed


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


def _behaviour(own: UserFunction, probes: list[list[mpfr]]) -> Any:
    trace = own.trace
    if isinstance(trace, Traced):
        return _code(trace.program.trace(_BITS)[0], trace.parameters)
    # The probes may miss where a branch or an argument matters, so these are listed too.
    paths: Any = None
    if isinstance(trace, PiecewiseTrace):
        *paths, parameters = trace.explore(probes[0])
        paths += _exactly(parameters)
    return _tabulated(_in_python(own, floats_only=True), probes), paths, _numbers(own.args)


def _first_release(own: UserFunction, probes: list[list[mpfr]]) -> list[Any]:
    """What it may have found: a trace with `args` as constants, an error, or values in mpfr or floats."""
    found = []
    with contextlib.suppress(Exception):
        program = Program(lambda x, _: own.call(x[0], x[1:].copy()), 1 + own.size, 0)
        found.append(_code(*program.trace(_BITS)))
    try:
        with np.errstate(all="ignore"):
            own.call(np.float64(probes[0][0]), np.array(probes[0][1:], dtype=float))
    except Exception as error:  # A part that the run never calls need not work.
        found.append(type(error).__name__)
    return found + [_tabulated(_in_python(own, floats_only), probes) for floats_only in (False, True)]


def _code(recorded: Recording, parameters: Sequence[Any]) -> Any:
    return recorded.code.nodes, recorded.code.outputs, _exactly(parameters)


def _exactly(numbers: Iterable[Any]) -> list[str]:
    return [x.digest if isinstance(x, Table) else format(rounded(x), "a") for x in numbers]


def _numbers(value: Any) -> Any:
    """The numbers and strings in `value`. Of another object, which may print its address, only the type."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return [*map(_numbers, value.items() if isinstance(value, dict) else value)]
    return (
        _exactly([value]) if is_number(value) else value if isinstance(value, str) else type(value).__name__
    )


def _in_python(own: UserFunction, floats_only: bool) -> Function:
    def call(x: np.ndarray) -> np.ndarray:
        return own.call(x[0], x[1:].copy())

    return Opaque(call, 1 + own.size, math.prod(own.shape), floats_only)


def _tabulated(function: Function, probes: list[list[mpfr]]) -> list[list[str] | None]:
    return [_values(function, probe) for probe in probes]


def _values(function: Function, probe: list[mpfr]) -> list[str] | None:
    try:
        return [format(mpfr(x), "a") for x in function(probe)]
    except Exception:  # A probe may lie where the run never goes.
        return None
