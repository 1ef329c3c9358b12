"""A hybrid system together with variations of its solution.

A variation is a column (δt, δy). Adding a multiple of the flow's own direction to it changes nothing. So at a
guard it is moved along the flow until it lies in the guard, which gives the saltation matrix. Derivatives at
such single points are differences at the master precision.
"""

from __future__ import annotations

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError, InputError
from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.codegen.functions import Function, Traced
from flowlab.flows.problems.parameters import Tags
from flowlab.models import atlas
from flowlab.numbers.multiprecision import MASTER_BITS, to_float, vector
from flowlab.solver.branches.modes import transition, with_guards
from flowlab.solver.differences import reference_sizes
from flowlab.solver.ends import Ending
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import (
    Entry,
    ErrorMeasure,
    ErrorScale,
    HybridSystem,
    InitialValueProblem,
    Mode,
    Role,
    Tolerance,
)
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Untraceable
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import AtlasChart


class VariationalSystem(HybridSystem[None, None]):
    """For one run. The variables of `ivp` come last, since a reparametrised mode's time has to.

    `first` gives the variations from the first mode and the coordinates there. Column j also changes tagged
    parameter j by `lengths[j]`, and the level of each loss event by its entry of `levels`.
    """

    def __init__(
        self,
        ivp: InitialValueProblem,
        first: Callable[[Mode, np.ndarray], np.ndarray],
        tags: Tags,
        lengths: np.ndarray,
        levels: dict[Any, np.ndarray],
    ) -> None:
        super().__init__(None, None)
        self.ivp, self.inner, self.first = ivp, ivp.system, first
        self.tags, self.lengths, self.levels = tags, lengths, levels
        # The run that it follows has passed any test for Zeno behaviour.
        self.detects_zeno, self.transition_cost = True, self.inner.transition_cost
        self.steppers = self.inner.steppers.setdefault(type(self), {})
        # The inner system's mode, and the event at which it has ended the run, if it has.
        self.current: Mode
        self.last_event: LocatedEvent | None = None
        # From a time to the sizes of the coordinates just before it, for those that have no floor.
        self.recent_sizes: Callable[[mpfr], Any] = lambda t: 0

    @abstractmethod
    def extended(self, field: Traced, sizes: ErrorScale) -> tuple[Traced, ErrorScale, Traced | None]:
        """The field and the error scale of all the variables, and the mode's `varied`."""

    @abstractmethod
    def packed(self, variations: np.ndarray, before: np.ndarray | None) -> np.ndarray:
        """The further variables. `before` are those that the last mode ended with."""

    @abstractmethod
    def unpacked(self, further: np.ndarray, rows: int) -> np.ndarray: ...

    def shortest_step(self, rtol: float) -> float:
        return self.inner.shortest_step(rtol)

    def error_measures(self, ivp: InitialValueProblem, frame: Any) -> Sequence[ErrorMeasure]:
        """Those of the inner system's variables alone."""
        size = self.current.field.outputs - self.current.reparametrised
        return [_OfLast(measure, size) for measure in self.inner.error_measures(self.ivp, frame)]

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        mode, y = self._guarded(self.inner.begin(self.ivp, tolerance), mpfr(ivp.t0), tolerance)
        return self._entered(mode, mpfr(ivp.t0), y, self.first(mode, y), None)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        old, (further, y) = self.current, self.split(event.y)
        outcome = transition(self.inner, old, dataclasses.replace(event, y=y), tolerance)
        if isinstance(outcome, Ending):
            self.last_event = event
            return outcome
        outcome = self._guarded(outcome, event.t, tolerance)
        variations = self.on_surface(event.name, event.t, y, further, tolerance)
        if old.frame is not None:
            variations[1:] = in_chart(old.frame.chart, outcome[0].frame.chart, y, variations[1:])
        return self._entered(outcome[0], event.t, outcome[1], variations, further)

    def _guarded(self, entry: Entry, t: mpfr, tolerance: Tolerance) -> Entry:
        """The variations jump where the field does, so each kink needs a guard."""
        try:
            return with_guards(entry[0], t, entry[1], self.ivp, tolerance) if entry[0].has_kinks else entry
        except Untraceable as error:
            raise InputError(
                f"the derivatives jump at kinks, which cannot be located here: {error}; expected a smooth "
                "function"
            ) from None

    def split(self, coordinates: np.ndarray) -> list[np.ndarray]:
        """The further variables, and the inner system's."""
        return np.split(coordinates, [self.current.reparametrised - self.current.field.outputs])

    def on_surface(
        self, name: Any, t: mpfr, y: np.ndarray, further: np.ndarray, tolerance: Tolerance
    ) -> np.ndarray:
        """The variations within the zero set of an event function. Without a name, those at a fixed time."""
        mode, held = self.current, self.unpacked(further, self.current.field.outputs)
        variations = np.roll(held, 1, axis=0) if mode.reparametrised else np.vstack([0 * held[0], held])
        if name is None:
            return self._at_fixed_time(t, y, variations)
        index = [spec.name for spec in mode.event_specs].index(name)
        if mode.event_specs[index].role is Role.HINT:
            return variations
        assert isinstance(mode.event_function, Traced)
        point, direction = np.array([t, *y]), self.direction(t, y)
        misses = self.changes(mode.event_function, point, variations, self._inputs)[index]
        slope = self._slope(index, point, direction, tolerance)
        return variations - np.outer(direction, (misses - self.levels.get(name, 0)) / slope)

    def direction(self, t: mpfr, y: np.ndarray) -> np.ndarray:
        """That of the flow, with the time first."""
        velocity = self.current.field(self._inputs(np.array([t, *y])))
        return np.roll(velocity, 1) if self.current.reparametrised else vector([mpfr(1), *velocity])

    def changes(
        self,
        function: Traced,
        point: np.ndarray,
        variations: np.ndarray,
        inputs: Callable[[np.ndarray], Any] = list,
    ) -> np.ndarray:
        """Those of a function's outputs, with a column for each variation."""
        step, places, columns = step_for(function), self.tags.places(function), []
        value = function(inputs(point))
        for j, variation in enumerate(variations.T):
            parameters = [*function.parameters]
            for place in (own := [place for index, place in places if index == j]):
                parameters[place] += step * self.lengths[j]
            moved = Traced(function.program, parameters, unrolls=False) if own else function
            columns.append((moved(inputs(point + step * variation)) - value) / step)
        return np.column_stack(columns)

    def _inputs(self, point: np.ndarray) -> list[Any]:
        mode = self.current
        state = point[1:] if mode.origin is None else point[1:] - mode.origin
        return [point[0], *state, *point[:1][: mode.reparametrised]]

    def _slope(self, index: int, point: np.ndarray, direction: np.ndarray, tolerance: Tolerance) -> mpfr:
        """That of an event function along the flow. The error of the state must not be able to turn it."""
        function: Any = self.current.event_function
        recent = np.maximum(abs(point[1:]), self.recent_sizes(point[0]))
        sizes = [abs(point[0] - self.ivp.t0), *sizes_at(self.current.sizes, recent)]
        fastest = max(abs(speed) / size for speed, size in zip(direction, sizes, strict=True) if size)
        # A second difference keeps a third of the bits.
        step = step_for(function) ** 0.6 / fastest

        def value(x: np.ndarray) -> mpfr:
            return function(self._inputs(x))[index]

        here, ahead = value(point), point + step * direction
        slope = (value(ahead) - here) / step
        bend = (
            (value(ahead + step * self.direction(ahead[0], ahead[1:])) - value(ahead)) / step - slope
        ) / step
        nudge = step_for(function)
        error = sum(abs(value(point + nudge * row) - here) for row in np.diag(vector(sizes))) / nudge
        if not slope * slope > 100 * abs(bend) * error * tolerance.rtol:
            raise AccuracyError(
                f"at t = {float(point[0]):.6g} the solution grazes an event or a switch: it meets it at no "
                "speed that this accuracy can tell from zero. The sensitivity does not exist at a tangency. "
                "If it only comes near to one, refine the run to more digits"
            )
        return slope

    def _at_fixed_time(self, t: mpfr, y: np.ndarray, variations: np.ndarray) -> np.ndarray:
        if not variations[0].any():
            return variations
        direction = self.direction(t, y)
        return variations - np.outer(direction / direction[0], variations[0])

    def _entered(
        self, mode: Mode, t: mpfr, y: np.ndarray, variations: np.ndarray, before: np.ndarray | None
    ) -> Entry:
        self.current, events = mode, mode.event_function
        if not (isinstance(mode.field, Traced) and isinstance(events, Traced | None)):
            raise InputError("f or an event cannot be traced, so it has no derivative; expected one that can")
        held = (
            np.roll(variations, -1, axis=0)
            if mode.reparametrised
            else self._at_fixed_time(t, y, variations)[1:]
        )
        further = self.packed(held, before)
        if (size := len(further) + len(y)) > MAX_UNKNOWNS:
            raise InputError(
                f"the variational equations have {size} unknowns; expected at most {MAX_UNKNOWNS}"
            )
        field, sizes, varied = self.extended(mode.field, mode.sizes)
        return Mode(
            field,
            sizes,
            events and self._on_last(events, len(further)),
            mode.event_specs,
            origin=None if mode.origin is None else np.concatenate([0 * further, mode.origin]),
            varied=varied,
            ingredients=mode.ingredients and self._on_last(mode.ingredients, len(further)),
            **{name: getattr(mode, name) for name in _INHERITED},
        ), np.concatenate([further, y])

    def _on_last(self, function: Traced, further: int) -> Traced:
        """A function of the inner system's variables, as one of them all."""
        own = self.tags.untagged(function)
        return Traced(_of_last(own.program, further), own.parameters, unrolls=own.unrolls)

    def crossing(self, solution: DenseSolution) -> Any:
        """The name of the event function that ended the run, if one did after its start."""
        if solution.reason == "event" and solution.t != self.ivp.t0:
            return solution.events[-1].name
        return self.last_event and self.last_event.name


