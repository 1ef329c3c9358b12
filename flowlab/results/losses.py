"""The loss at every row of a run, without cancellation, and quickly if the run is long."""

from __future__ import annotations

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import Arithmetic
from flowlab.arithmetic.multiprecision import precision, vector
from flowlab.arithmetic.radix import MOST_BITS
from flowlab.codegen.functions import Traced
from flowlab.models.definition import Definition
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


def _size(found: np.ndarray, level: mpfr) -> np.ndarray:
    return abs(found) if gmpy2.is_nan(level) else np.minimum(abs(found), abs(found - level))


def _in_batches(loss: Traced, points: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    kernel = loss.kernel(arithmetic, arithmetic)
    with precision(arithmetic.bits):
        columns = arithmetic.narrow([*points.flat]).reshape(points.shape).T
        batches = [kernel(columns[:, k : k + _BATCH])[0] for k in range(0, len(points), _BATCH)]
        return arithmetic.unpack(np.concatenate(batches))
