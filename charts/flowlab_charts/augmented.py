"""A chart followed by the further variables of a flow with memory, such as the velocity of a heavy ball."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from flowlab_charts.chart import AtlasChart


@dataclass(frozen=True)
class Augmented(AtlasChart):
    """It has `vectors` more variables a coordinate. Its parent forgets them, so nothing leads to it."""

    parent: AtlasChart
    vectors: int = 1
    name = "augmented"

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        own = self.parent.coordinates
        return *own, *(f"memory_{k + 1}" for k in range(self.vectors * len(own)))

    @property
    def shown_as(self) -> AtlasChart:
        return self.parent.shown_as

    def has_coordinates_of(self, other: AtlasChart) -> bool:
        return self == other

    def to_parent(self, y: Any) -> Any:
        return y[: len(self.parent.coordinates)]


def without_memory(chart: AtlasChart) -> AtlasChart:
    return chart.parent if isinstance(chart, Augmented) else chart
