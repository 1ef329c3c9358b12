"""A perceptron and a point of it, seen within the span of the teacher's weights and the point's.

A rotation of the inputs that fixes the span fixes the teacher and the point. So no gradient leads out of the
span, and within it the model is the same one on fewer inputs.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.multiprecision import MASTER_BITS, precision, to_float, vector
from flowlab.geometry import atlas
from flowlab.models.points import Point
from flowlab.perceptron.erf.plateau import BestUnit, merged
from flowlab.perceptron.model import Perceptron
from flowlab.perceptron.span import Span
from flowlab.tracing.eager import Eager
from flowlab.tracing.tape import Symbol
from flowlab_charts import Chart, Overlap, Shape, Weights


def places(shape: Shape, chart: Chart) -> tuple[np.ndarray, np.ndarray]:
    """Where the vectors lie among the coordinates, one a row, and where the other numbers do."""
    starts = np.arange(shape.units) * shape.inputs
    if isinstance(chart, Overlap) and shape.fixed_outputs is None:
        starts += np.minimum(np.arange(shape.units), 2)
    vectors = starts[:, None] + np.arange(shape.inputs)
    return vectors, np.delete(np.arange(shape.size), vectors.ravel())


def reduce(point: Point, spare: int = 0) -> Reduction | None:
    """With `spare` dimensions across the span, or None if that saves nothing."""
    model = point.model
    if not (isinstance(model, Perceptron) and isinstance(point._chart, Weights | Overlap)):
        return None
    if model.inputs <= 1 + spare:
        return None
    if "_span" not in vars(point):
        given = np.array(point._coordinates, dtype=object)[places(model._shape, point._chart)[0]]
        # The plateau's s, which None stands for, lies in the teacher's span.
        rows = [*(w for _, w in model._teacher), *(row.tolist() for row in given if row[0] is not None)]
        is_full = len(rows) >= model.inputs and np.linalg.matrix_rank(to_float(rows)) == model.inputs
        vars(point)["_span"] = None if is_full else Span(rows)
    span = vars(point)["_span"]
    return Reduction(point, span, spare) if span and 0 < span.dimension < model.inputs - spare else None


class Reduction:
    """`model` and `point` are the small ones. The methods work at the current precision."""

    def __init__(self, point: Point, span: Span, spare: int) -> None:
        assert isinstance(point.model, Perceptron)
        self.large, self.span, self.inputs = point.model, span, span.dimension + spare
        rows = ((*map(mpq, row), *[mpq(0)] * spare) for row in span.coordinates)
        self.model = _Within(self, tuple((v, next(rows)) for v, _ in self.large._teacher))
        given = np.array(point._coordinates, dtype=object)
        vectors, others = places(self.large._shape, point._chart)
        small = [[None] * self.inputs if first is None else next(rows) for first in given[vectors[:, 0]]]
        coordinates = _joined(self.model._shape, point._chart, np.array(small, dtype=object), given[others])
        self.point = Point(self.model, self.inside(point._chart), coordinates.tolist())

    def inside(self, chart: Chart) -> Chart:
        """The small model's chart that answers to one of the large model's."""
        return _like(chart, self.model)

    def outside(self, chart: Chart) -> Chart:
        return _like(chart, self.large)

    def embed(self, chart: Chart, y: np.ndarray) -> np.ndarray:
        """Coordinates, velocities or gradients in a chart, along the last axis. They may be floats."""
        vectors, others = places(self.model._shape, chart)
        within = y[..., vectors[:, : self.span.dimension]]
        long = self.span.embed(within) if y.dtype == object else within @ self.span.floats
        return _joined(self.large._shape, chart, long, y[..., others])

    def embed_point(self, point: Point) -> Point:
        """On a line the natural flow passes points that have no weights. They stay the scalar model's."""
        if not atlas.is_measure(point._chart):
            return SpannedPoint(self, point)
        y = atlas.convert(point._chart, Overlap(), point._values())
        # An end is a rounding error away from the infinite weights that it stands for.
        if not all(abs(x) < 1e8 for x in y):
            return point
        return SpannedPoint(self, Point(self.model, Overlap(), [*map(mpq, y)]))

    def embed_matrix(self, chart: Chart, matrix: np.ndarray) -> np.ndarray:
        """G or H. One spare dimension shows how they act on all those across the span."""
        small, large = (places(model._shape, chart)[0].T for model in (self.model, self.large))
        across, within = matrix[np.ix_(small[-1], small[-1])], matrix.copy()
        within[small[:, :, None], small[:, None]] -= across
        whole = self.embed(chart, self.embed(chart, within).T)
        whole[large[:, :, None], large[:, None]] += across
        return whole

    def of_small(self, g: Callable[[Any, Any], Any], chart: Chart) -> Callable[[Any, Any], Any]:
        """An event's function, as one of the small model's coordinates. It pays only for those it reads."""
        vectors, others = places(self.model._shape, chart)

        @functools.cache
        def column(index: int) -> np.ndarray:
            with precision(MASTER_BITS):
                return self.span.column(index)

        def component(row: np.ndarray, index: int) -> Any:
            return row @ column(index)

        def wrapped(t: Any, y: np.ndarray) -> Any:
            if y.dtype != object:
                return g(t, self.embed(chart, y))
            kind = _LateSymbol if isinstance(y[0], Symbol) else _LateEager
            long = vector(
                kind(functools.partial(component, row, index))
                for row in y[vectors[:, : self.span.dimension]]
                for index in range(self.span.length)
            )
            return g(t, _joined(self.large._shape, chart, long.reshape(len(vectors), -1), y[others]))

        return wrapped


