"""Reading the numbers that users give, without rounding them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, SupportsFloat, TypeAlias

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.limits import MAX_EXPONENT

# What users may give for a number, and for several. Decimals and mpmath's numbers support `float`.
Real = SupportsFloat | str
Reals: TypeAlias = Real | Sequence["Reals"] | np.ndarray

# More than any run or proof works with.
_CONSTANT_BITS = 2048

PlainNumber = int | float | Fraction


@dataclass(frozen=True)
class Irrational:
    """A constant that is computed anew at each precision."""

    compute: Callable[[], mpfr]


def rational(value: Any) -> mpq:
    """The exact value of a finite number of any library, or of a string.

    A float means the decimal that it prints as. Anything else raises `TypeError`, `ValueError` or an
    `ArithmeticError`.
    """
    if isinstance(value, float | np.floating):
        return mpq(str(value))
    if isinstance(value, int | np.integer):
        return mpq(int(value))
    if isinstance(value, str):
        return mpq(Fraction(value)) if "/" in value else rational(Decimal(value))
    if isinstance(value, Decimal) and abs(value.adjusted()) > 10 * MAX_EXPONENT:
        raise OverflowError  # Expanding 1e999999999 would take minutes.
    if type(value).__name__ in ("fmpq", "fmpz"):
        return mpq(str(value))
    if type(value).__name__ == "constant" and value.name != "epsilon of working precision":
        # mpmath's π and its like would otherwise have only mpmath's present precision.
        return rational(value(prec=_CONSTANT_BITS))
    if isinstance(value, mpfr):
        if abs(gmpy2.get_exp(value)) > 40 * MAX_EXPONENT:
            raise OverflowError
    elif hasattr(value, "_mpf_"):
        sign, mantissa, exponent, size = value._mpf_
        if size < 0 or abs(exponent + size) > 40 * MAX_EXPONENT:
            raise OverflowError
        return mpq(-mantissa if sign else mantissa) * mpq(2) ** exponent
    elif getattr(value, "is_Rational", False):
        return mpq(value.p, value.q)
    elif getattr(value, "is_comparable", False) and value.is_finite:
        # SymPy's other real numbers, such as its √2.
        return rational(value.evalf(_CONSTANT_BITS // 3))
    return mpq(value)


def plainest(value: mpq) -> PlainNumber:
    """The simplest Python number that stands for exactly this value."""
    if value.denominator == 1 and abs(value) < 10**6:
        return int(value)
    nearest = float(value)
    return nearest if rational(nearest) == value else Fraction(int(value.numerator), int(value.denominator))
