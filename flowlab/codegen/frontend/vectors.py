"""Several float64s as one number of compiled code, whose operators act on each of them.

LLVM splits a vector over whatever registers the processor has.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_cast, models, register_model
from numba.np.arrayobj import populate_array

from flowlab.codegen.frontend.number_types import RealType, define
from flowlab.codegen.packs import broadcast
from flowlab.codegen.reals import Double


class VectorType(RealType):
    """numba's type of a vector of so many `lanes`."""

    def __init__(self, lanes: int) -> None:
        super().__init__(f"flowlab_vector_{lanes}")
        self.lanes = lanes

    @property
    def in_llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.DoubleType(), self.lanes)


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.in_llvm))


@lower_cast(types.Float, VectorType)
@lower_cast(types.Integer, VectorType)
def _spread(
    context: BaseContext, builder: ir.IRBuilder, source: types.Number, target: VectorType, value: ir.Value
) -> ir.Value:
    return broadcast(builder, context.cast(builder, value, source, types.float64), target.in_llvm)


def define_on_vectors(
    function: Callable[..., object], signature: Signature, meaning: Callable[..., Double | ir.Value]
) -> None:
    """Teach numba `function` on vectors. `meaning` takes the builder, and each vector as a `Double`."""

    def lower(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        operands = (
            Double(builder, x, ("contract",)) if isinstance(kind, VectorType) else x
            for kind, x in zip(signature.args, values, strict=True)
        )
        result = meaning(builder, *operands)
        return result.value if isinstance(result, Double) else result

    define(function, signature, lower)


def with_arithmetic(kind: VectorType) -> VectorType:
    """Define the four operations, `abs`, `max` and `min` on this type, and return it."""
    unary, binary = kind(kind), kind(kind, kind)
    for name in ("add", "sub", "mul", "truediv"):
        for form in (name, "i" + name):
            meaning = getattr(operator, name)
            define_on_vectors(getattr(operator, form), binary, lambda _, a, b, f=meaning: f(a, b))
    # As in Python, the first operand is kept unless the second is seen to beat it.
    define_on_vectors(max, binary, lambda _, a, b: b.where(a < b, a))
    define_on_vectors(min, binary, lambda _, a, b: b.where(b < a, a))
    define_on_vectors(operator.neg, unary, lambda _, a: -a)
    define_on_vectors(abs, unary, lambda _, a: abs(a))
    return kind


def viewed_as(
    context: BaseContext,
    builder: ir.IRBuilder,
    kind: types.Array,
    data: ir.Value,
    shape: Sequence[ir.Value],
    strides: Sequence[ir.Value],
) -> ir.Value:
    """The floats at `data` as an array of vectors, whose type is `kind`."""
    view, vector = context.make_array(kind)(context, builder), kind.dtype.in_llvm
    populate_array(view, builder.bitcast(data, vector.as_pointer()), shape, strides, 8 * vector.count, None)
    return view._getvalue()
