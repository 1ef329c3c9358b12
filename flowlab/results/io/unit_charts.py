"""The charts of groups of units as JSON."""

from __future__ import annotations

from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.models.clusters import moments_chart, read_group
from flowlab.numbers.checks import whole
from flowlab.numbers.json_values import Json, describe_numbers, names, restore_numbers, sign, type_of, typed
from flowlab_charts.central_moments import CentralMoments
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import Cluster, InPlaceChart, Link, Shares
from flowlab_charts.pairs import Pair
from flowlab_charts.units import HiddenUnits

CHARTS = "cluster", "pair", "shares", "central_moments"


def is_among(described: object) -> bool:
    """Whether one of these charts is anywhere in a JSON value."""
    if isinstance(described, dict):
        return described.get("type") in CHARTS or is_among([*described.values()])
    return isinstance(described, list) and any(map(is_among, described))


def describe(chart: InPlaceChart | CentralMoments) -> Json:
    units = chart.units
    places = {
        "inputs": [*map(list, units.inputs)],
        "outgoing": [*map(list, units.outgoing)],
        "layers": [*units.layers],
    }
    kinds = {
        "is_odd": bool(units.is_odd),
        "has_shares": units.has_shares,
        "fixed_outputs": describe_numbers(units.fixed_outputs),
    }
    return _fields(chart) | {"units": {"names": [*units.names], **places, **kinds}}


def _fields(chart: AtlasChart) -> Json:
    """The JSON of a chart and of its parents, without the units that they share."""
    parent = {"parent": chart.parent and _fields(chart.parent)}
    match chart:
        case Cluster():
            return {
                "type": "cluster",
                "links": [*map(list, chart.links)],
                "centred": [*chart.centred],
                **parent,
            }
        case Pair():
            return {
                "type": "pair",
                "pair": [chart.first, chart.second],
                "signs": [chart.sign, chart.order],
                **parent,
            }
        case Shares():
            return {"type": "shares", "implied": chart.implied}
    assert isinstance(chart, CentralMoments)
    return {"type": "central_moments", "members": [*chart.members]}


def restore(described: Json) -> AtlasChart:
    given = typed(described["units"], dict)
    size = len(names(given["names"]))

    def place(number: object) -> int:
        return whole(number, "the place of a weight", 0, size - 1)

    units = HiddenUnits(
        names(given["names"]),
        tuple(tuple(map(place, places)) for places in given["inputs"]),
        tuple(tuple(map(place, places)) for places in given["outgoing"]),
        tuple(whole(layer, "a layer", 0, MAX_UNKNOWNS) for layer in given["layers"]),
        typed(given["is_odd"], bool),
        typed(given["has_shares"], bool),
        given["fixed_outputs"] and restore_numbers(given["fixed_outputs"], len(given["inputs"])),
    )
    if not len(units) == len(units.layers) == len(units.outputs):
        raise ValueError("the lists of a chart's units differ in length")
    return _restored(described, units, *CHARTS)


def _restored(described: Json, units: HiddenUnits, *types: str) -> AtlasChart:
    """The chart of these units that the JSON describes. It has to be of one of the `types`."""
    kind, last = type_of(described, *types), len(units) - 1
    if kind == "central_moments":
        return moments_chart(units, read_group(units, described["members"]))
    if kind == "shares":
        return Shares(units, whole(described["implied"], "the implied share", 0, last - 1))
    parent_types = ("pair", "shares") if kind == "cluster" else ("pair",)
    parent = described["parent"] and _restored(described["parent"], units, *parent_types)
    if kind == "cluster":
        pairs = [(read_group(units, link[:2]), sign(link[2])) for link in described["links"]]
        links = tuple(Link(unit, reference, mirror) for (unit, reference), mirror in pairs)
        chart = Cluster(units, links, parent, tuple(typed(root, int) for root in described["centred"]))
        if not chart.trees.keys() >= {*chart.centred}:
            raise ValueError("a centre of a chart is no root of its links")
        return chart
    first, second = (whole(unit, "a unit of the pair", 0, last) for unit in described["pair"])
    mirror, order = map(sign, described["signs"])
    return Pair(units, first, second, mirror, order, parent if isinstance(parent, Pair) else None)
