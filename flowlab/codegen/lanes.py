"""A float64 for each of `WIDTH` runs, as one number of compiled code.

Operators act lane by lane, and a comparison gives a mask. LLVM splits the lanes over whatever registers
the processor has. The functions here that only raise have no meaning outside compiled code.
"""

from __future__ import annotations

import functools
import math
import operator
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable
from numba.np.arrayobj import populate_array

from flowlab.arithmetic.formats import FLOAT64
from flowlab.codegen import cache
from flowlab.codegen.jit import compiled
from flowlab.codegen.reals import Double

WIDTH = 16
VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


def aligned(*shape: int) -> np.ndarray:
    """Zeros of this shape with a further axis of lanes, placed so that `lanes` may view them."""
    size = math.prod(shape) * WIDTH
    block = np.zeros(size + WIDTH)
    start = -(block.ctypes.data // 8) % WIDTH
    return block[start : start + size].reshape(*shape, WIDTH)


@functools.cache
def compiled_for_lanes(function: Callable[..., Any], *sources: Path) -> Callable[..., Any]:
    """`function` as machine code, which is compiled again if this file or one of `sources` changes."""
    name = f"{function.__name__}_{cache.key([Path(__file__), *sources])}"
    return compiled(python_types.FunctionType(function.__code__, function.__globals__, name), FLOAT64)


def lanes(array: np.ndarray) -> Any:
    """An `aligned` array, with its last axis as one number."""
    raise NotImplementedError


def everywhere(x: float) -> Any:
    raise NotImplementedError


def where(mask: Any, then: Any, otherwise: Any) -> Any:
    raise NotImplementedError


def count(mask: Any) -> int:
    raise NotImplementedError


def call(kernel: tuple[int, np.ndarray], inputs: np.ndarray, outputs: np.ndarray, columns: int) -> None:
    """Evaluate a kernel, given by its address and parameters. The arrays' last two axes are its columns."""
    raise NotImplementedError


def broadcast(builder: ir.IRBuilder, x: ir.Value, vector: ir.VectorType = VECTOR) -> ir.Value:
    blank, index = ir.Constant(vector, ir.Undefined), ir.IntType(32)
    order = ir.Constant(ir.VectorType(index, vector.count), None)
    return builder.shuffle_vector(builder.insert_element(blank, x, index(0)), blank, order)


def _power(x: Double, exponent: Double) -> Double:
    """To four digits, for a positive x. It serves to choose steps, where the C library's would be slow."""
    k = x.binade()
    mantissa = x.scaled(-k)
    q = (mantissa - 1) / (mantissa + 1)
    logarithm = (k + q * (2 / math.log(2)) * (1 + q * q * (1 / 3 + q * q * (1 / 5 + q * q / 7)))) * exponent
    whole = logarithm.intrinsic("floor")
    rest = (logarithm - whole) * math.log(2)
    return functools.reduce(lambda sum, n: 1 + sum * rest * (1 / n), range(6, 0, -1), x.like(1)).scaled(whole)


class _LanesType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


class _MaskType(types.Type):
    pass


_LANES, _MASK = _LanesType("flowlab_lanes"), _MaskType("flowlab_mask")
register_model(_LanesType)(functools.partial(models.PrimitiveModel, be_type=VECTOR))
register_model(_MaskType)(
    functools.partial(models.PrimitiveModel, be_type=ir.VectorType(ir.IntType(1), WIDTH))
)


@lower_cast(types.Float, _LanesType)
@lower_cast(types.Integer, _LanesType)
def _spread(context: Any, builder: ir.IRBuilder, source: Any, target: Any, value: ir.Value) -> ir.Value:
    return broadcast(builder, context.cast(builder, value, source, types.float64))


def _define(function: Callable[..., Any], signature: Any, meaning: Callable[..., Any]) -> None:
    """Teach numba `function`. `meaning` takes the builder, masks as they are, and lanes as `Double`s."""

    def typed(*operands: types.Type) -> Any:
        fits = all(
            given == wanted or (wanted == _LANES and isinstance(given, types.Float | types.Integer))
            for given, wanted in zip(operands, signature.args, strict=True)
        )
        is_ours = function is everywhere or _LANES in operands or _MASK in operands
        return signature if fits and is_ours else None

    typers: list[Any] = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)]
    type_callable(function)(lambda context: typers[len(signature.args) - 1])

    @lower_builtin(function, *map(type, signature.args))
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        result = meaning(
            builder, *(Double(builder, x, ("contract",)) if x.type == VECTOR else x for x in values)
        )
        return result.value if isinstance(result, Double) else result


def _count(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(WIDTH))), ir.IntType(64))


_BINARY = _LANES(_LANES, _LANES)
for _name in ("add", "sub", "mul", "truediv"):
    _operation = getattr(operator, _name)
    for _form in (_operation, getattr(operator, "i" + _name)):
        _define(_form, _BINARY, lambda _, a, b, operation=_operation: operation(a, b))
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _name), _MASK(_LANES, _LANES), lambda _, a, b, r=_relation: a.compare(r, b))
_define(operator.pow, _BINARY, lambda _, a, b: _power(a, b))
# As in Python, the first operand is kept unless the second is seen to beat it.
_define(max, _BINARY, lambda _, a, b: b.where(a < b, a))
_define(min, _BINARY, lambda _, a, b: b.where(b < a, a))
_define(operator.neg, _LANES(_LANES), lambda _, a: -a)
_define(abs, _LANES(_LANES), lambda _, a: abs(a))
_define(math.sqrt, _LANES(_LANES), lambda _, a: a.sqrt())
_define(operator.and_, _MASK(_MASK, _MASK), ir.IRBuilder.and_)
_define(operator.or_, _MASK(_MASK, _MASK), ir.IRBuilder.or_)
_define(operator.invert, _MASK(_MASK), ir.IRBuilder.not_)
_define(everywhere, _LANES(_LANES), lambda _, a: a)
_define(where, _LANES(_MASK, _LANES, _LANES), lambda _, mask, a, b: a.where(mask, b))
_define(count, types.int64(_MASK), _count)

type_callable(lanes)(lambda context: lambda array: types.Array(_LANES, array.ndim - 1, "C"))


@lower_builtin(lanes, types.Array)
def _lower_lanes(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    given = context.make_array(signature.args[0])(context, builder, values[0])
    view = context.make_array(signature.return_type)(context, builder)
    shape, strides = (cgutils.unpack_tuple(builder, sizes)[:-1] for sizes in (given.shape, given.strides))
    populate_array(view, builder.bitcast(given.data, VECTOR.as_pointer()), shape, strides, 8 * WIDTH, None)
    return view._getvalue()


type_callable(call)(lambda context: lambda kernel, inputs, outputs, columns: types.void)


@lower_builtin(call, types.BaseTuple, types.Array, types.Array, types.Integer)
def _lower_call(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    address, parameters = cgutils.unpack_tuple(builder, values[0])
    arrays = zip([*signature.args[1:3], signature.args[0][1]], [*values[1:3], parameters], strict=True)
    x, y, p = (context.make_array(kind)(context, builder, array) for kind, array in arrays)
    stride = builder.mul(builder.extract_value(x.shape, 1), address.type(WIDTH))
    arguments = [x.data, y.data, p.data, values[3], stride]
    prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)
    return context.get_dummy_value()
