"""The calling convention of a kernel, which evaluates a function at many points.

    void kernel(number *inputs, number *outputs, number *parameters, int64 count, int64 stride)

Inputs and outputs have one row a variable, `stride` numbers apart, and one column a point. Where the
arrays hold mpfr objects, a kernel is a Python function of (inputs, outputs, count).
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from flowlab.base import interrupts
from flowlab.codegen.jit import Address, Handle
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.multiprecision import round_up
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number, StoredArray

KERNEL_TYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 2)

# A function of an array that has one column a point.
OnColumns = Callable[[StoredArray], StoredArray]

# A multiple of the SIMD width of every kernel.
_PADDING = 16


def with_addresses(values: Sequence[Number | Table], arithmetic: Arithmetic, dither: bool) -> list[Number]:
    """Parameters, with each table replaced by the address of its numbers, which a float holds exactly."""
    return [x.address(arithmetic, dither) if type(x) is Table else x for x in values]


@dataclass
class Kernel:
    """A function of many points, ready to be called on arrays of one arithmetic.

    `parameters` may also be its working memory, so threads cannot share a kernel.
    """

    # An address, or a Python function if the arithmetic is not compiled.
    entry: Address
    parameters: StoredArray
    arithmetic: Arithmetic
    outputs: int
    # What the entry or the parameters point to.
    keep_alive: object = None
    # True if Python evaluates the operations, and not machine code.
    is_interpreted: bool = False
    # An exception cannot pass through compiled code, so it waits here.
    failures: list[BaseException] = field(default_factory=list)

    @property
    def handle(self) -> Handle:
        """The kernel as `jit.evaluate` takes it."""
        return self.entry, self.parameters

    def __call__(self, points: StoredArray) -> StoredArray:
        """The outputs at each column of `points`."""
        count, zeros = points.shape[1], self.arithmetic.zeros
        stride = round_up(count or 1, _PADDING) if self.arithmetic.is_compiled else count
        inputs, outputs = zeros(len(points), stride), zeros(self.outputs, stride)
        inputs[:, :count] = points
        if self.arithmetic.is_compiled:
            addresses = (x.ctypes.data for x in (inputs, outputs, self.parameters))
            with interrupts.recorded(self.failures) if self.is_interpreted else contextlib.nullcontext():
                KERNEL_TYPE(self.entry)(*addresses, count, stride)
        else:
            assert callable(self.entry)
            self.entry(inputs, outputs, count)
        if self.failures:
            raise self.failures.pop()
        return outputs[:, :count]

    def at_rows(self, *parts: StoredArray) -> StoredArray:
        """The outputs with one row a point. The inputs are the columns of `parts`, side by side."""
        return self(np.vstack([part.T for part in parts])).T

    @staticmethod
    def of_python(evaluate: OnColumns, arithmetic: Arithmetic, inputs: int, outputs: int) -> Kernel:
        """A kernel that calls back into Python."""

        def on_arrays(given: StoredArray, found: StoredArray, count: int) -> None:
            if count:
                found[:, :count] = evaluate(given[:, :count])

        kernel = Kernel(on_arrays, arithmetic.zeros(1), arithmetic, outputs, is_interpreted=True)
        failures, number_size = kernel.failures, kernel.parameters.itemsize
        nan = arithmetic.pack([np.nan])

        def view(address: int, height: int, stride: int) -> StoredArray:
            memory = (ctypes.c_char * (height * stride * number_size)).from_address(address)
            return np.frombuffer(memoryview(memory), arithmetic.dtype).reshape(height, stride)

        def callback(given: int, found: int, parameters: int, count: int, stride: int) -> None:
            try:
                results = view(found, outputs, stride)
                results[:] = nan
                if not failures:
                    on_arrays(view(given, inputs, stride), results, count)
            except BaseException as failure:
                failures.append(failure)

        if arithmetic.is_compiled:
            kernel.keep_alive = entry = KERNEL_TYPE(callback)
            kernel.entry = ctypes.cast(entry, ctypes.c_void_p).value or 0
        return kernel
