"""How a claim reads, on the terminal and in the report."""

from __future__ import annotations

import flowlab as fl
from studies._kit.claims import Claim, Value
from studies._kit.estimates import Estimate
from studies._kit.findings import ClaimGroup

SIGNS = {"at most": "≤ ", "at least": "≥ "}
ENDS_IN_WORDS = {reason.value: reason.replace("_", " ") for reason in fl.Reason}


def predicted(claim: Claim) -> str:
    """The prediction as text. A bound gets its sign, so that it is not read as a predicted value."""
    return SIGNS.get(claim.criterion.partition(",")[0], "") + _shown(claim.predicted)


def measured(claim: Claim) -> str:
    if claim.standard_error is None:
        return _shown(claim.measured)
    return format(Estimate(float(claim.measured), claim.standard_error))


def verdict(claim: Claim) -> str:
    if claim.as_expected:
        return "holds" if claim.holds else "fails, as expected"
    return "HOLDS, unexpectedly" if claim.holds else "FAILS"


def heading(group: ClaimGroup, figure: int) -> str:
    """The heading over a group of claims that stands under the figure of this number."""
    if not group.is_drawn:
        return f"Related claims, not drawn in Figure {figure}"
    return f"Claims on Figure {figure}" + (f" ({', '.join(group.panels)})" if group.panels else "")


def _shown(value: Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str):
        return ENDS_IN_WORDS.get(value, value)
    return f"{value:.6g}" if isinstance(value, float) else str(value)
