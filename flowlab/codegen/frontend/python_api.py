"""Calls of Python's stable C interface, and NumPy's arrays as its C interface lays them out."""

from __future__ import annotations

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.np.arrayobj import populate_array

from flowlab.codegen.compiled import RUNTIME_ERROR

OBJECT = ir.IntType(8).as_pointer()
_INT, _SIZE, _VOID = ir.IntType(32), ir.IntType(64), ir.VoidType()

_PROTOTYPES = {
    "PyArg_ParseTuple": ir.FunctionType(_INT, [OBJECT, OBJECT], var_arg=True),
    "Py_BuildValue": ir.FunctionType(OBJECT, [OBJECT], var_arg=True),
    "PyObject_CallFunction": ir.FunctionType(OBJECT, [OBJECT, OBJECT], var_arg=True),
    "PyLong_AsVoidPtr": ir.FunctionType(OBJECT, [OBJECT]),
    "PyErr_Occurred": ir.FunctionType(OBJECT, []),
    "PyErr_SetString": ir.FunctionType(_VOID, [OBJECT, OBJECT]),
    "Py_DecRef": ir.FunctionType(_VOID, [OBJECT]),
    "PyEval_SaveThread": ir.FunctionType(OBJECT, []),
    "PyEval_RestoreThread": ir.FunctionType(_VOID, [OBJECT]),
    "PyGILState_Ensure": ir.FunctionType(_INT, []),
    "PyGILState_Release": ir.FunctionType(_VOID, [_INT]),
}

# PyArrayObject begins with the header of every object, the data, the number of axes, shape and strides.
_ARRAY = ir.LiteralStructType(
    [ir.ArrayType(ir.IntType(8), object.__basicsize__), OBJECT, _INT, _SIZE.as_pointer(), _SIZE.as_pointer()]
)


def call_api(builder: ir.IRBuilder, name: str, *arguments: ir.Value) -> ir.Value:
    """Write a call of Python's C function `name`."""
    return builder.call(cgutils.get_or_insert_function(builder.module, _PROTOTYPES[name], name), arguments)


def text(builder: ir.IRBuilder, string: str) -> ir.Value:
    """The address of a constant C string."""
    name, characters = builder.module.get_unique_name("text"), cgutils.make_bytearray(string.encode() + b"\0")
    return cgutils.global_constant(builder.module, name, characters).bitcast(OBJECT)


def ensure_exception(builder: ir.IRBuilder, message: str) -> None:
    """Write code that sets a `RuntimeError`, unless an exception is set already."""
    with builder.if_then(cgutils.is_null(builder, call_api(builder, "PyErr_Occurred"))):
        kind = ir.GlobalVariable(builder.module, OBJECT.pointee, RUNTIME_ERROR)
        call_api(builder, "PyErr_SetString", kind, text(builder, message))


def array_at(context: BaseContext, builder: ir.IRBuilder, kind: types.Array, address: ir.Value) -> ir.Value:
    """The NumPy array at `address`, as compiled code holds it. With no axes, it stands for its one record."""
    fields = builder.bitcast(address, _ARRAY.as_pointer())
    data, shape, strides = (builder.load(cgutils.gep_inbounds(builder, fields, 0, k)) for k in (1, 3, 4))
    if isinstance(kind, types.Record):
        return builder.bitcast(data, context.get_value_type(kind))
    shape, strides = (
        [builder.load(builder.gep(x, [_SIZE(k)])) for k in range(kind.ndim)] for x in (shape, strides)
    )
    array, item = context.make_array(kind)(context, builder), context.get_data_type(kind.dtype)
    populate_array(
        array, builder.bitcast(data, item.as_pointer()), shape, strides, context.get_abi_sizeof(item), None
    )
    return array._getvalue()
