"""The perceptron as users see it: a student network that learns a teacher of its own kind, or data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gmpy2 import mpq

import flowlab.networks.perceptron.formulation  # noqa: F401  It registers how the perceptron's flows are formulated.
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_INPUTS, MAX_UNITS
from flowlab.models.clusters import read_offsets
from flowlab.models.critical import critical_point
from flowlab.models.data.samples import Choice, as_data
from flowlab.models.model import Model
from flowlab.models.points import Location, Point, Points, location_of
from flowlab.networks.activations import as_activation
from flowlab.networks.perceptron import large
from flowlab.networks.perceptron.best_network import BestNetwork, best_network
from flowlab.networks.perceptron.definition import TRACED_POINTS, PerceptronDefinition
from flowlab.networks.perceptron.erf.faint_unit import EscapeCurve
from flowlab.networks.perceptron.erf.plateau import Teacher
from flowlab.networks.perceptron.reduction import held_within
from flowlab.networks.perceptron.slow_manifold import SlowManifold
from flowlab.networks.perceptron.task import Task
from flowlab.numbers.checks import (
    checked_digits,
    choice,
    exact,
    exact_vector,
    flag,
    long_floats,
    not_negative,
    warn_if_rounded,
    whole,
)
from flowlab.numbers.exact import Real, Reals, plainest, rational
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_digits
from flowlab_charts import Overlap, Shape
from flowlab_charts.chart import AtlasChart, Chart

# Each as (v, w).
Units = Sequence[Sequence[Any]] | np.ndarray

TEACHERS: dict[str, list[tuple[Any, Any]]] = {
    "in": [(1, 1)],
    "pos": [(10, "0.4"), (5, 4)],
    "neg": [(10, "0.3"), (-10, 1)],
}


@dataclass(frozen=True, eq=False)
class Plateau:
    """The best single unit r φ(s·x) + c and its loss. Nearby, L ≈ loss − ½ (1 − z²) uᵀKu."""

    s: Any
    r: Any
    loss: Any
    _curvature: Callable[[], np.ndarray] = field(repr=False)
    c: Any = 0

    @functools.cached_property
    def K(self) -> np.ndarray:
        return self._curvature()


class Perceptron(Model):
    """f(x) = Σ vᵢ φ(wᵢ·x), under the loss ½⟨(f − y)²⟩. By default φ(a) = erf(a/√2).

    `teacher` is "in", "pos", "neg", or a list of units (v, w), where w is a number or a vector. It gives y
    for x ~ N(0, I). Or else `data` is a pair (x, y), a data frame or a file, whose last column is y unless
    `target` names another, and `inputs` may choose among the rest. The student has two `units` unless told
    otherwise. With `fixed_outputs` its v are those numbers, and do not learn. With `bias`, the last entry of
    each w is a bias, and with `output_bias` the last weight is added to f. `weight_decay` λ adds ½λ|weights|²
    to the loss.
    """

    name = "perceptron"

    def __init__(
        self,
        teacher: str | Units | None = None,
        units: int | None = None,
        fixed_outputs: Reals | None = None,
        *,
        activation: str | Callable[[Any], Any] = "erf",
        bias: bool = False,
        output_bias: bool = False,
        weight_decay: Real = 0,
        data: Any = None,
        target: str | int | None = None,
        inputs: Choice = None,
    ) -> None:
        if (teacher is None) == (data is None):
            given = "neither a teacher nor data is" if data is None else "both a teacher and data are"
            raise InputError(f"{given} given; expected one of them")
        if data is None and not (target is None and inputs is None):
            keyword, columns = ("inputs", inputs) if target is None else ("target", target)
            raise InputError(f"{keyword} is {columns!r}; expected data with it")
        name = choice(teacher, "teacher", TEACHERS) if isinstance(teacher, str) else None
        has_bias, decay = flag(bias, "bias"), rational(not_negative(weight_decay, "weight_decay"))
        listed = [(v, [w, 0] if has_bias else w) for v, w in TEACHERS[name]] if name else teacher
        count = None if units is None else whole(units, "units", 1, MAX_UNITS)
        outputs = None if fixed_outputs is None else exact_vector(fixed_outputs, "fixed_outputs", count)
        count = whole(len(outputs), "units", 1, MAX_UNITS) if outputs else count or 2
        source: Any = (_read_teacher(listed), None) if data is None else ((), as_data(data, target, inputs))
        task = Task(source[0], source[1], as_activation(activation), has_bias, decay)
        task.check()
        network = PerceptronDefinition(
            task, Shape(count, task.inputs, outputs, flag(output_bias, "output_bias")), _wrapped
        )
        network.model, network.teacher_name = self._holding(network), name
        network.rounded_floats = long_floats([teacher, fixed_outputs, weight_decay])

    def _holding(self, network: PerceptronDefinition) -> Perceptron:
        self._network, self.units, self.inputs = network, network.shape.units, network.shape.inputs
        self.coordinates = network.shape.names(range(self.units))
        self.activation, self.bias = network.task.activation.name, network.task.bias
        self.output_bias, self.weight_decay = network.shape.output_bias, plainest(network.task.weight_decay)
        return self

    def _define(self) -> PerceptronDefinition:
        return self._network

    @property
    def teacher(self) -> list[tuple[Any, Any]]:
        """The teacher's units, as (v, w)."""
        return [
            (plainest(v), [*map(plainest, w)] if w[1:] else plainest(w[0])) for v, w in self._network.teacher
        ]

    @property
    def data(self) -> tuple[np.ndarray, np.ndarray] | None:
        """x, with one row a sample, and y, in float64."""
        data = self._network.task.data
        return None if data is None else data.in_floats()

    @property
    def fixed_outputs(self) -> list[Any] | None:
        outputs = self._network.shape.fixed_outputs
        return None if outputs is None else [*map(plainest, outputs)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Perceptron) and self._network == other._network

    def __hash__(self) -> int:
        return hash(self._network)

    def __repr__(self) -> str:
        teacher, data = self._network.teacher_name or self.teacher, self._network.task.data
        shown = repr(teacher) if self.inputs <= 4 else f"<{len(teacher)} units on {self.inputs} inputs>"
        defaults = {
            "fixed_outputs": None,
            "activation": "erf",
            "bias": False,
            "output_bias": False,
            "weight_decay": 0,
        }
        defaults = defaults if self.fixed_outputs else {"units": 2} | defaults
        options = [
            f"{name}={x!r}" for name, default in defaults.items() if (x := getattr(self, name)) != default
        ]
        return f"Perceptron({', '.join([f'data=<{len(data)} samples>' if data else shown, *options])})"

    def plateau(self, digits: int | None = None, guess: Reals | None = None, *, units: int = 1) -> Plateau:
        """The best network of fewer `units`, or the local optimum that is reached from s = `guess`.

        With more than one unit, s, r and K have a first axis for the units.
        """
        if digits is not None:
            warn_if_rounded(self._network.rounded_floats, checked_digits(digits))
        count = whole(units, "units", 1, MAX_UNITS)
        flat = None if guess is None else exact_vector(np.ravel(_array(guess)), "guess", count * self.inputs)
        if count > 1:
            return _plateau_of(best_network(self._network, count, flat), digits)
        best = self._network.best(flat)

        def numbers() -> list[Any]:
            return [*best.unit()[0], best.unit()[1], best.loss(), best.output_bias()]

        *s, r, loss, c = to_digits(numbers, digits, self._network.most_bits)
        return Plateau(np.array(s) if s[1:] else s[0], r, loss, lambda: best.curvature(digits), c)

    def slow_manifold(self, order: int = 4, digits: int | None = None) -> SlowManifold:
        """The plain flow's invariant surface beside the overlap set, with the powers of u up to `order`."""
        return SlowManifold(self._network, order, digits)

    def escape_curve(self) -> EscapeCurve:
        """The curve E that predicts how the natural flow leaves the plateau. It needs two erf units."""
        return EscapeCurve(self._network)

    def near_overlap(
        self,
        u: Reals,
        z: Reals | None = None,
        s: Reals | None = None,
        r: Reals | None = None,
        *,
        pair: Sequence[int] = (0, 1),
        others: Units = (),
        c: Reals | None = None,
        split: int | None = None,
    ) -> Any:
        """The point with these overlap coordinates, or many if arrays are given. z defaults to 0.

        s, r and the output bias c default to the plateau's. Where w is a vector, the last axis of u and of s
        is along it. The units `pair` are the ones that overlap, and `others` lists the rest as (v, w), or as
        w if their outputs are fixed. With `split`, the defaults are that unit of the best network of one unit
        less, and its other units.
        """
        if split is not None and whole(split, "split", 0, self.units - 2) + self.units > 2:
            w, v, bias = best_network(self._network, self.units - 1, None).exact_units()
            k = whole(split, "split", 0, self.units - 2)
            s, r = (np.squeeze(w[k]) if s is None else s), v[k] if r is None else r
            others = others if len(others) else [(v[j], w[j]) for j in range(len(v)) if j != k]
            c = bias if c is None else c
        chart, shape = self.overlap_chart(pair), self._network.shape
        if shape.fixed_outputs is not None and not (z is None and r is None):
            raise InputError(f"z is {z!r} and r is {r!r}; expected neither, since the outputs are fixed")
        if c is not None and not shape.output_bias:
            raise InputError(f"c is {c!r}; expected none, since the model has no output_bias")
        columns = [
            *self._columns(u, "u"),
            *shape.if_free(_array(0 if z is None else z)),
            *([None] * self.inputs if s is None else self._columns(s, "s")),
            *shape.if_free(r if r is None else _array(r)),
            *map(_array, self._others(others)),
            *[c if c is None else _array(c)] * shape.output_bias,
        ]
        shapes = [column.shape for column in columns if column is not None]
        try:
            together = np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(f"u, z, s and r have the shapes {shapes}; expected them to broadcast") from None
        if any(column is None for column in columns):
            self._network.best()
        if together == ():
            return Point(self._network.location(chart, [x if x is None else x[()] for x in columns]))
        spread = (column if column is None else np.broadcast_to(column, together) for column in columns)
        return Points(self._network, chart, tuple(spread), together)

    def near_cluster(self, offsets: Reals, shares: Reals | None = None) -> Point:
        """The point at which all the units lie about the best single one.

        offsets: each unit's w, less that of the plateau. Where w is a vector, they are rows.
        shares: each unit's part of the plateau's output weight. They add up to 1, and are equal by default.
        """
        shape = self._network.shape
        if shape.fixed_outputs is not None and shares is not None:
            raise InputError(f"shares is {shares!r}; expected none, since the outputs are fixed")
        w, parts = read_offsets(offsets, shares, self.units, self.inputs)
        with precision(MASTER_BITS):
            (s, r), c = (best := self._network.best()).unit(), best.output_bias()
            centre = np.array([*map(mpq, s)])
            weights = shape.join(centre + w, parts * mpq(r), [mpq(c)])
        location = self._network.location(self._network.weights(shape.size), [*weights])
        location.rounded_floats = long_floats([offsets, shares])
        return Point(location)

    def overlap_chart(self, pair: Sequence[int] = (0, 1)) -> Overlap:
        """The overlap chart of two units, which are counted from 0."""
        if self.units < 2:
            raise InputError("the chart 'overlap' does not apply to a single unit")
        i, j = (
            whole(unit, "a unit of the pair", 0, self.units - 1) for unit in exact_vector(pair, "pair", 2)
        )
        if i == j or not self._network.has_overlap(i, j):
            raise InputError(f"pair is {pair!r}; expected two different units whose outputs do not cancel")
        return Overlap(self._network.shape, (i, j))

    def _columns(self, value: Any, name: str) -> list[np.ndarray]:
        array = _array(value)
        if self.inputs == 1:
            return [array]
        if array.shape[-1:] != (self.inputs,):
            raise InputError(f"{name} has shape {array.shape}; expected a last axis of length {self.inputs}")
        return [array[..., k] for k in range(self.inputs)]

    def _others(self, others: Any) -> Sequence[mpq]:
        is_fixed = self._network.shape.fixed_outputs is not None
        if not isinstance(others, list | tuple | np.ndarray):
            raise InputError(f"others is {others!r}; expected a list of {self.units - 2} units")
        units = (
            _read_teacher([(0, w) for w in others] if is_fixed else others, "others") if len(others) else ()
        )
        if len(units) != self.units - 2 or any(len(w) != self.inputs for _, w in units):
            raise InputError(f"others is {others!r}; expected {self.units - 2} units on {self.inputs} inputs")
        return [*(x for _, w in units for x in w), *self._network.shape.if_free(*(v for v, _ in units))]

    def _quantity(
        self, name: str, location: Location, chart: AtlasChart, digits: int | None, axes: int
    ) -> Any:
        if self._network.shape.size <= TRACED_POINTS or not self._network.is_erf:
            return super()._quantity(name, location, chart, digits, axes)
        return large.evaluate(name, location, chart, digits, axes)

    def _evaluate(
        self, name: str, point: Any, chart: str | Chart | None, digits: int | None, axes: int
    ) -> Any:
        # A point of a run that kept to a span has its loss there.
        if (
            name == "loss"
            and isinstance(point, Point)
            and (small := held_within(location_of(point), self._network))
        ):
            return small.definition.model.loss(Point(small), digits)
        return super()._evaluate(name, point, chart, digits, axes)

    def _spectrum(self, of: str, location: Location, chart: AtlasChart, digits: int | None) -> np.ndarray:
        return (large.spectrum if self._network.is_erf else super()._spectrum)(of, location, chart, digits)


