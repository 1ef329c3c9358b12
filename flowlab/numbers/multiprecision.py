"""Arbitrary precision: gmpy2 inside, mpmath numbers for the user."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import gmpy2
import mpmath
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError
from flowlab.base.limits import MAX_BITS
from flowlab.base.locks import fork_safe_lock
from flowlab.numbers.checks import checked_digits
from flowlab.numbers.exact import Irrational, Real, rational
from flowlab.numbers.types import ExactArray, Number, NumberArray, NumberOrArray

# Starts, times and changes of chart are kept at this master precision. It holds the most digits that may
# be asked for, with room for what cancels in a change of chart near a singular set.
MASTER_BITS = 1024

# mpmath and FLINT each have one precision for all threads. Whoever changes either holds this.
SHARED_PRECISION = fork_safe_lock()

NAN = mpfr("nan")
# Adding a number to this rounds it to the current precision, ten times as quickly as `mpfr` does.
ZERO = mpfr(0)


def precision(bits: int) -> gmpy2.context:
    """A context in which gmpy2 rounds to `bits`, whatever the caller's own settings are."""
    return gmpy2.context(precision=bits)


def bits_for(digits: float) -> int:
    """The bits that hold this many decimal digits."""
    return math.ceil(digits * math.log2(10))


def round_up(bits: float, multiple: int) -> int:
    return multiple * math.ceil(bits / multiple)


def rounded(value: Real | Irrational) -> mpfr:
    """Any number as an mpfr of the current precision. A float means the decimal that it prints as."""
    if isinstance(value, mpfr):
        return +value
    if type(value) is int or type(value) is gmpy2.mpq:
        return ZERO + value
    if isinstance(value, Irrational):
        return value.compute()
    if isinstance(value, float) and not math.isfinite(value):
        return mpfr(value)
    return mpfr(rational(value))


def vector(values: Iterable[object]) -> NumberArray:
    """A flat array of Python objects."""
    return np.fromiter(values, dtype=object)


def smallness(values: Iterable[Number]) -> int:
    """How many bits the smallest non-zero of `values` lies below 1."""
    return -min([0, *map(gmpy2.get_exp, filter(gmpy2.is_regular, map(ZERO.__add__, values)))])


