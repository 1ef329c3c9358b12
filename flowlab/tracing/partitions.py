"""The ways in which a branch divides the real line: at zero, at the integers, or at an interpolant's knots.

The cell 2k is the knot k itself, and the cell 2k + 1 lies between it and the next. On each cell, the branch
is a smooth formula with a few coefficients.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.numbers.exact import rational
from flowlab.numbers.types import Number

# A value that is NaN lies in no cell.
Cell = int | None


class Partition(ABC):
    """A division of the real line into cells by ascending knots, with some coefficients for each cell."""

    coefficient_count = 1

    @abstractmethod
    def knot(self, index: int) -> mpq | None:
        """The knot of this index, or None if there is none."""

    @abstractmethod
    def nearest_knot(self, value: mpfr) -> int:
        """The index of the knot that is nearest to `value`."""

    @abstractmethod
    def coefficients(self, cell: int) -> tuple[Number, ...]:
        """The `coefficient_count` numbers that the branch's formula has on a cell."""

    def cell(self, value: mpfr, rounding_error: mpfr) -> Cell:
        """The cell in which `value` lies. Within `rounding_error` of a knot, it lies on the knot."""
        if gmpy2.is_nan(value) or (gmpy2.is_infinite(value) and isinstance(self, Integers)):
            return None
        index = self.nearest_knot(value)
        excess = value - self.knot(index)
        if abs(excess) <= rounding_error:
            return 2 * index
        return 2 * index + (1 if excess > 0 else -1)

    def bounds(self, cell: int) -> tuple[mpq | None, mpq | None]:
        """The lower and the upper end of a cell. None stands for an infinite one."""
        return self.knot(cell // 2), self.knot((cell + 1) // 2)


@dataclass(frozen=True)
class Sign(Partition):
    """The partition at zero. Its coefficient is the sign."""

    def knot(self, index: int) -> mpq | None:
        return None if index else mpq(0)

    def nearest_knot(self, value: mpfr) -> int:
        return 0

    def coefficients(self, cell: int) -> tuple[int]:
        return (cell,)


@dataclass(frozen=True)
class Integers(Partition):
    """The partition at the jumps of a rounding function. Its coefficient is the rounded value."""

    # "floor", "ceil", "trunc" or "rint".
    rounding: str

    def knot(self, index: int) -> mpq:
        return index + mpq(self.rounding == "rint", 2)

    def nearest_knot(self, value: mpfr) -> int:
        return int(gmpy2.rint(value - self.knot(0)))

    def coefficients(self, cell: int) -> tuple[int]:
        return (int(getattr(gmpy2, self.rounding)(mpfr(self.knot(0) + mpq(cell, 2)))),)


@dataclass(frozen=True)
class LinearInterpolant(Partition):
    """Linear interpolation. The coefficients are a knot, the value there, and the slope."""

    knots: tuple[Number, ...]
    values: tuple[Number, ...]
    coefficient_count = 3

    def __post_init__(self) -> None:
        floats = np.array(self.knots, dtype=float)
        if not np.all(floats[1:] >= floats[:-1]) or not np.isfinite(np.array(self.values, float)).all():
            raise ValueError("a table's knots do not ascend, or its values are not finite")
        # Where a knot is repeated the interpolant jumps, and its last entry starts the next interval.
        last = np.flatnonzero(np.append(floats[1:] > floats[:-1], True))
        vars(self).update(_last=last, _middles=floats[last][:-1] / 2 + floats[last][1:] / 2)

    def knot(self, index: int) -> mpq | None:
        last = vars(self)["_last"]
        return rational(self.knots[last[index]]) if 0 <= index < len(last) else None

    def nearest_knot(self, value: mpfr) -> int:
        return int(np.searchsorted(vars(self)["_middles"], float(value)))

    def coefficients(self, cell: int) -> tuple[Number, ...]:
        k = vars(self)["_last"][cell // 2] if cell >= 0 else -1
        if not 0 <= k < len(self.knots) - 1:
            return 0, rational(self.values[max(k, 0)]), 0
        a, b, at_a, at_b = map(rational, (*self.knots[k : k + 2], *self.values[k : k + 2]))
        return a, at_a, (at_b - at_a) / (b - a)


@dataclass(frozen=True)
class Pieces(LinearInterpolant):
    """The partition of a piecewise polynomial.

    Its `values` are rows of coefficients: one for before the knots, and one for after each.
    """

    values: tuple[tuple[Number, ...], ...]
    # Whether a knot takes the row before it.
    is_right_closed: bool = False

    @property
    def coefficient_count(self) -> int:  # type: ignore[override]
        return len(self.values[0])

    def coefficients(self, cell: int) -> tuple[Number, ...]:
        return tuple(map(rational, self.values[(cell - self.is_right_closed) // 2 + 1]))
