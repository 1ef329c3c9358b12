"""A sum of units with scalar w as blocks: single units, and the pairs that a chart holds as one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import numpy as np
from gmpy2 import mpfr

from flowlab.models import atlas
from flowlab.models.unit_sums import Neuron
from flowlab.numbers.types import NumberArray, SymbolArray
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import Cluster, Shares
from flowlab_charts.pairs import Pair
from flowlab_charts.units import HiddenUnits

Item = TypeVar("Item")


class Block(NamedTuple):
    """A unit at w with the output weight A, or else the two units of a `Pair` at w ± √D.

    For a pair, A and B are the zeroth and the first moment of its output weights about w.
    """

    w: Symbol | mpfr
    A: Symbol | mpfr
    pair: Pair | None = None
    D: Symbol | mpfr = 0
    B: Symbol | mpfr = 0

    @property
    def is_self_mirrored(self) -> bool:
        """Whether the block pairs an odd unit with its mirror image."""
        return self.pair is not None and self.pair.first == self.pair.second


def in_order_of_units(chart: AtlasChart, outputs: Iterable[Item]) -> list[Item]:
    """An entry for each output weight, reordered from the chart's order to that of the units.

    A chart lists last the share that the others imply. `Shares` swaps another unit's into that place.
    """
    ordered = [*outputs]
    for ancestor in atlas.lineage(chart):
        if isinstance(ancestor, Shares):
            ordered[ancestor.implied], ordered[-1] = ordered[-1], ordered[ancestor.implied]
    return ordered


def blocks_at(units: HiddenUnits, chart: AtlasChart, y: NumberArray) -> dict[int, Block]:
    """The blocks at the point y, by the number of their first unit.

    The chart must consist of links, pairs and shares.
    """
    x = chart.to_parent(y) if isinstance(chart, Cluster) else y
    outputs = [x[place] for place in units.outputs if place is not None]
    if units.has_shares:
        outputs.append(1 - sum(outputs))
    outputs = in_order_of_units(chart, outputs)
    blocks = {k: Block(x[w], v) for k, ((w,), v) in enumerate(zip(units.inputs, outputs, strict=True))}
    for pair in (ancestor for ancestor in atlas.lineage(chart) if isinstance(ancestor, Pair)):
        m, A, D, B = x[pair.places]
        del blocks[pair.second]
        blocks[pair.first] = (
            Block(0 * D, 0 * D, pair, D, B) if pair.first == pair.second else Block(m, A, pair, D, B)
        )
    return dict(sorted(blocks.items()))


def free_places(units: HiddenUnits) -> list[int]:
    """The indices of the weights that belong to no unit."""
    taken = {*(place for inputs in units.inputs for place in inputs), *units.outputs}
    return [place for place in range(len(units.names)) if place not in taken]


def typical_weights(units: HiddenUnits, blocks: dict[int, Block]) -> SymbolArray:
    """For each unit, a real number of about the size of its input weight."""
    w = np.zeros(len(units), dtype=object)
    for k, block in blocks.items():
        typical = (block.w * block.w + block.D.apply("abs")).sqrt() if block.pair else block.w
        w[[k, block.pair.second if block.pair else k]] = typical
    return w


def value_of(block: Block, unit: Neuron) -> Symbol:
    """What a block adds to the model's output at one sample, whether its weights are real or complex."""
    if block.pair is None:
        return block.A * unit.series(block.w, 1)[0]
    beyond, real = (
        unit.on_pair(block.w, block.D, 0, is_complex) @ [block.A, block.B] for is_complex in (True, False)
    )
    return block.D.if_less(0, beyond, real)
