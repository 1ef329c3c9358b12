"""How a large Jacobian is stored and factored, chosen from its pattern."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.codegen.jacobians import Pattern
from flowlab.numbers.types import IntArray
from flowlab.solver.radau.lapack import Band, Full, Tridiagonal
from flowlab.tracing.sparsity import MOST_FULL_ROWS, MOST_IN_ROW, Sparsity

# Up to this many diagonals beside the main one, LAPACK's band is quicker than SuperLU.
_NARROW = 64
# Where more than this share of the band is filled from the start, it is quicker at any width.
_FILLED = 0.2


@dataclass(frozen=True, eq=False)
class Structure:
    """The pattern of a Jacobian, with the storage and the order of the variables that suit it."""

    pattern: Pattern
    # None stands for SuperLU.
    storage: Full | None
    # Where each variable is put.
    position: IntArray
    # About how many numbers the factors of one matrix hold.
    size: int

    @property
    def is_full(self) -> bool:
        return type(self.storage) is Full


@functools.lru_cache(maxsize=4)
def full_structure(n: int) -> Structure:
    """The structure of a full Jacobian. Raises `InputError` if that would be too large."""
    if n > MAX_UNKNOWNS:
        raise _refusal(
            n, f"over {MOST_FULL_ROWS} of its components each depend on over {MOST_IN_ROW} unknowns"
        )
    return Structure(Pattern.full(n), Full(n), np.arange(n), n * n)


@functools.lru_cache(maxsize=64)
def structure_of(sparsity: Sparsity) -> Structure:
    """The cheapest storage for a pattern: tridiagonal, banded, full, or SuperLU's.

    Raises `InputError` if the factors would be too costly.
    """
    pattern = Pattern.of(sparsity)
    n, rows, columns = pattern.n, pattern.rows, pattern.columns
    position, band = _narrowest_band(n, rows, columns)
    width = band.lower + band.upper
    if max(band.lower, band.upper) <= 1:
        return Structure(pattern, Tridiagonal(n), position, 4 * n)
    if band.size < n * n and (width <= _NARROW or len(rows) > _FILLED * n * width):
        return Structure(pattern, band, position, band.size)

    # Full rows and columns are eliminated last, and so fill in nothing.
    is_full = np.maximum(np.bincount(rows, minlength=n), np.bincount(columns, minlength=n)) > MOST_IN_ROW
    inner = ~(is_full[rows] | is_full[columns])
    reach = max(_narrowest_band(n, rows[inner], columns[inner])[1].lower, 1) + int(is_full.sum())
    if n > MAX_UNKNOWNS and n * reach**2 > MAX_UNKNOWNS**3:
        raise _refusal(
            n, f"no order of the unknowns was found that keeps coupled ones within {reach - 1} places"
        )
    if n <= MAX_UNKNOWNS and (reach > n / 4 or n <= MOST_IN_ROW // 2):
        return Structure(pattern, Full(n), np.arange(n), n * n)
    # A fill-reducing order does better than the band. On a square grid it has about this many.
    return Structure(pattern, None, np.arange(n), len(rows) + int(n * reach / math.sqrt(1 + reach / 32)))


def _narrowest_band(n: int, rows: IntArray, columns: IntArray) -> tuple[IntArray, Band]:
    """The position of each variable, and the band, in the given or the reverse Cuthill–McKee order.

    The order with the narrower band is taken.
    """

    def band(position: IntArray) -> tuple[IntArray, Band]:
        offsets = position[rows] - position[columns]
        return position, Band(n, int(offsets.max(initial=0)), -int(offsets.min(initial=0)))

    graph = csr_array((np.ones(len(rows)), (rows.astype(np.intc), columns.astype(np.intc))), shape=(n, n))
    orders = np.arange(n), np.argsort(reverse_cuthill_mckee(graph))
    return min(map(band, orders), key=lambda found: found[1].size)


def _refusal(n: int, cause: str) -> InputError:
    return InputError(
        f"the equation has {n} unknowns, and its Jacobian is too dense: {cause}; "
        f"expected a sparse Jacobian, or at most {MAX_UNKNOWNS} unknowns"
    )
