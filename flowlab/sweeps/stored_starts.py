"""A sweep's starts in its file: exactly as they were given, and a grid as just its axes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import h5py
import numpy as np
from numpy.typing import NDArray

from flowlab.base.errors import InputError
from flowlab.numbers.checks import exact
from flowlab.numbers.json_values import Json, describe_numbers, typed
from flowlab.results.io.arrays import dimension, get, member, put
from flowlab.results.io.runs import link_name
from flowlab.sweeps.grids import GivenArray, Grid
from flowlab.sweeps.plan import Plan


class StoredStarts:
    """A grid's columns as a file holds them, each without the axes along which it was broadcast.

    `described` has the shape, the axes along which each column varies, and a hash of the values.
    """

    def __init__(self, plan: Plan, starts: Grid) -> None:
        axes = [None if column is None else _varying(column) for column in starts.columns]
        self.arrays = {
            name: _plain(column[tuple(slice(None) if k in varying else 0 for k in range(column.ndim))])
            for name, column, varying in zip(_names(plan), starts.columns, axes, strict=True)
            if column is not None and varying is not None
        }
        self.axes = [varying for varying in axes if varying is not None]
        self.described: Json = {
            "shape": list(starts.shape),
            "axes": axes,
            "sha256": _digest(self.arrays.values()),
        }

    def write(self, file: h5py.File) -> None:
        group = file.create_group("starts")
        scales = [dimension(group, f"axis_{k}", length) for k, length in enumerate(self.described["shape"])]
        for (name, array), axes in zip(self.arrays.items(), self.axes, strict=True):
            put(group, name, array, [scales[k] for k in axes])


def read_starts(file: h5py.File, plan: Plan, described: Json) -> Grid:
    """The grid that `StoredStarts` wrote, with its `described`."""
    shape = tuple(typed(n, int) for n in described["shape"])
    columns: list[GivenArray | None] = []
    arrays = []
    for name, axes in zip(_names(plan), described["axes"], strict=True):
        if axes is None:
            columns.append(None)
            continue
        is_text = member(file, f"starts/{name}", h5py.Dataset).dtype.kind == "S"
        array = get(file, f"starts/{name}", [shape[k] for k in axes], "S" if is_text else "f")
        arrays.append(np.asarray(np.char.decode(array, "utf-8")) if is_text else array)
        spread = arrays[-1].reshape([length if k in axes else 1 for k, length in enumerate(shape)])
        columns.append(np.broadcast_to(spread.astype(object) if is_text else spread, shape))
    if _digest(arrays) != described["sha256"]:
        raise ValueError("/starts does not match its checksum")
    return Grid(tuple(columns), shape)


def _names(plan: Plan) -> list[str]:
    """The names of the columns' datasets. They are numbers if two columns have one name."""
    names = [*map(link_name, plan.names)]
    return names if len(set(names)) == len(names) else [str(k) for k in range(len(names))]


def _varying(column: GivenArray) -> list[int]:
    """The axes along which a column was not broadcast."""
    return [k for k in range(column.ndim) if column.strides[k] and column.shape[k] > 1]


def _plain(values: object) -> NDArray[np.float64 | np.str_]:
    """The values in float64 if that holds what they mean, and otherwise as text."""
    array = np.asarray(values)
    if array.dtype == float or all(_is_float(x) for x in array.flat):
        return array.astype(float)
    return np.array([_text(x) for x in array.flat]).reshape(array.shape)


def _is_float(x: object) -> bool:
    if type(x) is int or isinstance(x, np.integer):
        return abs(int(x)) < 10**15
    return isinstance(x, float)


def _text(x: object) -> str:
    try:
        return describe_numbers([exact(x, "a coordinate")])[0]
    except InputError:
        # It is no number, and its start must fail again when it has been read back.
        return ascii(x)[:100]


def _digest(arrays: Iterable[GivenArray]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(
            array.astype("<f8").tobytes() if array.dtype == float else " ".join(array.flat).encode()
        )
    return digest.hexdigest()
