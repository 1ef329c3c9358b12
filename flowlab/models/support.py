"""The average over a user's density on an interval, by the trapezoidal rule.

The interval is mapped to a line z, and z = centre + width · sinh τ. Coarser passes find where the density
lies, and how far its tails reach. The step falls as the precision rises, so the quadrature's error is
measured along with the rounding errors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.models.averages import Sample, error_exponent
from flowlab.models.sampled import Output
from flowlab.numbers.checks import exact
from flowlab.numbers.types import BoolArray, FloatArray, SymbolArray
from flowlab.tracing.derivatives import stop_gradient
from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol

# The step in τ is 2π times this over the error's exponent. A Gaussian decays while |Im τ| < π/4.
_ANGLE = 0.4
# The passes that find the density have this step, and reach this far in τ.
_COARSE_STEP, _COARSE_REACH, _PASSES = mpq(1, 4), 20, 5
# In them, a density below exp(−this) falls only as a power of its logarithm, so that it cannot underflow.
_TAIL = 10


@dataclass(frozen=True)
class Support:
    """The ends of an interval. None stands for an infinite one."""

    low: mpq | None
    high: mpq | None

    @staticmethod
    def read(given: Any) -> Support:
        """The interval from a user's pair (low, high)."""
        if np.shape(given) != (2,):
            raise InputError(f"support is {given!r}; expected its two ends, such as (0, np.inf)")
        low, high = (
            None if end is None or end == side * math.inf else exact(end, "an end of support")
            for end, side in zip(given, (-1, 1), strict=True)
        )
        if low is not None and high is not None and low >= high:
            raise InputError(f"support is {given!r}; expected the lower end first")
        return Support(low, high)

    def holds(self, x: FloatArray) -> BoolArray:
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return (x >= float(low)) & (x <= float(high))

    def point(self, z: Symbol) -> tuple[Symbol, Symbol]:
        """The point x of the interval that z on the line maps to, and dx/dz."""
        if self.low is None and self.high is None:
            return z, z.like(1)
        if self.high is None or self.low is None:
            x = self.low + z.exp() if self.high is None else self.high - z.exp()
            return x, z.exp()
        length = self.high - self.low
        return self.low + length * z.expit(), length * z.expit() * (-z).expit()

    def inside(self, x: Symbol, value: Symbol) -> Symbol:
        """`value`, or zero for an x that has been rounded to an end."""
        value = x.like(value) if self.low is None else x.like(self.low).if_less(x, value, 0)
        return value if self.high is None else x.if_less(self.high, value, 0)


WHOLE_LINE = Support(None, None)


def _positive(weight: Symbol) -> Symbol:
    """The weight, or zero in place of NaN. A density gives that far out, where its exponentials overflow."""
    return (-weight).if_less(0, weight, 0)


@dataclass(frozen=True)
class DensityAverage:
    """An `Average` whose weights are the density, scaled so that they add up to 1."""

    log_density: Output
    support: Support
    parameters = 0

    def sample(self, x: SymbolArray, p: SymbolArray) -> Sample:
        centre, width = self._place(stop_gradient(x))
        exponent = error_exponent(x[0])
        step = mpq(1, math.ceil(exponent / (2 * math.pi * _ANGLE)))
        nodes, tau, point, volume = self._nodes(centre, width, _COARSE_STEP, exponent, 6 * exponent)
        weight = self._weight(stop_gradient(x), point, volume)
        # A smooth maximum of |τ| over the nodes that count.
        least = nodes.total(weight) * x[0].like(-exponent).exp()
        reach = nodes.total(weight.if_less(least, 0, (4 * abs(tau)).exp())).log() / 4 + _COARSE_STEP
        nodes, _, point, volume = self._nodes(centre, width, step, reach, 6 * exponent)
        weight = self._weight(x, point, volume)
        return Sample(nodes, weight / nodes.total(weight), point, point[:0])

    def _weight(self, x: SymbolArray, point: SymbolArray, volume: Symbol) -> Symbol:
        return _positive(volume * self.log_density(x, point)[0].exp())

    def _place(self, x: SymbolArray) -> tuple[Symbol, Symbol]:
        """The density's centre, from the mean in τ, and its width, a quarter of 1/∫p².

        Both exist whatever the tails.
        """
        centre, width = x[0].like(0), x[0].like(1)
        for _ in range(_PASSES):
            nodes, tau, point, volume = self._nodes(centre, width, _COARSE_STEP, _COARSE_REACH, 100)
            level = self.log_density(x, point)[0]
            level = level.if_less(-_TAIL, -_TAIL * (1 + (-level / _TAIL).log()), level)
            weight = _positive(volume * level.exp())
            spacing = width * tau.cosh() * _COARSE_STEP
            mass, moment, squares = nodes.total([weight, weight * tau, weight * weight / spacing])
            centre, width = centre + width * (moment / mass).sinh(), mass * mass / squares / 4
        return centre, width

    def _nodes(
        self, centre: Symbol, width: Symbol, step: mpq, reach: Symbol | int, most_z: int
    ) -> tuple[SumRange, Symbol, SymbolArray, Symbol]:
        """The range of the sum, and the τ, x and dx of its node.

        On a half-line or an interval z keeps within `most_z`, so that eᶻ is in range.
        """
        far = centre.like(reach)
        far = far if self.support == WHOLE_LINE else far.minimum((most_z / width).arcsinh())
        nodes = SumRange.line(2 * far / step + 1)
        tau = nodes.column * step - far
        point, slope = self.support.point(centre + width * tau.sinh())
        volume = self.support.inside(point, nodes.within(slope * width * tau.cosh() * step))
        return nodes, tau, np.array([point]), volume
