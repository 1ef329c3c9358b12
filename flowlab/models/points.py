"""Points of a model, held exactly."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.multiprecision import MASTER_BITS, precision, rounded, to_digits, vector
from flowlab.base.errors import InputError
from flowlab.geometry import atlas
from flowlab_charts import Chart, Overlap, Weights

if TYPE_CHECKING:
    from flowlab.models.model import Model


class Point:
    """A point of a model. `chart` names the chart that it was given in, and it acts as an array in that."""

    def __init__(
        self,
        model: Model,
        chart: Chart,
        coordinates: Sequence[mpq | None],
        rounded_floats: Sequence[float] = (),
    ) -> None:
        self.model = model
        # None stands for the plateau's value, which is computed at whatever precision is in use.
        self._chart, self._coordinates, self._rounded_floats = (
            chart,
            tuple(coordinates),
            tuple(rounded_floats),
        )

    _rounded: tuple[int, Any] = 0, None

    @property
    def chart(self) -> str:
        return self._chart.name

    def in_chart(self, chart: str | Chart = "weights", digits: int | None = None) -> np.ndarray:
        """The coordinates in a chart, or NaN if it does not reach the point."""
        target = self.model._chart(chart, self._chart)
        return to_digits(lambda: atlas.convert(self._chart, target, self._values()), digits)

    def _values(self) -> np.ndarray:
        """The coordinates in its own chart, at the current precision."""
        bits = gmpy2.get_context().precision
        if self._rounded[0] != bits:
            self._rounded = bits, self._round()
        return self._rounded[1].copy()

    def _round(self) -> np.ndarray:
        if None not in self._coordinates:
            return vector(map(mpfr, self._coordinates))
        pairs = zip(self._coordinates, self.model._plateau_in(self._chart), strict=True)
        return vector(rounded(default if given is None else given) for given, default in pairs)

    def _branch(self, chart: Chart) -> Chart:
        """The branch of `chart` that holds the point."""
        if chart == self._chart:
            return chart
        if isinstance(chart, Weights) and isinstance(self._chart, Overlap):
            return chart
        with precision(MASTER_BITS):
            return self._entered(chart)[0]

    def _entered(self, chart: Chart) -> tuple[Chart, np.ndarray]:
        """The branch of `chart` that holds the point, and the coordinates there."""
        branch, y = atlas.enter(self._chart, chart, self._values())
        if not all(map(gmpy2.is_finite, y)) or not (branch == self._chart or atlas.contains(branch, y)):
            raise InputError(f"{self} lies outside the chart {chart.name!r}; expected a point within it")
        return branch, y

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(to_digits(self._values, None), dtype=dtype)

    def __len__(self) -> int:
        return len(self._coordinates)

    def __iter__(self) -> Iterator[float]:
        return iter(np.array(self))

    def __getitem__(self, index: Any) -> Any:
        return np.array(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        return self.model, self._chart, self._coordinates

    def __repr__(self) -> str:
        pairs = [f"{name}={x:.6g}" for name, x in zip(self._chart.coordinates, self, strict=True)]
        shown = pairs if len(pairs) <= 16 else [*pairs[:6], "...", *pairs[-2:]]
        return f"Point({self.chart}: {', '.join(shown)})"


@dataclass(frozen=True, eq=False)
class Points(Sequence[Point]):
    """Many starts in one chart, in a flat sequence. `shape` is that of the arrays that they came from."""

    model: Model
    _chart: Chart
    # One array of `shape` for each coordinate, holding the numbers as they were given.
    _columns: tuple[np.ndarray | None, ...]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            columns = tuple(None if column is None else column.flat[index] for column in self._columns)
            return Points(self.model, self._chart, columns, (len(range(len(self))[index]),))
        index = range(len(self))[index]
        given = [None if column is None else column.flat[index] for column in self._columns]
        return self.model._point(self._chart, given)

    def __repr__(self) -> str:
        return f"Points({len(self)} in {self._chart.name})"
