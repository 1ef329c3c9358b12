"""The weighted points over which a model's loss is averaged: a data set, or the nodes of a quadrature."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.types import SymbolArray
from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol


class Sample(NamedTuple):
    """The summand's point in a sum over `grid`: symbols for its weight, its inputs and its targets."""

    points: SumRange
    weight: Symbol
    inputs: SymbolArray
    targets: SymbolArray


class Average(Protocol):
    """A weighted sum over samples. It takes the first `parameters` of the objective's parameters."""

    @property
    def parameters(self) -> int: ...

    def sample(self, x: SymbolArray, p: SymbolArray) -> Sample:
        """The symbolic sample at the weights x. The nodes may depend on x, but carry no derivative."""


@dataclass(frozen=True)
class DataAverage:
    """The mean over a data set.

    Its parameters are a table for each input and each target, and then the number of samples.
    """

    inputs: int
    targets: int

    @property
    def parameters(self) -> int:
        return self.inputs + self.targets + 1

    def sample(self, x: SymbolArray, p: SymbolArray) -> Sample:
        *tables, count = p[: self.parameters]
        grid = SumRange.line(count)
        values = np.array([*map(grid.sample, tables)], dtype=object)
        return Sample(grid, grid.within(1 / count), values[: self.inputs], values[self.inputs :])


def error_exponent(like: Symbol) -> int:
    """The n for which a quadrature should err by exp(−n), at the precision of the trace of `like`.

    It leaves room for poles of high order and for powers of x.
    """
    bare = like.tape.bits * math.log(2)
    return math.ceil(bare + 3 * math.log(bare) + 2)


def limited(count: Symbol, step: Symbol, most: int) -> tuple[Symbol, Symbol]:
    """A quadrature's number of nodes and its step. If it would need over `most` nodes, the step is NaN."""
    return count.if_less(most, count, 1), step * count.if_less(most, 1, -1).sqrt()


def rough(x: float) -> mpq:
    """x to the nearest 1/256. A constant that only places a quadrature's nodes needs few digits."""
    return mpq(round(x * 256), 256)
