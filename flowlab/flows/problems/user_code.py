"""Making the user's functions ready for a run."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.codegen.placeholders import Placeholder
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.problems.problem import Problem

# A function with more inputs and outputs than this is slow to trace, and is left until it is needed.
_MOST_EAGER = 25_000


def missing_functions(problem: Problem) -> dict[str, list[str]]:
    """The names of those that a loaded problem lacks, by the keyword that supplies them."""
    missing: dict[str, list[str]] = {}
    for keyword, own in sorted(problem.user_functions, key=lambda pair: pair[0] == "events"):
        if isinstance(own.function, Placeholder) and not own.stored:
            names = missing.setdefault(keyword, [])
            names += [own.function.name] * (keyword == "events" or own.function.name not in names)
        if own.args and isinstance(own.args[0], Placeholder) and not own.stored:
            missing["args"] = []
    return missing


def require_present(problem: Problem) -> None:
    if missing := missing_functions(problem):
        listed = ", ".join(
            f"{keyword}=" + f" (it was {' and '.join(map(repr, names))})" * bool(names)
            for keyword, names in missing.items()
        )
        raise InputError(
            f"the file holds no program of some of your own functions; expected {listed}, "
            "which a loaded run's extend, refine and prove take by keyword"
        )


def trace_functions(problem: Problem) -> list[Any]:
    """Trace them all now, so that no result has to call one later. Returns the numbers that they use."""
    numbers: list[Any] = []
    for _, own in problem.user_functions:
        if is_traced_eagerly(own) and not isinstance(trace := own.trace, Exception):
            numbers += trace.parameters
    return numbers


@contextlib.contextmanager
def calling_functions(problem: Problem) -> Iterator[None]:
    """The context of a run.

    Functions that are not traced whole are called in it, and must not have changed.
    """
    with contextlib.ExitStack() as stack:
        for _, own in problem.user_functions:
            if not (is_traced_eagerly(own) and isinstance(own.trace, Traced)):
                stack.enter_context(own.calling())
        yield


def is_traced_eagerly(own: UserFunction) -> bool:
    return own.size + math.prod(own.shape) <= _MOST_EAGER
