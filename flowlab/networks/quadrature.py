"""Trapezoidal rules for averages of activations over a standard normal variable.

For a function that is analytic within α of the real axis, the error with a step h is about exp(−2πα/h)
(Trefethen and Weideman, SIAM Review 56, 2014). The step follows from the weights and from the precision at
each evaluation, so that the error stays below the rounding errors, and is measured along with them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from flowlab.models.averages import error_exponent, limited, rough
from flowlab.networks.activations import Activation
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.derivatives import stop_gradient, symbols
from flowlab.tracing.tape import Symbol

# A quadrature that would need more nodes than this gives NaN.
_MOST_NODES = 2**15
# Under the map x = sinh τ, the Gaussian's own decay lasts while |Im τ| < π/4.
_WIDEST_ANGLE = mpq(3, 5)


class Quadrature(NamedTuple):
    """A traced quadrature with `length` nodes."""

    length: Symbol
    # From the index of a node to the node and its weight, which includes the density.
    node: Callable[[Symbol], tuple[Symbol, Symbol]]

    def folded(self) -> Quadrature:
        """The positive half of a quadrature that is symmetric about 0, to average an even function."""

        def node(index: Symbol) -> tuple[Symbol, Symbol]:
            x, weight = self.node(index + self.length / 2)
            return x, 2 * weight

        return Quadrature(self.length / 2, node)


def quadrature_for(
    activation: Activation,
    slopes: Sequence[Number] | SymbolArray,
    offsets: Sequence[Number] | SymbolArray,
    like: Symbol,
) -> Quadrature:
    """A quadrature for products of φ(slope · x + offset) and its derivatives."""
    slopes, offsets = (stop_gradient(symbols(like.tape, x)) for x in (slopes, offsets))
    if activation.user_function is not None:
        return uniform(activation, functools.reduce(Symbol.maximum, map(_size, slopes)))
    return _clustered(activation, slopes, offsets)


def uniform(activation: Activation, steepest: Symbol) -> Quadrature:
    """A quadrature with equally spaced nodes, whose number grows in proportion to the steepest slope.

    It assumes only that the activation is analytic in its strip.
    """
    exponent = error_exponent(steepest)
    reach = rough(math.sqrt(2 * exponent)) + steepest * rough(2 * activation.growth)
    step = rough(2 * math.pi) / (reach + steepest * rough(1.2 * exponent / activation.strip))
    count, step = limited(2 * reach / step + 1, step, _MOST_NODES)

    def node(index: Symbol) -> tuple[Symbol, Symbol]:
        x = index * step - reach
        return x, _density(x, step)

    return Quadrature(count, node)


def _clustered(activation: Activation, slopes: SymbolArray, offsets: SymbolArray) -> Quadrature:
    """The trapezoidal rule in τ, where x = centre + width · sinh τ.

    The activation's singularities must lie on the imaginary axis. The nodes cluster where the steepest unit
    bends, so their number grows only as the logarithm of its slope.
    """
    slope, offset = slopes[0], offsets[0]
    for other, its_offset in zip(slopes[1:], offsets[1:], strict=True):
        pairs = (other, slope), (its_offset, offset)
        slope, offset = (_size(slope).if_less(_size(other), *pair) for pair in pairs)
    exponent, strip = error_exponent(slope), rough(activation.strip)
    reach = rough(math.sqrt(2 * exponent))
    centre = (-offset * slope / (slope * slope + 1)).maximum(-reach).minimum(reach)
    width = 1 / (1 + (slope / strip) ** 2).sqrt()

    # The sine of the angle at which each unit's nearest singularity lies in the plane of τ.
    P, Q = slopes * centre + offsets, np.array([_size(x) for x in slopes]) * width
    sines = 2 * strip / (np.sqrt(P * P + (strip + Q) ** 2) + np.sqrt(P * P + (strip - Q) ** 2))
    angle = functools.reduce(Symbol.minimum, sines).minimum(_WIDEST_ANGLE)
    step = rough(2 * math.pi) * angle / (exponent + centre * centre / 2)
    left, right = ((2 * (reach + side * centre) / width + 2).log() for side in (1, -1))
    count, step = limited((left + right) / step + 1, step, _MOST_NODES)

    def node(index: Symbol) -> tuple[Symbol, Symbol]:
        rising = (index * step - left).exp()
        falling = 1 / rising
        x = centre + (rising - falling) * (width / 2)
        return x, _density(x, step * (width / 2)) * (rising + falling)

    return Quadrature(count, node)


def _density(x: Symbol, factor: Symbol) -> Symbol:
    return (x * x * mpq(-1, 2)).exp() * (factor / (8 * x.like(1).arctan()).sqrt())


def _size(x: Symbol) -> Symbol:
    return x.apply("abs")
