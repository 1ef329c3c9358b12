"""`jit`: a user's function that keeps its traces from one call to the next."""

from __future__ import annotations

import functools
import pkgutil
import weakref
from collections.abc import Hashable
from types import FunctionType, MethodType
from typing import Any

from flowlab.base.errors import InputError
from flowlab.tracing.arrays import Function

# What `codegen` keeps of a function's traces, under keys that it chooses.
Traces = dict[Hashable, Any]


def jit(f: Function) -> Function:
    """Wrap a function so that it is traced once, and not again for each run.

    This saves time where there are many short runs, and gives the same results. The numbers in `args` are
    parameters of the trace, so they may change from run to run. If a global or a closure that f reads has
    changed, f is traced again.

    Parameters
    ----------
    f : callable
        A function or a method that a run is given, such as the right-hand side ``f(t, y, *args)`` of an
        equation, or an event function.

    Returns
    -------
    callable
        A function that can be called as f can, and has its name and attributes.

    Raises
    ------
    InputError
        If f is not callable.

    Examples
    --------
    y′ = −ky has the solution exp(−kt). Both runs use one trace.

    >>> decay = fl.jit(lambda t, y, k: -k * y)
    >>> [round(float(fl.solve(decay, (0, 1), [1], args=(k,)).y[-1, 0]), 6) for k in (1, 2)]
    [0.367879, 0.135335]
    """
    if not callable(f):
        raise InputError(f"f is {f!r}; expected a function")
    return Jitted(f)


class Jitted:
    """A function with a store for its traces.

    It has the function's name and attributes, such as `terminal`.
    """

    __slots__ = ("__dict__", "__weakref__", "_of_instances", "_traces")
    __wrapped__: Function

    def __init__(self, function: Function) -> None:
        functools.update_wrapper(self, function)
        self.__wrapped__ = plain(function)
        vars(self).setdefault("__name__", type(function).__name__)
        self._traces: Traces = {}
        self._of_instances: dict[int, Traces] = {}

    def __call__(self, /, *arguments: object, **options: object) -> object:
        return self.__wrapped__(*arguments, **options)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        """Bind it as a method, which has separate traces for each instance."""
        if instance is None or not isinstance(self.__wrapped__, FunctionType):
            return self
        bound, key = Jitted(MethodType(self.__wrapped__, instance)), id(instance)
        vars(bound).update(vars(self), __wrapped__=bound.__wrapped__)
        if key not in self._of_instances:
            try:
                weakref.finalize(instance, self._of_instances.pop, key, None)
            except TypeError:  # Without a weak reference, another object could take over the id unnoticed.
                return bound
        bound._traces = self._of_instances.setdefault(key, {})
        return bound

    def __reduce__(self) -> tuple[object, ...]:
        function = self.__wrapped__
        if isinstance(function, FunctionType) and _named(function) is self:
            # pickle finds a function by its qualified name, which now leads to this wrapper, so the function
            # gets the name that does lead to it. The wrapper cannot be pickled by name instead: cloudpickle
            # has to send a script's function by value, since no worker could import it.
            function.__qualname__ += ".__wrapped__"
        return Jitted, (function,), {name: x for name, x in vars(self).items() if name != "__wrapped__"}

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"


def plain(function: Any) -> Any:
    """The function without its `jit` wrapper, if it has one."""
    return function.__wrapped__ if isinstance(function, Jitted) else function


def traces_of(function: object) -> Traces | None:
    """The store of a function's traces, or None if `jit` has not wrapped it."""
    return function._traces if isinstance(function, Jitted) else None


def _named(function: FunctionType) -> object:
    """The object to which the function's qualified name leads, or None."""
    try:
        return pkgutil.resolve_name(f"{function.__module__}:{function.__qualname__}")
    except (ValueError, AttributeError, ImportError):
        return None
