"""A Python function of inputs and parameters, traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.arithmetic.multiprecision import round_up
from flowlab.tracing.code import Recording, recording
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.tape import Tape


class Program:
    """A Python function of (inputs, parameters), traced."""

    def __init__(
        self, function: Callable[[np.ndarray, np.ndarray], Any], inputs: int, parameters: int
    ) -> None:
        self.function, self.inputs, self.parameters = function, inputs, parameters
        self._traces: dict[int | None, tuple[Recording, list[Any]]] = {}
        self.outputs = len(self.trace(FLOAT64.bits)[0].outputs)

    def trace(self, bits: int) -> tuple[Recording, list[Any]]:
        """The recording for this precision, and the constants that were made its last parameters."""
        bits = bits if bits <= DOUBLE_DOUBLE.bits else round_up(bits, 128)
        if found := self._traces.get(None) or self._traces.get(bits):
            return found
        tape = Tape(self.parameters, bits)
        results = self.function(tape.leaves("input", self.inputs), tape.leaves("parameter", self.parameters))
        outputs = tuple(symbol.position for symbol in symbols(tape, results).flat)
        found = recording(tuple(tape.nodes), outputs, self.inputs), [value for _, value in tape.constants]
        self._traces[bits if tape.depends_on_bits else None] = found
        return found
