"""Calling a Python function as machine code, which is compiled on first use and cached on disk."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

import llvmlite.binding as llvm
import numpy as np

from flowlab.base import interrupts
from flowlab.codegen import cache, jit, machine, wide_routines
from flowlab.numbers.formats import Arithmetic

Result = TypeVar("Result")

# What decides the code for an argument: the type of a scalar; an array's dtype, its number of axes and
# whether it is contiguous; or a tuple's class and the kind of each member.
Kind: TypeAlias = type | tuple[Any, ...]

# The symbols by which compiled code finds `_compile_deferred` and `RuntimeError`. Python's symbol for the
# second will not do, since numba gives it another meaning in each process that compiles.
COMPILE_DEFERRED, RUNTIME_ERROR = "flowlab_compile_deferred", "flowlab_runtime_error"

_SCALARS = {bool: bool, np.bool_: bool, int: int, np.int64: int, float: float, np.float64: float}
_ENTRY = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)


class Compiled(Generic[Result]):
    """A function that is compiled for each combination of kinds of argument that it is called with.

    Its arguments are arrays of one arithmetic, scalars, `record`s, and tuples of these.
    """

    def __init__(self, function: Callable[..., Result], arithmetic: Arithmetic) -> None:
        self.function, self.arithmetic = function, arithmetic
        self._entries: dict[tuple[Kind, ...], Callable[[tuple[object, ...]], Result]] = {}

    def __call__(self, *arguments: object) -> Result:
        return self.entry_for(arguments)(arguments)

    def entry_for(self, arguments: tuple[object, ...]) -> Callable[[tuple[object, ...]], Result]:
        """The machine code for arguments of these kinds, as a function of one tuple of them.

        It does not check that a later tuple has the same kinds.
        """
        if not self.arithmetic.is_compiled:
            return lambda given: self.function(*given)
        kinds = tuple(map(_kind_of, arguments))
        return self._entries.get(kinds) or self._entries.setdefault(kinds, self._loaded(kinds))

    def _loaded(self, kinds: tuple[Kind, ...]) -> Callable[[tuple[object, ...]], Result]:
        def write(name: str) -> llvm.ModuleRef:
            with interrupts.postponed():
                from flowlab.codegen import frontend

            return frontend.python_module(self.function, kinds, name)

        if self.arithmetic.is_wide:
            wide_routines.link()
        numbers = "many digits" if self.arithmetic.is_wide else self.arithmetic
        identity = identity_of(self.function, kinds, _named_tuples(kinds))
        return _ENTRY(machine.address_of(write, identity, subject=f"the solver for {numbers}"))


@functools.cache
def compiled(function: Callable[..., Result], arithmetic: Arithmetic) -> Compiled[Result]:
    """`function` for arrays of `arithmetic`. If that is too wide to compile, it runs in Python."""
    return Compiled(function, arithmetic)


def _kind_of(value: Any) -> Kind:
    if type(value) is np.ndarray:
        return value.dtype, value.ndim, value.flags.c_contiguous
    return _SCALARS.get(type(value)) or (type(value), *map(_kind_of, value))


def _named_tuples(kinds: Iterable[Kind]) -> Iterator[type]:
    """The classes of the named tuples among these kinds, at any depth."""
    for kind in kinds:
        if isinstance(kind, tuple) and isinstance(kind[0], type):
            if kind[0] is not tuple:
                yield kind[0]
            yield from _named_tuples(kind[1:])


def identity_of(function: Callable[..., object], arguments: object, classes: Iterable[type]) -> str:
    """A name for the code of `function` on these arguments, among which are named tuples of these classes.

    It changes with any source that the code may use.
    """
    sources = set().union(*(_sources_of(x.__module__) for x in (function, *classes)))
    return cache.key(sources, function.__qualname__, arguments, _environment())


@functools.cache
def _environment() -> tuple[str, int, str | None]:
    """What the code depends on besides its sources: numba, the header of an array, and checks of indices."""
    return importlib.metadata.version("numba"), object.__basicsize__, os.environ.get("NUMBA_BOUNDSCHECK")


@functools.cache
def _sources_of(module: str) -> set[Path]:
    """The files of a module, of the marked code that it imports, and any `layout.py` beside them.

    A constant does not show where it was imported from. So compiled code may read only those that these files
    or `codegen` define, which a test checks.
    """
    marked = {function.__module__ for function in jit.MARKED}
    waiting, found = [module], set()
    while waiting:
        names = vars(sys.modules[waiting.pop()])
        if (path := Path(names["__file__"])) not in found:
            found |= {path, *path.parent.glob("layout.py")}
            origins = (getattr(x, "__module__", getattr(x, "__name__", None)) for x in names.values())
            waiting += [origin for origin in origins if origin in marked]
    return found


def _compile_deferred(identity: str, request: str) -> int:
    """The address of a `deferred` function. Compiled code calls this when it first reaches one."""

    def write(name: str) -> llvm.ModuleRef:
        with interrupts.postponed():
            from flowlab.codegen import frontend

        return frontend.deferred_module(request, name)

    return machine.address_of(write, identity, subject="a part of the solver")


# In CPython, the `id` of an object is its address.
llvm.add_symbol(COMPILE_DEFERRED, id(_compile_deferred))
llvm.add_symbol(RUNTIME_ERROR, id(RuntimeError))
