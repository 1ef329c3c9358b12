"""Points of a model, held exactly."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq
from numpy.typing import ArrayLike, DTypeLike

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.models import atlas
from flowlab.numbers.checks import exact
from flowlab.numbers.exact import Reals
from flowlab.numbers.formats import DOUBLE_DOUBLE, Arithmetic
from flowlab.numbers.multiprecision import MASTER_BITS, precision, rounded, to_digits, vector
from flowlab.numbers.types import BoolArray, Exact, ExactArray, FloatArray, IntArray, NumberArray
from flowlab_charts.chart import AtlasChart, Chart

if TYPE_CHECKING:
    from flowlab.models.definition import Definition
    from flowlab.models.model import Model

# Up to this many points do not repay loading compiled code.
_FEW = 32


class Location:
    """The exact coordinates behind a `Point`. None stands for the plateau's, at the current precision."""

    # The precision of its last use, its coordinates at that precision, and their conversions to other charts.
    _rounded: tuple[int, ExactArray, dict[AtlasChart | None, ExactArray]] | None = None

    def __init__(
        self,
        definition: Definition,
        chart: AtlasChart,
        coordinates: Sequence[mpq | None],
        rounded_floats: Sequence[float] = (),
    ) -> None:
        self.definition, self.chart = definition, chart
        self.coordinates, self.rounded_floats = tuple(coordinates), tuple(rounded_floats)

    def __len__(self) -> int:
        return len(self.chart.coordinates)

    @property
    def most_bits(self) -> int:
        """The widest arithmetic in which the model's functions can be computed here."""
        return self.definition.bits_with(len(self))

    def values(self) -> ExactArray:
        """The coordinates in `self.chart`, at the current precision."""
        return self._at_precision()[1].copy()

    def _at_precision(self) -> tuple[int, ExactArray, dict[AtlasChart | None, ExactArray]]:
        bits, found = gmpy2.get_context().precision, self._rounded
        if found is None or found[0] != bits:
            self._rounded = found = bits, self._round(), {}
        return found

    def _round(self) -> ExactArray:
        if None not in self.coordinates:
            return vector(map(mpfr, self.coordinates))
        pairs = zip(self.coordinates, self.definition.plateau_in(self.chart), strict=True)
        return vector(rounded(default if given is None else given) for given, default in pairs)

    def in_chart(self, chart: AtlasChart | None) -> ExactArray:
        """The coordinates in a chart at the current precision, or NaN if it does not reach the point."""
        _, values, converted = self._at_precision()
        if self.chart.is_user or (chart is not None and chart.is_user):
            return atlas.convert(self.chart, chart, values.copy())
        if (y := converted.get(chart)) is None:
            y = converted[chart] = atlas.convert(self.chart, chart, values)
        return y.copy()

    def branch(self, chart: AtlasChart) -> AtlasChart:
        """The branch of `chart` that holds the point."""
        if chart == self.chart or (chart.is_weights and self.chart.is_rational):
            return chart
        with precision(MASTER_BITS):
            return self.enter(chart)[0]

    def enter(self, chart: AtlasChart) -> tuple[AtlasChart, ExactArray]:
        """The branch of `chart` that holds the point, and the coordinates there."""
        is_same = chart is self.chart
        branch = chart if is_same else atlas.branch_of(self.chart, chart, self.in_chart)
        y = self.values() if is_same else self.in_chart(branch)
        # A chart that extends the weights holds each of them that it gives finite coordinates.
        is_known = (
            is_same or branch == self.chart or (branch.extends_weights and not self.chart.extends_weights)
        )
        if not all(map(gmpy2.is_finite, y)) or not (is_known or atlas.contains(branch, y)):
            raise InputError(f"{self} lies outside the chart {chart.name!r}; expected a point within it")
        return branch, y

    def __repr__(self) -> str:
        values = to_digits(self.values, None)
        pairs = [f"{name}={x:.6g}" for name, x in zip(self.chart.coordinates, values, strict=True)]
        shown = pairs if len(pairs) <= 16 else [*pairs[:6], "...", *pairs[-2:]]
        return f"Point({self.chart.name}: {', '.join(shown)})"


