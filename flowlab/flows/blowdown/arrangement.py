"""Which units form groups and pairs at a point, and the conditions under which that arrangement holds.

A group is expanded in one Taylor series, so its diameter must stay small beside the series' `length`. Each
condition for a change is stricter than the test that then makes it, so that no arrangement ends at once.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import gmpy2
from gmpy2 import mpfr

from flowlab.flows.systems.clusters import least_of
from flowlab.models import atlas
from flowlab.models.blocks import Block, blocks_at
from flowlab.models.clusters import Gap, neighbours, spanning_forest
from flowlab.models.state import State, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.multiprecision import rounded
from flowlab.numbers.table import Table
from flowlab.numbers.types import ExactArray, Number, NumberArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart, side
from flowlab_charts.cluster import Cluster, Shares, links_of, paths_of
from flowlab_charts.pairs import Pair
from flowlab_charts.units import HiddenUnits

# The series' length over a group's diameter: the least allowed, at which units are joined, and at which a
# hint asks for that.
LEAST_RATIO, FORMING_RATIO, ASKING_RATIO = 16, 20, 28
# A distance or a weight has to change by this factor before the same units are arranged again.
_FACTOR = 100
_NO_LIMIT = 10**100


class Teacher(NamedTuple):
    """The teacher's unit `index`, which lies in the group of `root` with its weights times `sign`."""

    root: int
    index: int  # type: ignore[assignment]
    sign: int


class Arrangement(NamedTuple):
    """How the units are grouped in one mode.

    The links of `chart` make the groups, and `teachers` are the teacher's units that lie in them. `far` are
    the pairs that are too wide for a series.
    """

    chart: AtlasChart
    teachers: tuple[Teacher, ...] = ()
    far: frozenset[int] = frozenset()

    def teacher_of(self, root: int) -> Teacher | None:
        return next((teacher for teacher in self.teachers if teacher.root == root), None)


class Member(NamedTuple):
    """A block of a group. With its weights times `sign`, it lies at this `offset` from the root."""

    unit: int
    block: Block
    offset: Symbol | mpfr
    sign: int


def members_of(units: HiddenUnits, chart: AtlasChart, y: NumberArray) -> dict[int, list[Member]]:
    """The members of each group by its root, which comes first. A block without links is a group too."""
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


def _opposition(a: Block, b: Block, sign: int, factor: int) -> Symbol:
    """A margin that is negative where two output weights differ by over `factor` times their sum."""
    return (factor * (a.A + b.A * sign)) ** 2 - (a.A - b.A * sign) ** 2


