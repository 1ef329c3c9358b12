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
from flowlab_charts.chart import AtlasChart

# Machine code takes a second or two to prepare, and is then ten times as quick as gmpy2 at full width.
_LONG, _BATCH = 2000, 1024


@np.errstate(invalid="ignore")
def losses(
    definition: Definition, chart: AtlasChart, points: np.ndarray, level: mpfr, bits: int
) -> np.ndarray:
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
        return _of_sums(loss, points, level, bits)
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


def _of_sums(loss: Traced, points: np.ndarray, level: mpfr, bits: int) -> np.ndarray:
    """Each arithmetic shows the error of the one before, and so its own. The widest has the last word."""
    ladder = [FLOAT64, DOUBLE_DOUBLE, *map(Arithmetic, widths_of_sums(loss.most_bits))]
    found, rows = _in_batches(loss, points, FLOAT64), np.arange(len(points))
    for coarse, own in itertools.pairwise(ladder):
        finer = _in_batches(loss, points[rows], own)
        gain = own.bits - coarse.bits - (48 if coarse.is_wide else 8)
        error = (abs(found[rows] - finer) + abs(finer) * mpfr(2) ** -coarse.bits) * mpfr(2) ** -gain
        found[rows], rows = finer, rows[~(error < _size(finer, level) * mpfr(2) ** -bits)]
        if not len(rows):
            break
    return found


def _size(found: np.ndarray, level: mpfr) -> np.ndarray:
    return abs(found) if gmpy2.is_nan(level) else np.minimum(abs(found), abs(found - level))


def _in_batches(loss: Traced, points: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    kernel = Traced(loss.program, loss.parameters, unrolls=False).kernel(arithmetic, arithmetic)
    with precision(arithmetic.bits + 64):
        columns = arithmetic.narrow([*points.flat]).reshape(points.shape).T
        batches = [kernel(columns[:, k : k + _BATCH])[0] for k in range(0, len(points), _BATCH)]
        return arithmetic.unpack(np.concatenate(batches))
