"""Expectations: claims that are stated before there is a measurement.

Each function takes the arguments of the function of the same name in `claims`, without the measurement. It
refuses a band so wide that almost any measurement would lie in it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from flowlab import InputError
from studies._kit import claims
from studies._kit.claims import Claim, Label, Real
from studies._kit.estimates import Estimate

Measured = TypeVar("Measured")


@dataclass(frozen=True)
class Expectation(Generic[Measured]):
    """A name, a prediction and a tolerance. Call it with the measurement to get the claim."""

    name: str
    judge: Callable[[str, Measured], Claim]

    def __call__(self, measured: Measured, *, of: object = None) -> Claim:
        """The claim for this measurement. `of` names the case, where one expectation serves several."""
        return self.judge(self.name if of is None else f"{of}: {self.name}", measured)


def close(
    name: str, predicted: Real, *, rtol: Real = 0, atol: Real = 0, expected: bool = True
) -> Expectation[Real]:
    """Expect a number within atol + rtol |predicted|, which must be under half of a non-zero prediction."""

    def judge(name: str, measured: Real) -> Claim:
        return claims.close(name, predicted, measured, rtol=rtol, atol=atol, expected=expected)

    judge(name, predicted)  # checks the arguments now
    allowed = atol + rtol * abs(predicted)
    if expected and predicted != 0 and not allowed < abs(predicted) / 2:
        raise InputError(
            f"the claim {name!r} allows {float(predicted):.3g} ± {float(allowed):.2g}; "
            "expected a tolerance under half of the prediction"
        )
    return Expectation(name, judge)


def within_errors(
    name: str,
    predicted: Real,
    *,
    k: float = 4,
    bias: float = 0,
    rival: Real | None = None,
    resolution: Real | None = None,
    expected: bool = True,
) -> Expectation[Estimate]:
    """Expect an estimate within k standard errors + bias. A prediction of 0 needs `rival` or `resolution`."""

    def judge(name: str, measured: Estimate) -> Claim:
        return claims.within_errors(
            name, predicted, measured, k=k, bias=bias, rival=rival, resolution=resolution, expected=expected
        )

    judge(name, Estimate(predicted, 0))  # checks the arguments now
    if expected and predicted == 0 and rival is None and resolution is None:
        raise InputError(
            f"the claim {name!r} predicts 0, which any noise meets; expected rival or resolution"
        )
    return Expectation(name, judge)


def at_most(name: str, bound: Real, *, expected: bool = True) -> Expectation[Real | Estimate]:
    """Expect a measurement of at most `bound`, which must be finite."""
    _check_finite(name, bound)
    return Expectation(name, lambda name, measured: claims.at_most(name, bound, measured, expected=expected))


def at_least(name: str, bound: Real, *, expected: bool = True) -> Expectation[Real | Estimate]:
    """Expect a measurement of at least `bound`, which must be finite."""
    _check_finite(name, bound)
    return Expectation(name, lambda name, measured: claims.at_least(name, bound, measured, expected=expected))


def between(name: str, low: Real, high: Real, *, expected: bool = True) -> Expectation[Real | Estimate]:
    """Expect a measurement from `low` to `high`, which must be finite and in order."""
    if low > high:
        raise InputError(f"the claim {name!r} got low={low}, high={high}; expected low ≤ high")
    _check_finite(name, low, high)
    return Expectation(
        name, lambda name, measured: claims.between(name, low, high, measured, expected=expected)
    )


def equal(name: str, predicted: Label, *, expected: bool = True) -> Expectation[Label]:
    """Expect exactly this label, count or truth value."""
    return Expectation(
        name, lambda name, measured: claims.equal(name, predicted, measured, expected=expected)
    )


def _check_finite(name: str, *bounds: Real) -> None:
    for bound in bounds:
        if not abs(bound) < math.inf:
            raise InputError(f"the claim {name!r} got the bound {bound}; expected a finite number")
