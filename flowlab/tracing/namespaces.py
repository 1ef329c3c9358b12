"""A copy of a user's function that finds substitutes under the names which it looks up.

Neither the function nor any module is changed. The copy reads the original's variables as they are at the
time, and what it writes reaches them.
"""

from __future__ import annotations

import builtins
import dis
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from flowlab.tracing.jitted import Jitted, plain

# The packages whose functions have substitutes.
_SUBSTITUTED = frozenset({"math", "mpmath", "numpy", "scipy"})
_LIBRARIES = _SUBSTITUTED | {"flowlab", "flowlab_charts", "gmpy2", "numba"}

# Python looks up special methods on the type, so a `_Proxy` cannot pass them on, and an object that defines
# one of these gets no proxy. They are read from the built-in types, less those that only serve copying and
# generics. So a method that a new Python adds to users' classes, such as `__annotate_func__`, does no harm.
_NOT_PASSED_ON = frozenset(
    {*dir(float), *dir(list), *dir(np.ndarray), "__next__", "__enter__", "__getattr__"}
    - {*dir(object), "__class_getitem__", "__copy__", "__deepcopy__", "__setstate__", "__getnewargs__"}
)

# A longer tuple is data, and holds no functions or matrices.
_LONGEST_TUPLE = 32


class Namespace:
    """A map from each value that a user's function looks up to what its copy sees instead.

    The user's functions are copied, and modules and the user's objects get a proxy. `substitute` maps all
    other values, such as a library's functions.
    """

    def __init__(self, substitute: Callable[[object], object]) -> None:
        self._substitute = substitute
        # (original, copy) by the original's id. The original is kept alive, so that no other takes its id.
        self._copies: dict[int, tuple[object, object]] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        kind: type = type(value)
        if kind is FunctionType and is_users(value):
            return self._function(value)
        if kind is MethodType and is_users(value.__func__):
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is tuple and len(value) <= _LONGEST_TUPLE:
            return tuple(map(self, value))
        if kind is functools.partial:
            keywords = {name: self(x) for name, x in value.keywords.items()}
            return functools.partial(self(value.func), *map(self, value.args), **keywords)
        if kind is Jitted:
            copy = functools.partial(self(plain(value)))
            copy.__dict__ = vars(value)
            return copy
        if isinstance(value, ModuleType):
            is_seen_through = package_of(value.__name__) in _SUBSTITUTED or not is_library(value.__name__)
        else:
            is_seen_through = _is_plain(kind) or kind.__name__ == "MPContext"
        if is_seen_through:
            return self._copies.setdefault(id(value), (value, _Proxy(value, self)))[1]
        return self._substitute(value)

    def _function(self, function: FunctionType) -> FunctionType:
        """A copy of a user's function, whose globals, closure and defaults go through this namespace."""
        code = function.__code__
        writes_globals, written, imports = _effects(code)
        if writes_globals:
            # Python would store them in the copy's dictionary.
            return function
        scope = _Globals(function, self)
        if imports:
            scope["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # A function that encloses itself calls the original.
        self._copies[id(function)] = function, function
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(cell if name in written else self._cell(cell) for name, cell in cells)
        copy = FunctionType(code, scope, function.__name__, None, closure)
        copy.__dict__ = function.__dict__
        self._copies[id(function)] = function, copy
        copy.__defaults__ = function.__defaults__ and tuple(map(self, function.__defaults__))
        copy.__kwdefaults__ = {name: self(x) for name, x in (function.__kwdefaults__ or {}).items()}
        return copy

    def _cell(self, cell: CellType) -> CellType:
        """A closure's cell for the copy.

        It is shared if it needs no substitute, since others may write to it.
        """
        try:
            contents = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            return cell
        seen = self(contents)
        return cell if seen is contents else CellType(seen)

    def _import(self, *arguments: Any) -> object:
        return self(builtins.__import__(*arguments))


class _Globals(dict[str, object]):
    """The globals of a copy. Each name is looked up in the original's when it is read, and substituted."""

    def __init__(self, function: FunctionType, namespace: Namespace) -> None:
        self._original, self._namespace = function.__globals__, namespace
        self["__builtins__"] = vars(builtins)
        for name in ("__name__", "__package__"):
            self[name] = self._original.get(name)

    def __missing__(self, name: str) -> object:
        return self._namespace(self._original[name] if name in self._original else vars(builtins)[name])


class _Proxy:
    """A module or a user's object, whose attributes are substituted in turn."""

    __slots__ = ("__namespace", "__target")

    def __init__(self, target: object, namespace: Namespace) -> None:
        object.__setattr__(self, "_Proxy__target", target)
        object.__setattr__(self, "_Proxy__namespace", namespace)

    def __getattribute__(self, name: str) -> Any:
        slot = object.__getattribute__
        if name.startswith("_Proxy__"):
            return slot(self, name)
        return slot(self, "_Proxy__namespace")(getattr(slot(self, "_Proxy__target"), name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__target, name, value.__target if type(value) is _Proxy else value)

    def __call__(self, *arguments: object, **options: object) -> object:
        return self.__namespace(self.__target.__call__)(*arguments, **options)

    def __eq__(self, other: object) -> bool:
        return self.__target == (other.__target if type(other) is _Proxy else other)

    def __hash__(self) -> int:
        return hash(self.__target)


def package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


@functools.lru_cache(maxsize=512)
def is_library(module: str | None) -> bool:
    """Whether a module belongs to the standard library, to flowlab, or to a numerical package that it uses.

    A user's module may have the name of a standard one, so for those the path decides.
    """
    if (package := package_of(module)) not in sys.stdlib_module_names:
        return package in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return path is None or Path(path).resolve().is_relative_to(Path(sys.base_prefix).resolve())


def is_users(value: object) -> bool:
    """Whether this is a user's function, or the wrapper that flowlab or `solve_ivp` has put around one."""
    if type(value) is not FunctionType:
        return False
    module = value.__globals__.get("__name__") or ""
    is_wrapper = "<locals>" in value.__qualname__ and module.startswith(("flowlab.", "scipy.integrate."))
    return is_wrapper or not is_library(module)


@functools.lru_cache(maxsize=512)
def _is_plain(kind: type) -> bool:
    """Whether this is a user's class whose objects are used only by their attributes."""
    bases = [base for base in kind.__mro__[:-1] if base.__name__ != "ABC"]
    methods = (name for base in bases for name, x in vars(base).items() if callable(x) and name[:2] == "__")
    is_of_user = bool(bases) and not any(is_library(base.__module__) for base in bases)
    return kind is SimpleNamespace or (is_of_user and _NOT_PASSED_ON.isdisjoint(methods))


@functools.lru_cache(maxsize=512)
def _effects(code: CodeType) -> tuple[bool, frozenset[str], bool]:
    """Whether the code writes to globals, which enclosed variables it writes to, and whether it imports."""
    inner = [_effects(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = list(dis.get_instructions(code))
    names = {step.opname for step in steps}
    written = frozenset(step.argval for step in steps if step.opname in ("STORE_DEREF", "DELETE_DEREF"))
    return (
        bool(names & {"STORE_GLOBAL", "DELETE_GLOBAL"}) or any(effects[0] for effects in inner),
        written.union(*(effects[1] for effects in inner)),
        "IMPORT_NAME" in names or any(effects[2] for effects in inner),
    )
