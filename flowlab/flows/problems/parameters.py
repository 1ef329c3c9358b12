"""A problem's parameters by name: `args`, a flow's options, and a model's variables."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from gmpy2 import mpq

from flowlab.codegen import arguments
from flowlab.codegen.functions import Traced
from flowlab.flows.flow import options_of
from flowlab.flows.problems.problem import OdeProblem, Problem
from flowlab.models.points import Location
from flowlab.numbers.exact import rational

# A tag differs from its value by a multiple of this, which no run resolves.
_TAG = mpq(1, 2**800)


def parameters_of(problem: Problem) -> dict[str, Sequence[mpq]]:
    """The values of each parameter that a sweep or a sensitivity may vary, by name."""
    if isinstance(problem, OdeProblem):
        numbers = [*map(rational, arguments.numbers(problem.f.args or ()))]
        return {"args": numbers} if numbers else {}
    return {**problem.definition.variables, **{name: [x] for name, x in options_of(problem.flow).items()}}


def with_parameters(problem: Problem, name: str, values: Sequence[mpq]) -> Problem:
    """The problem with new values for one parameter.

    A start that refers to the plateau then refers to the new one. New `args` change only the traces.
    """
    if isinstance(problem, OdeProblem):
        args = arguments.with_numbers(problem.f.args or (), values)
        events = (
            dataclasses.replace(e, g=dataclasses.replace(e.g, traced_args=args)) for e in problem.events
        )
        return dataclasses.replace(
            problem, f=dataclasses.replace(problem.f, traced_args=args), events=(*events,)
        )
    if name in options_of(problem.flow):
        return dataclasses.replace(problem, flow=dataclasses.replace(problem.flow, **{name: values[0]}))
    start, definition = problem.start, problem.definition.with_variable(name, values)
    return dataclasses.replace(problem, start=Location(definition, start.chart, start.coordinates))


class Tags:
    """Parameters that are each moved by a distinct tiny amount, so that they can be found in a trace."""

    def __init__(self, parameters: Mapping[str, Sequence[mpq]]) -> None:
        self.parameters, self.values = parameters, [x for listed in parameters.values() for x in listed]
        self._indices = {x + (abs(x) or 1) * _TAG * (k + 1): k for k, x in enumerate(self.values)}

    def tagged(self, problem: Problem) -> Problem:
        """The problem with the moved values."""
        tags = iter(self._indices)
        for name, values in self.parameters.items():
            problem = with_parameters(problem, name, [next(tags) for _ in values])
        return problem

    def places(self, function: Traced) -> tuple[tuple[int, int], ...]:
        """For each tagged value that the function has, its index and its place among the parameters."""
        pairs = enumerate(function.parameters if self.values else ())
        return tuple((self._indices[x], place) for place, x in pairs if type(x) is mpq and x in self._indices)

    def untagged(self, function: Traced) -> Traced:
        """The function with the true values in place of the moved ones."""
        parameters = [*function.parameters]
        for index, place in self.places(function):
            parameters[place] = self.values[index]
        return Traced(function.program, parameters, unrolls=function.unrolls)
