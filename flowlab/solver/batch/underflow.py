"""Underflow to zero, for the lanes.

The high terms of a series underflow as a run settles. An Intel processor takes a hundred times as long over
a subnormal number, and one lane would hold up all the others.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import platform
from collections.abc import Callable, Iterator

from llvmlite import ir

from flowlab.codegen import machine

_WORD = ir.IntType(32)
# In the control register MXCSR of x86.
_FLUSH_TO_ZERO = 1 << 15


@contextlib.contextmanager
def flushed_to_zero() -> Iterator[None]:
    """A context in which this thread's results below 2⁻¹⁰²² may be flushed to zero."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        yield
        return
    before = _setter()(_FLUSH_TO_ZERO)
    try:
        yield
    finally:
        _setter()(before)


@functools.cache
def _setter() -> Callable[[int], int]:
    """A native function that sets the flush-to-zero bit as in its argument, and returns the old bit."""
    return ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32)(machine.address_of(_write, "flush to zero"))


def _write(name: str) -> ir.Module:
    """The LLVM module of `_setter`."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(_WORD, [_WORD]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    slot = builder.alloca(_WORD)
    address = builder.bitcast(slot, ir.IntType(8).as_pointer())
    access = ir.FunctionType(ir.VoidType(), [address.type])
    builder.call(ir.Function(module, access, "llvm.x86.sse.stmxcsr"), [address])
    register = builder.load(slot)
    builder.store(builder.or_(builder.and_(register, _WORD(~_FLUSH_TO_ZERO)), function.args[0]), slot)
    builder.call(ir.Function(module, access, "llvm.x86.sse.ldmxcsr"), [address])
    builder.ret(builder.and_(register, _WORD(_FLUSH_TO_ZERO)))
    return module
