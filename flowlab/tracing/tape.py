"""Symbols, which record on a tape what is done to them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from gmpy2 import mpq
from numpy.typing import DTypeLike

from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.arrays import StandIn, is_number
from flowlab.tracing.constants import exact_constant
from flowlab.tracing.partitions import Pieces
from flowlab.tracing.scalar import AnyScalar, Scalar

# (operation, operand positions...), or ("input", row), ("parameter", index), ("literal", p, q) for p/q.
# That is a str followed by ints, but mypy cannot index a tuple type of that kind.
Node = tuple[Any, ...]
LEAVES = frozenset({"input", "parameter", "literal"})

# Every tape starts with these literals, so that they can be recognised by position.
ZERO, ONE, MINUS_ONE = range(3)


class Untraceable(TypeError):
    """A function asked for the value of a symbol, in order to branch on it."""


class Tape:
    """Operations in the order in which they were done, each distinct one once.

    Integers and fractions are part of the code. Any other constant becomes a further parameter, so that
    changing its value needs no new compilation.
    """

    def __init__(self, parameters: int, bits: int) -> None:
        self.nodes: list[Node] = [("literal", 0, 1), ("literal", 1, 1), ("literal", -1, 1)]
        self.constants: dict[tuple[type, Number], int] = {}
        self.depends_on_bits = self.has_mpmath_numbers = False
        self._positions = {node: position for position, node in enumerate(self.nodes)}
        self._numbers: dict[tuple[type, float], int] = {}
        self._parameters = parameters
        self._bits = bits
        # The class of its symbols.
        self.kind = Symbol
        # Whether a symbol was asked for a value that it does not have. The function may catch the error.
        self.has_refused = False
        self.most_nodes = math.inf
        # Whether `at_kink` leaves a mark. Only a user's branches do: a pivot or a quadrature makes no kink.
        self.marks_kinks = False

    @property
    def bits(self) -> int:
        """The precision that the code will run at. A formula that truncates a series asks for it."""
        self.depends_on_bits = True
        return self._bits

    def begin_call(self) -> None:
        """Forget what an earlier call of the function has asked for."""
        self.has_refused = False

    def record(self, node: Node) -> Symbol:
        """The symbol of a node, which is appended unless the tape has it already."""
        position = self._positions.setdefault(node, count := len(self.nodes))
        if position == count:
            self.nodes.append(node)
            if position > self.most_nodes:
                raise Untraceable(f"it takes over {self.most_nodes} operations")
        return self.kind(self, position)

    def leaves(self, kind: str, count: int) -> SymbolArray:
        """The first `count` symbols of a kind of leaf: "input" or "parameter"."""
        return np.fromiter((self.record((kind, index)) for index in range(count)), dtype=object, count=count)

    def symbol(self, value: object) -> Symbol:
        """A number or a condition as a symbol of this tape. A symbol is returned as it is."""
        if isinstance(value, Symbol):
            return value
        if type(value) is not float and type(value) is not int:
            return self._symbol(value)
        # An array's formula meets the same few numbers for each element.
        if (position := self._numbers.get(key := (type(value), value))) is None:
            position = self._numbers[key] = self._symbol(value).position
        return self.kind(self, position)

    def _symbol(self, value: Number) -> Symbol:
        if isinstance(value, Condition):
            return value.choose(1, 0)
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return self.symbol(value[()])
        if isinstance(value, int | mpq):
            return self.record(("literal", int(value.numerator), int(value.denominator)))
        if type(value) is not float:
            self.has_mpmath_numbers |= hasattr(value, "_mpf_")
            if (constant := exact_constant(value)) is None:
                raise TypeError(f"{value!r} is not a real number")
            value = constant
        if value in (0, 1, -1):
            return self.record(("literal", int(value), 1))
        # The type is in the key because the float 0.1 means 1/10, and an mpf that equals it does not.
        index = self.constants.setdefault((type(value), value), self._parameters + len(self.constants))
        return self.record(("parameter", index))


def _comparison(relation: Callable[[Symbol, Symbol], Condition]) -> Callable[[Symbol, object], Any]:
    """The method for a comparison operator, which applies `relation` to two symbols."""
    return lambda self, other: (
        relation(self, self.like(other)) if isinstance(other, StandIn) or is_number(other) else NotImplemented
    )


class Symbol(Scalar):
    """A real number in a trace: the node at `position` on a tape."""

    __slots__ = ("position", "tape")

    def __init__(self, tape: Tape, position: int) -> None:
        self.tape = tape
        self.position = position

    def like(self, number: Number) -> Symbol:
        return self.tape.symbol(number)

    def apply(self, operation: str, *others: Symbol) -> Symbol:
        a = self.position
        if len(others) != 1:
            if a == ZERO and operation == "neg":
                return self
            if operation == "if_less" and others[-1].position == others[-2].position:
                return others[-1]
            if operation in ("total", "call") and _is_linear_in_zero(operation, others):
                return self.like(0)
            return self.tape.record((operation, a, *[other.position for other in others]))
        other = others[0]
        b = other.position
        # Simplify only where no rounding changes, since the formulas are arranged so as not to cancel.
        if a > b and (operation == "add" or operation == "mul"):
            self, other, a, b = other, self, b, a
        if a <= MINUS_ONE or b <= MINUS_ONE:
            if (operation, a) in (("add", ZERO), ("mul", ONE)):
                return other
            if (operation, a) in (("sub", ZERO), ("mul", MINUS_ONE)):
                return -other
            if a == ZERO and operation in ("mul", "div", "entry"):
                return self
            if (operation, b) in (("sub", ZERO), ("div", ONE)):
                return self
        return self.tape.record((operation, a, b))

    def at_kink(self) -> Symbol:
        return self.apply("kink") if self.tape.marks_kinks else self

    def in_proofs(self, formula: Callable[..., Symbol], *operands: Number) -> Symbol:
        # Fresh operands keep the formula's nodes apart from all others, so that it changes no other code.
        fresh = [x.apply("alternative", x) for x in map(self.like, operands)]
        return self.apply("alternative", formula(*fresh))

    def arctan2(self, x: Number) -> Symbol:
        if self.position != ZERO:
            return super().arctan2(x)
        # The formula for proofs has no value on the cut.
        return self.like(x).at_kink().if_less(0, 4 * self.like(1).arctan(), 0)

    def to_integer(self, rounding: str) -> Symbol:
        self.tape.has_refused = True
        raise Untraceable("it rounds its argument to an integer")

    def interp(self, knots: list[Number], values: list[Number]) -> Symbol:
        result = self.like(values[-1])
        for k in reversed(range(1, len(knots))):
            result = self.at_kink().if_less(
                knots[k], self._between(knots[k - 1 : k + 1], values[k - 1 : k + 1]), result
            )
        return self.at_kink().if_less(knots[0], values[0], result)

    def piece(self, pieces: Pieces) -> list[Symbol]:
        """The coefficients of the piece in which this symbol lies."""
        row = [*map(self.like, pieces.values[0])]
        for knot, following in zip(pieces.knots, pieces.values[1:], strict=True):
            is_past = self > knot if pieces.is_right_closed else self >= knot
            row = [*map(is_past.choose, following, row)]
        return row

    def is_below(self, other: Symbol) -> Condition:
        return Condition(self, lambda then, otherwise: self.at_kink().if_less(other, then, otherwise))

    def is_at_most(self, other: Symbol) -> Condition:
        return ~other.is_below(self)

    def equals(self, other: Symbol) -> Condition:
        return self.is_at_most(other) & other.is_at_most(self)

    def integer(self) -> int:
        """The value of a symbol that is an integer, for Python to branch on."""
        self.tape.has_refused = True
        raise Untraceable("it branches on its argument; np.where does not")

    def __float__(self) -> float:
        self.tape.has_refused = True
        return super().__float__()

    __lt__ = _comparison(lambda a, b: a.is_below(b))
    __gt__ = _comparison(lambda a, b: b.is_below(a))
    __le__ = _comparison(lambda a, b: a.is_at_most(b))
    __ge__ = _comparison(lambda a, b: b.is_at_most(a))
    __eq__ = _comparison(lambda a, b: a.equals(b))
    __ne__ = _comparison(lambda a, b: ~a.equals(b))

    def __bool__(self) -> bool:
        return bool(self != 0)


def apply_operation(operation: str, first: AnyScalar, *others: AnyScalar) -> AnyScalar:
    """The `Apply` for stand-ins."""
    return first.apply(operation, *others)


def _is_linear_in_zero(operation: str, operands: tuple[Symbol, ...]) -> bool:
    """Whether a sum or a call is zero, because its term or the block in which it is linear is zero."""
    last = operands[-1]
    if operation == "total":
        return last.position == ZERO
    return len(operands) == 4 and all(k == ZERO for k in last.tape.nodes[last.position][1:])


def _as_number(action: Callable[..., object], reflected: bool = False) -> Callable[..., Any]:
    """The method of a `Condition` that applies `action` to it as the number 1 or 0."""
    if reflected:
        return lambda self, other: action(other, self.choose(1, 0))
    return lambda self, *others: action(self.choose(1, 0), *others)


def _logic(
    formula: Callable[[Condition, Condition, Number, Number], Symbol],
) -> Callable[[Condition, object], Condition]:
    """The method for a logical operator. `formula` selects between two values by both conditions."""

    def method(self: Condition, other: object) -> Condition:
        if isinstance(other, bool | np.bool_):
            is_true = bool(other)
            other = Condition(self.symbol, lambda a, b: self.like(a if is_true else b))
        if not isinstance(other, Condition):
            return NotImplemented
        return Condition(self.symbol, lambda then, otherwise: formula(self, other, then, otherwise))

    return method


class Condition(StandIn):
    """A comparison of symbols. It acts as NumPy's bool does, and in arithmetic it is 1 or 0."""

    __slots__ = ("_select", "symbol")

    def __init__(self, symbol: Symbol, select: Callable[[Number, Number], Symbol]) -> None:
        """`select(then, otherwise)` records the selection. `symbol` is any symbol of the same tape."""
        self.symbol, self._select = symbol, select

    def like(self, number: Number) -> Symbol:
        return self.symbol.like(number)

    def choose(self, then: Number, otherwise: Number) -> Symbol:
        return self._select(then, otherwise)

    __add__ = __radd__ = _as_number(operator.add)
    __mul__ = __rmul__ = _as_number(operator.mul)
    __sub__, __rsub__ = _as_number(operator.sub), _as_number(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _as_number(operator.truediv), _as_number(operator.truediv, reflected=True)
    __pow__, __rpow__ = _as_number(operator.pow), _as_number(operator.pow, reflected=True)
    __neg__, __abs__ = _as_number(operator.neg), _as_number(operator.pos)
    __lt__, __le__, __gt__, __ge__ = map(_as_number, (operator.lt, operator.le, operator.gt, operator.ge))
    __eq__, __ne__ = _as_number(operator.eq), _as_number(operator.ne)

    __and__ = __rand__ = _logic(lambda a, b, yes, no: a.choose(b.choose(yes, no), no))
    __or__ = __ror__ = _logic(lambda a, b, yes, no: a.choose(yes, b.choose(yes, no)))
    __xor__ = __rxor__ = _logic(lambda a, b, yes, no: a.choose(b.choose(no, yes), b.choose(yes, no)))

    def __invert__(self) -> Condition:
        return Condition(self.symbol, lambda then, otherwise: self.choose(otherwise, then))

    def __index__(self) -> int:
        return self.choose(1, 0).integer()

    def __bool__(self) -> bool:
        return bool(self.__index__())

    def astype(self, dtype: DTypeLike) -> Condition | Symbol:
        return self if np.dtype(dtype) == bool else self.choose(1, 0)

    def any(self, **_: object) -> Condition:
        return self

    all = any
