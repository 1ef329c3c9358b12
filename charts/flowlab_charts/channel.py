"""Coordinates for pairs of units that merge while their output weights run to opposite infinities.

With u = w₂ − w₁ and d = v₂ − v₁, a pair tends to c φ(w·x) + (a·x) φ′(w·x), where w is the mean of its input
weights, c = v₁ + v₂ and a = du/2. The last coordinate is ±√(d² − |u|²). The plain flow's stiff motion, which
restores a, leaves just that unchanged. So the stiff directions do not turn as the run goes on, and one
Jacobian serves a whole step.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from flowlab_charts.chart import AtlasChart, Weights
from flowlab_charts.shape import Shape
from flowlab_charts.types import NumberArray, Vector

# The two units; the sign by which the second is mirrored, for an odd activation; and the sign of d.
Pair = tuple[int, int, int, int]


@dataclass(frozen=True)
class Channel(AtlasChart):
    """The weights, with each of the `pairs` replaced by its coordinates in the channel.

    w and c take the places of a pair's first unit, and a and the last coordinate those of the second.
    """

    shape: Shape
    pairs: tuple[Pair, ...]
    name = "channel"

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.shape.names(range(self.shape.units))

    @property
    def shown_as(self) -> AtlasChart:
        return Weights(self.coordinates)

    def has_coordinates_of(self, other: AtlasChart) -> bool:
        return self == other

    def from_parent(self, x: Vector) -> NumberArray:
        w, v = self.shape.split(x)
        for i, j, mirror, sign in self.pairs:
            u, d = w[j] * mirror - w[i], v[j] * mirror - v[i]
            w[i], v[i] = (w[i] + w[j] * mirror) / 2, v[i] + v[j] * mirror
            w[j], v[j] = u * d / 2, sign * np.sqrt(d * d - u @ u)
        return self.shape.join(w, v, x)

    def to_parent(self, y: Vector) -> NumberArray:
        w, v = self.shape.split(y)
        for i, j, mirror, _ in self.pairs:
            d = v[j] * np.sqrt((1 + np.sqrt(1 + 16 * (w[j] @ w[j]) / v[j] ** 4)) / 2)
            w[i], w[j] = w[i] - w[j] / d, (w[i] + w[j] / d) * mirror
            v[i], v[j] = (v[i] - d) / 2, (v[i] + d) / 2 * mirror
        return self.shape.join(w, v, y)
