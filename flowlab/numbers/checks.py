"""Checks on what users pass in. Each returns the value in a standard form, or raises `InputError`."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.typing import ArrayLike

from flowlab.base.errors import FlowWarning, InputError
from flowlab.base.limits import MAX_DIGITS, MAX_EXPONENT, MIN_DIGITS
from flowlab.numbers.decimal_floats import DecimalFloats, plain_floats
from flowlab.numbers.exact import PlainNumber, Real, plainest, rational
from flowlab.numbers.types import Exact, FloatArray

FLOAT_DIGITS = 15
_LARGEST = mpq(10) ** MAX_EXPONENT
_SMALLEST = 1 / _LARGEST

Seed = int | np.random.Generator

# The most float64 numbers, 4 GiB of them, that one array of results may hold.
MAX_ENTRIES = 2**29


def _shown(value: object) -> str:
    """`value` for a message. A huge integer is rounded, since Python refuses to print thousands of digits."""
    return f"about {mpfr(value, 53):.3g}" if isinstance(value, int) and abs(value) > _LARGEST else repr(value)


def _is_ordinary(value: object) -> bool:
    """Whether this is a Python float or int that is far inside the limits, and so needs no other check."""
    return (type(value) is float or type(value) is int) and (1e-100 < abs(value) < 1e100 or value == 0)


def exact(value: object, name: str) -> mpq:
    """`value` as a rational, or an `InputError` that calls it `name`."""
    if _is_ordinary(value):
        return mpq(repr(value))
    try:
        number = rational(value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value)
    except (TypeError, ValueError, ArithmeticError):
        number = None
    if number is None or isinstance(value, bool) or not (number == 0 or _SMALLEST <= abs(number) <= _LARGEST):
        raise InputError(
            f"{name} is {_shown(value)}; expected a finite real number, "
            f"zero or between 1e-{MAX_EXPONENT} and 1e{MAX_EXPONENT} in size"
        )
    return number


def exact_vector(values: object, name: str, length: int | None = None) -> tuple[mpq, ...]:
    """A number, or a flat list or array of them, as rationals."""
    listed = values.tolist() if type(values) is np.ndarray and values.dtype == float else values
    if type(listed) is list or type(listed) is tuple:
        has_length = len(listed) > 0 and length in (None, len(listed))
        if has_length and all(map(_is_ordinary, listed)):
            return tuple(map(mpq, map(repr, listed)))
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=object)
    if array.ndim > 1 or array.size == 0 or length not in (None, array.size):
        noun = "number" if length == 1 else "numbers"
        wanted = "a flat list of numbers" if length is None else f"{length} {noun}"
        found = f"shape {array.shape}" if array.ndim > 1 else f"length {array.size}"
        raise InputError(f"{name} has {found}; expected {wanted}")
    if array.ndim == 0:
        return (exact(array[()], name),)
    return tuple(exact(value, f"{name}[{index}]") for index, value in enumerate(array))


def whole(value: object, name: str, lowest: int, highest: int) -> int:
    """`value` as an integer within limits. 1e6 counts as one."""
    try:
        number = operator.index(value) if isinstance(value, int) else rational(value)
    except (TypeError, ValueError, ArithmeticError):
        number = None
    if number is None or isinstance(value, bool) or number % 1 or not lowest <= number <= highest:
        raise InputError(f"{name} is {_shown(value)}; expected a whole number from {lowest} to {highest}")
    return int(number)


def long_floats(values: object) -> tuple[float, ...]:
    """The floats, at any depth of `values`, that print so many digits that they were probably rounded."""
    if isinstance(values, float):
        is_long = math.isfinite(values) and float(f"{values:.{FLOAT_DIGITS}g}") != values
        return (float(values),) if is_long else ()
    if isinstance(values, np.ndarray):
        return long_floats(values.tolist())
    if isinstance(values, list | tuple):
        return tuple(found for value in values for found in long_floats(value))
    return ()


def warn_if_rounded(rounded_inputs: Iterable[float], digits: float) -> None:
    """Warn that a float such as 8/3 stands for its 17 printed digits, if more than that are asked for."""
    if digits > FLOAT_DIGITS and (suspect := next(iter(rounded_inputs), None)) is not None:
        warnings.warn(
            f"the float {suspect!r} is taken as exactly that decimal, to all {digits:.0f} digits; "
            "if it stands for another number, give that as a Fraction, a string or an mpmath number",
            FlowWarning,
            stacklevel=4,
        )


def not_negative(value: object, name: str) -> PlainNumber:
    """An exact number that is zero or more, as the simplest Python number that stands for it."""
    number = exact(value, name)
    if number < 0:
        raise InputError(f"{name} is {value!r}; expected zero or more")
    return plainest(number)


def checked_digits(digits: object) -> int:
    return whole(digits, "digits", MIN_DIGITS, MAX_DIGITS)


def choice(value: object, name: str, options: Collection[str]) -> str:
    """The one of `options` that `value` names, ignoring case and surrounding blanks."""
    if not isinstance(value, str) or (key := value.strip().lower()) not in options:
        raise InputError(f"{name} is {value!r}; expected one of {', '.join(map(repr, options))}")
    return key


def flag(value: object, name: str) -> bool:
    """A truth value. 0 and 1 count too."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def count(name: str, value: object, least: int = 1) -> int:
    """An integer of at least `least`. Unlike `whole`, this refuses a float."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}; expected an integer of at least {least}")
    return int(value)


def number(name: str, value: Real, *, positive: bool = False, below: float = math.inf) -> float:
    """A float in [0, below), or in (0, below) if `positive`."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not 0 <= result < below or (positive and result == 0):
        raise InputError(f"{name} is {value!r}; expected a number in {'(' if positive else '['}0, {below:g})")
    return result


