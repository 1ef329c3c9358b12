"""Many starts as float64 states. One that is bad, special, or blurred by rounding runs serially."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.arithmetic.checks import exact
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXPONENT
from flowlab.models.points import Points
from flowlab.solver.batch.stepper import QUIET, guarded, largest, unguarded
from flowlab.sweeps.mode_graph import ModeGraph

_ROUNDING = 2.0**-53


def eligible_states(graph: ModeGraph, starts: Points) -> tuple[np.ndarray, np.ndarray]:
    """The states in the first mode, and which of them the lanes may take."""
    chart, stepper, t = starts.given_in, graph.steppers[0], np.zeros(len(starts))
    # A coordinate that is left to the plateau is an offset of zero from there.
    given = np.array([t if column is None else as_floats(column).ravel() for column in starts.columns]).T
    origin = None
    if any(column is None for column in starts.columns):
        with precision(MASTER_BITS):
            plateau = starts.definition.plateau_in(chart)
        origin = [x if column is None else 0 for x, column in zip(plateau, starts.columns, strict=True)]
    entering = graph.transition_map(chart, origin, stepper.mode)
    y, n = np.ascontiguousarray(guarded(entering, t, given)), given.shape[1]

    # A float stands for its decimal, and a difference of weights may tell the two apart.
    slopes = abs(unguarded(entering.jacobian_by("state"), t, given))
    blur = sum(slopes[:, k::n] * abs(given[:, k, None]) for k in range(n)) * _ROUNDING
    is_eligible = largest(blur / stepper.allowed_errors(y)) < QUIET
    is_eligible &= ~largest((given != 0) & ~(abs(np.log10(abs(given))) < MAX_EXPONENT - 1))
    for own in {chart, graph.system.structure.error_chart}:
        if not own.is_weights:
            coordinates = guarded(graph.coordinates(chart, origin, own), t, given)
            is_eligible &= own.are_regular(coordinates, QUIET * graph.tolerance.rtol / _ROUNDING)
    return y, is_eligible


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
