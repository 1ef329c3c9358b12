"""Models that are sums Σ vᵢ φ(wᵢ; x) of units with scalar w."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from flowlab.tracing.continuation import complex_value, taylor_coefficients
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart
from flowlab_charts.units import HiddenUnits


class Unit(Protocol):
    """A unit at one sample, as a function of its w."""

    def series(self, w: Symbol, terms: int) -> np.ndarray:
        """Its Taylor coefficients about w."""


class Neuron(NamedTuple):
    """The `Unit` φ(wx). The `programs` are those of φ and φ′."""

    programs: tuple[Program, Program]
    x: Symbol

    def series(self, w: Symbol, terms: int) -> np.ndarray:
        return taylor_coefficients(self.programs[0], w * self.x, self.x, terms)

    def on_pair(self, m: Symbol, D: Symbol, order: int, is_complex: bool) -> np.ndarray:
        """The mean and the divided difference of the unit, or of its derivative, on the weights m ± √D."""
        half, program = (-D if is_complex else D).sqrt(), self.programs[order]
        if is_complex:
            mean, difference = complex_value(program, m * self.x, half * self.x)
        else:
            above, below = (program.inline([w * self.x], ())[0] for w in (m + half, m - half))
            mean, difference = (above + below) / 2, (above - below) / 2
        return np.array([mean, difference / half]) * self.x**order


class Tangents(NamedTuple):
    """At one sample: a basis of the tangent space, the model's value, and a part of the teacher's."""

    basis: np.ndarray
    value: Any
    teacher: Any


@dataclass(frozen=True)
class UnitSum(ABC):
    """In its methods, p are the model's parameters.

    Any weight that belongs to no unit is added to the sum.
    """

    units: HiddenUnits

    @abstractmethod
    def teacher(self, p: Any) -> list[tuple[Any, Any]]:
        """Its units, each as (w, v). There are none if the model learns from data."""

    @abstractmethod
    def length(self, w: Any, largest_input: Any) -> Any:
        """About the radius within which a unit's Taylor series in w converges."""

    def room(self, m: Any, D: Any, largest_input: Any) -> Any:
        """Positive where a pair with the complex weights m ± √D has averages that can be computed."""
        return 1 + 0 * D

    def loss_in(self, chart: AtlasChart, y: np.ndarray, p: np.ndarray) -> Any:
        """In a chart with pairs, whose weights may be complex.

        Only output weights of opposite signs form one.
        """
        raise NotImplementedError

    @abstractmethod
    def normal_equations(
        self,
        w: np.ndarray,
        p: np.ndarray,
        tangents: Callable[[Unit], Tangents],
        others: list[tuple[Any, Any]],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and the right side for the projection of a target on the tangent space.

        The target is the data, or else the sum of `Tangents.teacher` and of the teacher's units in `others`.
        w has about each unit's input weight, for a quadrature to go by.
        """
