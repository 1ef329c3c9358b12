"""Which entries of a traced function's Jacobian can be nonzero."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from flowlab.tracing.code import Recording
from flowlab.tracing.tape import LEAVES, Node

# A row with more entries than this counts as full, so that the work for each operation is bounded.
MOST_IN_ROW = 256
# With more full rows than this, the whole matrix counts as full.
MOST_FULL_ROWS = 16

_NONE: frozenset[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Sparsity:
    """The variables that each output depends on, or None for a full row."""

    rows: tuple[frozenset[int] | None, ...]


@functools.lru_cache(maxsize=64)
def sparsity_of(recorded: Recording) -> Sparsity | None:
    """The sparsity of the Jacobian by all inputs but the first, or None if it counts as full."""
    last_use = dict.fromkeys(recorded.outputs, len(recorded.nodes))
    for position in reversed(range(len(recorded.nodes))):
        if position in last_use:
            for k in _differentiated(recorded.nodes[position]):
                last_use.setdefault(k, position)

    found: dict[int, frozenset[int] | None] = {}
    for position in sorted(last_use):
        node = recorded.nodes[position]
        variables: frozenset[int] | None = _NONE
        if node[0] == "input" and node[1] > 0:
            variables = frozenset([node[1] - 1])
        for k in set(_differentiated(node)):
            variables = _union(variables, found.pop(k) if last_use[k] == position else found[k])
        found[position] = variables
    rows = tuple(found[k] for k in recorded.outputs)
    return Sparsity(rows) if rows.count(None) <= MOST_FULL_ROWS else None


def _differentiated(node: Node) -> Node:
    """The operands through which a derivative passes."""
    if node[0] in LEAVES or node[0] == "stop_gradient":
        return ()
    if node[0] == "if_less":
        return node[3:]
    return node[1:2] if node[0] == "copy" else node[1:]


def _union(a: frozenset[int] | None, b: frozenset[int] | None) -> frozenset[int] | None:
    """The union of two rows, where None stands for a full one."""
    if a is None or b is None:
        return None
    both = a | b if a and b else a or b
    return both if len(both) <= MOST_IN_ROW else None
