"""Convert floats to the decimals that they print as, in double-double and without printing them."""

from __future__ import annotations

import functools
import math

import numpy as np
from gmpy2 import mpq

from flowlab.codegen.compiled import compiled
from flowlab.codegen.jit import nearest_float, numbers
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.types import BoolArray, FloatArray, StoredArray

# The largest power of ten, up or down, at which all the double-doubles below keep their bits.
_RANGE = 250
# A decimal this near to a tie between two roundings is left undecided.
_TIE = 1e-9


def as_decimals(floats: FloatArray) -> tuple[StoredArray, BoolArray]:
    """The shortest decimal of each float, and whether it was decided. An undecided one stays its float."""
    found, are_known = DOUBLE_DOUBLE.converted(floats), np.zeros(len(floats), dtype=bool)
    compiled(_round, DOUBLE_DOUBLE)(found, np.frexp(floats)[1].astype(float), _powers(), are_known)
    return found, are_known


@functools.cache
def _powers() -> StoredArray:
    return DOUBLE_DOUBLE.pack([mpq(10) ** (k - _RANGE) for k in range(2 * _RANGE + 1)])


def _round(given: StoredArray, exponents: FloatArray, powers: StoredArray, are_known: BoolArray) -> None:
    """Round each number, in place, to the fewest digits that read back as the same float."""
    values, tens = numbers(given), numbers(powers)
    for k in range(len(values)):
        x = nearest_float(values[k])
        if not 1e-200 < abs(x) < 1e200:
            are_known[k] = x == 0
            continue
        ulp = 2.0 ** (exponents[k] - 53)
        # At this power, decimals are over a unit in the last place apart, so at most one reads back as x.
        first = _RANGE - math.ceil(math.log10(ulp) + _TIE)
        for power in range(first, first + 2):
            scaled = values[k] * tens[power]
            excess = scaled - np.rint(nearest_float(scaled))
            excess = excess - np.rint(nearest_float(excess))
            distance, reach = abs(nearest_float(excess)), nearest_float(tens[power]) * ulp / 2
            # Below a power of two, the floats are twice as close.
            is_lopsided = abs(x) == 2.0**52 * ulp and distance > 0.49 * reach
            if is_lopsided or abs(distance - reach) < _TIE or _TIE > 0.5 - distance > 0.5 - reach:
                break
            if distance < reach:
                values[k], are_known[k] = values[k] - excess / tens[power], True
                break
