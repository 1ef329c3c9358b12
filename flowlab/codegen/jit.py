"""What lets one Python source run compiled, in float64 and double-double, and as it stands, in mpfr.

Each function here has a plain Python meaning, and a meaning that numba gives it in compiled code.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import sys
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, overload, overload_method, type_callable

from flowlab.arithmetic.formats import Arithmetic
from flowlab.base import progress
from flowlab.codegen import cache
from flowlab.codegen.packs import write_product
from flowlab.codegen.reals import Double, Pair

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# A number of the arithmetic at hand, or one for each SIMD lane, and the result of comparing two.
Real: TypeAlias = Any
Mask: TypeAlias = Any
# A function: its address for compiled code, and otherwise itself. A kernel goes with its parameters.
Address: TypeAlias = Any
Handle: TypeAlias = tuple[Address, np.ndarray]

# Nothing compiled allocates, so reference counts are turned off. Division by zero gives inf or NaN.
OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_LOWERING = {Path(__file__).with_name(name) for name in ("jit.py", "lanes.py", "packs.py", "reals.py")}
_jitable_modules: set[str] = set()
_methods: set[str] = set()


def jitable(function: Function, inline: bool = False) -> Function:
    """Mark a function that is called both from Python and from compiled code."""
    _jitable_modules.add(function.__module__)
    return extending.register_jitable(forceinline=inline, **OPTIONS)(function)


def inlined(function: Function) -> Function:
    """`jitable`, for a function whose arrays would take longer to pass than to use."""
    return jitable(function, inline=True)


def jitable_methods(cls: Class) -> Class:
    """Let compiled code call the public methods of a named tuple."""
    _jitable_modules.add(cls.__module__)
    for name, member in vars(cls).items():
        if (
            isinstance(member, python_types.FunctionType)
            and not name.startswith("_")
            and name not in _methods
        ):
            # numba allows one overload a name, so that one looks the method up in the tuple's class.
            _methods.add(name)
            choose = functools.wraps(member)(lambda self, *_, name=name: getattr(self.instance_class, name))
            options: Any = {"jit_options": {"forceinline": True, **OPTIONS}, "strict": False}
            overload_method(types.BaseNamedTuple, name, **options)(choose)
    return cls


def record(cls: Class) -> Class:
    """Give a ctypes structure the fields that it annotates. Python reads them faster than NumPy's."""
    kinds = {"float": ctypes.c_double, "int": ctypes.c_int64}
    fields = [(name, kinds[kind]) for name, kind in cls.__annotations__.items()]
    cls._fields_, cls.dtype = fields, np.dtype(fields, align=True)  # type: ignore[attr-defined]
    return cls


def as_numpy(structure: Any) -> np.void:
    """The memory of a `record`, in the form in which compiled code reads and writes its fields."""
    return np.frombuffer(structure, structure.dtype)[0]


def _sources(module: str, found: set[Path]) -> set[Path]:
    """The files of a module, of the jitable code that it imports, and of the layouts beside them."""
    names = vars(sys.modules[module])
    if (path := Path(names["__file__"])) not in found:
        found |= {path, *path.parent.glob("layout.py")}
        for value in names.values():
            origin = getattr(value, "__module__", getattr(value, "__name__", None))
            if origin in _jitable_modules:
                _sources(origin, found)
    return found


@functools.cache
def compiled(function: Callable[..., Any], arithmetic: Arithmetic) -> Callable[..., Any]:
    """`function` for arrays of `arithmetic`: machine code, cached on disk, or the function itself."""
    if not arithmetic.is_compiled:
        return function
    # numba files its cache under the function's name, so the name carries all that it depends on.
    twin = python_types.FunctionType(function.__code__, function.__globals__)
    sources = _sources(function.__module__, set()) | _LOWERING
    twin.__qualname__ = f"{function.__name__}_{cache.key(sources, arithmetic.bits)}"
    dispatcher = numba.njit(nogil=True, **OPTIONS)(twin)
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


def nearest_float(x: Real) -> Real:
    return float(x)


def where(mask: Mask, then: Real, otherwise: Real) -> Real:
    return then if mask else otherwise


def count(mask: Mask) -> int:
    """The number of lanes in which `mask` holds. A single run is one lane."""
    return int(mask)


def evaluate(kernel: Handle, inputs: np.ndarray, outputs: np.ndarray, columns: int) -> None:
    """Fill the first columns of `outputs`."""
    kernel[0](inputs, outputs, columns)


def call_python(function: Address, arguments: tuple[float, ...]) -> int:
    return function(*arguments)


def combine(weights: np.ndarray, X: np.ndarray, out: np.ndarray, terms: int, columns: int) -> None:
    """out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]. The padding of `out` may change."""
    out[:, :columns] = X[:, :terms] @ weights[:terms, :columns]


