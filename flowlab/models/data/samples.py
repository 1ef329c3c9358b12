"""A data set, from the forms in which users hold one."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_DATA_ENTRIES, MAX_EXPONENT, MAX_INPUTS, MAX_SAMPLES
from flowlab.numbers.checks import exact, whole
from flowlab.numbers.table import Table


@dataclass(frozen=True)
class Data:
    """A table for each input, and one for y."""

    inputs: tuple[Table, ...]
    target: Table

    def __len__(self) -> int:
        return len(self.target)

    @property
    def tables(self) -> tuple[Table, ...]:
        return *self.inputs, self.target


def check_extent(samples: int, columns: int) -> None:
    if samples > MAX_SAMPLES or samples * columns > MAX_DATA_ENTRIES or columns > MAX_INPUTS:
        raise InputError(
            f"the data has {samples:,} rows of {columns:,} columns; expected at most {MAX_SAMPLES:,} rows, "
            f"{MAX_INPUTS:,} columns and {MAX_DATA_ENTRIES:,} numbers"
        )


def as_data(given: Any, target: str | int | None) -> Data:
    """From a path, a pair (x, y), a data frame, a mapping of columns, or rows."""
    if isinstance(given, Data):
        return given
    names: Sequence[Any] | None = None
    if isinstance(given, str | os.PathLike):
        from flowlab.models.data.text import read_columns

        names, columns = read_columns(given)
    elif isinstance(given, Mapping) or hasattr(given, "columns"):
        names = list(given if isinstance(given, Mapping) else given.columns)
        columns = [_array(given[name], f"the column {name!r}") for name in names]
    elif isinstance(given, tuple | list) and len(given) == 2 and _is_pair(given):
        if target is not None:
            raise InputError(f"target is {target!r}; expected none, since data is a pair (x, y)")
        x, y = (_array(part, name) for part, name in zip(given, "xy", strict=True))
        if x.ndim not in (1, 2) or y.shape not in ((len(x),), (len(x), 1)):
            raise InputError(f"x has shape {x.shape} and y {y.shape}; expected (N,) or (N, n), and (N,)")
        columns = [*(x.T if x.ndim == 2 else [x]), y.ravel()]
        names = [*(f"x[:, {k}]" if x.ndim == 2 else "x" for k in range(len(columns) - 1)), "y"]
    else:
        rows = _array(given, "data")
        if rows.ndim != 2 or (len(rows) == 2 and rows.shape[1] > 2):
            raise InputError(f"data has shape {rows.shape}; expected a pair (x, y), or a row for each sample")
        columns = [*rows.T]

    lengths = {column.shape for column in columns}
    if len(columns) < 2 or len(lengths) > 1 or len(shape := lengths.pop()) != 1 or not shape[0]:
        raise InputError(
            f"the data has {len(columns)} columns of the shapes {[c.shape for c in columns][:4]}; "
            "expected at least one input and y, of one length that is not zero"
        )
    check_extent(shape[0], len(columns))
    tables = [_table(column, k if names is None else names[k]) for k, column in enumerate(columns)]
    last = tables.pop(_place(target, names, len(tables)))
    return Data(tuple(tables), last)


def _is_pair(given: Sequence[Any]) -> bool:
    """Two lists of two numbers might also be two samples."""
    if isinstance(given, list) and all(isinstance(x, list | tuple) and np.shape(x) == (2,) for x in given):
        raise InputError("data is a list of two lists of two; expected a tuple (x, y), or an array of rows")
    return True


def _array(values: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(object), np.nan)
    array = np.array(values, dtype=object) if isinstance(values, list | tuple) else np.asarray(values)
    if array.dtype.names:
        raise InputError(f"{name} is a record array; expected {{name: array[name] for name in ...}}")
    return array


def _place(target: str | int | None, names: Sequence[Any] | None, count: int) -> int:
    if target is None:
        return -1
    for normal in (lambda name: name, lambda name: str(name).strip().lower()):
        found = [k for k, name in enumerate(names or ()) if normal(name) == normal(target)]
        if len(found) > 1:
            raise InputError(f"target is {target!r}, and {len(found)} columns have that name; expected one")
        if found:
            return found[0]
    if isinstance(target, str) and not target.strip().lstrip("-").isdecimal():
        known = (
            f"one of {', '.join(map(repr, names))}, or " if names else "no name, as there is no header, but "
        )
        raise InputError(f"target is {target!r}; expected {known}a column's index from 0")
    return whole(target, "target", -count, count - 1)


def _table(column: np.ndarray, name: Any) -> Table:
    """Floats if they hold every number as it was given, and otherwise text."""
    if column.dtype.kind == "f" or (column.dtype.kind in "iub" and abs(column.astype(float)).max() < 2**53):
        floats = (column.astype(str) if column.dtype.kind == "f" and column.itemsize < 8 else column).astype(
            float
        )
        sizes = abs(floats)
        is_good = (sizes == 0) | ((sizes >= 10.0**-MAX_EXPONENT) & (sizes <= 10.0**MAX_EXPONENT))
        if not is_good.all():
            exact(
                floats[(k := int(np.argmin(is_good)))].item(), f"the data in row {k} of the column {name!r}"
            )
        return Table(floats + 0.0)
    numbers = [
        exact(int(x) if isinstance(x, bool) else x, f"the data in row {k} of the column {name!r}")
        for k, x in enumerate(column.tolist())
    ]
    table = Table(np.array([float(x) for x in numbers]))
    return table if table.exact() == numbers else Table(np.array([str(x) for x in numbers], dtype=bytes))
