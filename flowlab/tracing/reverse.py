"""Gradients by backward propagation along the tape, through selections and sums.

A node that only a branch of a selection needs may be NaN where the other branch is taken, and zero times NaN
is no zero. So an adjoint carries its *context*: the conditions under which it counts, and the sum that it is
a term of. These are applied where it reaches a node that lies outside them.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from flowlab.numbers.types import SymbolArray
from flowlab.tracing.derivatives import CHANGES, ArrayFunction, symbols, trace_at_copies
from flowlab.tracing.sums import depths_of
from flowlab.tracing.tape import LEAVES, ONE, ZERO, Node, Symbol, Tape


class _Within(NamedTuple):
    """One level of a context: a side of the selection on a < b, or a sum if `side` is None.

    a and b are positions on the tape. For a sum, they are those of its numbers of rows and of columns.
    """

    a: int
    b: int
    side: bool | None


Context = tuple[_Within, ...]


def gradients(function: ArrayFunction, x: SymbolArray) -> SymbolArray:
    """The derivatives of function(x), with a last axis for x. It takes a pass for each output."""
    tape, first = x[0].tape, len(x[0].tape.nodes)
    y = trace_at_copies(function, x)
    backward = _Backward(tape, first, len(x))
    return symbols(tape, [backward.gradient(output.position) for output in y.ravel()]).reshape(
        *y.shape, len(x)
    )


class _Backward:
    """Backward passes to the `count` arguments that start at the position `first`."""

    def __init__(self, tape: Tape, first: int, count: int) -> None:
        self.tape, self.arguments, self.zero = tape, range(first, first + count), Symbol(tape, ZERO)
        # The nodes that depend on the arguments, in order.
        self.active = dict.fromkeys(self.arguments)
        for position in range(first + count, len(tape.nodes)):
            if any(k in self.active for _, k in _differentiated(tape.nodes[position])):
                self.active[position] = None

    @functools.cached_property
    def depths(self) -> list[int]:
        return depths_of(self.tape.nodes)

    def gradient(self, output: int) -> list[Symbol]:
        tape, zero = self.tape, self.zero
        adjoints: dict[int, dict[Context, Symbol]] = {output: {(): Symbol(tape, ONE)}}
        for position in reversed(self.active):
            if position in self.arguments or position not in adjoints:
                continue
            node = tape.nodes[position]
            context, adjoint = self._merged(position, adjoints.pop(position))
            for place, k in _differentiated(node):
                if k not in self.active:
                    continue
                if node[0] in ("total", "if_less"):
                    side = None if node[0] == "total" else place == 2
                    inner, part = (*context, _Within(node[1], node[2], side)), adjoint
                elif node[0] == "copy":
                    inner, part = context, adjoint
                else:
                    # Each entry of `CHANGES` multiplies a change by a number, so it is its own transpose.
                    changes = [adjoint if j == place else zero for j in range(len(node) - 1)]
                    values = [Symbol(tape, j) for j in (position, *node[1:])]
                    inner, part = context, CHANGES[node[0]](*values, *changes)
                terms = adjoints.setdefault(k, {})
                terms[inner] = terms[inner] + part if inner in terms else part
        return [self._sum(adjoints.get(k, {}).items()) for k in self.arguments]

    def _merged(self, position: int, terms: dict[Context, Symbol]) -> tuple[Context, Symbol]:
        """The context that a node's terms share, and their sum in it."""
        if len(terms) == 1 and () in terms:
            return (), terms[()]
        alike = itertools.takewhile(lambda column: len(set(column)) == 1, zip(*terms, strict=False))
        shared = tuple(column[0] for column in alike)
        sums = [k for k, within in enumerate(shared) if within.side is None]
        if sums and not self.depths[position]:
            shared = shared[: sums[0]]
        rests = {context[len(shared) :]: term for context, term in terms.items()}
        if not _is_always(rests):
            uses = self._sum((rest, Symbol(self.tape, ONE)) for rest in rests)
            shared = *shared, _Within(ZERO, uses.position, True)
        return shared, self._sum(rests.items())

    def _sum(self, terms: Iterable[tuple[Context, Symbol]]) -> Symbol:
        return functools.reduce(operator.add, [self._outside(*term) for term in terms], self.zero)

    def _outside(self, context: Context, term: Symbol) -> Symbol:
        """A term as it counts outside its context: summed, and zero where a condition fails."""
        for within in reversed(context):
            a, b = (Symbol(self.tape, k) for k in within[:2])
            if within.side is None:
                term = a.apply("total", b, term)
            else:
                term = a.if_less(b, term, 0) if within.side else a.if_less(b, 0, term)
        return term


def _differentiated(node: Node) -> list[tuple[int, int]]:
    """The operands through which a derivative passes, each with its place among the operands."""
    if node[0] in LEAVES or node[0] in ("stop_gradient", "row", "column", "sample", "ball"):
        return []
    operands = [*enumerate(node[1:])]
    if node[0] in ("total", "if_less"):
        return operands[2:]
    return operands[:1] if node[0] == "copy" else operands


def _is_always(contexts: Iterable[Context]) -> bool:
    """Whether at least one of the contexts is sure to hold."""
    rests: dict[_Within, list[Context]] = {}
    for context in contexts:
        if not context:
            return True
        rests.setdefault(context[0], []).append(context[1:])
    sure = {within for within, following in rests.items() if _is_always(following)}
    return any(within.side is None or within._replace(side=not within.side) in sure for within in sure)
