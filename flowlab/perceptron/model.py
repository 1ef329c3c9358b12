"""The erf perceptron: a student network that learns a teacher of the same kind."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpq

from flowlab.arithmetic.checks import (
    checked_digits,
    choice,
    exact,
    exact_vector,
    long_floats,
    warn_if_rounded,
    whole,
)
from flowlab.arithmetic.exact import TWO_OVER_PI, plainest
from flowlab.arithmetic.multiprecision import rounded, to_digits, vector
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_INPUTS, MAX_UNITS, MIN_OVERLAP_EXPONENT
from flowlab.geometry import atlas
from flowlab.models.model import Model, holds_symbols
from flowlab.models.points import Point, Points
from flowlab.perceptron import direct
from flowlab.perceptron.erf.objective import ErfObjective
from flowlab.perceptron.erf.plateau import BestUnit, Plateau, Teacher, best_unit
from flowlab_charts import Blowdown, Chart, Moments, Overlap, Shape, Step, Weights

TEACHERS = {"in": [(1, 1)], "pos": [(10, "0.4"), (5, 4)], "neg": [(10, "0.3"), (-10, 1)]}
_SCALAR_CHARTS: dict[str, Chart] = {"blowdown": Blowdown(), "moments": Moments(), "step": Step()}
# Up to this many weights, the functions of a point are traced. Beyond, they act on arrays.
TRACED_POINTS = 8
_NEAREST = mpq(1, 10**MIN_OVERLAP_EXPONENT)


class Perceptron(Model):
    """f(x) = Σ vᵢ φ(wᵢ·x) with φ(a) = erf(a/√2) and x ~ N(0, I), under the loss ½⟨(f − f₀)²⟩.

    `teacher` is "in", "pos", "neg", or a list of units (v, w), where w is a number or a vector. The student
    has two `units` unless told otherwise. With `fixed_outputs` its v are those numbers, and do not learn.
    """

    name = "perceptron"
    _teacher_name: str | None = None

    def __init__(self, teacher: Any, units: int | None = None, fixed_outputs: Any = None) -> None:
        self._teacher_name = choice(teacher, "teacher", TEACHERS) if isinstance(teacher, str) else None
        read = _read_teacher(TEACHERS[self._teacher_name] if self._teacher_name else teacher)
        self._rounded_floats = long_floats([teacher, fixed_outputs])
        count = None if units is None else whole(units, "units", 1, MAX_UNITS)
        outputs = None if fixed_outputs is None else exact_vector(fixed_outputs, "fixed_outputs", count)
        count = whole(len(outputs), "units", 1, MAX_UNITS) if outputs else count or 2
        self._define(read, Shape(count, len(read[0][1]), outputs))

    def _define(self, teacher: Teacher, shape: Shape) -> None:
        self._teacher, self._shape, self.units, self.inputs = teacher, shape, shape.units, shape.inputs
        self.coordinates = shape.names(range(self.units))
        v, w = zip(*teacher, strict=True)
        self._parameters = (TWO_OVER_PI, *(x for row in w for x in row), *v)
        self._hash = hash((v, w[0][:4], shape))

    @property
    def teacher(self) -> list[tuple[Any, Any]]:
        """The teacher's units, as (v, w)."""
        return [(plainest(v), [*map(plainest, w)] if w[1:] else plainest(w[0])) for v, w in self._teacher]

    @property
    def fixed_outputs(self) -> list[Any] | None:
        outputs = self._shape.fixed_outputs
        return None if outputs is None else [*map(plainest, outputs)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Perceptron) and (self._teacher, self._shape) == (
            other._teacher,
            other._shape,
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        teacher = self._teacher_name or self.teacher
        shown = repr(teacher) if self.inputs <= 4 else f"<{len(teacher)} units on {self.inputs} inputs>"
        if self.fixed_outputs:
            return f"Perceptron({shown}, fixed_outputs={self.fixed_outputs})"
        return f"Perceptron({shown})" if self.units == 2 else f"Perceptron({shown}, units={self.units})"

    def plateau(self, digits: int | None = None, guess: Any = None) -> Plateau:
        """The best single unit, or the local optimum that is reached from s = `guess`."""
        if digits is not None:
            warn_if_rounded(self._rounded_floats, checked_digits(digits))
        best = self._best(None if guess is None else exact_vector(guess, "guess", self.inputs))
        *s, r, loss = to_digits(lambda: [*best.unit()[0], best.unit()[1], best.loss()], digits)
        return Plateau(np.array(s) if s[1:] else s[0], r, loss, lambda: best.curvature(digits))

    def near_overlap(
        self, u: Any, z: Any = None, s: Any = None, r: Any = None, *, pair: Any = (0, 1), others: Any = ()
    ) -> Any:
        """The point with these overlap coordinates, or many if arrays are given. z defaults to 0.

        s and r default to the plateau's. For a vector input, the last axis of u and of s is the input's.
        The units `pair` are the ones that overlap, and `others` lists the rest as (v, w), or as w if their
        outputs are fixed.
        """
        chart, shape = self.overlap_chart(pair), self._shape
        if shape.fixed_outputs is not None and not (z is None and r is None):
            raise InputError(f"z is {z!r} and r is {r!r}; expected neither, since the outputs are fixed")
        columns = [
            *self._columns(u, "u"),
            *shape.if_free(_array(0 if z is None else z)),
            *([None] * self.inputs if s is None else self._columns(s, "s")),
            *shape.if_free(r if r is None else _array(r)),
            *map(_array, self._others(others)),
        ]
        shapes = [column.shape for column in columns if column is not None]
        try:
            together = np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(f"u, z, s and r have the shapes {shapes}; expected them to broadcast") from None
        if any(column is None for column in columns):
            self._best()
        if together == ():
            return self._point(chart, [column if column is None else column[()] for column in columns])
        spread = (column if column is None else np.broadcast_to(column, together) for column in columns)
        return Points(self, chart, tuple(spread), together)

    def overlap_chart(self, pair: Any = (0, 1)) -> Chart:
        """The overlap chart of two units, which are counted from 0."""
        if self.units < 2:
            raise InputError("the chart 'overlap' does not apply to a single unit")
        i, j = (
            whole(unit, "a unit of the pair", 0, self.units - 1) for unit in exact_vector(pair, "pair", 2)
        )
        if i == j or not self._has_overlap(i, j):
            raise InputError(f"pair is {pair!r}; expected two different units whose outputs do not cancel")
        return Overlap(self._shape, (i, j))

    def _has_overlap(self, i: int, j: int) -> bool:
        outputs = self._shape.fixed_outputs
        return self.units > 1 and (outputs is None or outputs[i] + outputs[j] != 0)

    def _columns(self, value: Any, name: str) -> list[np.ndarray]:
        array = _array(value)
        if self.inputs == 1:
            return [array]
        if array.shape[-1:] != (self.inputs,):
            raise InputError(f"{name} has shape {array.shape}; expected a last axis of length {self.inputs}")
        return [array[..., k] for k in range(self.inputs)]

    def _others(self, others: Any) -> Sequence[mpq]:
        is_fixed = self._shape.fixed_outputs is not None
        if not isinstance(others, list | tuple | np.ndarray):
            raise InputError(f"others is {others!r}; expected a list of {self.units - 2} units")
        units = (
            _read_teacher([(0, w) for w in others] if is_fixed else others, "others") if len(others) else ()
        )
        if len(units) != self.units - 2 or any(len(w) != self.inputs for _, w in units):
            raise InputError(f"others is {others!r}; expected {self.units - 2} units on {self.inputs} inputs")
        return [*(x for _, w in units for x in w), *self._shape.if_free(*(v for v, _ in units))]

    def _best(self, guess: tuple[mpq, ...] | None = None) -> BestUnit:
        outputs = self._shape.fixed_outputs
        return best_unit(self._teacher, outputs and sum(outputs), guess)

    @functools.cached_property
    def _best_if_any(self) -> BestUnit | None:
        try:
            return self._best()
        except InputError:
            return None

    @functools.cached_property
    def _objective(self) -> ErfObjective:
        return ErfObjective(self._shape, len(self._teacher))

    def _function(self, name: str, chart: Chart) -> Callable[[np.ndarray], Any]:
        if self._shape.size <= TRACED_POINTS or not isinstance(chart, Weights | Overlap):
            return super()._function(name, chart)
        return lambda y: direct.evaluate(
            self._objective, name, chart, y, vector(map(rounded, self._parameters))
        )

    def _evaluate(self, name: str, point: Any, chart: Any, digits: int | None, axes: int) -> Any:
        # A point of a run that kept to a span has its loss there.
        small = getattr(point, "_small", point)
        if name == "loss" and isinstance(small, Point) and getattr(small.model, "_large", None) == self:
            return small.model.loss(small, digits)
        if self._shape.size <= TRACED_POINTS or holds_symbols(point):
            return super()._evaluate(name, point, chart, digits, axes)
        from flowlab.perceptron import large

        return large.evaluate(self, name, *self._located(point, chart, digits), digits, axes)

    def _spectrum(self, of: str, point: Point, chart: Chart, digits: int | None) -> np.ndarray:
        from flowlab.perceptron import large

        return large.spectrum(self, of, point, chart, digits)

    def _plateau_in(self, chart: Any) -> Sequence[Any]:
        s, r = (self._best_if_any or self._best()).unit()
        return chart.join(0 * s, 0, s, r, [0] * (self._shape.size - 2 * self._shape.size // self.units))

    def _plateau_loss(self) -> Any:
        return self._best().loss()

    def _charts(self, like: Chart) -> dict[str, Chart]:
        charts: dict[str, Chart] = {
            like.name.lower(): like,
            "weights": Weights(tuple(self.coordinates or ())),
        }
        if not isinstance(like, Overlap) and self._has_overlap(0, 1):
            charts["overlap"] = Overlap(self._shape)
        return charts | _SCALAR_CHARTS if self._shape == Shape() else charts

    def _chart(self, chart: str | Chart, like: Chart) -> Chart:
        if isinstance(chart, str) and chart.lower() in _SCALAR_CHARTS and self._shape != Shape():
            raise InputError(
                f"the chart {chart!r} does not apply to {self}; it needs two free units and a scalar input"
            )
        return super()._chart(chart, like)

    def _check(self, point: Point) -> None:
        if not isinstance(point._chart, Overlap):
            return None if isinstance(point._chart, Weights) else super()._check(point)
        u, _, _, r, _ = point._chart.split(point._coordinates)
        if r == 0:
            raise InputError("r is 0, where z and s are not defined; expected r = v1 + v2 to be non-zero")
        check_nearness(u)

    def _is_singular(self, point: Point) -> bool:
        """Whether the point lies on R: two units are one, or a unit does nothing."""
        w, v = self._shape.split(atlas.convert(point._chart, None, point._values()))
        if not all(map(gmpy2.is_finite, w.flat)):
            return False
        distinct = {min(tuple(row), tuple(-row)) for row in w}
        has_idle = self._shape.fixed_outputs is None and not all(row.any() for row in w)
        return len(distinct) < self.units or not all(v) or has_idle


def check_nearness(u: np.ndarray) -> None:
    # The margin is for a u that was found as a difference of weights.
    if 0 < max(abs(u)) < _NEAREST * mpq(999, 1000):
        raise InputError(
            f"|u| is {float(max(abs(u))):.3g}; expected 0, or at least 1e-{MIN_OVERLAP_EXPONENT}"
        )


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
