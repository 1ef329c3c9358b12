"""A user's chart, adapted to the atlas. Its maps are traced once, and not called again."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from flowlab.codegen.functions import Traced
from flowlab.codegen.placeholders import Placeholder
from flowlab.codegen.user_functions import UserFunction
from flowlab.numbers.multiprecision import vector
from flowlab.numbers.types import SymbolArray
from flowlab_charts.chart import AtlasChart, Chart
from flowlab_charts.types import Vector


class UserChart(AtlasChart):
    """The traced form of a user's `Chart`. Two are equal if they were made from the same `given` chart."""

    is_user = True

    def __init__(self, given: Chart) -> None:
        self.given, self.name, self.coordinates = given, given.name, given.coordinates
        self.parent = None if given.parent is None else in_atlas(given.parent)
        self.is_loaded = isinstance(given.to_weights, Placeholder)
        # Whether only its name is known.
        self.is_placeholder = isinstance(given.to_weights, Placeholder) and not given.to_weights.program
        n = len(self.coordinates)
        shapes = {"to_weights": (n,), "from_weights": (n,), "jacobian": (n, n), "inverse_jacobian": (n, n)}
        self.functions = {
            name: UserFunction(getattr(given, name), f"{name} of the chart {self.name!r}", n, shape)
            for name, shape in shapes.items()
        }
        contains: Callable[..., ArrayLike] = given.contains
        side = contains if isinstance(contains, Placeholder) else lambda y: np.where(contains(y), 1, -1)
        self.functions["contains"] = UserFunction(side, "contains", n, ())
        # What `atlas.transition_map` has traced for it.
        self.transition_maps: dict[tuple[AtlasChart, AtlasChart | None], Traced] = {}

    def defines(self, name: str) -> bool:
        """Whether the user gave the method of this name, by keyword or in a subclass."""
        return getattr(getattr(self.given, name), "__func__", None) is not getattr(Chart, name)

    def to_parent(self, y: Vector) -> SymbolArray:
        return self.functions["to_weights"].inline(y)

    def from_parent(self, x: Vector) -> SymbolArray:
        return self.functions["from_weights"].inline(x)

    def parent_by_self(self, y: Vector) -> SymbolArray | None:
        return self.functions["jacobian"].inline(y) if self.defines("jacobian") else None

    def self_by_parent(self, y: Vector) -> SymbolArray | None:
        return self.functions["inverse_jacobian"].inline(y) if self.defines("inverse_jacobian") else None

    def contains(self, y: Vector) -> bool:
        if self.defines("contains") and isinstance(side := self.functions["contains"].trace, Traced):
            values = [x.value for x in vector(y)]
            return side([values[0], *values])[0] > 0
        return self.given.contains(y)

    def stands_for(self, chart: Chart) -> bool:
        """Whether this chart was loaded from a file in the place of `chart`."""
        return self.is_loaded and (self.name, *self.coordinates) == (chart.name, *chart.coordinates)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserChart) and self.given == other.given

    def __hash__(self) -> int:
        return hash(self.given)

    def __reduce__(self) -> tuple[type[UserChart], tuple[Chart]]:
        return UserChart, (self.given,)

    def __repr__(self) -> str:
        return repr(self.given)


def in_atlas(chart: Chart) -> AtlasChart:
    """The chart as an `AtlasChart`: a built-in one as it is, and a user's to be traced afresh."""
    if isinstance(chart, UserChart):
        return UserChart(chart.given)
    return chart if isinstance(chart, AtlasChart) else UserChart(chart)
