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
from flowlab.solver.solution import Mark
from flowlab.solver.system import Entry, Regime, Role, Tolerance, Watch
from flowlab.systems.smooth import SmoothCourse
from flowlab_charts import Chart

# A mode has one entry an eigenvalue: its sign, times one of these.
_KEPT, _DROPPED, _SLIDING = 1, 2, 3


class SwitchingCourse(SmoothCourse):
    @property
    def _options(self) -> list[Any]:
        """The damping and rcond."""
        return [0, *self.problem.flow._parameters][-2:]

    def _rule(self, sliding: int | None = None) -> Spectral:
        matrix = "hessian" if isinstance(self.problem.flow, AbsHessian) else "fisher"
        return Spectral(matrix, self.problem.home, self._options[1] > 0, sliding)

    def function(self, name: str, layout: Layout, rule: Spectral, origin: Any, *own: Any) -> Function:
        """The "field", the "margins" or the "eigenvalues"."""
        return self.traced(getattr(spectral, name)(layout, rule), origin, *own)

    def bare_field(self, chart: Chart, y: np.ndarray) -> Function:
        own = self._own(self.first_mode(chart, y, Tolerance(0)), 0)
        return self.function("field", Layout(self.landscape, chart), self._rule(), None, *own)

    def _own(self, mode: tuple[int, ...], rtol: float) -> list[Any]:
        damping, rcond = self._options
        signs, kept = [1 if state > 0 else -1 for state in mode], [int(abs(state) == _KEPT) for state in mode]
        # A sign does not matter while its eigenvalue is far below the damping.
        return [damping, rcond, damping * rtol / 100, *signs, *kept]

    def first_mode(self, chart: Chart, y: np.ndarray, tolerance: Tolerance) -> tuple[int, ...]:
        (damping, rcond), rule = self._options, self._rule()
        values = self.function("eigenvalues", Layout(self.landscape, chart), rule, None)([y[0], *y])
        sizes = abs(values) + damping
        signs = [-1 if value < 0 and rule.matrix == "hessian" else 1 for value in values]
        states = [_DROPPED if rcond and size <= rcond * max(sizes) else _KEPT for size in sizes]
        return tuple(sign * state for sign, state in zip(signs, states, strict=True))

    def enter(
        self,
        chart: Chart,
        y: np.ndarray,
        mode: tuple[int, ...],
        tolerance: Tolerance,
        fresh: tuple[str, ...] = (),
    ) -> Entry:
        damping, rcond = self._options
        rule = self._rule(next((k for k, state in enumerate(mode) if abs(state) == _SLIDING), None))
        layout = Layout(self.landscape, chart, clocked=rule.matrix == "hessian" and not (damping or rcond))
        origin, own = self.origin(chart), self._own(mode, tolerance.rtol)
        margins = [Watch(Role.MARGIN, name) for name in rule.margins(len(y))]
        watched = [(self.function("margins", layout, rule, origin, *own), margins)] if margins else []
        field, sizes = (
            self.function("field", layout, rule, origin, *own),
            self.sizes(chart, origin is not None),
        )
        return self.entry(
            layout, mode, y, origin, field, sizes, [*watched, *self.chart_hints(layout, origin)], fresh=fresh
        )

    def turn(self, regime: Regime, mark: Mark, tolerance: Tolerance) -> Entry | Ending:
        chart, mode = regime.frame
        kind, _, index = str(mark.name).partition(" ")
        if kind not in ("sign", "cutoff", "dropped", "kept"):
            return super().turn(regime, mark, tolerance)
        states = [abs(state) for state in mode]
        k = int(index) if index else states.index(_SLIDING)
        sign = 1 if mode[k] > 0 else -1

        def with_state(state: int, *fresh: str) -> Entry:
            return self.enter(chart, mark.y, (*mode[:k], state, *mode[k + 1 :]), tolerance, fresh)

        if not index:
            return with_state(sign * (_KEPT if kind == "kept" else _DROPPED), f"cutoff {k}")
        crossed = with_state(
            -mode[k] if kind == "sign" else sign * (_KEPT + _DROPPED - states[k]), str(mark.name)
        )
        if (kind == "sign" and not regime.clocked) or _is_leaving(crossed[0], mark):
            return crossed
        # The fields on both sides point at the surface. Where two such surfaces meet, no one rule holds.
        if kind == "sign" or _SLIDING in states:
            return Ending(Reason.NOT_UNIQUE)
        return with_state(sign * _SLIDING)


def _is_leaving(regime: Regime, mark: Mark) -> bool:
    """Whether the margin of that name grows along the regime's field."""
    assert regime.watch is not None
    state = mark.y if regime.origin is None else mark.y - vector(regime.origin)
    point = [mark.t, *state, *[mark.t] * regime.clocked]
    rates = regime.watch.in_mpfr(tangent=True)([*point, *regime.field(point)])
    return rates[[watch.name for watch in regime.watches].index(mark.name)] > 0
