"""Exact derivatives of traced formulas, by forward propagation along the tape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from flowlab.numbers.types import Number, NumberArray, NumberOrArray, SymbolArray
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.tape import LEAVES, ZERO, Symbol, Tape, apply_operation

ArrayFunction = Callable[[SymbolArray], NumberOrArray | Sequence[Number]]


# For each operation, the first-order change of its result y, from y, the operands and the operands' changes.
CHANGES: dict[str, Callable[..., Symbol]] = {
    **{name: functools.partial(each.change, apply_operation) for name, each in PRIMITIVES.items()},
    "total": lambda y, rows, columns, a, _, __, da: rows.apply("total", columns, da),
    "array": lambda y, *both: both[len(both) // 2].apply("array", *both[len(both) // 2 + 1 :]),
    "entry": lambda y, block, k, change, _: change.apply("entry", k),
    "call": lambda y, routine, n, r, factors, right, *changes: routine.apply(
        "call", n, r, factors, changes[-1]
    ),
    "alternative": lambda y, a, b, da, db: da.apply("alternative", db),
    **dict.fromkeys(("row", "column", "sample", "ball"), lambda y, *_: y.like(0)),
    "stop_gradient": lambda y, a, da: y.like(0),
    **dict.fromkeys(("variation", "kink"), lambda y, a, da: da),
}


def stop_gradient(x: SymbolArray) -> SymbolArray:
    """The values of x, with their derivatives taken to be zero."""
    return np.frompyfunc(lambda symbol: symbol.apply("stop_gradient"), 1, 1)(x)


def variation(x: SymbolArray) -> SymbolArray:
    """x − stop_gradient(x): zeros that have the derivative of x, and cost nothing where that is not taken."""
    return np.frompyfunc(lambda symbol: symbol.apply("variation"), 1, 1)(x)


def remainder(bound: Symbol, *variables: Symbol) -> Symbol:
    """For proofs: an unknown function that is within ±bound, as are its first derivatives."""
    ball = bound.apply("ball")
    return ball + sum(ball * x.apply("variation") for x in variables)


def symbols(tape: Tape, values: object) -> SymbolArray:
    """An array of symbols and plain numbers as symbols alone."""
    array = np.array(values, dtype=object)
    return np.fromiter(map(tape.symbol, array.flat), dtype=object).reshape(array.shape)


def trace_at_copies(function: ArrayFunction, x: SymbolArray) -> SymbolArray:
    """function(x), from copies of x that are the next nodes of the tape.

    They make the arguments independent of each other, and of what `function` closes over.
    """
    tape = x[0].tape
    copies = [tape.record(("copy", symbol.position, len(tape.nodes))) for symbol in x]
    return symbols(tape, function(np.fromiter(copies, dtype=object)))


def linearize(
    function: ArrayFunction, x: SymbolArray
) -> tuple[SymbolArray, Callable[[NumberArray], SymbolArray]]:
    """function(x), and the linear map from a change of x to the change of that. x may be any symbols."""
    tape = x[0].tape
    first = len(tape.nodes)
    y = trace_at_copies(function, x)
    last = len(tape.nodes)

    def change(dx: SymbolArray) -> SymbolArray:
        zero = Symbol(tape, ZERO)
        changes = {first + k: tape.symbol(d) for k, d in enumerate(dx)}
        for position in range(first + len(x), last):
            operation, *operands = tape.nodes[position]
            if operation == "copy":
                changes[position] = changes.get(operands[0], zero)
            elif operation not in LEAVES and any(changes.get(k, zero).position != ZERO for k in operands):
                values = (Symbol(tape, k) for k in (position, *operands))
                changes[position] = CHANGES[operation](*values, *(changes.get(k, zero) for k in operands))
        found = (changes.get(symbol.position, zero) for symbol in y.ravel())
        return np.fromiter(found, dtype=np.object_).reshape(y.shape)

    return y, change


def jacobian(function: ArrayFunction, x: SymbolArray) -> SymbolArray:
    """The derivatives of function(x), with one more axis, the last, for x."""
    _, change = linearize(function, x)
    return np.stack([change(direction) for direction in np.eye(len(x), dtype=object)], axis=-1)
