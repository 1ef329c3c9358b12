"""Which units form groups and pairs at a point, and the conditions under which that arrangement holds.

A group is expanded in one Taylor series, so its diameter must stay small beside the series' `length`. Each
condition for a change is stricter than the test that then makes it, so that no arrangement ends at once.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from flowlab.flows.systems.clusters import least_of
from flowlab.models import atlas
from flowlab.models.blocks import Block, blocks_at
from flowlab.models.clusters import Gap, neighbours, spanning_forest
from flowlab.models.state import State, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.multiprecision import rounded
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart, side
from flowlab_charts.cluster import Cluster, Shares, links_of, paths_of
from flowlab_charts.pairs import Pair
from flowlab_charts.units import HiddenUnits

# The length over a group's diameter: at the least, where a group is formed, and where one is asked for.
LEAST_RATIO, FORMING_RATIO, ASKING_RATIO = 16, 20, 28
# A distance or a weight has to change by this factor before the same units are arranged again.
_FACTOR = 100
_NO_LIMIT = 10**100


class Teacher(NamedTuple):
    """A unit of the teacher, which lies in the group of `root` if its weights are taken with this `sign`."""

    root: int
    index: int  # type: ignore[assignment]
    sign: int


class Arrangement(NamedTuple):
    """The links of the `chart` make the groups. `far` are its pairs that are too wide for a series."""

    chart: AtlasChart
    teachers: tuple[Teacher, ...] = ()
    far: frozenset[int] = frozenset()

    def teacher_of(self, root: int) -> Teacher | None:
        return next((teacher for teacher in self.teachers if teacher.root == root), None)


class Member(NamedTuple):
    """A block of a group. With its weights times `sign`, it lies at this `offset` from the root."""

    unit: int
    block: Block
    offset: Any
    sign: int


def members_of(units: HiddenUnits, chart: AtlasChart, y: np.ndarray) -> dict[int, list[Member]]:
    """Those of each group, by its root, which comes first. A block without links is a group by itself."""
    paths, blocks = paths_of(links_of(chart)), blocks_at(units, chart, y)
    groups: dict[int, list[Member]] = {}
    for unit in sorted(blocks, key=lambda unit: len(paths.get(unit, ()))):
        path, offset, sign = paths.get(unit, ()), 0, 1
        for link in path:
            sign *= link.sign
            offset = offset + y[units.inputs[link.unit][0]] * sign
        groups.setdefault(path[0].reference if path else unit, []).append(
            Member(unit, blocks[unit], offset, sign)
        )
    return groups


def _opposition(a: Block, b: Block, sign: int, factor: int) -> Any:
    """Negative where the difference of two output weights is `factor` times their sum, or more."""
    return (factor * (a.A + b.A * sign)) ** 2 - (a.A - b.A * sign) ** 2


@dataclasses.dataclass(frozen=True)
class Arranger:
    """It works on mpfr numbers. `parameters` are the model's."""

    model: UnitSum
    parameters: tuple[Any, ...]
    largest_input: float
    weights: AtlasChart

    def arrange(self, chart: AtlasChart, y: np.ndarray) -> tuple[Arrangement, np.ndarray]:
        """The arrangement that suits the point y of a chart, and the point in its chart."""
        units = self.model.units
        if not chart.extends_weights:
            chart, y = self.weights, atlas.convert(chart, None, y)
        base = self._with_pairs(chart, y) or self._with_shares(blocks_at(units, chart, y))
        blocks = blocks_at(units, base, y := atlas.convert(chart, base, y))
        far = frozenset(k for k, block in blocks.items() if not self._is_narrow([block]))
        linked = [k for k, block in blocks.items() if k not in far and not block.is_self_mirrored]
        links = spanning_forest(
            (
                Gap(abs(blocks[j].w - blocks[i].w * sign), i, j, sign)
                for i, j, sign in self._nearest(blocks, linked)
            ),
            lambda group: self._is_narrow([blocks[k] for k in group]),
            lambda group: max(sorted(group), key=lambda k: (blocks[k].pair is not None, abs(blocks[k].A))),
        )
        chart = Cluster(units, links, None if base.is_weights else base) if links else base
        y = atlas.convert(base, chart, y)
        return Arrangement(chart, tuple(self._teachers(members_of(units, chart, y), far)), far), y

    def length(self, w: Any) -> Any:
        return self.model.length(w, self.largest_input)

    def _position(self, w: Any) -> Any:
        return abs(w) if self.model.units.is_odd else w

    def _nearest(self, blocks: dict[int, Block], among: list[int]) -> Iterator[tuple[int, int, int]]:
        """Each two, with the sign that brings them closer."""
        for i, j in itertools.combinations(among, 2):
            yield i, j, side(blocks[i].w) * side(blocks[j].w) if self.model.units.is_odd else 1

    def _is_narrow(self, blocks: list[Block]) -> bool:
        edges = [self._position(x.w) + sign * gmpy2.sqrt(abs(x.D)) for x in blocks for sign in (1, -1)]
        return (max(edges) - min(edges)) * FORMING_RATIO < min(self.length(x.w) for x in blocks)

    def _with_shares(self, blocks: dict[int, Block]) -> AtlasChart:
        units, heaviest = self.model.units, max(blocks, key=lambda k: blocks[k].A)
        is_faint = units.has_shares and blocks[len(units) - 1].A * 10 < blocks[heaviest].A
        return Shares(units, heaviest) if is_faint else self.weights

    def _with_pairs(self, chart: AtlasChart, y: np.ndarray) -> Pair | None:
        """The pairs that stay, followed by any new ones."""
        units, pairs = self.model.units, None
        blocks = blocks_at(units, chart, y)
        for k, block in blocks.items():
            if block.pair and (
                block.D <= 0 or self._suits_pair(block, [x for j, x in blocks.items() if j != k])
            ):
                pairs = dataclasses.replace(block.pair, parent=pairs)
        base = pairs or self.weights
        blocks = blocks_at(units, base, x := atlas.convert(chart, base, y))
        singles = [k for k, block in blocks.items() if not block.pair]
        mirrored = [(k, k, -1) for k in singles if units.is_odd]
        for i, j, sign in [*self._nearest(blocks, singles), *mirrored] if not units.has_shares else ():
            if i in singles and j in singles:
                pair = Pair(units, i, j, sign, side(blocks[j].w * sign - blocks[i].w), pairs)
                x = atlas.convert(chart, pairs or self.weights, y)
                m, A, D, B = pair.from_parent(x)[pair.places]
                block = Block(0 * D, 0 * D, pair, D, B) if i == j else Block(m, A, pair, D, B)
                if self._suits_pair(block, [own for k, own in blocks.items() if k not in (i, j)]):
                    pairs, singles = pair, [k for k in singles if k not in (i, j)]
        return pairs

    def _suits_pair(self, pair: Block, others: list[Block]) -> bool:
        """Whether two real units are close, have opposite output weights, and have no third one near them."""
        is_alone = all((self._position(x.w) - self._position(pair.w)) ** 2 > 4 * pair.D for x in others)
        return is_alone and pair.B**2 > 16 * pair.A**2 * pair.D and self._is_narrow([pair])

    def _teachers(self, groups: dict[int, list[Member]], far: frozenset[int]) -> Iterator[Teacher]:
        free = dict(enumerate(rounded(w) for w, _ in self.model.teacher(self.parameters)))
        for root, members in groups.items():
            own = members[0].block
            if free and _has_series(members) and root not in far and not own.is_self_mirrored:
                index = min(free, key=lambda k: abs(self._position(free[k]) - self._position(own.w)))
                if self._is_narrow([Block(free[index], 0), *(x.block for x in members)]):
                    sign = side(own.w) * side(free[index]) if self.model.units.is_odd else 1
                    del free[index]
                    yield Teacher(root, index, sign)

    def limits(self, arrangement: Arrangement, y: np.ndarray) -> list[Any]:
        """For `hints`. Two that are close but could not be joined are tried again only when far closer."""
        teacher = [rounded(w) for w, _ in self.model.teacher(self.parameters)]
        apart = _distances_apart(
            self.model, arrangement, members_of(self.model.units, arrangement.chart, y), teacher
        )
        return [
            abs(gap) / _FACTOR if abs(gap) * (ASKING_RATIO - 2) < self.length(w) else _NO_LIMIT
            for gap, w in apart
        ]