class RealType(types.Type):
    """A kind of number to which numba converts floats and integers."""

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Float | types.Integer) else None


def define(function: Callable[..., Any], signature: Any, lower: Callable[..., ir.Value]) -> None:
    """Teach numba `function` on new types. `lower` takes the builder and the operands, converted to them."""

    def typed(*operands: Any) -> Any:
        pairs = [*zip(operands, signature.args, strict=True)]
        fits = all(given == wanted or wanted.can_convert_from(None, given) for given, wanted in pairs)
        return signature if fits and any(given == wanted for given, wanted in pairs) else None

    typers: list[Any] = [lambda a: typed(a), lambda a, b: typed(a, b), lambda a, b, c: typed(a, b, c)]
    type_callable(function)(lambda context: typers[len(signature.args) - 1])
    lower_builtin(function, *map(type, signature.args))(
        lambda context, builder, _, values: lower(builder, *values)
    )


class _PairType(RealType):
    """A double-double."""


_PAIR = _PairType("flowlab_double_double")


@extending.register_model(_PairType)
class _PairModel(extending.models.StructModel):
    def __init__(self, manager: Any, kind: _PairType) -> None:
        super().__init__(manager, kind, [("high", types.float64), ("low", types.float64)])


@lower_cast(types.Float, _PairType)
@lower_cast(types.Integer, _PairType)
def _widen(context: Any, builder: ir.IRBuilder, source: Any, target: Any, value: ir.Value) -> ir.Value:
    high = context.cast(builder, value, source, types.float64)
    return cgutils.make_anonymous_struct(builder, [high, high.type(0)])


def _define(function: Callable[..., Any], signature: Any, meaning: Callable[..., Any]) -> None:
    def lower(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
        pairs = (Pair(*(Double(builder, builder.extract_value(x, k)) for k in (0, 1))) for x in values)
        result = meaning(*pairs)
        return cgutils.make_anonymous_struct(builder, result.limbs) if isinstance(result, Pair) else result

    define(function, signature, lower)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), _PAIR(_PAIR, _PAIR), getattr(operator, _name))
_define(operator.neg, _PAIR(_PAIR), operator.neg)
_define(abs, _PAIR(_PAIR), abs)


type_callable(numbers)(lambda context: lambda x: x.copy(dtype=_PAIR) if x.dtype == types.complex128 else x)
# Both are pairs of doubles to LLVM, so the value passes unchanged.
lower_builtin(numbers, types.Array)(lambda context, builder, signature, values: values[0])

overload(where, strict=False)(lambda mask, then, otherwise: where if mask == types.boolean else None)
overload(count, strict=False)(lambda mask: count if mask == types.boolean else None)
type_callable(nearest_float)(lambda context: lambda x: types.float64 if x == _PAIR else x)


@lower_builtin(nearest_float, types.Any)
def _lower_nearest(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    return builder.extract_value(values[0], 0) if signature.args[0] == _PAIR else values[0]


def _call(builder: ir.IRBuilder, address: ir.Value, returns: ir.Type, arguments: list[ir.Value]) -> ir.Value:
    prototype = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, prototype.as_pointer()), arguments)


type_callable(evaluate)(lambda context: lambda kernel, inputs, outputs, columns: types.void)


@lower_builtin(evaluate, types.BaseTuple, types.Array, types.Array, types.Integer)
def _lower_evaluate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    address, parameters = cgutils.unpack_tuple(builder, values[0])
    arrays = zip([*signature.args[1:3], signature.args[0][1]], [*values[1:3], parameters], strict=True)
    x, y, p = (context.make_array(kind)(context, builder, array) for kind, array in arrays)
    # To a kernel, each lane is a column of its own.
    lanes = address.type(getattr(signature.args[1].dtype, "lanes", 1))
    sizes = [builder.mul(size, lanes) for size in (values[3], builder.extract_value(x.shape, 1))]
    _call(builder, address, ir.VoidType(), [x.data, y.data, p.data, *sizes])
    return context.get_dummy_value()


type_callable(call_python)(lambda context: lambda function, arguments: types.int64)


@lower_builtin(call_python, types.Integer, types.BaseTuple)
def _lower_call_python(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    return _call(builder, values[0], ir.IntType(64), cgutils.unpack_tuple(builder, values[1]))


type_callable(combine)(
    lambda context: lambda weights, X, out, terms, columns: None if hasattr(X.dtype, "lanes") else types.void
)


@lower_builtin(combine, types.Array, types.Array, types.Array, types.Integer, types.Integer)
def _lower_combine(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    arrays = [context.make_array(signature.args[k])(context, builder, values[k]) for k in range(3)]
    write_product(builder, 2 if signature.args[1].dtype == _PAIR else 1, *arrays, *values[3:])
    return context.get_dummy_value()
