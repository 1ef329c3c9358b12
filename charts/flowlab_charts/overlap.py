"""u = w₂ − w₁, z = (v₁ − v₂)/r, s = (v₁w₁ + v₂w₂)/r and r = v₁ + v₂, for any pair of units.

The other units' weights follow. The distance u keeps its full relative accuracy.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart, Weights
from flowlab_charts.shape import Shape
from flowlab_charts.types import BoolArray, FloatArray, Number, NumberArray, Vector

# A start has u = 0, or |u| ≥ 10^-MIN_EXPONENT.
MIN_EXPONENT = 30

# The pair's w₁, w₂, v₁ and v₂, and the other weights.
_Parts = tuple[NumberArray, NumberArray, Number, Number, NumberArray]


@dataclass(frozen=True)
class Overlap(AtlasChart):
    """The chart (u, z, s, r) of a `pair` of units. If the output weights are fixed, z and r are left out."""

    shape: Shape = Shape()  # noqa: RUF009
    pair: tuple[int, int] = (0, 1)
    name = "overlap"
    is_rational = is_optional = True

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        shape = self.shape
        return tuple(
            self.join(shape.components("u"), "z", shape.components("s"), "r", shape.names(self.others))
        )

    @functools.cached_property
    def others(self) -> list[int]:
        """The units outside the pair."""
        return [unit for unit in range(self.shape.units) if unit not in self.pair]

    def join(self, u: Vector, z: Number, s: Vector, r: Number, rest: Vector) -> NumberArray:
        """A point from its parts. `rest` has the other units' weights, and any output bias."""
        return np.array([*u, *self.shape.if_free(z), *s, *self.shape.if_free(r), *rest], dtype=object)

    def split(self, y: Vector) -> tuple[NumberArray, Number, NumberArray, Number, NumberArray]:
        """The inverse of `join`: u, z, s, r and the rest."""
        y, n = np.array(y, dtype=object), self.shape.inputs
        if self.shape.fixed_outputs is None:
            return y[:n], y[n], y[n + 1 : 2 * n + 1], y[2 * n + 1], y[2 * n + 2 :]
        v1, v2 = (self.shape.fixed_outputs[unit] for unit in self.pair)
        return y[:n], (v1 - v2) / (v1 + v2), y[n : 2 * n], v1 + v2, y[2 * n :]

    def contains(self, y: Vector) -> bool:
        return self.split(y)[3] != 0

    def floors(self) -> list[float]:
        n = self.shape.inputs
        return [DISTANCE_FLOOR] * n + [1.0] * (self.shape.size - n)

    def error_scale(self, floors: Sequence[float], is_centred: bool) -> tuple[Vector, FloatArray, FloatArray]:
        """u counts as one vector. The offsets of s and r from the plateau are measured against it."""
        n, rest = self.shape.inputs, np.zeros(self.shape.size - 2 * self.shape.each)
        leads = self.join(np.ones(n), 0, np.zeros(n), 0, rest).astype(float)
        share = float(is_centred)
        follows = self.join(np.ones(n), 0, np.full(n, share), share, rest + share).astype(float)
        return np.where(follows > leads, min(floors[0], 1), floors), leads, follows

    def distortion(self, weights: Vector, y: Vector) -> Number:
        """The distortion is large where r nears 0 at a finite u, and where one unit is far the larger."""
        w, (u, z, _, _, _) = self.shape.split(weights)[0], self.split(y)
        smaller = np.minimum(*(1 + w[unit] @ w[unit] for unit in self.pair))
        return (u @ u) * (1 + z * z * (u @ u) / (1 + u @ u)) / smaller

    def loss_of_small_weights(self, weights: Vector) -> Number:
        """This distortion is large where one w is small beside u, while one v is far the larger."""
        w1, w2, v1, v2, _ = self._units(weights)
        apart, outputs = (w2 - w1) @ (w2 - w1), v1 * v1 + v2 * v2
        smaller = np.minimum(w1 @ w1, w2 @ w2) * outputs + apart * np.minimum(v1 * v1, v2 * v2)
        return apart * outputs / (smaller + DISTANCE_FLOOR**2)

    def can_start(self, y: Vector) -> bool:
        u, z = self.split(y)[:2]
        return abs(z) * max(abs(u)) < 1e6

    def degenerates(self, rows: FloatArray) -> BoolArray:
        n = self.shape.inputs
        z = rows[:, n] if self.shape.fixed_outputs is None else float(self.split(rows[0])[1])
        return abs(z) * np.clip((rows[:, :n] ** 2).sum(axis=1), 1e-14, 1) > 1e6

    def are_regular(self, rows: FloatArray, resolution: float) -> BoolArray:
        named = dict(zip(self.coordinates, abs(rows).T, strict=True))
        u = functools.reduce(np.maximum, abs(rows.T[: self.shape.inputs]))
        is_resolved = (1 + u) * (1 + named.get("z", 0)) < resolution
        n = self.shape.inputs
        if self.shape.fixed_outputs is None:
            # Near its mirror image the overlap set needs `MirroredOverlap`. This is w₁ + w₂.
            total = 2 * rows[:, n + 1 : 2 * n + 1] + rows[:, :n] * rows[:, n, None]
            is_resolved &= functools.reduce(np.maximum, abs(total.T)) > 1e-3 * u
        return is_resolved & (u > 2 * 10.0**-MIN_EXPONENT) & (named.get("r", 1) > 0)

    def to_parent(self, y: Vector) -> NumberArray:
        u, z, s, r, rest = self.split(y)
        return self._weights(
            s + u * ((z - 1) / 2), s + u * ((z + 1) / 2), r * (1 + z) / 2, r * (1 - z) / 2, rest
        )

    def from_parent(self, x: Vector) -> NumberArray:
        w1, w2, v1, v2, rest = self._units(x)
        r = v1 + v2
        return self.join(w2 - w1, (v1 - v2) / r, (w1 * v1 + w2 * v2) / r, r, rest)

    def pull(self, y: Vector, dy: Vector) -> NumberArray:
        (u, z, _, r, _), (du, dz, ds, dr, rest) = self.split(y), self.split(dy)
        if self.shape.fixed_outputs is not None:
            dz = dr = 0
        shift = ds + u * dz / 2 if self.shape.fixed_outputs is None else ds
        dv1, dv2 = (dr * (1 + z) + r * dz) / 2, (dr * (1 - z) - r * dz) / 2
        return self._weights(shift + du * ((z - 1) / 2), shift + du * ((z + 1) / 2), dv1, dv2, rest)

    def push(self, y: Vector, dx: Vector) -> NumberArray:
        (u, z, _, r, _), (dw1, dw2, dv1, dv2, rest) = self.split(y), self._units(dx)
        dz = (dv1 * (1 - z) - dv2 * (1 + z)) / r if self.shape.fixed_outputs is None else 0
        ds = (dw1 * (1 + z) + dw2 * (1 - z) - u * dz) / 2
        return self.join(dw2 - dw1, dz, ds, dv1 + dv2, rest)

    def parent_by_self(self, y: Vector) -> NumberArray:
        return np.column_stack([self.pull(y, dy) for dy in np.eye(len(y), dtype=object) + 0 * y[0]])

    def self_by_parent(self, y: Vector) -> NumberArray:
        return np.column_stack([self.push(y, dx) for dx in np.eye(len(y), dtype=object) + 0 * y[0]])

    def _units(self, x: Vector) -> _Parts:
        """The weights x, taken apart."""
        (w, v), (i, j) = self.shape.split(x), self.pair
        return w[i], w[j], v[i], v[j], self.shape.join(w[self.others], v[self.others], x)

    def _weights(
        self, w1: NumberArray, w2: NumberArray, v1: Number, v2: Number, rest: NumberArray
    ) -> NumberArray:
        """The inverse of `_units`."""
        n, order = self.shape.inputs, np.argsort([*self.pair, *self.others])
        count = n * len(self.others)
        w = np.vstack([w1, w2, rest[:count].reshape(-1, n)])
        v = np.array([v1, v2, *rest[count:]], dtype=object)
        return self.shape.join(w[order], v[order] if self.shape.fixed_outputs is None else (), rest)


