"""The operators of SIMD lanes, and what `lanes` means in compiled code."""

from __future__ import annotations

import functools
import math
import operator

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typeconv import Conversion
from numba.core.typing import Context
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from flowlab.codegen.frontend.references import Reference, member
from flowlab.codegen.frontend.vectors import VectorType, define_on_vectors, viewed_as, with_arithmetic
from flowlab.codegen.jit import count, where
from flowlab.codegen.lanes import WIDTH, lanes
from flowlab.codegen.packs import broadcast
from flowlab.codegen.reals import Double

_BITS = ir.VectorType(ir.IntType(1), WIDTH)


def _power(x: Double, exponent: Double) -> Double:
    """x^exponent to four digits, for a positive x. It chooses step sizes, faster than the C library would."""
    k = x.binade()
    mantissa = x.scaled(-k)
    q = (mantissa - 1) / (mantissa + 1)
    logarithm = (k + q * (2 / math.log(2)) * (1 + q * q * (1 / 3 + q * q * (1 / 5 + q * q / 7)))) * exponent
    whole = logarithm.intrinsic("floor")
    rest = (logarithm - whole) * math.log(2)
    return functools.reduce(lambda sum, n: 1 + sum * rest * (1 / n), range(6, 0, -1), x.like(1)).scaled(whole)


class _MaskType(types.Type):
    """The result of comparing lanes: a bit for each."""

    def can_convert_from(self, context: Context, other: types.Type) -> Conversion | None:
        # A sum that starts as a float is compared as one, until type inference finds that it holds lanes.
        return Conversion.safe if other == types.boolean else None


_LANES, _MASK = with_arithmetic(VectorType(WIDTH)), _MaskType("flowlab_mask")
register_model(_MaskType)(functools.partial(models.PrimitiveModel, be_type=_BITS))
lower_cast(types.Boolean, _MaskType)(lambda context, builder, source, target, x: broadcast(builder, x, _BITS))


def _count(builder: ir.IRBuilder, mask: ir.Value) -> ir.Value:
    return builder.zext(builder.ctpop(builder.bitcast(mask, ir.IntType(WIDTH))), ir.IntType(64))


for _name, _relation in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    define_on_vectors(
        getattr(operator, _name), _MASK(_LANES, _LANES), lambda _, a, b, r=_relation: a.compare(r, b)
    )
define_on_vectors(operator.pow, _LANES(_LANES, _LANES), lambda _, a, b: _power(a, b))
define_on_vectors(math.sqrt, _LANES(_LANES), lambda _, a: a.sqrt())
define_on_vectors(operator.and_, _MASK(_MASK, _MASK), ir.IRBuilder.and_)
define_on_vectors(operator.or_, _MASK(_MASK, _MASK), ir.IRBuilder.or_)
define_on_vectors(operator.invert, _MASK(_MASK), ir.IRBuilder.not_)
define_on_vectors(where, _LANES(_MASK, _LANES, _LANES), lambda _, mask, a, b: a.where(mask, b))
define_on_vectors(count, types.int64(_MASK), _count)


def _viewed(kind: types.Type) -> types.Type:
    """The type of `lanes(value)`, for a value of this type."""
    if isinstance(kind, types.Array):
        return types.Array(_LANES, kind.ndim - 1, "C")
    return types.BaseTuple.from_types([*map(_viewed, kind.target)], kind.target.instance_class)


def _view(context: BaseContext, builder: ir.IRBuilder, kind: types.Type, value: ir.Value) -> ir.Value:
    if isinstance(kind, Reference):
        values = (member(context, builder, kind, value, name) for name in kind.target.fields)
        members = zip(kind.target, values, strict=True)
        return context.make_tuple(builder, _viewed(kind), [_view(context, builder, *x) for x in members])
    given = context.make_array(kind)(context, builder, value)
    shape, strides = (cgutils.unpack_tuple(builder, sizes)[:-1] for sizes in (given.shape, given.strides))
    return viewed_as(context, builder, _viewed(kind), given.data, shape, strides)


type_callable(lanes)(lambda context: _viewed)
lower_builtin(lanes, types.Any)(
    lambda context, builder, call, values: _view(context, builder, *call.args, *values)
)
