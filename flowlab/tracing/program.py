"""Programs: traced functions of the time, the state and some parameters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Literal

from flowlab.base import progress
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.numbers.multiprecision import round_up
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.code import LOOPS, Recording, recording
from flowlab.tracing.derivatives import jacobian, symbols
from flowlab.tracing.primitives import Apply
from flowlab.tracing.reverse import gradients
from flowlab.tracing.tape import Symbol, Tape, apply_operation

Variable = Literal["time", "state", "parameters"]


class Program:
    """A traced function of (inputs, parameters), with so many of each.

    The function is called again only if its code depends on the precision. The inputs of a field or an event
    function are the time, followed by the state.
    """

    def __init__(
        self, function: Callable[[SymbolArray, SymbolArray], object] | Recording, inputs: int, parameters: int
    ) -> None:
        self._function = function
        self.inputs, self.parameters = inputs, parameters
        # By the bits, or under None if one trace serves all precisions.
        self._traces: dict[int | None, tuple[Recording, list[Number]]] = {}
        if isinstance(function, Recording):
            self._traces[None] = function, []
        self._jacobians: dict[Variable | tuple[int, ...], Program] = {}
        self.outputs = len(self.trace(FLOAT64.bits)[0].outputs)

    @functools.cached_property
    def has_loops(self) -> bool:
        """Whether its code has sums or calls of routines. Only compiled code can run those."""
        recorded = self.trace(FLOAT64.bits)[0]
        return any(node[0] in LOOPS for node in recorded.nodes) and recorded.code.has_loops

    @property
    def has_quadrature(self) -> bool:
        """Whether it has a sum whose points may depend on the precision."""
        return self.depends_on_bits and self.has_loops

    def trace(self, bits: int) -> tuple[Recording, list[Number]]:
        """The recording for this precision, and the constants that were made its last parameters."""
        # Nearby precisions share a trace, unless a quadrature would have to pay for the spare bits.
        bits = bits if bits <= DOUBLE_DOUBLE.bits or self.has_loops else round_up(bits, 128)
        if found := self._traces.get(None) or self._traces.get(bits):
            return found
        assert not isinstance(self._function, Recording)
        tape = Tape(self.parameters, bits)
        with progress.if_slow("tracing a formula"):
            results = self._function(
                tape.leaves("input", self.inputs), tape.leaves("parameter", self.parameters)
            )
        outputs = tuple(symbol.position for symbol in symbols(tape, results).ravel())
        found = recording(tuple(tape.nodes), outputs, self.inputs), [value for _, value in tape.constants]
        self._traces[bits if tape.depends_on_bits else None] = found
        return found

    @property
    def depends_on_bits(self) -> bool:
        """Whether the function has asked for the precision, and so has a trace for each."""
        return None not in self._traces

    def inline(
        self,
        x: Sequence[Symbol] | SymbolArray,
        p: Sequence[Number] | SymbolArray,
        apply: Apply = apply_operation,
    ) -> SymbolArray:
        """The outputs, as part of the trace that the symbols x belong to."""
        recorded, constants = self._traces.get(None) or self.trace(x[0].tape.bits)
        return recorded.replay(x[0].tape, x, [*p, *constants], apply=apply)

    def jacobian(self, by: Variable) -> Program:
        """The program of the derivatives by the time, the state or the parameters, with a row an output."""

        def matrix(x: SymbolArray, p: SymbolArray) -> SymbolArray:
            if by == "parameters":
                return jacobian(lambda q: self.inline(x, q), p) if len(p) else p
            if by == "time":
                return jacobian(lambda t: self.inline([*t, *x[1:]], p), x[:1])
            return jacobian(lambda y: self.inline([x[0], *y], p), x[1:])

        if by not in self._jacobians:
            self._jacobians[by] = Program(matrix, self.inputs, self.parameters)
        return self._jacobians[by]

    def gradients(self, rows: tuple[int, ...]) -> Program:
        """The program of a few rows of the Jacobian by the state, by backward propagation."""

        def matrix(x: SymbolArray, p: SymbolArray) -> SymbolArray:
            return gradients(lambda y: self.inline([x[0], *y], p)[list(rows)], x[1:])

        if rows not in self._jacobians:
            self._jacobians[rows] = Program(matrix, self.inputs, self.parameters)
        return self._jacobians[rows]


@functools.lru_cache(maxsize=256)
def program_of(recorded: Recording, parameters: int) -> Program:
    """One program for all functions that have this recording. Their constants count as parameters."""
    return Program(recorded, recorded.inputs, parameters)
