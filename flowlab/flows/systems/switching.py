"""The hybrid system of `pinv` and `absh`, which switch where an eigenvalue crosses zero or the cutoff."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from flowlab.codegen.functions import Function
from flowlab.flows import spectral
from flowlab.flows.spectral import Spectral
from flowlab.flows.systems.flow import Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models.state import StateLayout
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Entry, EventSpec, Mode, Role, Tolerance
from flowlab_charts.chart import AtlasChart

# The discrete state has one entry an eigenvalue: its sign, times one of these.
_KEPT, _DROPPED, _SLIDING = 1, 2, 3


class SwitchingSystem(SmoothSystem):
    @property
    def _options(self) -> list[Any]:
        """The damping and rcond."""
        return [0, *self.parameters.options][-2:]

    def _rule(self, sliding: int | None = None) -> Spectral:
        return Spectral(
            str(self.structure.rule.spectrum_of), self.structure.defined_in, self._options[1] > 0, sliding
        )

    def function(
        self, name: str, layout: StateLayout, rule: Spectral, origin: Any, own: Sequence[Any]
    ) -> Function:
        """The "field", the "guards" or the "eigenvalues"."""
        return self.traced(getattr(spectral, name)(layout, rule), origin, own)

    def bare_field(self, chart: AtlasChart, y: np.ndarray) -> Function:
        own = self._own(self.first_discrete(chart, y, Tolerance(0)), 0)
        return self.function("field", StateLayout(self.objective, chart), self._rule(), None, own)

    def _own(self, discrete: tuple[int, ...], rtol: float) -> list[Any]:
        damping, rcond = self._options
        signs = [1 if state > 0 else -1 for state in discrete]
        # A sign does not matter while its eigenvalue is far below the damping.
        return [
            damping,
            rcond,
            damping * rtol / 100,
            *signs,
            *(int(abs(state) == _KEPT) for state in discrete),
        ]

    def first_discrete(self, chart: AtlasChart, y: np.ndarray, tolerance: Tolerance) -> tuple[int, ...]:
        (damping, rcond), rule = self._options, self._rule()
        values = self.function("eigenvalues", StateLayout(self.objective, chart), rule, None, ())([y[0], *y])
        sizes = abs(values) + damping
        signs = [-1 if value < 0 and rule.matrix == "hessian" else 1 for value in values]
        states = [_DROPPED if rcond and size <= rcond * max(sizes) else _KEPT for size in sizes]
        return tuple(sign * state for sign, state in zip(signs, states, strict=True))

    def mode_about(self, frame: Frame, origin: np.ndarray | None, tolerance: Tolerance) -> Mode:
        chart, discrete = frame
        rule = self._rule(next((k for k, state in enumerate(discrete) if abs(state) == _SLIDING), None))
        # Undamped, the speed is infinite where an eigenvalue of H crosses zero.
        layout = StateLayout(
            self.objective, chart, reparametrised=rule.matrix == "hessian" and not any(self._options)
        )
        own = self._own(discrete, tolerance.rtol)
        specs = [EventSpec(Role.GUARD, name) for name in rule.guards(len(discrete))]
        groups = [(self.function("guards", layout, rule, origin, own), specs)] if specs else []
        field, sizes = (
            self.function("field", layout, rule, origin, own),
            self.sizes(chart, self.definition.origin(chart) is not None),
        )
        hints = self.chart_hints(layout, origin)
        return self.assemble(
            frame, origin, field, sizes, [*groups, *hints], reparametrised=layout.reparametrised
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
            entered, y = self.enter(
                Frame(chart, (*discrete[:k], state, *discrete[k + 1 :])), event.y, tolerance
            )
            return dataclasses.replace(entered, just_crossed=just_crossed), y

        if not index:
            return with_state(sign * (_KEPT if kind == "kept" else _DROPPED), f"cutoff {k}")
        beyond = -discrete[k] if kind == "sign" else sign * (_KEPT + _DROPPED - states[k])
        crossed = with_state(beyond, str(event.name))
        if (kind == "sign" and not mode.reparametrised) or _is_leaving(crossed[0], event):
            return crossed
        # The fields on both sides point at the surface. Where two such surfaces meet, no one rule holds.
        if kind == "sign" or _SLIDING in states:
            return Ending(Reason.NOT_UNIQUE)
        return with_state(sign * _SLIDING)


def _is_leaving(mode: Mode, event: LocatedEvent) -> bool:
    """Whether the guard of that name grows along the mode's field."""
    assert mode.event_function is not None
    state = event.y if mode.origin is None else event.y - mode.origin
    point = [event.t, *state, *[event.t] * mode.reparametrised]
    rates = mode.event_function.in_mpfr(tangent=True)([*point, *mode.field(point)])
    return rates[[spec.name for spec in mode.event_specs].index(event.name)] > 0
