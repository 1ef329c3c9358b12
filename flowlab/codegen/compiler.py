"""Straight-line code as a kernel: unrolled into machine code if it is short, and otherwise interpreted."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gmpy2 import mpq
from llvmlite import ir
from numba.core import cgutils

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.arithmetic.radix import MOST_BITS
from flowlab.codegen import bytecode, machine
from flowlab.codegen.elementary import ALGEBRA, IN_DOUBLES, IN_LIMBS
from flowlab.codegen.functions import Traced
from flowlab.codegen.kernel import Kernel
from flowlab.codegen.packs import INDEX, KERNEL, PACK, Packs
from flowlab.tracing.code import Code

# Inlining float64's elementary functions into longer code than this costs time and gains little.
_INLINE_LIMIT = 1200

# LLVM takes about 0.3 s over this many nodes. Longer code goes to the compiled interpreter, which is
# about five times slower in float64, and one and a half times in double-double.
_UNROLL_LIMIT = {FLOAT64.bits: 3000, DOUBLE_DOUBLE.bits: 500}

# A sweep repays the compilation of longer code. With more than 8 lanes at a time, its values would spill.
_LANE_UNROLL_LIMIT, _LANE_PACK = 6000, ir.VectorType(ir.DoubleType(), 8)


def native_kernel(
    code: Code,
    state: Arithmetic,
    working: Arithmetic,
    values: Sequence[Any],
    dither: bool,
    unrolls: bool = True,
) -> tuple[Any, np.ndarray] | None:
    """The entry and the parameters of a kernel, or None if gmpy2 has to do the work. state ≤ working."""
    if unrolls and working.bits == state.bits and (address := _unrolled(code, state.bits)):
        return address, state.pack(values, dither)
    if working.bits > MOST_BITS or not state.is_compiled:
        return None
    return bytecode.interpreted(code, state, working, values, dither)


def lane_kernel(function: Traced, dither: bool = False) -> Kernel:
    """A float64 kernel for many points. Its rows must be padded to a multiple of `lanes.WIDTH`."""
    trace, constants = function.program.trace(FLOAT64.bits)
    if len(trace.code.nodes) > _LANE_UNROLL_LIMIT:
        return function.kernel(FLOAT64, FLOAT64, dither=dither)
    parameters = FLOAT64.pack([*function.parameters, *constants], dither)
    return Kernel(_for_lanes(trace.code), parameters, FLOAT64, function.outputs)


def unrolled_kernel(function: Traced, dither: bool = False) -> Kernel:
    """A float64 kernel in machine code of its own, however long LLVM takes over it."""
    trace, constants = function.program.trace(FLOAT64.bits)
    parameters = FLOAT64.pack([*function.parameters, *constants], dither)
    return Kernel(_in_floats(trace.code), parameters, FLOAT64, function.outputs)


@functools.lru_cache(maxsize=256)
def _in_floats(code: Code) -> int:
    write = functools.partial(_write, code, FLOAT64, PACK)
    return machine.address_of(write, code.nodes, code.outputs, FLOAT64.bits)


@functools.lru_cache(maxsize=256)
def _for_lanes(code: Code) -> int:
    return machine.address_of(functools.partial(_write, code, FLOAT64, _LANE_PACK), code.nodes, code.outputs)


def _operations(arithmetic: Arithmetic) -> dict[str, Any]:
    return IN_DOUBLES if arithmetic == FLOAT64 else IN_LIMBS


@functools.lru_cache(maxsize=1024)
def _unrolled(code: Code, bits: int) -> int | None:
    """The address of machine code that is written for `code` alone, if it is to have any."""
    arithmetic = Arithmetic(bits)
    if len(code.nodes) > _UNROLL_LIMIT.get(bits, 0):
        return None
    return machine.address_of(
        functools.partial(_write, code, arithmetic, PACK), code.nodes, code.outputs, bits
    )


def _write(code: Code, arithmetic: Arithmetic, pack: ir.VectorType, name: str) -> ir.Module:
    """One kernel: a loop over packs of columns, whose body calls one routine an operation."""
    module, limbs = ir.Module(), 1 if arithmetic == FLOAT64 else 2
    inlines_all = limbs == 1 and (len(code.nodes) <= _INLINE_LIMIT or pack == _LANE_PACK)
    kernel = ir.Function(module, KERNEL, name)
    inputs, outputs, parameters, count, stride = kernel.args
    builder = ir.IRBuilder(kernel.append_basic_block())
    packs = Packs(builder, limbs, pack)

    @functools.cache
    def routine(operation: str, arity: int) -> ir.Function:
        returned = ir.LiteralStructType([pack] * limbs)
        function = ir.Function(
            module, ir.FunctionType(returned, [pack] * (limbs * arity)), f"flowlab.{operation}"
        )
        function.linkage, function.calling_convention = "internal", "fastcc"
        if operation in ALGEBRA or inlines_all:
            function.attributes.add("alwaysinline")
        body = ir.IRBuilder(function.append_basic_block())
        operands = [Packs(body, limbs).number(function.args[k * limbs :][:limbs]) for k in range(arity)]
        body.ret(cgutils.make_anonymous_struct(body, _operations(arithmetic)[operation](*operands).limbs))
        return function

    with cgutils.for_range_slice(builder, INDEX(0), count, INDEX(pack.count)) as (column, _):
        values: list[Sequence[ir.Value]] = []
        for operation, *operands in code.nodes:
            if operation == "input":
                values.append(packs.load(packs.address(inputs, stride, INDEX(*operands), column)))
            elif operation == "parameter":
                values.append(packs.broadcast(builder.gep(parameters, [INDEX(operands[0] * limbs)])))
            elif operation == "literal":
                number = arithmetic.pack([mpq(*operands)]).view(float)
                values.append([ir.Constant(pack, [limb] * pack.count) for limb in number.tolist()])
            else:
                result = builder.call(
                    routine(operation, len(operands)), [x for k in operands for x in values[k]]
                )
                values.append(cgutils.unpack_tuple(builder, result))
        for row, node in enumerate(code.outputs):
            packs.store(packs.address(outputs, stride, INDEX(row), column), values[node])
    builder.ret_void()
    return module
