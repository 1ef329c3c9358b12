"""The marks and primitives with which one source serves float64, double-double, wide numbers and mpfr.

The marks say which functions compiled code may call. Each primitive has a plain Python meaning here, and
one that `frontend/` gives it in compiled code.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from enum import Enum, auto
from types import FunctionType
from typing import TypeAlias, TypeVar

import gmpy2
import numpy as np
from numpy.typing import NDArray

from flowlab.numbers.types import StoredArray

Function = TypeVar("Function", bound=Callable[..., object])
Class = TypeVar("Class", bound=type)

# A number of the arithmetic at hand, or one for each SIMD lane, and the result of comparing two. They have
# the operators of a float and of a bool.
CompiledNumber: TypeAlias = float
Mask: TypeAlias = bool
# A kernel's entry: an address for compiled code, and otherwise a Python function. A handle pairs it with
# the kernel's parameters.
Address: TypeAlias = int | Callable[[StoredArray, StoredArray, int], None]
Handle: TypeAlias = tuple[Address, StoredArray]


class Linkage(Enum):
    """How compiled code calls a function."""

    CALLED = auto()
    INLINED = auto()
    DEFERRED = auto()


MARKED: dict[Callable[..., object], Linkage] = {}


def jitable(function: Function) -> Function:
    """Mark a function that is called both from Python and from compiled code."""
    MARKED[function] = Linkage.CALLED
    return function


def inlined(function: Function) -> Function:
    """Mark a `jitable` function to be inlined, because its arrays would take longer to pass than to use."""
    MARKED[function] = Linkage.INLINED
    return function


def deferred(function: Function) -> Function:
    """Mark a `jitable` function that many runs never reach. It is compiled when the first one does.

    Its annotation must give its result, as None, a scalar or a tuple of scalars.
    """
    MARKED[function] = Linkage.DEFERRED
    return function


def jitable_methods(cls: Class) -> Class:
    """Let compiled code call the public methods of a named tuple."""
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType) and not name.startswith("_"):
            MARKED.setdefault(member, Linkage.INLINED)
    return cls


def record(cls: Class) -> Class:
    """Give a ctypes structure the fields that it annotates. Python reads them faster than NumPy's."""
    kinds = {"float": ctypes.c_double, "int": ctypes.c_int64}
    fields = [(name, kinds[kind]) for name, kind in cls.__annotations__.items()]
    cls._fields_, cls.dtype = fields, np.dtype(fields, align=True)  # type: ignore[attr-defined]
    return cls


def as_numpy(structure: ctypes.Structure) -> NDArray[np.void]:
    """A view of a `record`, in the form in which compiled code reads and writes its fields."""
    return np.frombuffer(memoryview(structure), structure.dtype).reshape(())


def numbers(array: StoredArray) -> StoredArray:
    """The array itself, except that compiled code sees complex128 as double-double, and records as wide."""
    return array


def nearest_float(x: CompiledNumber) -> CompiledNumber:
    """Round a number to float64. Lanes and packs, which are in float64 already, stay as they are."""
    return float(x)


def log2(x: CompiledNumber) -> float:
    """log₂|x| of a wide number, which may lie beyond the range of floats."""
    return float(gmpy2.log2(abs(x)))


def rounded_like(x: CompiledNumber, other: CompiledNumber) -> CompiledNumber:
    """The wide number x, cut to as many digits as `other` has. In Python it is x itself."""
    return x


def dot(a: StoredArray, b: StoredArray) -> CompiledNumber:
    """The inner product of two vectors of wide numbers."""
    return a @ b


def where(mask: Mask, then: CompiledNumber, otherwise: CompiledNumber) -> CompiledNumber:
    """Choose between two numbers, lane by lane."""
    return then if mask else otherwise


def count(mask: Mask) -> int:
    """The number of lanes in which `mask` holds. A single run is one lane."""
    return int(mask)


def evaluate(kernel: Handle, inputs: StoredArray, outputs: StoredArray, columns: int) -> None:
    """Evaluate a kernel at the first `columns` columns of `inputs`, into those of `outputs`."""
    assert callable(kernel[0])
    kernel[0](inputs, outputs, columns)


def combine(weights: StoredArray, X: StoredArray, out: StoredArray, terms: int, columns: int) -> None:
    """out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]. The padding of `out` may change."""
    out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]
