"""Lists of calls by address, which compiled code and Python can both make.

A call is stored as a row of integers: a function's address, the number of its arguments, and the arguments.
Those of BLAS and LAPACK are all pointers. So one compiled loop serves every routine, and cached code holds
no address.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen import jit
from flowlab.numbers.types import IntArray

# A function's address, and then its arguments.
Call = tuple[int, ...]

# The longest call is that of dgemm.
MOST_ARGUMENTS = 13

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Calls:
    """Makes `Call`s, and keeps alive what they point to."""

    def __init__(self) -> None:
        self._kept: list[object] = []
        # An exception cannot pass through compiled code, so it waits here.
        self.failures: list[BaseException] = []

    def library(self, name: str, *arguments: NDArray[np.number] | float | str) -> Call:
        """A call of a routine of SciPy's BLAS or LAPACK, on arrays, integers, floats and letters."""
        self._kept += [x for x in arguments if isinstance(x, np.ndarray)]
        addresses = (
            x.ctypes.data if isinstance(x, np.ndarray) else ctypes.addressof(_constant(x)) for x in arguments
        )
        return _routine(name), *addresses

    def python(self, function: Callable[[int], None], argument: int) -> Call:
        """A call of a Python function. Once one such call has failed, the later ones do nothing."""

        def callback(argument: int) -> None:
            try:
                if not self.failures:
                    function(argument)
            except BaseException as failure:
                self.failures.append(failure)

        entry = ctypes.CFUNCTYPE(None, ctypes.c_int64)(callback)
        self._kept.append(entry)
        return ctypes.cast(entry, ctypes.c_void_p).value or 0, argument


def call_rows(lists: dict[int, Sequence[Call]]) -> IntArray:
    """An array whose entry k is `lists[k]`, in the form that `run` takes."""
    rows = np.zeros((max(lists) + 1, max(map(len, lists.values())), 2 + MOST_ARGUMENTS), np.int64)
    for key, calls in lists.items():
        for row, (address, *arguments) in zip(rows[key], calls, strict=False):
            row[: 2 + len(arguments)] = address, len(arguments), *arguments
    return rows


@jit.jitable
def run(calls: IntArray) -> None:
    """Make the calls in these rows. A row of zeros is padding."""
    for k in range(len(calls)):
        if calls[k, 0] != 0:
            call(calls[k])


def call(row: IntArray) -> None:
    """Make the call that a contiguous row holds."""
    address, count, *arguments = row.tolist()
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(address)(*arguments[:count])


@functools.cache
def _routine(name: str) -> int:
    """The address of a routine of LAPACK or BLAS, which SciPy exports for Cython."""
    # Imported late, because SciPy is slow to load.
    from scipy import LowLevelCallable
    from scipy.linalg import cython_blas, cython_lapack

    try:
        routine = LowLevelCallable.from_cython(cython_lapack, name)
    except ValueError:
        routine = LowLevelCallable.from_cython(cython_blas, name)
    return _capsule_pointer(routine.function, routine.signature.encode())


@functools.lru_cache(maxsize=None, typed=True)
def _constant(value: int | float | str) -> ctypes.c_char | ctypes.c_double | ctypes.c_int:
    """A value in memory, which the cache keeps alive. Fortran takes all arguments by address."""
    if isinstance(value, str):
        return ctypes.c_char(value.encode())
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int(value)
