"""Everything that determines a run, checked and held exactly: enough to make it again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.arithmetic.formats import FLOAT64
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision, to_float
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.flows.events import Event, LossBelow
from flowlab.flows.flow import AbsHessian, Flow, Natural, Pinv
from flowlab.geometry import atlas
from flowlab.models.model import Model
from flowlab.models.points import Point
from flowlab.perceptron import formulation
from flowlab.perceptron.erf.fixed_chart import FixedChartSystem
from flowlab.perceptron.erf.measure_system import MeasureSystem, regular_chart
from flowlab.perceptron.model import Perceptron, check_nearness
from flowlab.perceptron.reduction import Reduction
from flowlab.problems.accuracy import Accuracy
from flowlab.solver.system import HybridSystem
from flowlab.systems.flow import Frame
from flowlab.systems.ode import OdeSystem
from flowlab.systems.smooth import SmoothSystem
from flowlab.systems.switching import SwitchingSystem
from flowlab_charts import Chart, Overlap, Shape, Weights


@dataclass(frozen=True, eq=False)
class FlowProblem:
    model: Model
    flow: Flow
    start: Point
    t_end: mpq
    # None lets the run choose.
    chart: Chart | None
    through: bool
    events: tuple[Event | LossBelow, ...]
    accuracy: Accuracy

    def system(self) -> HybridSystem:
        """That of the inner problem."""
        if self.reduction:
            return self.inner.system()
        if self._is_natural and self.model._shape == Shape():
            return MeasureSystem(self) if self.chart is None else FixedChartSystem(self)
        return self.direct_system()

    def direct_system(self) -> SmoothSystem:
        """One that follows the flow's own formula."""
        is_switching = isinstance(self.flow, AbsHessian | Pinv)
        if not self.uses_arrays:
            return SwitchingSystem(self) if is_switching else SmoothSystem(self)
        # Imported late, because SciPy's LAPACK is slow to load.
        from flowlab.perceptron.array_systems import ArraySwitchingSystem, ArraySystem

        return ArraySwitchingSystem(self) if is_switching else ArraySystem(self)

    @functools.cached_property
    def reduction(self) -> Reduction | None:
        return formulation.reduction_of(self)

    @functools.cached_property
    def _within(self) -> FlowProblem:
        assert self.reduction is not None
        inner = formulation.within(self, self.reduction)
        vars(inner)["reduction"] = None
        return inner

    @property
    def inner(self) -> FlowProblem:
        """The problem that is integrated: this one, or the same within the span that it keeps to."""
        return self._within if self.reduction else self

    @functools.cached_property
    def uses_arrays(self) -> bool:
        return formulation.uses_arrays(self)

    def check(self) -> None:
        """Refuse what cannot be run."""
        for event in self.events:
            if isinstance(event, Event):
                self.chart_named(event.chart)
        if self.through and self._is_natural and self.model._shape != Shape():
            raise InputError(
                f"through=True does not apply to {self.model}; it needs two units and a scalar input"
            )
        inner = self.inner
        if not inner.uses_arrays and len(inner.start) > MAX_UNKNOWNS:
            raise InputError(f"the model has {len(inner.start)} weights; expected at most {MAX_UNKNOWNS}")
        with precision(MASTER_BITS):
            if self._is_natural and inner.model._is_singular(inner.start):
                raise InputError(
                    f"{self.start} lies on the singular set, where the undamped natural flow is not defined; "
                    "expected a start off it, or a damping"
                )
            if isinstance(chart := inner.error_chart, Overlap) and inner.start._chart != chart:
                check_nearness(
                    chart.split(atlas.convert(inner.start._chart, chart, inner.start._values()))[0]
                )

    @property
    def _is_natural(self) -> bool:
        return isinstance(self.model, Perceptron) and isinstance(self.flow, Natural) and not self.flow.damping

    def chart_named(self, chart: str | Chart) -> Chart:
        """A name may also be that of a user's chart which the problem holds."""
        for own in (self.chart, self.flow.defined_in):
            if isinstance(own, Chart) and isinstance(chart, str) and own.name.lower() == chart.lower():
                return own
        return self.model._chart(chart, self.start._chart)

    @functools.cached_property
    def defined_in(self) -> Chart:
        """The branch of the chart that the flow is defined in."""
        chart = self.chart_named(self.flow.defined_in)
        if self._is_natural or not atlas.lineage(chart):
            return self.chart_named("weights")
        return self.start._branch(chart)

    @functools.cached_property
    def error_chart(self) -> Chart:
        """The chart in which the digits are promised."""
        if self.reduction:
            return self.reduction.outside(self.inner.error_chart)
        charts = {} if self.uses_arrays else self.model._charts(self.start._chart)
        return self.chart or charts.get("overlap") or self.defined_in

    def loss(self, chart: Chart, y: np.ndarray) -> mpfr:
        """At a point of a frame."""
        if chart not in self._losses:
            self._losses[chart] = self.inner.model._function("loss", chart)
        return self._losses[chart](y)[0]

    @functools.cached_property
    def _losses(self) -> dict[Chart, Any]:
        return {}

    def convert(self, source: Chart, chart: Chart, y: np.ndarray) -> np.ndarray:
        """A point of a frame, in one of this problem's charts."""
        if self.reduction is None:
            return atlas.convert(source, chart, y)
        own = chart if isinstance(chart, Weights | Overlap) else self.chart_named("weights")
        small = atlas.convert(source, self.reduction.inside(own), y)
        if self.embeds_floats:
            return atlas.convert(own, chart, FLOAT64.unpack(self.reduction.embed(own, to_float(small))))
        return atlas.convert(own, chart, self.reduction.embed(own, small))

    @property
    def embeds_floats(self) -> bool:
        """Whether the way back from the span is long, and float64 has all the digits that were asked for."""
        return (
            self.reduction is not None and len(self.start) > 100 and formulation.digits(self.accuracy) <= 12
        )

    def point(self, frame: Frame, y: np.ndarray) -> Point:
        chart = regular_chart(frame.chart)
        point = Point(self.inner.model, chart, [mpq(x) for x in atlas.convert(frame.chart, chart, y)])
        return point if self.reduction is None else self.reduction.embed_point(point)


@dataclass(frozen=True, eq=False)
class OdeProblem:
    f: Callable[..., Any]
    t_span: tuple[mpq, mpq]
    y0: tuple[mpq, ...]
    args: tuple[Any, ...]
    t_eval: tuple[mpq, ...] | None
    events: tuple[Event, ...]
    accuracy: Accuracy

    def system(self) -> HybridSystem:
        return OdeSystem(self)


Problem = FlowProblem | OdeProblem
