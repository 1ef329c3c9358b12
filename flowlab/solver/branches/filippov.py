"""The field and the guards of one mode of a field with branches, which may be a sliding mode.

On the surfaces g₁ = … = gₘ = 0, Filippov's field is f₀ + Σ αⱼ (fⱼ − f₀), where f₀ holds below all of them and
fⱼ above the j-th alone. The weights αⱼ keep each gᵢ constant, and the mode lasts while they are in [0, 1].

Cells are parameters. So there is one program for each path through the function, whatever its cells are.

A switch is a branch of the traced function, on some quantity. Its knots divide that quantity's range into
cells (`tracing/partitions.py`).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.codegen.functions import Traced
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.types import Number, SymbolArray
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
    """A smooth piece of the function: a path through its branches, and the cell of each switch."""

    path: Path
    # The cells of the switches that matter on this path.
    cells: dict[int, Cell]
    # The bounds of those cells that are surfaces of the sliding mode.
    sliding: frozenset[Surface] = frozenset()


class Guard(NamedTuple):
    """sign · (quantity − knot) on one side of the function. If the sign is 0, it is never crossed."""

    switch: int
    knot: mpq | int = 0
    sign: int = 0
    # Whether crossing it ends the mode. The surfaces that the mode slides on are not watched.
    is_watched: bool = False
    # Whether it is crossed where the quantity stops being NaN.
    awaits_number: bool = False


@dataclass(frozen=True)
class DiscreteState:
    """Identifies a mode: the side of f₀, and then that of each fⱼ. Without surfaces, there is one side."""

    sides: tuple[Side, ...]
    surfaces: tuple[Surface, ...] = ()


class ModeFunctions:
    """Builds the field and the event function of each mode of a piecewise trace.

    The event function has two guards for each switch of each side, and then two for each weight αⱼ.
    """

    def __init__(self, trace: PiecewiseTrace) -> None:
        self.trace = trace
        self._programs: dict[Hashable, tuple[tuple[Program, list[Number]], ...]] = {}
        self._field_programs: list[Program] = []

    def guards(self, state: DiscreteState) -> list[Guard]:
        """The guards of the switches, in the order of the event function's outputs."""
        return [guard for side in state.sides for k in side.path.switches for guard in self._bounds(side, k)]

    def functions(
        self, state: DiscreteState, inputs: int, direction: int, slack: Sequence[Number] | None = None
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

    def _coefficients(self, side: Side, index: int) -> tuple[Number, ...]:
        """The coefficients of a switch's formula on this side. They are NaN if its quantity is."""
        partition, cell = self.trace.tape.switches[index].partition, side.cells.get(index)
        if cell is None:
            return (np.nan if index in side.cells else 0,) * partition.coefficient_count
        return partition.coefficients(cell)

    def _bounds(self, side: Side, index: int) -> list[Guard]:
        """The guards at the lower and the upper end of a switch's cell."""
        if (cell := side.cells.get(index)) is None:
            return [Guard(index, is_watched=index in side.cells, awaits_number=True), Guard(index)]
        knots = self.trace.tape.switches[index].partition.bounds(cell)
        return [
            Guard(index) if knot is None else Guard(index, knot, sign, (index, knot) not in side.sliding)
            for knot, sign in zip(knots, (1, -1), strict=True)
        ]

    def _build(
        self, paths: tuple[Path, ...], surfaces: tuple[int, ...], inputs: int, parameters: int
    ) -> tuple[tuple[Program, list[Number]], ...]:
        """The programs of the field and of the guards, each with its further constant parameters."""

        def program(part: int) -> tuple[Program, list[Number]]:
            def formula(x: SymbolArray, p: SymbolArray) -> SymbolArray | list[Symbol]:
                return _Formulas(self.trace, x, iter(p)).field_and_guards(paths, surfaces)[part]

            if (direct := Program(formula, inputs, parameters)).depends_on_bits:
                return direct, []
            recorded, constants = direct.trace(FLOAT64.bits)
            return program_of(recorded, parameters + len(constants)), [*map(decimal_of, constants)]

        return program(0), program(1)


def _past_guard(least: Symbol, operation: str, first: Symbol, *others: Symbol) -> Symbol:
    """Apply an operation, but take roots and logarithms of |first| where the guard `least` is negative.

    The field is then finite beyond the guard, so that a step can reach past it.
    """
    if operation not in _ROOTS:
        return first.apply(operation, *others)
    size = abs(first)
    if operation == "pow":
        # A whole power is no root, and keeps its sign.
        size = abs(first.like(-1).apply("pow", *others)).if_less(2, first, size)
    return least.if_less(0, size, first).apply(operation, *others)


class _Formulas:
    """Traces a mode's functions. It takes parameters in the order in which `ModeFunctions` lists them."""

    def __init__(self, trace: PiecewiseTrace, x: SymbolArray, parameters: Iterator[Symbol]) -> None:
        self.trace, self.x, self.parameters = trace, x, parameters
        self.values = trace.parameters
        self.arguments, (self.direction,) = self._take(len(trace.arguments)), self._take(1)

    def _take(self, count: int) -> list[Symbol]:
        return [next(self.parameters) for _ in range(count)]

    def field_and_guards(
        self, paths: tuple[Path, ...], surfaces: tuple[int, ...]
    ) -> tuple[SymbolArray, list[Symbol]]:
        """The mode's field, and its guards. `surfaces` has the switch of each surface that it slides on."""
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

        def quantities(x: SymbolArray) -> list[Symbol]:
            values = self._replay(paths[0], x, held[0])
            return [values[switches[index].argument] for index in surfaces]

        field, exits = self._sliding(linearize(quantities, self.x)[1], fields)
        return field, watched + [self._guard(distance, 1, -1) for distance in exits]

    def _guard(self, distance: Symbol, is_watched: Symbol | int, if_nan: Symbol | int) -> Symbol:
        """distance + slack, or 1 if the guard is not watched.

        `if_nan` is the value where the distance is NaN. If that is 1, the guard awaits a number, and is −1 at
        any.
        """
        like, (slack,) = distance.like, self._take(1)
        raised = distance + slack
        if_number = like(if_nan).if_less(0, raised, -1)
        return like(0).if_less(
            is_watched, raised.if_less(1, if_number, like(0).if_less(raised, if_number, if_nan)), 1
        )

    def _sliding(
        self, rates: Callable[..., SymbolArray], fields: list[SymbolArray]
    ) -> tuple[SymbolArray, list[Symbol]]:
        """Filippov's field, and two guards for each weight, which keep it within [0, 1].

        `rates` maps a change of the time and the state to the changes of the surfaces' quantities.
        """
        like, below, jumps = self.x[0].like, fields[0], [field - fields[0] for field in fields[1:]]
        matrix = np.column_stack([rates([0, *jump]) for jump in jumps])
        weights = linear_algebra.solve(like, matrix, -rates([1, *below]))
        field = below + sum(jump * weights[j : j + 1] for j, jump in enumerate(jumps))
        # Where a surface fixes one component, as friction does a velocity, rounding must not move it.
        by_time, *by_state = (rates(unit) for unit in np.eye(len(self.x), dtype=object))
        for i in range(len(jumps)):
            moved = [k for k, rate in enumerate(by_state) if rate[i].position != like(0).position]
            if len(moved) == 1:
                field[moved[0]] = -by_time[i] / by_state[moved[0]][i]
        # For one surface, these are the speeds at which the two sides approach it.
        attraction = -matrix.diagonal() * self.direction
        return field, [a * share for a, w in zip(attraction, weights, strict=True) for share in (w, 1 - w)]

    def _replay(
        self,
        path: Path,
        x: SymbolArray,
        coefficients: dict[int, list[Symbol]],
        apply: Apply = apply_operation,
    ) -> dict[int, Symbol]:
        """The value of each node on a path, by its position on the tape, at the inputs x."""
        like = x[0].like
        values: dict[int, Symbol] = {}
        for position in path.positions:
            operation, *operands = self.trace.tape.nodes[position]
            if operation == "input":
                index: int = operands[0]
                value: Symbol = x[index]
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
