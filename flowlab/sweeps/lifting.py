"""Parameters that differ between lanes. They become further variables, which do not move."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.flows.problems.parameters import Tags
from flowlab.numbers.types import SymbolArray
from flowlab.solver.system import ErrorScale, Mode, Tolerance
from flowlab.sweeps.plan import Plan
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol


class Lifting:
    """Turns the parameters that vary into the last `count` variables of a function, a mode or a tolerance.

    The functions have to come from `problem`, in which those parameters are tagged.
    """

    def __init__(self, plan: Plan) -> None:
        self.tags, self.count = Tags(plan.parameters), len(plan.varied)
        self.problem = self.tags.tagged(plan.template)
        listed = [(name, k) for name, values in self.tags.parameters.items() for k in range(len(values))]
        self._variables = {listed.index(varied): k for k, varied in enumerate(plan.varied)}

    def __call__(self, function: Traced, rate: int | None = None) -> Traced:
        """The function with the varied parameters as its last inputs.

        With a `rate`, that multiple of each is a further output: 0 for a field, and 1 for a map of states.
        """
        if not self.count:
            return function
        program = _lifted(function.program, self._places(function), self.count, rate)
        return Traced(program, self.tags.untagged(function).parameters, unrolls=function.unrolls)

    def _places(self, function: Traced) -> tuple[tuple[int, int], ...]:
        """For each varied parameter that the function has, its variable's number and its place there."""
        return tuple(
            (self._variables[k], place) for k, place in self.tags.places(function) if k in self._variables
        )

    def reaches(self, field: object) -> bool:
        """Whether the field is traced, and has each varied parameter among its parameters."""
        return isinstance(field, Traced) and len({k for k, _ in self._places(field)}) == self.count

    def mode(self, mode: Mode) -> Mode:
        if not self.count:
            return mode
        field, events, sizes, zeros = mode.field, mode.event_function, mode.sizes, np.zeros(self.count)
        assert isinstance(field, Traced) and isinstance(events, Traced | None)
        leads, follows = (
            np.append(np.broadcast_to(x, field.outputs), zeros) for x in (sizes.leads, sizes.follows)
        )
        return dataclasses.replace(
            mode,
            field=self(field, 0),
            event_function=events and self(events),
            ingredients=mode.ingredients and self(mode.ingredients),
            sizes=ErrorScale(np.append(sizes.floor, zeros + 1), leads, follows, sizes.memory),
            parameters=tuple(range(field.outputs, field.outputs + self.count)),
        )

    def tolerance(self, tolerance: Tolerance) -> Tolerance:
        return dataclasses.replace(tolerance, atol=tolerance.atol and (*tolerance.atol, *[1.0] * self.count))


@functools.lru_cache(maxsize=256)
def _lifted(program: Program, places: tuple[tuple[int, int], ...], count: int, rate: int | None) -> Program:
    def formula(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        inputs, values, parameters = x[:-count], x[-count:], p.copy()
        for k, place in places:
            parameters[place] = values[k]
        return [*program.inline(inputs, parameters), *([] if rate is None else values * rate)]

    return Program(formula, program.inputs + count, program.parameters)
