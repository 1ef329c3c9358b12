"""The kinds of value that a chart's formulas take. They agree with `flowlab.numbers.types`."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.typing import NDArray

# A number in any arithmetic, or a stand-in that has a number's operators, such as a symbol of a trace.
Number: TypeAlias = float | mpq | mpfr
# An array of `Number`s, which holds floats or objects.
NumberArray: TypeAlias = np.ndarray
# The coordinates of a point, or of a change of it.
Vector: TypeAlias = Sequence[Number] | NumberArray

FloatArray: TypeAlias = NDArray[np.float64]
BoolArray: TypeAlias = NDArray[np.bool_]
