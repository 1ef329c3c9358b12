"""A pack of `LANES` neighbouring float64s as one number of compiled code.

LLVM does not vectorise loops as short as those over the stages of a step. Written on `packed` arrays, such
a loop takes a pack at a time in float64, and a number at a time in every other arithmetic.
"""

from __future__ import annotations

import numpy as np

from flowlab.codegen.jit import CompiledNumber


def packed(array: np.ndarray) -> np.ndarray:
    """A contiguous array with padded rows. Compiled code sees one of float64 as an array of packs."""
    return array


def packs(array: np.ndarray, columns: int) -> int:
    """How many columns of `packed(array)` hold the first `columns` of the array."""
    return columns


def greatest(x: CompiledNumber) -> CompiledNumber:
    """The greatest float in a pack, or NaN if one is. Any other number is its own."""
    return x


def foremost(x: CompiledNumber) -> CompiledNumber:
    """The first float in a pack. Any other number is its own."""
    return x


def gather(row: np.ndarray, places: tuple[int, ...]) -> CompiledNumber:
    """In compiled code: the pack of the floats at these places."""
    raise NotImplementedError


def scatter(row: np.ndarray, places: tuple[int, ...], x: CompiledNumber) -> None:
    """In compiled code: the reverse of `gather`."""
    raise NotImplementedError
