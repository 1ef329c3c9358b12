"""Going from one chart to another, by the shortest way through their tree. None stands for the weights.

`transition` and `pushforward` work on symbols, inside a trace. `convert` and `enter` work on mpfr numbers.
"""

import functools
from collections.abc import Callable, Sequence

import gmpy2
import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.models.user_chart import UserChart
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.multiprecision import NAN, vector
from flowlab.numbers.types import BoolArray, ExactArray, FloatArray, StoredArray, SymbolArray
from flowlab.solver.rounding_bounds import evaluate_bounded
from flowlab.tracing.derivatives import jacobian, linearize, symbols
from flowlab.tracing.eager import Eager
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart

# With more coordinates than this, tracing a change of chart takes longer than making it point by point.
_MOST_TRACED = 256


def lineage(chart: AtlasChart | None) -> list[AtlasChart]:
    """The chart and its ancestors below the weights, oldest first."""
    return [] if chart is None or chart.is_weights else [*lineage(chart.parent), chart]


def user_charts(*charts: AtlasChart | None) -> list[UserChart]:
    """The users' charts among these charts and their ancestors."""
    return [link for chart in charts for link in lineage(chart) if isinstance(link, UserChart)]


def is_cut_off(source: AtlasChart, target: AtlasChart | None) -> bool:
    """Whether the route between two charts passes through a loaded chart whose maps are missing."""
    return source != target and any(chart.is_placeholder for chart in user_charts(source, target))


def _route(source: AtlasChart | None, target: AtlasChart | None) -> tuple[list[AtlasChart], list[AtlasChart]]:
    """The charts to leave for their parents, and then those to enter."""
    up, down = lineage(source), lineage(target)
    while up and down and up[0].has_coordinates_of(down[0]):
        up, down = up[1:], down[1:]
    shared = {chart.map_identity for chart in up} & {chart.map_identity for chart in down} - {None}
    if shared:
        up, down = ([chart for chart in charts if chart.map_identity not in shared] for charts in (up, down))
    return up[::-1], down


def _apply_map(chart: AtlasChart, y: SymbolArray, is_up: bool) -> SymbolArray:
    return symbols(y[0].tape, chart.to_parent(y) if is_up else chart.from_parent(y))


def transition(source: AtlasChart | None, target: AtlasChart | None, y: SymbolArray) -> SymbolArray:
    """The symbols y of a point in `source`, as coordinates in `target`."""
    up, down = _route(source, target)
    if up and up[0].skips_parents and up[-1].parent is None:
        return transition(None, target, symbols(y[0].tape, up[0].to_weights(y)))
    if down and down[-1].skips_parents and down[0].parent is None:
        return symbols(y[0].tape, down[-1].from_weights(transition(source, None, y)))
    for chart in up + down:
        y = _apply_map(chart, y, chart in up)
    return y


def pushforward(
    source: AtlasChart | None, target: AtlasChart, y: SymbolArray, velocity: SymbolArray
) -> SymbolArray:
    """A velocity in `source` as one in `target`, at the point y of `target`."""
    up, down = _route(source, target)
    for chart in up + down:
        point = transition(target, chart, y)
        mapped = chart.pull(point, velocity) if chart in up else chart.push(point, velocity)
        if mapped is None:
            at = point if chart in up else transition(target, chart.parent, y)
            mapped = linearize(functools.partial(_apply_map, chart, is_up=chart in up), at)[1](velocity)
        velocity = mapped
    return velocity


def weights_by(chart: AtlasChart, y: SymbolArray) -> SymbolArray:
    """The Jacobian ∂weights/∂y."""
    given = chart.jacobian(y)
    if given is None:
        return jacobian(lambda point: transition(chart, None, point), y)
    return np.array(given, dtype=object).reshape(len(y), len(y))


_BUILT_IN_MAPS: dict[tuple[AtlasChart, AtlasChart | None], Traced] = {}


def transition_map(source: AtlasChart, target: AtlasChart | None) -> Traced:
    """`transition` as a function of numbers. It is traced once for each pair of charts."""
    maps = next((chart.transition_maps for chart in user_charts(target, source)), _BUILT_IN_MAPS)
    if (source, target) not in maps:
        program = Program(lambda y, _: transition(source, target, y), len(source.coordinates), 0)
        maps[source, target] = Traced(program)
    return maps[source, target]


def convert(source: AtlasChart, target: AtlasChart | None, y: ExactArray) -> ExactArray:
    """The point y in `target`, or NaN if that does not reach it."""
    if len(y) <= 8 and (known := _BUILT_IN_MAPS.get((source, target))):
        converted = known(y.tolist() if isinstance(y, np.ndarray) else y)
        return converted if all(map(gmpy2.is_finite, converted)) else vector([NAN] * len(converted))
    up, down = _route(source, target)
    if not (up or down):
        return y
    if len(y) > 8 and all(chart.is_rational for chart in up + down):
        # Such maps work on mpfr numbers as they are, so a large model need not be traced.
        converted = y
        for chart in up + down:
            converted = vector(chart.to_parent(converted) if chart in up else chart.from_parent(converted))
    else:
        converted = transition_map(source, target)([*y])
    is_inside = (
        contains(target, converted) if target and target.is_user else all(map(gmpy2.is_finite, converted))
    )
    return converted if is_inside else vector([NAN] * len(converted))


def have_same_coordinates(source: AtlasChart, target: AtlasChart | None) -> bool:
    return source == target or not any(_route(source, target))


def convert_rows(
    source: AtlasChart,
    target: AtlasChart,
    rows: StoredArray,
    arithmetic: Arithmetic,
    origin: ExactArray | None,
    bits: float,
    floor: float | Sequence[float] | FloatArray = 0.0,
) -> tuple[StoredArray, BoolArray]:
    """The points origin + rows in `target`, and a mask of those that are accurate to `bits`.

    The others need `convert`. See `evaluate_bounded`.
    """
    if rows.shape[1] > _MOST_TRACED or target.is_user:
        return arithmetic.zeros(len(rows), len(target.coordinates)), np.zeros(len(rows), dtype=bool)
    return evaluate_bounded(transition_map(source, target), rows, arithmetic, origin, bits, floor)


def contains(chart: AtlasChart, y: ExactArray) -> bool:
    """Whether y is finite and lies in the chart's domain."""
    return all(map(gmpy2.is_finite, y)) and bool(np.all(chart.contains(vector(map(Eager, y)))))


def enter(source: AtlasChart, target: AtlasChart, y: ExactArray) -> tuple[AtlasChart, ExactArray]:
    """The branch of `target` that holds the point, and its coordinates there."""
    branch = branch_of(source, target, lambda chart: convert(source, chart, y))
    return branch, convert(source, branch, y)


def branch_of(
    source: AtlasChart, target: AtlasChart, in_chart: Callable[[AtlasChart | None], ExactArray]
) -> AtlasChart:
    """The branch of `target` that holds a point of `source`. `in_chart` gives the point in any chart."""
    ancestors, down = lineage(source), _route(source, target)[1]
    shared = len(lineage(target)) - len(down)
    branch: AtlasChart | None = ancestors[shared - 1] if shared else None
    for chart in down:
        branch = chart.branch(branch, in_chart(branch))
    return branch or target