def _has_series(members: list[Member]) -> bool:
    return len(members) > 1 or members[0].block.pair is not None


def _distances_apart(
    model: UnitSum, arrangement: Arrangement, groups: dict[int, list[Member]], teacher: list[Any]
) -> list[tuple[Any, Any]]:
    """From each block to those of other groups, and from a group to the teacher's units.

    Each comes with its w.
    """
    roots = {x.unit: root for root, members in groups.items() for x in members}
    w = {x.unit: x.block.w for members in groups.values() for x in members}
    found = [
        (w[j] - w[i] * sign, w[i])
        for i, j, sign in neighbours(model.units, sorted(w))
        if roots[i] != roots[j]
    ]
    for root, members in groups.items():
        if _has_series(members) and not arrangement.teacher_of(root):
            signs = model.units.signs
            found += [(own * sign - w[root], w[root]) for own in teacher for sign in signs]
    return found


@cached
def guards(layout: StateLayout, model: UnitSum, arrangement: Arrangement) -> Program:
    """Positive while each series holds, and while a far pair is complex. It takes the largest input."""

    def values(state: State) -> list[Any]:
        found = []
        for root, members in members_of(model.units, layout.chart, state.y).items():
            own = members[0].block
            length = model.length(own.w, state.extra[0])
            if root in arrangement.far:
                found.append(-own.D - (length / (2 * ASKING_RATIO)) ** 2)
                continue
            offsets = [x.offset for x in members[1:]]
            if teacher := arrangement.teacher_of(root):
                offsets.append(model.teacher(state.model)[teacher.index][0] * teacher.sign - own.w)
            room = (length / LEAST_RATIO) ** 2
            found += [room - offset * offset for offset in offsets]
            found += [room + 4 * sign * x.block.D for x in members if x.block.pair for sign in (1, -1)]
        return found

    return layout.program(values, 1)


