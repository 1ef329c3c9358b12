"""The natural flow of units with scalar w, in a blow-down chart that the user has named."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.flows.blowdown import fields
from flowlab.flows.blowdown.arrangement import ASKING_RATIO, FORMING_RATIO, LEAST_RATIO, Teacher
from flowlab.flows.blowdown.system import TINY, SeriesSystem, further_terms
from flowlab.flows.systems.flow import GENERAL, EventGroup, Frame
from flowlab.models.state import State, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.multiprecision import rounded, to_float
from flowlab.numbers.types import ExactArray, Number
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import (
    Entry,
    ErrorScale,
    EventSpec,
    InitialValueProblem,
    Mode,
    Role,
    Tolerance,
)
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.central_moments import CentralMoments, power_sums, recurrence
from flowlab_charts.chart import AtlasChart, side


class MomentsSystem(SeriesSystem):
    """A system in one blow-down chart, with the series for close units and otherwise the general field."""

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        assert self.structure.chart is not None
        chart, y = ivp.start.enter(self.structure.chart)
        return self.arranged(chart, y, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        if isinstance(event.name, Reason):
            return Ending(event.name)
        return self.arranged(mode.frame.chart, event.y, tolerance)

    def arranged(self, chart: AtlasChart, y: ExactArray, tolerance: Tolerance) -> Entry:
        model, layout = self.model, StateLayout(self.objective, chart)
        moments = self.definition.as_moments(chart)
        assert moments is not None
        m, s, _, _ = moments.split(y / fields.moment_scale(chart))
        reach, length = gmpy2.sqrt(abs(_spread(m))), self.arranger.length(s)
        is_narrow, place = reach * FORMING_RATIO < length, len(m) - 2
        teacher = self._teacher_near(s, length) if is_narrow else None
        origin = self.teacher_origin(len(y), {place: teacher} if teacher else {})
        largest = self.definition.largest_input
        role = Role.GUARD if is_narrow else Role.HINT
        groups: list[EventGroup] = [
            self.watching(
                _room(layout, model, moments, is_narrow, teacher), origin, [largest], role, "arrange"
            )
        ]
        if is_narrow and not teacher and model.teacher(self.definition.parameters):
            groups.append(
                self.watching(_apart(layout, model, place), origin, [largest], Role.HINT, "arrange")
            )
        if is_narrow:
            program = fields.in_moments(layout, model, moments, teacher, further_terms(tolerance))
            merging = [EventSpec(Role.EVENT, Reason.DERIVATIVE_UNIT)]
            groups.append((self.traced(_discriminant(layout, moments), origin, [1 / reach]), merging))
            field = self.traced(program, origin)
        else:
            field = self.general_field(chart, None)
        mode = self.assemble(
            Frame(chart, GENERAL), origin, field, self._sizes_at(chart, y, place, bool(teacher)), groups
        )
        # The zeros of q run off in an instant where Hankel's determinant vanishes, though the moments
        # are smooth.
        searched = self.traced(_polynomial(layout, moments), origin, [1 / reach])
        return dataclasses.replace(mode, ingredients=searched) if is_narrow else mode, y

    def _teacher_near(self, s: mpfr, length: mpfr) -> Teacher | None:
        """The teacher's unit that is nearest to the centre s, if it fits into the series."""
        units = [rounded(w) for w, _ in self.model.teacher(self.definition.parameters)]
        signs = [side(w) * side(s) if self.model.units.is_odd else 1 for w in units]
        gaps = [
            (abs(w * sign - s), Teacher(0, k, sign))
            for k, (w, sign) in enumerate(zip(units, signs, strict=True))
        ]
        return min(gaps)[1] if gaps and min(gaps)[0] * FORMING_RATIO < length else None

    def _sizes_at(self, chart: AtlasChart, y: ExactArray, place: int, is_centred: bool) -> ErrorScale:
        """The error scale. An offset from a teacher's unit counts against the spread, as the moments do."""
        floors, moments = np.array(self.sizes(chart).floor), self.definition.as_moments(chart)
        assert moments is not None
        scale = moments.error_scale_near(to_float(y))
        if is_centred:
            floors[place], scale["follows"][place] = TINY, 1 / math.sqrt(abs(y[0]))
        return ErrorScale(floors, **scale)


def _spread(moments: Sequence[Symbol | mpfr]) -> Symbol | mpfr:
    """The sum of the squares of the units' offsets."""
    return power_sums(recurrence(moments).polynomial)[2]


def _moments(state: State, moments: CentralMoments, magnification: Symbol | int = 1) -> list[Symbol]:
    """The central moments of the offsets times `magnification`, which keeps products from underflowing."""
    m = moments.split(state.y / fields.moment_scale(state.layout.chart))[0]
    return [moment * magnification**n for n, moment in enumerate(m)]


@cached
def _room(
    layout: StateLayout, model: UnitSum, moments: CentralMoments, is_narrow: bool, teacher: Teacher | None
) -> Program:
    """Guards that are positive while the series holds, or else a hint that is positive until it would."""

    def values(state: State) -> list[Symbol]:
        m = _moments(state, moments)
        length, offset = model.length(state.y[len(m) - 2], state.extra[0]), state.offset[len(m) - 2]
        if not is_narrow:
            return [_spread(m) - (length / ASKING_RATIO) ** 2]
        squares = [_spread(m), offset * offset] if teacher else [_spread(m)]
        return [(length / LEAST_RATIO) ** 2 - square for square in squares]

    return layout.program(values, 1)


@cached
def _apart(layout: StateLayout, model: UnitSum, place: int) -> Program:
    """Hints that turn negative where the centre has come near a unit of the teacher."""

    def values(state: State) -> list[Symbol]:
        s, signs = state.y[place], model.units.signs
        near = model.length(s, state.extra[0]) / ASKING_RATIO
        return [(w * sign - s) ** 2 - near**2 for w, _ in model.teacher(state.model) for sign in signs]

    return layout.program(values, 1)


@cached
def _polynomial(layout: StateLayout, moments: CentralMoments) -> Program:
    """The lower coefficients of the monic q whose zeros are the offsets, magnified by the extra parameter."""
    return layout.program(
        lambda state: recurrence(_moments(state, moments, state.extra[0])).polynomial[:-1], 1
    )


@cached
def _discriminant(layout: StateLayout, moments: CentralMoments) -> Program:
    """The discriminant of q, which changes sign where two units merge."""

    def value(state: State) -> Number:
        q = recurrence(_moments(state, moments, state.extra[0])).polynomial
        return math.prod(recurrence(power_sums(q)).norms, start=state.t.like(1))

    return layout.program(value, 1)
