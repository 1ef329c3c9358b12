"""The exponent of a power law, and the place of its singularity, from values at two points."""

from typing import Any

import numpy as np

from flowlab.numbers.multiprecision import to_float


def exponent_between(a: Any, b: Any, ratio: Any) -> Any:
    """p, where |x| ∝ sᵖ has the values a and b at two s whose quotient is `ratio`. a and b may be arrays."""
    with np.errstate(all="ignore"):
        return np.log(abs(np.array(to_float(np.divide(a, b))))) / np.log(float(ratio))


def singularity_ahead(now: Any, before: Any, lapse: Any) -> tuple[Any, Any]:
    """p and t* − t, where x ∝ |t* − t|ᵖ, from x/ẋ now and a `lapse` of time before. That is (t − t*)/p."""
    exponent = lapse / (now - before)
    return exponent, -exponent * now
