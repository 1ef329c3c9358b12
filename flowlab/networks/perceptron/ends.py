"""The ends at which a network leaves weight space: their messages, and how the weights approach each."""

from collections.abc import Callable

from flowlab.flows.systems.ends import CLEAR_POWER
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab.solver.ends import Ending, Reason
from flowlab_charts import Shape

_GO_ON = "To continue analytically, pass through=True (--through); or damp the flow (--damping)."

MESSAGES = {
    Reason.STEP_UNIT: (
        "one unit became a step: its w ran to infinity as its v went to zero. "
        f"The flow has left weight space, though the function stays finite. {_GO_ON}"
    ),
    Reason.DERIVATIVE_UNIT: (
        "two units merged into a unit and its derivative: their w met as their v ran to opposite "
        f"infinities. The flow has left weight space, though the function stays finite. {_GO_ON}"
    ),
    Reason.LINEAR_UNIT: (
        "one unit became linear: its w went to zero as its v ran to infinity. "
        f"The flow has left weight space, though the function stays finite. {_GO_ON}"
    ),
    Reason.DEAD_UNIT: (
        "one unit died: its v went to zero at a finite w, where the Fisher matrix is singular and the "
        "flow is not defined. Damp the flow to go on."
    ),
}

# For an end that was only recognised from the last steps, and so cannot be passed.
_DAMP = "The flow has left weight space. Damp it to go on."
DETAILS = {
    Reason.STEP_UNIT: f"one unit became a step: its w ran to infinity. {_DAMP}",
    Reason.LINEAR_UNIT: f"one unit became linear: its w went to zero as its v ran to infinity. {_DAMP}",
    Reason.DERIVATIVE_UNIT: (
        f"two units merged into a unit and its derivative, as their v ran to infinity. {_DAMP}"
    ),
    Reason.DEAD_UNIT: "",
}


def name_end(
    shape: Shape, near: ExactArray, far: ExactArray, power: Callable[..., NumberArray]
) -> Ending | None:
    """The end that the weights approach, from the powers of t* − t that they follow, or None."""
    (w, v), (far_w, far_v) = shape.split(near), shape.split(far)
    inputs, outputs = power(abs(w).max(axis=1), abs(far_w).max(axis=1)), power(abs(v), abs(far_v))
    signs = {
        Reason.STEP_UNIT: any(inputs < -CLEAR_POWER),
        Reason.LINEAR_UNIT: any((inputs > CLEAR_POWER) & (outputs < -CLEAR_POWER)),
        Reason.DERIVATIVE_UNIT: sum(outputs < -CLEAR_POWER) >= 2,
        Reason.DEAD_UNIT: any(outputs > CLEAR_POWER),
    }
    return next((Ending(reason, DETAILS[reason]) for reason, holds in signs.items() if holds), None)
