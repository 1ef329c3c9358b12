"""What the functions of `codegen/packed.py` mean in compiled code."""

from __future__ import annotations

import functools

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, type_callable

from flowlab.codegen.frontend.vectors import VectorType, viewed_as, with_arithmetic
from flowlab.codegen.packed import foremost, gather, greatest, packed, packs, scatter
from flowlab.codegen.packs import INDEX, PACK
from flowlab.numbers.formats import LANES

_PACK = with_arithmetic(VectorType(LANES))


def _viewed(array: types.Array) -> types.Array | None:
    """The type of `packed(array)`, or None if its floats are not contiguous."""
    if array.dtype != types.float64:
        return array
    return types.Array(_PACK, array.ndim, "C", aligned=False) if array.layout == "C" else None


type_callable(packed)(lambda context: lambda array: _viewed(array))
type_callable(packs)(lambda context: lambda array, columns: types.int64)
for _function in (greatest, foremost):
    type_callable(_function)(lambda context: lambda x: types.float64 if x == _PACK else x)
type_callable(gather)(lambda context: lambda row, places: _PACK)
type_callable(scatter)(lambda context: lambda row, places, x: types.void if x == _PACK else None)


@lower_builtin(packed, types.Array)
def _lower_packed(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    if signature.return_type.dtype != _PACK:
        return values[0]
    given = context.make_array(signature.args[0])(context, builder, values[0])
    (*rows, columns), strides = (cgutils.unpack_tuple(builder, x) for x in (given.shape, given.strides))
    shape, strides = [*rows, builder.udiv(columns, INDEX(LANES))], [*strides[:-1], INDEX(8 * LANES)]
    return viewed_as(context, builder, signature.return_type, given.data, shape, strides)


@lower_builtin(packs, types.Array, types.Integer)
def _lower_packs(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    size = LANES if signature.args[0].dtype == types.float64 else 1
    return builder.udiv(builder.add(values[1], INDEX(size - 1)), INDEX(size))


@lower_builtin(greatest, types.Any)
def _lower_greatest(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    def greater(a: ir.Value, b: ir.Value) -> ir.Value:
        is_first = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(is_first, a, b)

    if signature.args[0] != _PACK:
        return values[0]
    return functools.reduce(greater, [builder.extract_element(values[0], INDEX(k)) for k in range(LANES)])


@lower_builtin(foremost, types.Any)
def _lower_foremost(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    return builder.extract_element(values[0], INDEX(0)) if signature.args[0] == _PACK else values[0]


def _addresses(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> list[ir.Value]:
    row = context.make_array(signature.args[0])(context, builder, values[0])
    return [builder.gep(row.data, [place]) for place in cgutils.unpack_tuple(builder, values[1])]


@lower_builtin(gather, types.Array, types.UniTuple)
def _lower_gather(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    pack = ir.Constant(PACK, ir.Undefined)
    for k, address in enumerate(_addresses(context, builder, signature, values)):
        pack = builder.insert_element(pack, builder.load(address), INDEX(k))
    return pack


@lower_builtin(scatter, types.Array, types.UniTuple, VectorType)
def _lower_scatter(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    for k, address in enumerate(_addresses(context, builder, signature, values)):
        builder.store(builder.extract_element(values[2], INDEX(k)), address)
    return context.get_dummy_value()
