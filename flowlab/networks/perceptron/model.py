"""The perceptron as users see it: a student network that learns a teacher of its own kind, or data."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq
from mpmath import mpf

import flowlab.networks.perceptron.formulation  # noqa: F401  It registers how the perceptron's flows are formulated.
from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_INPUTS, MAX_UNITS
from flowlab.models.clusters import read_offsets
from flowlab.models.critical import critical_point
from flowlab.models.data.samples import Choice, as_data
from flowlab.models.model import Model
from flowlab.models.points import Location, Point, PointLike, Points, location_of
from flowlab.networks.activations import ActivationLike, as_activation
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
from flowlab.numbers.exact import PlainNumber, Real, Reals, plainest, rational
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_digits
from flowlab.numbers.types import FloatArray, NumberArray
from flowlab_charts import Overlap, Shape
from flowlab_charts.chart import AtlasChart, Chart

# Units as users give them, each as (v, w).
Units = Sequence[Sequence[Reals]] | NumberArray

TEACHERS: dict[str, list[tuple[Real, Real]]] = {
    "in": [(1, 1)],
    "pos": [(10, "0.4"), (5, 4)],
    "neg": [(10, "0.3"), (-10, 1)],
}


@dataclass(frozen=True, eq=False)
class Plateau:
    """The best single unit r φ(s·x) + c and its loss. Nearby, L ≈ loss − ½ (1 − z²) uᵀKu.

    The numbers are floats, or mpmath numbers if `digits` was given. For the best network of several units, s,
    r and K have a first axis for the units.

    Attributes
    ----------
    s : number or ndarray, shape (inputs,)
        The input weights, as a number for a scalar input.
    r : number
        The output weight.
    c : number
        The output bias, or 0 if the model has none.
    loss : number
        The loss on the plateau.
    K : ndarray, shape (inputs, inputs)
        The splitting matrix (Fukumizu and Amari, 2000). It is computed when it is first used.
    """

    s: float | mpf | NumberArray
    r: float | mpf | NumberArray
    loss: float | mpf
    _curvature: Callable[[], NumberArray] = field(repr=False)
    c: float | mpf = 0

    @functools.cached_property
    def K(self) -> NumberArray:
        return self._curvature()


class Perceptron(Model):
    """The network f(x) = Σ vᵢ φ(wᵢ·x), which learns a teacher or data under the loss ½⟨(f − y)²⟩.

    The weights are each unit's w in turn, then the v, and then any output bias.

    Parameters
    ----------
    teacher : {"in", "pos", "neg"} or sequence of (v, w), optional
        The network that gives y, for x ~ N(0, I). Each w is a number or a vector. "in" is φ(x), "pos" is
        10φ(0.4x) + 5φ(4x), and "neg" is 10φ(0.3x) − 10φ(x).
    units : int, optional
        The number of the student's units. By default 2, or the length of `fixed_outputs`.
    fixed_outputs : array_like, shape (units,), optional
        Values for the v, which then do not learn and are not among the weights.
    activation : str or callable, optional
        φ: "erf" (the default) for erf(a/√2), "tanh", "logistic", "softplus", "gelu", "silu", "relu", or a
        function of one number that traces.
    bias : bool, optional
        Whether the last entry of each w, the teacher's too, is a bias. Default is False.
    output_bias : bool, optional
        Whether a last weight c is added to f. Default is False.
    weight_decay : number, optional
        λ adds ½λ|weights|² to the loss. Default is 0.
    data : pair (x, y), array_like, data frame or path, optional
        Samples in place of a teacher.
    target : str or int, optional
        The name or the index of the column of `data` that is y. By default the last.
    inputs : str, int or a sequence of them, optional
        The columns of `data` that are x. By default all the others.

    Attributes
    ----------
    inputs : int
        The length of each w, with its bias.
    coordinates : tuple of str
        The weights' names.
    activation : str
        The activation's name.
    units, bias, output_bias, weight_decay
        As given.

    Raises
    ------
    InputError
        Unless exactly one of `teacher` and `data` is given, or if the activation needs data.

    Examples
    --------
    With v = 0 the loss is ½⟨φ(x)²⟩, which is 1/6.

    >>> model = fl.Perceptron("in")
    >>> model.coordinates
    ('w1', 'w2', 'v1', 'v2')
    >>> round(float(model.loss([1, 2, 0, 0])), 10)
    0.1666666667
    """

    name = "perceptron"

    def __init__(
        self,
        teacher: str | Units | None = None,
        units: int | None = None,
        fixed_outputs: Reals | None = None,
        *,
        activation: ActivationLike = "erf",
        bias: bool = False,
        output_bias: bool = False,
        weight_decay: Real = 0,
        data: object = None,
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
        true_units = _read_teacher(listed) if data is None else ()
        samples = None if data is None else as_data(data, target, inputs)
        task = Task(true_units, samples, as_activation(activation), has_bias, decay)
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
        """The teacher's units as (v, w), where w is a number or a list.

        Empty if the model learns from data.
        """
        return [
            (plainest(v), [*map(plainest, w)] if w[1:] else plainest(w[0])) for v, w in self._network.teacher
        ]

    @property
    def data(self) -> tuple[FloatArray, NumberArray] | None:
        """x, with a row for each sample, and y, in float64. None if the model has a teacher."""
        data = self._network.task.data
        return None if data is None else data.in_floats()

    @property
    def fixed_outputs(self) -> list[PlainNumber] | None:
        """The output weights v if they do not learn, or else None."""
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

    @progress.if_slow("finding the plateau")
    def plateau(self, digits: int | None = None, guess: Reals | None = None, *, units: int = 1) -> Plateau:
        """Find the best single unit, or the best network of a few units.

        The search starts from many points, but is no proof that the optimum is global.

        Parameters
        ----------
        digits : int, optional
            The significant digits of the results, as mpmath numbers. By default they are floats.
        guess : array_like, shape (inputs,) or (units, inputs), optional
            Input weights s from which to find a local optimum instead.
        units : int, optional
            The number of units. Default is 1. With more, s, r and K have a first axis for the units.

        Returns
        -------
        Plateau
            The weights `s`, `r` and `c`, the `loss`, and the splitting matrix `K`.

        Raises
        ------
        InputError
            If no proper minimum is found, as when the best unit lies at s = 0 or at infinity.

        Examples
        --------
        >>> plateau = fl.Perceptron("pos").plateau()
        >>> [round(float(x), 6) for x in (plateau.s, plateau.r)]
        [1.838658, 9.556803]
        >>> round(float(plateau.loss), 7)
        0.2657285
        """
        if digits is not None:
            warn_if_rounded(self._network.rounded_floats, checked_digits(digits))
        count = whole(units, "units", 1, MAX_UNITS)
        flat = None if guess is None else exact_vector(np.ravel(_array(guess)), "guess", count * self.inputs)
        if count > 1:
            return _plateau_of(best_network(self._network, count, flat), digits)
        best = self._network.best(flat)

        def numbers() -> list[mpfr]:
            return [*best.unit()[0], best.unit()[1], best.loss(), best.output_bias()]

        *s, r, loss, c = to_digits(numbers, digits, self._network.most_bits)
        return Plateau(np.array(s) if s[1:] else s[0], r, loss, lambda: best.curvature(digits), c)

    @progress.if_slow("expanding the slow manifold")
    def slow_manifold(self, order: int = 4, digits: int | None = None) -> SlowManifold:
        """Expand the plain flow's invariant surface beside the overlap set in powers of u.

        Parameters
        ----------
        order : int, optional
            The highest power of u, from 1 to 16. Default is 4.
        digits : int, optional
            The significant digits of the results, as mpmath numbers. By default they are floats.

        Returns
        -------
        SlowManifold
            It has the methods `series`, `point`, `velocity`, `defect` and `edge`.

        Raises
        ------
        InputError
            Unless the model has two smooth units with free outputs on a scalar input, and neither biases nor
            weight decay.

        Examples
        --------
        At u = 0 the manifold has the plateau's s and r, and the flow is at rest.

        >>> manifold = fl.Perceptron("pos").slow_manifold(order=1)
        >>> manifold.series(z=0.5)[:, 0].round(6).tolist()
        [1.838658, 9.556803, 0.0, 0.0]
        """
        return SlowManifold(self._network, order, digits)

    def escape_curve(self) -> EscapeCurve:
        """Compute the curve E that predicts how the natural flow leaves the plateau, as u → 0.

        Returns
        -------
        EscapeCurve
            Call it for E(p), where p = w²/(1 + w²). Its `outcome(u, z)` predicts what a run meets first.

        Raises
        ------
        InputError
            Unless the model has two erf units on a scalar input, and a teacher of more than one.

        Examples
        --------
        The plateau has s = 1.838658, so its node s²/(1 + s²) is:

        >>> round(fl.Perceptron("pos").escape_curve().node, 4)
        0.7717
        """
        return EscapeCurve(self._network)

    @progress.if_slow("finding the plateau")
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
        """Make a point from its overlap coordinates, or many points from arrays that broadcast.

        Parameters
        ----------
        u : number or array_like
            The difference w₂ − w₁ of the two units. Where w is a vector, the last axis is along it.
        z : number or array_like, optional
            Their asymmetry (v₁ − v₂)/r. Default is 0. It cannot be given if the outputs are fixed.
        s : number or array_like, optional
            Their weighted mean (v₁w₁ + v₂w₂)/r, with a last axis as for u. By default the plateau's.
        r : number or array_like, optional
            The sum v₁ + v₂. By default the plateau's. It cannot be given if the outputs are fixed.
        pair : (int, int), optional
            The two units that overlap, counted from 0. Default is (0, 1).
        others : sequence, optional
            The other units as (v, w), or as w if the outputs are fixed. By default there are none.
        c : number or array_like, optional
            The output bias, if the model has one. By default the plateau's.
        split : int, optional
            A unit of the best network of one unit less, counted from 0. If given, s and r default to that
            unit's, and `others` and c to the rest of that network.

        Returns
        -------
        Point or Points
            One point, or many that `sweep` takes as its starts.

        Raises
        ------
        InputError
            If a default is needed and the model has no plateau.

        Examples
        --------
        >>> point = fl.Perceptron("pos").near_overlap(u=0.2, s=1, r=4)
        >>> point.in_chart("weights").tolist()
        [0.9, 1.1, 2.0, 2.0]
        """
        k = None if split is None else whole(split, "split", 0, self.units - 2)
        # For two units, the smaller network is the plateau, which is the default anyway.
        if k is not None and self.units > 2:
            w, v, bias = best_network(self._network, self.units - 1, None).exact_units()
            s = np.squeeze(w[k]) if s is None else s
            r = v[k] if r is None else r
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
        ]
        if shape.output_bias:
            columns.append(c if c is None else _array(c))
        shapes = [column.shape for column in columns if column is not None]
        try:
            together = np.broadcast_shapes(*shapes)
        except ValueError:
            raise InputError(f"u, z, s and r have the shapes {shapes}; expected them to broadcast") from None
        if any(column is None for column in columns):
            self._network.best()  # None stands for the plateau's value, so there must be a plateau.
        if together == ():
            return Point(self._network.location(chart, [x if x is None else x[()] for x in columns]))
        spread = (column if column is None else np.broadcast_to(column, together) for column in columns)
        return Points(self._network, chart, tuple(spread), together)

    def near_cluster(self, offsets: Reals, shares: Reals | None = None) -> Point:
        """Make a point at which all the units lie near the best single one.

        Parameters
        ----------
        offsets : array_like, shape (units,) or (units, inputs)
            Each unit's w, less that of the plateau.
        shares : array_like, shape (units,), optional
            Each unit's fraction of the plateau's output weight. They add up to 1, and are equal by default.
            They cannot be given if the outputs are fixed.

        Returns
        -------
        Point
            The point, in the weights.

        Examples
        --------
        The best unit for the teacher "in" is the teacher, with w = v = 1.

        >>> point = fl.Perceptron("in").near_cluster([-0.1, 0.1], shares=[0.25, 0.75])
        >>> point.in_chart("weights").tolist()
        [0.9, 1.1, 0.25, 0.75]
        """
        shape = self._network.shape
        if shape.fixed_outputs is not None and shares is not None:
            raise InputError(f"shares is {shares!r}; expected none, since the outputs are fixed")
        w, parts = read_offsets(offsets, shares, self.units, self.inputs)
        with precision(MASTER_BITS):
            best = self._network.best()
            (s, r), c = best.unit(), best.output_bias()
            centre = np.array([*map(mpq, s)])
            weights = shape.join(centre + w, parts * mpq(r), [mpq(c)])
        location = self._network.location(self._network.weights(shape.size), [*weights])
        location.rounded_floats = long_floats([offsets, shares])
        return Point(location)

    def overlap_chart(self, pair: Sequence[int] = (0, 1)) -> Overlap:
        """Make the overlap chart of two units, for use wherever a chart is named.

        Parameters
        ----------
        pair : (int, int), optional
            The two units, counted from 0. Default is (0, 1).

        Returns
        -------
        Chart
            Its coordinates are u, z, s and r, and then the other weights. Fixed outputs leave out z and r.

        Raises
        ------
        InputError
            Unless the pair is two different units whose fixed outputs, if any, do not cancel.

        Examples
        --------
        >>> fl.Perceptron("pos", units=3).overlap_chart((0, 2)).coordinates
        ('u', 'z', 's', 'r', 'w2', 'v2')
        """
        if self.units < 2:
            raise InputError("the chart 'overlap' does not apply to a single unit")
        i, j = (
            whole(unit, "a unit of the pair", 0, self.units - 1) for unit in exact_vector(pair, "pair", 2)
        )
        if i == j or not self._network.has_overlap(i, j):
            raise InputError(f"pair is {pair!r}; expected two different units whose outputs do not cancel")
        return Overlap(self._network.shape, (i, j))

    def _columns(self, value: object, name: str) -> list[NumberArray]:
        """An array for each component of u or s."""
        array = _array(value)
        if self.inputs == 1:
            return [array]
        if array.shape[-1:] != (self.inputs,):
            raise InputError(f"{name} has shape {array.shape}; expected a last axis of length {self.inputs}")
        return [array[..., k] for k in range(self.inputs)]

    def _others(self, others: object) -> Sequence[mpq]:
        """The weights of the units outside the pair, in the order of the overlap chart."""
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
    ) -> NumberArray:
        if self._network.shape.size <= TRACED_POINTS or not self._network.is_erf:
            return super()._quantity(name, location, chart, digits, axes)
        return large.evaluate(name, location, chart, digits, axes)

    def _evaluate(
        self, name: str, point: PointLike | Points, chart: str | Chart | None, digits: int | None, axes: int
    ) -> NumberArray:
        # A point of a run that kept to a span has its loss there.
        if name == "loss" and isinstance(point, Point):
            small = held_within(location_of(point), self._network)
            if small:
                return small.definition.model.loss(Point(small), digits)
        return super()._evaluate(name, point, chart, digits, axes)

    def _spectrum(self, of: str, location: Location, chart: AtlasChart, digits: int | None) -> NumberArray:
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
    """The definition behind a perceptron."""
    return model._network


def _array(value: object) -> NumberArray:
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
