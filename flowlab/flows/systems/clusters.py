"""Noticing units that draw together, so that a run can go on in the chart of their differences."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.models.clusters import close_units, distance_and_size, neighbours, spanning_forest
from flowlab.models.state import State, StateLayout
from flowlab.numbers.types import Exact, ExactArray, NumberArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import DISTANCE_FLOOR
from flowlab_charts.cluster import Cluster
from flowlab_charts.units import HiddenUnits

# Relative distances: at which a link is asked for, within which all are then made, and at which one is cut.
_ASKED, _LINKED, _CUT = 1e-3, 3e-3, 3e-2
# Two units of a tree get a direct link if they are this many times as close as the links between them.
_CLOSER = 100
# The sum of a group's output weights, over their size: below which it loses its centre, above which it is
# given one, and above which it asks for one.
_LIGHT, _CENTRED, _HEAVY = 0.01, 0.03, 0.1
# The origin moves on when the time has grown, or a link has shrunk, by these factors.
_LATER, _SHORTER = 30, 300

# Two units, and the sign by which they merge.
Neighbours = tuple[int, int, int]


def cluster_at(units: HiddenUnits, weights: ExactArray, held: frozenset[Neighbours]) -> Cluster | None:
    """The chart that links all close units, or None if another chart already holds each such pair in `held`.

    Units that are exactly equal need no link, since no digits of their difference can be lost.
    """
    gaps = [gap for gap in close_units(units, weights, _LINKED) if gap.size]
    if {gap[1:] for gap in gaps} <= held:
        return None
    chart = Cluster(units, spanning_forest(gaps))
    return dataclasses.replace(
        chart, centred=tuple(root for root in chart.trees if _net_output(chart, root, weights, _CENTRED) > 0)
    )


def _net_output(chart: Cluster, root: int, weights: NumberArray, least: float) -> Symbol | mpfr:
    """A margin that is positive where a group's output weights sum to over `least` times their norm."""
    v = chart.outputs(root, weights)
    return v.sum(axis=0) @ v.sum(axis=0) - v.ravel() @ v.ravel() * least**2


def origin_near(chart: Cluster, y: ExactArray) -> ExactArray:
    """The point without its differences and without any memory.

    The differences move at rates that the other coordinates set, and over a long step they would feel even
    the rounding of those. So the state holds only the offsets from here, and this moves on now and then.
    """
    origin = 0 * y
    origin[: len(chart.coordinates)] = np.where(
        np.array(chart.floors()) < 1, 0 * y[0], y[: len(chart.coordinates)]
    )
    return origin


def offset_floor(chart: Cluster, y: ExactArray) -> float:
    """The size of an offset from the origin that moves a difference by its own length.

    Two units feel a common error in proportion to the difference of their output weights.
    """
    x, floor = chart.to_parent(y[: len(chart.coordinates)]), 1.0
    for link, (difference, _) in zip(chart.links, chart.differences, strict=True):
        v, other = (chart.units.output_weights(unit, x) for unit in link[:2])
        if imbalance := max(abs(v - other * link.sign)):
            length = max(*abs(y[difference]), DISTANCE_FLOOR)
            floor = min(floor, float(length * max(*abs(v), *abs(other)) / imbalance))
    return floor


def origin_limits(chart: Cluster, y: ExactArray, t: Exact) -> list[Exact]:
    """The parameters of `origin_hint`: the time, and the length of each link, at which the origin moves."""
    lengths = [max(abs(y[[*chart.units.inputs[link.unit]]])) for link in chart.links]
    return [_LATER * max(abs(t), 1), *(x / _SHORTER if x > DISTANCE_FLOOR else 0 * x for x in lengths)]


@cached
def origin_hint(layout: StateLayout) -> Program:
    """A hint that turns negative where the origin should move."""
    chart = without_memory(layout.chart)
    assert isinstance(chart, Cluster)

    def least(state: State) -> Symbol:
        links = [state.y[[*chart.units.inputs[link.unit]]] for link in chart.links]
        found = [u @ u - limit * limit for u, limit in zip(links, state.extra[1:], strict=True)]
        return least_of([state.extra[0] - state.t.apply("abs"), *found])

    return layout.program(least, 1 + len(chart.links))


def least_of(values: Sequence[Symbol]) -> Symbol:
    return functools.reduce(lambda a, b: a.if_less(b, a, b), values)


@cached
def cluster_hint(layout: StateLayout, units: HiddenUnits, held: frozenset[Neighbours]) -> Program:
    """A hint that turns negative where `cluster_at` gives another chart than the layout's."""
    current = without_memory(layout.chart)
    chart = current if isinstance(current, Cluster) else Cluster(units, ())
    roots = {unit: root for root, tree in chart.trees.items() for unit in tree}

    def least(state: State) -> Symbol:
        weights, found = state.in_chart(None), [state.t.like(1)]
        for root in chart.trees:
            is_centred = root in chart.centred
            found.append(
                _net_output(chart, root, weights, _LIGHT)
                if is_centred
                else -_net_output(chart, root, weights, _HEAVY)
            )
        for i, j, sign in (pair for pair in neighbours(units) if pair not in held):
            square, size = distance_and_size(units, weights, i, j, sign)
            if (root := roots.get(i, i)) != roots.get(j, j):
                found.append((-square).if_less(0, square - size * _ASKED**2, 1))
            elif chart.trees[root][i] * chart.trees[root][j] == sign:
                links = [
                    state.y[[*units.inputs[x.unit]]] for x in sorted({*chart.paths[i]} ^ {*chart.paths[j]})
                ]
                gap = np.asarray(chart.offset(i, state.y) - chart.offset(j, state.y))
                found.append(
                    (-(gap @ gap)).if_less(0, _CLOSER**2 * (gap @ gap) - sum(u @ u for u in links), 1)
                )
                if len(links) == 1:
                    found.append(size * _CUT**2 - square)
        return least_of([*map(state.t.like, found)])

    return layout.program(least)
