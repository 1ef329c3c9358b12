"""A user's Python function, traced once, so that a run does not change with what the function refers to."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import FLOAT64
from flowlab.arithmetic.multiprecision import precision, vector
from flowlab.base.errors import InputError
from flowlab.codegen.functions import Function, Opaque, Traced
from flowlab.tracing.eager import Eager
from flowlab.tracing.program import Program, program_of
from flowlab.tracing.scalar import is_number

# A larger array among `args` is traced as constants, so that its zeros cost nothing.
_MOST_PARAMETERS = 256


@dataclass(frozen=True)
class Placeholder:
    """Stands for a user's function in a run that was loaded."""

    name: str

    def __call__(self, *_: Any) -> Any:
        raise InputError(f"{self.name!r} is your own, and a file holds only its name")


def name_of(function: Any) -> str:
    is_placeholder = isinstance(function, Placeholder)
    return function.name if is_placeholder else str(getattr(function, "__name__", type(function).__name__))


@dataclass(frozen=True, eq=False)
class UserFunction:
    """function(t, y, *args), or function(y) if `args` is None. Messages call it `what`."""

    function: Callable[..., Any]
    what: str
    size: int
    shape: tuple[int, ...]
    args: tuple[Any, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return UserFunction, (self.function, self.what, self.size, self.shape, self.args)

    def apply(self, t: Any, y: np.ndarray, args: Sequence[Any] = ()) -> Any:
        return self.function(y) if self.args is None else self.function(t, y, *(args or self.args))

    def call(self, x: np.ndarray, args: Sequence[Any] = ()) -> np.ndarray:
        """The Python function itself, on the time followed by y."""
        is_float = x.dtype == float
        result = np.array(self.apply(x[0], x[1:].copy(), args), dtype=None if is_float else object)
        if result.size != math.prod(self.shape):
            if self.args is None:
                wanted = self.shape or "one number"
                raise InputError(f"{self.what} returned shape {result.shape}; expected {wanted}")
            raise InputError(f"{self.what} returned {result.size} numbers; expected {math.prod(self.shape)}")
        if is_float and result.dtype.kind not in "fiub":
            raise InputError(
                f"{self.what} returned {result.ravel().tolist()!r}; expected real numbers "
                "(write a complex variable as its real and imaginary parts)"
            )
        return result.ravel()

    @functools.cached_property
    def trace(self) -> Traced | Exception:
        """The trace, or why there is none. Its parameters are the numbers in `args`, and then its constants."""
        args = self.args or ()
        # A function may need an argument's value, to count or to branch. Integers are the likeliest.
        kinds = [_number_kind(argument) for argument in args]
        for chosen in dict.fromkeys(tuple(kind in free for kind in kinds) for free in ("fi", "f", "")):
            try:
                return self._traced(args, chosen)
            except Exception as error:  # A function can fail on symbols in any way at all.
                failure = error
        return failure

    def _traced(self, args: Sequence[Any], chosen: Sequence[bool]) -> Traced:
        values = [
            x for argument, is_free in zip(args, chosen, strict=True) if is_free for x in _flat(argument)
        ]

        def on_symbols(x: np.ndarray, p: np.ndarray) -> np.ndarray:
            symbols = iter(p)
            return self.call(
                x, [_like(a, symbols) if is_free else a for a, is_free in zip(args, chosen, strict=True)]
            )

        recorded, constants = Program(on_symbols, 1 + self.size, len(values)).trace(FLOAT64.bits)
        return Traced(program_of(recorded, len(values) + len(constants)), [*values, *constants])

    def inline(self, y: np.ndarray) -> np.ndarray:
        """The function of the symbols y, where it has to be differentiated, and so has to trace."""
        if isinstance(trace := self.trace, Traced):
            return trace.program.inline([y[0], *y], trace.parameters).reshape(self.shape)
        if isinstance(trace, NotImplementedError):
            raise InputError(f"{self.what} is missing; expected a function")
        is_ours = isinstance(trace, InputError) and str(trace).startswith(self.what)
        if is_ours or not isinstance(trace, TypeError | AttributeError | IndexError | ValueError):
            raise trace
        raise InputError(
            f"{self.what} cannot be traced ({trace}); expected a function of {self.size} numbers, "
            "written with operators and NumPy's functions"
        ) from trace

    def for_solver(self, point: Sequence[mpfr]) -> Function:
        """The trace, or else the Python function, which is tried at `point` to see what numbers it takes."""
        if isinstance(self.trace, Traced):
            return self.trace
        with contextlib.suppress(Exception), precision(128):
            inputs = vector(Eager(+mpfr(x)) for x in point)
            vector(map(inputs[0].like, self.call(inputs)))
            return Opaque(self.call, len(point), math.prod(self.shape), floats_only=False)
        # On floats, any error is the function's own.
        with np.errstate(all="ignore"):
            self.call(np.array([float(x) for x in point]))
        return Opaque(self.call, len(point), math.prod(self.shape), floats_only=True)


def _flat(argument: Any) -> list[Any]:
    if type(argument) in (list, tuple):
        return [x for item in argument for x in _flat(item)]
    return (
        [*argument.flat] if type(argument) is np.ndarray and argument.size <= _MOST_PARAMETERS else [argument]
    )


def _number_kind(argument: Any) -> str:
    """ "i" if it holds only integers, "f" if other real numbers too, and "-" if it can be no parameter."""
    items = _flat(argument)
    if len(items) > _MOST_PARAMETERS or not all(
        is_number(x) and not isinstance(x, bool | np.bool_) for x in items
    ):
        return "-"
    return "i" if all(isinstance(x, int | np.integer) for x in items) else "f"


def _like(argument: Any, symbols: Iterator[Any]) -> Any:
    """The argument, with the next symbols in place of its numbers."""
    if type(argument) in (list, tuple):
        return type(argument)(_like(item, symbols) for item in argument)
    if isinstance(argument, np.ndarray):
        return np.fromiter(symbols, object, argument.size).reshape(argument.shape)
    return next(symbols)
