"""How far a stored run lies from the solution that was proved."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from flint import arb
from gmpy2 import mpfr

from flowlab.numbers.types import ExactArray
from flowlab.proofs.enclosures.enclosure import Enclosure
from flowlab.proofs.enclosures.formulas import ball
from flowlab.proofs.proof import Proof
from flowlab.results.flow_record import record_for
from flowlab.results.record import Record, Row
from flowlab.solver.solution import DenseSolution

# No Chebyshev polynomial vanishes at this fraction of a step, so each coefficient shows there.
_INSIDE = (3 - math.sqrt(5)) / 2
# The relative error of a table in float64.
_FLOATS = 1e-13


def deviations(record: Record, enclosure: Enclosure, proof: Proof) -> Iterator[tuple[float, str]]:
    """The run's relative distances from the proof, each with the words for what was compared.

    A state's distance is relative to the largest coordinate so far.
    """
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
    for row in [*_rows_of_steps(solution), *((event.frame, event.t, event.y) for event in fired)]:
        for chart, balls in enclosure.states(ball(row[1]))[:1]:
            peak = max(peak, *(abs(float(x)) for x in balls))
            (y,) = record.in_chart(chart, [row])
            distance = max(
                float((ball(x) - true).abs_upper()) if abs(x) < math.inf else math.inf
                for x, true in zip(y, balls, strict=True)
            )
            yield distance / (peak or 1), f"the state at t = {float(row[1]):.10g}"


def _rows_of_steps(solution: DenseSolution) -> Iterator[Row]:
    for segment in solution.segments:
        for k in range(segment.steps):
            curve, top = segment.curve(k), segment.top(k)
            yield from ((segment.frame, *segment.split(curve(top * theta))) for theta in (1, _INSIDE, 0))


def altered_table(record: Record) -> str | None:
    """The name of a table of a loaded run that its steps do not give, in floats or in decimals."""
    from_steps = record_for(record.formulation, record.solution)
    from_steps.between = record.between
    exactly = min(_FLOATS, record.problem.accuracy.goal / 100)
    with record.solution.precision(), np.errstate(all="ignore"):
        for column in record.stored:
            name, right = getattr(column, "name", column or "y"), from_steps.values(column)
            if not _are_close(np.frompyfunc(mpfr, 1, 1)(record.floats(column)), right, _FLOATS):
                return repr(name)
            if not _are_close(record.values(column), right, exactly):
                return f"of the exact {name!r}"
    return None


def _are_close(stored: ExactArray, right: ExactArray, tolerance: float) -> bool:
    """Whether two tables agree to a relative tolerance.

    Where a chart is singular in a row, any value that is not finite agrees with any other.
    """
    if stored.shape != right.shape:
        return False
    is_finite, sizes = np.isfinite(right.astype(float)), np.nan_to_num(abs(right.astype(float)), posinf=0)
    allowed = tolerance * (sizes + tolerance * sizes.max(axis=0, initial=0)) + 1e-320
    is_close = abs(stored - right).astype(float) <= allowed
    return bool(np.where(is_finite, is_close, ~np.isfinite(stored.astype(float))).all())
