"""The kinds of value that flow through the code.

gmpy2 has no type information, so mypy lets any value pass as a `Number`. That is what allows a formula to be
run on a stand-in. The names tell a reader what is meant.
"""

from typing import TypeAlias

import numpy as np
from gmpy2 import mpfr, mpq
from numpy.typing import NDArray

# A rational, or a float whose precision no conversion exhausts. Starts, times and parameters are these.
Exact: TypeAlias = mpq | mpfr
# What a formula computes with. One formula serves every arithmetic, so this may also be a stand-in that has
# a number's operators: a `Symbol` of a trace, a dual number, a series or a ball.
Number: TypeAlias = float | Exact

FloatArray: TypeAlias = NDArray[np.float64]
IntArray: TypeAlias = NDArray[np.intp]
BoolArray: TypeAlias = NDArray[np.bool_]
# Arrays of Python objects: `Exact` numbers, and the `Symbol`s of `tracing/tape.py`.
ExactArray: TypeAlias = NDArray[np.object_]
SymbolArray: TypeAlias = NDArray[np.object_]
# An array of `Number`s, which holds floats or objects.
NumberArray: TypeAlias = np.ndarray
# An array as an `Arithmetic` stores it: floats, pairs of them, wide numbers or mpfr objects.
StoredArray: TypeAlias = np.ndarray
# What an elementwise formula takes and gives.
NumberOrArray: TypeAlias = Number | NumberArray
