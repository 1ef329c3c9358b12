"""δ = (1 − z²)u² and γ = z(1 − z²)u³, with s and r. The Fisher matrix is regular here up to the overlap set.

The map is two-to-one, since (u, z) and (−u, −z) are one network. It has no inverse at δ = 0, nor inside
the cusp δ < 0, |γ| < |δ|^(3/2).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart, side
from flowlab_charts.overlap import Overlap
from flowlab_charts.types import Number, NumberArray, Vector


@dataclass(frozen=True)
class Blowdown(AtlasChart):
    """The chart (δ, γ, s, r) of two units, on the branch where u has this sign."""

    sign_of_u: int = 1
    name = "blowdown"
    coordinates = ("delta", "gamma", "s", "r")
    parent = Overlap()

    def contains(self, y: Vector) -> bool:
        delta, gamma, _, r = y
        return (delta != 0) & (gamma * gamma + delta**3 > 0) & (r != 0)

    def boundary(self, y: Vector) -> Number:
        return y[0]

    def floors(self) -> list[float]:
        return [DISTANCE_FLOOR**2, DISTANCE_FLOOR**3, 1.0, 1.0]

    def branch(self, parent: AtlasChart | None, x: Vector) -> AtlasChart:
        return Blowdown(side(x[0]))

    def from_parent(self, x: Vector) -> Vector:
        u, z, s, r = x
        delta = (1 - z) * (1 + z) * u * u
        return [delta, delta * z * u, s, r]

    def to_parent(self, y: Vector) -> Vector:
        delta, gamma, s, r = y
        c = gamma / delta
        u = self.sign_of_u * np.sqrt(c * c + delta)
        return [u, c / u, s, r]

    def self_by_parent(self, y: Vector) -> NumberArray:
        delta, (u, z, _, _) = y[0], self.to_parent(y)
        return _beside_identity([[2 * delta / u, -2 * z * u * u], [3 * z * delta, (1 - 3 * z * z) * u**3]])

    def parent_by_self(self, y: Vector) -> NumberArray:
        delta, (u, z, _, _) = y[0], self.to_parent(y)
        rows = [[(1 - 3 * z * z) * u / (2 * delta), z / delta], [-3 * z / (2 * u * u), 1 / u**3]]
        return _beside_identity(rows)


def _beside_identity(block: list[list[Number]]) -> NumberArray:
    """The block-diagonal matrix of a 2 × 2 block and the identity of order 2."""
    matrix = np.eye(4, dtype=object)
    matrix[:2, :2] = block
    return matrix
