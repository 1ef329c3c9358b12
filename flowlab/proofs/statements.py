"""A problem as a proof states it: its true field, its start and its events, in balls."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from flowlab.base.limits import MAX_PROVED_SAMPLES
from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.events import LossBelow, UserEvent
from flowlab.flows.fields import smooth_field
from flowlab.flows.flow import PLAIN, options_of
from flowlab.flows.problems.problem import FlowProblem, OdeProblem
from flowlab.flows.systems.flow import Frame, loss_above, of_point
from flowlab.models import atlas
from flowlab.models.objective import Objective
from flowlab.models.state import StateLayout
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.table import Table
from flowlab.numbers.types import Exact, Number
from flowlab.proofs.enclosures.enclosure import ChartT, Event, Statement
from flowlab.proofs.enclosures.formulas import Formula, Parameter, ball, fraction
from flowlab.proofs.enclosures.taylor_models import BallArray, Unproved
from flowlab.solver.ends import Reason
from flowlab.tracing.piecewise import PiecewiseTrace
from flowlab.tracing.program import Program
from flowlab_charts.chart import AtlasChart


class ProblemStatement(Statement[ChartT]):
    """A statement with advice for the search. Its attributes and `chart_for` need not be trusted."""

    ends = frozenset({Reason.REACHED, Reason.EVENT})
    # Whether the Jacobian is symmetric, and how many digits the field's formulas waste.
    is_symmetric, spare_digits = False, 0

    @abstractmethod
    def chart_for(self, frame: Frame) -> ChartT:
        """The chart in which to prove steps that were taken in this frame."""


def _trace(function: UserFunction, point: Sequence[Number], t_end: Exact | None = None) -> Traced:
    """The trace of a user's function, checked at a point.

    Raises `Unproved` unless it is one smooth formula.
    """
    form = function.verified(point, t_end)
    if isinstance(form, PiecewiseTrace):
        raise Unproved(f"{function.what} has branches, and only a smooth one can be proved")
    if not isinstance(form, Traced):
        raise Unproved(f"{function.what} cannot be traced, so only its samples are known")
    return form


def _event(index: int, given: UserEvent, function: Formula) -> Event:
    return Event(index, function, direction=given.direction, stops_at=1 if given.stop else given.count)


class OdeStatement(ProblemStatement[None]):
    """A user's equation y′ = f(t, y), which has no charts."""

    def __init__(self, problem: OdeProblem) -> None:
        self.problem, (self.t0, self.t_end) = problem, map(fraction, problem.t_span)
        point, t_end = [problem.t_span[0], *problem.y0], problem.t_span[1]
        traces = (
            _trace(function, point, t_end) for function in (problem.f, *(event.g for event in problem.events))
        )
        self._field, *self._events = (Formula(trace.program, trace.parameters) for trace in traces)

    def chart_for(self, frame: Frame) -> None:
        return None

    def start(self, chart: None) -> Sequence[Exact]:
        return self.problem.y0

    def field(self, chart: None, near: BallArray, bits: int) -> Formula:
        return self._field

    def events(self, chart: None, near: BallArray, bits: int) -> list[Event]:
        return [_event(k, self.problem.events[k], g) for k, g in enumerate(self._events)]


@dataclass(frozen=True)
class _ByMatrix(Objective):
    """An objective that gives G itself and not its rows.

    Factoring the rows selects between cases, which balls cannot decide.
    """

    inner: Objective

    def __post_init__(self) -> None:
        shared = "parameters", "is_user", "loss", "gradient", "fisher", "hessian"
        vars(self).update({name: getattr(self.inner, name) for name in shared})


