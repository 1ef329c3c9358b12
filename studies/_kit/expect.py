"""Expectations: claims that are stated before there is a measurement.

Each function takes the arguments of its namesake in `claims`, but for the measurement, and refuses a band
that could hardly be missed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowlab import InputError
from studies._kit import claims
from studies._kit.claims import Claim, Real
from studies._kit.estimates import Estimate


@dataclass(frozen=True)
class Expectation:
    """A name, a prediction and a tolerance. Call it with the measurement to get the claim."""

    judge: Callable[..., Claim]
    name: str
    stated: tuple[Any, ...]
    options: dict[str, Any] = field(default_factory=dict)

    def __call__(self, measured: Any, *, of: object = None) -> Claim:
        """`of` names the case, where one expectation serves several."""
        name = self.name if of is None else f"{of}: {self.name}"
        return self.judge(name, *self.stated, measured, **self.options)


def close(
    name: str, predicted: Real, *, rtol: Real = 0, atol: Real = 0, expected: bool = True
) -> Expectation:
    """As `kit.close`. The tolerance must be under half of a prediction other than zero."""
    stated = Expectation(claims.close, name, (predicted,), {"rtol": rtol, "atol": atol, "expected": expected})
    stated(predicted)  # checks the arguments now
    allowed = atol + rtol * abs(predicted)
    if expected and predicted != 0 and not allowed < abs(predicted) / 2:
        raise InputError(
            f"the claim {name!r} allows {float(predicted):.3g} ± {float(allowed):.2g}; "
            "expected a tolerance under half of the prediction"
        )
    return stated


def within_errors(name: str, predicted: Real, **options: Any) -> Expectation:
    """As `kit.within_errors`. A prediction of zero must have a `rival` or a `resolution`."""
    stated = Expectation(claims.within_errors, name, (predicted,), options)
    claim = stated(Estimate(predicted, 0))  # checks the arguments now
    if claim.expected and predicted == 0 and all(options.get(key) is None for key in ("rival", "resolution")):
        raise InputError(
            f"the claim {name!r} predicts 0, which any noise meets; expected rival or resolution"
        )
    return stated


def at_most(name: str, bound: Real, *, expected: bool = True) -> Expectation:
    """As `kit.at_most`, with a finite bound."""
    return _bounded(claims.at_most, name, (bound,), expected)


def at_least(name: str, bound: Real, *, expected: bool = True) -> Expectation:
    """As `kit.at_least`, with a finite bound."""
    return _bounded(claims.at_least, name, (bound,), expected)


def between(name: str, low: Real, high: Real, *, expected: bool = True) -> Expectation:
    """As `kit.between`, with finite bounds in order."""
    if low > high:
        raise InputError(f"the claim {name!r} got low={low}, high={high}; expected low ≤ high")
    return _bounded(claims.between, name, (low, high), expected)


def equal(name: str, predicted: Any, *, expected: bool = True) -> Expectation:
    """As `kit.equal`."""
    return Expectation(claims.equal, name, (predicted,), {"expected": expected})


def _bounded(judge: Callable[..., Claim], name: str, bounds: tuple[Real, ...], expected: bool) -> Expectation:
    for bound in bounds:
        if not abs(bound) < math.inf:
            raise InputError(f"the claim {name!r} got the bound {bound}; expected a finite number")
    return Expectation(judge, name, bounds, {"expected": expected})