def array(name: str, values: ArrayLike, shape: tuple[int | None, ...] | None = None) -> FloatArray:
    """An array of finite floats. In `shape`, None stands for any length but zero."""
    try:
        result = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is {values!r}; expected an array of numbers") from error
    if shape is not None and not (
        result.size
        and result.ndim == len(shape)
        and all(wanted in (None, length) for wanted, length in zip(shape, result.shape, strict=True))
    ):
        raise InputError(f"{name} has shape {result.shape}; expected {str(shape).replace('None', 'any')}")
    if not np.isfinite(result).all():
        raise InputError(f"{name} holds {result[~np.isfinite(result)][0]}; expected finite numbers")
    return result


def check_size(name: str, entries: int) -> None:
    """Refuse an array that is too large, since running out of memory may end the process with no message."""
    if entries > MAX_ENTRIES:
        raise InputError(f"{name} would take {entries:,} numbers; expected at most {MAX_ENTRIES:,}")


def generator(seed: Seed) -> np.random.Generator:
    """A random generator from a seed. A generator is returned as it is."""
    return seed if isinstance(seed, np.random.Generator) else np.random.default_rng(count("seed", seed, 0))


def chosen_times(t_eval: object, first: Exact, last: Exact) -> Sequence[mpq] | None:
    """`t_eval` as exact times, which must lie between `first` and `last`. None stays None."""
    if t_eval is None:
        return None
    low, high, floats = min(first, last), max(first, last), plain_floats(t_eval)
    if floats is not None and floats.ndim == 1 and float(low) <= floats.min() <= floats.max() <= float(high):
        sizes = abs(floats)
        if sizes.max() < 1e100 and sizes.min(where=sizes > 0, initial=1) > 1e-100:
            return DecimalFloats(floats, low, high)
    times = exact_vector(t_eval, "t_eval")
    # np.linspace ends at the float that is nearest to an exact end, which may lie beyond it.
    if not float(low) <= float(min(times)) <= float(max(times)) <= float(high):
        raise InputError(
            f"t_eval runs from {float(min(times))!r} to {float(max(times))!r}; "
            f"expected times within t_span, from {float(low)!r} to {float(high)!r}"
        )
    return tuple(min(max(t, low), high) for t in times)


def as_arguments(args: Any) -> tuple[object, ...]:
    """SciPy's `args` as a tuple. None gives an empty one."""
    if args is not None and not isinstance(args, tuple | list) and getattr(args, "ndim", 0) == 0:
        raise InputError(f"args is {args!r}; expected a tuple, such as args=({args!r},)")
    return () if args is None else tuple(args)