@dataclasses.dataclass(frozen=True)
class Arranger:
    """Chooses the arrangement at a point of mpfr numbers. `parameters` are the model's."""

    model: UnitSum
    parameters: tuple[Number | Table, ...]
    largest_input: float
    weights: AtlasChart

    def arrange(self, chart: AtlasChart, y: ExactArray) -> tuple[Arrangement, ExactArray]:
        """The arrangement that suits the point y of a chart, and the point in its chart."""
        units = self.model.units
        if not chart.extends_weights:
            chart, y = self.weights, atlas.convert(chart, None, y)
        base = self._with_pairs(chart, y) or self._with_shares(blocks_at(units, chart, y))
        y = atlas.convert(chart, base, y)
        blocks = blocks_at(units, base, y)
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

    def length(self, w: mpfr) -> mpfr:
        return self.model.length(w, self.largest_input)

    def _position(self, w: mpfr) -> mpfr:
        return abs(w) if self.model.units.is_odd else w

    def _nearest(self, blocks: dict[int, Block], among: list[int]) -> Iterator[tuple[int, int, int]]:
        """Each pair of these blocks, with the sign that brings the two closer."""
        for i, j in itertools.combinations(among, 2):
            yield i, j, side(blocks[i].w) * side(blocks[j].w) if self.model.units.is_odd else 1

    def _is_narrow(self, blocks: list[Block]) -> bool:
        """Whether the blocks lie close enough together to share one series."""
        edges = [self._position(x.w) + sign * gmpy2.sqrt(abs(x.D)) for x in blocks for sign in (1, -1)]
        return (max(edges) - min(edges)) * FORMING_RATIO < min(self.length(x.w) for x in blocks)

    def _with_shares(self, blocks: dict[int, Block]) -> AtlasChart:
        """The weights, or a chart that implies the largest share if the last is far smaller than that."""
        units, heaviest = self.model.units, max(blocks, key=lambda k: blocks[k].A)
        is_faint = units.has_shares and blocks[len(units) - 1].A * 10 < blocks[heaviest].A
        return Shares(units, heaviest) if is_faint else self.weights

    def _with_pairs(self, chart: AtlasChart, y: ExactArray) -> Pair | None:
        """The chart of the pairs that stay, followed by any new ones. It is None if there are no pairs."""
        units, pairs = self.model.units, None
        blocks = blocks_at(units, chart, y)
        for k, block in blocks.items():
            if block.pair and (
                block.D <= 0 or self._suits_pair(block, [x for j, x in blocks.items() if j != k])
            ):
                pairs = dataclasses.replace(block.pair, parent=pairs)
        base = pairs or self.weights
        blocks = blocks_at(units, base, atlas.convert(chart, base, y))
        if units.has_shares:
            # Shares are positive, so no two are opposite.
            return pairs
        singles = [k for k, block in blocks.items() if not block.pair]
        mirrored = [(k, k, -1) for k in singles if units.is_odd]
        for i, j, sign in [*self._nearest(blocks, singles), *mirrored]:
            if i in singles and j in singles:
                pair = Pair(units, i, j, sign, side(blocks[j].w * sign - blocks[i].w), pairs)
                x = atlas.convert(chart, pairs or self.weights, y)
                m, A, D, B = pair.from_parent(x)[pair.places]
                block = Block(0 * D, 0 * D, pair, D, B) if i == j else Block(m, A, pair, D, B)
                if self._suits_pair(block, [other for k, other in blocks.items() if k not in (i, j)]):
                    pairs, singles = pair, [k for k in singles if k not in (i, j)]
        return pairs

    def _suits_pair(self, pair: Block, others: list[Block]) -> bool:
        """Whether two real units are close, have opposite output weights, and have no third one near them."""
        is_alone = all((self._position(x.w) - self._position(pair.w)) ** 2 > 4 * pair.D for x in others)
        return is_alone and pair.B**2 > 16 * pair.A**2 * pair.D and self._is_narrow([pair])

    def _teachers(self, groups: dict[int, list[Member]], far: frozenset[int]) -> Iterator[Teacher]:
        """For each group with a series, the nearest unit of the teacher, if that fits into the series."""
        free = dict(enumerate(rounded(w) for w, _ in self.model.teacher(self.parameters)))
        for root, members in groups.items():
            centre = members[0].block
            if free and has_series(members) and root not in far and not centre.is_self_mirrored:
                index = min(free, key=lambda k: abs(self._position(free[k]) - self._position(centre.w)))
                if self._is_narrow([Block(free[index], 0), *(x.block for x in members)]):
                    sign = side(centre.w) * side(free[index]) if self.model.units.is_odd else 1
                    del free[index]
                    yield Teacher(root, index, sign)

    def limits(self, arrangement: Arrangement, y: ExactArray) -> list[mpfr]:
        """The parameters of `hints`: a bound for each distance of `_distances_apart`.

        Two blocks that are close but could not be joined are tried again only when they are far closer.
        """
        teacher = [rounded(w) for w, _ in self.model.teacher(self.parameters)]
        apart = _distances_apart(
            self.model, arrangement, members_of(self.model.units, arrangement.chart, y), teacher
        )
        return [
            abs(gap) / _FACTOR if abs(gap) * (ASKING_RATIO - 2) < self.length(w) else _NO_LIMIT
            for gap, w in apart
        ]


def has_series(members: list[Member]) -> bool:
    """Whether a group is expanded in a series, which a single unit is not."""
    return len(members) > 1 or members[0].block.pair is not None


def _distances_apart(
    model: UnitSum, arrangement: Arrangement, groups: dict[int, list[Member]], teacher: list[Symbol | mpfr]
) -> list[tuple[Symbol | mpfr, Symbol | mpfr]]:
    """The signed distances from each block to those of other groups, and from a group to the teacher's units.

    Each comes with the w at which it is measured.
    """
    roots = {x.unit: root for root, members in groups.items() for x in members}
    w = {x.unit: x.block.w for members in groups.values() for x in members}
    found = [
        (w[j] - w[i] * sign, w[i])
        for i, j, sign in neighbours(model.units, sorted(w))
        if roots[i] != roots[j]
    ]
    for root, members in groups.items():
        if has_series(members) and not arrangement.teacher_of(root):
            signs = model.units.signs
            found += [(target * sign - w[root], w[root]) for target in teacher for sign in signs]
    return found


