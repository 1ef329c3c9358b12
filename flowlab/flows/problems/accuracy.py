"""What a user asks of a run's accuracy."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_DIGITS, MAX_STEPS
from flowlab.numbers.checks import checked_digits, exact, exact_vector, flag, whole
from flowlab.numbers.exact import Real, Reals
from flowlab.solver.system import Tolerance

DEFAULT_DIGITS = 10
# SciPy's default, for a call that gives only `atol`.
_DEFAULT_RTOL = 1e-3
# With rtol=0, the stepper's relative tolerance stays below `atol` for a state up to this size.
_LARGEST_STATE = 1e12
_SCALARS = frozenset({type(None), bool, int, float, np.float64})


@dataclass(frozen=True)
class Accuracy:
    """Either `digits`, a bound on the global error, or `rtol` and `atol` for one unchecked run."""

    digits: int | None = DEFAULT_DIGITS
    rtol: float | None = None
    atol: tuple[float, ...] | None = None
    dense: bool = False
    floor: tuple[float, ...] | None = None
    max_steps: int | None = None
    max_step: float | None = None
    # The times at which f may jump, ascending. Those outside the span are kept for a longer run.
    breaks: tuple[mpq, ...] = ()

    @staticmethod
    def read(size: int, **options: Any) -> Accuracy:
        """The checked accuracy from a user's values for any of its fields, for `size` coordinates."""
        are_scalars = _SCALARS.issuperset(map(type, options.values()))
        return _read_scalars(size, **options) if are_scalars else _read(size, **options)

    @functools.cached_property
    def tolerance(self) -> Tolerance:
        """The local error control of an unchecked run."""
        assert self.rtol is not None
        rtol = self.rtol or max(self.goal / _LARGEST_STATE, 10.0**-MAX_DIGITS)
        return Tolerance(rtol, self.atol, dense=self.dense)

    @property
    def nominal_digits(self) -> int:
        """The digits that were asked for, or those for which a check would use this tolerance."""
        return self.digits or round(-math.log10(self.goal)) - 3

    @property
    def goal(self) -> float:
        """The relative error that was asked for, in either way. With rtol=0, that of a state of size 1."""
        if self.rtol == 0 and self.atol:
            return min(*self.atol, 0.1)
        return self.rtol or 10.0 ** -(self.digits or 0)


def _read(
    size: int,
    *,
    digits: int | None = None,
    rtol: Real | None = None,
    atol: Reals | None = None,
    dense: bool = False,
    floor: Reals | None = None,
    max_steps: int | None = None,
    max_step: Real | None = None,
    breaks: Reals | None = None,
) -> Accuracy:
    relative = None
    if rtol is None and atol is None:
        digits = checked_digits(DEFAULT_DIGITS if digits is None else digits)
    elif digits is not None:
        raise InputError(f"digits is {digits!r}, and a tolerance is given too; expected one or the other")
    else:
        (relative,) = _sizes(_DEFAULT_RTOL if rtol is None else rtol, "rtol", 1) or ()
        is_absolute = relative == 0 and min(_sizes(atol, "atol", size) or [0]) >= 10.0**-MAX_DIGITS
        if not (is_absolute or 10.0**-MAX_DIGITS <= relative <= 0.1):
            raise InputError(
                f"rtol is {relative!r}; expected a number from 1e-{MAX_DIGITS} to 0.1, "
                "or 0 with a positive atol"
            )
    steps = None if max_steps is None else whole(max_steps, "max_steps", 1, MAX_STEPS)
    absolute, floors = _sizes(atol, "atol", size), _sizes(floor, "floor", size)
    return Accuracy(
        digits, relative, absolute, flag(dense, "dense"), floors, steps, _bound(max_step), _times(breaks)
    )


# Many short runs with the same options check them only once.
_read_scalars = functools.lru_cache(maxsize=64, typed=True)(_read)


def _bound(max_step: Real | None) -> float | None:
    """`max_step` as a float, or None for no bound. SciPy's default of infinity also means none."""
    if max_step is None or (isinstance(max_step, float) and max_step == math.inf):
        return None
    if (bound := exact(max_step, "max_step")) <= 0:
        raise InputError(f"max_step is {max_step!r}; expected a positive number")
    return float(bound)


def _times(breaks: Reals | None) -> tuple[mpq, ...]:
    if breaks is None or np.asarray(breaks).size == 0:
        return ()
    return tuple(sorted(set(exact_vector(breaks, "breaks"))))


def _sizes(given: Reals | None, name: str, size: int) -> tuple[float, ...] | None:
    """A size for each of `size` coordinates, from one for all or one for each. Negative ones are refused."""
    if given is None:
        return None
    values = tuple(map(float, exact_vector(given, name)))
    if len(values) not in (1, size) or min(values) < 0:
        each = f", or one for each of {size} coordinates" if size > 1 else ""
        raise InputError(f"{name} is {given!r}; expected a number that is not negative{each}")
    return values * (size // len(values))
