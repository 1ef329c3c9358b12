"""Lists of calls by address, which compiled code and Python can both make.

A call is a row of integers: a function's address, and its arguments. Those of BLAS and LAPACK are all
pointers. So one compiled loop serves every routine, and cached code holds no address.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flowlab.codegen import jit

Call = tuple[int, ...]

# Every call passes this many arguments. In C, a function ignores those beyond its own.
ARGUMENTS = 13
_PROTOTYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * ARGUMENTS)


class Calls:
    """Writes calls, and keeps alive what they point to."""

    def __init__(self) -> None:
        self._kept: list[Any] = []
        # An exception cannot pass through compiled code, so it waits here.
        self.failures: list[BaseException] = []

    def library(self, name: str, *arguments: Any) -> Call:
        """A routine of SciPy's BLAS or LAPACK, on arrays, integers, floats and letters."""
        self._kept.append(arrays := [x for x in arguments if isinstance(x, np.ndarray)])
        addresses = iter([array.ctypes.data for array in arrays])
        return _routine(name), *(
            next(addresses) if isinstance(x, np.ndarray) else ctypes.addressof(_constant(x))
            for x in arguments
        )

    def python(self, function: Callable[[int], None], argument: int) -> Call:
        def callback(argument: int) -> None:
            try:
                if not self.failures:
                    function(argument)
            except BaseException as failure:
                self.failures.append(failure)

        self._kept.append(entry := ctypes.CFUNCTYPE(None, ctypes.c_int64)(callback))
        return ctypes.cast(entry, ctypes.c_void_p).value or 0, argument


def table(lists: dict[int, Sequence[Call]]) -> np.ndarray:
    """An array whose entry k is `lists[k]`, in the form that `run` takes."""
    rows = np.zeros((max(lists) + 1, max(map(len, lists.values())), 1 + ARGUMENTS), np.int64)
    for key, calls in lists.items():
        for row, call in zip(rows[key], calls, strict=False):
            row[: len(call)] = call
    return rows


@jit.jitable
def run(calls: np.ndarray) -> None:
    for k in range(len(calls)):
        if calls[k, 0] != 0:
            call(calls[k])


def call(row: np.ndarray) -> None:
    """Make the call that a contiguous row holds."""
    _PROTOTYPE(int(row[0]))(*row[1:].tolist())


@functools.cache
def _routine(name: str) -> int:
    from numba.extending import get_cython_function_address

    try:
        return get_cython_function_address("scipy.linalg.cython_lapack", name)
    except ValueError:
        return get_cython_function_address("scipy.linalg.cython_blas", name)


@functools.lru_cache(maxsize=None, typed=True)
def _constant(value: int | float | str) -> Any:
    if isinstance(value, str):
        return ctypes.c_char(value.encode())
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int(value)
