"""Turning Python functions into ones that the solver can use: traced if they allow it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import Arithmetic
from flowlab.arithmetic.multiprecision import precision, vector
from flowlab.base.errors import InputError
from flowlab.codegen.functions import Function, Opaque, Pointwise, Traced
from flowlab.tracing.eager import Eager
from flowlab.tracing.program import Program

Result = TypeVar("Result")


def name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def cached(build: Callable[..., Result]) -> Callable[..., Result]:
    """Cache `build`, unless an argument holds a user's function: what that refers to may have changed."""
    memoised = functools.lru_cache(maxsize=256)(build)

    @functools.wraps(build)
    def call(*parts: Any) -> Result:
        return (build if any(getattr(part, "_is_users", False) for part in parts) else memoised)(*parts)

    return call


def call_traced(
    function: Callable[..., Any], what: str, shape: tuple[int, ...], *arguments: Any
) -> np.ndarray:
    """Call a user's function that has to be differentiated, and so has to be traced."""
    try:
        result = np.array(function(*(np.copy(x) for x in arguments)), dtype=object)
    except NotImplementedError:
        raise InputError(f"{what} is missing; expected a function") from None
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        raise InputError(
            f"{what} cannot be traced ({error}); expected a function of {len(arguments[-1])} numbers, "
            "written with operators and NumPy's functions"
        ) from error
    if result.size != np.prod(shape):
        raise InputError(f"{what} returned shape {result.shape}; expected {shape or 'one number'}")
    return result.reshape(shape)


def lift(
    function: Callable[[Any, np.ndarray], Any], what: str, point: Sequence[mpfr], outputs: int
) -> Function:
    """A user's function of (t, y). One that cannot be traced is tried at `point`, to see what it can do."""

    def checked(x: np.ndarray) -> np.ndarray:
        result = np.ravel(np.array(function(x[0], x[1:].copy()), dtype=None if x.dtype == float else object))
        if result.size != outputs:
            raise InputError(f"{what} returned {result.size} numbers; expected {outputs}")
        if x.dtype == float and result.dtype.kind not in "fiub":
            raise InputError(
                f"{what} returned {result.tolist()!r}; expected real numbers "
                "(write a complex variable as its real and imaginary parts)"
            )
        return result

    # A function can fail on a stand-in for a number in any way at all. On floats its errors are its own.
    try:
        return Traced(Program(lambda x, _: checked(x), len(point), 0))
    except Exception:
        pass
    try:
        with precision(128):
            inputs = vector(Eager(+mpfr(x)) for x in point)
            vector(map(inputs[0].like, checked(inputs)))
        return Opaque(checked, len(point), outputs, floats_only=False)
    except Exception:
        pass
    with np.errstate(all="ignore"):
        checked(np.array(point, dtype=float))
    return Opaque(checked, len(point), outputs, floats_only=True)


class Composed(Function):
    """outer(t, inner(t, y)), where `outer` cannot be traced. It has no tangent, so it is only a watch."""

    def __init__(self, outer: Function, inner: Function) -> None:
        self.outer, self.inner, self.inputs, self.outputs = outer, inner, inner.inputs, outer.outputs

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        outer, inner = self.outer.in_mpfr(), self.inner.in_mpfr()
        return lambda x: outer(inner(x))


class _Stacked(Function):
    def __init__(self, parts: Sequence[Function]) -> None:
        self.parts, self.inputs, self.outputs = parts, parts[0].inputs, sum(part.outputs for part in parts)

    def in_mpfr(self, tangent: bool = False, dither: Arithmetic | None = None) -> Pointwise:
        parts = [part.in_mpfr(tangent) for part in self.parts]
        return lambda x: [value for part in parts for value in part(x)]


def stack(parts: Sequence[Function]) -> Function | None:
    """One function with the outputs of all."""
    if len(parts) < 2:
        return next(iter(parts), None)
    traced = [part for part in parts if isinstance(part, Traced)]
    if len(traced) < len(parts):
        return _Stacked(parts)
    return Traced(
        _stacked(*(part.program for part in traced)), [p for part in traced for p in part.parameters]
    )


@functools.lru_cache(maxsize=64)
def _stacked(*programs: Program) -> Program:
    ends = np.cumsum([program.parameters for program in programs])

    def together(x: np.ndarray, p: np.ndarray) -> list[Any]:
        shares = zip(programs, np.split(p, ends[:-1]), strict=True)
        return [
            y for program, share in shares for y in np.ravel(np.array(program.function(x, share), object))
        ]

    return Program(together, programs[0].inputs, int(ends[-1]))
