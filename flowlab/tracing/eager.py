"""Multiprecision numbers on which to run a function that cannot be traced."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import gmpy2
import mpmath
import numpy as np

from flowlab.numbers.multiprecision import rounded, to_mpmath
from flowlab.numbers.types import Number
from flowlab.tracing.arrays import is_number
from flowlab.tracing.constants import exact_constant, promoted
from flowlab.tracing.primitives import PRIMITIVES
from flowlab.tracing.scalar import Scalar

_OPERANDS = "x[0]", "x[1]", "x[2]", "x[3]"
# Each primitive as a function of mpfr numbers.
_VALUES = {
    name: eval(f"lambda *x: {primitive.expression.format(*_OPERANDS)}", {"gmpy2": gmpy2})
    for name, primitive in PRIMITIVES.items()
}


def apply_in_mpfr(operation: str, *operands: gmpy2.mpfr) -> gmpy2.mpfr:
    """The `Apply` for mpfr numbers, at the current precision."""
    return _VALUES[operation](*operands)


def _comparison(relation: Callable[[gmpy2.mpfr, gmpy2.mpfr], bool]) -> Callable[[Eager, object], Any]:
    # The result is NumPy's bool, as for a float64. With Python's, `~True` would be -2.
    return lambda self, other: (
        np.bool_(relation(self.value, self.like(other).value))
        if isinstance(other, Eager) or is_number(other)
        else NotImplemented
    )


class Eager(Scalar):
    """An mpfr that NumPy's functions accept, and that takes a float as the decimal that it prints as."""

    __slots__ = ("value",)

    def __init__(self, value: gmpy2.mpfr) -> None:
        self.value = value

    def like(self, number: Number) -> Eager:
        if isinstance(number, np.ndarray | np.bool_):
            number = number.item()
        if isinstance(number, Eager):
            return number
        return Eager(rounded(exact_constant(number) if hasattr(number, "_mpf_") else promoted(number)))

    def apply(self, operation: str, *others: Eager) -> Eager:
        return Eager(_VALUES[operation](self.value, *(other.value for other in others)))

    def to_integer(self, rounding: str) -> Eager:
        return Eager(getattr(gmpy2, rounding)(self.value))

    def sign(self) -> Eager:
        return self if gmpy2.is_nan(self.value) else super().sign()

    def maximum(self, other: Number) -> Eager:
        return self if gmpy2.is_nan(self.value) or self >= other else self.like(other)

    def minimum(self, other: Number) -> Eager:
        return self if gmpy2.is_nan(self.value) or self <= other else self.like(other)

    @property
    def _mpmath_(self) -> Callable[..., mpmath.mpf]:
        """mpmath's hook for converting a number. It is offered only while mpmath would keep all the bits."""
        if mpmath.mp.prec < self.value.precision:
            raise AttributeError("_mpmath_")
        return lambda *_: to_mpmath(self.value, self.value.precision)

    def __int__(self) -> int:
        return int(gmpy2.trunc(self.value))

    def __index__(self) -> int:
        if not gmpy2.is_integer(self.value):
            raise TypeError("an index is not an integer")
        return int(self.value)

    __lt__, __le__, __eq__ = map(_comparison, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_comparison, (operator.gt, operator.ge, operator.ne))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __repr__(self) -> str:
        return str(self.value)
