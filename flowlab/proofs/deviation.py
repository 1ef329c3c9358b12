"""How far a stored run lies from the solution that was proved."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from flint import arb

from flowlab.proofs.enclosures.enclosure import Enclosure
from flowlab.proofs.enclosures.formulas import ball
from flowlab.proofs.proof import Proof
from flowlab.results.flow_record import record_for
from flowlab.results.record import Record

# No Chebyshev polynomial vanishes at this part of a step, so each coefficient shows there.
_INSIDE = (3 - math.sqrt(5)) / 2


def deviations(record: Record, enclosure: Enclosure, proof: Proof) -> Iterator[tuple[float, str]]:
    """Relative distances, each with what it is of. States count against the largest coordinate so far."""
    solution, t0 = record.solution, arb(enclosure.statement.t0)
    fired = [event for event in solution.events if isinstance(event.name, int)]
    if solution.reason != proof.end.reason:
        yield math.inf, f"the end, which is {proof.end.reason} and not {solution.reason}"
    if sorted(event.name for event in fired) != sorted(event.index for event in proof.events):
        yield math.inf, f"the events, of which there are {len(proof.events)}"
    else:
        stored = [solution.t, *(event.t for event in sorted(fired, key=lambda event: event.name))]
        proved = [proof.end.t, *(event.t for event in sorted(proof.events, key=lambda event: event.index))]
        for t, true in zip(stored, proved, strict=True):
            size = max(true.abs_upper(), (true - t0).abs_upper(), arb(1e-300))
            yield (
                float((ball(t) - true).abs_upper() / size),
                f"the time {float(t):.10g} of an event or the end",
            )

    peak = max(record.problem.accuracy.floor or [float(record.chart(None) is not None)])
    for segment in solution.segments:
        for k in range(segment.steps):
            curve, top = segment.curve(k), segment.top(k)
            rows = [(segment.frame, *segment.split(curve(top * theta))) for theta in (1, _INSIDE, 0)]
            for row in rows:
                for chart, balls in enclosure.states(ball(row[1]))[:1]:
                    peak = max(peak, *(abs(float(x)) for x in balls))
                    (y,) = record.in_chart(chart, [row])
                    distance = max(
                        float((ball(x) - true).abs_upper()) if abs(x) < math.inf else math.inf
                        for x, true in zip(y, balls, strict=True)
                    )
                    yield distance / (peak or 1), f"the state at t = {float(row[1]):.10g}"

    from_steps = record_for(record.formulation, solution)
    from_steps.between = record.between
    for column in {"t", record.chart(None)} & record.stored.keys():
        stored_table, table = record.floats(column), from_steps.floats(column)
        if stored_table.shape != table.shape or not np.allclose(
            stored_table, table, 1e-13, 1e-30 * peak, equal_nan=True
        ):
            yield math.inf, "the stored table, which is not that of the stored steps"
