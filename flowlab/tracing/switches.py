"""A tape on which each branch is a switch: a quantity, and the cell of a partition in which it lies.

A switch's coefficients are leaves of the tape, so one trace serves for all its cells. Only where Python
itself branches, as at an `if`, does the trace depend on the point.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from gmpy2 import mpq

from flowlab.base.limits import MAX_OPERATIONS, MAX_OPERATIONS_EACH, MAX_UNKNOWNS
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.arrays import is_number
from flowlab.tracing.partitions import Integers, LinearInterpolant, Partition, Pieces, Sign
from flowlab.tracing.scalar import Scalar
from flowlab.tracing.tape import LEAVES, ZERO, Condition, Symbol, Tape, Untraceable

_SIGN, _HALF = Sign(), mpq(1, 2)
# A function that branches more often than this in one call is iterating, and is better left untraced.
_MOST_DECISIONS = 4000


class Switch(NamedTuple):
    """A quantity on a tape, and the partition by whose cells the function branches on it."""

    # The position of the quantity on the tape.
    argument: int
    partition: Partition


class SwitchingTape(Tape):
    """A tape that records branches as switches.

    The node ("coefficient", k, j) is coefficient j of switch k.
    """

    def __init__(self, parameters: int) -> None:
        super().__init__(parameters, FLOAT64.bits)
        self.kind, self.has_arguments = SwitchingSymbol, parameters > 0
        self.switches: list[Switch] = []
        # The switches that were tested for equality, so that their knot is a separate branch.
        self.equalities: set[int] = set()
        # Gives the present value of the integer at a position. It is set for each call of the function.
        self.decide: Callable[[int], int]
        self.decisions: dict[int, int] = {}
        self._indices: dict[Switch, int] = {}

    def leaves(self, kind: str, count: int) -> SymbolArray:
        if kind == "input" and count - 1 > MAX_UNKNOWNS:
            # A dense equation of this size would fill the memory before it could be refused.
            self.most_nodes = min(MAX_OPERATIONS_EACH * (count - 1), MAX_OPERATIONS)
        return super().leaves(kind, count)

    def begin_call(self) -> None:
        super().begin_call()
        self.decisions = {}

    def decision(self, position: int) -> int:
        """The integer at a position, for Python to branch on. It is kept in `decisions`."""
        if position not in self.decisions:
            if len(self.decisions) >= _MOST_DECISIONS:
                raise Untraceable("it branches too often")
            self.decisions[position] = self.decide(position)
        return self.decisions[position]

    def coefficients(self, argument: Symbol, partition: Partition) -> list[Symbol]:
        """The coefficients of the cell in which `argument` lies. A new switch is added to the tape."""
        switch = Switch(argument.position, partition)
        index = self._indices.setdefault(switch, len(self.switches))
        if index == len(self.switches):
            self.switches.append(switch)
        return [self.record(("coefficient", index, j)) for j in range(partition.coefficient_count)]

    def operands(self, position: int) -> tuple[int, ...]:
        """The positions that a node depends on directly. A coefficient depends on its switch's quantity."""
        node = self.nodes[position]
        if node[0] == "coefficient":
            return (self.switches[node[1]].argument,)
        return () if node[0] in LEAVES else node[1:]

    def reachable(self, positions: Sequence[int], through_switches: bool = True) -> Iterator[int]:
        """The given positions, and all that they depend on."""
        found = set(positions)
        pending = list(found)
        while pending:
            yield (position := pending.pop())
            if through_switches or self.nodes[position][0] != "coefficient":
                new = set(self.operands(position)) - found
                found |= new
                pending += new

    def varies(self, position: int, through_switches: bool = True) -> bool:
        """Whether a node depends on the time or the state."""
        return any(self.nodes[k][0] == "input" for k in self.reachable([position], through_switches))


class SwitchingSymbol(Symbol):
    """A symbol of a `SwitchingTape`, whose comparisons, roundings and interpolations make switches."""

    __slots__ = ()
    tape: SwitchingTape

    def sign(self) -> Symbol:  # type: ignore[override]
        return self.tape.coefficients(self, _SIGN)[0] if self.tape.varies(self.position) else super().sign()

    def __abs__(self) -> Self:
        return self.sign() * self

    def _side(self, other: Number) -> Symbol:
        """The sign of self − other. a < b and b > a share one switch."""
        other = self.like(other)
        if other.position != ZERO and self.position < other.position:
            return -(other - self).sign()
        return (self - other).sign()

    # The sign of NaN is NaN, so that each of the three comparisons is false for it.
    def is_below(self, other: Symbol) -> Condition:
        return self._side_below(self._side(other), -_HALF)

    def is_at_most(self, other: Symbol) -> Condition:
        return self._side_below(self._side(other), _HALF)

    def equals(self, other: Symbol) -> Condition:
        side, nodes = self._side(other), self.tape.nodes
        leaves = (nodes[k] for k in self.tape.reachable([side.position], through_switches=False))
        self.tape.equalities.update(node[1] for node in leaves if node[0] == "coefficient")
        return self._side_below(side * side, _HALF)

    def _side_below(self, side: Symbol, bound: mpq) -> Condition:
        return Condition(self, lambda then, otherwise: side.if_less(bound, then, otherwise))

    def maximum(self, other: Number) -> Symbol:  # type: ignore[override]
        side = self._side(other)
        return side.if_less(0, other, side.if_less(2, self, side))

    def minimum(self, other: Number) -> Symbol:  # type: ignore[override]
        side = self._side(other)
        return side.if_less(_HALF, self, side.if_less(2, other, side))

    def to_integer(self, rounding: str) -> Symbol:  # type: ignore[override]
        return self.tape.coefficients(self, Integers(rounding))[0]

    def interp(self, knots: list[Number], values: list[Number]) -> Symbol:
        if not all(map(is_number, knots + values)):
            return self.like(Scalar.interp(self, knots, values))
        knot, value, slope = self.tape.coefficients(self, LinearInterpolant(tuple(knots), tuple(values)))
        return value + (self - knot) * slope

    def piece(self, pieces: Pieces) -> list[Symbol]:
        return self.tape.coefficients(self, pieces)

    def integer(self) -> int:
        if self.tape.has_arguments and not self.tape.varies(self.position):
            raise Untraceable("it needs the value of one of its args")
        return self.tape.decision(self.position)

    def __int__(self) -> int:
        return self.trunc().integer()

    def __index__(self) -> int:
        if self.tape.varies(self.position, through_switches=False):
            raise Untraceable("an index is not an integer")
        return self.integer()
