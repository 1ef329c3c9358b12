"""The units that merge by the end of a run."""

from __future__ import annotations

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.models import atlas
from flowlab.models.clusters import Gap, close_units, distance_and_size, groups_of
from flowlab.results.flow_record import FlowRecord
from flowlab.results.reading.samples import are_finite
from flowlab.solver.ends import Reason
from flowlab_charts.pairs import Pair

# Units within the first of these relative distances have merged. Within the second, they may be on their way.
_MERGED, _NEAR = 1e-6, 0.1


def clusters_of(record: FlowRecord) -> list[tuple[int, ...]]:
    """Call it at the solution's precision."""
    if not (units := record.problem.definition.hidden_units):
        return []
    segment, last, _ = record.solution.last()
    pairs = [
        own for own in atlas.lineage(segment.frame.chart) if isinstance(own, Pair) and own.first != own.second
    ]
    # Towards a singularity beyond the last row, it is the time left that halves.
    left = (record.solution.t - last) * record.solution.falls_short
    times = (
        [last - left * k for k in (0, 1, 3)] if 0 < left / (last or 1) < 0.1 else [last, last / 2, last / 4]
    )
    now, half, quarter = record.in_chart(record.chart(None), record.at(times))
    if record.solution.reason is Reason.DERIVATIVE_UNIT and not are_finite(now).all():
        # The weights are infinite at the end itself, so the pair shows just before it.
        (now,) = record.in_chart(
            record.chart(None), record.at([last * (1 - mpfr(record.problem.accuracy.goal))])
        )
        gaps = [Gap(0, own.first, own.second, own.sign) for own in pairs] or close_units(units, now, 2)
        return groups_of(units, [min(gaps), *close_units(units, now, _MERGED)])
    gaps, floor = [], record.problem.accuracy.goal * max(abs(record.floats(record.chart(None))[0]))
    for gap in close_units(units, now, _NEAR):
        square, size = distance_and_size(units, now, *gap[1:])
        distances = [gmpy2.sqrt(distance_and_size(units, x, *gap[1:])[0]) for x in (now, half, quarter)]
        # Units that have both decayed to nothing show no more than the run's errors.
        if size > floor**2 and (square <= _MERGED**2 * size or _heads_for_zero(*distances)):
            gaps.append(gap)
    return groups_of(units, gaps)


def _heads_for_zero(now: mpfr, half: mpfr, quarter: mpfr) -> bool:
    """By Aitken's extrapolation from a distance at the end, and at two times before it."""
    latest, before = np.diff([now, half, quarter])
    return 0 < latest < before and now - latest * latest / (before - latest) < now / 2
