"""The undamped natural flow of a network whose averages are sums, where a unit may become a step."""

from __future__ import annotations

import dataclasses

import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.composition import stack
from flowlab.flows.systems.ends import CLEAR_POWER
from flowlab.flows.systems.flow import Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models.state import Layout
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.ends import DETAILS
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.multiprecision import precision
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent
from flowlab.solver.system import Entry, EventSpec, InitialValueProblem, Mode, Role, Tolerance
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab_charts import Shape

# However loose the tolerance, no smaller w is taken for a step.
_STEEP = 1e10


class StepUnitSystem(SmoothSystem):
    """A quadrature's nodes grow with the largest w.

    So the run stops before that end, and extrapolates its time.
    """

    definition: PerceptronDefinition

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        mode, chart = super().build(frame, tolerance), frame.chart
        if not chart.is_weights:
            return mode
        program = _below(Layout(self.objective, chart), self.definition.shape)
        hint = self.traced(program, None, [max(1 / tolerance.rtol, _STEEP)])
        return dataclasses.replace(
            mode,
            event_function=stack([*filter(None, [mode.event_function]), hint]),
            event_specs=(*mode.event_specs, EventSpec(Role.HINT, "steep")),
        )

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        if event.name != "steep":
            return super().transition(mode, event, tolerance)
        left, exponent = self._extrapolated(event.y)
        if -10 < exponent < -CLEAR_POWER and 0 < left / event.t < 1e-3:
            return Ending(Reason.STEP_UNIT, DETAILS[Reason.STEP_UNIT], exponent, is_beyond=True)
        return super().build(mode.frame, tolerance), event.y

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason is Reason.STEP_UNIT:
            solution.t += self._extrapolated(solution.last()[2])[0]
        return super().explain(ivp, solution, ending)

    def _extrapolated(self, y: np.ndarray) -> tuple[mpfr, float]:
        """t* − t and p, if the largest weight goes as (t* − t)ᵖ. Then y/ẏ is (t − t*)/p.

        The error of t* is of order (t* − t)², which is that of 1/w.
        """
        field, k = self.general_field(self.structure.weights, None), np.argmax(abs(y))
        with precision(DOUBLE_DOUBLE.bits + 32):
            velocity = field([mpfr(0), *y])
            lapse = abs(y[k] / velocity[k]) * 2.0**-50
            later = y + velocity * lapse
            exponent = lapse / (later[k] / field([mpfr(0), *later])[k] - y[k] / velocity[k])
            return -exponent * y[k] / velocity[k], float(exponent)


@cached
def _below(layout: Layout, shape: Shape) -> Program:
    return layout.program(lambda state: 1 - sum(shape.split(state.y)[0].ravel() ** 2) / state.own[0] ** 2, 1)
