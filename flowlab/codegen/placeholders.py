"""What stands for a user's function in a run that was loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Numbers, Traced
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.json_values import Json
from flowlab.numbers.multiprecision import precision, to_float
from flowlab.numbers.types import Number, NumberArray
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.piecewise import PiecewiseTrace
from flowlab.tracing.tape import Symbol


class Stored(Protocol):
    """A program that was read from a file."""

    inputs: int
    outputs: int
    is_smooth: bool

    def trace(self, arguments: Sequence[Number]) -> Traced | PiecewiseTrace: ...


@dataclass(frozen=True, eq=False)
class Placeholder:
    """Stands for a user's function in a run that was loaded. With a `program`, it computes the same."""

    name: str
    program: Stored | None = None
    # All that the file says of the function.
    described: Json | None = None

    def __call__(self, *given: Number | Numbers) -> NumberArray:
        if self.program is None or not isinstance(trace := self.program.trace(()), Traced):
            raise InputError(
                f"{self.name!r} is your own, and the file holds no program of it that reaches here"
            )
        numbers = np.concatenate([np.array(part, dtype=object).ravel() for part in given])
        # Only an equation or an event takes the time.
        x = [numbers[0], *numbers][-trace.inputs :]
        if tape := next((number.tape for number in x if isinstance(number, Symbol)), None):
            return trace.program.inline(symbols(tape, x), trace.parameters)
        with precision(2 * DOUBLE_DOUBLE.bits):
            return to_float(trace([mpfr(float(number)) for number in x]))


def name_of(function: object) -> str:
    """The name by which files and messages know a user's function."""
    if isinstance(function, Placeholder):
        return function.name
    return str(getattr(function, "__name__", type(function).__name__))
