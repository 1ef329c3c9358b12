"""Many starts as float64 states. One that is bad, special, or blurred by rounding is left to run singly."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.arithmetic.checks import exact
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXPONENT, MIN_OVERLAP_EXPONENT
from flowlab.models.points import Points
from flowlab.solver.batch.stepper import QUIET, guarded, jacobian_of, largest, unguarded
from flowlab.sweeps.mode_graph import ModeGraph
from flowlab_charts import Overlap

_ROUNDING = 2.0**-53


def admit(graph: ModeGraph, starts: Points) -> tuple[np.ndarray, np.ndarray]:
    """The states in the first regime, and which of them the lanes may take."""
    chart, stepper, t = starts._chart, graph.steppers[0], np.zeros(len(starts))
    # A coordinate that is left to the plateau is an offset of zero from there.
    given = np.array([t if column is None else as_floats(column).ravel() for column in starts._columns]).T
    origin = None
    if any(column is None for column in starts._columns):
        with precision(MASTER_BITS):
            plateau = starts.model._plateau_in(chart)
        origin = [x if column is None else 0 for x, column in zip(plateau, starts._columns, strict=True)]
    entering = graph.passage(chart, origin, stepper.mode)
    y, n = np.ascontiguousarray(guarded(entering, t, given)), given.shape[1]

    # A float stands for its decimal, and a difference of weights may tell the two apart.
    slopes = abs(unguarded(jacobian_of(entering), t, given))
    blur = sum(slopes[:, k::n] * abs(given[:, k, None]) for k in range(n)) * _ROUNDING
    is_fit = largest(blur / stepper.allowed_errors(y)) < QUIET
    is_fit &= ~largest((given != 0) & ~(abs(np.log10(abs(given))) < MAX_EXPONENT - 1))
    for overlap in {chart, graph.problem.error_chart}:
        if isinstance(overlap, Overlap):
            coordinates = guarded(graph.coordinates(chart, origin, overlap), t, given)
            is_fit &= _is_ordinary(overlap, coordinates, graph.tolerance.rtol)
    return y, is_fit


def _is_ordinary(chart: Overlap, y: np.ndarray, rtol: float) -> np.ndarray:
    """Off the overlap set, and away from r = 0, where the chart ends and the weights cancel."""
    named = dict(zip(chart.coordinates, abs(y).T, strict=True))
    u = largest(abs(y[:, : chart.shape.inputs]))
    is_clear = (1 + u) * (1 + named.get("z", 0)) * _ROUNDING < QUIET * rtol
    return is_clear & (u > 2 * 10.0**-MIN_OVERLAP_EXPONENT) & (named.get("r", 1) > 0)


def as_floats(column: np.ndarray) -> np.ndarray:
    """The nearest float64 to what each entry means, or NaN for what is no number."""
    if column.dtype == float or column.dtype.kind in "iu":
        return column.astype(float)
    return np.fromiter(map(_as_float, column.flat), float).reshape(column.shape)


def _as_float(value: Any) -> float:
    try:
        return value if type(value) is float else float(exact(value, "a coordinate"))
    except InputError:
        return np.nan
