"""numba's helpers for writing LLVM instructions. A process that writes none does not import numba."""

from typing import Any

from flowlab.base import interrupts


def __getattr__(name: str) -> Any:
    with interrupts.postponed():
        from numba.core import cgutils

    # Python asks only for a name that the module lacks.
    return globals().setdefault(name, getattr(cgutils, name))
