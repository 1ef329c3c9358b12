"""What the functions of `jit.py` and `foreign.py` mean in compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import lower_builtin, type_callable

from flowlab.codegen import foreign, wide_routines
from flowlab.codegen.frontend.number_types import PAIR, WIDE, define
from flowlab.codegen.frontend.pipeline import write_call
from flowlab.codegen.frontend.vectors import VectorType
from flowlab.codegen.jit import (
    combine,
    count,
    dot,
    evaluate,
    log2,
    nearest_float,
    numbers,
    rounded_like,
    where,
)
from flowlab.codegen.packs import INDEX, write_product
from flowlab.numbers.types import StoredArray


def _viewed(array: types.Array) -> types.Array:
    """The type of `numbers(array)`."""
    if isinstance(array.dtype, types.Record):
        return array.copy(dtype=WIDE)
    return array.copy(dtype=PAIR) if array.dtype == types.complex128 else array


type_callable(numbers)(lambda context: _viewed)


@lower_builtin(numbers, types.Array)
def _lower_numbers(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    """View an array as one of numbers. Only the type of the pointer to its data changes."""
    kind = context.get_value_type(signature.return_type)
    members = zip(cgutils.unpack_tuple(builder, values[0]), kind.elements, strict=True)
    return cgutils.make_anonymous_struct(builder, [builder.bitcast(x, to) for x, to in members], kind)


@type_callable(where)
def _type_where(context: Context) -> Callable[..., Signature | None]:
    def typed(mask: types.Type, then: types.Type, otherwise: types.Type) -> Signature | None:
        common = context.unify_types(then, otherwise)
        return common(mask, common, common) if mask == types.boolean and common else None

    return typed


lower_builtin(where, types.Boolean, types.Any, types.Any)(lambda context, builder, _, x: builder.select(*x))
type_callable(count)(lambda context: lambda mask: types.int64 if mask == types.boolean else None)
lower_builtin(count, types.Boolean)(lambda context, builder, _, values: builder.zext(*values, INDEX))
type_callable(nearest_float)(lambda context: lambda x: types.float64 if x in (PAIR, WIDE) else x)


@lower_builtin(nearest_float, types.Any)
def _lower_nearest(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    if signature.args[0] == WIDE:
        return wide_routines.call("high", builder, *values)
    return builder.extract_value(values[0], 0) if signature.args[0] == PAIR else values[0]


define(log2, types.float64(WIDE), functools.partial(wide_routines.call, "log2"))
define(rounded_like, WIDE(WIDE, WIDE), wide_routines.rounded_like)
type_callable(dot)(lambda context: lambda a, b: WIDE if a.dtype == b.dtype == WIDE else None)


@lower_builtin(dot, types.Array, types.Array)
def _lower_dot(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    a, b = (context.make_array(signature.args[k])(context, builder, values[k]) for k in range(2))
    rows = [x for row in (a, b) for x in (row.data, builder.extract_value(row.strides, 0))]
    return wide_routines.call("dot", builder, *rows, builder.extract_value(a.shape, 0))


def _call(builder: ir.IRBuilder, address: ir.Value, arguments: list[ir.Value]) -> None:
    """Write a call of the function at an integer address. It returns nothing."""
    prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)


type_callable(evaluate)(lambda context: lambda kernel, inputs, outputs, columns: types.void)


@lower_builtin(evaluate, types.BaseTuple, types.Array, types.Array, types.Integer)
def _lower_evaluate(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    address, parameters = cgutils.unpack_tuple(builder, values[0])
    arrays = zip([*signature.args[1:3], signature.args[0][1]], [*values[1:3], parameters], strict=True)
    x, y, p = (context.make_array(kind)(context, builder, array) for kind, array in arrays)
    # To a kernel, each lane is a column.
    lanes = address.type(getattr(signature.args[1].dtype, "lanes", 1))
    sizes = [builder.mul(size, lanes) for size in (values[3], builder.extract_value(x.shape, 1))]
    _call(builder, address, [x.data, y.data, p.data, *sizes])
    return context.get_dummy_value()


type_callable(foreign.call)(lambda context: lambda row: types.void)


@lower_builtin(foreign.call, types.Array)
def _lower_call(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    row = context.make_array(signature.args[0])(context, builder, values[0]).data
    address, length, *arguments = (
        builder.load(builder.gep(row, [INDEX(k)])) for k in range(2 + foreign.MOST_ARGUMENTS)
    )
    # A call has to match the function's prototype, so there is one for each number of arguments.
    done = builder.append_basic_block()
    switch = builder.switch(length, done)
    for n in range(1 + foreign.MOST_ARGUMENTS):
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(INDEX(n), builder.block)
        _call(builder, address, arguments[:n])
        builder.branch(done)
    builder.position_at_end(done)
    return context.get_dummy_value()


def _combine_by_dots(
    weights: StoredArray, X: StoredArray, out: StoredArray, terms: int, columns: int
) -> None:
    for j in range(columns):
        for i in range(len(X)):
            out[i, j] = dot(X[i, :terms], weights[:terms, j])


def _combine_in_lanes(
    weights: StoredArray, X: StoredArray, out: StoredArray, terms: int, columns: int
) -> None:
    last = len(X) - 1
    # Four rows at a time share each weight, and their sums overlap in the processor. The last may repeat.
    for i0 in range(0, len(X), 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for j in range(columns):
            a = b = c = d = 0.0
            for k in range(terms):
                w = weights[k, j]
                a, b, c, d = a + X[i0, k] * w, b + X[i1, k] * w, c + X[i2, k] * w, d + X[i3, k] * w
            out[i0, j], out[i1, j], out[i2, j], out[i3, j] = a, b, c, d


type_callable(combine)(lambda context: lambda weights, X, out, terms, columns: types.void)


@lower_builtin(combine, types.Array, types.Array, types.Array, types.Integer, types.Integer)
def _lower_combine(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
) -> ir.Value:
    if (item := signature.args[1].dtype) == WIDE or isinstance(item, VectorType):
        loops = _combine_by_dots if item == WIDE else _combine_in_lanes
        return write_call(context, builder, loops, [*map(types.unliteral, signature.args)], values)
    arrays = [context.make_array(signature.args[k])(context, builder, values[k]) for k in range(3)]
    write_product(builder, 2 if signature.args[1].dtype == PAIR else 1, *arrays, *values[3:])
    return context.get_dummy_value()
