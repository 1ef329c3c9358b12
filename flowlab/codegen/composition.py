"""Functions that are made of others."""

import functools
from collections.abc import Sequence

import numpy as np

from flowlab.codegen.functions import Function, Pointwise, Traced
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol


class Composed(Function):
    """outer(t, inner(t, y)), where `outer` cannot be traced. It has no tangent, so it cannot be a field."""

    def __init__(self, outer: Function, inner: Function) -> None:
        self.outer, self.inner, self.inputs, self.outputs = outer, inner, inner.inputs, outer.outputs

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        outer, inner = self.outer.in_mpfr(), self.inner.in_mpfr()
        return lambda x: outer(inner(x))


class _Stacked(Function):
    """The outputs of several functions, of which some are not traced."""

    def __init__(self, parts: Sequence[Function]) -> None:
        self.parts, self.inputs, self.outputs = parts, parts[0].inputs, sum(part.outputs for part in parts)

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        parts = [part.in_mpfr(tangent) for part in self.parts]
        return lambda x: [value for part in parts for value in part(x)]


def stack(parts: Sequence[Function]) -> Function | None:
    """One function with the outputs of all the parts, or None if there are none."""
    if len(parts) < 2:
        return next(iter(parts), None)
    traced = [part for part in parts if isinstance(part, Traced)]
    if len(traced) < len(parts):
        return _Stacked(parts)
    return Traced(
        _stacked(*(part.program for part in traced)),
        [p for part in traced for p in part.parameters],
        unrolls=all(part.unrolls for part in traced),
    )


@functools.lru_cache(maxsize=64)
def _stacked(*programs: Program) -> Program:
    ends = np.cumsum([program.parameters for program in programs])

    def together(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        shares = zip(programs, np.split(p, ends[:-1]), strict=True)
        return [y for program, share in shares for y in program.inline(x, share)]

    return Program(together, programs[0].inputs, int(ends[-1]))
