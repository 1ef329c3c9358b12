"""On which side of each kink each unit is, and the exact moments of the data that follow from that."""

from __future__ import annotations

import functools

import numpy as np
from gmpy2 import mpq

from flowlab.models.data.samples import Data
from flowlab.numbers.types import ExactArray, IntArray


class Kinks:
    """The planes normal·w = 0 on which a unit's loss has kinks.

    Samples that are multiples λ · normal of one vector share a plane. `members` lists each plane's samples,
    and `multiples` has each sample's λ.
    """

    def __init__(self, data: Data, bias: bool, slopes: tuple[mpq, mpq]) -> None:
        self.slopes, count = slopes, len(data)
        *columns, self.y = (np.array(table.exact(), dtype=object) for table in data.tables)
        ones = np.full(count, mpq(1), dtype=object)
        x = np.array([*columns, ones] if bias else columns).T
        extended = np.array([*columns, ones, self.y]).T
        i, j = np.triu_indices(extended.shape[1])
        # Each sample's part of the upper triangle of ⟨x̃ x̃ᵀ⟩.
        self.products = extended[:, i] * extended[:, j] / count
        self.x_floats, self.y_floats = x.astype(float), self.y.astype(float)

        self.multiples = np.array([next(filter(None, row), mpq(0)) for row in x], dtype=object)
        members: dict[tuple[mpq, ...], list[int]] = {}
        for k in np.flatnonzero(self.multiples).tolist():
            members.setdefault(tuple(x[k] / self.multiples[k]), []).append(k)
        self.members = [*map(np.array, members.values())]
        self.normals = np.array([*members], dtype=object).reshape(len(members), x.shape[1])
        floats = self.normals.astype(float)
        self.lengths = np.linalg.norm(floats, axis=1)
        self.unit_normals = floats / self.lengths[:, None]

    def slopes_on(self, plane: int, side: int) -> ExactArray:
        """φ′ at the samples of a plane. Side 0 is that of a dead unit."""
        below, above = self.slopes if side else (0, 0)
        return np.where(self.multiples[self.members[plane]] * side > 0, above, below).astype(object)


kinks_of = functools.lru_cache(maxsize=4)(Kinks)


class Pattern:
    """The side of each plane that each unit is on. `sides` has a row for each unit."""

    def __init__(self, kinks: Kinks, sides: IntArray) -> None:
        self.kinks, self.sides, count = kinks, sides, len(kinks.y)
        self.slopes = np.zeros((len(sides) + 1, count), dtype=object)
        self.slopes[-1] = 1
        for (unit, plane), side in np.ndenumerate(sides):
            self.slopes[unit, kinks.members[plane]] = kinks.slopes_on(plane, int(side))
        self._moments = np.empty((len(sides) + 1, len(sides) + 1, kinks.products.shape[1]), dtype=object)
        for i, j in zip(*np.triu_indices(len(sides) + 1), strict=True):
            both = self.slopes[i] * self.slopes[j]
            taken = np.flatnonzero(both)
            self._moments[i, j] = self._moments[j, i] = both[taken] @ kinks.products[taken] + mpq(0)

    @property
    def moments(self) -> list[mpq]:
        """The parameters of a `PatternObjective`."""
        return self._moments[np.triu_indices(len(self.slopes))].ravel().tolist()

    def turn(self, unit: int, plane: int, side: int) -> None:
        """Put a unit on this side of a plane, and update the moments."""
        members, new = self.kinks.members[plane], self.kinks.slopes_on(plane, side)
        before = self.slopes[:, members] * self.slopes[unit, members]
        self.slopes[unit, members], self.sides[unit, plane] = new, side
        change = (self.slopes[:, members] * new - before) @ self.kinks.products[members]
        self._moments[:, unit] = self._moments[unit] = self._moments[unit] + change

    def across(self, unit: int, plane: int) -> list[mpq]:
        """The further parameters of an `AcrossKink`. The normal points to the other side."""
        kinks, other, members = self.kinks, -int(self.sides[unit, plane]), self.kinks.members[plane]
        multiples = kinks.multiples[members] * other
        steps = (kinks.slopes_on(plane, other) - self.slopes[unit, members]) * multiples
        *shares, _ = self.slopes[:, members] @ (steps * multiples)
        means = [*shares, steps.sum(), steps @ kinks.y[members], steps @ steps]
        chosen = [int(k == unit) for k in range(len(self.sides))]
        return [*chosen, *kinks.normals[plane] * other, *(mpq(x) / len(kinks.y) for x in means)]
