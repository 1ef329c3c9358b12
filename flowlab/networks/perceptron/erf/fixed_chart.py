"""The natural flow in a named chart that is singular at the flow's end.

A first run, free to change charts, finds the end. The named chart is followed to just before it.
"""

import dataclasses
from collections.abc import Sequence

from gmpy2 import mpq

from flowlab.flows.systems.flow import FlowParameters, FlowStructure, FlowSystem, Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.networks.perceptron.erf.measure_system import MeasureSystem
from flowlab.numbers.types import ExactArray
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import Entry, ErrorMeasure, InitialValueProblem, Mode, Tolerance
from flowlab_charts import Moments, Step

# The run stops short of the end by this fraction of its time.
_SHORT_BY = mpq(1, 1000)


class FixedChartSystem(FlowSystem):
    """Integrates in the named chart with the system `fixed`, after `free` has looked for a singularity."""

    def __init__(self, structure: FlowStructure, parameters: FlowParameters) -> None:
        super().__init__(structure, parameters)
        is_measure = isinstance(structure.chart, Moments | Step)
        self.fixed = (MeasureSystem if is_measure else SmoothSystem)(structure, parameters)
        free = structure._replace(
            chart=None, floor=None, boundaries=(), through=structure.through and is_measure
        )
        self.free = MeasureSystem(free, parameters)
        # The last problem that met no singularity. Its second run need not look again.
        self._regular: InitialValueProblem | None = None

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        if ivp is self._regular:
            return ivp
        tolerance = dataclasses.replace(tolerance, rtol=min(tolerance.rtol, 1e-8), atol=None)
        events = integrate(dataclasses.replace(ivp, system=self.free), tolerance).events
        if (singularity := next(filter(self._is_singular, events), None)) is None:
            self._regular = ivp
            return ivp
        return dataclasses.replace(ivp, t_end=mpq(singularity.t) * (1 - _SHORT_BY), singularity=singularity)

    def _is_singular(self, event: LocatedEvent) -> bool:
        """Whether the named chart is singular at this event."""
        chart = self.structure.chart
        if isinstance(chart, Step) and event.name == Reason.STEP_UNIT:
            return event.frame.chart.parent.end != chart.end
        passable = isinstance(chart, Moments) and event.name == Reason.DERIVATIVE_UNIT
        passable |= isinstance(chart, Moments | Step) and event.name == Reason.LINEAR_UNIT
        return isinstance(event.name, Reason) and not passable

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if (singularity := ivp.singularity) is None or ending.reason is not Reason.REACHED:
            return self.fixed.explain(ivp, solution, ending)
        solution.t, solution.end_point = singularity.t, singularity
        if self.structure.through:
            detail = f"the flow passes a {singularity.name}, where its chart is singular. Use chart='auto'."
            return Ending(Reason.LEFT_CHART, detail, is_beyond=True)
        return Ending(Reason(str(singularity.name)), is_beyond=True)

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        return self.fixed.begin(ivp, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        return self.fixed.transition(mode, event, tolerance)

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        return self.fixed.resume(ivp, segment, y, tolerance)

    def error_measures(self, ivp: InitialValueProblem, frame: Frame) -> Sequence[ErrorMeasure]:
        return self.fixed.error_measures(ivp, frame)
