"""One column of a data set, as exact numbers or as the labels of classes."""

from __future__ import annotations

import math
import numbers
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_CLASSES, MAX_DATA_ENTRIES, MAX_EXPONENT, MAX_INPUTS, MAX_SAMPLES
from flowlab.numbers.checks import exact
from flowlab.numbers.table import Table
from flowlab.numbers.types import IntArray, NumberArray

# What people and programs write for a value that they do not have, in lower case.
MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "?"})


@dataclass(frozen=True, eq=False)
class Column:
    """A column's cells as they were given, of any type. Without a header, its `name` is its index."""

    name: Hashable
    values: np.ndarray
    is_named: bool = True

    @property
    def title(self) -> str:
        return f"the column {self.name!r}"

    def place(self, row: int) -> str:
        """Where a cell is, for a message."""
        return f"the data in row {row} of {self.title}"

    def numbers(self) -> NumberArray:
        """The values, in a form that `exact` takes."""
        return self.values

    def labels(self) -> list[object]:
        """The values, in the form that `classes_of` takes."""
        return self.values.tolist()


def check_extent(samples: int, columns: int) -> None:
    """Refuse a data set that is past the limits on its size."""
    if samples > MAX_SAMPLES or samples * columns > MAX_DATA_ENTRIES or columns > MAX_INPUTS:
        raise InputError(
            f"the data has {samples:,} rows of {columns:,} columns; expected at most {MAX_SAMPLES:,} rows, "
            f"{MAX_INPUTS:,} columns and {MAX_DATA_ENTRIES:,} numbers"
        )


def table_of(column: Column) -> Table:
    """The column as exact numbers. Raises an `InputError` that names the first bad cell."""
    values = column.numbers()
    if values.dtype.kind == "f" or (values.dtype.kind in "iub" and abs(values.astype(float)).max() < 2**53):
        # A float32 means the decimal that it prints as, and not its binary value.
        is_short = values.dtype.kind == "f" and values.itemsize < 8
        floats = (values.astype(str) if is_short else values).astype(float)
        sizes = abs(floats)
        is_good = (sizes == 0) | ((sizes >= 10.0**-MAX_EXPONENT) & (sizes <= 10.0**MAX_EXPONENT))
        if not is_good.all():
            row = int(np.argmin(is_good))
            exact(floats[row].item(), column.place(row))  # Raises the error that names the cell.
        return Table(floats + 0.0)
    return Table.of(
        [exact(int(x) if isinstance(x, bool) else x, column.place(k)) for k, x in enumerate(values.tolist())]
    )


def classes_of(column: Column) -> tuple[tuple[str | int, ...], IntArray]:
    """The classes in sorted order, and the index of each sample's class."""
    labels = [_label(given, column, row) for row, given in enumerate(column.labels())]
    distinct = set(labels)
    if len({*map(type, distinct)}) > 1:
        raise InputError(f"{column.title} has both numbers and text; expected labels of one kind")
    if not 2 <= len(distinct) <= MAX_CLASSES:
        raise InputError(
            f"{column.title} has {len(distinct)} labels; expected 2 to {MAX_CLASSES}, or another target"
        )
    numbered = {label: k for k, label in enumerate(sorted(distinct))}
    return tuple(numbered), np.array([numbered[label] for label in labels])


def _label(given: object, column: Column, row: int) -> str | int:
    if isinstance(given, str) and given.strip().lower() not in MISSING:
        return unicodedata.normalize("NFC", given.strip())
    if isinstance(given, numbers.Real | np.bool_) and math.isfinite(given) and given == math.floor(given):
        return math.floor(given)
    shown = "empty" if isinstance(given, str) and not given else f"{given!r:.40}"
    raise InputError(
        f"{column.place(row)} is {shown}; expected a label, which is an integer or text, or another target"
    )
