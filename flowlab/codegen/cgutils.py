"""numba's helpers for writing LLVM instructions. A process that writes none does not import numba."""

from typing import Any


def __getattr__(name: str) -> Any:
    from numba.core import cgutils

    return getattr(cgutils, name)
