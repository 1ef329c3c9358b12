"""Sums in a trace, over the samples of a data set or the nodes of a quadrature rule.

The summand is traced once, for one point of a `Grid`, and compiled code loops over the points. So the
length of the code depends neither on their number nor on the precision.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowlab.tracing.code import Code
from flowlab.tracing.tape import LEAVES, ZERO, Symbol

# Each of these operations takes a grid's numbers of rows and of columns as its first operands.
PER_POINT = frozenset({"row", "column", "sample"})


@dataclass(frozen=True)
class Grid:
    """The points (i, j) with i < `rows` and j < `columns`, which may be computed from the inputs.

    A loop takes several columns at a time, so it may run past the last. A summand must vanish there.
    """

    rows: Symbol
    columns: Symbol

    @property
    def row(self) -> Symbol:
        return self.rows.apply("row", self.columns)

    @property
    def column(self) -> Symbol:
        return self.rows.apply("column", self.columns)

    def sample(self, table: Symbol) -> Symbol:
        """Entry j of a parameter whose value is a `Table`."""
        return self.rows.apply("sample", self.columns, table)

    def total(self, summands: Any) -> Any:
        """The sum of a symbol, or of each in an array."""

        def one(summand: Any) -> Symbol:
            term = self.rows.like(summand)
            return term if term.position == ZERO else self.rows.apply("total", self.columns, term)

        return np.frompyfunc(one, 1, 1)(np.array(summands, dtype=object))


@dataclass
class Loop:
    """The positions of the nodes that one pass over a grid computes, each list in order."""

    rows: int
    columns: int
    totals: list[int] = field(default_factory=list)
    # Those that it only reads, those that vary with the row alone, and those that vary with the column.
    constants: list[int] = field(default_factory=list)
    outer: list[int] = field(default_factory=list)
    inner: list[int] = field(default_factory=list)


@functools.lru_cache(maxsize=256)
def schedule(code: Code) -> list[int | Loop]:
    """An order in which to compute the nodes. Sums over one grid share a loop unless one needs another."""
    nodes = code.nodes
    depths: list[int] = []
    stages: list[int] = []
    for operation, *operands in nodes:
        operands = [] if operation in LEAVES else operands
        own = 0 if operation not in PER_POINT else 1 if operation == "row" else 2
        depths.append(0 if operation == "total" else max([own, *(depths[k] for k in operands)]))
        stages.append(max([stages[k] for k in operands], default=0) + (operation == "total"))

    order: list[list[int | Loop]] = [[] for _ in range(max(stages, default=0) + 1)]
    loops: dict[tuple[int, ...], Loop] = {}
    for position, (operation, *operands) in enumerate(nodes):
        if operation == "total":
            if (key := (stages[position], *operands[:2])) not in loops:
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
