"""Going from one chart to another, by the shortest way through their tree.

`transition` and its kin work on symbols, inside a trace. `convert` and `enter` work on mpfr numbers.
"""

from __future__ import annotations

import functools
from typing import Any

import gmpy2
import numpy as np

from flowlab.arithmetic.multiprecision import NAN, vector
from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import call_traced
from flowlab.tracing.derivatives import jacobian, linearize, symbols
from flowlab.tracing.eager import Eager
from flowlab.tracing.program import Program
from flowlab_charts import Chart, Moments, Overlap, Weights
from flowlab_charts.chart import Builtin


def lineage(chart: Chart | None) -> list[Chart]:
    """The chart and its ancestors below the weights, oldest first."""
    return [] if chart is None or isinstance(chart, Weights) else [*lineage(chart.parent), chart]


def is_measure(chart: Chart) -> bool:
    """Whether it reaches past the real networks."""
    return any(isinstance(ancestor, Moments) for ancestor in lineage(chart))


def _route(source: Chart | None, target: Chart | None) -> tuple[list[Chart], list[Chart]]:
    """The charts to leave for their parents, and then those to enter. Branches of one chart are one."""
    up, down = lineage(source), lineage(target)
    while up and down and _is_same(up[0], down[0]):
        up, down = up[1:], down[1:]
    return up[::-1], down


def _is_same(a: Chart, b: Chart) -> bool:
    return a == b or (isinstance(a, Builtin) and type(a) is type(b) and not isinstance(a, Overlap))


def _mapped(chart: Chart, y: np.ndarray, is_up: bool) -> np.ndarray:
    function = chart._to_parent if is_up else chart._from_parent
    what = f"{'to' if is_up else 'from'}_weights of the chart {chart.name!r}"
    return symbols(y[0].tape, call_traced(function, what, y.shape, y))


def transition(source: Chart | None, target: Chart | None, y: np.ndarray) -> np.ndarray:
    up, down = _route(source, target)
    for chart in up + down:
        y = _mapped(chart, y, chart in up)
    return y


def pushforward(source: Chart | None, target: Chart, y: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """A velocity in `source` as one in `target`, at the point y of `target`."""
    up, down = _route(source, target)
    for chart in up + down:
        point = transition(target, chart, y)
        if isinstance(chart, Overlap):
            velocity = chart.pull(point, velocity) if chart in up else chart.push(point, velocity)
        elif (matrix := (chart._parent_by_self if chart in up else chart._self_by_parent)(point)) is not None:
            velocity = np.array(matrix, dtype=object).reshape(len(y), len(y)) @ velocity
        else:
            at = point if chart in up else transition(target, chart.parent, y)
            velocity = linearize(functools.partial(_mapped, chart, is_up=chart in up), at)[1](velocity)
    return velocity


def weights_by(chart: Chart, y: np.ndarray) -> np.ndarray:
    """∂weights/∂y."""
    given = chart.jacobian(y)
    if given is None:
        return jacobian(lambda point: transition(chart, None, point), y)
    return np.array(given, dtype=object).reshape(len(y), len(y))


@functools.lru_cache(maxsize=256)
def transition_map(source: Chart, target: Chart | None) -> Traced:
    return Traced(Program(lambda y, _: transition(source, target, y), len(source.coordinates), 0))


def convert(source: Chart, target: Chart | None, y: np.ndarray) -> np.ndarray:
    """The point y in `target`, or NaN if that does not reach it."""
    if _route(source, target) == ([], []):
        return y
    up, down = _route(source, target)
    if len(y) > 8 and all(isinstance(chart, Overlap) for chart in up + down):
        # Its maps are rational, so a large model need not be traced.
        converted = up[0]._to_parent(y) if up else y
        converted = down[0]._from_parent(converted) if down else converted
    else:
        converted = transition_map(source, target)([*y])
    is_inside = all(map(gmpy2.is_finite, converted))
    if is_inside and target is not None and not isinstance(target, Builtin):
        is_inside = contains(target, converted)
    return converted if is_inside else vector([NAN] * len(y))


def contains(chart: Chart, y: np.ndarray) -> bool:
    return all(map(gmpy2.is_finite, y)) and bool(np.all(chart.contains(vector(map(Eager, y)))))


def enter(source: Chart, target: Chart, y: np.ndarray) -> tuple[Chart, np.ndarray]:
    """The branch of `target` that holds the point, and its coordinates there."""
    own, down = lineage(source), _route(source, target)[1]
    shared = len(lineage(target)) - len(down)
    branch: Any = own[shared - 1] if shared else None
    for chart in down:
        branch = chart._through(branch, convert(source, branch, y))
    return branch or target, convert(source, branch or target, y)
