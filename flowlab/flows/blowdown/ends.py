"""The ends of a single unit that no step can reach: it becomes a step, or it dies."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gmpy2 import mpfr

from flowlab.flows.systems.ends import CLEAR_POWER, Extrapolation
from flowlab.models.blocks import blocks_at
from flowlab.solver.ends import Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Mode
from flowlab_charts.cluster import links_of
from flowlab_charts.units import HiddenUnits

# A coordinate counts as having settled if it goes as a power of the time left that is below this.
_SETTLED = 0.05
# The most by which a weight may change between two estimates of its end.
_MOST_FACTOR = 1e20


class EndAhead(NamedTuple):
    """An end that is extrapolated to lie `time_left` ahead."""

    reason: Reason
    time_left: mpfr
    # The weight that shows the end goes as this power of the time left.
    exponent: float
    # An estimate for the relative error of the end's time, and the power of the time left as which it falls.
    error: float
    order: float

    def factor_until(self, tolerance: float) -> float:
        """The factor by which the weight has to change before the error is below the tolerance."""
        return min((4 * self.error / tolerance) ** min(abs(self.exponent) / self.order, 2), _MOST_FACTOR)


def ends_ahead(units: HiddenUnits, mode: Mode, event: LocatedEvent, length: mpfr) -> Iterator[EndAhead]:
    """The ends whose power laws have set in at an event. A w counts as large relative to `length`."""
    ahead, chart = Extrapolation(mode, event), mode.frame.chart
    places = [units.inputs[link.unit][0] for link in links_of(chart)]
    links = [[point[place] for point in ahead.points] for place in places]
    for blocks in zip(*(blocks_at(units, chart, point).values() for point in ahead.points), strict=True):
        if blocks[0].pair:
            continue
        w, v = [block.w for block in blocks], [block.A for block in blocks]
        inputs, (power, left) = ahead.law(w), ahead.law(v)
        is_vanishing = abs(power - 1) < CLEAR_POWER and left > 0 and not 0 < inputs.time_left < left / 2
        if is_vanishing:
            # v has a simple zero, so this is Halley's step.
            left *= (1 + power) / (2 * power)
        else:
            left = inputs.time_left
        if not 0 < (share := float(left / event.t)) < 0.1:
            continue
        exponent, flatness = ahead.exponent(w, left), float(length / abs(w[0]))
        if exponent < -CLEAR_POWER and flatness < 1e-3:
            error = flatness + ((power - 1) ** 2 if is_vanishing else share)
            order = 1 + min(-exponent, 1 + is_vanishing)
            # An end within an instant still has to show that it is a step.
            yield EndAhead(Reason.STEP_UNIT, left, exponent, max(share * error, flatness**3), order)
        elif flatness < 0.1 and -CLEAR_POWER < inputs.exponent < 0 and not is_vanishing:
            # On data a saturated unit feels only its nearest sample, and ẇ goes as 1/(t* − t).
            yield EndAhead(Reason.STEP_UNIT, left / (1 - inputs.exponent), inputs.exponent, share, 1)
        # A faint unit that leaves a group is on its way to a place that is not yet known.
        elif is_vanishing and all(ahead.exponent(x, left) > -_SETTLED for x in [w, *links]):
            yield EndAhead(Reason.DEAD_UNIT, left, 1.0, share * max(abs(power - 1), share), 1.5)
