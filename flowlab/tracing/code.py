"""Straight-line code: what is left of a tape once all that its results do not need is gone."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np

from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.primitives import PRIMITIVES, Apply
from flowlab.tracing.tape import LEAVES, Node, Symbol, Tape, apply_operation

# Sums over a grid, and the routines of linear algebra.
LOOPS = frozenset({"total", "triangle", "call"})


@dataclass(frozen=True, eq=False)
class Code:
    """Straight-line code: nodes in the order of their evaluation, and the positions of the results."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    @functools.cached_property
    def operations(self) -> frozenset[str]:
        return frozenset(node[0] for node in self.nodes) - LEAVES

    @property
    def has_loops(self) -> bool:
        """Whether it has sums or calls of routines. Only compiled code can run those."""
        return not self.operations.isdisjoint(LOOPS)

    @functools.cached_property
    def inputs(self) -> int:
        """The number of inputs that the code reads."""
        return sum(node[0] == "input" for node in self.nodes)

    @functools.cached_property
    def reads_time(self) -> bool:
        return ("input", 0) in self.nodes

    @functools.cached_property
    def literals(self) -> list[gmpy2.mpq]:
        return [gmpy2.mpq(*node[1:]) for node in self.nodes if node[0] == "literal"]

    @functools.cached_property
    def _python(self) -> Callable[..., list[gmpy2.mpfr]]:
        """The code as a Python function of the inputs, the parameters and the literals."""
        literals, lines = itertools.count(), ["def run(input, parameter, literal):"]
        for position, (operation, *operands) in enumerate(self.nodes):
            if operation == "literal":
                expression = f"literal[{next(literals)}]"
            elif operation in LEAVES:
                expression = f"{operation}[{operands[0]}]"
            else:
                expression = PRIMITIVES[operation].expression.format(*(f"x{k}" for k in operands))
            lines.append(f" x{position} = {expression}")
        lines.append(f" return [{', '.join(f'x{k}' for k in self.outputs)}]")
        scope: dict[str, Any] = {"gmpy2": gmpy2}
        exec("\n".join(lines), scope)
        return scope["run"]

    def in_mpfr(self, parameters: Sequence[gmpy2.mpfr]) -> Callable[[Sequence[gmpy2.mpfr]], list[gmpy2.mpfr]]:
        """The code as a function of its inputs, with the literals rounded to the current precision."""
        run, constants = self._python, [gmpy2.mpfr(literal) for literal in self.literals]
        return lambda inputs: run(inputs, parameters, constants)


