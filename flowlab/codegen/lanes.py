"""A float64 for each of `WIDTH` runs, as one number of compiled code.

Operators act lane by lane, and a comparison gives a mask. The functions of `jit` take lanes too.
"""

from __future__ import annotations

import math
from typing import TypeVar

import numpy as np

from flowlab.numbers.types import FloatArray

WIDTH = 16

# An array, or a named tuple of arrays.
Viewed = TypeVar("Viewed")


def aligned(*shape: int) -> FloatArray:
    """Zeros of this shape with a further axis of lanes, placed so that `lanes` may view them."""
    size = math.prod(shape) * WIDTH
    block = np.zeros(size + WIDTH)
    start = -(block.ctypes.data // 8) % WIDTH
    return block[start : start + size].reshape(*shape, WIDTH)


def lanes(array: Viewed) -> Viewed:
    """In compiled code: view the last axis of an `aligned` array as one number, or do so in a named tuple."""
    raise NotImplementedError