class _OfLast(ErrorMeasure):
    def __init__(self, inner: ErrorMeasure, size: int) -> None:
        self.inner, self.size, self.sizes, self.is_fragile = inner, size, inner.sizes, inner.is_fragile
        self.is_additional = inner.is_additional

    def magnitudes(self, sizes: np.ndarray) -> np.ndarray:
        return self.inner.magnitudes(sizes)

    def __call__(self, segment: Segment, states: np.ndarray, bits: float) -> np.ndarray:
        origin = None if segment.origin is None else segment.origin[-self.size :]
        last = np.ascontiguousarray(states[:, -self.size :])
        return self.inner(dataclasses.replace(segment, origin=origin), last, bits)


_INHERITED: tuple[str, ...] = (
    "frame",
    "reparametrised",
    "may_cancel",
    "event_guard_bits",
    "just_crossed",
    "first_step",
)
_INHERITED += ("is_searched", "has_user_guards")


def step_for(function: Function | None = None) -> mpfr:
    """For a forward difference, which keeps half of the bits."""
    return gmpy2.exp2(-min(function.most_bits if function else MASTER_BITS, MASTER_BITS) // 2)


def sizes_at(scale: ErrorScale, y: np.ndarray, peak: np.ndarray | None = None) -> np.ndarray:
    """Those against which the coordinates' errors are measured."""
    values = np.append(abs(to_float(y)), [0] * (len(scale.floor) - len(y)))
    return reference_sizes(values[None], scale, peak)[0][0, : len(y)]


def in_chart(source: AtlasChart, target: AtlasChart, y: np.ndarray, variations: np.ndarray) -> np.ndarray:
    """A flow's memory, which follows the coordinates, stays as it is."""
    source, target, step = without_memory(source), without_memory(target), step_for()
    if atlas.have_same_coordinates(source, target):
        return variations
    n = len(source.coordinates)
    here = atlas.convert(source, target, y[:n])
    columns = [(atlas.convert(source, target, y[:n] + step * own) - here) / step for own in variations[:n].T]
    return np.vstack([np.column_stack(columns), variations[n:]])


@functools.lru_cache(maxsize=64)
def _of_last(program: Program, further: int) -> Program:
    return Program(
        lambda x, p: program.inline([x[0], *x[1 + further :]], p),
        program.inputs + further,
        program.parameters,
    )
