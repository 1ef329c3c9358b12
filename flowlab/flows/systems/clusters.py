"""Noticing units that draw together, so that a run can go on in the chart of their differences."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from flowlab.models.clusters import close_units, distance_and_size, neighbours, paths_of, spanning_forest
from flowlab.models.state import Layout, State
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts.augmented import without_memory
from flowlab_charts.cluster import Cluster
from flowlab_charts.units import HiddenUnits

# Relative distances: at which a link is asked for, within which all are then made, and at which one is cut.
_ASKED, _LINKED, _CUT = 1e-3, 3e-3, 3e-2
# Two units of a tree get a link of their own if they are this many times as close as the links between them.
_CLOSER = 100

# Two units, and the sign by which they merge.
Neighbours = tuple[int, int, int]


def cluster_at(units: HiddenUnits, weights: np.ndarray, held: frozenset[Neighbours]) -> Cluster | None:
    """The chart that links all close units, or None if there are none but those that another chart has `held`.

    Units that are exactly equal need no link, since no digits of their difference can be lost.
    """
    gaps = [gap for gap in close_units(units, weights, _LINKED) if gap.size]
    return None if {gap[1:] for gap in gaps} <= held else Cluster(units, spanning_forest(gaps))


@cached
def cluster_hint(layout: Layout, units: HiddenUnits, held: frozenset[Neighbours]) -> Program:
    """Negative where `cluster_at` gives another chart than the layout's."""
    chart = without_memory(layout.chart)
    paths = paths_of(chart.links if isinstance(chart, Cluster) else ())
    roots = {unit: path[0].reference if path else unit for unit, path in paths.items()}

    def least(state: State) -> Any:
        weights, found = state.in_chart(None), [state.t.like(1)]
        for i, j, sign in (pair for pair in neighbours(units) if pair not in held):
            square, size = distance_and_size(units, weights, i, j, sign)
            if roots.get(i, i) != roots.get(j, j):
                found.append((-square).if_less(0, square - size * _ASKED**2, 1))
                continue
            between = sorted(set(paths[i]) ^ set(paths[j]))
            if np.prod([link.sign for link in between]) != sign:
                continue
            links = [state.y[[*units.inputs[link.unit]]] for link in between]
            if len(links) == 1:
                found.append(size * _CUT**2 - square)
            else:
                gap = _offset(units, paths[i], state.y) - _offset(units, paths[j], state.y)
                found.append(
                    (-(gap @ gap)).if_less(0, _CLOSER**2 * (gap @ gap) - sum(u @ u for u in links), 1)
                )
        return functools.reduce(lambda a, b: a.if_less(b, a, b), found)

    return layout.program(least)


def _offset(units: HiddenUnits, path: Any, y: np.ndarray) -> Any:
    """Of a unit's input weights from its root's, after any mirroring."""
    signs = np.cumprod([link.sign for link in path]).tolist()
    return sum(y[[*units.inputs[link.unit]]] * sign for link, sign in zip(path, signs, strict=True))
