"""Means and fitted lines, with their standard errors."""

from __future__ import annotations

import decimal
import math
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from flowlab import InputError

# For a formula that gives a number for a number, and an array for an array.
Numbers = TypeVar("Numbers", float, np.ndarray)


class Estimate(NamedTuple):
    """A measured value and its standard error."""

    value: float
    error: float

    def __format__(self, spec: str) -> str:
        """Write "value ± error", by default down to the error's second digit."""
        if spec or not (0 < self.error < math.inf and math.isfinite(self.value)):
            return f"{self.value:{spec or 'g'}} ± {self.error:{spec or '.2g'}}"
        place = math.floor(math.log10(self.error)) - 1
        if -7 <= place <= 0:
            return format(self, f"z.{-place}f")
        digits = math.floor(math.log10(max(abs(self.value), self.error))) - place
        return f"{self.value:.{min(digits, 16)}e} ± {self.error:.1e}"

    def minus(self, other: Estimate) -> Estimate:
        """The difference from an independent estimate."""
        return Estimate(self.value - other.value, math.hypot(self.error, other.error))

    def times(self, factor: float) -> Estimate:
        return Estimate(float(factor * self.value), float(abs(factor) * self.error))


class Line(NamedTuple):
    """y = intercept + slope · x. The errors suppose independent residuals of one variance."""

    slope: float
    intercept: float
    slope_error: float
    intercept_error: float


def rounded_up(bound: float | np.floating, spec: str = ".0e") -> str:
    """A bound in a format of the type e, f or %, rounded up so that "within" it stays true."""
    if not math.isfinite(bound):
        return format(bound, spec)
    with decimal.localcontext(rounding=decimal.ROUND_CEILING):
        text = format(decimal.Decimal(repr(float(bound))), spec)
    return format(float(text), spec) if spec.endswith("e") else text


def sample_mean(samples: ArrayLike) -> Estimate:
    """The mean of independent samples."""
    values = _finite_vector("samples", samples, fewest=2)
    return Estimate(float(values.mean()), float(values.std(ddof=1) / np.sqrt(values.size)))


def fit_line(x: ArrayLike, y: ArrayLike) -> Line:
    """The least-squares line."""
    x, y = _finite_vector("x", x, fewest=3), _finite_vector("y", y, fewest=3)
    if x.size != y.size:
        raise InputError(f"got {x.size} values of x and {y.size} of y; expected as many of each")
    (slope, intercept), covariance = np.polyfit(x, y, 1, cov=True)
    return Line(float(slope), float(intercept), *np.sqrt(np.diag(covariance)).tolist())


def fit_power_law(x: ArrayLike, y: ArrayLike) -> Line:
    """y = exp(intercept) · x^slope, fitted in the logarithms."""
    x, y = _finite_vector("x", x, fewest=3), _finite_vector("y", y, fewest=3)
    if (least := min(x.min(), y.min())) <= 0:
        raise InputError(f"a power law got the value {least}; expected positive x and y")
    return fit_line(np.log(x), np.log(y))


def last_slope(x: np.ndarray, y: np.ndarray) -> float | np.ndarray:
    """The exponent p of y ∝ xᵖ between the last two points. A matrix y gives an array, one p a column."""
    return np.log(y[-1] / y[-2]) / np.log(x[-1] / x[-2])


def _finite_vector(name: str, values: ArrayLike, fewest: int) -> np.ndarray:
    vector = np.asarray(values, dtype=float)
    if vector.ndim != 1 or vector.size < fewest:
        raise InputError(f"{name} has shape {vector.shape}; expected a vector of {fewest} or more values")
    if not np.isfinite(vector).all():
        raise InputError(f"{name} holds {vector[~np.isfinite(vector)][0]}; expected finite values")
    return vector