def settle(compute: Callable[[], object], digits: int, guard: int = 0) -> ExactArray:
    """Run `compute` at rising precision until each number that it returns has `digits` correct digits.

    The first precision has `guard` further bits. A number that keeps shrinking as the precision rises is the
    rounding error of an exact zero. Even a zero is believed only at twice the master precision, since all of
    a small number may have cancelled.
    """
    wanted = bits_for(digits) + 8
    bits = round_up(wanted + guard + 32, 64)
    with precision(bits):
        previous = np.array(compute(), dtype=object)
    while bits < 2 * MAX_BITS:
        with precision(2 * bits), np.errstate(invalid="ignore"):
            current = np.array(compute(), dtype=object)
            vanishes = np.array(abs(current) <= gmpy2.exp2(-3 * bits // 2), dtype=bool)
            agrees = np.array(abs(current - previous) < abs(current) * gmpy2.exp2(-wanted), dtype=bool)
            infinite = np.array((current == previous) & (abs(current) == math.inf), dtype=bool)
            undefined = np.array((current != current) & (previous != previous), dtype=bool)
        if np.all(agrees) or (bits >= MASTER_BITS and np.all(agrees | vanishes | infinite | undefined)):
            return np.where(vanishes & ~agrees, mpfr(0), current)
        only_zeros_are_left = np.all(agrees | np.array(current == 0, dtype=bool))
        previous, bits = current, max(2 * bits, MASTER_BITS if only_zeros_are_left else 0)
    raise AccuracyError(f"the result did not settle to {digits} digits in {bits}-bit arithmetic")


def widths_of_sums(most_bits: int) -> list[int]:
    """The precisions beyond double-double at which sums are compared. Each needs a compilation."""
    return [bits for bits in (136, 184, 280, 472) if bits < most_bits] + [most_bits]


def _settle_within(compute: Callable[[], object], digits: int, most_bits: int) -> ExactArray:
    """As `settle`, but at the few precisions for which sums are compiled.

    A number that still shrinks at `most_bits`, and is near its rounding errors, is taken to be zero.
    """
    wanted, widths, previous = bits_for(digits) + 8, widths_of_sums(most_bits), None
    for bits in [bits for bits in widths if bits >= wanted or bits >= widths[-2]]:
        with precision(bits), np.errstate(invalid="ignore"):
            current = np.array(compute(), dtype=object)
            if previous is not None:
                agrees = np.array(abs(current - previous) < abs(current) * gmpy2.exp2(-wanted), dtype=bool)
                vanishes = np.array(abs(current) <= gmpy2.exp2(40 - bits), dtype=bool) & (bits == most_bits)
                is_same = np.array((current == previous) | ((current != current) & (previous != previous)))
                if np.all(agrees | vanishes | (is_same.astype(bool) & (bits == most_bits))):
                    return np.where(vanishes & ~agrees, mpfr(0), current)
            previous = current
    raise AccuracyError(
        f"the result did not settle to {digits} digits in {most_bits}-bit arithmetic, which is the widest "
        "that this model's averages can have"
    )


def to_mpmath(values: NumberOrArray | Sequence[Number], bits: int) -> Any:
    """A gmpy2 number or an array of them as mpmath's, rounded to `bits` and not to mpmath's precision."""

    def convert(value: mpfr) -> mpmath.mpf:
        if not gmpy2.is_finite(value):
            return mpmath.mpf(float(value))
        mantissa, exponent = mpfr(value, bits).as_mantissa_exp()
        return mpmath.mp.make_mpf(mpmath.libmp.from_man_exp(int(mantissa), int(exponent)))

    with np.errstate(invalid="ignore"):
        return np.frompyfunc(convert, 1, 1)(values)


def to_float(values: object) -> Any:
    """gmpy2 numbers as a float64 array, or as a float if there is just one."""
    with np.errstate(all="ignore"):
        array = np.asarray(values, dtype=float)
    return array if array.ndim else float(array)


def to_digits(compute: Callable[[], object], digits: int | None, most_bits: int = MAX_BITS) -> Any:
    """The result of `compute`, right in every digit: in float64, or as mpmath numbers with `digits`."""
    wanted = 17 if digits is None else checked_digits(digits)
    found = _settle_within(compute, wanted, most_bits) if most_bits < MAX_BITS else settle(compute, wanted)
    return for_user(found, None if digits is None else wanted)


def confirmed(
    coarse: ExactArray, fine: ExactArray, bits: int, negligible: NumberOrArray
) -> ExactArray | None:
    """The finer of two approximations if each entry agrees to `bits` or is a zero, and otherwise None.

    An entry counts as a zero if it is below `negligible`, and far smaller in the finer approximation.
    """
    agrees = np.array(abs(coarse - fine) <= abs(fine) * gmpy2.exp2(-bits), dtype=bool)
    shrinks = np.array((abs(fine) <= abs(coarse) * 2.0**-16) | (coarse == 0), dtype=bool)
    vanishes = shrinks & np.array(abs(fine) <= negligible, dtype=bool)
    return np.where(agrees, fine, mpfr(0)) if (agrees | vanishes).all() else None


def for_user(values: NumberOrArray | Sequence[Number], digits: int | None) -> Any:
    """A number or an array as users get it: in float64, or as mpmath numbers if `digits` is given."""
    return to_float(values) if digits is None else to_mpmath(values, bits_for(digits) + 8)


@contextlib.contextmanager
def mpmath_precision(bits: int) -> Iterator[None]:
    """Raise mpmath's precision for a user's function."""
    with SHARED_PRECISION, mpmath.workprec(max(bits, mpmath.mp.prec)):
        yield
