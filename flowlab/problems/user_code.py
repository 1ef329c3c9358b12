"""Making the user's functions ready for a run."""

import math
from typing import Any

from flowlab.base.errors import InputError
from flowlab.codegen.user_functions import Placeholder
from flowlab.problems.problem import Problem

# A function with more inputs and outputs than this is slow to trace, and is left until it is needed.
_MOST_EAGER = 25_000


def missing_functions(problem: Problem) -> dict[str, list[str]]:
    """The names of those that a loaded problem lacks, by the keyword that supplies them."""
    missing: dict[str, list[str]] = {}
    for keyword, own in sorted(problem.user_functions, key=lambda pair: pair[0] == "events"):
        if isinstance(own.function, Placeholder):
            names = missing.setdefault(keyword, [])
            names += [own.function.name] * (keyword == "events" or own.function.name not in names)
        if own.args and isinstance(own.args[0], Placeholder):
            missing["args"] = []
    return missing


def require_present(problem: Problem) -> None:
    if missing := missing_functions(problem):
        listed = ", ".join(
            f"{keyword}=" + f" (it was {' and '.join(map(repr, names))})" * bool(names)
            for keyword, names in missing.items()
        )
        raise InputError(
            f"a file holds only the names of your own functions; expected {listed}, "
            "which a loaded run's extend and refine take by keyword"
        )


def trace_functions(problem: Problem) -> list[Any]:
    """Trace them all now, so that no result has to call one later. Returns the numbers that they use."""
    traces = [
        own.trace for _, own in problem.user_functions if own.size + math.prod(own.shape) <= _MOST_EAGER
    ]
    return [value for trace in traces if not isinstance(trace, Exception) for value in trace.parameters]
