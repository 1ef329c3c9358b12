"""A data set, from the forms in which users hold one."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from flowlab.base.errors import InputError
from flowlab.models.data.columns import Column, check_extent, classes_of, table_of
from flowlab.numbers.checks import whole
from flowlab.numbers.table import Table
from flowlab.numbers.types import FloatArray, IntArray

# A column's name or its index, or a list of those.
Choice = str | int | Sequence[str | int] | None
# What the targets are. A density's samples have none.
Targets = Literal["numbers", "labels", "none"]


@dataclass(frozen=True)
class Data:
    """A data set: a table for each input and each target. With `classes`, the one target is their index."""

    inputs: tuple[Table, ...]
    targets: tuple[Table, ...]
    classes: tuple[str | int, ...] | None = None
    # The names of the columns that it was read from.
    names: tuple[Hashable, ...] = field(default=(), compare=False)

    def __len__(self) -> int:
        return len(self.inputs[0])

    @property
    def tables(self) -> tuple[Table, ...]:
        return *self.inputs, *self.targets

    @property
    def parameters(self) -> tuple[Table | int, ...]:
        """The values of the parameters of its `DataAverage`."""
        return *self.tables, len(self)

    @property
    def output_counts(self) -> tuple[int, ...]:
        """The numbers of outputs that a model of it may have."""
        if self.classes is None:
            return (len(self.targets),)
        return (2, 1) if len(self.classes) == 2 else (len(self.classes),)

    def in_floats(self) -> tuple[FloatArray, FloatArray | IntArray]:
        """x and y, with a row for each sample. y is flat if there is one target."""
        rows = np.column_stack([column.floats for column in self.tables])
        x, y = np.hsplit(rows, [len(self.inputs)])
        return x, (y[:, 0] if y.shape[1] == 1 else y).astype(float if self.classes is None else int)


def as_data(
    given: object, target: Choice = None, inputs: Choice = None, targets: Targets = "numbers"
) -> Data:
    """The data set that is given as a path, a pair (x, y), a data frame, a mapping of columns, or rows.

    By default the target is the last column, and the inputs are all the others.
    """
    if isinstance(given, Data):
        if targets != ("none" if not given.targets else "labels" if given.classes else "numbers"):
            raise InputError(f"the data's targets are not {targets}")
        return given
    if targets != "none" and isinstance(given, tuple | list) and len(given) == 2:
        _require_pair(given)
        if target is not None:
            raise InputError(f"target is {target!r}; expected none, since data is a pair (x, y)")
        x, y = _pair(given[0], given[1], targets)
        x = x if inputs is None else [x[k] for k in _places(inputs, "inputs", x)]
    else:
        columns = _columns(given, is_flat_allowed=targets == "none")
        wanted = [] if targets == "none" else _places(-1 if target is None else target, "target", columns)
        chosen = (
            [k for k in range(len(columns)) if k not in wanted]
            if inputs is None
            else _places(inputs, "inputs", columns)
        )
        if both := set(chosen) & set(wanted):
            raise InputError(
                f"{columns[both.pop()].title} is among the inputs and is a target; expected one of those"
            )
        x, y = ([columns[k] for k in places] for places in (chosen, wanted))

    shapes = [column.values.shape for column in x + y]
    if not x or len(set(shapes)) > 1 or len(shapes[0]) != 1 or not shapes[0][0]:
        and_y = "" if targets == "none" else " and y"
        raise InputError(
            f"the data has {len(shapes)} columns of the shapes {shapes[:4]}; "
            f"expected at least one input{and_y}, of one length that is not zero"
        )
    check_extent(shapes[0][0], len(shapes))
    names = tuple(column.name for column in x + y)
    if targets != "labels":
        return Data(tuple(map(table_of, x)), tuple(map(table_of, y)), None, names)
    if len(y) != 1:
        raise InputError(f"target names {len(y)} columns; expected one, with the labels")
    classes, numbers = classes_of(y[0])
    return Data(tuple(map(table_of, x)), (Table(numbers.astype(float)),), classes, names)


def _require_pair(given: Sequence[object]) -> None:
    """Refuse two lists of two numbers, which might be a pair (x, y) or two samples."""
    if isinstance(given, list) and all(isinstance(x, list | tuple) and np.shape(x) == (2,) for x in given):
        raise InputError("data is a list of two lists of two; expected a tuple (x, y), or an array of rows")


def _pair(given_x: object, given_y: object, targets: Targets) -> tuple[list[Column], list[Column]]:
    """The columns of x and of y. One-hot rows of y become labels."""
    x, y = _array(given_x, "x"), _array(given_y, "y")
    if x.ndim not in (1, 2) or y.ndim not in (1, 2) or len(x) != len(y):
        raise InputError(
            f"x has shape {x.shape} and y {y.shape}; expected (N,) or (N, n) for each, with one N"
        )
    if targets == "labels" and y.ndim == 2 and y.shape[1] > 1:
        if not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
            raise InputError(
                f"y has shape {y.shape}; expected a label for each sample, or rows that are one-hot"
            )
        y = y.argmax(axis=1)

    def columns(given: object, array: np.ndarray, name: str) -> list[Column]:
        if hasattr(given, "columns") and array.ndim == 2:
            return _columns(given)
        return (
            [Column(name, array)]
            if array.ndim == 1
            else [Column(f"{name}[:, {k}]", values) for k, values in enumerate(array.T)]
        )

    return columns(given_x, x, "x"), columns(given_y, y, "y")


def _columns(given: Any, is_flat_allowed: bool = False) -> list[Column]:
    """The columns of a file, a mapping, a data frame or an array of rows."""
    if isinstance(given, str | os.PathLike):
        from flowlab.models.data.text import read_columns

        return read_columns(given)
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        names = list(given if isinstance(given, Mapping) else given.columns)
        return [Column(name, _array(given[name], f"the column {name!r}")) for name in names]
    rows = _array(given, "data")
    if is_flat_allowed and rows.ndim == 1:
        return [Column("x", rows)]
    if rows.ndim != 2 or (len(rows) == 2 and rows.shape[1] > 2):
        pair = "" if is_flat_allowed else "a pair (x, y), or "
        raise InputError(f"data has shape {rows.shape}; expected {pair}a row for each sample")
    return [Column(k, values, is_named=False) for k, values in enumerate(rows.T)]


def _array(values: Any, name: str) -> np.ndarray:
    """The values as an array of any type, with NaN for those that are masked."""
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(object), np.nan)
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.dtype.names:
        raise InputError(f"{name} is a record array; expected {{name: array[name] for name in ...}}")
    return array


def _places(choice: Any, keyword: str, columns: Sequence[Column]) -> list[int]:
    listed = [choice] if np.ndim(choice) == 0 else list(choice)
    places = [_place(one, keyword, columns) for one in listed]
    if not places or len(set(places)) < len(places):
        raise InputError(f"{keyword} is {choice!r:.200}; expected one or more columns, each of them once")
    return places


def _place(wanted: object, keyword: str, columns: Sequence[Column]) -> int:
    """The index of the column with this name, in any case, or else with this index."""
    names = {k: column.name for k, column in enumerate(columns) if column.is_named}
    for normal in (lambda name: name, lambda name: str(name).strip().lower()):
        found = [k for k, name in names.items() if normal(name) == normal(wanted)]
        if len(found) > 1:
            raise InputError(
                f"{keyword} is {wanted!r}, and {len(found)} columns have that name; expected one"
            )
        if found:
            return found[0]
    if isinstance(wanted, str) and not wanted.strip().lstrip("-").isdecimal():
        known = (
            f"one of {', '.join(map(repr, names.values())):.500}, or "
            if names
            else "no name, as there is no header, but "
        )
        raise InputError(f"{keyword} is {wanted!r}; expected {known}a column's index from 0")
    return whole(wanted, keyword, -len(columns), len(columns) - 1) % len(columns)
