"""The loss at every row of a run, without cancellation, and quickly if the run is long."""

from __future__ import annotations

import itertools

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.functions import Traced
from flowlab.models.definition import Definition
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.multiprecision import precision, vector, widths_of_sums
from flowlab.numbers.radix import MOST_BITS
from flowlab.numbers.types import ExactArray
from flowlab_charts.chart import AtlasChart

# Machine code takes a second or two to prepare, and is then ten times as quick as gmpy2 at full width.
_LONG, _BATCH = 2000, 1024


@np.errstate(invalid="ignore")
def losses(
    definition: Definition, chart: AtlasChart, points: ExactArray, level: mpfr, bits: int
) -> ExactArray:
    """The loss at each point, such that it and its difference from `level` are right to `bits`."""
    found, is_settled = np.empty(len(points), dtype=object), np.zeros(len(points), dtype=bool)
    arithmetics = [Arithmetic.holding(bits + guard) for guard in (96, 160)]
    loss = definition.function("loss", chart)
    if not isinstance(loss, Traced):
        # A large model's loss is a plain sum of terms, so what may cancel in it has a bound.
        with precision(arithmetics[1].bits):
            found = vector(loss(+y)[0] for y in points)
        is_settled = _size(found, level) > definition.cancellation_in_loss(points) * mpfr(2) ** -150
    elif loss.has_loops:
        return _with_rising_precision(loss, points, level, bits)
    elif len(points) >= _LONG and arithmetics[1].bits <= MOST_BITS:
        coarse, found = (_in_batches(loss, points, arithmetic) for arithmetic in arithmetics)
        size = _size(found, level)
        # What cancels altogether in both arithmetics agrees too, so the size itself must be within reach.
        is_settled = (abs(coarse - found) < size * mpfr(2) ** -bits) & (
            size > mpfr(2) ** -arithmetics[0].bits
        )
    for row in np.flatnonzero(~is_settled):
        found[row] = loss(points[row])[0]
    return found


def _with_rising_precision(loss: Traced, points: ExactArray, level: mpfr, bits: int) -> ExactArray:
    """Evaluate a loss that is a long sum in ever wider arithmetics, each row until it has its bits.

    A value's error is estimated from that of the value before it. The widest is always accepted.
    """
    arithmetics = [FLOAT64, DOUBLE_DOUBLE, *map(Arithmetic, widths_of_sums(loss.most_bits))]
    found, rows = _in_batches(loss, points, FLOAT64), np.arange(len(points))
    for coarse, fine in itertools.pairwise(arithmetics):
        finer = _in_batches(loss, points[rows], fine)
        gain = fine.bits - coarse.bits - (48 if coarse.is_wide else 8)
        error = (abs(found[rows] - finer) + abs(finer) * mpfr(2) ** -coarse.bits) * mpfr(2) ** -gain
        found[rows] = finer
        rows = rows[~(error < _size(finer, level) * mpfr(2) ** -bits)]
        if not len(rows):
            break
    return found


def _size(found: ExactArray, level: mpfr) -> ExactArray:
    """The size that each loss's error is measured against: its distance from 0 or from `level`, if less."""
    return abs(found) if gmpy2.is_nan(level) else np.minimum(abs(found), abs(found - level))


def _in_batches(loss: Traced, points: ExactArray, arithmetic: Arithmetic) -> ExactArray:
    """The loss at each point, by compiled code in one arithmetic."""
    kernel = Traced(loss.program, loss.parameters, unrolls=False).kernel(arithmetic, arithmetic)
    with precision(arithmetic.bits + 64):
        columns = arithmetic.narrow([*points.flat]).reshape(points.shape).T
        batches = [kernel(columns[:, k : k + _BATCH])[0] for k in range(0, len(points), _BATCH)]
        return arithmetic.unpack(np.concatenate(batches))
