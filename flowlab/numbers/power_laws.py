"""The exponent of a power law, and the place of its singularity, from values at two points."""

import numpy as np

from flowlab.numbers.multiprecision import to_float
from flowlab.numbers.types import FloatArray, Number, NumberOrArray


def exponent_between(a: NumberOrArray, b: NumberOrArray, ratio: Number) -> FloatArray:
    """The exponent p of |x| ∝ sᵖ, from its values a and b at two s whose quotient is `ratio`."""
    with np.errstate(all="ignore"):
        return np.log(abs(np.array(to_float(np.divide(a, b))))) / np.log(float(ratio))


def singularity_ahead(now: Number, before: Number, lapse: Number) -> tuple[Number, Number]:
    """The exponent p and the time left, t* − t, where x ∝ |t* − t|ᵖ.

    `now` and `before` are the values of x/ẋ = (t − t*)/p at the time t and a `lapse` earlier.
    """
    exponent = lapse / (now - before)
    return exponent, -exponent * now
