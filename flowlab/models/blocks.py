"""A sum of units with scalar w as blocks: single units, and the pairs that a chart holds as one."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from flowlab.models import atlas
from flowlab.models.unit_sums import Neuron
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import Cluster, Shares
from flowlab_charts.pairs import Pair
from flowlab_charts.units import HiddenUnits


class Block(NamedTuple):
    """A unit at w with the output weight A, or else the two units of a `Pair` at w ± √D."""

    w: Any
    A: Any
    pair: Pair | None = None
    D: Any = 0
    B: Any = 0

    @property
    def is_self_mirrored(self) -> bool:
        return self.pair is not None and self.pair.first == self.pair.second


def blocks_at(units: HiddenUnits, chart: AtlasChart, y: np.ndarray) -> dict[int, Block]:
    """By the number of each one's first unit. The chart consists of links, pairs and shares."""
    x, lineage = chart.to_parent(y) if isinstance(chart, Cluster) else y, atlas.lineage(chart)
    outputs = [x[place] for place in units.outputs if place is not None]
    outputs += [1 - sum(outputs)] * units.has_shares
    for implied in (own.implied for own in lineage if isinstance(own, Shares)):
        outputs[implied], outputs[-1] = outputs[-1], outputs[implied]
    blocks = {k: Block(x[w], v) for k, ((w,), v) in enumerate(zip(units.inputs, outputs, strict=True))}
    for pair in (own for own in lineage if isinstance(own, Pair)):
        m, A, D, B = x[pair.places]
        del blocks[pair.second]
        blocks[pair.first] = (
            Block(0 * D, 0 * D, pair, D, B) if pair.first == pair.second else Block(m, A, pair, D, B)
        )
    return dict(sorted(blocks.items()))


def free_places(units: HiddenUnits) -> list[int]:
    """Those of the weights that belong to no unit."""
    taken = {*(place for own in units.inputs for place in own), *units.outputs}
    return [place for place in range(len(units.names)) if place not in taken]


def typical_weights(units: HiddenUnits, blocks: dict[int, Block]) -> np.ndarray:
    """For each unit, a real weight of about the size of its own."""
    w = np.zeros(len(units), dtype=object)
    for k, block in blocks.items():
        own = (block.w * block.w + block.D.apply("abs")).sqrt() if block.pair else block.w
        w[[k, block.pair.second if block.pair else k]] = own
    return w


def value_of(block: Block, unit: Neuron) -> Any:
    """What it adds to the sum at one sample, whether its weights are real or complex."""
    if block.pair is None:
        return block.A * unit.series(block.w, 1)[0]
    beyond, real = (
        unit.on_pair(block.w, block.D, 0, is_complex) @ [block.A, block.B] for is_complex in (True, False)
    )
    return block.D.if_less(0, beyond, real)
