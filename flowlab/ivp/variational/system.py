"""A hybrid system together with variations of its solution.

A variation is a column (δt, δy). Adding a multiple of the flow's direction to it changes nothing. So at a
guard it is moved along the flow until it lies in the guard, which gives the saltation matrix. Derivatives at
such single points are differences at the master precision.
"""

from __future__ import annotations

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError, InputError
from flowlab.base.limits import MAX_UNKNOWNS
from flowlab.codegen.functions import Traced
from flowlab.flows.problems.parameters import Tags
from flowlab.flows.systems.flow import Frame
from flowlab.models import atlas
from flowlab.numbers.multiprecision import MASTER_BITS, to_float, vector
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray, StoredArray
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
    """The system of `ivp` with further variables for its variations. It serves one run.

    The variables of `ivp` come last, since a reparametrised mode's time has to. `first` gives the variations
    from the first mode and the coordinates there. Column j also changes tagged parameter j by `lengths[j]`,
    and the level of each loss event by its entry of `levels`.
    """

    def __init__(
        self,
        ivp: InitialValueProblem,
        first: Callable[[Mode, ExactArray], ExactArray],
        tags: Tags,
        lengths: ExactArray,
        levels: dict[int | str, ExactArray],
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
        self.recent_sizes: Callable[[mpfr], FloatArray | float] = lambda t: 0

    @abstractmethod
    def extended(self, field: Traced, sizes: ErrorScale) -> tuple[Traced, ErrorScale, Traced | None]:
        """The field and the error scale of all the variables, and the mode's `varied`."""

    @abstractmethod
    def packed(self, variations: ExactArray, before: ExactArray | None) -> ExactArray:
        """The further variables that hold these variations. The last mode ended with those in `before`."""

    @abstractmethod
    def unpacked(self, further: ExactArray, rows: int) -> ExactArray:
        """The variations that the further variables hold, as columns with so many rows."""

    def shortest_step(self, rtol: float) -> float:
        return self.inner.shortest_step(rtol)

    def error_measures(self, ivp: InitialValueProblem, frame: Frame | None) -> Sequence[ErrorMeasure]:
        """The inner system's measures, which leave out the variations."""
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
        """The entry with a guard at each kink, since the variations jump where the field does."""
        try:
            return with_guards(entry[0], t, entry[1], self.ivp, tolerance) if entry[0].has_kinks else entry
        except Untraceable as error:
            raise InputError(
                f"the derivatives jump at kinks, which cannot be located here: {error}; expected a smooth "
                "function"
            ) from None

    def split(self, coordinates: ExactArray) -> list[ExactArray]:
        """The further variables, and the inner system's."""
        return np.split(coordinates, [self.current.reparametrised - self.current.field.outputs])

    def on_surface(
        self, name: int | str | None, t: mpfr, y: ExactArray, further: ExactArray, tolerance: Tolerance
    ) -> ExactArray:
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

    def direction(self, t: mpfr, y: ExactArray) -> ExactArray:
        """The flow's direction (dt, dy) at a point."""
        velocity = self.current.field(self._inputs(np.array([t, *y])))
        return np.roll(velocity, 1) if self.current.reparametrised else vector([mpfr(1), *velocity])

    def changes(
        self,
        function: Traced,
        point: ExactArray,
        variations: ExactArray,
        inputs: Callable[[ExactArray], list[mpfr]] = list,
    ) -> ExactArray:
        """The changes of a function's outputs, with a column for each variation.

        `inputs` turns a point (t, y) into the function's inputs.
        """
        step, places, columns = step_for(function.most_bits), self.tags.places(function), []
        value = function(inputs(point))
        for j, variation in enumerate(variations.T):
            parameters, varied = [*function.parameters], [place for index, place in places if index == j]
            for place in varied:
                parameters[place] += step * self.lengths[j]
            moved = Traced(function.program, parameters, unrolls=False) if varied else function
            columns.append((moved(inputs(point + step * variation)) - value) / step)
        return np.column_stack(columns)

    def _inputs(self, point: ExactArray) -> list[mpfr]:
        """The inputs of the current mode's functions at a point (t, y)."""
        mode = self.current
        state = point[1:] if mode.origin is None else point[1:] - mode.origin
        return [point[0], *state, point[0]] if mode.reparametrised else [point[0], *state]

    def _slope(self, index: int, point: ExactArray, direction: ExactArray, tolerance: Tolerance) -> mpfr:
        """An event function's derivative along the flow.

        Raises an `AccuracyError` if the error of the state could change its sign.
        """
        function = self.current.event_function
        assert function is not None
        recent = np.maximum(abs(point[1:]), self.recent_sizes(point[0]))
        sizes = [abs(point[0] - self.ivp.t0), *sizes_at(self.current.sizes, recent)]
        fastest = max(abs(speed) / size for speed, size in zip(direction, sizes, strict=True) if size)
        # A second difference keeps a third of the bits.
        step = step_for(function.most_bits) ** 0.6 / fastest

        def value(x: ExactArray) -> mpfr:
            return function(self._inputs(x))[index]

        here, ahead = value(point), point + step * direction
        slope = (value(ahead) - here) / step
        bend = (
            (value(ahead + step * self.direction(ahead[0], ahead[1:])) - value(ahead)) / step - slope
        ) / step
        nudge = step_for(function.most_bits)
        error = sum(abs(value(point + nudge * row) - here) for row in np.diag(vector(sizes))) / nudge
        if not slope * slope > 100 * abs(bend) * error * tolerance.rtol:
            raise AccuracyError(
                f"at t = {float(point[0]):.6g} the solution grazes an event or a switch: it meets it at no "
                "speed that this accuracy can tell from zero. The sensitivity does not exist at a tangency. "
                "If it only comes near to one, refine the run to more digits"
            )
        return slope

    def _at_fixed_time(self, t: mpfr, y: ExactArray, variations: ExactArray) -> ExactArray:
        """The variations, moved along the flow until δt is zero."""
        if not variations[0].any():
            return variations
        direction = self.direction(t, y)
        return variations - np.outer(direction / direction[0], variations[0])

    def _entered(
        self, mode: Mode, t: mpfr, y: ExactArray, variations: ExactArray, before: ExactArray | None
    ) -> Entry:
        """The entry of the extended mode, from that of the inner system and the variations there."""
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
        extended = Mode(
            field,
            sizes,
            events and self._on_last(events, len(further)),
            mode.event_specs,
            origin=None if mode.origin is None else np.concatenate([0 * further, mode.origin]),
            frame=mode.frame,
            reparametrised=mode.reparametrised,
            may_cancel=mode.may_cancel,
            event_guard_bits=mode.event_guard_bits,
            just_crossed=mode.just_crossed,
            first_step=mode.first_step,
            is_searched=mode.is_searched,
            ingredients=mode.ingredients and self._on_last(mode.ingredients, len(further)),
            has_user_guards=mode.has_user_guards,
            varied=varied,
        )
        return extended, np.concatenate([further, y])

    def _on_last(self, function: Traced, further: int) -> Traced:
        """A function of the inner system's variables, as one of them all."""
        untagged = self.tags.untagged(function)
        return Traced(_of_last(untagged.program, further), untagged.parameters, unrolls=untagged.unrolls)

    def crossing(self, solution: DenseSolution) -> int | str | None:
        """The name of the event function that ended the run, if one did after its start."""
        if solution.reason == "event" and solution.t != self.ivp.t0:
            return solution.events[-1].name
        return self.last_event.name if self.last_event else None


class _OfLast(ErrorMeasure):
    """An error measure that is applied to the last `size` variables."""

    def __init__(self, inner: ErrorMeasure, size: int) -> None:
        self.inner, self.size, self.sizes, self.is_fragile = inner, size, inner.sizes, inner.is_fragile
        self.is_additional = inner.is_additional

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        return self.inner.magnitudes(sizes)

    def __call__(self, segment: Segment, states: StoredArray, bits: float) -> StoredArray:
        origin = None if segment.origin is None else segment.origin[-self.size :]
        last = np.ascontiguousarray(states[:, -self.size :])
        return self.inner(dataclasses.replace(segment, origin=origin), last, bits)


def step_for(bits: int = MASTER_BITS) -> mpfr:
    """The step of a forward difference of a function that has so many bits. It keeps half of them."""
    return gmpy2.exp2(-min(bits, MASTER_BITS) // 2)


def sizes_at(scale: ErrorScale, y: NumberArray, peak: FloatArray | None = None) -> FloatArray:
    """The sizes against which the errors of the coordinates y are measured."""
    values = np.append(abs(to_float(y)), [0] * (len(scale.floor) - len(y)))
    return reference_sizes(values[None], scale, peak)[0][0, : len(y)]


def in_chart(source: AtlasChart, target: AtlasChart, y: ExactArray, variations: ExactArray) -> ExactArray:
    """The variations at the point y of `source`, in `target`. Those of a flow's memory pass unchanged."""
    source, target, step = without_memory(source), without_memory(target), step_for()
    if atlas.have_same_coordinates(source, target):
        return variations
    n = len(source.coordinates)
    here = atlas.convert(source, target, y[:n])
    columns = [
        (atlas.convert(source, target, y[:n] + step * column) - here) / step for column in variations[:n].T
    ]
    return np.vstack([np.column_stack(columns), variations[n:]])


@functools.lru_cache(maxsize=64)
def _of_last(program: Program, further: int) -> Program:
    """The program with so many further inputs after the time, which it ignores."""
    return Program(
        lambda x, p: program.inline([x[0], *x[1 + further :]], p),
        program.inputs + further,
        program.parameters,
    )
