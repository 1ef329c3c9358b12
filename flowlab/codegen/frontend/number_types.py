"""Double-doubles and wide numbers as types of numba, with their operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typeconv import Conversion
from numba.core.typing import Context, Signature
from numba.extending import lower_builtin, lower_cast, type_callable

from flowlab.codegen import wide_routines
from flowlab.codegen.reals import Double, Pair


class RealType(types.Type):
    """A kind of number to which numba converts floats and integers."""

    def can_convert_from(self, context: Context, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


def define(function: Callable[..., object], signature: Signature, lower: Callable[..., ir.Value]) -> None:
    """Teach numba `function` on new types. `lower` takes the builder and the operands, converted to them."""

    def typed(*operands: types.Type) -> Signature | None:
        pairs = [*zip(operands, signature.args, strict=True)]
        fits = all(given == wanted or wanted.can_convert_from(None, given) for given, wanted in pairs)
        return signature if fits and any(given == wanted for given, wanted in pairs) else None

    # numba binds a call's arguments by the signature of its typer, which so cannot have `*operands`.
    typers: list[Callable[..., Signature | None]] = [
        lambda a: typed(a),
        lambda a, b: typed(a, b),
        lambda a, b, c: typed(a, b, c),
    ]
    type_callable(function)(lambda context: typers[len(signature.args) - 1])
    lower_builtin(function, *map(type, signature.args))(
        lambda context, builder, _, values: lower(builder, *values)
    )


class _PairType(RealType):
    """A double-double."""


PAIR = _PairType("flowlab_double_double")


@extending.register_model(_PairType)
class _PairModel(extending.models.StructModel):
    def __init__(self, manager: DataModelManager, kind: _PairType) -> None:
        super().__init__(manager, kind, [("high", types.float64), ("low", types.float64)])


@lower_cast(types.Float, _PairType)
@lower_cast(types.Integer, _PairType)
def _widen(
    context: BaseContext, builder: ir.IRBuilder, source: types.Number, target: RealType, value: ir.Value
) -> ir.Value:
    high = context.cast(builder, value, source, types.float64)
    return cgutils.make_anonymous_struct(builder, [high, high.type(0)])


def _define_on_pairs(
    function: Callable[..., object], signature: Signature, meaning: Callable[..., Pair]
) -> None:
    """Teach numba `function` on double-doubles. `meaning` takes the operands as `Pair`s."""

    def lower(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        pairs = (Pair(*(Double(builder, builder.extract_value(x, k)) for k in (0, 1))) for x in values)
        return cgutils.make_anonymous_struct(builder, meaning(*pairs).limbs)

    define(function, signature, lower)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define_on_pairs(getattr(operator, _prefix + _name), PAIR(PAIR, PAIR), getattr(operator, _name))
_define_on_pairs(operator.neg, PAIR(PAIR), operator.neg)
_define_on_pairs(abs, PAIR(PAIR), abs)


class _WideType(RealType):
    """A number of any stored `Radix`. A result has the digits of its longer operand."""


WIDE = _WideType("flowlab_wide")
extending.register_model(_WideType)(
    functools.partial(extending.models.PrimitiveModel, be_type=wide_routines.NUMBER)
)


@lower_cast(types.Float, _WideType)
@lower_cast(types.Integer, _WideType)
def _split(
    context: BaseContext, builder: ir.IRBuilder, source: types.Number, target: RealType, value: ir.Value
) -> ir.Value:
    return wide_routines.call("from_double", builder, context.cast(builder, value, source, types.float64))


def _subtract(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return wide_routines.call("add", builder, a, wide_routines.negated(builder, b))


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _lower = _subtract if _name == "sub" else functools.partial(wide_routines.call, _name)
        define(getattr(operator, _prefix + _name), WIDE(WIDE, WIDE), _lower)
define(operator.neg, WIDE(WIDE), wide_routines.negated)
define(abs, WIDE(WIDE), wide_routines.absolute)
