"""The plain flow's channels to infinity (Martinelli et al., arXiv:2506.14951).

Two units merge as u ~ t^(−1/4), while their output weights run to opposite infinities. A run follows that in
the chart `Channel`, and says so at its end.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from flowlab.flows.systems.flow import GENERAL, EventGroup, Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models import atlas
from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.power_laws import exponent_between
from flowlab.numbers.types import ExactArray, Number, NumberArray, SymbolArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent
from flowlab.solver.system import Entry, EventSpec, InitialValueProblem, Mode, Role, Tolerance
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts import Shape
from flowlab_charts.channel import Channel, Pair
from flowlab_charts.chart import AtlasChart, side

# Every pair of units is watched, so the cost grows as the square of their number.
MOST_UNITS = 12
# The `clarity` of `_hints` at which a pair enters the chart, and the lower one at which it leaves.
_ENTER, _LEAVE = 10, 2
# The exponent is measured between the end and its time divided by this.
_EARLIER = 16


class ChannelSystem(SmoothSystem):
    """The plain flow, which moves to a `Channel` chart while pairs of units are in a channel."""

    definition: PerceptronDefinition

    def build(self, frame: Frame, tolerance: Tolerance) -> Mode:
        if not isinstance(chart := frame.chart, Channel):
            return super().build(frame, tolerance)
        hints = self._channel_hints(StateLayout(self.objective, chart), None)
        return self.assemble(frame, None, self.general_field(chart, None), self.sizes(chart), hints)

    def chart_hints(self, layout: StateLayout, origin: ExactArray | None) -> Sequence[EventGroup]:
        return [*super().chart_hints(layout, origin), *self._channel_hints(layout, origin)]

    def _channel_hints(self, layout: StateLayout, origin: ExactArray | None) -> list[EventGroup]:
        shape, held = self.definition.shape, _pairs_of(layout.chart)
        free = [unit for unit in range(shape.units) if not any(unit in pair[:2] for pair in held)]
        mirrors = (1, -1) if self.definition.task.activation.is_odd else (1,)
        open_pairs = tuple((i, j, mirror) for i, j in itertools.combinations(free, 2) for mirror in mirrors)
        specs = [EventSpec(Role.HINT, "channel {} {} {}".format(*pair[:3])) for pair in (*held, *open_pairs)]
        return [(self.traced(_hints(layout, shape, open_pairs), origin), specs)]

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        kind, *numbers = str(event.name).split()
        if kind != "channel":
            return super().transition(mode, event, tolerance)
        i, j, mirror = map(int, numbers)
        source, shape = mode.frame.chart, self.definition.shape
        pairs = [pair for pair in _pairs_of(source) if pair[:2] != (i, j)]
        if len(pairs) == len(_pairs_of(source)):
            v = shape.split(atlas.convert(source, None, event.y))[1]
            pairs.append((i, j, mirror, side(v[j] * mirror - v[i])))
        chart = Channel(shape, tuple(sorted(pairs))) if pairs else self.structure.weights
        return self.enter(Frame(chart, GENERAL), atlas.convert(source, chart, event.y), tolerance)

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        ending, chart = super().explain(ivp, solution, ending), solution.segments[-1].frame.chart
        if not isinstance(chart, Channel) or ending.reason not in (
            Reason.REACHED,
            Reason.EVENT,
            Reason.WORK_LIMIT,
        ):
            return ending
        last = solution.last()[1]
        now, before = (
            atlas.convert(segment.frame.chart, None, y) for segment, y in solution.at([last, last / _EARLIER])
        )
        notes = "".join(_description(chart.shape, pair, now, before) for pair in chart.pairs)
        return dataclasses.replace(ending, detail=ending.sentence({}) + notes) if notes else ending


def _pairs_of(chart: AtlasChart) -> tuple[Pair, ...]:
    return chart.pairs if isinstance(chart, Channel) else ()


def _merged(
    shape: Shape, weights: NumberArray, i: int, j: int, mirror: int
) -> tuple[NumberArray, Number, Number, NumberArray, NumberArray]:
    """The differences u of two units' w and d of their v, and c, w and a of c φ(w·x) + (a·x) φ′(w·x)."""
    w, v = shape.split(weights)
    u, d = w[j] * mirror - w[i], v[j] * mirror - v[i]
    return u, d, v[i] + v[j] * mirror, (w[i] + w[j] * mirror) / 2, u * d / 2


@cached
def _hints(layout: StateLayout, shape: Shape, open_pairs: tuple[tuple[int, int, int], ...]) -> Program:
    """The hints that a pair should leave the chart, and then those that one of `open_pairs` should enter."""

    def shortfall(weights: SymbolArray, pair: Sequence[int], clarity: int) -> Symbol:
        """Negative if d is large beside u and c, u is small, and a is not. On the overlap set a vanishes."""
        u, d, c, w, a = _merged(shape, weights, *pair[:3])
        return functools.reduce(
            np.maximum,
            [
                clarity**2 * (u @ u + c * c) - d * d,
                clarity * (u @ u) - (1 + w @ w),
                clarity**2 * (c * c + d * d / (1 + d * d)) - 10**8 * (a @ a),
            ],
        )

    def hints(state: State) -> list[Symbol]:
        weights = state.in_chart(None)
        leaving = [-shortfall(weights, pair, _LEAVE) for pair in _pairs_of(layout.chart)]
        return leaving + [shortfall(weights, pair, _ENTER) for pair in open_pairs]

    return layout.program(hints)


def _description(shape: Shape, pair: Pair, now: ExactArray, before: ExactArray) -> str:
    """A sentence on the channel, or "" unless u falls as a power of the time and d grows as its inverse."""
    (u, d, *limit), (old_u, old_d, *old_limit) = (_merged(shape, x, *pair[:3]) for x in (now, before))
    share, growth = float((u @ u) / (old_u @ old_u)), abs(float(d / old_d))
    exponent = exponent_between(share, 1, _EARLIER**2)
    if not (exponent < -0.1 and abs(exponent_between(growth, 1, _EARLIER) / exponent + 1) < 0.2):
        return ""
    # c, w and a approach their limits as u².
    c, w, a = (
        np.array2string(
            to_float(x + (x - old) * share / (1 - share)) + np.zeros(()), separator=", ", precision=6
        ).strip("[]" if shape.inputs == 1 else "")
        for x, old in zip(limit, old_limit, strict=True)
    )
    mirrored = "the mirror image of " if pair[2] < 0 else ""
    return (
        f" It is in a channel to infinity: unit {pair[0] + 1} and {mirrored}unit {pair[1] + 1} merge as "
        f"t^{exponent:.3f} while their v diverge. Together they tend to c φ(w·x) + (a·x) φ′(w·x), "
        f"with c = {c}, w = {w} and a = {a}."
    )
