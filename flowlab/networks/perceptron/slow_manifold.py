"""The slow manifold as users see it."""

from __future__ import annotations

import functools
from collections.abc import Callable

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq
from mpmath import mpf

from flowlab.base.errors import AccuracyError, InputError
from flowlab.models.points import Point
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.invariance import SPARE_NODES, Invariance, edge
from flowlab.numbers.checks import checked_digits, exact, whole
from flowlab.numbers.exact import Real, Reals
from flowlab.numbers.multiprecision import bits_for, confirmed, for_user, precision, round_up, vector
from flowlab.numbers.series import polynomial
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab_charts import Overlap, Shape

_MOST_ORDER = 16


class SlowManifold:
    """The plain flow's invariant surface beside the overlap set, from `Perceptron.slow_manifold`.

    At each z, s and r are power series in u, and so is the reduced flow of (u, z). They need not converge, so
    judge a point by its `defect`. Results are floats, or mpmath numbers if `digits` was given.

    Attributes
    ----------
    order : int
        The highest power of u.
    """

    def __init__(self, network: PerceptronDefinition, order: int, digits: int | None) -> None:
        if network.shape != Shape() or network.task.weight_decay or network.task.activation.slopes:
            raise InputError(
                f"the model is {network.model}; expected two smooth units with free outputs on a scalar "
                "input, without biases or weight decay"
            )
        self.order, self._network = whole(order, "order", 1, _MOST_ORDER), network
        self._digits = None if digits is None else checked_digits(digits)
        self._wanted = bits_for(self._digits or 17) + 8
        # Interpolation leaves the highest coefficients only a part of the bits.
        needed = round_up((self._wanted + 64) * (self.order + 4 + SPARE_NODES) / SPARE_NODES, 64)
        widest = min(2 * needed, network.most_bits)
        self._widths = min(needed, 3 * widest // 4), widest
        self._invariance = functools.cache(lambda bits, order: Invariance(network, order))
        self._series = functools.lru_cache(maxsize=256)(self._series_at)
        self._edge = functools.cache(self._edge_of)
        network.best()

    def series(self, z: Real) -> NumberArray:
        """The coefficients at z: a row each for s, r, u̇ and ż, and a column for each power of u from 0."""
        return for_user(self._series(exact(z, "z")), self._digits)

    def point(self, u: Real, z: Real) -> Point:
        """The point of the manifold at (u, z), which a run can start from."""
        given = [exact(u, "u"), exact(z, "z")]
        with precision(self._widths[1]):
            s, r = (mpq(polynomial(row, given[0])) for row in self._series(given[1])[:2])
        return Point(self._network.location(Overlap(), [*given, s, r]))

    def velocity(self, u: Real, z: Real) -> NumberArray:
        """The reduced flow: u̇ and ż."""
        with precision(self._widths[1]):
            rates = vector(polynomial(row, exact(u, "u")) for row in self._series(exact(z, "z"))[2:])
        return for_user(rates, self._digits)

    def defect(self, u: Real, z: Real) -> NumberArray:
        """The true ṡ and ṙ at a point of the manifold, less those that would keep the flow on it."""
        u, z, chart = exact(u, "u"), exact(z, "z"), Overlap()

        def compute(bits: int) -> ExactArray:
            invariance = self._invariance(bits, self.order + 1)
            h = invariance.solve(mpfr(z))[:2]
            for x in h:
                x.c[self.order + 1 :] = 0
            y = vector([mpfr(u), mpfr(z), h[0].at(u, 0) + invariance.s, h[1].at(u, 0) + invariance.r])
            gradient = self._network.function("gradient", self._network.weights(4))(chart.to_parent(y))
            du, dz, *rates = chart.push(y, -gradient)
            return rates - vector(x.derivative(0).at(u, 0) * du + x.derivative(1).at(u, 0) * dz for x in h)

        return for_user(self._settled(compute, "the defect", 32), self._digits)

    def edge(self, u: Reals) -> float | mpf | NumberArray:
        """The z near 1 at which the plateau's basin ends. Its mirror image is −edge(−u)."""
        given = np.array(u, dtype=object)
        with precision(self._widths[1]):
            values = [exact(x, "u") for x in given.flat]
            z = vector(1 + polynomial(self._edge(-1 if x < 0 else 1), x) for x in values)
        return for_user(z.reshape(given.shape)[()], self._digits)

    def _series_at(self, z: mpq) -> ExactArray:
        def compute(bits: int) -> ExactArray:
            invariance = self._invariance(bits, self.order)
            rows = np.array([x.c[: self.order + 1, 0] for x in invariance.solve(mpfr(z))])
            rows[:2, 0] = invariance.s, invariance.r
            rows[2:, 0] = 0
            return rows + mpfr(0)

        return self._settled(compute, f"the series at z = {float(z):g}", self._wanted)

    def _edge_of(self, sign: int) -> ExactArray:
        if not self._network.best().curvature(None)[0, 0]:
            raise InputError(
                "K is 0, so no part of the plateau attracts at a rate; expected a model with K ≠ 0"
            )

        def compute(bits: int) -> ExactArray:
            du, dz = self._invariance(bits, self.order + 1).solve(mpfr(1))[2:]
            return edge(du, dz, sign, self.order) + mpfr(0)

        return self._settled(compute, "the edge", self._wanted)

    def _settled(self, compute: Callable[[int], ExactArray], what: str, wanted: int) -> ExactArray:
        """Compute at two precisions, and raise an `AccuracyError` unless they agree to `wanted` bits."""
        found = []
        for bits in self._widths:
            with precision(bits), np.errstate(all="ignore"):
                found.append(compute(bits))
        with precision(bits):
            if (result := confirmed(found[0], found[1], wanted, gmpy2.exp2(-self._wanted))) is None:
                raise AccuracyError(
                    f"{what} did not settle. A multiple of the slow rate may equal a fast one there, which "
                    "is a resonance. Otherwise lower the order or the digits"
                )
        return result

    def __repr__(self) -> str:
        return f"<SlowManifold of {self._network.model}, to order {self.order}>"