class Point:
    """A point of a model, held exactly.

    Points come from `Model.point`, from a model's starts, and from the end and the events of a run. A point
    acts as a float64 array of its coordinates in the chart that it was given in.

    Attributes
    ----------
    model : Model
        The model that it belongs to.
    chart : str
        The name of the chart that it was given in.

    Examples
    --------
    >>> point = fl.Perceptron("pos").point("weights", [1, 2, 3, 4])
    >>> point.chart, len(point), float(point[2])
    ('weights', 4, 3.0)
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self.model: Model = location.definition.model

    @property
    def chart(self) -> str:
        """The name of the chart that the point was given in."""
        return self._location.chart.name

    def in_chart(self, chart: str | Chart = "weights", digits: int | None = None) -> NumberArray:
        """The point's coordinates in a chart.

        Parameters
        ----------
        chart : str or Chart, default "weights"
            The chart, or its name.
        digits : int, optional
            Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

        Returns
        -------
        ndarray, shape (n,)
            The coordinates, or NaN if the chart does not reach the point.

        Examples
        --------
        Two units at w = 1 and w = 2, each with v = 3, have the mean s = 1.5 and the sum r = 6:

        >>> fl.Perceptron("pos").point("weights", [1, 2, 3, 3]).in_chart("overlap").tolist()
        [1.0, 0.0, 1.5, 6.0]
        """
        target = self._target(chart)
        return to_digits(lambda: self._location.in_chart(target), digits)

    def _target(self, chart: str | Chart) -> AtlasChart:
        return self._location.definition.chart(chart, self._location.chart)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> ExactArray:
        return np.array(to_digits(self._location.values, None), dtype=dtype)

    def __len__(self) -> int:
        return len(self._location)

    def __iter__(self) -> Iterator[float]:
        return iter(np.array(self))

    def __getitem__(self, index: Any) -> Any:
        return np.array(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Hashable, ...]:
        return self.model, self._location.chart, self._location.coordinates

    def __repr__(self) -> str:
        return repr(self._location)


# A point, or a list of weights.
PointLike = Point | Reals


def location_of(point: Point) -> Location:
    return point._location


@dataclass(frozen=True, eq=False)
class Points(Sequence[Point]):
    """Many points in one chart, as a flat sequence. `shape` is that of the arrays that they came from."""

    definition: Definition
    given_in: AtlasChart
    # One array of `shape` for each coordinate, holding the numbers as they were given.
    columns: tuple[NumberArray | None, ...]
    shape: tuple[int, ...]

    @property
    def model(self) -> Model:
        return self.definition.model

    def __len__(self) -> int:
        return math.prod(self.shape)

    @overload
    def __getitem__(self, index: int) -> Point: ...

    @overload
    def __getitem__(self, index: slice) -> Points: ...

    def __getitem__(self, index: int | slice) -> Point | Points:
        if isinstance(index, slice):
            return self.selected(np.arange(*index.indices(len(self))))
        index = range(len(self))[index]
        given = [None if column is None else column.flat[index] for column in self.columns]
        return Point(self.definition.location(self.given_in, given))

    def in_chart(self, chart: str | Chart = "weights", digits: int | None = None) -> NumberArray:
        """The coordinates in a chart along a last axis, with NaN where the chart does not reach."""
        target = self.definition.chart(chart, self.given_in)
        function = None if target.is_user else atlas.transition_map(self.given_in, target)
        return self.evaluated(None if digits else function, lambda point: point.in_chart(chart, digits))

    def evaluated(self, function: Traced | None, at_point: Callable[[Point], ArrayLike]) -> NumberArray:
        """The values of `at_point` at all the points.

        `function` gives the same values from the coordinates. If there are many points, it is used at each
        where it is accurate to float64.
        """
        if not len(self):
            raise InputError("there are no points; expected at least one")
        first = np.asarray(at_point(self[0]))
        found, is_open = np.empty((len(self), *first.shape), first.dtype), np.ones(len(self), bool)
        if isinstance(function, Traced) and len(self) > _FEW:
            values, is_open = _in_compiled_code(function, self._exact_columns())
            found[:] = values.reshape(found.shape)
        for k in np.flatnonzero(is_open).tolist():
            found[k] = at_point(self[k])
        return found.reshape(*self.shape, *first.shape)

    def _exact_columns(self) -> list[list[Exact]]:
        with precision(MASTER_BITS):
            named = zip(self.columns, self.given_in.coordinates, self[0]._location.values(), strict=True)
            return [
                [shared] * len(self) if column is None else [exact(x, name) for x in column.ravel().tolist()]
                for column, name, shared in named
            ]

    def selected(self, indices: IntArray) -> Points:
        """The points at these flat indices."""
        columns = tuple(None if column is None else column.flat[indices] for column in self.columns)
        return Points(self.definition, self.given_in, columns, indices.shape)

    def __repr__(self) -> str:
        return f"Points({len(self)} in {self.given_in.name})"


def _in_compiled_code(function: Traced, columns: list[list[Exact]]) -> tuple[FloatArray, BoolArray]:
    """A row of floats for each point, and a mask of the rows that change with the rounding."""
    flat = [x for column in columns for x in column]
    interpreted = Traced(function.program, function.parameters, unrolls=False)

    def rows(working: Arithmetic, dither: bool) -> FloatArray:
        inputs = DOUBLE_DOUBLE.pack(flat, dither).reshape(len(columns), -1)
        return DOUBLE_DOUBLE.floats(interpreted.kernel(DOUBLE_DOUBLE, working)(inputs)).T

    coarse, fine = rows(DOUBLE_DOUBLE, dither=True), rows(Arithmetic(136), dither=False)
    with np.errstate(all="ignore"):
        return fine, ~np.all(abs(coarse / fine - 1) < 2.0**-51, axis=1)
