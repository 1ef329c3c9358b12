"""Coordinates for units that draw together: a centre for each group, and the differences of its units.

A difference keeps its full relative accuracy. The centre is the mean of the input weights, weighted by the
output weights, and the sum of those is a coordinate too. These two are what the loss holds stiffly.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart, Weights
from flowlab_charts.types import FloatArray, NumberArray, Vector
from flowlab_charts.units import HiddenUnits


class Link(NamedTuple):
    """The input weights of `unit` are replaced by their difference from `sign` times those of `reference`."""

    unit: int
    reference: int
    sign: int = 1


# The places of a unit's weights, those of its reference's, and the sign of their link.
_LinkPlaces = tuple[list[int], list[int], int]


def paths_of(links: Iterable[Link]) -> dict[int, tuple[Link, ...]]:
    """For each unit of a tree, the links that lead to it from the root."""
    paths: dict[int, tuple[Link, ...]] = {}
    for link in links:
        paths[link.unit] = *paths.setdefault(link.reference, ()), link
    return paths


@dataclass(frozen=True)
class InPlaceChart(AtlasChart):
    """A chart that replaces some coordinates of its parent, and leaves the others in their places."""

    units: HiddenUnits

    def renamed(self, names: dict[int, str]) -> tuple[str, ...]:
        """The names of the parent's coordinates, with `names` put in at their places."""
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
    """A chart of differences between units, whose `links` form a tree for each group.

    A reference comes before the units that refer to it. The roots that are `centred` give their places to the
    centre and to the sum of the output weights, and the other output weights of their trees become
    differences too. Any other root keeps its weights, which is regular where that sum vanishes.
    """

    links: tuple[Link, ...]
    parent: AtlasChart | None = None
    centred: tuple[int, ...] = ()

    @functools.cached_property
    def name(self) -> str:  # type: ignore[override]
        members = dict.fromkeys(unit for link in self.links for unit in (link.reference, link.unit))
        return "_".join(["cluster", *map(str, members)])

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        names = self.renamed({})
        changed: dict[int, str] = {}
        for root in self.centred:
            changed |= {place: f"mean_{names[place]}" for place in self.units.inputs[root]}
            changed |= {place: f"sum_{names[place]}" for place in self._sum_places(root)}
        of_outputs = [places for root in self.centred for places in self._output_places(root)]
        for unit, reference, sign in self._places + of_outputs:
            operator = "-" if sign > 0 else "+"
            changed |= {a: names[a] + operator + names[b] for a, b in zip(unit, reference, strict=True)}
        return self.renamed(changed)

    @functools.cached_property
    def paths(self) -> dict[int, tuple[Link, ...]]:
        return paths_of(self.links)

    @functools.cached_property
    def trees(self) -> dict[int, dict[int, int]]:
        """For each root, the units of its tree, with the signs that make their weights near the root's."""
        trees: dict[int, dict[int, int]] = {}
        for unit, path in self.paths.items():
            trees.setdefault(path[0].reference if path else unit, {})[unit] = math.prod(x.sign for x in path)
        return trees

    def offset(self, unit: int, y: NumberArray) -> NumberArray | int:
        """The input weights of a unit, times its sign, less those of its root. It is 0 for a root."""
        signs = np.cumprod([link.sign for link in self.paths[unit]], dtype=int).tolist()
        return sum(
            y[[*self.units.inputs[x.unit]]] * sign for x, sign in zip(self.paths[unit], signs, strict=True)
        )

    def outputs(self, root: int, x: NumberArray, total: int = 1) -> NumberArray:
        """A row of output weights, times their sign, for each unit of a tree. `total` is 0 for a change."""
        return np.array(
            [self.units.output_weights(k, x, total) * sign for k, sign in self.trees[root].items()]
        )

    def _sum_places(self, root: int) -> list[int]:
        """The places of the sum of a tree's output weights: none if it is fixed, or other shares imply it."""
        is_free = all(self.units.outgoing[unit] for unit in self.trees[root])
        return [*self.units.outgoing[root]] if is_free else []

    def _output_places(self, root: int) -> list[_LinkPlaces]:
        """The places of the output weights, for each link of one tree."""
        outgoing, links = self.units.outgoing, self.links if self._sum_places(root) else ()
        return [
            ([*outgoing[x.unit]], [*outgoing[x.reference]], x.sign)
            for x in links
            if x.unit in self.trees[root]
        ]

    @property
    def is_rational(self) -> bool:  # type: ignore[override]
        return self.parent is None or self.parent.is_rational

    @property
    def extends_weights(self) -> bool:  # type: ignore[override]
        return self.parent is not None and self.parent.extends_weights

    @functools.cached_property
    def _places(self) -> list[_LinkPlaces]:
        """The places of the input weights, for each link."""
        inputs = self.units.inputs
        return [([*inputs[unit]], [*inputs[reference]], sign) for unit, reference, sign in self.links]

    def floors(self) -> list[float]:
        floors = np.array(super().floors())
        for inputs, outputs in self.differences:
            floors[inputs + outputs] = DISTANCE_FLOOR
        return floors.tolist()

    @functools.cached_property
    def differences(self) -> list[tuple[list[int], list[int]]]:
        """For each link, the places of its differences: of the input weights, and of any output weights."""
        of_outputs = [places for root in self.centred for places, _, _ in self._output_places(root)]
        outgoing = ([*self.units.outgoing[link.unit]] for link in self.links)
        return [
            (inputs, out if out in of_outputs else [])
            for (inputs, _, _), out in zip(self._places, outgoing, strict=True)
        ]

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        """A difference of input weights counts as one vector, and that of the outputs as no smaller."""
        sizes = (self.parent.magnitudes(sizes) if self.parent else sizes).copy()
        for inputs, outputs in self.differences:
            sizes[:, inputs + outputs] = np.fmax(
                sizes[:, inputs + outputs], sizes[:, inputs].max(axis=1, keepdims=True)
            )
        return sizes

    def error_scale_near(self, y: NumberArray) -> dict[str, Any]:
        like = np.arange(len(y))
        for inputs, outputs in self.differences:
            like[inputs + outputs] = inputs[np.argmax(abs(y[inputs].astype(float)))]
        return {"like": like}

    def from_parent(self, x: Vector) -> NumberArray:
        y = np.array(x)
        self._enter(y, None)
        return y

    def to_parent(self, y: Vector) -> NumberArray:
        x = np.array(y)
        self._leave(x, None)
        return x

    def push(self, y: Vector, dx: Vector) -> NumberArray:
        dy = np.array(dx)
        self._enter(self.to_parent(y), dy)
        return dy

    def pull(self, y: Vector, dy: Vector) -> NumberArray:
        dx = np.array(dy)
        self._leave(np.array(y), dx)
        return dx

    def parent_by_self(self, y: Vector) -> NumberArray:
        return np.column_stack([self.pull(y, dy) for dy in np.eye(len(y), dtype=object) + 0 * y[0]])

    def self_by_parent(self, y: Vector) -> NumberArray:
        return np.column_stack([self.push(y, dx) for dx in np.eye(len(y), dtype=object) + 0 * y[0]])

    # `_enter` and `_leave` work in place, on a point and on any change of it. The output weights of one
    # layer are the input weights of the next, so the way back takes the groups in the reverse order.

    def _enter(self, x: NumberArray, dx: NumberArray | None) -> None:
        _subtract(self._places, x, dx)
        for root in sorted(self.centred):
            self._move_centre(root, x, dx, 1)
            self._sum_outputs(root, x, dx)

    def _leave(self, y: NumberArray, dy: NumberArray | None) -> None:
        for root in sorted(self.centred, reverse=True):
            self._split_outputs(root, y, dy)
            self._move_centre(root, y, dy, -1)
        _add(self._places, y, dy)

    def _sum_outputs(self, root: int, x: NumberArray, dx: NumberArray | None) -> None:
        """Replace a tree's output weights by their sum and their differences."""
        if not self._sum_places(root):
            return
        for each in _given(x, dx):
            total = self.outputs(root, each).sum(axis=0)
            _subtract(self._output_places(root), each)
            each[self._sum_places(root)] = total

    def _split_outputs(self, root: int, y: NumberArray, dy: NumberArray | None) -> None:
        """The inverse of `_sum_outputs`."""
        if not (places := self._sum_places(root)):
            return
        for each in _given(y, dy):
            trial = each.copy()
            trial[places] = 0 * trial[places]
            _add(self._output_places(root), trial)
            each[places] = (each[places] - self.outputs(root, trial).sum(axis=0)) / len(self.trees[root])
            _add(self._output_places(root), each)

    def _move_centre(self, root: int, y: NumberArray, dy: NumberArray | None, direction: int) -> None:
        """Replace the root's input weights by the mean of its tree, or undo that if `direction` is −1.

        With several outputs, a unit's weight in the mean is the component of its output weights along their
        sum.
        """
        v = self.outputs(root, y)
        places, others = [*self.units.inputs[root]], [*self.trees[root]][1:]
        total, offsets = v.sum(axis=0), np.array([self.offset(unit, y) for unit in others])
        shares = v[1:] @ total / (total @ total)
        y[places] = y[places] + shares @ offsets * direction
        if dy is not None:
            dv, changes = self.outputs(root, dy, 0), np.array([self.offset(unit, dy) for unit in others])
            gain = dv.sum(axis=0)
            turn = (dv[1:] @ total + v[1:] @ gain - shares * (2 * total @ gain)) / (total @ total)
            dy[places] = dy[places] + (shares @ changes + turn @ offsets) * direction


