"""The undamped natural flow of a network whose averages are sums, where a unit may become a step."""

from __future__ import annotations

import numpy as np

from flowlab.flows.systems.ends import CLEAR_POWER, ExtrapolatedEnding, Extrapolation
from flowlab.flows.systems.flow import Frame, with_event
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models.state import StateLayout
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.ends import DETAILS
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Entry, EventSpec, Mode, Role, Tolerance
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts import Shape

# However loose the tolerance, no smaller w is taken for a step.
_STEEP = 1e10


class StepUnitSystem(SmoothSystem):
    """Stops before a unit becomes a step, and extrapolates the time of that end.

    A run cannot go nearer, because the number of a quadrature's nodes grows with the largest w.
    """

    definition: PerceptronDefinition

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        mode, chart = super().build(frame, tolerance), frame.chart
        if not chart.is_weights:
            return mode
        program = _below(StateLayout(self.objective, chart), self.definition.shape)
        hint = self.traced(program, None, [max(1 / tolerance.rtol, _STEEP)])
        return with_event(mode, hint, EventSpec(Role.HINT, "steep"))

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        if event.name != "steep":
            return super().transition(mode, event, tolerance)
        ahead, k = Extrapolation(mode, event), np.argmax(abs(event.y))
        # The error of t* is of order (t* − t)², which is that of 1/w.
        exponent, left = ahead.law(point[k] for point in ahead.points)
        if -10 < exponent < -CLEAR_POWER and 0 < left / event.t < 1e-3:
            detail = DETAILS[Reason.STEP_UNIT]
            return ExtrapolatedEnding(Reason.STEP_UNIT, detail, exponent, is_beyond=True, time_left=left)
        return super().build(mode.frame, tolerance), event.y


@cached
def _below(layout: StateLayout, shape: Shape) -> Program:
    """A function that is positive while the norm of all the w is below its extra parameter."""
    return layout.program(
        lambda state: 1 - sum(shape.split(state.y)[0].ravel() ** 2) / state.extra[0] ** 2, 1
    )
