"""A grid of starts, from the lists and ranges that were typed for their coordinates."""

import math
from argparse import Namespace
from typing import TypeAlias

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STARTS
from flowlab.cli.lists import count_of, values_of
from flowlab.models.points import Point, Points
from flowlab.numbers.types import ExactArray, FloatArray

# One start, or those of a sweep. Random starts are arrays of weights.
Starts: TypeAlias = Point | Points | FloatArray

_MOST_AXES = 16


def grid_of(given: Namespace, typed: dict[str, list[str]], vectors: set[str]) -> dict[str, ExactArray]:
    """The values of each option, in arrays that broadcast to a grid with an axis for each range.

    An option in `vectors` has an item for each coordinate, and its array has those along a last axis.
    """
    # The items that give each coordinate its values, by the option that it belongs to.
    parts = {name: [[x] for x in items] if name in vectors else [items] for name, items in typed.items()}
    counts = {name: [count_of(items, f"--{name}") for items in listed] for name, listed in parts.items()}
    lengths = [count for listed in counts.values() for count in listed if count > 1]
    if lengths and given.command == "run":
        name = next(name for name in counts if max(counts[name]) > 1)
        raise InputError(f"--{name} is {','.join(typed[name])!r}; expected one value, or flowlab sweep")
    if math.prod(lengths) > MAX_STARTS or len(lengths) > _MOST_AXES:
        raise InputError(
            f"the grid has the shape {lengths}; expected at most {MAX_STARTS} starts and {_MOST_AXES} axes"
        )

    later_axes = reversed(range(len(lengths)))
    arrays = {}
    for name, listed in parts.items():
        values = [
            np.array([x for item in items for x in values_of(item, f"--{name}")], object) for items in listed
        ]
        columns = [
            column.reshape((-1, *[1] * next(later_axes)) if len(column) > 1 else ()) for column in values
        ]
        arrays[name] = np.stack(np.broadcast_arrays(*columns), axis=-1) if name in vectors else columns[0]
    return arrays
