"""What lets one Python source be compiled for float64, double-double and wide numbers, and run in mpfr.

The marks say which functions compiled code may call. Each other function here has a plain Python meaning,
and one that `frontend/` gives it in compiled code.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from enum import Enum, auto
from types import FunctionType
from typing import Any, TypeAlias, TypeVar

import gmpy2
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# A number of the arithmetic at hand, or one for each SIMD lane, and the result of comparing two. They have
# the operators of a float and of a bool.
CompiledNumber: TypeAlias = float
Mask: TypeAlias = bool
# A function: its address for compiled code, and otherwise itself. A kernel goes with its parameters.
Address: TypeAlias = int | Callable[[np.ndarray, np.ndarray, int], None]
Handle: TypeAlias = tuple[Address, np.ndarray]


class Linkage(Enum):
    """How compiled code calls a function."""

    CALLED = auto()
    INLINED = auto()
    DEFERRED = auto()


MARKED: dict[Callable[..., Any], Linkage] = {}


def jitable(function: Function) -> Function:
    """Mark a function that is called both from Python and from compiled code."""
    MARKED[function] = Linkage.CALLED
    return function


def inlined(function: Function) -> Function:
    """`jitable`, for a function whose arrays would take longer to pass than to use."""
    MARKED[function] = Linkage.INLINED
    return function


def deferred(function: Function) -> Function:
    """`jitable`, for a function that many runs never reach. It is compiled when the first one does.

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


def as_numpy(structure: Any) -> np.ndarray:
    """The memory of a `record`, in the form in which compiled code reads and writes its fields."""
    return np.frombuffer(structure, structure.dtype).reshape(())


def numbers(array: np.ndarray) -> np.ndarray:
    """The array itself, except that compiled code sees complex128 as double-double, and records as wide."""
    return array


def nearest_float(x: CompiledNumber) -> CompiledNumber:
    return float(x)


def log2(x: CompiledNumber) -> float:
    """log₂|x| of a wide number, which may lie beyond the range of floats."""
    return float(gmpy2.log2(abs(x)))


def rounded_like(x: CompiledNumber, other: CompiledNumber) -> CompiledNumber:
    """A wide number with the digits of another."""
    return x


def dot(a: np.ndarray, b: np.ndarray) -> CompiledNumber:
    """Of two vectors of wide numbers."""
    return a @ b


def where(mask: Mask, then: CompiledNumber, otherwise: CompiledNumber) -> CompiledNumber:
    return then if mask else otherwise


def count(mask: Mask) -> int:
    """The number of lanes in which `mask` holds. A single run is one lane."""
    return int(mask)


def evaluate(kernel: Handle, inputs: np.ndarray, outputs: np.ndarray, columns: int) -> None:
    """Fill the first columns of `outputs`."""
    assert callable(kernel[0])
    kernel[0](inputs, outputs, columns)


def combine(weights: np.ndarray, X: np.ndarray, out: np.ndarray, terms: int, columns: int) -> None:
    """out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]. The padding of `out` may change."""
    out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]
