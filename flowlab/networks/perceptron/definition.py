"""What the perceptron offers through the model interface."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.models.clusters import moments_chart
from flowlab.models.data.samples import Data, as_data
from flowlab.models.definition import Definition
from flowlab.models.examples import Examples
from flowlab.models.likelihoods import Squared
from flowlab.models.model import Model
from flowlab.models.points import Location
from flowlab.models.state import SpecialField, StateLayout
from flowlab.networks.perceptron import direct, ends
from flowlab.networks.perceptron.averages.sampled import Units
from flowlab.networks.perceptron.best_unit import local_best_unit
from flowlab.networks.perceptron.erf.objective import TWO_OVER_PI, ErfObjective
from flowlab.networks.perceptron.erf.plain_field import PlainSeries
from flowlab.networks.perceptron.erf.plateau import SingleUnit, best_unit
from flowlab.networks.perceptron.mean_value import MeanValueField
from flowlab.networks.perceptron.task import Task
from flowlab.networks.unit_sums import largest_input
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.multiprecision import rounded, vector
from flowlab.numbers.table import Table
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray, SymbolArray
from flowlab.solver.ends import Ending
from flowlab.solver.system import Tolerance
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.tape import Tape
from flowlab_charts import Blowdown, Moments, Overlap, Shape, Step
from flowlab_charts.central_moments import CentralMoments
from flowlab_charts.chart import AtlasChart, Chart, Weights, side
from flowlab_charts.cluster import Cluster
from flowlab_charts.overlap import MIN_EXPONENT, MirroredOverlap
from flowlab_charts.units import HiddenUnits

_SCALAR_CHARTS: dict[str, AtlasChart] = {"blowdown": Blowdown(), "moments": Moments(), "step": Step()}
# Up to this many weights, the functions of a point are traced. Beyond, they act on arrays.
TRACED_POINTS = 8
# The margin is for a u that was found as a difference of weights.
_NEAREST = mpq(999, 1000 * 10**MIN_EXPONENT)


class PerceptronDefinition(Definition):
    """The model interface of a `Perceptron`: a student of some shape, and its task.

    `wrap` makes the `Perceptron` that users see from a definition.
    """

    end_messages, final_messages = ends.MESSAGES, ends.DETAILS
    teacher_name: str | None = None

    def __init__(self, task: Task, shape: Shape, wrap: Callable[[PerceptronDefinition], Model]) -> None:
        self.task, self.teacher, self.shape, self.wrap = task, task.teacher, shape, wrap
        self._hash = hash((tuple((v, w[:4]) for v, w in task.teacher), task.data and len(task.data), shape))
        # Amari's erf network has special charts and fields, and formulas that act on arrays.
        self.is_erf = task.has_erf_closed_form and not (task.weight_decay or shape.output_bias)
        self.is_scalar_pair, self.most_bits = self.is_erf and shape == Shape(), task.most_bits
        self.has_regular_fisher = task.has_erf_closed_form
        self._weights = Weights(shape.names(range(shape.units)))
        self._origins: dict[tuple[AtlasChart, int], ExactArray] = {}
        super().__init__(wrap(self), *task.objective(shape))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PerceptronDefinition):
            return False
        return (self.task, self.shape) == (other.task, other.shape)

    def __hash__(self) -> int:
        return self._hash

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "best_if_any" or self.is_erf}

    @functools.cached_property
    def data_with_kinks(self) -> Data | None:
        """The samples at which the loss has kinks, or None if it has none.

        For units that are linear on each side of zero, one Gaussian input is equivalent to the samples ±1.
        """
        task = self.task
        if not task.activation.slopes:
            return None
        if task.data is not None:
            return task.data
        if task.inputs > 1 or self.shape.output_bias:
            return None
        below, above = task.activation.slopes
        y = [sum(v * w * x * (above if w * x > 0 else below) for v, (w,) in task.teacher) for x in (1, -1)]
        return as_data(([1, -1], y))

    @property
    def has_kinks(self) -> bool:  # type: ignore[override]
        return self.data_with_kinks is not None

    def has_overlap(self, i: int, j: int) -> bool:
        """Whether units i and j have an overlap chart. They have none if their fixed outputs cancel."""
        outputs = self.shape.fixed_outputs
        return self.shape.units > 1 and (outputs is None or outputs[i] + outputs[j] != 0)

    def charts(self, like: AtlasChart) -> dict[str, AtlasChart]:
        charts = {like.name.lower(): like, "weights": self._weights}
        if not isinstance(like, Overlap) and self.has_overlap(0, 1):
            charts["overlap"] = Overlap(self.shape)
        if self.shape == Shape():
            charts |= _SCALAR_CHARTS if self.is_erf else {"blowdown": Blowdown()}
        return charts

    def chart(self, chart: str | Chart, like: AtlasChart) -> AtlasChart:
        if isinstance(chart, str) and chart == "weights":
            return self._weights
        if isinstance(chart, str) and chart.lower() in _SCALAR_CHARTS.keys() - self.charts(like):
            needs = "erf units, a teacher and no weight decay"
            raise InputError(
                f"the chart {chart!r} does not apply to {self.model}; it needs "
                + (needs if self.shape == Shape() else "two free units and a scalar input, and no biases")
            )
        return super().chart(chart, like)

    def preferred_chart(self, like: AtlasChart) -> AtlasChart | None:
        """The overlap chart, for erf units, for two units, or if the start was given in it.

        Among more units of another kind, nothing singles out the first two.
        """
        is_apt = self.is_erf or self.shape.units == 2 or isinstance(like, Overlap)
        return self.charts(like).get("overlap") if is_apt and self.data_with_kinks is None else None

    def image_for(self, preferred: AtlasChart, start: Location) -> AtlasChart:
        """The mirror image of the overlap chart in which both units point the same way.

        That is the way of the best unit, if there is one.
        """
        if not (isinstance(preferred, Overlap) and self.task.activation.is_odd) or self.shape.fixed_outputs:
            return preferred
        weights, n, (i, j) = start.in_chart(None), self.shape.inputs, preferred.pair
        w1, w2 = weights[i * n : i * n + n], weights[j * n : j * n + n]
        is_opposed = sum(map(operator.mul, w1, w2)) < 0
        if not (is_opposed or (self.shape == Shape() and max(w1[0], w2[0]) < 0)):
            return preferred
        first = side(w1 @ self.best_if_any.unit()[0]) if self.best_if_any else 1
        signs = first, -first if is_opposed else first
        return preferred if signs == (1, 1) else MirroredOverlap(self.shape, preferred.pair, signs)

    @functools.cached_property
    def hidden_units(self) -> HiddenUnits:
        return self.task.hidden_units(self.shape)

    @property
    def has_isolated_units(self) -> bool:
        return not self.task.activation.slopes

    @functools.cached_property
    def largest_input(self) -> float:
        return largest_input(self.task.data)

    def cluster_chart(self, group: Sequence[int]) -> AtlasChart:
        i, j, *others = self.units_and_group(group)[1]
        return (
            super().cluster_chart(group)
            if others or not self.has_overlap(i, j)
            else Overlap(self.shape, (i, j))
        )

    def blowdown_chart(self, group: Sequence[int]) -> AtlasChart:
        chart = super().blowdown_chart(group)
        return Blowdown() if self.shape == Shape() else chart

    def as_moments(self, chart: AtlasChart) -> CentralMoments | None:
        return (
            moments_chart(self.hidden_units, (0, 1))
            if isinstance(chart, Blowdown)
            else super().as_moments(chart)
        )

    def held_units(self, chart: AtlasChart) -> frozenset[tuple[int, int, int]]:
        """The pair of a network of two units, if the chart is an overlap chart.

        That chart has the plateau as its origin, and special fields near it, so no cluster's chart is needed.
        """
        if not isinstance(chart, Overlap) or self.shape.units > 2:
            return frozenset()
        return frozenset({(0, 1, math.prod(chart.signs) if isinstance(chart, MirroredOverlap) else 1)})

    def kept_at_zero(self, chart: AtlasChart) -> tuple[int, ...]:
        """The places of u and z in an overlap chart, since two units that are the same stay the same."""
        if not isinstance(chart, Overlap):
            return ()
        if (outputs := self.shape.fixed_outputs) is None:
            return tuple(range(self.shape.inputs + 1))
        return tuple(range(self.shape.inputs)) if outputs[chart.pair[0]] == outputs[chart.pair[1]] else ()

    def check(self, location: Location) -> None:
        if not isinstance(location.chart, Overlap):
            if not location.chart.is_weights:
                super().check(location)
            return
        u, _, _, r, _ = location.chart.split(location.coordinates)
        if r == 0:
            raise InputError("r is 0, where z and s are not defined; expected r = v1 + v2 to be non-zero")
        check_nearness(u)

    def is_singular(self, location: Location) -> bool:
        """Whether the point lies on the singular set: two units coincide, or a unit does nothing."""
        w, v = self.shape.split(location.in_chart(None))
        if not all(map(gmpy2.is_finite, w.flat)):
            return False
        rows, is_odd = w.tolist(), self.task.activation.is_odd
        distinct = {tuple(min(row, [-x for x in row]) if is_odd else row) for row in rows}
        has_idle = is_odd and self.shape.fixed_outputs is None and not all(map(any, rows))
        return len(distinct) < self.shape.units or not all(v) or has_idle

    def function(self, name: str, chart: AtlasChart) -> Callable[[ExactArray], ExactArray]:
        if not isinstance(objective := self.objective, ErfObjective):
            return super().function(name, chart)
        is_curved = name == "hessian" and isinstance(chart, Cluster)
        if self.shape.size <= TRACED_POINTS or is_curved or not chart.is_rational:
            return super().function(name, chart)
        numbers = [x for x in self.parameters if not isinstance(x, Table)]
        return lambda y: direct.evaluate(objective, name, chart, y, vector(map(rounded, numbers)))

    def parameters_on(self, tape: Tape) -> SymbolArray:
        two_over_pi = 1 / (2 * tape.symbol(1).arctan())
        return symbols(tape, [two_over_pi if x is TWO_OVER_PI else x for x in self.parameters])

    def cancellation_in_loss(self, points: NumberArray) -> NumberArray:
        teacher = sum(abs(v) * (1 + sum(map(abs, w))) for v, w in self.teacher)
        return (1 + teacher + abs(points).sum(axis=1)) ** 6

    @property
    def variables(self) -> Mapping[str, Sequence[mpq]]:
        teacher = [x for v, w in self.teacher for x in (v, *w)]
        return ({"teacher": teacher} if teacher else {}) | {"weight_decay": [self.task.weight_decay]}

    def with_variable(self, name: str, values: Sequence[mpq]) -> PerceptronDefinition:
        if name == "weight_decay":
            return PerceptronDefinition(
                dataclasses.replace(self.task, weight_decay=values[0]), self.shape, self.wrap
            )
        rows = np.array(values, dtype=object).reshape(len(self.teacher), -1)
        teacher = tuple((v, tuple(w)) for v, *w in rows)
        return PerceptronDefinition(dataclasses.replace(self.task, teacher=teacher), self.shape, self.wrap)

    def best(self, guess: tuple[mpq, ...] | None = None) -> SingleUnit:
        """The best single unit, or the local optimum from `guess`.

        Raises an `InputError` if there is none.
        """
        output = None if self.shape.fixed_outputs is None else sum(self.shape.fixed_outputs)
        if self.is_erf:
            return best_unit(self.teacher, output, guess)
        return local_best_unit(self.task, output, self.shape.output_bias, guess)

    @functools.cached_property
    def best_if_any(self) -> SingleUnit | None:
        """The best single unit, or None if there is none."""
        try:
            return self.best()
        except InputError:
            return None

    @property
    def has_plateau(self) -> bool:
        return self.best_if_any is not None

    def plateau_loss(self) -> mpfr:
        return self.best().loss()

    def plateau_in(self, chart: AtlasChart) -> ExactArray:
        assert isinstance(chart, Overlap)
        best, shape = self.best_if_any or self.best(), self.shape
        (s, r), rest = best.unit(), [0] * (shape.size - 2 * shape.each)
        return chart.join(0 * s, 0, s, r, [*rest[:-1], best.output_bias()] if shape.output_bias else rest)

    def origin(self, chart: AtlasChart) -> ExactArray | None:
        """The plateau, in an overlap chart of two units.

        Otherwise rounding would hide their distance from it.
        """
        # Weight decay tilts the overlap set, and at a kink the gradient need not vanish.
        is_critical = not (self.task.weight_decay or self.task.activation.slopes)
        if not (isinstance(chart, Overlap) and self.shape.units == 2 and is_critical and self.has_plateau):
            return None
        if (key := (chart, gmpy2.get_context().precision)) not in self._origins:
            self._origins[key] = self.plateau_in(chart)
        return self._origins[key]

    def float_hessian(self, size: int) -> Callable[[FloatArray], FloatArray] | None:
        task = self.task
        if task.data is None or self.shape.size <= TRACED_POINTS:
            return None
        units = Units(self.shape, task.activation, task.bias)
        columns = np.array([x.floats for x in task.data.tables])
        return lambda x: units.hessian_in_floats(x, columns) + float(task.weight_decay) * np.eye(len(x))

    def examples(self) -> Examples:
        task = self.task
        units, decay = Units(self.shape, task.activation, task.bias), float(task.weight_decay)
        if task.data is not None:
            return Examples.of(units, Squared(), task.data, decay)
        weights = *(float(x) for _, w in task.teacher for x in w), *(float(v) for v, _ in task.teacher)
        teacher, inputs = units.as_teacher(len(task.teacher)), task.inputs - task.bias
        return Examples(
            units, Squared(), inputs, 1, weight_decay=decay, teacher=teacher, teacher_weights=weights
        )

    def special_field(self, layout: StateLayout, tolerance: Tolerance) -> SpecialField | None:
        if self.is_erf and not self.is_scalar_pair:
            return None
        if (origin := self.origin(layout.chart)) is None:
            return None
        if not self.is_erf:
            inputs = self.task.data.inputs if self.task.data else ()
            largest = max(1, float(np.linalg.norm([abs(table.floats).max() for table in inputs] or 4)))
            return MeanValueField(
                origin, layout, tolerance.rtol, min(self.task.activation.strip, 1) / largest
            )
        best, is_narrow = self.best_if_any, tolerance.arithmetic <= DOUBLE_DOUBLE
        return PlainSeries(best, origin, layout, tolerance) if best and is_narrow else None

    def name_end(self, near: ExactArray, far: ExactArray, power: Callable[..., NumberArray]) -> Ending | None:
        return ends.name_end(self.shape, near, far, power)


def check_nearness(u: ExactArray) -> None:
    """Refuse a distance u between two units that is not zero, but is too small for a run."""
    if 0 < max(abs(u)) < _NEAREST:
        raise InputError(f"|u| is {float(max(abs(u))):.3g}; expected 0, or at least 1e-{MIN_EXPONENT}")
