"""Ends that no step can reach. They are told apart by the power laws of the weights in the time left."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.flows.systems.flow import FlowSystem
from flowlab.models import atlas
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.multiprecision import precision, to_float
from flowlab.numbers.power_laws import exponent_between, singularity_ahead
from flowlab.numbers.types import ExactArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent
from flowlab.solver.system import Mode
from flowlab_charts.cluster import Cluster

# A quantity counts as growing or vanishing if it goes as a power of t* − t that is at least this.
CLEAR_POWER = 0.15


# The share of the fastest coordinate's time scale over which its change is measured.
_LAPSE = 2.0**-40


class Law(NamedTuple):
    """x ∝ (t* − t) to the `exponent`, as fitted to its first two derivatives."""

    exponent: float
    time_left: mpfr


class Extrapolation:
    """Power laws in the time left, fitted to the first two derivatives of the solution at an event."""

    def __init__(self, mode: Mode, event: LocatedEvent) -> None:
        def velocity(y: ExactArray) -> ExactArray:
            with precision(2 * DOUBLE_DOUBLE.bits):
                return mode.field([event.t, *(y if mode.origin is None else y - mode.origin)])

        first = velocity(event.y)
        self.lapse = _LAPSE / max(abs(speed / x) for speed, x in zip(first, event.y, strict=True) if x)
        earlier = event.y - first * self.lapse
        # By Euler's steps backwards, whose differences are the velocities.
        self.points = event.y, earlier, earlier - velocity(earlier) * self.lapse

    def law(self, values: Iterable[mpfr]) -> Law:
        """The law of a quantity that is linear in the coordinates, from its values at the `points`."""
        now, before = (a / (a - b) * self.lapse for a, b in itertools.pairwise(values))
        exponent, left = singularity_ahead(now, before, self.lapse)
        return Law(float(exponent), left)

    def exponent(self, values: Sequence[mpfr], time_left: mpfr) -> float:
        """The exponent of a quantity with these values at the `points`, if the time left is known."""
        return float((values[1] / values[0] - 1) / self.lapse * time_left)


@dataclasses.dataclass(frozen=True)
class ExtrapolatedEnding(Ending):
    """An ending that lies `time_left` beyond the last step."""

    time_left: mpfr = 0

    def applied_to(self, solution: DenseSolution) -> Ending:
        """Move the solution's end time on to this ending, and return it as a plain one."""
        solution.t += self.time_left
        return Ending(self.reason, self.detail, self.exponent, self.is_beyond)


def recognise(system: FlowSystem, solution: DenseSolution, ending: Ending) -> Ending:
    """The end at which a stalled run has arrived, from the power laws of its last steps.

    It is `ending` itself if they show nothing.
    """
    structure, (segment, last, _) = system.structure, solution.last()
    share = max(1 - last / solution.t, 1e-14)
    gap, ratio = share * solution.t, float(min(1e4, 0.01 / share))
    if ratio < 3:
        return ending
    found = solution.at([solution.t - gap * factor for factor in (1, 2, ratio, 2 * ratio)])
    near, near_before, far, far_before = (atlas.convert(earlier.frame.chart, None, y) for earlier, y in found)
    if not np.isfinite(to_float([near, far])).all():
        return ending

    power = functools.partial(exponent_between, ratio=1 / ratio)
    if power(max(abs(near - near_before)), max(abs(far - far_before))) > 1 - CLEAR_POWER:
        # The weights' speed stays finite, so it is a switch or a chart that has failed.
        if structure.rule.spectrum_of and structure.chart is None:
            return Ending(Reason.NOT_UNIQUE, is_beyond=True)
        chart = segment.frame.chart
        is_charted = not (
            (chart.is_weights or isinstance(chart, Cluster)) and structure.defined_in.is_weights
        )
        return Ending(Reason.LEFT_CHART, is_beyond=True) if is_charted else ending
    named = system.definition.name_end(near, far, power)
    return dataclasses.replace(named, exponent=ending.exponent, is_beyond=True) if named else ending
