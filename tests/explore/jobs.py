"""Jobs for worker processes, which have to import them by name."""

import os
import time

from numba.core import event


def never_end():
    time.sleep(10_000)


def compile_until(path):
    """Looks to the pool like a compilation, which ends when the file appears."""
    with event.trigger_event("numba:compile"):
        while not path.exists():
            time.sleep(0.01)
    return "compiled"


def crash():
    os._exit(1)
