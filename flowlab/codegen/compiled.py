"""Calling a Python function as machine code, which is compiled on first use and cached on disk."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import llvmlite.binding as llvm
import numpy as np

from flowlab.codegen import cache, jit, machine, wide_routines
from flowlab.numbers.formats import Arithmetic

Result = TypeVar("Result")

# What decides the code for an argument: the type of a scalar; an array's dtype, its number of axes and
# whether it is contiguous; or a tuple's class and the kind of each member.
Kind: TypeAlias = type | tuple[Any, ...]

# The symbol by which compiled code finds `_compile_deferred`.
COMPILE_DEFERRED = "flowlab_compile_deferred"

_SCALARS = {bool: bool, np.bool_: bool, int: int, np.int64: int, float: float, np.float64: float}
_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)


class Compiled(Generic[Result]):
    """A function on arrays of one arithmetic, and on scalars, `record`s and tuples of these."""

    def __init__(self, function: Callable[..., Result], arithmetic: Arithmetic) -> None:
        self.function, self.arithmetic = function, arithmetic
        self._entries: dict[tuple[Kind, ...], Callable[[tuple[object, ...]], Result]] = {}

    def __call__(self, *arguments: object) -> Result:
        return self.entry_for(arguments)(arguments)

    def entry_for(self, arguments: tuple[object, ...]) -> Callable[[tuple[object, ...]], Result]:
        """The function on one tuple of arguments. Nothing checks that they are of the same kinds as these."""
        if not self.arithmetic.is_compiled:
            return lambda given: self.function(*given)
        kinds = tuple(map(_kind_of, arguments))
        return self._entries.get(kinds) or self._entries.setdefault(kinds, self._loaded(kinds))

    def _loaded(self, kinds: tuple[Kind, ...]) -> Callable[[tuple[object, ...]], Result]:
        def write(name: str) -> llvm.ModuleRef:
            from flowlab.codegen import frontend

            return frontend.python_module(self.function, kinds, name)

        if self.arithmetic.is_wide:
            wide_routines.link()
        numbers = "many digits" if self.arithmetic.is_wide else self.arithmetic
        classes = (kind[0] for kind in kinds if isinstance(kind, tuple) and hasattr(kind[0], "_fields"))
        identity = identity_of(self.function, kinds, classes)
        return _ENTRY(machine.address_of(write, identity, subject=f"the solver for {numbers}"))


@functools.cache
def compiled(function: Callable[..., Result], arithmetic: Arithmetic) -> Compiled[Result]:
    """`function` for arrays of `arithmetic`. If that is too wide to compile, it runs in Python."""
    return Compiled(function, arithmetic)


def _kind_of(value: Any) -> Kind:
    if type(value) is np.ndarray:
        return value.dtype, value.ndim, value.flags.c_contiguous
    return _SCALARS.get(type(value)) or (type(value), *map(_kind_of, value))


def identity_of(function: Callable[..., object], arguments: object, classes: Iterable[type]) -> str:
    """A name for the code of `function` on these arguments, among which are named tuples of these classes.

    It changes with any source that the code may use.
    """
    sources = set().union(*(_sources_of(x.__module__) for x in (function, *classes)))
    return cache.key(sources, function.__qualname__, arguments, _versions())


@functools.cache
def _versions() -> tuple[str, int]:
    return importlib.metadata.version("numba"), object.__basicsize__


@functools.cache
def _sources_of(module: str) -> set[Path]:
    """The files of a module, of the marked code that it imports, and of the layouts beside them."""
    marked, waiting, found = {function.__module__ for function in jit.MARKED}, [module], set()
    while waiting:
        names = vars(sys.modules[waiting.pop()])
        if (path := Path(names["__file__"])) not in found:
            found |= {path, *path.parent.glob("layout.py")}
            origins = (getattr(x, "__module__", getattr(x, "__name__", None)) for x in names.values())
            waiting += [origin for origin in origins if origin in marked]
    return found


def _compile_deferred(identity: str, order: str) -> int:
    """The address of a `deferred` function. Compiled code calls this when it first reaches one."""

    def write(name: str) -> llvm.ModuleRef:
        from flowlab.codegen import frontend

        return frontend.deferred_module(order, name)

    return machine.address_of(write, identity, subject="a part of the solver")


llvm.add_symbol(COMPILE_DEFERRED, id(_compile_deferred))
