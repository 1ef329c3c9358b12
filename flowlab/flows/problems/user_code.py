"""Making the user's functions ready for a run."""

import contextlib
import math
from collections.abc import Iterator

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.codegen.placeholders import Placeholder
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.problems.problem import Problem
from flowlab.numbers.types import Number

# A function with more inputs and outputs than this is slow to trace, and is left until it is needed.
_MOST_EAGER = 25_000


def missing_functions(problem: Problem) -> dict[str, list[str]]:
    """The names of the functions that a loaded problem lacks, by the keyword that supplies them."""
    missing: dict[str, list[str]] = {}
    for keyword, part in sorted(problem.user_functions, key=lambda pair: pair[0] == "events"):
        if isinstance(part.function, Placeholder) and not part.stored:
            names = missing.setdefault(keyword, [])
            if keyword == "events" or part.function.name not in names:
                names.append(part.function.name)
        if part.args and isinstance(part.args[0], Placeholder) and not part.stored:
            missing["args"] = []
    return missing


def require_present(problem: Problem) -> None:
    """Refuse a loaded problem that lacks one of the user's functions."""
    if missing := missing_functions(problem):
        listed = ", ".join(
            f"{keyword}= (it was {' and '.join(map(repr, names))})" if names else f"{keyword}="
            for keyword, names in missing.items()
        )
        raise InputError(
            f"the file holds no program of some of your own functions; expected {listed}, "
            "which a loaded run's extend, refine and prove take by keyword"
        )


def trace_functions(problem: Problem) -> list[Number]:
    """Trace the user's functions now, so that no result calls one later. Returns the numbers in them."""
    numbers: list[Number] = []
    for _, function in problem.user_functions:
        if is_traced_eagerly(function) and not isinstance(trace := function.trace, Exception):
            numbers += trace.parameters
    return numbers


@contextlib.contextmanager
def calling_functions(problem: Problem) -> Iterator[None]:
    """The context of a run, in which functions without a whole trace are called, and must not change."""
    with contextlib.ExitStack() as stack:
        for _, function in problem.user_functions:
            if not (is_traced_eagerly(function) and isinstance(function.trace, Traced)):
                stack.enter_context(function.calling())
        yield


def is_traced_eagerly(function: UserFunction) -> bool:
    """Whether the function is small enough to be traced before it is needed."""
    return function.size + math.prod(function.shape) <= _MOST_EAGER
