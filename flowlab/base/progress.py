"""Progress bars for long work: on standard error, and only in a terminal or a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from flowlab.base.locks import fork_safe_lock

if TYPE_CHECKING:
    from tqdm import tqdm

# Work that ends within so many seconds is not shown.
DELAY = 1.0


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook."""
    return bool(sys.stderr) and (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


class Bar:
    """A progress bar. Call it with how much of `total` is done, and an optional note.

    With a total it appears only after `DELAY`, so quick work costs nothing.
    """

    def __init__(self, description: str, total: float | None) -> None:
        self.description, self.total = description, total
        self.due = time.monotonic() + DELAY if total else 0.0
        self.shown: tqdm | None = None

    def __enter__(self) -> Bar:
        return self

    def __call__(self, done: float, note: str = "") -> None:
        if self.shown is None and time.monotonic() >= self.due and _is_watched():
            from tqdm import tqdm

            style = "{desc} {percentage:3.0f}% |{bar}| {elapsed}{postfix}" if self.total else "{desc} ..."
            options = {"leave": False, "bar_format": style, "miniters": 0}
            self.shown = tqdm(desc=self.description, total=self.total, initial=done, postfix=note, **options)
        elif self.shown is not None:
            self.shown.set_postfix_str(note, refresh=False)
            self.shown.update(done - self.shown.n)

    def __exit__(self, *_: object) -> None:
        if self.shown is not None:
            self.shown.close()
            # Below another bar, tqdm leaves the cursor at the end of the line that it has cleared.
            print(end="\r", file=sys.stderr, flush=True)


@contextmanager
def task(description: str, total: float | None = None) -> Iterator[Bar]:
    """Show `description` while the block runs: at once if there is no total to report on."""
    with Bar(description, total) as bar:
        bar(0)
        yield bar


class _Watcher:
    """Shows the work that has outlasted `DELAY`. It has one thread, since each takes 0.1 ms to start."""

    def __init__(self) -> None:
        self.deadlines: dict[Bar, float] = {}
        self.lock = fork_safe_lock()
        self.thread = threading.Thread()

    def add(self, bar: Bar) -> None:
        with self.lock:
            self.deadlines[bar] = time.monotonic() + DELAY
            if not self.thread.is_alive():
                self.thread = threading.Thread(target=self._watch, daemon=True)
                self.thread.start()

    def remove(self, bar: Bar) -> None:
        with self.lock:
            self.deadlines.pop(bar, None)

    def _watch(self) -> None:
        while True:
            time.sleep(DELAY / 4)
            with self.lock:
                for bar in [bar for bar, deadline in self.deadlines.items() if deadline < time.monotonic()]:
                    del self.deadlines[bar]
                    bar(0)
                if not self.deadlines:
                    self.thread = threading.Thread()
                    return


_watcher = _Watcher()


@contextmanager
def if_slow(description: str) -> Iterator[None]:
    """Show `description` once the block, or the decorated function, has run for `DELAY`."""
    if not _is_watched():
        yield
        return
    with Bar(description, None) as bar:
        try:
            _watcher.add(bar)
            yield
        finally:
            _watcher.remove(bar)