def _like(chart: Chart, model: Perceptron) -> Chart:
    if isinstance(chart, Overlap):
        return dataclasses.replace(chart, shape=model._shape)
    return Weights(tuple(model.coordinates or ()))


def _joined(shape: Shape, chart: Chart, vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    y, (for_vectors, for_others) = (
        np.empty((*others.shape[:-1], shape.size), vectors.dtype),
        places(shape, chart),
    )
    y[..., for_vectors], y[..., for_others] = vectors, others
    return y


class _Late:
    """A number that is worked out when it is first used."""

    def __init__(self, compute: Callable[[], Any]) -> None:
        self._compute = functools.cache(compute)

    def __getattr__(self, name: str) -> Any:
        if name not in ("tape", "position", "value"):
            raise AttributeError(name)
        return getattr(self._compute(), name)


class _LateSymbol(_Late, Symbol):
    pass


class _LateEager(_Late, Eager):
    pass


class _Within(Perceptron):
    """The small model. Its plateau is the large one's, whichever of several equal ones that is."""

    def __init__(self, reduction: Reduction, teacher: Any) -> None:
        self._reduction, self._large = reduction, reduction.large
        self._define(teacher, dataclasses.replace(reduction.large._shape, inputs=reduction.inputs))

    def _best(self, guess: Any = None) -> Any:
        return _BestWithin(self._reduction, self._large._best())


class _BestWithin:
    def __init__(self, reduction: Reduction, best: BestUnit) -> None:
        self.reduction, self.best, self.is_teacher, self.loss = reduction, best, best.is_teacher, best.loss
        self.teacher = merged(reduction.model._teacher)
        self._unit = functools.cache(self._projected)

    def unit(self) -> tuple[np.ndarray, mpfr]:
        s, r = self._unit(gmpy2.get_context().precision)
        return +s, r

    def _projected(self, bits: int) -> tuple[np.ndarray, mpfr]:
        (s, r), span = self.best.unit(), self.reduction.span
        return vector([*span.project(s), *[mpfr(0)] * (self.reduction.inputs - span.dimension)]), r


class SpannedPoint(Point):
    """A point of the large model that is held as one of the small."""

    def __init__(self, reduction: Reduction, small: Point) -> None:
        self.model, self._chart, self._rounded_floats = reduction.large, reduction.outside(small._chart), ()
        self._reduction, self._small = reduction, small

    @functools.cached_property
    def _coordinates(self) -> tuple[mpq, ...]:  # type: ignore[override]
        with precision(MASTER_BITS):
            return tuple(map(mpq, self._reduction.embed(self._chart, self._small._values())))

    def __len__(self) -> int:
        return self._reduction.large._shape.size
