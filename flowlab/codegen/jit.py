"""What lets one Python source be compiled for float64, double-double and wide numbers, and run in mpfr.

Each function here has a plain Python meaning, and a meaning that numba gives it in compiled code.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import types as python_types
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import gmpy2
import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, overload, overload_method, type_callable

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.codegen import cache, wide_routines
from flowlab.codegen.numba_cache import enable_caching
from flowlab.codegen.numba_callees import CalleeCompiler
from flowlab.codegen.number_types import PAIR, WIDE, define
from flowlab.codegen.packs import write_product
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.radix import MOST_STORED_BITS

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# A number of the arithmetic at hand, or one for each SIMD lane, and the result of comparing two.
Real: TypeAlias = Any
Mask: TypeAlias = Any
# A function: its address for compiled code, and otherwise itself. A kernel goes with its parameters.
Address: TypeAlias = Any
Handle: TypeAlias = tuple[Address, np.ndarray]

# Nothing compiled allocates, so reference counts are turned off. Division by zero gives inf or NaN.
_OUTERMOST: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
OPTIONS = _OUTERMOST | {"pipeline_class": CalleeCompiler}
_LOWERING = {
    Path(__file__).with_name(f"{name}.py")
    for name in "jit lanes number_types packed packs reals vectors wide_routines".split()  # noqa: SIM905
}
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
    if vars(numba.config)["DISABLE_JIT"]:
        raise InputError(
            "NUMBA_DISABLE_JIT is set; expected it unset, since the solver has parts that only compile"
        )
    if arithmetic.is_wide and arithmetic != (widest := Arithmetic(MOST_STORED_BITS)):
        return compiled(function, widest)
    if arithmetic.is_wide:
        wide_routines.link()
    # numba files its cache under the function's name, so the name carries all that it depends on.
    twin = python_types.FunctionType(function.__code__, function.__globals__)
    sources = _sources(function.__module__, set()) | _LOWERING
    twin.__qualname__ = f"{function.__name__}_{cache.key(sources, arithmetic.bits)}"
    dispatcher = numba.njit(nogil=True, **_OUTERMOST)(twin)
    enable_caching(dispatcher)

    def call(*arguments: Any) -> Any:
        if dispatcher.overloads:
            return dispatcher(*arguments)
        kind = "many digits" if arithmetic.is_wide else arithmetic
        with progress.task(f"compiling for {kind} (the first time only)"):
            return dispatcher(*arguments)

    return call


def numbers(array: np.ndarray) -> np.ndarray:
    """The array itself, except that compiled code sees complex128 as double-double, and records as wide."""
    return array


def nearest_float(x: Real) -> Real:
    return float(x)


def log2(x: Real) -> float:
    """log₂|x| of a wide number, which may lie beyond the range of floats."""
    return float(gmpy2.log2(abs(x)))


def rounded_like(x: Real, other: Real) -> Real:
    """A wide number with the digits of another."""
    return x


def dot(a: np.ndarray, b: np.ndarray) -> Real:
    """Of two vectors of wide numbers."""
    return a @ b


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


def _viewed(array: Any) -> Any:
    if isinstance(array.dtype, types.Record):
        return array.copy(dtype=WIDE)
    return array.copy(dtype=PAIR) if array.dtype == types.complex128 else array


type_callable(numbers)(lambda context: _viewed)


@lower_builtin(numbers, types.Array)
def _lower_numbers(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    """Only the type of the pointer to the data changes."""
    kind = context.get_value_type(signature.return_type)
    members = zip(cgutils.unpack_tuple(builder, values[0]), kind.elements, strict=True)
    return cgutils.make_anonymous_struct(builder, [builder.bitcast(x, to) for x, to in members], kind)


overload(where, strict=False)(lambda mask, then, otherwise: where if mask == types.boolean else None)
overload(count, strict=False)(lambda mask: count if mask == types.boolean else None)
type_callable(nearest_float)(lambda context: lambda x: types.float64 if x in (PAIR, WIDE) else x)


@lower_builtin(nearest_float, types.Any)
def _lower_nearest(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    if signature.args[0] == WIDE:
        return wide_routines.call("high", builder, *values)
    return builder.extract_value(values[0], 0) if signature.args[0] == PAIR else values[0]


define(log2, types.float64(WIDE), functools.partial(wide_routines.call, "log2"))
define(rounded_like, WIDE(WIDE, WIDE), wide_routines.rounded_like)
type_callable(dot)(lambda context: lambda a, b: WIDE if a.dtype == b.dtype == WIDE else None)


@lower_builtin(dot, types.Array, types.Array)
def _lower_dot(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
    a, b = (context.make_array(signature.args[k])(context, builder, values[k]) for k in range(2))
    rows = [x for row in (a, b) for x in (row.data, builder.extract_value(row.strides, 0))]
    return wide_routines.call("dot", builder, *rows, builder.extract_value(a.shape, 0))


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


def _combine_by_dots(weights: np.ndarray, X: np.ndarray, out: np.ndarray, terms: int, columns: int) -> None:
    for j in range(columns):
        for i in range(len(X)):
            out[i, j] = dot(X[i, :terms], weights[:terms, j])


overload(combine, jit_options=OPTIONS, strict=False)(
    lambda weights, X, out, terms, columns: _combine_by_dots if X.dtype == WIDE else None
)
type_callable(combine)(
    lambda context: lambda w, X, out, terms, columns: types.void if X.dtype in (types.float64, PAIR) else None
)


@lower_builtin(combine, types.Array, types.Array, types.Array, types.Integer, types.Integer)
def _lower_combine(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> Any:
    arrays = [context.make_array(signature.args[k])(context, builder, values[k]) for k in range(3)]
    write_product(builder, 2 if signature.args[1].dtype == PAIR else 1, *arrays, *values[3:])
    return context.get_dummy_value()
