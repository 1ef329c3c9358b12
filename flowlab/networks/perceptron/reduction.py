"""A perceptron and a point of it, seen within the span of the teacher's weights and the point's.

A rotation of the inputs that fixes the span fixes the teacher and the point. So no gradient leads out of the
span, and within it the model is the same one on fewer inputs.
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.models.points import Location
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.erf.plateau import SingleUnit, Teacher, merged
from flowlab.networks.perceptron.span import Span
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float, vector
from flowlab.numbers.types import ExactArray, IntArray, Number, NumberArray
from flowlab.tracing.eager import Eager
from flowlab.tracing.tape import Symbol
from flowlab_charts import Overlap, Shape
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import Cluster

# Finding a span is slow, so it is kept for as long as its point.
_spans: weakref.WeakKeyDictionary[Location, Span | None] = weakref.WeakKeyDictionary()


def places(shape: Shape, chart: AtlasChart) -> tuple[IntArray, IntArray]:
    """The indices of a chart's vector coordinates, with a row for each vector, and those of the rest."""
    starts = np.arange(shape.units) * shape.inputs
    if isinstance(chart, Overlap) and shape.fixed_outputs is None:
        starts += np.minimum(np.arange(shape.units), 2)
    vectors = starts[:, None] + np.arange(shape.inputs)
    return vectors, np.delete(np.arange(shape.size), vectors.ravel())


def reduce(location: Location, spare: int = 0) -> Reduction | None:
    """Reduce a point to its span and `spare` dimensions across it. None if that saves nothing."""
    network = location.definition
    assert isinstance(network, PerceptronDefinition)
    if network.task.data or network.task.bias:
        return None
    if not location.chart.is_rational or (inputs := network.shape.inputs) <= 1 + spare:
        return None
    if location not in _spans:
        given = np.array(location.coordinates, dtype=object)[places(network.shape, location.chart)[0]]
        # The plateau's s, which None stands for, lies in the teacher's span.
        rows = [*(w for _, w in network.teacher), *(row.tolist() for row in given if row[0] is not None)]
        is_full = len(rows) >= inputs and np.linalg.matrix_rank(to_float(rows)) == inputs
        _spans[location] = None if is_full else Span(rows)
    span = _spans[location]
    return Reduction(network, location, span, spare) if span and 0 < span.dimension < inputs - spare else None


def held_within(location: Location, network: PerceptronDefinition) -> Location | None:
    """The point of a reduced `network` that this location is held as, or None if it is not held so."""
    small = location.small if isinstance(location, _EmbeddedLocation) else location
    definition = small.definition
    return small if isinstance(definition, _Within) and definition.reduction.large == network else None


class Reduction:
    """A network and a point within their span. `small` is the network there, and `location` the point."""

    def __init__(self, large: PerceptronDefinition, location: Location, span: Span, spare: int) -> None:
        self.large, self.span, self.inputs = large, span, span.dimension + spare
        rows = ((*map(mpq, row), *[mpq(0)] * spare) for row in span.coordinates)
        self.small = _Within(self, tuple((v, next(rows)) for v, _ in large.teacher))
        given = np.array(location.coordinates, dtype=object)
        vectors, others = places(large.shape, location.chart)
        short = [[None] * self.inputs if first is None else next(rows) for first in given[vectors[:, 0]]]
        coordinates = _joined(self.small.shape, location.chart, np.array(short, dtype=object), given[others])
        self.location = Location(self.small, self.inside(location.chart), coordinates.tolist())

    def inside(self, chart: AtlasChart) -> AtlasChart:
        """The small model's chart that corresponds to one of the large model's."""
        return _like(chart, self.small)

    def outside(self, chart: AtlasChart) -> AtlasChart:
        """The large model's chart that corresponds to one of the small model's."""
        return _like(chart, self.large)

    def embed(self, chart: AtlasChart, y: NumberArray) -> NumberArray:
        """Map coordinates, velocities or gradients to the large model, along the last axis.

        They may be floats.
        """
        vectors, others = places(self.small.shape, chart)
        within = y[..., vectors[:, : self.span.dimension]]
        long = self.span.embed(within) if y.dtype == object else within @ self.span.floats
        return _joined(self.large.shape, chart, long, y[..., others])

    def embed_location(self, location: Location) -> Location:
        """Map a point to the large model.

        On a line the natural flow passes points that have no weights. They stay points of the scalar model.
        """
        if not location.chart.extends_weights:
            return _EmbeddedLocation(self, location)
        y = location.in_chart(Overlap())
        # An end is a rounding error away from the infinite weights that it stands for.
        if not all(abs(x) < 1e8 for x in y):
            return location
        return _EmbeddedLocation(self, Location(self.small, Overlap(), [*map(mpq, y)]))

    def embed_matrix(self, chart: AtlasChart, matrix: NumberArray) -> NumberArray:
        """Map G or H to the large model. One spare dimension shows how they act on all across the span."""
        small, large = (places(model.shape, chart)[0].T for model in (self.small, self.large))
        across, within = matrix[np.ix_(small[-1], small[-1])], matrix.copy()
        within[small[:, :, None], small[:, None]] -= across
        whole = self.embed(chart, self.embed(chart, within).T)
        whole[large[:, :, None], large[:, None]] += across
        return whole

    def of_small(
        self, g: Callable[[Number, NumberArray], object], chart: AtlasChart
    ) -> Callable[[Number, NumberArray], object]:
        """An event's function, as one of the small model's coordinates.

        Only those of the large model's coordinates that g reads are computed.
        """
        vectors, others = places(self.small.shape, chart)

        @functools.cache
        def column(index: int) -> ExactArray:
            with precision(MASTER_BITS):
                return self.span.column(index)

        def component(row: NumberArray, index: int) -> Symbol | Eager:
            return row @ column(index)

        def wrapped(t: Number, y: NumberArray) -> object:
            if y.dtype != object:
                return g(t, self.embed(chart, y))
            kind = _LateSymbol if isinstance(y[0], Symbol) else _LateEager
            long = vector(
                kind(functools.partial(component, row, index))
                for row in y[vectors[:, : self.span.dimension]]
                for index in range(self.span.length)
            )
            return g(t, _joined(self.large.shape, chart, long.reshape(len(vectors), -1), y[others]))

        return wrapped


