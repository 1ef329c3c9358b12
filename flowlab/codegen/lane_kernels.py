"""Kernels for the lanes. They are called as any other, on rows that are padded to a multiple of `WIDTH`."""

from __future__ import annotations

import functools

from gmpy2 import mpq
from llvmlite import ir
from numba.core import cgutils

from flowlab.arithmetic.formats import FLOAT64
from flowlab.codegen import machine
from flowlab.codegen.elementary import IN_DOUBLES
from flowlab.codegen.functions import Traced
from flowlab.codegen.kernel import Kernel
from flowlab.codegen.lanes import broadcast
from flowlab.codegen.packs import ADDRESS, INDEX
from flowlab.codegen.reals import Double
from flowlab.tracing.code import Code

# Longer code would take LLVM many seconds, and gets an ordinary kernel.
_MOST_NODES = 6000
# A field has many values alive at once. With more lanes than this at a time, they spill from the registers.
_PACK = ir.VectorType(ir.DoubleType(), 8)


def lane_kernel(function: Traced, dither: bool = False) -> Kernel:
    trace, constants = function.program.trace(FLOAT64.bits)
    if len(trace.code.nodes) > _MOST_NODES:
        return function.kernel(FLOAT64, FLOAT64, dither=dither)
    parameters = FLOAT64.pack([*function.parameters, *constants], dither)
    return Kernel(_address(trace.code), parameters, FLOAT64, function.outputs)


@functools.lru_cache(maxsize=256)
def _address(code: Code) -> int:
    return machine.address_of(functools.partial(_write, code), code.nodes, code.outputs, "lanes")


def _write(code: Code, name: str) -> ir.Module:
    module = ir.Module()
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS] * 3 + [INDEX] * 2), name)
    inputs, outputs, parameters, count, stride = kernel.args
    builder = ir.IRBuilder(kernel.append_basic_block())

    with cgutils.for_range_slice(builder, INDEX(0), count, INDEX(_PACK.count)) as (column, _):

        def place(array: ir.Value, row: int) -> ir.Value:
            position = builder.add(builder.mul(stride, INDEX(row)), column)
            return builder.bitcast(builder.gep(array, [position]), _PACK.as_pointer())

        values: list[Double] = []
        for operation, *operands in code.nodes:
            if operation == "input":
                value = builder.load(place(inputs, *operands), align=8)
            elif operation == "parameter":
                value = broadcast(builder, builder.load(builder.gep(parameters, [INDEX(*operands)])), _PACK)
            elif operation == "literal":
                value = ir.Constant(_PACK, [float(mpq(*operands))] * _PACK.count)
            else:
                value = IN_DOUBLES[operation](*(values[k] for k in operands)).value
            values.append(Double(builder, value, ("contract",)))
        for row, node in enumerate(code.outputs):
            builder.store(values[node].value, place(outputs, row), align=8)
    builder.ret_void()
    return module