def _plateau_of(best: BestNetwork, digits: int | None) -> Plateau:
    found = critical_point(best.location, digits)
    weights = found.point.in_chart("weights", digits)
    w, v = (np.array(x, dtype=weights.dtype) for x in best.shape.split(weights))
    c = weights[-1] if best.shape.output_bias else 0
    return Plateau(w if best.shape.inputs > 1 else w[:, 0], v, found.loss, lambda: best.curvatures(digits), c)


def _wrapped(network: PerceptronDefinition) -> Perceptron:
    return Perceptron.__new__(Perceptron)._holding(network)


def network_of(model: Perceptron) -> PerceptronDefinition:
    return model._network


def _array(value: Any) -> np.ndarray:
    return value.copy() if isinstance(value, np.ndarray) else np.array(value, dtype=object)


def _read_teacher(units: Any, name: str = "teacher") -> Teacher:
    try:
        pairs = [(v, w) for v, w in units]
    except (TypeError, ValueError):
        pairs = []
    if not 1 <= len(pairs) <= MAX_UNITS:
        raise InputError(f"{name} is {units!r:.200}; expected a list of 1 to {MAX_UNITS} units (v, w)")
    inputs = whole(np.size(np.array(pairs[0][1], dtype=object)), f"the length of w in {name}", 1, MAX_INPUTS)
    return tuple((exact(v, f"v in {name}"), exact_vector(w, f"w in {name}", inputs)) for v, w in pairs)
