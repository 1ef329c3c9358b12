"""A float64 for each of `WIDTH` runs, as one number of compiled code.

Operators act lane by lane, and a comparison gives a mask. The functions of `jit` take lanes too.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

WIDTH = 16


def aligned(*shape: int) -> np.ndarray:
    """Zeros of this shape with a further axis of lanes, placed so that `lanes` may view them."""
    size = math.prod(shape) * WIDTH
    block = np.zeros(size + WIDTH)
    start = -(block.ctypes.data // 8) % WIDTH
    return block[start : start + size].reshape(*shape, WIDTH)


def lanes(array: np.ndarray | tuple[np.ndarray, ...]) -> Any:
    """In compiled code: an `aligned` array, or a named tuple of them, with the last axis as one number."""
    raise NotImplementedError
