"""The starts of a sweep, in whatever form they were given."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STARTS
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Point, Points, location_of
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.sweeps.grids import GivenArray


def as_starts(model: Model, given: object) -> Points:
    """The starts as `Points`. Only their form is checked, so that a bad number fails just its own start."""
    definition = definition_of(model)
    if isinstance(given, np.ndarray) and given.ndim > 1:
        starts = model.point("weights", given)
    elif isinstance(given, Points) and given.model == model:
        starts = dataclasses.replace(given, definition=definition)
    elif isinstance(given, Iterable) and not isinstance(given, str):
        starts = _gathered(model, [given] if isinstance(given, Point) else list(given))
    else:
        raise InputError(f"starts is {given!r:.200}; expected a list of points, or of lists of weights")
    if not 1 <= len(starts) <= MAX_STARTS:
        raise InputError(f"there are {len(starts)} starts; expected 1 to {MAX_STARTS}")
    return starts


def _gathered(model: Model, items: list[object]) -> Points:
    """A list of starts as `Points`: in their chart if all are points of one chart, or else in the weights."""
    if not items:
        raise InputError("starts is empty; expected at least one")
    held = [location_of(item) for item in items if isinstance(item, Point) and item.model == model]
    forms = {(location.chart, *(x is None for x in location.coordinates)) for location in held}
    if len(held) == len(items) and len(forms) == 1:
        columns = zip(*(location.coordinates for location in held), strict=True)
        arrays = tuple(None if column[0] is None else np.array(column, dtype=object) for column in columns)
        return Points(definition_of(model), held[0].chart, arrays, (len(items),))

    rows = [_weights(item) for item in items]
    if all(row.ndim == 0 for row in rows):
        raise InputError(f"starts is {items!r:.200}; expected a list of points, or of lists of weights")
    size = len(model.coordinates or np.atleast_1d(rows[0]))
    if len({row.shape for row in rows}) > 1:
        # What is no list of weights stands in the place of a number, so that its start fails and shows it.
        rows = [row if row.shape == (size,) else np.full(size, str(row.tolist()), object) for row in rows]
    return model.point("weights", np.array(rows))


def _weights(item: object) -> GivenArray:
    if isinstance(item, Points):
        return np.array([_weights(point) for point in item]).reshape(*item.shape, -1)
    if not isinstance(item, Point):
        return np.array(item, dtype=object)
    with precision(MASTER_BITS):
        return location_of(item).in_chart(None)
