"""Straight-line code as a kernel: unrolled into machine code if it is short, and otherwise interpreted."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from llvmlite import ir

from flowlab.codegen import bytecode, machine
from flowlab.codegen.functions import Traced
from flowlab.codegen.jit import Handle
from flowlab.codegen.kernel import Kernel, with_addresses
from flowlab.codegen.packs import PACK
from flowlab.codegen.unrolled import write_kernel
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.radix import MOST_BITS
from flowlab.numbers.table import Table
from flowlab.numbers.types import Number
from flowlab.tracing.code import Code

# LLVM takes about 0.6 s over this many nodes. Longer code goes to the compiled interpreter, which is
# about five times slower in float64, and one and a half times in double-double.
_UNROLL_LIMIT = {FLOAT64.bits: 6000, DOUBLE_DOUBLE.bits: 500}

# A sweep repays the compilation of longer code. With more than 8 lanes at a time, its values would spill.
_LANE_UNROLL_LIMIT, _LANE_PACK = 6000, ir.VectorType(ir.DoubleType(), 8)


def native_kernel(
    code: Code,
    state: Arithmetic,
    working: Arithmetic,
    values: Sequence[Number | Table],
    dither: bool,
    unrolls: bool = True,
) -> Handle | None:
    """The entry and the parameters of a kernel in machine code, or None if gmpy2 has to do the work.

    The kernel takes arrays of `state`, and computes in `working`, which is at least as wide.
    """
    if unrolls and working.bits == state.bits and (address := _unrolled(code, state.bits)):
        return address, state.pack(with_addresses(values, state, dither), dither)
    if working.bits > MOST_BITS or not state.is_compiled:
        return None
    return bytecode.interpreted(code, state, working, values, dither)


def lane_kernel(function: Traced, dither: bool = False) -> Kernel:
    """A float64 kernel for many points. Its rows must be padded to a multiple of `lanes.WIDTH`."""
    trace, constants = function.program.trace(FLOAT64.bits)
    if len(trace.code.nodes) > _LANE_UNROLL_LIMIT or "call" in trace.code.operations:
        return function.kernel(FLOAT64, FLOAT64, dither=dither)
    parameters = FLOAT64.pack(with_addresses([*function.parameters, *constants], FLOAT64, dither), dither)
    return Kernel(_for_lanes(trace.code), parameters, FLOAT64, function.outputs)


def unrolled_kernel(function: Traced, dither: bool = False) -> Kernel:
    """A float64 kernel that is unrolled into machine code, however long LLVM takes over it."""
    trace, constants = function.program.trace(FLOAT64.bits)
    parameters = FLOAT64.pack(with_addresses([*function.parameters, *constants], FLOAT64, dither), dither)
    return Kernel(_in_floats(trace.code), parameters, FLOAT64, function.outputs)


@functools.lru_cache(maxsize=256)
def _in_floats(code: Code) -> int:
    write = functools.partial(write_kernel, code, FLOAT64, PACK)
    return machine.address_of(write, code.nodes, code.outputs, FLOAT64.bits)


@functools.lru_cache(maxsize=256)
def _for_lanes(code: Code) -> int:
    return machine.address_of(
        functools.partial(write_kernel, code, FLOAT64, _LANE_PACK), code.nodes, code.outputs
    )


@functools.lru_cache(maxsize=1024)
def _unrolled(code: Code, bits: int) -> int | None:
    """The address of the unrolled kernel of `code`, or None if it is too long or calls a routine."""
    arithmetic = Arithmetic(bits)
    if len(code.nodes) > _UNROLL_LIMIT.get(bits, 0) or "call" in code.operations:
        return None
    return machine.address_of(
        functools.partial(write_kernel, code, arithmetic, PACK), code.nodes, code.outputs, bits
    )
