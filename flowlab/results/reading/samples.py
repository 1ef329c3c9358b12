"""Functions of a run's unrounded state at any times, with what the run's own errors may add to them.

Call these at the solution's precision.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.flows.systems.flow import start_floors
from flowlab.flows.systems.ode import MEMORY
from flowlab.numbers.multiprecision import to_float, vector
from flowlab.numbers.types import BoolArray, ExactArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.record import Record, Row
from flowlab.solver.rounding import rounding_pattern
from flowlab.solver.solution import Segment
from flowlab_charts.augmented import without_memory
from flowlab_charts.cluster import Cluster

# A function of many rows, with an mpfr for each.
Quantity = Callable[[list[Row]], ExactArray]

# A run is looked over at about so many times, or at fewer if it is large.
_MOST_TIMES, _FEWEST_TIMES, _MOST_OPERATIONS = 300, 60, 300_000
# The loss is computed with so many bits more than the run's tables, since its differences are wanted.
_GUARD_BITS = 40


class Samples(NamedTuple):
    """The values of a quantity at some times, and their uncertainties."""

    values: ExactArray
    # By how much the errors of the state may change each value.
    noise: ExactArray


def sample(record: Record, quantity: Quantity, times: Sequence[mpfr] | ExactArray) -> Samples:
    """A quantity at some times. Its noise is the larger change under two perturbations of the state."""
    found = record.solution.at([*times])
    patterns = np.array([rounding_pattern(k) for k in range(len(found[0][1]))]).T
    changes = [_errors(record, segment, y) for segment, y in found]
    rows = [
        (segment.frame, t, y + change * pattern)
        for pattern in (0, *patterns)
        for t, (segment, y), change in zip(times, found, changes, strict=True)
    ]
    values, *moved = quantity(rows).reshape(3, -1)
    return Samples(values, np.maximum(*(abs(perturbed - values) for perturbed in moved)))


def _errors(record: Record, segment: Segment, y: ExactArray) -> ExactArray:
    """Estimates of the absolute errors of the coordinates y."""
    accuracy, sizes = record.problem.accuracy, abs(to_float(y))
    # The estimate is the error of the coarse run, and that of the run itself is some tens of times less.
    relative = accuracy.goal if record.error is None else max(record.error, accuracy.goal / 100) / 10
    absolute = max(accuracy.atol or [0])
    if segment.frame is None:
        scales = np.maximum(sizes, accuracy.floor or MEMORY * record.solution.peaks())
        return vector(map(mpfr, relative * scales + absolute))
    chart = without_memory(segment.frame.chart)
    # This is a view, so what is written to it changes `sizes`. A flow's memory comes after it.
    scales = sizes[: len(chart.coordinates)]
    floors = np.array(chart.floors())
    if segment.origin is not None and (is_small := floors < 1).any():
        # The offsets from an origin are followed as closely as the distance from the singular set.
        distances = chart.magnitudes(scales[None])[0, is_small]
        offsets = abs(to_float(y - segment.origin))[: len(scales)]
        is_offset = ~is_small & (to_float(segment.origin)[: len(scales)] != 0)
        scales[is_offset] = offsets[is_offset]
        floors[is_offset] = min(distances.min() if isinstance(chart, Cluster) else distances.max(), 1)
    elif chart.is_weights:
        floors = start_floors(abs(to_float(record.solution.segments[0].row(0)[1][: len(scales)])))
        if record.solution.segments[0].frame.chart != segment.frame.chart:
            floors = np.ones_like(floors)
    scales[:] = np.maximum(scales, floors if accuracy.floor is None else max(accuracy.floor))
    return vector(map(mpfr, relative * sizes + absolute))


def loss_of(record: FlowRecord) -> Quantity:
    """A flow's loss as a `Quantity`, with guard bits."""
    return functools.partial(record.losses, bits=record.bits + _GUARD_BITS)


def sample_loss(record: FlowRecord, times: Sequence[mpfr] | ExactArray) -> Samples:
    """The loss at some times. Its noise includes the rounding of the loss itself."""
    values, noise = sample(record, loss_of(record), times)
    level = record.plateau_loss()
    sizes = abs(values) if gmpy2.is_nan(level) else np.minimum(abs(values), abs(values - level))
    return Samples(values, noise + sizes * mpfr(2) ** -(record.bits + _GUARD_BITS))


def survey_times(record: Record) -> ExactArray:
    """Times that follow the steps, in the order of the run, from its first row to its last."""
    solution = record.solution
    count = max(min(_MOST_TIMES, _MOST_OPERATIONS // record.problem.size**2), _FEWEST_TIMES)
    steps = sum(solution.counts()) - 1
    places = np.linspace(0, steps, min(count, steps + 1)).round().astype(int).tolist()
    edges = vector(t for _, t, _ in solution.rows_at(places))
    parts = min(count // len(edges), 8) or 1
    between = edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(parts) / parts)
    times = np.append(between.ravel(), edges[-1])
    return times[np.append(True, np.diff(times) != 0)]


@functools.lru_cache(maxsize=1)
def _survey_of_loss(reference: weakref.ref[FlowRecord]) -> tuple[ExactArray, Samples]:
    record = reference()
    assert record is not None
    times = survey_times(record)
    return times, sample_loss(record, times)


def survey_of_loss(record: FlowRecord) -> tuple[ExactArray, Samples]:
    """The `survey_times`, and the loss there. The latest is kept, since several readings need it."""
    return _survey_of_loss(weakref.ref(record))


def are_finite(values: Iterable[mpfr]) -> BoolArray:
    return np.array([gmpy2.is_finite(x) for x in values], dtype=bool)
