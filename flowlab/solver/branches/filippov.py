"""The field and the guards of one mode of a field with branches, which may be a sliding mode.

On the surfaces g₁ = … = gₘ = 0, Filippov's field is f₀ + Σ αⱼ (fⱼ − f₀), where f₀ holds below all of them and
fⱼ above the j-th alone. The weights αⱼ keep each gᵢ constant, and the mode lasts while they are in [0, 1].

Cells are parameters. So there is one program for each path through the function, whatever its cells are.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.codegen.functions import Traced
from flowlab.numbers.formats import FLOAT64
from flowlab.tracing import linear_algebra
from flowlab.tracing.constants import decimal_of
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.partitions import Cell
from flowlab.tracing.piecewise import Path, PiecewiseTrace
from flowlab.tracing.primitives import Apply
from flowlab.tracing.program import Program, program_of
from flowlab.tracing.tape import Symbol, apply_operation

# These are NaN for a negative argument.
_ROOTS = frozenset({"sqrt", "pow", "log"})
# Machine code is written for this many paths of one function. The rest go to the compiled interpreter.
_MOST_UNROLLED = 6
# Added to each guard, so that one which stays at zero counts as positive.
LEAST_SLACK = mpfr(2.0**-830, 53)


class Surface(NamedTuple):
    """Where the quantity of a switch equals a knot."""

    switch: int
    knot: mpq


class Side(NamedTuple):
    """A smooth piece of the function."""

    path: Path
    # Of the switches that matter on it.
    cells: dict[int, Cell]
    # The bounds of those cells that are surfaces of the sliding mode.
    sliding: frozenset[Surface] = frozenset()


class Guard(NamedTuple):
    """sign · (quantity − knot) on one side of the function. If the sign is 0, it is never crossed."""

    switch: int
    knot: Any = 0
    sign: int = 0
    is_watched: bool = False
    # If so, it is crossed where the quantity stops being NaN.
    awaits_number: bool = False


@dataclass(frozen=True)
class DiscreteState:
    """The side of f₀, and then that of each fⱼ. Without surfaces, it is just one side."""

    sides: tuple[Side, ...]
    surfaces: tuple[Surface, ...] = ()


class ModeFunctions:
    """The event function has two guards for each switch of each side, and then two for each weight."""

    def __init__(self, trace: PiecewiseTrace) -> None:
        self.trace = trace
        self._programs: dict[Any, tuple[tuple[Program, list[Any]], ...]] = {}
        self._field_programs: list[Program] = []

    def guards(self, state: DiscreteState) -> list[Guard]:
        return [guard for side in state.sides for k in side.path.switches for guard in self._bounds(side, k)]

    def functions(
        self, state: DiscreteState, inputs: int, direction: int, slack: Sequence[Any] | None = None
    ) -> tuple[Traced, Traced]:
        """The field and the event function. Each guard is raised by its `slack`."""
        guards = self.guards(state)
        slack = slack or [0] * (len(guards) + 2 * len(state.surfaces))
        values = [*self.trace.arguments, direction]
        for side in state.sides:
            values += [x for index in side.path.switches for x in self._coefficients(side, index)]
        for guard in guards:
            values += guard.knot, guard.sign, int(guard.is_watched), 1 if guard.awaits_number else -1
        values += [x or LEAST_SLACK for x in slack]

        key = tuple(side.path for side in state.sides), tuple(surface.switch for surface in state.surfaces)
        if key not in self._programs:
            self._programs[key] = self._build(*key, inputs, len(values))
            if (program := self._programs[key][0][0]) not in self._field_programs:
                self._field_programs.append(program)
        unrolls = self._programs[key][0][0] in self._field_programs[:_MOST_UNROLLED]
        field, events = (
            Traced(program, [*values, *constants], unrolls=unrolls)
            for program, constants in self._programs[key]
        )
        return field, events

    def _coefficients(self, side: Side, index: int) -> tuple[Any, ...]:
        partition, cell = self.trace.tape.switches[index].partition, side.cells.get(index)
        if cell is None:
            return (np.nan if index in side.cells else 0,) * partition.coefficient_count
        return partition.coefficients(cell)

    def _bounds(self, side: Side, index: int) -> list[Guard]:
        if (cell := side.cells.get(index)) is None:
            return [Guard(index, is_watched=index in side.cells, awaits_number=True), Guard(index)]
        knots = self.trace.tape.switches[index].partition.bounds(cell)
        return [
            Guard(index) if knot is None else Guard(index, knot, sign, (index, knot) not in side.sliding)
            for knot, sign in zip(knots, (1, -1), strict=True)
        ]

    def _build(
        self, paths: tuple[Path, ...], surfaces: tuple[int, ...], inputs: int, parameters: int
    ) -> tuple[tuple[Program, list[Any]], ...]:
        def program(part: int) -> tuple[Program, list[Any]]:
            def formula(x: np.ndarray, p: np.ndarray) -> Any:
                return _Formulas(self.trace, x, iter(p)).field_and_guards(paths, surfaces)[part]

            if (own := Program(formula, inputs, parameters)).depends_on_bits:
                return own, []
            recorded, constants = own.trace(FLOAT64.bits)
            return program_of(recorded, parameters + len(constants)), [*map(decimal_of, constants)]

        return program(0), program(1)


def _past_guard(least: Symbol, operation: str, first: Symbol, *others: Symbol) -> Symbol:
    """Where the guard `least` is negative, roots are of sizes, so that a step can reach past it."""
    if operation not in _ROOTS:
        return first.apply(operation, *others)
    size = abs(first)
    if operation == "pow":
        # A whole power is no root, and keeps its sign.
        size = abs(first.like(-1).apply("pow", *others)).if_less(2, first, size)
    return least.if_less(0, size, first).apply(operation, *others)


class _Formulas:
    """A mode on symbols. It takes its parameters in the order in which `ModeFunctions` lists them."""

    def __init__(self, trace: PiecewiseTrace, x: np.ndarray, parameters: Iterator[Symbol]) -> None:
        self.trace, self.x, self.parameters = trace, x, parameters
        self.values = trace.parameters
        self.arguments, (self.direction,) = self._take(len(trace.arguments)), self._take(1)

    def _take(self, count: int) -> list[Symbol]:
        return [next(self.parameters) for _ in range(count)]

    def field_and_guards(
        self, paths: tuple[Path, ...], surfaces: tuple[int, ...]
    ) -> tuple[Any, list[Symbol]]:
        switches = self.trace.tape.switches
        held = [{k: self._take(switches[k].partition.coefficient_count) for k in p.switches} for p in paths]
        fields, guards = [], []
        for path, coefficients in zip(paths, held, strict=True):
            values, least = self._replay(path, self.x, coefficients), self.x[0].like(0)
            for index in np.repeat(path.switches, 2):
                knot, sign, is_watched, if_nan = self._take(4)
                distance = sign * (values[switches[index].argument] - knot)
                least = distance.if_less(least, distance, least)
                guards.append((distance, is_watched, if_nan))
            apply = functools.partial(_past_guard, least)
            values = self._replay(path, self.x, coefficients, apply)
            fields.append(self.trace.field(path, values, self.x, self.arguments, apply))
        watched = [self._guard(*guard) for guard in guards]
        if not surfaces:
            return fields[0], watched

        def quantities(x: np.ndarray) -> list[Symbol]:
            values = self._replay(paths[0], x, held[0])
            return [values[switches[index].argument] for index in surfaces]

        field, exits = self._sliding(linearize(quantities, self.x)[1], fields)
        return field, watched + [self._guard(distance, 1, -1) for distance in exits]

    def _guard(self, distance: Symbol, is_watched: Any, if_nan: Any) -> Symbol:
        like, (slack,) = distance.like, self._take(1)
        raised = distance + slack
        if_number = like(if_nan).if_less(0, raised, -1)
        return like(0).if_less(
            is_watched, raised.if_less(1, if_number, like(0).if_less(raised, if_number, if_nan)), 1
        )

    def _sliding(self, rates: Any, fields: list[np.ndarray]) -> tuple[np.ndarray, list[Symbol]]:
        """`rates` maps a change of the time and the state to the changes of the surfaces' quantities."""
        like, below, jumps = self.x[0].like, fields[0], [field - fields[0] for field in fields[1:]]
        matrix = np.column_stack([rates([0, *jump]) for jump in jumps])
        weights = linear_algebra.solve(like, matrix, -rates([1, *below]))
        field = below + sum(jump * weights[j : j + 1] for j, jump in enumerate(jumps))
        # Where a surface fixes one component, as friction does a velocity, rounding must not move it.
        by_time, *by_state = (rates(unit) for unit in np.eye(len(self.x), dtype=object))
        for i in range(len(jumps)):
            if (
                len(moved := [k for k, rate in enumerate(by_state) if rate[i].position != like(0).position])
                == 1
            ):
                field[moved[0]] = -by_time[i] / by_state[moved[0]][i]
        # For one surface, these are the speeds at which the two sides approach it.
        attraction = -matrix.diagonal() * self.direction
        return field, [a * share for a, w in zip(attraction, weights, strict=True) for share in (w, 1 - w)]

    def _replay(
        self, path: Path, x: np.ndarray, coefficients: dict[int, list[Symbol]], apply: Apply = apply_operation
    ) -> dict[int, Symbol]:
        like = x[0].like
        values: dict[int, Symbol] = {}
        for position in path.positions:
            operation, *operands = self.trace.tape.nodes[position]
            if operation == "input":
                value = x[operands[0]]
            elif operation == "literal":
                value = like(mpq(*operands))
            elif operation == "parameter":
                is_argument = operands[0] < len(self.arguments)
                value = like((self.arguments if is_argument else self.values)[operands[0]])
            elif operation == "coefficient":
                value = coefficients[operands[0]][operands[1]]
            else:
                value = apply(operation, *(values[k] for k in operands))
            values[position] = value
        return values
