"""Activations and their Gaussian averages. Throughout, a and b have variance q and covariance c."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import asin, pi, sqrt

import numpy as np
from scipy.special import erf

from flowlab.base.errors import InputError
from flowlab.meanfield.quadrature import Elementwise, pair_average
from flowlab.numbers import checks
from flowlab.numbers.types import FloatArray


@dataclass(frozen=True)
class Activation:
    """An activation φ of your own, whose Gaussian averages are taken by quadrature.

    Parameters
    ----------
    function, derivative : callable
        φ and φ′. Each acts on every entry of an array, and keeps its shape.
    kinks : sequence of float, default (0.0,)
        The points between which both are smooth.

    Raises
    ------
    InputError
        If a function does not keep the shape of an array, or `derivative` is not the slope of `function`.

    Examples
    --------
    For φ(a) = |a|, the mean of φ(a)² is the variance of a.

    >>> phi = fl.meanfield.Activation(np.abs, np.sign, kinks=[0])
    >>> shape = fl.meanfield.Architecture([10, 10, 1], phi, weight_variance=2, bias_variance=0)
    >>> fl.meanfield.predict(shape, samples=4).forward_variance.round(9).tolist()
    [1.0, 2.0]
    """

    function: Elementwise
    derivative: Elementwise
    kinks: Sequence[float] = (0.0,)

    def __post_init__(self) -> None:
        object.__setattr__(self, "kinks", tuple(checks.array("kinks", self.kinks).flat))
        probe = np.array([[-1.37, -0.41, 0.53, 1.29]])  # off the round numbers, where kinks lie
        for name, given in (("function", self.function), ("derivative", self.derivative)):
            try:
                keeps_shape = np.shape(given(probe)) == probe.shape
            except (TypeError, ValueError):
                keeps_shape = False
            if not keeps_shape:
                raise InputError(f"{name} is {given!r}; expected a function of an array that keeps its shape")
        step = 1e-6
        given_slope = np.asarray(self.derivative(probe), dtype=float)
        slope = (self.function(probe + step) - self.function(probe - step)) / (2 * step)
        if not np.allclose(given_slope, slope, rtol=1e-4, atol=1e-6):
            raise InputError(f"derivative is {given_slope[0]} at {probe[0]}; expected the slope, {slope[0]}")


class Averages:
    """The Gaussian averages of an activation, by quadrature. Subclasses have closed forms."""

    def __init__(self, phi: Activation) -> None:
        self.function, self.derivative, self.kinks = phi.function, phi.derivative, phi.kinks

    def value_product(self, q: float, c: float) -> float:
        """E[φ(a) φ(b)]"""
        return pair_average(self.function, self.function, q, c, self.kinks)

    def slope_product(self, q: float, c: float) -> float:
        """E[φ′(a) φ′(b)]"""
        return pair_average(self.derivative, self.derivative, q, c, self.kinks)

    def stretch_products(self, q: float) -> tuple[float, float]:
        """E[φ(a) · aφ′(a)] and E[(aφ′(a))²]. aφ′(a) is how φ(a) changes as a is stretched."""

        def stretch(a: FloatArray) -> FloatArray:
            return a * self.derivative(a)

        return (
            pair_average(self.function, stretch, q, q, self.kinks),
            pair_average(stretch, stretch, q, q, self.kinks),
        )


class _Erf(Averages):
    def value_product(self, q: float, c: float) -> float:
        return 2 / pi * asin(2 * c / (1 + 2 * q))

    def slope_product(self, q: float, c: float) -> float:
        return 4 / pi / sqrt((1 + 2 * (q - c)) * (1 + 2 * (q + c)))

    def stretch_products(self, q: float) -> tuple[float, float]:
        common = q * self.slope_product(q, q)
        return common / (1 + 2 * q), common / (1 + 4 * q)


class _Relu(Averages):
    def value_product(self, q: float, c: float) -> float:
        return q * sqrt(max(1 - (c / q) ** 2, 0)) / (2 * pi) + c * self.slope_product(q, c)

    def slope_product(self, q: float, c: float) -> float:
        return 1 / 4 + asin(min(max(c / q, -1), 1)) / (2 * pi)

    def stretch_products(self, q: float) -> tuple[float, float]:
        return q / 2, q / 2


class _Linear(Averages):
    def value_product(self, q: float, c: float) -> float:
        return c

    def slope_product(self, q: float, c: float) -> float:
        return 1.0

    def stretch_products(self, q: float) -> tuple[float, float]:
        return q, q


NAMED = {
    "erf": _Erf(Activation(erf, lambda a: 2 / sqrt(pi) * np.exp(-a * a))),
    "relu": _Relu(Activation(lambda a: np.maximum(a, 0), lambda a: (a > 0).astype(float))),
    "linear": _Linear(Activation(np.positive, np.ones_like)),
    "tanh": Averages(Activation(np.tanh, lambda a: 1 - np.tanh(a) ** 2)),
}


def averages_of(activation: str | Activation) -> Averages:
    """The averages of a built-in activation, given by its name, or of a user's."""
    return NAMED[activation] if isinstance(activation, str) else Averages(activation)
