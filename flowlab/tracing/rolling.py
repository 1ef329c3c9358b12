"""Finding the loop over samples in a trace of whole arrays.

Outputs that are the same formula with other constants are one output of a loop, whose constants are tables.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.exact import Irrational, rational
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number
from flowlab.tracing.code import Recording
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.tape import LEAVES, MINUS_ONE, Node

_SCALAR = {*LEAVES, *PRIMITIVES, "alternative", "kink"}


class Group(NamedTuple):
    """`length` outputs of a trace as one formula.

    The formula's parameters are those of the trace, followed by an entry of each table.
    """

    recording: Recording
    tables: tuple[Table, ...]
    length: int


def rolled(recorded: Recording, parameters: Sequence[Number]) -> list[Group]:
    """The outputs in groups of one formula each. A trace that already has loops or derivatives gives none."""
    if not _SCALAR.issuperset(node[0] for node in recorded.nodes):
        return []
    forms, members = _forms(recorded.nodes, parameters), collections.defaultdict(list)
    for position in recorded.outputs:
        members[forms[position]].append(position)
    return [_group(recorded, parameters, forms, tuple(outputs)) for outputs in members.values()]


def _forms(nodes: Sequence[Node], parameters: Sequence[Number]) -> list[int]:
    """A number for each node, which is equal for formulas that differ only in their constants."""
    forms: list[int] = []
    known: dict[Hashable, int] = {}
    for position, node in enumerate(nodes):
        key: Hashable = node
        if node[0] not in LEAVES:
            operands = [forms[k] for k in node[1:]]
            key = node[0], *(sorted(operands) if node[0] in ("add", "mul") else operands)
        elif position > MINUS_ONE and _constant(node, parameters) is not None:
            key = "constant"
        forms.append(known.setdefault(key, len(known)))
    return forms


def _constant(node: Node, parameters: Sequence[Number]) -> Number | None:
    """The value of a leaf, if a table can hold it."""
    if node[0] == "input":
        return None
    value = mpq(*node[1:]) if node[0] == "literal" else parameters[node[1]]
    return None if value is None or isinstance(value, Irrational) or not math.isfinite(value) else value


def _group(
    recorded: Recording, parameters: Sequence[Number], forms: list[int], outputs: tuple[int, ...]
) -> Group:
    """Merge outputs that have one form. Constants in which they differ become tables.

    The formulas are walked side by side, so each step is at a tuple of positions, one in each.
    """
    nodes = [*recorded.nodes]
    operands: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
    pending = [outputs]
    while pending:
        if (positions := pending.pop()) not in operands:
            is_leaf = len(set(positions)) == 1 or nodes[positions[0]][0] in LEAVES
            operands[positions] = (
                [] if is_leaf else [*zip(*(_ordered(nodes[k], forms) for k in positions), strict=True)]
            )
            pending += operands[positions]

    place: dict[tuple[int, ...], int] = {}
    tables: list[Table] = []
    for positions in sorted(operands):
        if len(set(positions)) == 1:
            place[positions] = positions[0]
            continue
        place[positions] = len(nodes)
        if operands[positions]:
            nodes.append((nodes[positions[0]][0], *[place[operand] for operand in operands[positions]]))
        else:
            nodes.append(("parameter", len(parameters) + len(tables)))
            tables.append(_table([_constant(nodes[k], parameters) for k in positions]))
    return Group(Recording(tuple(nodes), (place[outputs],), recorded.inputs), tuple(tables), len(outputs))


def _ordered(node: Node, forms: list[int]) -> Sequence[int]:
    """A node's operands. Those that commute are sorted by their forms, so that equal forms line up."""
    return sorted(node[1:], key=forms.__getitem__) if node[0] in ("add", "mul") else node[1:]


def _table(values: list[Number]) -> Table:
    if all(isinstance(x, float) for x in values):
        return Table(np.array(values))
    return Table.of([*map(rational, values)])
