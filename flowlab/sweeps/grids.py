"""What differs between the runs of a sweep: their starts, and some parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STARTS
from flowlab.numbers.checks import exact
from flowlab.numbers.exact import Real
from flowlab.numbers.types import FloatArray, IntArray

# Numbers as the user gave them: floats, integers, or objects that are not checked until their start runs.
GivenArray: TypeAlias = np.ndarray


@dataclass(frozen=True, eq=False)
class Grid:
    """An array of `shape` for each coordinate and then each parameter, with the numbers as they were given.

    A coordinate that is None is left to the plateau.
    """

    columns: tuple[GivenArray | None, ...]
    shape: tuple[int, ...]

    @staticmethod
    def of(columns: Sequence[GivenArray | None]) -> Grid:
        """The grid of these columns, broadcast against each other."""
        shapes = [column.shape for column in columns if column is not None]
        try:
            shape = np.broadcast_shapes(*shapes) or (1,)
        except ValueError:
            listed = [*dict.fromkeys(shapes)]
            raise InputError(
                f"the starts and parameters have the shapes {listed}; expected them to broadcast"
            ) from None
        if not 1 <= math.prod(shape) <= MAX_STARTS:
            raise InputError(f"there are {math.prod(shape)} starts; expected 1 to {MAX_STARTS}")
        return Grid(
            tuple(x if x is None or x.shape == shape else np.broadcast_to(x, shape) for x in columns), shape
        )

    def __len__(self) -> int:
        return math.prod(self.shape)

    def row(self, index: int) -> list[Real | None]:
        """The entry of each column at a flat position, which may count from the end."""
        index = range(len(self))[index]
        return [None if column is None else column.flat[index] for column in self.columns]

    def selected(self, indices: IntArray) -> Grid:
        """The rows at these flat positions."""
        return Grid(
            tuple(None if column is None else column.flat[indices] for column in self.columns), indices.shape
        )

    def floats(self) -> FloatArray:
        """A row for each run. What is left to the plateau is 0."""
        return np.array([np.zeros(len(self)) if x is None else as_floats(x).ravel() for x in self.columns]).T


def as_floats(column: GivenArray) -> FloatArray:
    """The nearest float64 to what each entry means, or NaN for what is no number."""
    if column.dtype == float or column.dtype.kind in "iu":
        return column.astype(float)
    # Along an axis that was broadcast there is only one value to read.
    distinct = column[tuple(slice(None if stride else 1) for stride in column.strides)]
    return np.broadcast_to(
        np.fromiter(map(_as_float, distinct.flat), float).reshape(distinct.shape), column.shape
    )


def _as_float(value: object) -> float:
    try:
        return value if type(value) is float else float(exact(value, "a coordinate"))
    except InputError:
        return np.nan
