"""Plain text for a terminal."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence


def printable(text: object) -> str:
    """`text` with its control characters escaped, so that it cannot move the cursor or break a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(text))


def table(rows: Sequence[Sequence[object]], right: Collection[int] = ()) -> str:
    """The rows as aligned text. The columns in `right` are set flush right, and short rows are padded."""
    columns = []
    for index, cells in enumerate(itertools.zip_longest(*rows, fillvalue="")):
        texts = [printable(cell) for cell in cells]
        width = max(map(len, texts))
        columns.append([text.rjust(width) if index in right else text.ljust(width) for text in texts])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def text_cell(text: str) -> str:
    """Text for a CSV cell. What a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") else text