class FlowStatement(ProblemStatement[AtlasChart]):
    """A smooth flow, by its defining formula in the weights, whichever charts the run took."""

    def __init__(self, problem: FlowProblem, defined_in: AtlasChart) -> None:
        self.problem, self.definition, self.defined_in = problem, problem.definition, defined_in
        self.t0, self.t_end = map(fraction, problem.t_span)
        self.weights = problem.chart_named("weights")
        self.is_symmetric = problem.rule == PLAIN and defined_in.is_weights
        if problem.rule.velocity is None or problem.rule.memory:
            raise Unproved(f"the {problem.flow.name} flow is not covered, since it switches or has a memory")
        self._check_sums()
        self._events = {
            k: _trace(event.g, [0, *problem.start.in_chart(problem.chart_named(event.chart))])
            for k, event in enumerate(problem.events)
            if isinstance(event, UserEvent)
        }

    def _check_sums(self) -> None:
        field = FlowStatement.field(self, self.weights, np.empty(0, dtype=object), FLOAT64.bits)
        if field.program.has_quadrature:
            raise Unproved("this model's averages come from a quadrature, which has no rigorous remainder")
        numbers = *field.parameters, *field.program.trace(FLOAT64.bits)[1]
        if (count := max((len(x) for x in numbers if isinstance(x, Table)), default=0)) > MAX_PROVED_SAMPLES:
            raise Unproved(f"the data has {count} samples, and the limit is {MAX_PROVED_SAMPLES}")

    def chart_for(self, frame: Frame) -> AtlasChart:
        return self.weights

    def layout(self, chart: AtlasChart) -> StateLayout:
        return StateLayout(self.definition.objective, chart)

    def formula(self, program: Program, extra: Sequence[Parameter] = (), bits: int = 53) -> Formula:
        """A program of a `StateLayout`, with the model's parameters, an origin of zero, and `extra`."""
        return Formula(program, [*self.definition.parameters, *[0] * self.problem.size, *extra], bits)

    def transition(self, source: AtlasChart, target: AtlasChart) -> Formula:
        return self.formula(of_point(self.layout(source), target, _state(self.problem.size)))

    def plateau(self, chart: AtlasChart) -> BallArray:
        """Balls that hold the plateau's coordinates in this chart."""
        raise NotImplementedError

    def plateau_loss(self) -> arb:
        self.definition.plateau_loss()  # For its error, if the model has no plateau.
        raise Unproved("this model's plateau cannot be enclosed")

    def start(self, chart: AtlasChart) -> Sequence[arb | Exact]:
        given = self.problem.start
        y = [self.plateau(given.chart)[k] if x is None else x for k, x in enumerate(given.coordinates)]
        if atlas.have_same_coordinates(given.chart, chart):
            return y
        return self.transition(given.chart, chart)(arb(0), [*map(ball, y)])

    def field(self, chart: AtlasChart, near: BallArray, bits: int) -> Formula:
        options = tuple(options_of(self.problem.flow).values())
        return self.formula(
            smooth_field(
                StateLayout(_ByMatrix(self.definition.objective), chart),
                self.problem.rule,
                self.defined_in,
                len(options),
            ),
            options,
        )

    def loss_above(self, level: arb | int, chart: AtlasChart, near: BallArray, bits: int) -> Formula:
        """The loss less a level."""
        return self.formula(loss_above(self.layout(chart)), [level])

    def events(self, chart: AtlasChart, near: BallArray, bits: int) -> list[Event]:
        found = []
        for k, given in enumerate(self.problem.events):
            if isinstance(given, LossBelow):
                function = self.loss_above(ball(given.value) * self._unit(given.of), chart, near, bits)
                found.append(Event(k, function, direction=-1, stops_at=int(given.stop), is_level=True))
            else:
                g = self._events[k]
                program = of_point(self.layout(chart), self.problem.chart_named(given.chart), g.program)
                found.append(_event(k, given, self.formula(program, g.parameters)))
        return found

    def _unit(self, of: str | None) -> arb:
        """The loss that the value of a `LossBelow` is a fraction of, or 1."""
        if of != "start":
            return self.plateau_loss() if of else arb(1)
        weights = [*map(ball, self.start(self.weights))]
        return self.formula(loss_above(self.layout(self.weights)), [0])(arb(0), weights)[0]


@functools.cache
def _state(size: int) -> Program:
    return Program(lambda x, _: x[1:], 1 + size, 0)
