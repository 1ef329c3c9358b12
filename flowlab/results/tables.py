"""The float64 tables of a run, a segment at a time, on arrays of the segment's arithmetic.

A row whose floats cannot be vouched for is left as NaN, for the caller to work out at the master precision.
Call these functions at the solution's precision.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from gmpy2 import mpfr

from flowlab.numbers.formats import DOUBLE_DOUBLE, Arithmetic
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.results.decimal_times import as_decimals
from flowlab.solver.sampling import Locator, cast
from flowlab.solver.solution import DenseSolution, Segment

# From a segment, rows of its state and their arithmetic, to rows of floats.
Conversion: TypeAlias = Callable[[Segment, StoredArray, Arithmetic], FloatArray]

# The most numbers that are interpolated at once.
_BATCH = 2**18
# Double-doubles resolve a step to more than float64's bits if it is at least this part of the time.
_RESOLVED = 2.0**-40


def step_times(solution: DenseSolution) -> FloatArray:
    """The time of each row."""
    spans = zip(solution.segments, solution.spans(), strict=True)
    times = np.concatenate([_row_times(segment)[span.start : span.stop] for segment, span in spans])
    return _without_cut_end(solution, times)


def _row_times(segment: Segment) -> FloatArray:
    arithmetic = segment.arithmetic
    if segment.reparametrised:
        return arithmetic.floats(segment.y[:, -1])
    if segment.t0 == 0:
        return segment.direction * arithmetic.floats(segment.sigma) + 0.0
    start, start_low = DOUBLE_DOUBLE.narrow([segment.t0]).view(float)
    pairs = cast(segment.sigma, arithmetic, DOUBLE_DOUBLE).view(float).reshape(-1, 2)
    sigma, sigma_low = segment.direction * pairs.T
    # Knuth's two-sum, which needs nothing compiled.
    total = start + sigma
    part = total - start
    times = total + ((start - (total - part)) + (sigma - part) + (start_low + sigma_low))
    return np.where(abs(times) > _RESOLVED * abs(start) + 1e-290, times, np.nan)


def step_states(solution: DenseSolution, convert: Conversion) -> FloatArray:
    """The state at each row."""
    blocks = [
        convert(segment, segment.y[span.start : span.stop, : segment.size], segment.arithmetic)
        for segment, span in zip(solution.segments, solution.spans(), strict=True)
    ]
    return _without_cut_end(solution, np.concatenate(blocks))


def _without_cut_end(solution: DenseSolution, table: FloatArray) -> FloatArray:
    """Set the last row to NaN if the run stopped within its last step."""
    if solution.segments[-1].stop != 1:
        table[-1] = np.nan
    return table


def states_at(solution: DenseSolution, times: FloatArray, convert: Conversion, size: int) -> FloatArray:
    """The state at the decimals that `times` print as, in any order. They must lie within the run."""
    first = solution.segments[0]
    table, batch = np.empty((len(times), size)), max(_BATCH // first.size, 1)
    order, locate = np.argsort(first.direction * times, kind="stable"), Locator(solution, DOUBLE_DOUBLE)
    for start in range(0, len(times), batch):
        places = order[start : start + batch]
        decimals, are_known = as_decimals(first.direction * times[places])
        done = 0
        for points in locate(mpfr(0), decimals):
            segment, taken = points.segment, slice(done, done + len(points.steps))
            done = taken.stop
            working = max(segment.arithmetic, DOUBLE_DOUBLE)
            found = convert(segment, points.states(working), working)
            lengths = np.append(np.diff(segment.clock()), 0)
            is_unresolved = lengths[points.steps] <= _RESOLVED * abs(times[places[taken]])
            found[~are_known[taken] | is_unresolved] = np.nan
            table[places[taken]] = found
    return table
