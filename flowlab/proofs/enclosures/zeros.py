"""All zeros of a function g(t, y) along a solution that is known to lie in a chain of tubes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from flint import arb, ctx

from flowlab.proofs.enclosures.formulas import Formula
from flowlab.proofs.enclosures.taylor_models import UNIT, TaylorModel, Unproved, sign_of, working
from flowlab.proofs.enclosures.tubes import Tube

_MOST_HALVINGS = 24
# Models of this length are enough to show that most functions keep their sign.
_SHORT = 6


class Zero(NamedTuple):
    t: arb
    # The sign of g afterwards.
    direction: int


class Zeros:
    """Finds the zeros of g, by cutting time into parts where g has a sign and parts where g is monotone.

    A stretch of monotone parts holds one zero if the signs on its two sides differ, and otherwise none.
    """

    def __init__(self, starts_at_zero: bool = False) -> None:
        self.found: list[Zero] = []
        # The first sign and the latest, and the times since then at which g may vanish.
        self.first_sign = self._sign = 0
        self.undecided: Zero | None = None
        self._starts_at_zero = starts_at_zero

    def follow(self, g: Formula, output: int, tube: Tube) -> None:
        """Search the next tube for zeros of this output of g."""
        curve = tube.curve

        def value() -> TaylorModel:
            return TaylorModel.of(g(curve.time(), curve.points(tube.widths))[output])

        @functools.cache
        def slope() -> TaylorModel:
            by_t, *by_y = g.derivatives(curve.time(), curve.points(tube.widths))[output]
            return (curve.slopes() + tube.speeds * UNIT) @ by_y + by_t * curve.h

        try:
            with working(length=min(_SHORT, ctx.cap)):
                sign = sign_of(value().range())
        except Unproved:
            sign = 0
        if sign:
            self._see(sign)
        else:
            self._search(value(), slope, curve.time(), arb(-1), arb(1), 0)

    def _search(
        self,
        value: TaylorModel,
        slope: Callable[[], TaylorModel],
        time: TaylorModel,
        a: arb,
        b: arb,
        depth: int,
    ) -> None:
        if sign := sign_of(value.on(a, b).range()):
            self._see(sign)
        elif depth > 2 and (direction := sign_of(slope().on(a, b).range())):
            before, after = sign_of(value.at(a)), sign_of(value.at(b))
            self._see(before)
            if before * after != 1:
                self._suspect(Zero(time.at(_newton(value, slope(), a, b)), direction))
            self._see(after)
        elif depth < _MOST_HALVINGS:
            self._search(value, slope, time, a, (a + b) / 2, depth + 1)
            self._search(value, slope, time, (a + b) / 2, b, depth + 1)
        else:
            raise Unproved("an event function may touch zero there without crossing it")

    def _suspect(self, zero: Zero) -> None:
        """Note times at which g is monotone and may vanish."""
        if (earlier := self.undecided) and earlier.direction != zero.direction:
            raise Unproved("an event function may turn back at zero there")
        self.undecided = Zero(earlier.t.union(zero.t), zero.direction) if earlier else zero

    def _see(self, sign: int) -> None:
        """Note a certain sign of g, which decides whether the suspected times hold a zero."""
        if not sign:
            return
        if self.undecided and not (self._sign or self._starts_at_zero):
            raise Unproved("it cannot be told whether an event function starts at zero")
        if self.undecided and self._sign == -sign:
            self.found.append(self.undecided)
        self.first_sign, self._sign, self.undecided = self.first_sign or sign, sign, None


def _newton(value: TaylorModel, slope: TaylorModel, a: arb, b: arb) -> arb:
    """A part of [a, b] that holds any zero in it, by the interval Newton method."""
    while True:
        middle = ((a + b) / 2).mid()
        image = middle - value.at(middle) / slope.on(a, b).range()
        if not image.is_finite():
            return a.union(b)
        low, high = max(a, image.lower()), min(b, image.upper())
        if not 0 < high - low < 0.75 * (b - a):
            return low.union(high)
        a, b = low, high
