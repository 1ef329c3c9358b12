"""Enclosures of real functions of τ in [−1, 1], as polynomials whose coefficients are balls.

At each τ the value is that of the polynomial for some choice of coefficients, which may depend on τ. So the
remainder is just a part of the first coefficient's radius. A model has at most `flint.ctx.cap` coefficients.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias, final

import numpy as np
from flint import arb, arb_poly, arb_series, ctx
from numpy.typing import NDArray

from flowlab.numbers.multiprecision import SHARED_PRECISION

# The interval [−1, 1].
UNIT = arb(0, 1)


class Unproved(ArithmeticError):
    """A check did not succeed. The claim may still be true."""


@contextmanager
def working(bits: int | None = None, length: int | None = None) -> Iterator[None]:
    """A context with FLINT's precision and its length of series set. Other threads wait for it."""
    with SHARED_PRECISION:
        before = ctx.prec, ctx.cap
        ctx.prec, ctx.cap = bits or ctx.prec, length or ctx.cap
        try:
            yield
        finally:
            ctx.prec, ctx.cap = before


def sign_of(x: arb) -> int:
    """The sign of a ball, or 0 if that is not certain."""
    return 1 if x > 0 else -1 if x < 0 else 0


def finite(x: arb) -> arb:
    """Return x, or raise `Unproved` if it is not finite."""
    if not x.is_finite():
        raise Unproved("a function is not shown to be smooth there")
    return x


def _polynomial(x: Enclosed | int) -> arb_poly | arb | int:
    return x.polynomial if type(x) is TaylorModel else x


def _midpoints(x: arb_poly | arb_series) -> arb_poly:
    return arb_poly([finite(c).mid() for c in x.coeffs()])


@final
class TaylorModel:
    """An enclosure of a function of τ. Terms beyond the working length go into the first coefficient."""

    __slots__ = ("polynomial",)

    def __init__(self, polynomial: arb_poly) -> None:
        if len(polynomial) > (length := ctx.cap):
            polynomial = polynomial.truncate(length) + polynomial.right_shift(length)(UNIT) * UNIT
        self.polynomial = polynomial

    @staticmethod
    def of(x: Enclosed | int) -> TaylorModel:
        """x as a model. A number becomes a constant one."""
        return x if type(x) is TaylorModel else TaylorModel(arb_poly([x]))

    def range(self) -> arb:
        return self.polynomial(UNIT)

    def at(self, tau: arb | int) -> arb:
        return self.polynomial(tau)

    def on(self, a: arb, b: arb) -> TaylorModel:
        """The part over [a, b], stretched to [−1, 1]."""
        return TaylorModel(self.polynomial(arb_poly([(a + b) / 2, (b - a) / 2])))

    def split(self) -> tuple[arb_poly, arb]:
        """A polynomial with exact coefficients, and a ball that holds the rest."""
        exact = _midpoints(self.polynomial)
        return exact, (self.polynomial - exact)(UNIT)

    def __add__(self, other: Enclosed | int) -> TaylorModel:
        return TaylorModel(self.polynomial + _polynomial(other))

    def __sub__(self, other: Enclosed | int) -> TaylorModel:
        return TaylorModel(self.polynomial - _polynomial(other))

    def __mul__(self, other: Enclosed | int) -> TaylorModel:
        return TaylorModel(self.polynomial * _polynomial(other))

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: arb | int) -> TaylorModel:
        return TaylorModel(-self.polynomial + other)

    def __neg__(self) -> TaylorModel:
        return TaylorModel(-self.polynomial)

    def __truediv__(self, other: Enclosed | int) -> TaylorModel:
        return self * (other.inverse() if type(other) is TaylorModel else finite(1 / arb(other)))

    def __rtruediv__(self, other: Enclosed | int) -> TaylorModel:
        return self.inverse() * other

    # Each function below takes a truncated series q as a guess, and bounds its error from a residual.

    def _series(self) -> arb_series:
        return arb_series(_midpoints(self.polynomial).coeffs())

    def inverse(self) -> TaylorModel:
        """1/x = q/(1 − e), where e = 1 − xq."""
        finite(1 / self.at(0))
        q = _midpoints(self._series().inv())
        e = (1 - self.polynomial * q)(UNIT).abs_upper()
        if not e < 1:
            raise Unproved("a divisor is not shown to differ from zero")
        return TaylorModel(q + q(UNIT) * UNIT * (e / (1 - e)))

    def sqrt(self) -> TaylorModel:
        """|√x − q| ≤ |x − q²|/q, if x and q are positive."""
        finite(self.at(0).log())
        q = _midpoints(self._series().sqrt())
        least, e = q(UNIT).lower(), (self.polynomial - q * q)(UNIT).abs_upper()
        if not (least > 0 and e < least * least):
            raise Unproved("the argument of a root is not shown to be positive")
        return TaylorModel(q + UNIT * (e / least))

    def exp(self) -> TaylorModel:
        """exp(p) for the exact part p, with a guess q whose error solves e′ = p′e + (p′q − q′)."""
        p, rest = self.split()
        q = _midpoints(self._series().exp())
        residual = (p.derivative() * q - q.derivative())(UNIT).abs_upper()
        error = ((p[0].exp() - q[0]).abs_upper() + residual) * (2 * (p - p[0])(UNIT).abs_upper()).exp()
        return TaylorModel((q + UNIT * finite(error)) * finite(rest.exp()))

    def _sin_cos(self) -> list[TaylorModel]:
        """The sine and the cosine.

        Their errors solve the equation of a rotation, which keeps their length.
        """
        p, rest = self.split()
        (s, c), rate = map(_midpoints, self._series().sin_cos()), p.derivative()
        residuals = (rate * c - s.derivative())(UNIT), (rate * s + c.derivative())(UNIT)
        error = sum(x.abs_upper() for x in (p[0].sin() - s[0], p[0].cos() - c[0], *residuals, rest))
        return [TaylorModel(q + UNIT * error) for q in (s, c)]

    def sin(self) -> TaylorModel:
        return self._sin_cos()[0]

    def cos(self) -> TaylorModel:
        return self._sin_cos()[1]

    def _integral(self, name: str, slope: TaylorModel) -> TaylorModel:
        """f(p + r) = f(p(0)) + ∫ f′(p) p′ + f′(ξ) r. `slope` holds f′ on all of this model."""
        p, rest = self.split()
        growth = (slope * TaylorModel(p.derivative())).polynomial.integral()
        return TaylorModel(growth + (finite(getattr(p[0], name)()) + slope.range() * rest))

    def log(self) -> TaylorModel:
        return self._integral("log", self.inverse())

    def atan(self) -> TaylorModel:
        return self._integral("atan", (1 + self * self).inverse())

    def erf(self) -> TaylorModel:
        return self._integral("erf", (-self * self).exp() * (2 / arb.pi().sqrt()))

    def erfc(self) -> TaylorModel:
        return 1 - self.erf()

    def expm1(self) -> TaylorModel:
        return self.exp() - 1

    def log1p(self) -> TaylorModel:
        return (1 + self).log()


# What formulas compute with in a proof. The arrays hold objects.
Enclosed: TypeAlias = arb | TaylorModel
BallArray: TypeAlias = NDArray[np.object_]
ModelArray: TypeAlias = NDArray[np.object_]


def range_of(x: Enclosed) -> arb:
    """A ball that holds all the values of a model. A ball is returned as it is."""
    return x.range() if type(x) is TaylorModel else x
