"""Ctrl-C where an exception would be lost or do harm: in a callback of compiled code, or in an import."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Each function that ctypes calls must have this name. It is recognised by its name because it could not set
# a flag in time: an interrupt can arrive before its first statement.
CALLBACK_NAME = "callback"


@contextmanager
def recorded(failures: list[BaseException], raises: bool = True) -> Iterator[None]:
    """Within the block, append each interrupt to `failures`, for the caller to raise afterwards.

    ctypes prints and drops an exception that leaves a callback, and an interrupt can arrive in a callback
    before or after its `try`. So none is raised in the frame of a callback itself. In any other frame it is
    raised too if `raises` is true, which ends a slow call.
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
            if raises and (frame is None or frame.f_code.co_name != CALLBACK_NAME):
                raise

    signal.signal(signal.SIGINT, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@contextmanager
def postponed() -> Iterator[None]:
    """Raise an interrupt only after the block. A package such as numba cannot be imported again after one."""
    interrupts: list[BaseException] = []
    with recorded(interrupts, raises=False):
        yield
    if interrupts:
        raise interrupts[0]