@cached
def guards(layout: StateLayout, model: UnitSum, arrangement: Arrangement) -> Program:
    """Guards that are positive while each series holds, and while each far pair is complex.

    The extra parameter is the largest input.
    """

    def values(state: State) -> list[Symbol]:
        found = []
        for root, members in members_of(model.units, layout.chart, state.y).items():
            centre = members[0].block
            length = model.length(centre.w, state.extra[0])
            if root in arrangement.far:
                found.append(-centre.D - (length / (2 * ASKING_RATIO)) ** 2)
                continue
            offsets = [x.offset for x in members[1:]]
            if teacher := arrangement.teacher_of(root):
                offsets.append(model.teacher(state.model)[teacher.index][0] * teacher.sign - centre.w)
            room = (length / LEAST_RATIO) ** 2
            found += [room - offset * offset for offset in offsets]
            found += [room + 4 * sign * x.block.D for x in members if x.block.pair for sign in (1, -1)]
        return found

    return layout.program(values, 1)


@cached
def hints(layout: StateLayout, model: UnitSum, arrangement: Arrangement, limits: int) -> Program:
    """A hint that is negative where another arrangement would do better.

    The extra parameters are the largest input, and the `limits` bounds of `Arranger.limits`.
    """

    def least(state: State) -> Symbol:
        groups, found = members_of(model.units, layout.chart, state.y), [state.t.like(1)]
        length = functools.partial(model.length, largest_input=state.extra[0])
        apart = _distances_apart(model, arrangement, groups, [w for w, _ in model.teacher(state.model)])
        for (gap, w), limit in zip(apart, state.extra[1:], strict=True):
            found.append(_abs(gap) - least_of([length(w) / ASKING_RATIO, limit]))
        blocks = {x.unit: x.block for members in groups.values() for x in members}
        for members in groups.values():
            found += _within_group(layout.chart, members, state.y, model.units)
            found += _of_pairs(model, members, blocks, length)
        if model.units.has_shares:
            shares = [ancestor for ancestor in atlas.lineage(layout.chart) if isinstance(ancestor, Shares)]
            implied = blocks[shares[0].implied if shares else len(blocks) - 1]
            found += [_FACTOR * implied.A - block.A for block in blocks.values()]
        return least_of(found)

    return layout.program(least, 1 + limits)


def _within_group(
    chart: AtlasChart, members: list[Member], y: SymbolArray, units: HiddenUnits
) -> Iterator[Symbol]:
    """Margins that turn negative where a group needs other links.

    That is where a member is far heavier than the root, or where two members are far closer than the links
    between them.
    """
    paths, root = paths_of(links_of(chart)), members[0].block
    yield from (_FACTOR * _abs(root.A) - _abs(x.block.A) for x in members[1:] if not root.pair)
    for a, b in itertools.combinations(members, 2):
        between = sorted(set(paths[a.unit]) ^ set(paths[b.unit]))
        yield _FACTOR * _abs(a.offset - b.offset) - sum(_abs(y[units.inputs[x.unit][0]]) for x in between)


def _of_pairs(
    model: UnitSum, members: list[Member], blocks: dict[int, Block], length: Callable[[Symbol], Symbol]
) -> Iterator[Symbol]:
    """Margins that turn negative where a pair should be dissolved or formed.

    Two units make a pair while they have opposite output weights and no third unit is near.
    """

    def crowding(
        offset: Symbol | mpfr, D: Symbol | mpfr, apart_from: tuple[int, ...], ratio: float
    ) -> list[Symbol]:
        """For each other block, a margin that is positive if it is near two units at this offset."""
        inside = {x.unit: x.offset - offset for x in members}
        w, signs = members[0].block.w + offset, model.units.signs
        gaps = [inside[k] for k in inside if k not in apart_from]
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


def _abs(x: Symbol) -> Symbol:
    return x.apply("abs")


def _greatest(values: list[Symbol]) -> Symbol:
    return -least_of([-x for x in values])
