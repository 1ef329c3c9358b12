"""What lets one Python source run compiled, in float64 and double-double, and as it stands, in mpfr.

Each function here has a plain Python meaning, and a meaning that numba gives it in compiled code.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import (
    lower_builtin,
    lower_cast,
    models,
    register_jitable,
    register_model,
    type_callable,
)

from flowlab.arithmetic.formats import Arithmetic
from flowlab.base import progress
from flowlab.codegen import cache
from flowlab.codegen.packs import write_product
from flowlab.codegen.reals import Double, Pair

Function = TypeVar("Function", bound=Callable[..., Any])

# Nothing compiled allocates, so reference counts are turned off. Division by zero gives inf or NaN.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_LOWERING = {Path(__file__).with_name(name) for name in ("jit.py", "packs.py", "reals.py")}
_shared_sources: set[Path] = set()


def jitable(function: Function) -> Function:
    """Mark a function that is called both from Python and from compiled code."""
    _shared_sources.add(Path(inspect.getfile(function)))
    return register_jitable(**_OPTIONS)(function)


@functools.cache
def compiled(function: Callable[..., Any], arithmetic: Arithmetic) -> Callable[..., Any]:
    """`function` for arrays of `arithmetic`: machine code, cached on disk, or the function itself."""
    if not arithmetic.is_compiled:
        return function
    # numba files its cache under the function's name, so the name carries all that it depends on.
    twin = python_types.FunctionType(function.__code__, function.__globals__)
    folder = Path(inspect.getfile(function)).parent
    sources = {path for path in _shared_sources if path.parent == folder} | {*folder.glob("layout.py")}
    twin.__qualname__ = f"{function.__name__}_{cache.key(sources | _LOWERING, arithmetic.bits)}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(twin)
    # With nowhere to write, each process compiles for itself.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()

    def call(*arguments: Any) -> Any:
        if dispatcher.overloads:
            return dispatcher(*arguments)
        with progress.task(f"compiling for {arithmetic} (the first time only)"):
            return dispatcher(*arguments)

    return call


def numbers(array: np.ndarray) -> np.ndarray:
    """The array itself, except that compiled code sees complex128 as double-double."""
    return array


def nearest_float(x: Any) -> float:
    return float(x)


def evaluate(
    kernel: Any, parameters: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, count: int
) -> None:
    """Fill the first `count` columns of `outputs`. Compiled code holds a kernel as its address."""
    kernel(inputs, outputs, count)


def combine(weights: np.ndarray, X: np.ndarray, out: np.ndarray, terms: int, columns: int) -> None:
    """out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]. The padding of `out` may change."""
    out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]


class _PairType(types.Type):
    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


_PAIR = _PairType("flowlab_double_double")


@register_model(_PairType)
class _PairModel(models.StructModel):
    def __init__(self, manager: Any, kind: _PairType) -> None:
        super().__init__(manager, kind, [("high", types.float64), ("low", types.float64)])


@lower_cast(types.Float, _PairType)
@lower_cast(types.Integer, _PairType)
def _widen(context: Any, builder: ir.IRBuilder, source: Any, target: Any, value: ir.Value) -> ir.Value:
    high = context.cast(builder, value, source, types.float64)
    return cgutils.make_anonymous_struct(builder, [high, high.type(0)])


def _define(function: Callable[..., Any], arity: int, meaning: Callable[..., Any], returns: Any) -> None:
    """Teach numba `function` on double-doubles. Other real operands are widened first."""

    def result_type(*operands: types.Type) -> Any:
        fits = all(kind == _PAIR or isinstance(kind, types.Float | types.Integer) for kind in operands)
        return returns(*[_PAIR] * arity) if fits and _PAIR in operands else None

    typer = (lambda a: result_type(a)) if arity == 1 else (lambda a, b: result_type(a, b))
    type_callable(function)(lambda context: typer)

    @lower_builtin(function, *[_PairType] * arity)
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
        result = meaning(
            *(Pair(*(Double(builder, builder.extract_value(x, k)) for k in (0, 1))) for x in values)
        )
        return cgutils.make_anonymous_struct(builder, result.limbs) if returns == _PAIR else result


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), 2, getattr(operator, _name), _PAIR)
_define(operator.neg, 1, operator.neg, _PAIR)
_define(abs, 1, abs, _PAIR)
_define(operator.lt, 2, operator.lt, types.boolean)
_define(operator.gt, 2, lambda a, b: b < a, types.boolean)


@type_callable(numbers)
def _type_numbers(context: Any) -> Any:
    return lambda array: array.copy(dtype=_PAIR) if array.dtype == types.complex128 else array


@lower_builtin(numbers, types.Array)
def _lower_numbers(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    # Both are pairs of doubles to LLVM, so the value passes unchanged.
    return values[0]


type_callable(nearest_float)(lambda context: lambda x: types.float64)


@lower_builtin(nearest_float, types.Any)
def _lower_nearest(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    return builder.extract_value(values[0], 0) if signature.args[0] == _PAIR else values[0]


type_callable(evaluate)(lambda context: lambda kernel, parameters, inputs, outputs, count: types.void)


@lower_builtin(evaluate, types.Integer, types.Array, types.Array, types.Array, types.Integer)
def _lower_evaluate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    p, x, y = (context.make_array(signature.args[k])(context, builder, values[k]) for k in (1, 2, 3))
    arguments = [x.data, y.data, p.data, values[4], builder.extract_value(x.shape, 1)]
    prototype = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(values[0], prototype.as_pointer()), arguments)
    return context.get_dummy_value()


type_callable(combine)(lambda context: lambda weights, X, out, terms, columns: types.void)


@lower_builtin(combine, types.Array, types.Array, types.Array, types.Integer, types.Integer)
def _lower_combine(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    arrays = [context.make_array(signature.args[k])(context, builder, values[k]) for k in range(3)]
    write_product(builder, 2 if signature.args[1].dtype == _PAIR else 1, *arrays, *values[3:])
    return context.get_dummy_value()
