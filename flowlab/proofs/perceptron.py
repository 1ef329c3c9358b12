"""A perceptron's flows as a proof states them."""

from __future__ import annotations

import functools
import math

import numpy as np
from flint import arb, ctx

from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.systems.flow import Frame, loss_above
from flowlab.models import atlas
from flowlab.models.objective import Objective
from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.erf import natural_fields
from flowlab.networks.perceptron.erf.confluent_field import LEAST_TERMS, confluent_field, confluent_loss
from flowlab.networks.perceptron.erf.measure import against
from flowlab.networks.perceptron.erf.measure_system import MeasureSystem, boundaries, ends_in
from flowlab.numbers.multiprecision import MASTER_BITS, precision, round_up
from flowlab.proofs.enclosures.enclosure import Event
from flowlab.proofs.enclosures.formulas import Formula, ball
from flowlab.proofs.enclosures.roots import enclosed_root
from flowlab.proofs.enclosures.taylor_models import BallArray, Unproved
from flowlab.proofs.statements import FlowStatement
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts import Edge, Moments, Nodes, Overlap, Shape
from flowlab_charts.chart import AtlasChart

# Nodes count as near each other below this ratio of their half distance to their distance from 0 and 1.
_CONFLUENT = 1 / 24
# The closed form of κ serves for nodes above this.
_LEAST_NODE = 0.05


class PerceptronStatement(FlowStatement):
    """A perceptron's smooth flow. Its plateau is enclosed, so a start or an event may refer to it."""

    definition: PerceptronDefinition

    def __init__(self, problem: FlowProblem, defined_in: AtlasChart) -> None:
        super().__init__(problem, defined_in)
        task = self.definition.task
        if task.activation.slopes:
            raise Unproved(f"{task.activation.name} has a kink, and only smooth flows can be proved")
        self._best_unit = functools.cache(self._enclose_best_unit)

    def _enclose_best_unit(self, bits: int) -> tuple[BallArray, arb, arb, arb]:
        """s, r, the output bias and the loss, of the critical point that the model has as its plateau."""
        shape, best = self.definition.shape, self.definition.best()
        single = Shape(
            1, shape.inputs, shape.fixed_outputs and (sum(shape.fixed_outputs),), shape.output_bias
        )
        objective, parameters = self.definition.task.objective(single)
        gradient, loss = (
            Formula(_of_unit(objective, name, single.size), parameters) for name in ("gradient", "loss")
        )
        with precision(MASTER_BITS):
            (s, r), c = best.unit(), best.output_bias()
        guess = [*s, *single.if_free(r), *([c] if shape.output_bias else [])]
        x = enclosed_root(gradient, [*map(ball, guess)])
        output = ball(single.fixed_outputs[0]) if single.fixed_outputs else x[shape.inputs]
        return x[: shape.inputs], output, x[-1], loss(arb(0), x)[0]

    def plateau(self, chart: AtlasChart) -> BallArray:
        assert isinstance(chart, Overlap)
        shape, (s, r, c, _) = self.definition.shape, self._best_unit(ctx.prec)
        return chart.join(0 * s, 0, s, r, [c] * (shape.size - 2 * shape.each))

    def plateau_loss(self) -> arb:
        return self._best_unit(ctx.prec)[3]


@cached
def _of_unit(objective: Objective, name: str, size: int) -> Program:
    return Program(lambda x, p: getattr(objective, name)(x[1:], p), 1 + size, objective.parameters)


class MeasureStatement(PerceptronStatement):
    """The natural flow of two erf units, in the charts of their measure. It stops at its first end.

    Until then no mass and no node vanishes and the nodes stay apart, so G is invertible, and the branch of
    the charts is that of the start.
    """

    ends = PerceptronStatement.ends | MeasureSystem.located_ends
    spare_digits = 8

    @functools.cached_property
    def _branch(self) -> AtlasChart:
        with precision(MASTER_BITS):
            branch = atlas.lineage(self.problem.start.branch(Nodes()))[0]
        weights, nodes = [*map(ball, super().start(self.weights))], super().start(Nodes(branch))  # type: ignore[arg-type]
        again = self.transition(Nodes(branch), self.weights)(arb(0), [*map(ball, nodes)])  # type: ignore[arg-type]
        if not all(map(arb.overlaps, weights, again)):
            raise Unproved("the start is on another branch of its chart")
        return branch

    def chart_for(self, frame: Frame) -> AtlasChart:
        return frame.chart

    def check(self, chart: AtlasChart) -> None:
        is_known = isinstance(chart, Moments | Nodes) or (isinstance(chart, Edge) and chart.parent.end == 1)
        if not is_known or atlas.lineage(chart)[0] != self._branch:
            raise Unproved("the run leaves the networks")

    def field(self, chart: AtlasChart, near: BallArray, bits: int) -> Formula:
        layout = self.layout(chart)
        if isinstance(chart, Edge):
            return self.formula(natural_fields.near_step(layout), bits=bits)
        if terms := _terms(chart, near, bits):
            return self.formula(confluent_field(layout, terms))
        m, half = _nodes(chart, near)
        return self.formula(natural_fields.at_real_nodes(layout, m - half > _LEAST_NODE), bits=bits)

    def loss_above(self, level: arb | int, chart: AtlasChart, near: BallArray, bits: int) -> Formula:
        layout = self.layout(chart)
        if isinstance(chart, Edge):
            return self.formula(loss_above(layout), [level], bits)
        terms = _terms(chart, near, bits)
        return self.formula(confluent_loss(layout, terms) if terms else _loss_at_nodes(layout), [level], bits)

    def events(self, chart: AtlasChart, near: BallArray, bits: int) -> list[Event]:
        function = self.formula(boundaries(self.layout(chart)))
        ends = [Event(reason, function, k) for k, reason in enumerate(ends_in(chart))]
        return super().events(chart, near, bits) + ends


def _nodes(chart: AtlasChart, near: BallArray) -> tuple[float, float]:
    """The nodes' mean, and about their largest half distance."""
    m, D, _, _ = Nodes().from_parent(near) if isinstance(chart, Moments) else near
    return float(m), math.sqrt(float(arb(D).abs_upper()))


def _terms(chart: AtlasChart, near: BallArray, bits: int) -> int | None:
    """The number of terms that leave the confluent series a small remainder, or None for nodes far apart."""
    m, half = _nodes(chart, near)
    if not half < _CONFLUENT * min(1 - m, 4 * m):
        return None
    needed = 10 + (bits + 30 - 11 * math.log2(1 - m)) / -math.log2(max(half, 1e-300) / (1 - m))
    return max(round_up(math.ceil(needed), 4), LEAST_TERMS)


@cached
def _loss_at_nodes(layout: StateLayout) -> Program:
    """The loss less a level, which is the extra parameter, for real nodes that lie apart."""

    def loss(state: State) -> Symbol:
        m, D, A, B = state.in_chart(Nodes())
        error = [(m + half, (A + B / half) / 2) for half in (np.sqrt(D), -np.sqrt(D))]
        error += [(q, -a) for q, a in natural_fields.teacher_of(state)]
        return (
            state.model[0] * sum(a * against(error, p, m.tape.bits)[0] for p, a in error) / 2 - state.extra[0]
        )

    return layout.program(loss, 1)
