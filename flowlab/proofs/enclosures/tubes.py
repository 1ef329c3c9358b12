"""One step of the proof: the solution stays in a tube about a polynomial curve P.

With t linear in τ, h = dt/dτ and the defect d = P′ − hf(P), the error e = y − P solves e′ = Ae − d, where A
is a mean of h ∂f/∂y over the tube. Measure it by |e|² = eᵀC⁻¹e, for any positive definite C(τ). If

    AC + CAᵀ − C′ ≺ 2mC   and   ddᵀ ≺ δ²C,

then |e|′ ≤ m|e| + δ. Where the bound that follows lies strictly inside the tube, e cannot leave the tube.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb, arb_poly, fmpq
from numpy.typing import NDArray

from flowlab.proofs.enclosures.definiteness import as_models, least_factor, values_at
from flowlab.proofs.enclosures.formulas import Formula
from flowlab.proofs.enclosures.taylor_models import (
    UNIT,
    BallArray,
    ModelArray,
    TaylorModel,
    Unproved,
    finite,
    range_of,
)


class TooThin(Unproved):
    """The bound on the error, `widths`, does not lie within the tube that was assumed."""

    def __init__(self, widths: BallArray) -> None:
        super().__init__("the bound on the error outgrows its tube")
        self.widths = widths


# An upper bound on the size of each ball or model in an array.
bounds = np.frompyfunc(lambda x: finite(range_of(x)).abs_upper(), 1, 1)


def _widths(C: BallArray, radius: arb) -> BallArray:
    """The half-width of the ellipsoid eᵀC⁻¹e ≤ radius² in each coordinate."""
    return bounds(np.array([x.sqrt() for x in bounds(C.diagonal())], dtype=object) * radius)


def _length(vector: BallArray, C: BallArray, halvings: int) -> arb:
    """A bound on a vector's norm in C, from xxᵀ ⪯ n diag(x²). It also shows that C is positive definite."""
    squares = np.diag(bounds(vector) ** 2 * len(vector))
    return finite(least_factor(squares, C, 1e-12, halvings).log() / 2).exp()


@dataclass(frozen=True, eq=False)
class Ellipsoid:
    """The points c + e, with c in the balls `centre` and eᵀC⁻¹e ≤ radius²."""

    centre: BallArray
    C: BallArray
    radius: arb

    @staticmethod
    def of(balls: Sequence[arb]) -> Ellipsoid:
        return Ellipsoid(np.array(balls, dtype=object), np.diag([arb(1)] * len(balls)) + arb(0), arb(0))

    def widths(self) -> BallArray:
        return _widths(self.C, self.radius)

    def mapped(self, function: Formula) -> Ellipsoid:
        """An ellipsoid that holds the image, by the mean value theorem.

        The true shape is one of the matrices in the balls of the result.
        """
        J = function.derivatives(arb(0), self.centre + self.widths() * UNIT)[:, 1:]
        return Ellipsoid(np.array(function(arb(0), self.centre), dtype=object), J @ self.C @ J.T, self.radius)


@dataclass(frozen=True, eq=False)
class Curve:
    """A curve of exact polynomials in τ. τ = −1 is the time `first`, and τ = 1 is `last`."""

    first: fmpq
    last: fmpq
    polynomials: tuple[arb_poly, ...]

    def __post_init__(self) -> None:
        if not all(c.is_exact() for p in self.polynomials for c in p.coeffs()):
            raise Unproved("a curve is not exact")

    @property
    def h(self) -> arb:
        """dt/dτ."""
        return arb((self.last - self.first) / 2)

    def time(self) -> TaylorModel:
        return TaylorModel(arb_poly([arb((self.first + self.last) / 2), self.h]))

    def points(self, widths: BallArray | int = 0) -> ModelArray:
        """The curve as models, widened to a tube of these half-widths."""
        return np.array([*map(TaylorModel, self.polynomials)], dtype=object) + widths * UNIT

    def slopes(self) -> ModelArray:
        """The derivatives by τ."""
        return np.array([TaylorModel(p.derivative()) for p in self.polynomials], dtype=object)

    def at(self, tau: arb | int) -> BallArray:
        return np.array([p(tau) for p in self.polynomials], dtype=object)


@dataclass(frozen=True, eq=False)
class Tube:
    """The solution is within `widths` of the curve, and its slope by τ within `speeds` of the curve's."""

    curve: Curve
    widths: BallArray
    speeds: BallArray
    # The m of the estimate, and where the solution is at the end.
    rate: arb
    exit: Ellipsoid


class Step:
    """The proof of one step along a curve, from the ellipsoid `entry`. Call `linearise`, and then `verify`.

    `field` gives the field in a form that suits so many bits.
    """

    tube: Tube

    def __init__(self, field: Callable[[int], Formula], bits: int, entry: Ellipsoid, curve: Curve) -> None:
        self._field, self.entry, self.curve = field, entry, curve
        velocity = as_models(np.array(field(bits)(curve.time(), curve.points()), dtype=object))
        self.defect = curve.slopes() - velocity * curve.h
        # A collocation polynomial's defect oscillates, so its coefficients are far larger than it is.
        parts = [(arb(k) / 8, arb(k + 1) / 8) for k in range(-8, 8)]
        self.defect_bounds = np.array([max(bounds(d.on(*part)) for part in parts) for d in self.defect])

    def linearise(self, bits: int, widths: BallArray) -> ModelArray:
        """Enclose A = h ∂f/∂y over the tube of these widths, which `verify` then assumes."""
        J = self._field(bits).derivatives(self.curve.time(), self.curve.points(widths))[:, 1:]
        self._assumed, self._A = widths, as_models(J) * self.curve.h
        return self._A

    def verify(self, shape: NDArray[np.object_]) -> Tube:
        """Prove that the solution stays in the assumed tube, and return a tighter one, or raise `Unproved`.

        `shape` holds the polynomials of C, of which only the lower triangle is read.
        """
        curve, entry, n = self.curve, self.entry, len(shape)
        exact = [[TaylorModel(shape[max(i, j), min(i, j)]).split()[0] for j in range(n)] for i in range(n)]
        C = np.array([[TaylorModel(p) for p in row] for row in exact], dtype=object)
        slope = np.array([[TaylorModel(p.derivative()) for p in row] for row in exact], dtype=object)

        first = values_at(C, -1)
        stretch = (least_factor(entry.C * entry.radius**2, first, 1e-12, 0).log() / 2).exp()
        radius = stretch + _length(entry.centre - curve.at(-1), first, 0)
        drift, product = _length(self.defect_bounds, C, 4), self._A @ C
        m = least_factor(product + product.T - slope, C, 2e-3) / 2
        growth = finite((2 * m).exp()).upper()
        gain = 2 * drift * max(growth, arb(1))

        widths = _widths(C, radius * max(growth, arb(1)) + gain)
        if not all(found < assumed for found, assumed in zip(widths, self._assumed, strict=True)):
            raise TooThin(widths)
        speeds = bounds(bounds(self._A) @ widths + self.defect_bounds)
        leaving = Ellipsoid(curve.at(1), values_at(C, 1), (radius * growth + gain).upper())
        self.tube = Tube(curve, widths, speeds, m, leaving)
        return self.tube
