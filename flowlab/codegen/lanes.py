"""A float64 for each of `WIDTH` runs, as one number of compiled code.

Operators act lane by lane, and a comparison gives a mask. LLVM splits the lanes over whatever registers
the processor has. The functions of `jit` take lanes too.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, overload, register_model, type_callable
from numba.np.arrayobj import populate_array

from flowlab.codegen.jit import OPTIONS, combine, count, where
from flowlab.codegen.number_types import RealType, define
from flowlab.codegen.packs import broadcast
from flowlab.codegen.reals import Double

WIDTH = 16
VECTOR, _BITS = ir.VectorType(ir.DoubleType(), WIDTH), ir.VectorType(ir.IntType(1), WIDTH)


def aligned(*shape: int) -> np.ndarray:
    """Zeros of this shape with a further axis of lanes, placed so that `lanes` may view them."""
    size = math.prod(shape) * WIDTH
    block = np.zeros(size + WIDTH)
    start = -(block.ctypes.data // 8) % WIDTH
    return block[start : start + size].reshape(*shape, WIDTH)


def lanes(array: np.ndarray | tuple[np.ndarray, ...]) -> Any:
    """In compiled code: an `aligned` array, or a named tuple of them, with the last axis as one number."""
    raise NotImplementedError


def _combine(weights: np.ndarray, X: np.ndarray, out: np.ndarray, terms: int, columns: int) -> None:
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


def _power(x: Double, exponent: Double) -> Double:
    """To four digits, for a positive x. It serves to choose steps, where the C library's would be slow."""
    k = x.binade()
    mantissa = x.scaled(-k)
    q = (mantissa - 1) / (mantissa + 1)
    logarithm = (k + q * (2 / math.log(2)) * (1 + q * q * (1 / 3 + q * q * (1 / 5 + q * q / 7)))) * exponent
    whole = logarithm.intrinsic("floor")
    rest = (logarithm - whole) * math.log(2)
    return functools.reduce(lambda sum, n: 1 + sum * rest * (1 / n), range(6, 0, -1), x.like(1)).scaled(whole)


class _LanesType(RealType):
    lanes = WIDTH


class _MaskType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        # A sum that starts as a float is compared as one, until type inference finds that it holds lanes.
        return Conversion.safe if other == types.boolean else None


_LANES, _MASK = _LanesType("flowlab_lanes"), _MaskType("flowlab_mask")
register_model(_LanesType)(functools.partial(models.PrimitiveModel, be_type=VECTOR))
register_model(_MaskType)(functools.partial(models.PrimitiveModel, be_type=_BITS))


@lower_cast(types.Float, _LanesType)
@lower_cast(types.Integer, _LanesType)
def _spread(context: Any, builder: ir.IRBuilder, source: Any, target: Any, value: ir.Value) -> ir.Value:
    return broadcast(builder, context.cast(builder, value, source, types.float64), VECTOR)


lower_cast(types.Boolean, _MaskType)(lambda context, builder, source, target, x: broadcast(builder, x, _BITS))


def _define(function: Callable[..., Any], signature: Any, meaning: Callable[..., Any]) -> None:
    """`meaning` takes the builder, masks as they are, and lanes as `Double`s."""

    def lower(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        operands = (Double(builder, x, ("contract",)) if x.type == VECTOR else x for x in values)
        result = meaning(builder, *operands)
        return result.value if isinstance(result, Double) else result

    define(function, signature, lower)


def _count(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(WIDTH))), ir.IntType(64))


_BINARY = _LANES(_LANES, _LANES)
for _name in ("add", "sub", "mul", "truediv"):
    _operation = getattr(operator, _name)
    for _form in (_operation, getattr(operator, "i" + _name)):
        _define(_form, _BINARY, lambda _, a, b, operation=_operation: operation(a, b))
for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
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
_define(where, _LANES(_MASK, _LANES, _LANES), lambda _, mask, a, b: a.where(mask, b))
_define(count, types.int64(_MASK), _count)
overload(combine, jit_options=OPTIONS, strict=False)(
    lambda weights, X, out, terms, columns: _combine if X.dtype == _LANES else None
)


def _viewed(kind: Any) -> types.Type:
    if isinstance(kind, types.Array):
        return types.Array(_LANES, kind.ndim - 1, "C")
    return types.BaseTuple.from_types([*map(_viewed, kind)], kind.instance_class)


def _view(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
    if not isinstance(kind, types.Array):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, _viewed(kind), [_view(context, builder, *x) for x in members])
    given = context.make_array(kind)(context, builder, value)
    view = context.make_array(_viewed(kind))(context, builder)
    shape, strides = (cgutils.unpack_tuple(builder, sizes)[:-1] for sizes in (given.shape, given.strides))
    populate_array(view, builder.bitcast(given.data, VECTOR.as_pointer()), shape, strides, 8 * WIDTH, None)
    return view._getvalue()


type_callable(lanes)(lambda context: _viewed)
lower_builtin(lanes, types.Any)(
    lambda context, builder, call, values: _view(context, builder, *call.args, *values)
)
