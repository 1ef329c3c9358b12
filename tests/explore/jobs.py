"""Jobs for worker processes, which have to import them by name."""

import os
import time

from flowlab.codegen import machine


def never_end():
    time.sleep(10_000)


def compile_until(path):
    """Looks to the pool like a compilation, which ends when the file appears."""
    with machine.compiling("nothing"):
        while not path.exists():
            time.sleep(0.01)
    return "compiled"


def crash():
    os._exit(1)
