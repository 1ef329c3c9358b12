"""The course of `pinv` and `absh`, whose fields change where an eigenvalue crosses zero or the cutoff."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.arithmetic.multiprecision import vector
from flowlab.codegen.functions import Function
from flowlab.flows import spectral
from flowlab.flows.flow import AbsHessian
from flowlab.flows.spectral import Spectral
from flowlab.flows.state import Layout
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Entry, EventSpec, Mode, Role, Tolerance
from flowlab.systems.smooth import SmoothSystem
from flowlab_charts import Chart

# A mode has one entry an eigenvalue: its sign, times one of these.
_KEPT, _DROPPED, _SLIDING = 1, 2, 3


class SwitchingSystem(SmoothSystem):
    @property
    def _options(self) -> list[Any]:
        """The damping and rcond."""
        return [0, *self.problem.flow._parameters][-2:]

    def _rule(self, sliding: int | None = None) -> Spectral:
        matrix = "hessian" if isinstance(self.problem.flow, AbsHessian) else "fisher"
        return Spectral(matrix, self.problem.defined_in, self._options[1] > 0, sliding)

    def function(self, name: str, layout: Layout, rule: Spectral, origin: Any, *own: Any) -> Function:
        """The "field", the "margins" or the "eigenvalues"."""
        return self.traced(getattr(spectral, name)(layout, rule), origin, *own)

    def bare_field(self, chart: Chart, y: np.ndarray) -> Function:
        own = self._own(self.first_discrete(chart, y, Tolerance(0)), 0)
        return self.function("field", Layout(self.objective, chart), self._rule(), None, *own)

    def _own(self, discrete: tuple[int, ...], rtol: float) -> list[Any]:
        damping, rcond = self._options
        signs, kept = (
            [1 if state > 0 else -1 for state in discrete],
            [int(abs(state) == _KEPT) for state in discrete],
        )
        # A sign does not matter while its eigenvalue is far below the damping.
        return [damping, rcond, damping * rtol / 100, *signs, *kept]

    def first_discrete(self, chart: Chart, y: np.ndarray, tolerance: Tolerance) -> tuple[int, ...]:
        (damping, rcond), rule = self._options, self._rule()
        values = self.function("eigenvalues", Layout(self.objective, chart), rule, None)([y[0], *y])
        sizes = abs(values) + damping
        signs = [-1 if value < 0 and rule.matrix == "hessian" else 1 for value in values]
        states = [_DROPPED if rcond and size <= rcond * max(sizes) else _KEPT for size in sizes]
        return tuple(sign * state for sign, state in zip(signs, states, strict=True))

    def enter(
        self,
        chart: Chart,
        y: np.ndarray,
        discrete: tuple[int, ...],
        tolerance: Tolerance,
        just_crossed: tuple[str, ...] = (),
    ) -> Entry:
        damping, rcond = self._options
        rule = self._rule(next((k for k, state in enumerate(discrete) if abs(state) == _SLIDING), None))
        layout = Layout(
            self.objective, chart, reparametrised=rule.matrix == "hessian" and not (damping or rcond)
        )
        origin, own = self.origin(chart), self._own(discrete, tolerance.rtol)
        margins = [EventSpec(Role.GUARD, name) for name in rule.margins(len(y))]
        watched = [(self.function("margins", layout, rule, origin, *own), margins)] if margins else []
        field, sizes = (
            self.function("field", layout, rule, origin, *own),
            self.sizes(chart, origin is not None),
        )
        return self.entry(
            layout,
            discrete,
            y,
            origin,
            field,
            sizes,
            [*watched, *self.chart_hints(layout, origin)],
            just_crossed=just_crossed,
        )

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        chart, discrete = mode.frame
        kind, _, index = str(event.name).partition(" ")
        if kind not in ("sign", "cutoff", "dropped", "kept"):
            return super().transition(mode, event, tolerance)
        states = [abs(state) for state in discrete]
        k = int(index) if index else states.index(_SLIDING)
        sign = 1 if discrete[k] > 0 else -1

        def with_state(state: int, *just_crossed: str) -> Entry:
            return self.enter(
                chart, event.y, (*discrete[:k], state, *discrete[k + 1 :]), tolerance, just_crossed
            )

        if not index:
            return with_state(sign * (_KEPT if kind == "kept" else _DROPPED), f"cutoff {k}")
        crossed = with_state(
            -discrete[k] if kind == "sign" else sign * (_KEPT + _DROPPED - states[k]), str(event.name)
        )
        if (kind == "sign" and not mode.reparametrised) or _is_leaving(crossed[0], event):
            return crossed
        # The fields on both sides point at the surface. Where two such surfaces meet, no one rule holds.
        if kind == "sign" or _SLIDING in states:
            return Ending(Reason.NOT_UNIQUE)
        return with_state(sign * _SLIDING)


def _is_leaving(mode: Mode, event: LocatedEvent) -> bool:
    """Whether the margin of that name grows along the regime's field."""
    assert mode.event_function is not None
    state = event.y if mode.origin is None else event.y - vector(mode.origin)
    point = [event.t, *state, *[event.t] * mode.reparametrised]
    rates = mode.event_function.in_mpfr(tangent=True)([*point, *mode.field(point)])
    return rates[[watch.name for watch in mode.event_specs].index(event.name)] > 0
