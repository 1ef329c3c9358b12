"""The ways into compiled code: from Python, and from a deferred call."""

from __future__ import annotations

import gc
import pickle
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock

from flowlab.base.errors import InputError
from flowlab.codegen.compiled import Kind
from flowlab.codegen.frontend.calls import declare_marked, declared_result
from flowlab.codegen.frontend.pipeline import Instructions, specialised
from flowlab.codegen.frontend.python_api import OBJECT, array_at, call_api, ensure_exception, text
from flowlab.codegen.frontend.references import Reference, stored

# Each scalar's type, its letter in the formats of Python's C interface, and what that letter stands for.
_SCALARS = {bool: types.boolean, int: types.int64, float: types.float64}
_LETTERS = {types.boolean: "p", types.int64: "L", types.float64: "d"}
_C_TYPES = {"p": ir.IntType(32), "L": ir.IntType(64), "d": ir.DoubleType(), "O": OBJECT}


@contextmanager
def _compiling() -> Iterator[None]:
    """A context in which numba's compiler may be used."""
    if vars(numba.config)["DISABLE_JIT"]:
        raise InputError("NUMBA_DISABLE_JIT is set; expected it unset, since the solver has to be compiled")
    with global_compiler_lock:
        was_collecting = gc.isenabled()
        # numba makes millions of objects that stay alive, and the collector would visit them again and again.
        gc.disable()
        try:
            declare_marked()
            yield
        finally:
            if was_collecting:
                gc.enable()


def python_module(function: Callable[..., object], kinds: tuple[Kind, ...], name: str) -> llvm.ModuleRef:
    """A module whose C function `name` takes a Python tuple of arguments and returns `function`'s result.

    The function runs without the GIL. If it raises, `name` returns NULL with an exception set.
    """
    with _compiling():
        callee = specialised(function, tuple(map(_type_of, kinds)))
        library = Instructions(name)
        module = library.create_ir_module(name)
        entry = ir.Function(module, ir.FunctionType(OBJECT, [OBJECT]), name)
        _write_entry(callee, ir.IRBuilder(entry.append_basic_block()))
        library.add_ir_module(module)
        library.add_linking_library(callee.library)
        return library.optimised(name, name)


def deferred_module(request: str, name: str) -> llvm.ModuleRef:
    """A module with the function that a deferred call has asked for, under `name`."""
    with _compiling():
        function, arguments = pickle.loads(bytes.fromhex(request))
        # Unpickling has imported the function's module, if nothing else had.
        declare_marked()
        callee = specialised(function, arguments)
        assert types.unliteral(callee.signature.return_type) == declared_result(function)
        return callee.library.optimised(callee.fndesc.llvm_func_name, name)


def _type_of(kind: Kind) -> types.Type:
    """numba's type for an argument of this kind."""
    if isinstance(kind, type):
        return _SCALARS[kind]
    if isinstance(kind[0], type):
        members = types.BaseTuple.from_types([*map(_type_of, kind[1:])], kind[0])
        return members if kind[0] is tuple else Reference(members)
    dtype, axes, is_contiguous = kind
    item = numba.from_dtype(dtype)
    return types.Array(item, axes, "C" if is_contiguous else "A") if axes else item


def _format(kind: types.Type) -> str:
    """The format of a value of this type, for `PyArg_ParseTuple` and `Py_BuildValue`."""
    if isinstance(kind, Reference):
        return _format(kind.target)
    if isinstance(kind, types.BaseTuple):
        return f"({''.join(map(_format, kind))})"
    return _LETTERS.get(kind, "O")


def _write_entry(callee: CompileResult, builder: ir.IRBuilder) -> None:
    """Write the C function that unpacks a tuple, calls `callee` and returns a new reference to its result.

    The arrays are borrowed: the caller's tuple keeps them alive.
    """
    context, signature = callee.target_context, callee.signature
    letters = "".join(map(_format, signature.args))
    slots = [cgutils.alloca_once(builder, _C_TYPES[letter]) for letter in letters if letter in _C_TYPES]
    is_read = call_api(builder, "PyArg_ParseTuple", builder.function.args[0], text(builder, letters), *slots)
    with builder.if_then(cgutils.is_null(builder, is_read)):
        builder.ret(OBJECT(None))
    leaves = map(builder.load, slots)
    values = [_assembled(context, builder, kind, leaves) for kind in signature.args]

    thread = call_api(builder, "PyEval_SaveThread")
    function = context.declare_function(builder.module, callee.fndesc)
    # Inlined, its invariant loads could move above the stores that fill the tuples.
    status, result = context.call_conv.call_function(
        builder, function, signature.return_type, signature.args, values, attrs=("noinline",)
    )
    call_api(builder, "PyEval_RestoreThread", thread)
    with builder.if_then(status.is_error):
        # An error that numba raises sets no exception, and ctypes crashes on a NULL that comes without one.
        ensure_exception(builder, f"compiled code raised an error in {callee.fndesc.qualname}")
        builder.ret(OBJECT(None))

    kind = types.unliteral(signature.return_type)
    results = cgutils.unpack_tuple(builder, result) if isinstance(kind, types.BaseTuple) else [result]
    letters = "" if kind == types.void else _format(kind)
    assert re.fullmatch(r"[Ld]?|\([Ld]*\)", letters), "a compiled function returns integers and floats"
    builder.ret(call_api(builder, "Py_BuildValue", text(builder, letters), *results))


def _assembled(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, leaves: Iterator[ir.Value]
) -> ir.Value:
    """An argument, from as many of the parsed `leaves` as it needs."""
    if isinstance(kind, Reference):
        return stored(context, builder, kind, [_assembled(context, builder, x, leaves) for x in kind.target])
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_assembled(context, builder, x, leaves) for x in kind])
    if isinstance(kind, types.Array | types.Record):
        return array_at(context, builder, kind, next(leaves))
    return cgutils.is_true(builder, next(leaves)) if kind == types.boolean else next(leaves)
