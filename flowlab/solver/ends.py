"""The ways in which a run ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """Why a run ended. Each is equal to its own name in lower case."""

    REACHED = "reached"
    EVENT = "event"
    STEP_UNIT = "step_unit"
    DERIVATIVE_UNIT = "derivative_unit"
    LINEAR_UNIT = "linear_unit"
    DEAD_UNIT = "dead_unit"
    LEFT_CHART = "left_chart"
    NOT_UNIQUE = "not_unique"
    BLOW_UP = "blow_up"
    NOT_FINITE = "not_finite"
    WORK_LIMIT = "work_limit"


# The ends at which the weights are singular.
SINGULAR = frozenset({Reason.STEP_UNIT, Reason.DERIVATIVE_UNIT, Reason.LINEAR_UNIT, Reason.DEAD_UNIT})


@dataclass(frozen=True)
class Ending:
    reason: Reason
    # What happened and what to try, if there is more to say than the reason's own sentence.
    detail: str = ""
    # At a singularity, the fastest coordinate goes as |t* − t| to this power.
    exponent: float | None = None
    # If so, the steps could not reach the end, and the last row precedes it.
    is_beyond: bool = False

    def message(self, t: float, sentences: Mapping[Reason, str]) -> str:
        return f"At t = {t:.10g} {self.sentence(sentences)}"

    def sentence(self, sentences: Mapping[Reason, str]) -> str:
        """`sentences` are the model's, for the ends that only it has."""
        sentence = sentences.get(self.reason) or _SENTENCES.get(self.reason, f"the run met a {self.reason}.")
        return self.detail or sentence.format(exponent=self.exponent)


_SENTENCES = {
    Reason.REACHED: "the run reached its end time.",
    Reason.EVENT: "an event stopped the run. To go past it, give it stop=False.",
    Reason.LEFT_CHART: "the run left the domain of its chart. Try another, or chart='auto'.",
    Reason.NOT_UNIQUE: "the solution is not unique beyond this point. Move the start, or damp the flow.",
    Reason.BLOW_UP: (
        "the solution is singular: its fastest coordinate goes as |t* - t|^{exponent:.4g}. "
        "End the run earlier, or change to variables that stay smooth there."
    ),
    Reason.NOT_FINITE: (
        "the equation gave NaN or overflowed, however short the step. "
        "The solution so far is kept. Check the function's domain just beyond this point."
    ),
    Reason.WORK_LIMIT: (
        "the run reached max_steps, or the limit on calls of a field in Python. "
        "The solution so far is kept. Raise max_steps, or ask for less accuracy."
    ),
}
