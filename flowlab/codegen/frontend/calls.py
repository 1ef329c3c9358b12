"""Calls from compiled code to the functions and methods that `jit.py` has marked."""

from __future__ import annotations

import functools
import pickle
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, Signature, infer_global
from numba.extending import infer_getattr, lower_builtin

from flowlab.codegen import jit
from flowlab.codegen.compiled import COMPILE_DEFERRED, identity_of
from flowlab.codegen.frontend.pipeline import specialised, write_call
from flowlab.codegen.frontend.python_api import OBJECT, call_api, text
from flowlab.codegen.frontend.references import Reference

Function = Callable[..., object]

_RESULTS = {
    type(None): types.void,
    bool: types.boolean,
    int: types.int64,
    float: types.float64,
    complex: types.complex128,
}


def declare_marked() -> None:
    """Let compiled code call each function that has been marked so far."""
    for function in [*jit.MARKED]:
        _declare(function)


@functools.cache
def _declare(function: Function) -> None:
    infer_global(function, types.Function(_template(function)))


def declared_result(function: Function) -> types.Type:
    """The type that `function` returns by its annotation: nothing, a scalar or a tuple of scalars."""
    result = typing.get_type_hints(function)["return"]
    members = typing.get_args(result)
    return types.BaseTuple.from_types([_RESULTS[x] for x in members]) if members else _RESULTS[result]


@functools.cache
def _template(function: Function, is_method: bool = False) -> type[AbstractTemplate]:
    """numba's template for the types of a call of `function`. Its lowering is registered with it."""
    is_deferred = jit.MARKED.get(function) is jit.Linkage.DEFERRED

    class Template(AbstractTemplate):
        key = function, is_method

        def generic(self, given: Sequence[types.Type], keywords: object) -> Signature:
            arguments = tuple(map(types.unliteral, [self.this, *given] if is_method else given))
            if is_deferred:
                result = declared_result(function)
            else:
                result = specialised(function, arguments).signature.return_type
            if is_method:
                return Signature(result, arguments[1:], arguments[0])
            return Signature(result, arguments, None)

    @lower_builtin(Template.key, types.VarArg(types.Any))
    def lower(
        context: BaseContext, builder: ir.IRBuilder, call: Signature, values: list[ir.Value]
    ) -> ir.Value:
        write = _write_deferred_call if is_deferred else write_call
        return write(context, builder, function, call.args, values)

    return Template


@infer_getattr
class _Methods(AttributeTemplate):
    """The types of the fields and the marked methods of a named tuple."""

    key = types.BaseNamedTuple

    def generic_resolve(self, kind: types.Type, name: str) -> types.Type | None:
        target = kind.target if isinstance(kind, Reference) else kind
        if name in target.fields:
            return target[target.fields.index(name)]
        method = getattr(target.instance_class, name, None)
        return types.BoundFunction(_template(method, True), kind) if method in jit.MARKED else None


@infer_getattr
class _MethodsByAddress(_Methods):
    key = Reference


def _write_deferred_call(
    context: BaseContext,
    builder: ir.IRBuilder,
    function: Function,
    arguments: Sequence[types.Type],
    values: Sequence[ir.Value],
) -> ir.Value:
    """Write a call through an address that Python supplies when the call is first reached."""
    module, convention, result = builder.module, context.call_conv, declared_result(function)
    slot = ir.GlobalVariable(module, OBJECT, module.get_unique_name("deferred"))
    slot.linkage, slot.initializer = "internal", OBJECT(None)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load(slot))):
        identity = identity_of(function, [*map(str, arguments)], _named_tuples(arguments))
        # The process that reaches the call may not be the one that compiled it.
        request = pickle.dumps((function, tuple(arguments))).hex()
        compile_deferred = module.globals.get(COMPILE_DEFERRED) or ir.GlobalVariable(
            module, OBJECT.pointee, COMPILE_DEFERRED
        )
        state = call_api(builder, "PyGILState_Ensure")
        strings = (text(builder, x) for x in ("ss", identity, request))
        number = call_api(builder, "PyObject_CallFunction", compile_deferred, *strings)
        with builder.if_then(cgutils.is_not_null(builder, number)):
            builder.store(call_api(builder, "PyLong_AsVoidPtr", number), slot)
            call_api(builder, "Py_DecRef", number)
        call_api(builder, "PyGILState_Release", state)
        # The exception, such as Ctrl-C, stays set, and is raised once the outermost function has returned.
        with builder.if_then(cgutils.is_null(builder, number)):
            convention.return_exc(builder)
    callee = builder.bitcast(builder.load(slot), convention.get_function_type(result, arguments).as_pointer())
    status, value = convention.call_function(builder, _as_function(callee), result, arguments, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return value


def _named_tuples(kinds: Iterable[types.Type]) -> Iterator[type]:
    """The classes of the named tuples among these types, at any depth."""
    for kind in kinds:
        members = kind.target if isinstance(kind, Reference) else kind
        if isinstance(members, types.BaseNamedTuple):
            yield members.instance_class
        if isinstance(members, types.BaseTuple):
            yield from _named_tuples(members)


def _as_function(address: ir.Value) -> ir.Value:
    """Give an address the `args` of a function, from whose first numba reads the type of the result."""
    address.args = [kind(None) for kind in address.type.pointee.args]
    return address
