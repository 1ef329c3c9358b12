"""Charts that are regular where a unit becomes a step, or its mirror image: where a node P reaches ±1.

There 1 − P² vanishes as Δ⁴, and Δ crosses zero at a finite speed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart, side
from flowlab_charts.moments import Moments, as_measure, moments_of
from flowlab_charts.types import Number, NumberArray, Vector


def _outer_node(end: int, small: Number, log: Number) -> tuple[Number, Number]:
    """The node P, whose sign is `end`, and √(1 − P²), from log = ln((1 − P²)/small⁴)."""
    room = small * small * np.exp(log / 2)
    return end * np.sqrt((1 - room) * (1 + room)), room


@dataclass(frozen=True)
class Step(AtlasChart):
    """The moments, with ln((1 − P²)/Δ⁴) in place of the skew. P is the node that is larger in size."""

    parent: Moments = Moments()  # noqa: RUF009
    # The sign of P.
    end: int = 1
    name = "step"
    coordinates = ("spread", "sharpness", "centre", "mass")
    extends_weights = True

    def contains(self, y: Vector) -> bool:
        return (y[3] != 0) & (y[0] ** 4 * np.exp(y[1]) < 1)

    def floors(self) -> list[float]:
        return [DISTANCE_FLOOR**2, 1.0, 1.0, 1.0]

    def branch(self, parent: Any, x: Vector) -> AtlasChart:
        return Step(parent, side(x[2] + x[1] / 2))

    def from_parent(self, x: Vector) -> Vector:
        spread, skew, centre, mass = x
        size = abs(centre + skew / 2) + np.sqrt(spread + skew * skew / 4)
        return [spread, np.log((1 - size) * (1 + size) / spread**4), centre, mass]

    def to_parent(self, y: Vector) -> Vector:
        spread, sharpness, centre, mass = y
        offset = _outer_node(self.end, spread, sharpness)[0] - centre
        return [spread, offset - spread / offset, centre, mass]


@dataclass(frozen=True)
class Edge(AtlasChart):
    """The measure a[p] + b[P], with ln((1 − P²)/b⁴) in place of P. It is regular where a + b = 0 too."""

    parent: Step = Step()
    name = "edge"
    coordinates = ("b", "sharpness", "p", "a")
    extends_weights = skips_parents = True

    @property
    def shown_as(self) -> AtlasChart:
        return self.parent

    def outer_node(self, y: Vector) -> tuple[Number, Number]:
        """The node P, and √(1 − P²)."""
        return _outer_node(self.parent.end, y[0], y[1])

    def floors(self) -> list[float]:
        return [DISTANCE_FLOOR**2, 1.0, 1.0, DISTANCE_FLOOR]

    def branch(self, parent: Any, x: Vector) -> AtlasChart:
        return Edge(parent)

    def from_parent(self, x: Vector) -> Vector:
        spread, sharpness, centre, mass = x
        offset = _outer_node(self.parent.end, spread, sharpness)[0] - centre
        ratio = mass / (offset * offset + spread)
        return [
            ratio * spread,
            sharpness - 4 * np.log(abs(ratio)),
            centre - spread / offset,
            ratio * offset**2,
        ]

    def to_parent(self, y: Vector) -> Vector:
        b, sharpness, p, a = y
        P = self.outer_node(y)[0]
        spread, _, centre, mass = moments_of(p, a, P, b)
        return [spread, sharpness - 4 * np.log(abs(a) * ((P - p) / mass) ** 2), centre, mass]

    def from_weights(self, weights: Vector) -> NumberArray:
        first, second = (np.array(as_measure(weights[k], weights[k + 2])) for k in (0, 1))
        # A selection without a branch: 1 if the second unit is the outer one, and otherwise 0.
        share = (1 + (second[0] - first[0]) / abs(second[0] - first[0])) / 2
        (p, a), (P, b) = first * share + second * (1 - share), second * share + first * (1 - share)
        return np.array([b, np.log((1 - P) * (1 + P) / b**4), p, a])

    def to_weights(self, y: Vector) -> NumberArray:
        (b, _, p, a), moments = y, self.parent.parent
        return moments.weights_of([(p, a), (self.outer_node(y)[0], b)][:: moments.order])