@dataclass(frozen=True, eq=False)
class Recording:
    """A finished tape. Equal tapes share one recording, and with it all that was compiled from it."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    inputs: int

    @functools.cached_property
    def code(self) -> Code:
        """The code that runs take, without markers and unused nodes."""
        tape = Tape(0, 0)
        return _finish(tape, self.replay(tape, tape.leaves("input", self.inputs), keeps_markers=False))

    @functools.cached_property
    def kinks(self) -> set[tuple[int, ...]]:
        """The positions of what is compared at each of the kinks, which `kinks.py` describes."""
        if not (marks := {k for k, node in enumerate(self.nodes) if node[0] == "kink"}):
            return set()
        needed = (self.nodes[k] for k in _needed(self.nodes, self.outputs))
        return {node[1:3] for node in needed if node[0] in ("abs", "if_less") and node[1] in marks}

    @functools.cached_property
    def has_kinks(self) -> bool:
        """Whether any of the kinks depends on the inputs."""
        compared = [k for kink in self.kinks for k in kink]
        return bool(compared) and any(self.nodes[k][0] == "input" for k in _needed(self.nodes, compared))

    @property
    def pruned(self) -> Recording:
        """This recording without unused nodes, but for the literals that every tape starts with."""
        tape = Tape(0, 0)
        first = [Symbol(tape, position) for position in range(len(tape.nodes))]
        code = _finish(tape, np.array([*first, *self.replay(tape, tape.leaves("input", self.inputs))]))
        return Recording(code.nodes, code.outputs[len(first) :], self.inputs)

    @functools.cached_property
    def code_for_proofs(self) -> Code:
        """The code for proofs: it takes the second operand of each `alternative`, and `code` the first."""
        tape = Tape(0, 0)
        inputs = tape.leaves("input", self.inputs)
        return _finish(tape, self.replay(tape, inputs, keeps_markers=False, alternative=1, apply=_dividing))

    @functools.cached_property
    def tangent(self) -> Code:
        """Code for the outputs' directional derivative.

        Its inputs are those of the recording, followed by a change of each but the first.
        """
        tape = Tape(0, 0)
        inputs = tape.leaves("input", 2 * self.inputs - 1)
        time, state, direction = inputs[0], inputs[1 : self.inputs], inputs[self.inputs :]
        _, change = linearize(lambda y: self.replay(tape, [time, *y]), state)
        outputs = tuple(symbol.position for symbol in change(direction))
        return Recording(tuple(tape.nodes), outputs, len(inputs)).code

    def replay(
        self,
        tape: Tape,
        inputs: Sequence[Number] | SymbolArray,
        parameters: Sequence[Number] | SymbolArray | None = None,
        keeps_markers: bool = True,
        alternative: int = 0,
        apply: Apply = apply_operation,
    ) -> SymbolArray:
        """Record the nodes again on `tape`, with these inputs and parameters, and return the outputs.

        Without `keeps_markers`, the markers `stop_gradient`, `variation` and `kink` are dropped, as code
        needs none of them, and each "alternative" node becomes its operand number `alternative`.
        """
        values: dict[int, Symbol] = {}
        nodes = self.nodes
        if not keeps_markers:
            nodes = tuple([("copy", x[1 + alternative]) if x[0] == "alternative" else x for x in nodes])
        for position in _needed(nodes, self.outputs):
            node = nodes[position]
            operation, operands = node[0], [values[k] for k in _operands(node)]
            if operation in LEAVES:
                given = inputs if operation == "input" else parameters if operation == "parameter" else None
                values[position] = tape.record(node) if given is None else tape.symbol(given[node[1]])
            elif operation == "copy" or (operation in ("stop_gradient", "kink") and not keeps_markers):
                values[position] = operands[0]
            elif operation == "variation" and not keeps_markers:
                values[position] = tape.symbol(0)
            else:
                values[position] = apply(operation, *operands)
        return np.fromiter((values[position] for position in self.outputs), dtype=object)


recording = functools.lru_cache(maxsize=512)(Recording)


def _dividing(operation: str, first: Symbol, *others: Symbol) -> Symbol:
    """An `Apply` that does not simplify 0/x, since a proof has to show that x is not zero."""
    if operation == "div":
        return first.tape.record((operation, first.position, others[0].position))
    return first.apply(operation, *others)


def _operands(node: Node) -> Node:
    return () if node[0] in LEAVES else node[1:2] if node[0] == "copy" else node[1:]


def _needed(nodes: Sequence[Node], outputs: Sequence[int]) -> list[int]:
    """The positions of the outputs and of all that they depend on, in order."""
    needed = set(outputs)
    for position in reversed(range(len(nodes))):
        if position in needed:
            needed.update(_operands(nodes[position]))
    return sorted(needed)


def _finish(tape: Tape, results: SymbolArray) -> Code:
    """The code for these results: the nodes that they need, renumbered."""
    outputs = [symbol.position for symbol in results]
    renumbered = {old: new for new, old in enumerate(_needed(tape.nodes, outputs))}
    nodes = (tape.nodes[old] for old in renumbered)
    return Code(
        tuple(node if node[0] in LEAVES else (node[0], *(renumbered[k] for k in node[1:])) for node in nodes),
        tuple(renumbered[k] for k in outputs),
    )
