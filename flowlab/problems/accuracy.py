"""What a user asks of a run's accuracy."""

from __future__ import annotations

from dataclasses import dataclass

from flowlab.arithmetic.checks import checked_digits, exact_vector, flag, whole
from flowlab.arithmetic.exact import Real, Reals
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_DIGITS, MAX_STEPS
from flowlab.solver.system import Tolerance

DEFAULT_DIGITS = 10
# SciPy's default, for a call that gives only `atol`.
_DEFAULT_RTOL = 1e-3


@dataclass(frozen=True)
class Accuracy:
    """Either `digits`, a bound on the global error, or `rtol` and `atol` for one unchecked run."""

    digits: int | None = DEFAULT_DIGITS
    rtol: float | None = None
    atol: tuple[float, ...] | None = None
    dense: bool = False
    floor: tuple[float, ...] | None = None
    max_steps: int | None = None

    @staticmethod
    def read(
        size: int,
        *,
        digits: int | None = None,
        rtol: Real | None = None,
        atol: Reals | None = None,
        dense: bool = False,
        floor: Reals | None = None,
        max_steps: int | None = None,
    ) -> Accuracy:
        """From a user's arguments, for a problem with `size` coordinates."""
        relative = None
        if rtol is None and atol is None:
            digits = checked_digits(DEFAULT_DIGITS if digits is None else digits)
        elif digits is not None:
            raise InputError(f"digits is {digits!r}, and a tolerance is given too; expected one or the other")
        else:
            (relative,) = _sizes(_DEFAULT_RTOL if rtol is None else rtol, "rtol", 1) or ()
            if not 10.0**-MAX_DIGITS <= relative <= 0.1:
                raise InputError(f"rtol is {relative!r}; expected a number from 1e-{MAX_DIGITS} to 0.1")
        steps = None if max_steps is None else whole(max_steps, "max_steps", 1, MAX_STEPS)
        absolute, floors = _sizes(atol, "atol", size), _sizes(floor, "floor", size)
        return Accuracy(digits, relative, absolute, flag(dense, "dense"), floors, steps)

    @property
    def tolerance(self) -> Tolerance:
        assert self.rtol is not None
        return Tolerance(self.rtol, self.atol, dense=self.dense)

    @property
    def goal(self) -> float:
        """The relative error that was asked for, in either way."""
        return self.rtol or 10.0 ** -(self.digits or 0)


def _sizes(given: Reals | None, name: str, size: int) -> tuple[float, ...] | None:
    if given is None:
        return None
    values = tuple(map(float, exact_vector(given, name)))
    if len(values) not in (1, size) or min(values) < 0:
        each = f", or one for each of {size} coordinates" * (size > 1)
        raise InputError(f"{name} is {given!r}; expected a number that is not negative{each}")
    return values * (size // len(values))
