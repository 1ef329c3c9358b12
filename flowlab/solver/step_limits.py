"""What limits the steps besides their error: `max_step`, and the breaks that no step may cross."""

from __future__ import annotations

import math

from gmpy2 import mpfr

from flowlab.solver.system import InitialValueProblem, Mode, Tolerance

# A step's samples lie less than half of it apart, so with this many steps none are 1 % of the span apart.
_LEAST_STEPS = 64
# The coarse run of a check takes this part of `max_step`, so that it samples other places.
_COARSE_SHARE = math.sqrt(0.7)
# At a break the field is evaluated this many bits of the time to either side, where no rounding is in doubt.
_MARGIN_BITS = 4


def longest_step(mode: Mode, given: float | None, span: float, tolerance: Tolerance) -> float:
    """The bound on the step size: the one `given`, or a default if a user's function cannot be searched."""
    if mode.reparametrised:
        return math.inf
    if given is None:
        given = span / _LEAST_STEPS if mode.has_unsearched_features else math.inf
    return given * (_COARSE_SHARE if tolerance.dither else 1)


class Breaks:
    """The breaks that a run has yet to pass. `bits` is the precision in which the field sees the time."""

    def __init__(self, ivp: InitialValueProblem, bits: int) -> None:
        self._direction, self._bits = 1 if ivp.t_end >= ivp.t0 else -1, bits
        self._ahead = [*map(mpfr, reversed(ivp.breaks))]
        self._last: mpfr | None = None

    @property
    def next(self) -> mpfr | None:
        """The next break, or None if all have been passed."""
        return self._ahead[-1] if self._ahead else None

    def pass_next(self) -> None:
        """Mark the next break as passed."""
        self._last = self._ahead.pop()

    def pass_up_to(self, t: mpfr) -> None:
        """Mark the breaks up to t as passed.

        Those just beyond t count too, since a guard that lies on a break may be located short of it.
        """
        while self._ahead and (self._beside(self._ahead[-1], -4) - t) * self._direction <= 0:
            self.pass_next()

    def within(self) -> tuple[mpfr | None, mpfr | None]:
        """The times just after the last break and just before the next. Either may be None."""
        first = None if self._last is None else self._beside(self._last, 1)
        return first, self._beside(self._ahead[-1], -1) if self._ahead else None

    def _beside(self, t: mpfr, side: int) -> mpfr:
        return t + side * self._direction * max(abs(t) * mpfr(2) ** (_MARGIN_BITS - self._bits), 1e-300)
