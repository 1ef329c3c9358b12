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
    """The groups of hidden units that merge by the end of a run. Call it at the solution's precision."""
    if not (units := record.problem.definition.hidden_units):
        return []
    segment, last, _ = record.solution.last()
    lineage = atlas.lineage(segment.frame.chart)
    pairs = [pair for pair in lineage if isinstance(pair, Pair) and pair.first != pair.second]
    # Towards a singularity beyond the last row, it is the time left that halves.
    left = record.solution.t - last if record.solution.falls_short else 0
    if 0 < left / (last or 1) < 0.1:
        times = [last - left * k for k in (0, 1, 3)]
    else:
        times = [last, last / 2, last / 4]
    now, half, quarter = record.in_chart(record.chart(None), record.at(times))
    if record.solution.reason is Reason.DERIVATIVE_UNIT and not are_finite(now).all():
        # The weights are infinite at the end itself, so the pair shows just before it.
        (now,) = record.in_chart(
            record.chart(None), record.at([last * (1 - mpfr(record.problem.accuracy.goal))])
        )
        gaps = [Gap(0, pair.first, pair.second, pair.sign) for pair in pairs] or close_units(units, now, 2)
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
    """Whether a distance tends to zero, by Aitken's extrapolation from the end and two earlier times."""
    latest, before = np.diff([now, half, quarter])
    return 0 < latest < before and now - latest * latest / (before - latest) < now / 2