@cached
def hints(layout: StateLayout, model: UnitSum, arrangement: Arrangement, limits: int) -> Program:
    """Negative where another arrangement would do better. It takes the largest input, and the `limits`."""

    def least(state: State) -> Any:
        groups, found = members_of(model.units, layout.chart, state.y), [state.t.like(1)]
        length = functools.partial(model.length, largest_input=state.extra[0])
        apart = _distances_apart(model, arrangement, groups, [w for w, _ in model.teacher(state.model)])
        for (gap, w), limit in zip(apart, state.extra[1:], strict=True):
            found.append(_size(gap) - least_of([length(w) / ASKING_RATIO, limit]))
        blocks = {x.unit: x.block for members in groups.values() for x in members}
        for members in groups.values():
            found += _within_group(layout.chart, members, state.y, model.units)
            found += _of_pairs(model, members, blocks, length)
        if model.units.has_shares:
            shares = [own for own in atlas.lineage(layout.chart) if isinstance(own, Shares)]
            implied = blocks[shares[0].implied if shares else len(blocks) - 1]
            found += [_FACTOR * implied.A - block.A for block in blocks.values()]
        return least_of(found)

    return layout.program(least, 1 + limits)


def _within_group(
    chart: AtlasChart, members: list[Member], y: np.ndarray, units: HiddenUnits
) -> Iterator[Any]:
    """The root is to be heavy, and no two members are to be far closer than the links between them."""
    paths, root = paths_of(links_of(chart)), members[0].block
    yield from (_FACTOR * _size(root.A) - _size(x.block.A) for x in members[1:] if not root.pair)
    for a, b in itertools.combinations(members, 2):
        between = sorted(set(paths[a.unit]) ^ set(paths[b.unit]))
        yield _FACTOR * _size(a.offset - b.offset) - sum(_size(y[units.inputs[x.unit][0]]) for x in between)


def _of_pairs(model: UnitSum, members: list[Member], blocks: dict[int, Block], length: Any) -> Iterator[Any]:
    """A pair is to be left where its units are no longer opposite or alone, and entered where they are."""

    def crowding(offset: Any, D: Any, own: tuple[int, ...], ratio: float) -> list[Any]:
        """Positive for each other block that is near two units at this offset from the root."""
        inside = {x.unit: x.offset - offset for x in members}
        w, signs = members[0].block.w + offset, model.units.signs
        gaps = [inside[k] for k in inside if k not in own]
        gaps += [block.w * sign - w for k, block in blocks.items() if k not in inside for sign in signs]
        return [ratio * D - gap * gap for gap in gaps]

    for unit, block, offset, _ in members:
        if block.pair:
            yield block.B**2 - 4 * block.A**2 * block.D
            yield from (-x for x in crowding(offset, block.D, (unit,), 2))
        elif model.units.is_odd:
            D = block.w * block.w
            near = (2 * ASKING_RATIO) ** 2 * D - length(0 * D) ** 2
            yield _greatest([near, *(9 * D - x.w * x.w for k, x in blocks.items() if k != unit)])
    singles = [x for x in members if not x.block.pair and not model.units.has_shares]
    for a, b in itertools.combinations(singles, 2):
        D, middle = (a.offset - b.offset) ** 2 / 4, (a.offset + b.offset) / 2
        near = (2 * ASKING_RATIO) ** 2 * D - length(a.block.w) ** 2
        opposed = _opposition(a.block, b.block, a.sign * b.sign, 8)
        yield _greatest([near, opposed, *crowding(middle, D, (a.unit, b.unit), 9)])


def _size(x: Any) -> Any:
    return x.apply("abs")


def _greatest(values: list[Any]) -> Any:
    return -least_of([-x for x in values])
