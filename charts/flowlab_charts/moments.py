"""Two units on a scalar input as the measure Σ aᵢ[pᵢ], where p = w²/(1 + w²) and a = vw/√(1 + w²).

The function depends on nothing else. These charts reach past the networks, to nodes pᵢ that are equal,
complex or negative.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart, side
from flowlab_charts.types import Number, NumberArray, Vector


def as_measure(w: Number, v: Number) -> tuple[Number, Number]:
    """The node p and the mass a of one unit."""
    return w * w / (1 + w * w), v * w / np.sqrt(1 + w * w)


@dataclass(frozen=True)
class Moments(AtlasChart):
    """The measure's spread Δ (its variance), skew c (its third central moment over Δ), centre S and mass A.

    The pᵢ − S are the roots of y² − cy − Δ. The fields hold what the measure forgets.
    """

    # 1 if the second unit has the larger |w|.
    order: int = 1
    signs: tuple[int, int] = (1, 1)
    name = "moments"
    coordinates = ("spread", "skew", "centre", "mass")
    extends_weights = True

    def contains(self, y: Vector) -> bool:
        m, D, _, _ = Nodes(self).from_parent(y)
        # Both nodes lie in the unit disc, where the function has a finite norm.
        return (y[3] != 0) & (abs(m * m - D) <= 1) & (2 * abs(m) <= 1 + m * m - D)

    def floors(self) -> list[float]:
        return [DISTANCE_FLOOR**2, DISTANCE_FLOOR, 1.0, 1.0]

    def branch(self, parent: AtlasChart | None, x: Vector) -> AtlasChart:
        return Moments(side(abs(x[1]) - abs(x[0])), (side(x[0]), side(x[1])))

    def from_parent(self, x: Vector) -> Vector:
        return moments_of(*as_measure(x[0], x[2]), *as_measure(x[1], x[3]))

    def to_parent(self, y: Vector) -> Vector:
        spread, skew, centre, mass = y
        gap = self.order * np.sqrt(skew * skew + 4 * spread)
        return self.weights_of(
            [(centre + skew / 2 + half, mass * (1 - skew / (2 * half)) / 2) for half in (-gap / 2, gap / 2)]
        )

    def weights_of(self, units: list[tuple[Number, Number]]) -> NumberArray:
        """The weights on this branch, from the node and the mass of each unit."""
        signed = [*zip(self.signs, units, strict=True)]
        w = [sign * np.sqrt(p / (1 - p)) for sign, (p, _) in signed]
        return np.array([*w, *(sign * a / np.sqrt(p) for sign, (p, a) in signed)])


def moments_of(p1: Number, a1: Number, p2: Number, a2: Number) -> list[Number]:
    """The spread, skew, centre and mass of the measure a₁[p₁] + a₂[p₂]."""
    mass = a1 + a2
    slope = (p2 - p1) / mass
    return [a1 * a2 * slope * slope, (a1 - a2) * slope, p1 + a2 * slope, mass]


@dataclass(frozen=True)
class Nodes(AtlasChart):
    """The measure with nodes m ± √D, mass A and first moment B about m. The chart is regular where A = 0."""

    parent: Moments = Moments()
    name = "nodes"
    coordinates = ("m", "D", "A", "B")
    extends_weights = skips_parents = True

    @property
    def shown_as(self) -> AtlasChart:
        return self.parent

    def branch(self, parent: Any, x: Vector) -> AtlasChart:
        return Nodes(parent)

    def floors(self) -> list[float]:
        return [1.0, 1e-4, 1.0, 1e-4]

    def from_parent(self, x: Vector) -> Vector:
        spread, skew, centre, mass = x
        return [centre + skew / 2, spread + skew * skew / 4, mass, -mass * skew / 2]

    def to_parent(self, y: Vector) -> Vector:
        m, D, A, B = y
        return [D - (B / A) ** 2, -2 * B / A, m + B / A, A]

    def from_weights(self, weights: Vector) -> NumberArray:
        (p1, a1), (p2, a2) = as_measure(weights[0], weights[2]), as_measure(weights[1], weights[3])
        half = (p2 - p1) / 2
        return np.array([p1 + half, half * half, a1 + a2, (a2 - a1) * half])

    def to_weights(self, y: Vector) -> NumberArray:
        m, D, A, B = y
        root = self.parent.order * np.sqrt(D)
        return self.parent.weights_of([(m + half, (A + B / half) / 2) for half in (-root, root)])
