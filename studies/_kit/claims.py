"""Claims: a prediction, a measurement, and a verdict that is computed from the two."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from numbers import Integral
from typing import TypeAlias

import mpmath
import numpy as np

from flowlab import InputError
from studies._kit.estimates import Estimate

Real: TypeAlias = float | mpmath.mpf
Label: TypeAlias = str | float | np.generic | Enum  # `float` takes in counts and truth values
Value = bool | int | float | str


@dataclass(frozen=True)
class Claim:
    """A prediction, a measurement, and whether they meet the criterion.

    `expected` is false for a statement that ought to fail, such as a misprinted formula.
    """

    name: str
    predicted: Value
    measured: Value
    criterion: str
    holds: bool
    expected: bool = True
    standard_error: float | None = None

    def __post_init__(self) -> None:
        # NaN fails every comparison, so it would pass for the refutation of anything.
        if not self.expected and "nan" in (self.predicted, self.measured):
            raise InputError(f"the claim {self.name!r} got NaN; expected a number to refute it with")

    @property
    def as_expected(self) -> bool:
        return self.holds == self.expected


def close(
    name: str, predicted: Real, measured: Real, *, rtol: Real = 0, atol: Real = 0, expected: bool = True
) -> Claim:
    """Claim that |measured − predicted| ≤ atol + rtol |predicted|."""
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf and rtol + atol > 0):
        raise InputError(f"the claim {name!r} got rtol={rtol}, atol={atol}; expected a positive tolerance")
    allowed = atol + rtol * abs(predicted)
    criterion = f"within {float(allowed):.2g}" if atol else f"within {float(rtol):.2g}, relative"
    holds = abs(measured - predicted) <= allowed < math.inf
    return Claim(name, _plain(predicted), _plain(measured), criterion, bool(holds), expected)


def within_errors(
    name: str,
    predicted: Real,
    measured: Estimate,
    *,
    k: float = 4,
    bias: float = 0,
    rival: Real | None = None,
    resolution: Real | None = None,
    expected: bool = True,
) -> Claim:
    """Claim that |measured − predicted| ≤ k standard errors + bias, and that this band is narrow.

    `bias` bounds the neglected terms. The band must be narrower than `resolution` and than the distance to
    `rival`, a competing prediction, which the same band must reject. With neither, the resolution is half of
    the prediction; zero has no such scale, so give it one. Noise refutes nothing: a statement that ought to
    fail is judged by the band alone.

    The default k suits a report of some hundred claims: a true one fails once in 16,000 seeds.
    """
    if resolution is not None and not 0 < resolution < math.inf:
        raise InputError(f"the claim {name!r} got resolution={resolution}; expected a positive number")
    if rival is not None and not 0 < abs(rival - predicted) < math.inf:
        raise InputError(f"the claim {name!r} got rival={rival}; expected a number other than the prediction")
    if rival is None and resolution is None and predicted != 0:
        resolution = abs(predicted) / 2
    band = k * measured.error + bias
    holds = abs(measured.value - predicted) <= band < math.inf
    criterion, demands = f"within {k:g} standard errors" + (f" plus {bias:.2g}" if bias else ""), []
    if expected and resolution is not None:
        holds = holds and band < resolution
        demands.append(f"be under {float(resolution):.2g}")
    if expected and rival is not None:
        holds = holds and band < min(abs(rival - predicted), abs(rival - measured.value))
        demands.append(f"exclude the rival prediction {float(rival):.4g}")
    if demands:
        criterion += f". That margin is {band:.2g}, and must {' and '.join(demands)}"
    return Claim(
        name, _plain(predicted), _plain(measured.value), criterion, bool(holds), expected, measured.error
    )


def at_most(name: str, bound: Real, measured: Real | Estimate, *, expected: bool = True) -> Claim:
    """Claim that measured ≤ bound. An `Estimate` must clear the bound by `MARGIN` standard errors."""
    return _bounded(name, _plain(bound), "at most", -math.inf, bound, measured, expected)


def at_least(name: str, bound: Real, measured: Real | Estimate, *, expected: bool = True) -> Claim:
    """Claim that measured ≥ bound. An `Estimate` must clear the bound by `MARGIN` standard errors."""
    return _bounded(name, _plain(bound), "at least", bound, math.inf, measured, expected)


def between(name: str, low: Real, high: Real, measured: Real | Estimate, *, expected: bool = True) -> Claim:
    """Claim that low ≤ measured ≤ high. An `Estimate` must clear both by `MARGIN` standard errors."""
    return _bounded(name, f"{float(low):.6g} to {float(high):.6g}", "in range", low, high, measured, expected)


def equal(name: str, predicted: Label, measured: Label, *, expected: bool = True) -> Claim:
    """Claim that two labels, counts or truth values are the same."""
    stated, found = _plain(predicted), _plain(measured)
    return Claim(name, stated, found, "equal", stated == found, expected)


MARGIN = 3


def _bounded(
    name: str,
    predicted: Value,
    criterion: str,
    low: Real,
    high: Real,
    measured: Real | Estimate,
    expected: bool,
) -> Claim:
    if isinstance(measured, Estimate):
        holds = low + MARGIN * measured.error <= measured.value <= high - MARGIN * measured.error
        criterion += f", by {MARGIN} standard errors"
        return Claim(
            name, predicted, _plain(measured.value), criterion, bool(holds), expected, measured.error
        )
    return Claim(name, predicted, _plain(measured), criterion, bool(low <= measured <= high), expected)


def _plain(value: Real | Label | np.ndarray) -> Value:
    """A value that JSON can carry: long and non-finite numbers become strings."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item()
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, bool | str):
        return value
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, mpmath.mpf) and mpmath.isfinite(value) and value != float(value):
        return mpmath.nstr(value, max(17, int(value.man.bit_length() * math.log10(2))))
    return float(value) if math.isfinite(value) else str(float(value))
