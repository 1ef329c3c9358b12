"""Coordinates for two units with scalar w that merge into a unit and its derivative, and for beyond that.

The input weights are m ± √D. The output weights have the sum A, and the first moment B about m. The pair is
A times the mean of φ on its two input weights, plus B times the divided difference. That is analytic in D,
so D may turn negative, and the weights complex.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart
from flowlab_charts.cluster import InPlaceChart
from flowlab_charts.types import FloatArray, NumberArray, Vector


@dataclass(frozen=True)
class Pair(InPlaceChart):
    """The chart in which m and A take the places of the `first` unit, and D and B those of the `second`.

    The second's weights count with this `sign`. `order` is the sign of its input weight less the first's. An
    odd unit that becomes linear merges with its own mirror image. Then `first` and `second` are one unit, m
    and A are zero, D is w², and B is vw.
    """

    first: int
    second: int
    sign: int
    order: int
    parent: Pair | None = None
    name = "pair"
    extends_weights = True

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        names = [f"{letter}{self.first + 1}_{self.second + 1}" for letter in "mADB"]
        return self.renamed(dict(zip(self.places, names, strict=True)))

    @property
    def places(self) -> list[int]:
        """The places of m, A, D and B. For one unit, the first two repeat the last two."""
        units = self.units
        return [place for k in (self.first, self.second) for place in (units.inputs[k][0], units.outputs[k])]

    @property
    def shown_as(self) -> AtlasChart:
        return self

    @property
    def map_identity(self) -> tuple[int, int, int]:
        return self.first, self.second, self.sign

    def floors(self) -> list[float]:
        floors = super().floors()
        floors[self.places[2]] = DISTANCE_FLOOR**2
        return floors

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        """D passes through zero as a regular coordinate, whose natural size is (B/A)²."""
        sizes = (self.parent.magnitudes(sizes) if self.parent else sizes).copy()
        _, A, D, B = sizes[:, self.places].T
        sizes[:, self.places[2]] = np.fmax(D, 1 if self.first == self.second else np.fmin((B / A) ** 2, 1))
        return sizes

    def from_parent(self, x: Vector) -> NumberArray:
        y = np.array(x)
        w1, v1, w2, v2 = y[self.places] * np.array([1, 1, self.sign, self.sign], dtype=object)
        half = (w2 - w1) / 2
        if self.first == self.second:
            y[self.places[2:]] = w1 * w1, v1 * w1
        else:
            y[self.places] = w1 + half, v1 + v2, half * half, (v2 - v1) * half
        return y

    def to_parent(self, y: Vector) -> NumberArray:
        x = np.array(y)
        m, A, D, B = x[self.places]
        half, sign = self.order * np.sqrt(D), self.sign
        if self.first == self.second:
            x[self.places[2:]] = -half, -B / half
        else:
            x[self.places] = m - half, (A - B / half) / 2, sign * (m + half), sign * (A + B / half) / 2
        return x
