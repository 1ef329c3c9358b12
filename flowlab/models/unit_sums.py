"""Models that are sums Σ vᵢ φ(wᵢ; x) of units with scalar w."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.table import Table
from flowlab.numbers.types import Number, NumberArray, SymbolArray
from flowlab.tracing.continuation import complex_value, taylor_coefficients
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart
from flowlab_charts.units import HiddenUnits


class Unit(Protocol):
    """A unit at one sample, as a function of its w."""

    def series(self, w: Symbol, terms: int) -> SymbolArray:
        """The first `terms` Taylor coefficients about w."""


class Neuron(NamedTuple):
    """The `Unit` φ(wx). The `programs` are those of φ and φ′."""

    programs: tuple[Program, Program]
    x: Symbol

    def series(self, w: Symbol, terms: int) -> SymbolArray:
        return taylor_coefficients(self.programs[0], w * self.x, self.x, terms)

    def on_pair(self, m: Symbol, D: Symbol, order: int, is_complex: bool) -> SymbolArray:
        """The mean and the divided difference of the unit, or of its derivative, on the weights m ± √D."""
        half, program = (-D if is_complex else D).sqrt(), self.programs[order]
        if is_complex:
            mean, difference = complex_value(program, m * self.x, half * self.x)
        else:
            above, below = (program.inline([w * self.x], ())[0] for w in (m + half, m - half))
            mean, difference = (above + below) / 2, (above - below) / 2
        return np.array([mean, difference / half]) * self.x**order


class Tangents(NamedTuple):
    """A basis of the tangent space, the model's value, and a part of the teacher's, at one sample."""

    basis: SymbolArray
    value: Symbol | Number
    teacher: Symbol | Number


@dataclass(frozen=True)
class UnitSum(ABC):
    """A model that is a sum of units with scalar w. Any weight that belongs to no unit is added to the sum.

    In the methods, p are the model's parameters.
    """

    units: HiddenUnits

    @abstractmethod
    def teacher(self, p: Sequence[Number | Table] | NumberArray) -> list[tuple[Symbol | mpfr, Symbol | mpfr]]:
        """The teacher's units, each as (w, v). There are none if the model learns from data."""

    @abstractmethod
    def length(self, w: Symbol | mpfr, largest_input: Symbol | mpfr) -> Symbol | mpfr:
        """The approximate radius of convergence of a unit's Taylor series about w."""

    def room(self, m: Symbol | mpfr, D: Symbol | mpfr, largest_input: Symbol | mpfr) -> Symbol | mpfr:
        """A margin that is positive where the averages of a pair at the complex m ± √D can be computed."""
        return 1 + 0 * D

    def loss_in(self, chart: AtlasChart, y: SymbolArray, p: SymbolArray) -> Symbol:
        """The loss in a chart with pairs, whose weights may be complex.

        Only units whose output weights have opposite signs form a pair.
        """
        raise NotImplementedError

    @abstractmethod
    def normal_equations(
        self,
        w: SymbolArray,
        p: SymbolArray,
        tangents: Callable[[Unit], Tangents],
        others: list[tuple[Symbol, Symbol]],
    ) -> tuple[SymbolArray, SymbolArray]:
        """The matrix and the right side for the projection of a target on the tangent space.

        The target is the data, or else the sum of `Tangents.teacher` and of the teacher's units in `others`.
        w has about each unit's input weight, for a quadrature to go by.
        """