def links_of(chart: AtlasChart) -> tuple[Link, ...]:
    """The links of a `Cluster`. Any other chart has none."""
    return chart.links if isinstance(chart, Cluster) else ()


def _given(*arrays: NumberArray | None) -> list[NumberArray]:
    return [array for array in arrays if array is not None]


def _subtract(places: list[_LinkPlaces], *arrays: NumberArray | None) -> None:
    """Turn the weights of linked units into differences, in place."""
    for x, (unit, reference, sign) in itertools.product(_given(*arrays), reversed(places)):
        x[unit] = x[unit] - x[reference] * sign


def _add(places: list[_LinkPlaces], *arrays: NumberArray | None) -> None:
    """The reverse of `_subtract`."""
    for x, (unit, reference, sign) in itertools.product(_given(*arrays), places):
        x[unit] = x[unit] + x[reference] * sign


@dataclass(frozen=True)
class Shares(InPlaceChart):
    """A mixture's chart in which the last share replaces that of `implied`, to keep its digits if small."""

    implied: int
    name = "shares"
    is_rational = True

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.renamed({self._place: f"share{len(self.units)}"})

    @property
    def _place(self) -> int:
        return self.units.outputs[self.implied]

    def to_parent(self, y: Vector) -> NumberArray:
        x = np.array(y)
        x[self._place] = 1 - sum(y[place] for place in self.units.outputs[:-1])
        return x

    def from_parent(self, x: Vector) -> NumberArray:
        return self.to_parent(x)
