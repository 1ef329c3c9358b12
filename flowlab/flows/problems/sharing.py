"""Finding the system of an earlier call for a user's model or metric.

What their functions refer to may change, so they are traced for each problem, and known by their traces.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.flow import MetricFlow, Rule
from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.problems.user_code import is_traced_eagerly
from flowlab.models.definition import Definition
from flowlab.models.user_definition import UserDefinition
from flowlab.solver.system import kept

# The first definition or rule that had these traces.
_definitions: dict[Hashable, Definition] = {}
_rules: dict[Hashable, Rule] = {}


def shared_parts(problem: FlowProblem) -> tuple[Definition, Rule, bool]:
    """The earliest definition and rule that trace as the problem's do, and whether to keep their system."""
    definition, rule = problem.definition, problem.rule
    for keyword, function in problem.user_functions:
        # A user's chart equals any other that was made from the same functions, whatever their traces.
        if keyword == "chart" or (keyword == "events" and not isinstance(function.trace, Traced)):
            return definition, rule, False
    is_shared = True
    if functions := definition.objective.functions(problem.size):
        if isinstance(definition, UserDefinition) and (traces := _traces(functions)):
            names = tuple(definition.objective.named_functions(problem.size))
            options = definition.formulas.data, definition.formulas.likelihood, definition.formulas.support
            key = names, options, problem.size, tuple(definition.model.coordinates or ()), traces
            definition = kept(_definitions, key, lambda: problem.definition)
        else:
            is_shared = False
    if rule.user_functions:
        if type(problem.flow) is MetricFlow and (traces := _traces(rule.user_functions)):
            rule = kept(_rules, traces, lambda: problem.rule)
        else:
            is_shared = False
    return definition, rule, is_shared


def _traces(functions: Sequence[UserFunction]) -> tuple[Traced | None, ...]:
    """The functions' traces, with None for one that was not given. It is empty if any has no trace."""
    if not all(
        is_traced_eagerly(function) and isinstance(function.trace, Traced | NotImplementedError)
        for function in functions
    ):
        return ()
    return tuple(function.trace if isinstance(function.trace, Traced) else None for function in functions)
