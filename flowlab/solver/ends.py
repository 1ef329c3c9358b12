"""The ways in which a run ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    """Why a run ended. Each member is a string, equal to its name in lower case.

    A run has it as ``run.end.reason``, and ``run.end.message`` says what happened and what to try.

    Attributes
    ----------
    REACHED
        The run came to its end time.
    EVENT
        An event stopped it.
    STEP_UNIT
        The natural flow left weight space: some input weight grows without bound.
    DERIVATIVE_UNIT
        The natural flow left weight space: units merge, and their output weights grow without bound.
    LINEAR_UNIT
        The natural flow left weight space: an input weight vanishes, and its output weight diverges.
    DEAD_UNIT
        The natural flow ended where an output weight, or the share of a mixture's component, vanishes.
    LEFT_CHART
        The run left the domain of its chart.
    NOT_UNIQUE
        More than one solution goes on, or switches accumulate at one instant.
    BLOW_UP
        The solution has any other singularity at a finite time.
    NOT_FINITE
        The field gave NaN or overflowed, however short the step.
    WORK_LIMIT
        The limit on work was reached.

    Examples
    --------
    >>> run = fl.solve(lambda t, y: -y, (0, 1), [1])
    >>> run.end.reason is fl.Reason.REACHED
    True
    >>> run.end.reason == "reached"
    True
    """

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
    """How a run ended, as the solver or the system reports it."""

    reason: Reason
    # What happened and what to try, if there is more to say than the reason's own sentence.
    detail: str = ""
    # At a singularity, the fastest coordinate goes as |t* − t| to this power.
    exponent: float | None = None
    # Whether the end lies beyond the last row, because the steps could not reach it.
    is_beyond: bool = False

    def message(self, t: float, sentences: Mapping[Reason, str]) -> str:
        """What happened and when, for the user."""
        return f"At t = {t:.10g} {self.sentence(sentences)}"

    def sentence(self, sentences: Mapping[Reason, str]) -> str:
        """What happened, without the time. `sentences` are a model's, for the ends that only it has."""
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
