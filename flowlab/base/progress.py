"""Progress bars for long work: on standard error, and only in a terminal or a notebook."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return bool(sys.stderr) and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


class Bar:
    """A progress bar. Call it with how much of `total` is done, and an optional note.

    It appears after a second, so quick work costs nothing.
    """

    def __init__(self, description: str, total: float | None) -> None:
        self.description, self.total = description, total
        self.shown: tqdm | None = None

    def __enter__(self) -> Bar:
        return self

    def __call__(self, done: float, note: str = "") -> None:
        if self.shown is None and _is_watched():
            from tqdm import tqdm

            style = "{desc} {percentage:3.0f}% |{bar}| {elapsed}{postfix}" if self.total else "{desc} ..."
            options = {"leave": False, "delay": 1 if self.total else 0, "bar_format": style, "miniters": 0}
            self.shown = tqdm(desc=self.description, total=self.total, **options)
        if self.shown is not None:
            self.shown.set_postfix_str(note, refresh=False)
            self.shown.update(done - self.shown.n)

    def __exit__(self, *_: object) -> None:
        if self.shown is not None:
            self.shown.close()


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Bar]:
    """Show `description` while the block runs: at once if there is no total to report on."""
    with Bar(description, total) as bar:
        bar(0)
        yield bar
