"""The invariance equation of the slow manifold, solved order by order at the current precision.

On the manifold (s, r) = h(u, z), the plain flow has (ṡ, ṙ) = ∂h/∂u u̇ + ∂h/∂z ż. All series here are in u and
in ζ = z − z₀.
"""

from __future__ import annotations

import itertools
from typing import TypeAlias

import gmpy2
import numpy as np
from gmpy2 import mpfr
from numpy.typing import NDArray

from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.numbers.matrices import inverse
from flowlab.numbers.multiprecision import to_float, vector
from flowlab.numbers.series import Series, polynomial
from flowlab.numbers.types import ExactArray, Number
from flowlab_charts import Overlap

# The correlations are interpolated at this many more nodes than they need terms.
SPARE_NODES = 6

# An array of `Series`.
SeriesArray: TypeAlias = NDArray[np.object_]


class Invariance:
    """The invariance equation of a network, in series that are right up to the total degree `order`."""

    def __init__(self, network: PerceptronDefinition, order: int) -> None:
        (self.s,), self.r = network.best().unit()
        self.order, self.terms = order, order + 2
        self.teacher, self.units = _correlations(network, self.s, self.terms + 1)

    def velocity(self, z: Series, h: SeriesArray) -> SeriesArray:
        """The plain flow's velocity in (u, z, s, r), where h is the offset of (s, r) from the plateau's."""
        y, chart = [Series.of(self.terms, (1, 0, 1)), z, h[0], h[1] + self.r], Overlap()
        *w, v1, v2 = chart.to_parent(y)
        powers = [[*itertools.accumulate([x] * self.terms, lambda a, b: a * b, initial=1)] for x in w]
        moments = [v1 * a + v2 * b for a, b in zip(*powers, strict=True)]
        # The correlation of f − f₀ with a unit, as a series in that unit's offset.
        error = [
            sum(moment * k for moment, k in zip(moments, row, strict=True)) - m
            for row, m in zip(self.units, self.teacher, strict=True)
        ]
        slope = [coefficient * k for k, coefficient in enumerate(error)][1:]
        gradient = [
            polynomial(slope, w[0]) * v1,
            polynomial(slope, w[1]) * v2,
            *(polynomial(error, x) for x in w),
        ]
        return -chart.push(y, np.array(gradient))

    def defect(self, z: Series, h: SeriesArray) -> ExactArray:
        """The coefficients of the equation's residuals for s and for r."""
        du, dz, *rates = self.velocity(z, h)
        return np.array(
            [(rate - x.derivative(0) * du - x.derivative(1) * dz).c for rate, x in zip(rates, h, strict=True)]
        )

    def solve(self, z0: mpfr) -> SeriesArray:
        """The series of s − s*, r − r*, u̇ and ż."""
        z, h = Series.of(self.terms, (0, 0, z0), (0, 1, 1)), np.array([Series.of(self.terms) for _ in "sr"])

        def moved(index: int, power: int, by: Number) -> SeriesArray:
            return h + np.array([Series.of(self.terms, (power, 0, by * (k == index))) for k in range(2)])

        # To first order, the manifold is the slowest mode of (u, s, r).
        base = np.array([x.c[1, 0] for x in self.velocity(z, h)])
        columns = [np.array([x.c[1, 0] for x in self.velocity(z, moved(k, 1, 1))]) - base for k in range(2)]
        linear = np.column_stack([base, *columns])[[0, 2, 3]]
        rate, h[0].c[1, 0], h[1].c[1, 0] = _slowest_mode(linear)
        tilt = vector(x.c[1, 0] for x in h)

        # Given those of lower degree, a coefficient of uⁱζʲ solves a linear equation with this matrix.
        matrix = linear[1:, 1:] - np.outer(tilt, linear[0, 1:])
        inverses = {i: inverse(matrix - np.diag([i * rate] * 2)) for i in range(1, self.order + 1)}
        for degree in range(2, self.order + 1):
            # Through ż, which is of order u, it also needs the one of that degree with one more ζ.
            for i in range(1, degree + 1):
                change = inverses[i] @ self.defect(z, h)[:, i, degree - i]
                for x, dx in zip(h, change, strict=True):
                    x.c[i, degree - i] -= dx
        return np.array([*h, *self.velocity(z, h)[:2]])


def edge(du: Series, dz: Series, sign: int, order: int) -> ExactArray:
    """The coefficients of ζ(u), for the curve on which u of this sign falls to zero at z = 1."""
    terms = len(du.c)
    u, curve = Series.of(terms, (1, 0, 1)), Series.of(terms)

    def defect(power: int, value: Number) -> Number:
        curve.c[power, 0] = value
        return (dz.at(u, curve) - curve.derivative(0) * du.at(u, curve)).c[power + 1, 0]

    below, middle, above = (defect(1, mpfr(x)) for x in (-1, 0, 1))
    a, b = (below + above) / 2 - middle, (above - below) / 2
    slopes = [(-b + side * gmpy2.sqrt(b * b - 4 * a * middle)) / (2 * a) for side in (1, -1)]
    curve.c[1, 0] = min(slopes, key=lambda slope: sign * (du.c[2, 0] + du.c[1, 1] * slope))
    for power in range(2, order + 1):
        at_zero, at_one = defect(power, mpfr(0)), defect(power, mpfr(1))
        curve.c[power, 0] = at_zero / (at_zero - at_one)
    return curve.c[: order + 1, 0]


def _slowest_mode(matrix: ExactArray) -> ExactArray:
    """The rate of a matrix's slowest mode, and its s and r for u = 1, by Newton's method from float64."""
    rates, modes = np.linalg.eig(to_float(matrix))
    k = np.argmax(rates.real)
    x = vector(map(mpfr, [rates[k].real, *(modes[1:, k] / modes[0, k]).real]))
    for _ in range(gmpy2.get_context().precision.bit_length()):
        mode = np.append(1, x[1:])
        shifted = matrix - np.diag([x[0]] * 3)
        x = x - inverse(np.column_stack([-mode, shifted[:, 1:]])) @ (shifted @ mode)
    return x


def _correlations(network: PerceptronDefinition, s: mpfr, terms: int) -> tuple[ExactArray, ExactArray]:
    """The Taylor coefficients of ⟨f₀ φ(ax)⟩ and of ⟨φ(ax) φ(bx)⟩ about s, by interpolation at close nodes.

    Both are derivatives of the loss by an output weight, so this serves every activation.
    """
    count, gradient = terms + SPARE_NODES, network.function("gradient", network.weights(4))
    step = gmpy2.exp2(-gmpy2.get_context().precision // count)
    offsets = [mpfr(k - count // 2) for k in range(count)]
    to_series = inverse(np.array([[x**k for k in range(count)] for x in offsets]))[:terms]
    to_series = to_series / vector(step**k for k in range(terms))[:, None]
    nodes, zero = [s + x * step for x in offsets], mpfr(0)
    teacher = vector(-gradient(vector([a, a, zero, zero]))[2] for a in nodes)
    units = np.zeros((count, count), dtype=object)
    for i, j in itertools.combinations_with_replacement(range(count), 2):
        units[i, j] = units[j, i] = gradient(vector([nodes[i], nodes[j], zero, mpfr(1)]))[2] + teacher[i]
    return to_series @ teacher, to_series @ units @ to_series.T
