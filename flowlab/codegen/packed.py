"""A pack of `LANES` neighbouring float64s as one number of compiled code.

LLVM does not vectorise loops as short as those over the stages of a step. Written on `packed` arrays, such
a loop takes a pack at a time in float64, and a number at a time in every other arithmetic.
"""

from __future__ import annotations

from flowlab.codegen.jit import CompiledNumber
from flowlab.numbers.types import FloatArray, StoredArray


def packed(array: StoredArray) -> StoredArray:
    """In compiled code: view a contiguous float64 array with padded rows as packs. Others are unchanged."""
    return array


def packs(array: StoredArray, columns: int) -> int:
    """How many columns of `packed(array)` hold the first `columns` of the array."""
    return columns


def greatest(x: CompiledNumber) -> CompiledNumber:
    """The greatest float in a pack, or NaN if it holds one. Any other number is returned as it is."""
    return x


def foremost(x: CompiledNumber) -> CompiledNumber:
    """The first float in a pack. Any other number is returned as it is."""
    return x


def gather(row: FloatArray, places: tuple[int, ...]) -> CompiledNumber:
    """In compiled code: the pack of the floats at these places."""
    raise NotImplementedError


def scatter(row: FloatArray, places: tuple[int, ...], x: CompiledNumber) -> None:
    """In compiled code: store the floats of a pack at these places."""
    raise NotImplementedError
