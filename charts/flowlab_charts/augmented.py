"""A chart followed by the further variables of a flow with memory, such as the velocity of a heavy ball."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from flowlab_charts.chart import AtlasChart
from flowlab_charts.types import Vector


@dataclass(frozen=True)
class Augmented(AtlasChart):
    """The parent's coordinates, followed by `vectors` further variables for each of them.

    The parent does not determine those variables, so there is no `from_parent`.
    """

    parent: AtlasChart
    vectors: int = 1
    name = "augmented"

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        names = self.parent.coordinates
        return *names, *(f"memory_{k + 1}" for k in range(self.vectors * len(names)))

    @property
    def shown_as(self) -> AtlasChart:
        return self.parent.shown_as

    def has_coordinates_of(self, other: AtlasChart) -> bool:
        return self == other

    def to_parent(self, y: Vector) -> Vector:
        return y[: len(self.parent.coordinates)]


def without_memory(chart: AtlasChart) -> AtlasChart:
    return chart.parent if isinstance(chart, Augmented) else chart
