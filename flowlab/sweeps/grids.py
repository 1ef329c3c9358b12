"""The coordinates of many starts as floats, for a figure or a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.arithmetic.checks import exact
from flowlab.base.errors import InputError
from flowlab.models.points import Points


def given_coordinates(starts: Points) -> dict[str, np.ndarray]:
    """By name, in the shape of the grid. Those that were left to the plateau are not among them."""
    pairs = zip(starts.given_in.coordinates, starts.columns, strict=True)
    return {str(name): _floats(column) for name, column in pairs if column is not None}


def _floats(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "fiu":
        return column.astype(float)
    # Along an axis that was broadcast there is only one value to read.
    distinct = column[tuple(slice(None if stride else 1) for stride in column.strides)]
    return np.broadcast_to(np.vectorize(_float, otypes=[float])(distinct), column.shape)


def _float(given: Any) -> float:
    """A start that is no number has failed."""
    try:
        return float(exact(given, "a start"))
    except InputError:
        return np.nan
