"""How a claim reads, on the terminal and in the report."""

from __future__ import annotations

from studies._kit.claims import Claim, Value
from studies._kit.estimates import Estimate

SIGNS = {"at most": "≤ ", "at least": "≥ "}


def predicted(claim: Claim) -> str:
    """A bound carries its sign, so that it is not read as a predicted value."""
    return SIGNS.get(claim.criterion.partition(",")[0], "") + _shown(claim.predicted)


def measured(claim: Claim) -> str:
    if claim.standard_error is None:
        return _shown(claim.measured)
    return format(Estimate(float(claim.measured), claim.standard_error))


def verdict(claim: Claim) -> str:
    if claim.as_expected:
        return "holds" if claim.holds else "fails, as expected"
    return "HOLDS, unexpectedly" if claim.holds else "FAILS"


def _shown(value: Value) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
