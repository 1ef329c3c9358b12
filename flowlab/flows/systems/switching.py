"""The hybrid system of `pinv` and `absh`, which switch where an eigenvalue crosses zero or the cutoff."""

import dataclasses
from collections.abc import Sequence

from gmpy2 import mpq

from flowlab.codegen.functions import Function
from flowlab.flows import spectral
from flowlab.flows.spectral import Spectral
from flowlab.flows.systems.flow import Frame
from flowlab.flows.systems.smooth import SmoothSystem
from flowlab.models.state import StateLayout
from flowlab.numbers.types import ExactArray, Number
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Entry, EventSpec, Mode, Role, Tolerance
from flowlab_charts.chart import AtlasChart

# The discrete state has an entry for each eigenvalue: its sign, times one of these.
_KEPT, _DROPPED, _SLIDING = 1, 2, 3


class SwitchingSystem(SmoothSystem):
    """A system whose modes hold each eigenvalue's sign, and whether it is kept, dropped or sliding."""

    @property
    def _options(self) -> list[mpq]:
        """The damping and rcond. `Pinv` has no damping, so that is 0."""
        return [0, *self.parameters.options][-2:]

    def _form(self, sliding: int | None = None) -> Spectral:
        return Spectral(
            str(self.structure.rule.spectrum_of), self.structure.defined_in, self._options[1] > 0, sliding
        )

    def function(
        self,
        name: str,
        layout: StateLayout,
        form: Spectral,
        origin: ExactArray | None,
        extra: Sequence[Number],
    ) -> Function:
        """The function of `spectral` that has this name: "field", "guards" or "eigenvalues"."""
        return self.traced(getattr(spectral, name)(layout, form), origin, extra)

    def bare_field(self, chart: AtlasChart, y: ExactArray) -> Function:
        extra = self._extra(self.first_discrete(chart, y, Tolerance(0)), 0)
        return self.function("field", StateLayout(self.objective, chart), self._form(), None, extra)

    def _extra(self, discrete: tuple[int, ...], rtol: float) -> list[Number]:
        """The extra parameters of a `Spectral` program in this discrete state."""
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

    def first_discrete(self, chart: AtlasChart, y: ExactArray, tolerance: Tolerance) -> tuple[int, ...]:
        (damping, rcond), form = self._options, self._form()
        values = self.function("eigenvalues", StateLayout(self.objective, chart), form, None, ())([y[0], *y])
        sizes = abs(values) + damping
        signs = [-1 if value < 0 and form.matrix == "hessian" else 1 for value in values]
        states = [_DROPPED if rcond and size <= rcond * max(sizes) else _KEPT for size in sizes]
        return tuple(sign * state for sign, state in zip(signs, states, strict=True))

    def mode_about(self, frame: Frame, origin: ExactArray | None, tolerance: Tolerance) -> Mode:
        chart, discrete = frame
        form = self._form(next((k for k, state in enumerate(discrete) if abs(state) == _SLIDING), None))
        # Undamped, the speed is infinite where an eigenvalue of H crosses zero.
        layout = StateLayout(
            self.objective, chart, reparametrised=form.matrix == "hessian" and not any(self._options)
        )
        extra = self._extra(discrete, tolerance.rtol)
        specs = [EventSpec(Role.GUARD, name) for name in form.guards(len(discrete))]
        groups = [(self.function("guards", layout, form, origin, extra), specs)] if specs else []
        field = self.function("field", layout, form, origin, extra)
        sizes = self.sizes(chart, self.definition.origin(chart) is not None)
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
        # The fields on both sides point at the surface. Sliding on two such surfaces is not unique.
        if kind == "sign" or _SLIDING in states:
            return Ending(Reason.NOT_UNIQUE)
        return with_state(sign * _SLIDING)


def _is_leaving(mode: Mode, event: LocatedEvent) -> bool:
    """Whether the guard that the event crossed grows along the mode's field."""
    assert mode.event_function is not None
    state = event.y if mode.origin is None else event.y - mode.origin
    point = [event.t, *state, event.t] if mode.reparametrised else [event.t, *state]
    rates = mode.event_function.in_mpfr(tangent=True)([*point, *mode.field(point)])
    return rates[[spec.name for spec in mode.event_specs].index(event.name)] > 0
