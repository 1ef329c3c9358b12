"""What the perceptron offers through the model interface."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.multiprecision import rounded, vector
from flowlab.base.errors import InputError
from flowlab.flows.flow import NATURAL, PLAIN, Rule
from flowlab.flows.state import Layout, SpecialField
from flowlab.models.definition import Definition
from flowlab.models.model import Model
from flowlab.models.points import Location
from flowlab.perceptron import direct, ends
from flowlab.perceptron.erf.objective import TWO_OVER_PI, ErfObjective
from flowlab.perceptron.erf.plain_field import PlainSeries
from flowlab.perceptron.erf.plateau import BestUnit, Teacher, best_unit
from flowlab.solver.ends import Ending
from flowlab.solver.system import Tolerance
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.tape import Tape
from flowlab_charts import Blowdown, Moments, Overlap, Shape, Step
from flowlab_charts.chart import AtlasChart, Chart, Weights, side
from flowlab_charts.overlap import MIN_EXPONENT, MirroredOverlap

_SCALAR_CHARTS: dict[str, AtlasChart] = {"blowdown": Blowdown(), "moments": Moments(), "step": Step()}
# Up to this many weights, the functions of a point are traced. Beyond, they act on arrays.
TRACED_POINTS = 8
# The margin is for a u that was found as a difference of weights.
_NEAREST = mpq(999, 1000 * 10**MIN_EXPONENT)


class Network(Definition):
    """A student of some shape, and its teacher. `wrap` makes the `Perceptron` that users see of it."""

    objective: ErfObjective
    end_messages = ends.MESSAGES
    teacher_name: str | None = None

    def __init__(self, teacher: Teacher, shape: Shape, wrap: Callable[[Network], Model]) -> None:
        v, w = zip(*teacher, strict=True)
        self.teacher, self.shape, self.wrap, self._hash = teacher, shape, wrap, hash((v, w[0][:4], shape))
        self.is_scalar_pair = shape == Shape()
        self._weights = Weights(shape.names(range(shape.units)))
        self._origins: dict[tuple[AtlasChart, int], np.ndarray] = {}
        super().__init__(
            wrap(self), ErfObjective(shape, len(v)), (TWO_OVER_PI, *(x for row in w for x in row), *v)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and (self.teacher, self.shape) == (other.teacher, other.shape)

    def __hash__(self) -> int:
        return self._hash

    def has_overlap(self, i: int, j: int) -> bool:
        outputs = self.shape.fixed_outputs
        return self.shape.units > 1 and (outputs is None or outputs[i] + outputs[j] != 0)

    def charts(self, like: AtlasChart) -> dict[str, AtlasChart]:
        charts = {like.name.lower(): like, "weights": self._weights}
        if not isinstance(like, Overlap) and self.has_overlap(0, 1):
            charts["overlap"] = Overlap(self.shape)
        return charts | _SCALAR_CHARTS if self.is_scalar_pair else charts

    def chart(self, chart: str | Chart, like: AtlasChart) -> AtlasChart:
        if isinstance(chart, str) and chart == "weights":
            return self._weights
        if isinstance(chart, str) and chart.lower() in _SCALAR_CHARTS and not self.is_scalar_pair:
            raise InputError(
                f"the chart {chart!r} does not apply to {self.model}; "
                "it needs two free units and a scalar input"
            )
        return super().chart(chart, like)

    def preferred_chart(self, like: AtlasChart) -> AtlasChart | None:
        return self.charts(like).get("overlap")

    def image_for(self, preferred: AtlasChart, start: Location) -> AtlasChart:
        """The one in which both units point the same way, and the way of the best unit if there is one."""
        if not isinstance(preferred, Overlap) or self.shape.fixed_outputs is not None:
            return preferred
        weights, n, (i, j) = start.in_chart(None), self.shape.inputs, preferred.pair
        w1, w2 = weights[i * n : i * n + n], weights[j * n : j * n + n]
        is_opposed = sum(map(operator.mul, w1, w2)) < 0
        if not (is_opposed or (self.is_scalar_pair and max(w1[0], w2[0]) < 0)):
            return preferred
        first = side(w1 @ self.best_if_any.unit()[0]) if self.best_if_any else 1
        signs = first, -first if is_opposed else first
        return preferred if signs == (1, 1) else MirroredOverlap(self.shape, preferred.pair, signs)

    def kept_at_zero(self, rule: Rule, chart: AtlasChart) -> tuple[int, ...]:
        """u and z, since two units that are the same stay the same."""
        if rule not in (PLAIN, NATURAL) or not isinstance(chart, Overlap):
            return ()
        if (outputs := self.shape.fixed_outputs) is None:
            return tuple(range(self.shape.inputs + 1))
        return tuple(range(self.shape.inputs)) if outputs[chart.pair[0]] == outputs[chart.pair[1]] else ()

    def check(self, location: Location) -> None:
        if not isinstance(location.chart, Overlap):
            return None if location.chart.is_weights else super().check(location)
        u, _, _, r, _ = location.chart.split(location.coordinates)
        if r == 0:
            raise InputError("r is 0, where z and s are not defined; expected r = v1 + v2 to be non-zero")
        check_nearness(u)

    def is_singular(self, location: Location) -> bool:
        """Whether the point lies on R: two units are one, or a unit does nothing."""
        w, v = self.shape.split(location.in_chart(None))
        if not all(map(gmpy2.is_finite, w.flat)):
            return False
        rows = w.tolist()
        distinct = {tuple(min(row, [-x for x in row])) for row in rows}
        has_idle = self.shape.fixed_outputs is None and not all(map(any, rows))
        return len(distinct) < self.shape.units or not all(v) or has_idle

    def function(self, name: str, chart: AtlasChart) -> Callable[[np.ndarray], Any]:
        if self.shape.size <= TRACED_POINTS or not chart.is_rational:
            return super().function(name, chart)
        return lambda y: direct.evaluate(
            self.objective, name, chart, y, vector(map(rounded, self.parameters))
        )

    def parameters_on(self, tape: Tape) -> np.ndarray:
        return symbols(tape, [1 / (2 * tape.symbol(1).arctan()), *self.parameters[1:]])

    def cancellation_in_loss(self, points: np.ndarray) -> np.ndarray:
        teacher = sum(abs(v) * (1 + sum(map(abs, w))) for v, w in self.teacher)
        return (1 + teacher + abs(points).sum(axis=1)) ** 6

    def best(self, guess: tuple[mpq, ...] | None = None) -> BestUnit:
        outputs = self.shape.fixed_outputs
        return best_unit(self.teacher, outputs and sum(outputs), guess)

    @functools.cached_property
    def best_if_any(self) -> BestUnit | None:
        try:
            return self.best()
        except InputError:
            return None

    @property
    def has_plateau(self) -> bool:
        return self.best_if_any is not None

    def plateau_loss(self) -> mpfr:
        return self.best().loss()

    def plateau_in(self, chart: Any) -> np.ndarray:
        (s, r), shape = (self.best_if_any or self.best()).unit(), self.shape
        return chart.join(0 * s, 0, s, r, [0] * (shape.size - 2 * shape.size // shape.units))

    def origin(self, chart: AtlasChart) -> np.ndarray | None:
        """The plateau, since s and r would lose their distance from it."""
        if not (isinstance(chart, Overlap) and self.shape.units == 2 and self.has_plateau):
            return None
        if (key := (chart, gmpy2.get_context().precision)) not in self._origins:
            self._origins[key] = self.plateau_in(chart)
        return self._origins[key]

    def special_field(self, rule: Rule, layout: Layout, tolerance: Tolerance) -> SpecialField | None:
        if rule != PLAIN or not self.is_scalar_pair or (origin := self.origin(layout.chart)) is None:
            return None
        assert self.best_if_any is not None
        return (
            PlainSeries(self.best_if_any, origin, layout, tolerance)
            if tolerance.arithmetic.is_compiled
            else None
        )

    def name_end(self, near: np.ndarray, far: np.ndarray, power: Callable[..., np.ndarray]) -> Ending | None:
        return ends.name_end(self.shape, near, far, power)


def check_nearness(u: np.ndarray) -> None:
    if 0 < max(abs(u)) < _NEAREST:
        raise InputError(f"|u| is {float(max(abs(u))):.3g}; expected 0, or at least 1e-{MIN_EXPONENT}")
