"""Coordinates for units that draw together: one unit of each group, and the differences of the others.

The maps are linear, so they are regular everywhere, and a difference keeps its full relative accuracy.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart, Weights
from flowlab_charts.units import HiddenUnits


class Link(NamedTuple):
    """The input weights of `unit` are replaced by their difference from `sign` times those of `reference`."""

    unit: int
    reference: int
    sign: int = 1


@dataclass(frozen=True)
class InPlaceChart(AtlasChart):
    """It replaces some coordinates of its parent, and leaves the others in their places."""

    units: HiddenUnits

    def renamed(self, names: dict[int, str]) -> tuple[str, ...]:
        given = self.parent.coordinates if self.parent else self.units.names
        return tuple(names.get(place, name) for place, name in enumerate(given))

    @property
    def shown_as(self) -> AtlasChart:
        return self.parent.shown_as if self.parent else Weights(self.units.names)

    def has_coordinates_of(self, other: AtlasChart) -> bool:
        return self == other

    def floors(self) -> list[float]:
        return [*self.parent.floors()] if self.parent else [1.0] * len(self.units.names)


@dataclass(frozen=True)
class Cluster(InPlaceChart):
    """Its `links` form a tree for each group. A reference comes before the units that refer to it."""

    links: tuple[Link, ...]
    parent: AtlasChart | None = None

    @functools.cached_property
    def name(self) -> str:  # type: ignore[override]
        members = dict.fromkeys(unit for link in self.links for unit in (link.reference, link.unit))
        return "_".join(["cluster", *map(str, members)])

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        names = self.renamed({})
        return self.renamed(
            {
                a: names[a] + "+-"[sign > 0] + names[b]
                for own, other, sign in self._places
                for a, b in zip(own, other, strict=True)
            }
        )

    @property
    def is_rational(self) -> bool:  # type: ignore[override]
        return self.parent is None or self.parent.is_rational

    @property
    def extends_weights(self) -> bool:  # type: ignore[override]
        return self.parent is not None and self.parent.extends_weights

    @functools.cached_property
    def _places(self) -> list[tuple[list[int], list[int], int]]:
        inputs = self.units.inputs
        return [([*inputs[unit]], [*inputs[reference]], sign) for unit, reference, sign in self.links]

    def floors(self) -> list[float]:
        floors = np.array(super().floors())
        for own, _, _ in self._places:
            floors[own] = DISTANCE_FLOOR
        return floors.tolist()

    def magnitudes(self, sizes: np.ndarray) -> np.ndarray:
        """Each difference counts as one vector."""
        sizes = sizes.copy()
        for own, _, _ in self._places:
            sizes[:, own] = sizes[:, own].max(axis=1, keepdims=True)
        return sizes

    def error_scale_near(self, y: np.ndarray) -> dict[str, Any]:
        like = np.arange(len(y))
        for own, _, _ in self._places:
            like[own] = own[np.argmax(abs(y[own].astype(float)))]
        return {"like": like}

    def from_parent(self, x: Any) -> np.ndarray:
        x = np.asarray(x)
        y = x.copy()
        for own, other, sign in self._places:
            y[own] = x[own] - x[other] * sign
        return y

    def to_parent(self, y: Any) -> np.ndarray:
        x = np.array(y)
        for own, other, sign in self._places:
            x[own] = x[own] + x[other] * sign
        return x

    def pull(self, y: Any, dy: Any) -> np.ndarray:
        return self.to_parent(dy)

    def push(self, y: Any, dx: Any) -> np.ndarray:
        return self.from_parent(dx)

    def parent_by_self(self, y: Any) -> np.ndarray:
        return self.to_parent(np.eye(len(y), dtype=object))

    def self_by_parent(self, y: Any) -> np.ndarray:
        return self.from_parent(np.eye(len(y), dtype=object))


@dataclass(frozen=True)
class Shares(InPlaceChart):
    """A mixture's last share takes the place of that of `implied`, and so keeps its digits if it is small."""

    implied: int
    name = "shares"
    is_rational = True

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.renamed({self._place: f"share{len(self.units)}"})

    @property
    def _place(self) -> Any:
        return self.units.outputs[self.implied]

    def to_parent(self, y: Any) -> np.ndarray:
        x = np.array(y)
        x[self._place] = 1 - sum(y[place] for place in self.units.outputs[:-1])
        return x

    from_parent = to_parent