@dataclass(frozen=True)
class MirroredOverlap(Overlap):
    """The overlap chart of the pair's (±w, ±v), which is the same network, since φ is odd.

    With opposite signs, u is the distance from the set w₂ = −w₁. The output weights must be free.
    """

    signs: tuple[int, int] = (1, -1)
    name = "mirrored"

    @property
    def shown_as(self) -> AtlasChart:
        return Weights(self.shape.names(range(self.shape.units)))

    def distortion(self, weights: Vector, y: Vector) -> Number:
        """The distortion is also large once a unit has changed its sign, and the mirrored w₂ nears −w₁."""
        w1, w2 = self._units(weights)[:2]
        return super().distortion(weights, y) + 1e4 * ((w2 - w1) @ (w2 - w1)) / ((w1 + w2) @ (w1 + w2))

    def _units(self, x: Vector) -> _Parts:
        return self._mirrored(*super()._units(x))

    def _weights(
        self, w1: NumberArray, w2: NumberArray, v1: Number, v2: Number, rest: NumberArray
    ) -> NumberArray:
        return super()._weights(*self._mirrored(w1, w2, v1, v2, rest))

    def _mirrored(
        self, w1: NumberArray, w2: NumberArray, v1: Number, v2: Number, rest: NumberArray
    ) -> _Parts:
        first, second = self.signs
        return w1 * first, w2 * second, v1 * first, v2 * second, rest
