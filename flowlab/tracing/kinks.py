"""The kinks of a traced field, as the switches of a `PiecewiseTrace`.

Where a user's `abs`, `where`, `maximum` or `arctan2` is not traced as a switch, the trace marks the quantity
that it compares with a node "kink". Derivatives keep the mark, so a field shows the kinks of its model.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.base.limits import MAX_GUARDED_KINKS
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.code import LOOPS, Recording
from flowlab.tracing.partitions import Sign
from flowlab.tracing.piecewise import Path, PiecewiseTrace
from flowlab.tracing.primitives import Apply
from flowlab.tracing.program import Program
from flowlab.tracing.sums import PER_POINT, depths_of
from flowlab.tracing.switches import SwitchingTape
from flowlab.tracing.tape import LEAVES, Symbol, Tape, Untraceable, apply_operation


class KinkedTrace(PiecewiseTrace):
    """A field whose kinks have become switches.

    It has one path, whose outputs are the signs of all the switches. `field` gives the field itself.
    """

    def __init__(self, program: Program, parameters: Sequence[Number]) -> None:
        """Trace the program. Raises `Untraceable` if some kink cannot be a switch."""
        self.program = _unrolled(program, parameters)
        super().__init__(self._record_signs, parameters)
        self._add({}, self._record_signs(self.tape))

    def _record_signs(self, tape: SwitchingTape) -> tuple[int, ...]:
        signs: dict[int, Symbol] = {}

        def new_sign(difference: Symbol) -> Symbol | None:
            operations = {tape.nodes[k][0] for k in tape.reachable([difference.position])}
            if "input" not in operations:
                return None
            if not operations.isdisjoint(LOOPS | PER_POINT):
                raise Untraceable("a kink lies where a sum or a solve changes its sign")
            _check_count(len(signs) + 1)
            return signs.setdefault(difference.position, tape.coefficients(difference, Sign())[0])

        x, p = tape.leaves("input", self.program.inputs), tape.leaves("parameter", len(self.arguments))
        self.program.inline(x, p, _by_signs(signs, apply_operation, new_sign))
        return tuple(sign.position for sign in signs.values())

    def field(
        self, path: Path, values: dict[int, Symbol], x: SymbolArray, arguments: Sequence[Symbol], apply: Apply
    ) -> SymbolArray:
        switches = (self.tape.switches[self.tape.nodes[k][1]] for k in path.outputs)
        signs = {
            values[switch.argument].position: values[k]
            for switch, k in zip(switches, path.outputs, strict=True)
        }
        return self.program.inline(x, arguments, _by_signs(signs, apply))


def without_marks(operation: str, first: Symbol, *others: Symbol) -> Symbol:
    """An `Apply` for a function whose kinks need no guards."""
    return first if operation == "kink" else first.apply(operation, *others)


def _by_signs(
    signs: dict[int, Symbol], apply: Apply, new_sign: Callable[[Symbol], Symbol | None] = lambda _: None
) -> Apply:
    """An `Apply` that decides each kink by a sign, which `signs` has under the position of a difference."""

    def sign_of(a: Symbol, b: Symbol) -> Symbol | None:
        if (found := signs.get((b - a).position)) is not None:
            return -found
        return signs[(a - b).position] if (a - b).position in signs else new_sign(a - b)

    def decided(operation: str, first: Symbol, *others: Symbol) -> Symbol:
        if (node := first.tape.nodes[first.position])[0] != "kink":
            return apply(operation, first, *others)
        quantity = first.tape.kind(first.tape, node[1])
        if operation == "abs" and (sign := sign_of(quantity, quantity.like(0))) is not None:
            return sign * quantity
        if operation == "if_less" and (sign := sign_of(quantity, others[0])) is not None:
            return sign.if_less(mpq(-1, 2), *others[1:])
        return apply(operation, quantity, *others)

    return decided


def _check_count(count: int) -> None:
    if count > MAX_GUARDED_KINKS:
        raise Untraceable(f"there are more than {MAX_GUARDED_KINKS} kinks")


def _unrolled(program: Program, parameters: Sequence[Number]) -> Program:
    """The program with each sum over data written out, if its terms have kinks."""
    pruned = program.trace(FLOAT64.bits)[0].pruned
    nodes, depths = pruned.nodes, depths_of(pruned.nodes)
    marks = sum(any(depths[k] for k in kink) for kink in pruned.kinks)
    if not marks:
        return program
    if program.has_quadrature or any(node[0] == "triangle" for node in nodes):
        raise Untraceable("the kinks lie within a quadrature or a QR factor")

    def formula(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        recorded, constants = program.trace(FLOAT64.bits)
        return _written_out(recorded.pruned, x, [*p, *constants], [*parameters, *constants], marks)

    return Program(formula, program.inputs, program.parameters)


def _written_out(
    recorded: Recording, x: SymbolArray, p: Sequence[Number], values: Sequence[Number], marks: int
) -> list[Symbol]:
    """Replay a recording with its sums written out term by term, and return the outputs.

    `p` are the symbols of the parameters, and `values` their values. Each sample has `marks` kinks. A node
    that varies with the sample becomes an array of symbols.
    """
    tape: Tape = x[0].tape
    found: list[Any] = []

    def value(position: int) -> Any:
        operation, *operands = recorded.nodes[position]
        return mpq(*operands) if operation == "literal" else values[operands[0]]

    for operation, *operands in recorded.nodes:
        if operation in LEAVES:
            given = x if operation == "input" else p
            found.append(tape.symbol(mpq(*operands) if operation == "literal" else given[operands[0]]))
        elif operation in PER_POINT:
            count = int(value(operands[1]))
            _check_count(marks * count)
            table: Table | None = value(operands[2]) if operation == "sample" else None
            found.append(np.array([*map(tape.symbol, table.exact() if table else range(count))]))
        elif operation == "total":
            found.append(np.broadcast_to(np.array(found[operands[2]]), int(value(operands[1]))).sum())
        else:
            apply = np.frompyfunc(functools.partial(apply_operation, operation), len(operands), 1)
            arguments = [found[k] for k in operands]
            is_plain = all(isinstance(operand, Symbol) for operand in arguments)
            found.append(
                apply_operation(operation, *arguments) if is_plain else apply(*map(np.array, arguments))
            )
    return [found[k] for k in recorded.outputs]
