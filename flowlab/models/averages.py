"""The weighted points over which a model's loss is averaged: a data set, or the nodes of a quadrature."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from gmpy2 import mpq

from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol


class Sample(NamedTuple):
    """One point of a grid, which stands for them all."""

    grid: SumRange
    weight: Symbol
    inputs: np.ndarray
    targets: np.ndarray


class Average(Protocol):
    @property
    def parameters(self) -> int: ...

    def sample(self, x: np.ndarray, p: np.ndarray) -> Sample:
        """At the weights x. Its points may depend on those, but carry no derivative."""


@dataclass(frozen=True)
class DataAverage:
    """The mean over a data set.

    The parameters are a table for each input and target, and then their length.
    """

    inputs: int
    targets: int

    @property
    def parameters(self) -> int:
        return self.inputs + self.targets + 1

    def sample(self, x: np.ndarray, p: np.ndarray) -> Sample:
        *tables, count = p[: self.parameters]
        grid = SumRange.line(count)
        values = np.array([*map(grid.sample, tables)], dtype=object)
        return Sample(grid, grid.within(1 / count), values[: self.inputs], values[self.inputs :])


def error_exponent(like: Symbol) -> int:
    """A quadrature's error is to be exp(−this).

    That leaves room for poles of high order and for powers of x.
    """
    bare = like.tape.bits * math.log(2)
    return math.ceil(bare + 3 * math.log(bare) + 2)


def limited(count: Symbol, step: Symbol, most: int) -> tuple[Symbol, Symbol]:
    """A rule's number of nodes and its step. If it would need more than `most`, the step is NaN."""
    return count.if_less(most, count, 1), step * count.if_less(most, 1, -1).sqrt()


def rough(x: float) -> mpq:
    """A constant that only shapes a rule needs few digits."""
    return mpq(round(x * 256), 256)
