"""Plain text for a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import Any


def printable(text: Any) -> str:
    """A name with its control characters spelt out, so that it cannot move the cursor or break a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def table(rows: Sequence[Sequence[Any]], right: Collection[int] = ()) -> str:
    """Aligned columns. Those in `right` are set flush right, and short rows are filled with blanks."""
    columns = []
    for index, cells in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        texts = [printable(cell) for cell in cells]
        width = max(map(len, texts))
        columns.append([text.rjust(width) if index in right else text.ljust(width) for text in texts])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def text_cell(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") else text
