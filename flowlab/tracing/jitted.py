"""`jit`: a user's function that keeps its traces from one call to the next."""

from __future__ import annotations

import functools
import pkgutil
import weakref
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType
from typing import Any

from flowlab.base.errors import InputError


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """f, traced once and not again for each run. It gives the same results, and can still be called.

    The numbers in `args` are parameters of the trace, so they may change from run to run. If a global or a
    closure that f reads has changed, f is traced again.
    """
    if not callable(f):
        raise InputError(f"f is {f!r}; expected a function")
    return Jitted(f)


class Jitted:
    """It has the name and the attributes of its function, such as an event's `terminal`."""

    __slots__ = ("__dict__", "__weakref__", "_of_instances", "_traces")
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.__wrapped__ = plain(function)
        vars(self).setdefault("__name__", type(function).__name__)
        self._traces: dict[Hashable, Any] = {}
        self._of_instances: dict[int, dict[Hashable, Any]] = {}

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.__wrapped__(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: Any, owner: type | None = None) -> Jitted:
        """As a method, it has separate traces for each instance."""
        if instance is None or not isinstance(self.__wrapped__, FunctionType):
            return self
        bound, key = Jitted(MethodType(self.__wrapped__, instance)), id(instance)
        vars(bound).update(vars(self), __wrapped__=bound.__wrapped__)
        if key not in self._of_instances:
            try:
                weakref.finalize(instance, self._of_instances.pop, key, None)
            except TypeError:  # Nothing tells when another object takes over its id.
                return bound
        bound._traces = self._of_instances.setdefault(key, {})
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.__wrapped__
        if isinstance(function, FunctionType) and _named(function) is self:
            # pickle finds a function by its name, which the decorator has taken.
            function.__qualname__ += ".__wrapped__"
        return Jitted, (function,), {name: x for name, x in vars(self).items() if name != "__wrapped__"}

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function without `jit`."""
    return function.__wrapped__ if isinstance(function, Jitted) else function


def traces_of(function: Any) -> dict[Hashable, Any] | None:
    """Where the traces of a function are kept, if they are."""
    return function._traces if isinstance(function, Jitted) else None


def _named(function: FunctionType) -> Any:
    try:
        return pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__}")
    except (ValueError, AttributeError, ImportError):
        return None