def _like(chart: AtlasChart, network: PerceptronDefinition) -> AtlasChart:
    if isinstance(chart, Overlap):
        return dataclasses.replace(chart, shape=network.shape)
    if isinstance(chart, Cluster):
        return dataclasses.replace(chart, units=network.hidden_units)
    return network.weights(network.shape.size)


def _joined(shape: Shape, chart: AtlasChart, vectors: NumberArray, others: NumberArray) -> NumberArray:
    y = np.empty((*others.shape[:-1], shape.size), vectors.dtype)
    for_vectors, for_others = places(shape, chart)
    y[..., for_vectors], y[..., for_others] = vectors, others
    return y


class _Late:
    """A number that is worked out when it is first used."""

    def __init__(self, compute: Callable[[], Symbol | Eager]) -> None:
        self._compute = functools.cache(compute)

    def __getattr__(self, name: str) -> object:
        if name not in ("tape", "position", "value"):
            raise AttributeError(name)
        return getattr(self._compute(), name)


class _LateSymbol(_Late, Symbol):
    pass


class _LateEager(_Late, Eager):
    pass


class _Within(PerceptronDefinition):
    """The network within the span.

    Its plateau is the large network's, whichever of several equal ones that is.
    """

    def __init__(self, reduction: Reduction, teacher: Teacher) -> None:
        self.reduction, large = reduction, reduction.large
        shape = dataclasses.replace(large.shape, inputs=reduction.inputs)
        super().__init__(dataclasses.replace(large.task, teacher=teacher), shape, large.wrap)

    def best(self, guess: tuple[mpq, ...] | None = None) -> SingleUnit:
        return _BestWithin(self.reduction, self.reduction.large.best())


class _BestWithin:
    """The large network's best unit, with s in the coordinates of the span."""

    def __init__(self, reduction: Reduction, best: SingleUnit) -> None:
        self.reduction, self.best = reduction, best
        self.teacher, self.is_teacher = merged(reduction.small.teacher), best.is_teacher
        self._unit = functools.cache(self._projected)

    def unit(self) -> tuple[ExactArray, mpfr]:
        s, r = self._unit(gmpy2.get_context().precision)
        return +s, r

    def output_bias(self) -> mpfr:
        return self.best.output_bias()

    def loss(self) -> mpfr:
        return self.best.loss()

    def curvature(self, digits: int | None) -> NumberArray:
        with precision(128):
            guess = tuple(map(mpq, self.unit()[0]))
        return PerceptronDefinition.best(self.reduction.small, guess).curvature(digits)

    def _projected(self, bits: int) -> tuple[ExactArray, mpfr]:
        (s, r), span = self.best.unit(), self.reduction.span
        return vector([*span.project(s), *[mpfr(0)] * (self.reduction.inputs - span.dimension)]), r


class _EmbeddedLocation(Location):
    """A point of the large network that is held as one of the small."""

    def __init__(self, reduction: Reduction, small: Location) -> None:
        self.definition, self.chart, self.rounded_floats = reduction.large, reduction.outside(small.chart), ()
        self._reduction, self.small = reduction, small

    @functools.cached_property
    def coordinates(self) -> tuple[mpq, ...]:  # type: ignore[override]
        with precision(MASTER_BITS):
            return tuple(map(mpq, self._reduction.embed(self.chart, self.small.values())))
