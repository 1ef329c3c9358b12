"""Sums in a trace, over the samples of a data set or the nodes of a quadrature rule.

The summand is traced once, for one point of a `SumRange`, and compiled code loops over the points. So the
length of the code depends neither on their number nor on the precision.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from flowlab.numbers.types import Number
from flowlab.tracing.tape import LEAVES, Node, Symbol

if TYPE_CHECKING:
    from flowlab.tracing.code import Code

# Each of these operations takes a `SumRange`'s numbers of rows and of columns as its first operands.
PER_POINT = frozenset({"row", "column", "sample"})
# So do these. The first adds up its last operand. The second takes a QR factor, and then rows to add to it.
REDUCTIONS = frozenset({"total", "triangle"})


@dataclass(frozen=True)
class SumRange:
    """The points (i, j) with i < `rows` and j < `columns`, which may be computed from the inputs.

    A loop takes several columns at a time, so it may run past the last. A summand must vanish there.
    """

    rows: Symbol
    columns: Symbol

    @staticmethod
    def line(count: Symbol) -> SumRange:
        """One row of points."""
        return SumRange(count.like(1), count)

    def within(self, weight: Number) -> Symbol:
        """`weight` at the points of the range, and zero past its last column."""
        return self.column.if_less(self.columns, weight, 0)

    @property
    def row(self) -> Symbol:
        return self.rows.apply("row", self.columns)

    @property
    def column(self) -> Symbol:
        return self.rows.apply("column", self.columns)

    def sample(self, table: Symbol) -> Symbol:
        """Entry j of a parameter whose value is a `Table`."""
        return self.rows.apply("sample", self.columns, table)

    def total(self, summands: object) -> Any:
        """The sum of a symbol, or of each in an array."""
        total = np.frompyfunc(lambda term: self.rows.apply("total", self.columns, self.rows.like(term)), 1, 1)
        return total(np.array(summands, dtype=object))


@dataclass
class Loop:
    """The positions of the nodes that one pass over a `SumRange` computes, each list in order."""

    rows: int
    columns: int
    totals: list[int] = field(default_factory=list)
    # The nodes that the loop only reads, those that vary with the row alone, and with the column.
    constants: list[int] = field(default_factory=list)
    outer: list[int] = field(default_factory=list)
    inner: list[int] = field(default_factory=list)


def depths_of(nodes: Sequence[Node]) -> list[int]:
    """For each node, 0 if it is the same at all points of a sum, 1 if it varies with the row alone, or 2."""
    depths: list[int] = []
    for operation, *operands in nodes:
        if operation in LEAVES or operation in REDUCTIONS:
            depths.append(0)
        elif operation in PER_POINT:
            depths.append(1 if operation == "row" else 2)
        else:
            depths.append(max([depths[k] for k in (operands[:1] if operation == "copy" else operands)]))
    return depths


@functools.lru_cache(maxsize=256)
def schedule(code: Code) -> list[int | Loop]:
    """An order in which to compute the nodes.

    Sums over one range share a loop, unless one needs another.
    """
    nodes, depths = code.nodes, depths_of(code.nodes)
    stages: list[int] = []
    for operation, *operands in nodes:
        stages.append(
            0 if operation in LEAVES else max([stages[k] for k in operands]) + (operation in REDUCTIONS)
        )

    order: list[list[int | Loop]] = [[] for _ in range(max(stages, default=0) + 1)]
    loops: dict[tuple[int, ...], Loop] = {}
    for position, (operation, *operands) in enumerate(nodes):
        if operation in REDUCTIONS:
            # A QR factor has a loop to itself.
            key = stages[position], *operands[:2], position if operation == "triangle" else 0
            if key not in loops:
                loops[key] = Loop(*operands[:2])
                order[stages[position]].insert(0, loops[key])
            loops[key].totals.append(position)
        elif not depths[position]:
            order[stages[position]].append(position)

    for loop in loops.values():
        needed = {k for total in loop.totals for k in nodes[total][1:]}
        for position in reversed(range(loop.totals[-1])):
            if position in needed and depths[position]:
                needed.update(nodes[position][1:])
        for position in sorted(needed):
            (loop.constants, loop.outer, loop.inner)[depths[position]].append(position)
    return [item for stage in order for item in stage]
