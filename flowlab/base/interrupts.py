"""Ctrl-C while compiled code calls back into Python."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def recorded(failures: list[BaseException]) -> Iterator[None]:
    """Put an interrupt into `failures`, since ctypes drops one that comes outside a callback's `try`.

    It is raised as well, to end a slow call, unless it comes in the frame of a function named `callback`.
    """
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def handler(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except BaseException as interrupt:
            failures.append(interrupt)
            if frame is None or frame.f_code.co_name != "callback":
                raise

    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
