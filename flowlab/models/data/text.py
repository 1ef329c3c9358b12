"""The columns of a text file, as people and spreadsheets save them.

The module `csv` splits the cells. This one finds the delimiter, the header and the decimal mark, and refuses
a file that could be read in two ways.
"""

from __future__ import annotations

import collections
import csv
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import webencodings

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.base.files import as_path
from flowlab.base.limits import MAX_DATA_ENTRIES, MAX_EXPONENT
from flowlab.models.data.columns import MISSING, Column, check_extent
from flowlab.numbers.types import NumberArray

# In order of preference. A space stands for any run of blanks.
_DELIMITERS = "\t", ";", "|", ",", " "
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]+|\.)?|\.[0-9]+)([eEdD][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NO_NAMES = MISSING | {"null", "none", "inf", "-inf", "-"}
# Word processors and spreadsheets put these in place of ASCII's.
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\ufeff": None})
_PLAIN = str.maketrans(",dD", ".ee")
_BYTES_A_NUMBER, _SAMPLED_LINES = 40, 200

# The number of a line, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True, eq=False)
class _TextColumn(Column):
    """A column of a file. Its cells stay text until it is used as numbers or as labels."""

    _: KW_ONLY
    path: Path
    index: int
    lines: list[int]

    def place(self, row: int) -> str:
        name = f" ({self.name!r})" if self.is_named else ""
        return f"{self.path}: line {self.lines[row]}, column {self.index + 1}{name}"

    def numbers(self) -> NumberArray:
        """The cells as floats if those stand for the same decimals, or else as text."""
        for row, cell in enumerate(cells := self.values.tolist()):
            if not _NUMBER.fullmatch(cell):
                shown = repr(cell[:40]) if cell else "empty"
                is_text = not any(map(_is_number, cells))
                advice = ". Leave the column out of inputs, or use it as labels for cross_entropy"
                raise InputError(
                    f"{self.place(row)} is {shown}; expected a number{advice if is_text else ''}"
                )
        texts = [cell.translate(_PLAIN) for cell in cells]
        floats = [*map(float, texts)]
        is_exact = all(
            (len(text) <= 15 and 10.0**-MAX_EXPONENT < abs(x) < 10.0**MAX_EXPONENT)
            or Decimal(text) == Decimal(repr(x))
            for text, x in zip(texts, floats, strict=True)
        )
        return np.array(floats) if is_exact else np.array(texts, dtype=object)

    def labels(self) -> list[object]:
        cells = self.values.tolist()
        if sum(map(_is_number, cells)) > len(cells) / 2:
            return self.numbers().astype(float).tolist()
        for row, cell in enumerate(cells):
            if "\ufffd" in cell:
                raise InputError(f"{self.place(row)} is not in UTF-8; expected a file that is saved as that")
        return cells


@progress.if_slow("reading the data")
def read_columns(given: str | os.PathLike[str]) -> list[Column]:
    """The columns of a file in UTF-8, or in UTF-16 with a byte-order mark."""
    path = as_path(given)
    try:
        if (size := path.stat().st_size) > (most := _BYTES_A_NUMBER * MAX_DATA_ENTRIES):
            raise InputError(f"it has {size:,} bytes; expected at most {most:,}")
        text, _ = webencodings.decode(path.read_bytes(), "utf-8")
        return _columns(path, text.translate(_TYPOGRAPHY).splitlines(keepends=True))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not empty."""
    tidy = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_words(cells: list[str]) -> bool:
    """Whether the cells could be names. A bound, such as <0.1, is a value and no name."""
    has_value = any(_is_number(cell.lstrip("<>~=≈≤≥ ")) for cell in cells)
    return not has_value and not _NO_NAMES.issuperset(map(str.lower, cells))


def _is_comment(cells: list[str]) -> bool:
    """Whether the row starts with #, other than in a spreadsheet's error such as #DIV/0!."""
    is_error = re.fullmatch(r"#(N/[ADV]|[^\s.+-]\S*[!?])", cells[0]) and not _is_words(cells[1:])
    return cells[0].startswith("#") and not (is_error and cells[1:])


def _delimiter_and_numeric(lines: list[str]) -> tuple[str, tuple[int, ...]]:
    """The delimiter that makes the most cells numbers, and the columns that hold numbers in most lines."""
    samples = {
        delimiter: [
            cells
            for _, cells in itertools.islice(_rows(lines, delimiter), _SAMPLED_LINES)
            if not _is_comment(cells)
        ]
        for delimiter in _DELIMITERS
    }

    def score(delimiter: str) -> float:
        # A line that is not split counts a little less, so that 1,2 is two numbers.
        rows = ([*filter(None, cells)] for cells in samples[delimiter])
        return sum(sum(map(_is_number, cells)) / len(cells) * (1 if cells[1:] else 0.9) for cells in rows)

    best = max(_DELIMITERS, key=score)
    places = collections.Counter(
        tuple(k for k, x in enumerate(cells) if _is_number(x)) for cells in samples[best]
    )
    if not (found := [(count, len(indices), indices) for indices, count in places.items() if indices]):
        raise InputError("no line has a number; expected CSV or text, with a column for each input and for y")
    return best, max(found)[2]


def _columns(path: Path, lines: list[str]) -> list[Column]:
    delimiter, numeric = _delimiter_and_numeric(lines)
    check_extent(sum(map(bool, map(str.strip, lines))) - _SAMPLED_LINES, len(numeric))
    header, rows = _header_and_body([*_rows(lines, delimiter)], delimiter, numeric)
    width = max(len(header or ()), *(len(cells) for _, cells in rows))
    line_numbers = [line for line, _ in rows]
    columns = [[cells[k] if k < len(cells) else "" for _, cells in rows] for k in range(width)]
    names = [*(header or ()), *[""] * width][:width]
    kept = [k for k in range(width) if any(columns[k]) or names[k]]
    if header and not names[kept[0]] and all(names[k] for k in kept[1:]):
        # pandas and R write the labels of the rows under an empty name.
        kept = kept[1:]
    if unnamed := [k for k in kept if header and not names[k]]:
        line, cells = next(row for row in rows if any(row[1][unnamed[0] :][:1]))
        raise InputError(
            f"the header has {sum(map(bool, names))} names, but line {line} has {sum(map(bool, cells))} "
            "cells; expected a name for each. If a comma marks the decimals, put semicolons between the "
            "columns"
        )
    _check_marks(line_numbers, [columns[k] for k in kept if k in numeric], delimiter)
    return [
        _TextColumn(
            names[k] or place,
            np.array(columns[k], object),
            bool(header),
            path=path,
            index=k,
            lines=line_numbers,
        )
        for place, k in enumerate(kept)
    ]


def _header_and_body(
    rows: list[Row], delimiter: str, numeric: tuple[int, ...]
) -> tuple[list[str] | None, list[Row]]:
    """The names of the columns, if there are any, and the rows of samples.

    Titles and comments are dropped, but never a line that may be a sample with a bad cell.
    """

    def is_sample(cells: list[str]) -> bool:
        return (
            len(cells) > numeric[-1] and all(_is_number(cells[k]) for k in numeric) and not _is_comment(cells)
        )

    start = next(k for k, (_, cells) in enumerate(rows) if is_sample(cells))
    width = sum(map(bool, rows[start][1]))
    above, header = rows[:start], None
    for k, (_, cells) in reversed([*enumerate(above)]):
        cells = [cells[0].lstrip("#% "), *cells[1:]]
        cells = cells[1:] if delimiter == " " and not cells[0] else cells
        count, over_numbers = sum(map(bool, cells)), [cells[j] for j in numeric if j < len(cells)]
        # Blanks also part the words of a title, so there the count has to fit.
        is_plausible = 2 <= count <= len(rows[start][1]) and delimiter != " "
        if _is_words(cells) and _is_words(over_numbers) and (count == width or is_plausible):
            header, above = cells, above[k + 1 :]
            break
    # pandas writes a frame without names under the header ",0,1,…".
    numbered = [""] + [str(k) for k in range(len(rows[0][1]) - 1)]
    if header is None and len(numbered) > 2 and rows[0][1] == numbered:
        return numbered, rows[1:]

    def is_suspect(cells: list[str]) -> bool:
        is_whole = len(cells) == len(rows[start][1]) and not _is_words([cells[j] for j in numeric])
        return is_whole or all(map(_is_number, filter(None, cells)))

    suspects = [row for row in above if header or is_suspect(row[1])]
    body = [row for row in suspects + rows[start:] if not _is_comment(row[1])]
    if header is None:
        _require_no_header(body, numeric)
    return header, body


def _require_no_header(body: list[Row], numeric: tuple[int, ...]) -> None:
    """Refuse a first line that may be a sample, or may name the columns by numbers."""
    (line, first), rest = body[0], [cell for _, cells in body[1:_SAMPLED_LINES] for cell in cells]
    counts = first == [*map(str, range(len(first)))] and rest
    is_counting = counts and (len(first) > 2 or (len(first) == 2 and not any(map(str.isdigit, rest))))
    if is_counting or any(
        k < len(first) and first[k][:1].isalpha() and _is_words(first[k : k + 1]) for k in numeric
    ):
        raise InputError(
            f"line {line} is {', '.join(first)!r:.80}, which is ambiguous: it may be a header or a sample; "
            "expected a header of names that are not numbers above it, or in its place"
        )


def _check_marks(lines: list[int], columns: list[list[str]], delimiter: str) -> None:
    """Refuse a file that does not show whether its points and commas mark decimals or thousands."""

    def marked(mark: str) -> Iterator[tuple[int, str]]:
        cells = ((line, x) for column in columns for line, x in zip(lines, column, strict=True) if mark in x)
        return ((line, x) for line, x in cells if _is_number(x))

    point, comma = (next(marked(mark), None) for mark in ".,")
    if point and comma:
        raise InputError(
            f"line {point[0]} has {point[1]!r} and line {comma[0]} has {comma[1]!r}; "
            "expected one decimal mark, and no marks between thousands"
        )
    first, mark = (comma, ",") if comma else (point, ".")
    if first and (comma or delimiter == ";") and all(_THOUSANDS.fullmatch(x) for _, x in marked(mark)):
        raise InputError(
            f"line {first[0]} has {first[1]!r}, in which {mark!r} may mark decimals or thousands; "
            "expected decimal points with commas between the columns, and no marks between thousands"
        )
