"""Coordinates in the span of a few long vectors.

The basis is that of Gram–Schmidt orthogonalisation, in the order given. It is found from the exact inner
products, so only they and the embedding cost in proportion to the vectors' length.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float, vector
from flowlab.numbers.types import ExactArray, FloatArray

# A vector whose part across the earlier ones is this many bits below its length adds no dimension.
_DEPENDENT = MASTER_BITS - 64
_BITS = 4 * MASTER_BITS


class Span:
    """An orthonormal basis of the span of some vectors. `coordinates` has a row for each vector given.

    The methods work at the current precision.
    """

    def __init__(self, vectors: Sequence[Sequence[mpq]]) -> None:
        scales = [gmpy2.lcm(*{x.denominator for x in row}) for row in vectors]
        rows = [[(x * scale).numerator for x in row] for row, scale in zip(vectors, scales, strict=True)]
        kept: list[int] = []
        found = np.full((len(rows), len(rows)), mpfr(0), dtype=object)
        with precision(_BITS):
            for i, row in enumerate(rows):
                for k, j in enumerate(kept):
                    found[i, k] = (_dot(row, rows[j]) - found[i, :k] @ found[j, :k]) / found[j, k]
                square = _dot(row, row)
                if (rest := square - found[i] @ found[i]) > square * gmpy2.exp2(-2 * _DEPENDENT):
                    found[i, len(kept)] = gmpy2.sqrt(rest)
                    kept.append(i)
            self.dimension, self.length = len(kept), len(rows[0])
            self._triangle = found[kept, : len(kept)]
            self.coordinates = _flushed(found[:, : len(kept)] / vector(scales)[:, None])
            # Going back through vectors that are nearly dependent cancels this many bits.
            self._lost = sum(gmpy2.log2(max(abs(row)) / row[k]) for k, row in enumerate(self._triangle))
        self._rows = np.array([rows[i] for i in kept], dtype=object).reshape(len(kept), self.length)

    @functools.cached_property
    def _inverse(self) -> ExactArray:
        """The basis, in terms of the vectors that were kept."""
        inverse = np.eye(self.dimension, dtype=object)
        with precision(_BITS):
            for k, row in enumerate(self._triangle):
                inverse[k] = (inverse[k] - row[:k] @ inverse[:k]) / row[k]
        return inverse

    def _guarded(self) -> AbstractContextManager[object]:
        return precision(gmpy2.get_context().precision + int(self._lost) + 32)

    def project(self, x: ExactArray) -> ExactArray:
        """The coordinates of a long vector's projection on the span."""
        with self._guarded():
            return _flushed(self._inverse @ (self._rows @ x))

    def embed(self, coordinates: ExactArray) -> ExactArray:
        """The long vectors that have these coordinates, along the last axis."""
        with self._guarded():
            return _flushed(coordinates @ +self._inverse @ self._rows)

    def column(self, index: int) -> ExactArray:
        """One component of each vector of the basis."""
        with self._guarded():
            return +self._inverse @ self._rows[:, index]

    @functools.cached_property
    def floats(self) -> FloatArray:
        """The basis in float64, one row a vector."""
        with precision(64):
            lengths = abs(self._triangle).max(axis=1)
            if abs(self._inverse * lengths).max() > 16 or max(lengths) > 1e300:
                return to_float(self.embed(np.eye(self.dimension, dtype=object)))
        return to_float(self._inverse) @ to_float(self._rows)


def _dot(a: Sequence[int], b: Sequence[int]) -> int:
    return sum(map(operator.mul, a, b))


def _flushed(rows: ExactArray) -> ExactArray:
    """Set the entries that are only rounding errors to zero, in place, at the master precision or more."""
    if rows.size and gmpy2.get_context().precision >= MASTER_BITS:
        sizes = abs(rows)
        rows[sizes < sizes.max(axis=-1, keepdims=True) * gmpy2.exp2(-_DEPENDENT)] = mpfr(0)
    return rows
