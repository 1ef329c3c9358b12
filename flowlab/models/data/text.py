"""Columns of numbers from a text file, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import itertools
import os
import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import webencodings

from flowlab.base.errors import InputError
from flowlab.base.files import as_path
from flowlab.base.limits import MAX_DATA_ENTRIES, MAX_EXPONENT
from flowlab.models.data.samples import check_extent

# In order of preference. A space stands for any run of blanks.
_DELIMITERS = "\t", ";", "|", ",", " "
_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]+|\.)?|\.[0-9]+)([eEdD][+-]?[0-9]+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_MISSING = frozenset({"na", "nan", "n/a", "#n/a", "null", "none", "inf", "-inf", "-", "?"})
# Word processors and spreadsheets put these in place of ASCII's.
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\ufeff": None})
_PLAIN = str.maketrans(",dD", ".ee")
_BYTES_A_NUMBER, _SAMPLED_LINES = 40, 200

# The number of a line, and its cells.
Row = tuple[int, list[str]]


def read_columns(given: str | os.PathLike[str]) -> tuple[list[str] | None, list[np.ndarray]]:
    """The names in the header, if there is one, and each column: floats if those are exact, or else text."""
    path = as_path(given)
    try:
        if (size := path.stat().st_size) > (most := _BYTES_A_NUMBER * MAX_DATA_ENTRIES):
            raise InputError(f"it has {size:,} bytes; expected at most {most:,}")
        text, _ = webencodings.decode(path.read_bytes(), "utf-8")
        return _columns(text.translate(_TYPOGRAPHY).splitlines(keepends=True))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _rows(lines: list[str], delimiter: str) -> Iterator[Row]:
    """Those that are not empty."""
    tidy = (" ".join(line.split()) for line in lines) if delimiter == " " else lines
    reader = csv.reader(tidy, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def _is_numbers(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) >= 2 and all(map(_NUMBER.fullmatch, filled))


def _is_words(cells: list[str]) -> bool:
    return not any(map(_NUMBER.fullmatch, cells)) and not _MISSING.issuperset(
        map(str.lower, filter(None, cells))
    )


def _is_comment(cells: list[str]) -> bool:
    """A spreadsheet's errors, such as #DIV/0!, start in the same way."""
    is_error = re.fullmatch(r"#[^\s0-9.+-]\S*", cells[0]) and not _is_words(cells[1:])
    return cells[0].startswith("#") and not (is_error and cells[1:])


def _delimiter(lines: list[str]) -> str:
    """The one that makes the most cells numbers, in rows that have at least two cells."""

    def score(delimiter: str) -> int:
        rows = (cells for _, cells in itertools.islice(_rows(lines, delimiter), _SAMPLED_LINES))
        return sum(2 * _is_numbers(cells) + any(map(_NUMBER.fullmatch, cells)) for cells in rows if cells[1:])

    if not score(best := max(_DELIMITERS, key=score)):
        raise InputError(
            "no line has two numbers; expected CSV or text, with a column for each input and for y"
        )
    return best


def _columns(lines: list[str]) -> tuple[list[str] | None, list[np.ndarray]]:
    delimiter = _delimiter(lines)
    first = next((cells for _, cells in _rows(lines, delimiter) if _is_numbers(cells)), [])
    check_extent(sum(map(bool, map(str.strip, lines))) - _SAMPLED_LINES, len(first))
    header, rows = _header_and_body([*_rows(lines, delimiter)], delimiter)
    width = max(len(header or ()), *(len(cells) for _, cells in rows))
    columns = [[cells[k] if k < len(cells) else "" for _, cells in rows] for k in range(width)]
    names = header and [*header, *[""] * width][:width]
    kept = [k for k in range(width) if any(columns[k]) or (names and names[k])]
    if names and not names[kept[0]] and all(names[k] for k in kept[1:]):
        # pandas and R write the labels of the rows under an empty name.
        kept = kept[1:]
    for k in kept:
        for (line, _), cell in zip(rows, columns[k], strict=True):
            if not _NUMBER.fullmatch(cell):
                where = f"line {line}, column {k + 1}" + (f" ({names[k]!r})" if names and names[k] else "")
                raise InputError(f"{where} is {repr(cell[:40]) if cell else 'empty'}; expected a number")
    if names and not all(names[k] for k in kept):
        raise InputError(
            f"the header has {sum(map(bool, names))} names, but line {rows[0][0]} has {len(kept)} numbers; "
            "expected a name for each. If a comma marks the decimals, put semicolons between the columns"
        )
    _check_marks([line for line, _ in rows], [columns[k] for k in kept], delimiter)
    return names and [names[k] for k in kept], [_exactly(columns[k]) for k in kept]


def _header_and_body(rows: list[Row], delimiter: str) -> tuple[list[str] | None, list[Row]]:
    """Titles and comments are dropped, but never a line that may be a sample with a bad cell."""
    start = next((k for k, (_, cells) in enumerate(rows) if _is_numbers(cells)), 0)
    width = sum(map(bool, rows[start][1]))
    above, header = rows[:start], None
    for k, (_, cells) in reversed([*enumerate(above)]):
        cells = [cells[0].lstrip("#% "), *cells[1:]]
        cells = cells[1:] if delimiter == " " and not cells[0] else cells
        count = sum(map(bool, cells))
        # Blanks also part the words of a title, so there the count has to fit.
        is_plausible = 2 <= count <= len(rows[start][1]) and delimiter != " "
        if _is_words(cells) and (count == width or is_plausible):
            header, above = cells, above[k + 1 :]
            break
    labels = [""] + [str(k) for k in range(width)]
    if header is None and rows[start][1] == labels:
        return labels, rows[start + 1 :]
    suspects = [
        row for row in above if header or (len(row[1]) == len(rows[start][1]) and not _is_words(row[1]))
    ]
    return header, [row for row in suspects + rows[start:] if not _is_comment(row[1])]


def _check_marks(lines: list[int], columns: list[list[str]], delimiter: str) -> None:
    """A point or a comma may mark decimals or thousands. The file has to show which."""

    def marked(mark: str) -> Iterator[tuple[int, str]]:
        return ((line, x) for column in columns for line, x in zip(lines, column, strict=True) if mark in x)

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


def _exactly(cells: list[str]) -> np.ndarray:
    texts = [cell.translate(_PLAIN) for cell in cells]
    floats = [*map(float, texts)]
    is_exact = all(
        (len(text) <= 15 and 10.0**-MAX_EXPONENT < abs(x) < 10.0**MAX_EXPONENT)
        or Decimal(text) == Decimal(repr(x))
        for text, x in zip(texts, floats, strict=True)
    )
    return np.array(floats) if is_exact else np.array(texts, dtype=object)
