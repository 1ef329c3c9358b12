"""The lanes' search between the samples. A run whose step may hide a feature is left to the single solver."""

from __future__ import annotations

from flowlab.codegen.intervals import enclose
from flowlab.codegen.jit import deferred
from flowlab.numbers.types import FloatArray
from flowlab.solver.radau.features import NEGLIGIBLE, hidden_in_field, next_piece, zeros_of_events
from flowlab.solver.radau.layout import Search

# What is resolved on pieces of this part of a step shows in the step's samples.
_NARROWEST = 2.0**-3


@deferred
def may_hide_feature(
    search: Search, t: float, h: float, y: FloatArray, series: FloatArray, scale: FloatArray, rtol: float
) -> bool:
    """Whether bounds leave the field or an event function unresolved on one lane's step.

    The step starts at (t, y) and has the Chebyshev coefficients `series`. `scale` has the allowed errors.
    """
    left, width, terms = 0.0, 1.0, series.shape[1]
    while left < 1:
        enclose(search.field, t, h, y, series, terms, left, left + width, scale)
        enclose(search.events, t, h, y, series, terms, left, left + width, scale[:0])
        is_clear = hidden_in_field(search, h, scale, rtol) * width <= NEGLIGIBLE
        if is_clear and zeros_of_events(search)[1]:
            left, width = next_piece(left, width)
        elif width > _NARROWEST:
            width /= 2
        else:
            return True
    return False
