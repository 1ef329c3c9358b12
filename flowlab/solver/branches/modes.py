"""The modes of a field with branches. Each condition is a guard, and each side a mode.

The discrete state follows from the point, so nothing of it is stored with the steps.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.composition import stack
from flowlab.codegen.functions import Function, Traced
from flowlab.numbers.multiprecision import precision, rounded, vector
from flowlab.numbers.types import Exact, ExactArray, FloatArray, SymbolArray
from flowlab.solver.branches.filippov import DiscreteState, ModeFunctions, Surface
from flowlab.solver.branches.selection import ModeSelector
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import LocatedEvent
from flowlab.solver.system import Entry, EventSpec, HybridSystem, InitialValueProblem, Mode, Role, Tolerance
from flowlab.tracing.kinks import KinkedTrace
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol, Untraceable

# A guard that recurs this often, each time sooner than the arithmetic can follow, shows Zeno behaviour.
_RECURRENCES = 12

_ZENO = (
    "the switches between the branches accumulate (Zeno behaviour, or chattering), and the equation "
    "does not say what follows. Stop with an event before this, or give it a branch for the state at rest."
)
_NO_MODE = (
    "no branch is consistent with where it leads, and there is no unique sliding mode (chattering). "
    "Give the function a branch for this state, or smooth the switch."
)


@dataclass(frozen=True, kw_only=True)
class BranchMode(Mode):
    """A mode of a field with branches. Its guards follow the event functions of `branches.base`."""

    branches: Branches
    state: DiscreteState
    entered: mpfr


class Branches:
    """Chooses and builds the modes of one field with branches, in one run."""

    def __init__(
        self,
        functions: ModeFunctions,
        base: Mode,
        ivp: InitialValueProblem,
        tolerance: Tolerance,
        tracing: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
    ) -> None:
        """`base` gives all of a mode but its field and guards. New paths are traced within `tracing()`."""
        self.functions, self.base, self.tolerance, self._tracing = functions, base, tolerance, tracing
        self.t0, self.bits = mpfr(ivp.t0), tolerance.arithmetic.bits
        self.span = mpfr(ivp.t_end - ivp.t0)
        self.selector = ModeSelector(functions, self.bits, self.span)
        # The times between the switches, by the guard that ended each.
        self._durations: dict[Hashable, list[float]] = collections.defaultdict(list)

    @contextlib.contextmanager
    def _at(self, t: Exact, y: Iterable[Exact]) -> Iterator[ExactArray]:
        """A context at the selector's precision, which gives the point (t, y − origin)."""
        with precision(self.selector.precision), np.errstate(all="ignore"), self._tracing():
            point = vector(map(rounded, (t, *y)))
            yield point if self.base.origin is None else point - np.append(0, self.base.origin)

    def enter(self, t: Exact, y: Iterable[Exact]) -> Entry:
        """The mode that holds at the coordinates y."""
        with self._at(t, y) as point:
            here = self.selector.state_at(point)
            # If no mode is consistent, a guard is crossed at once, and the run ends there.
            mode, coordinates = self._entry(self.selector.select(point, here) or here, point)
            if not all(map(gmpy2.is_finite, mode.field(point))):
                # The field is singular here, as 2y′/r is at r = 0, where the function has a special branch.
                # No step could resolve a Jacobian that is infinite at its start, so that branch is followed
                # for a negligible time.
                at_point = self.functions.functions(here, len(point), self.selector.direction)[0](point)
                until = point[0] + self.span * mpfr(self.tolerance.rtol) ** 2
                assert isinstance(mode.field, Traced)
                field = _starting_with(at_point, until, self.selector.direction, mode.field)
                mode = dataclasses.replace(mode, field=field)
            return mode, coordinates

    def cross(self, mode: BranchMode, index: int, event: LocatedEvent) -> Entry | Ending:
        """The next mode or the end, after the zero of a branch's guard. `index` counts only those guards."""
        state, selector, guards = mode.state, self.selector, self.functions.guards(mode.state)
        if self._is_zeno(mode, guards[index][:3] if index < len(guards) else None, event.t):
            return Ending(Reason.NOT_UNIQUE, _ZENO, is_beyond=True)

        side, crossed = state.sides[0], []
        if index < len(guards):
            side = [side for side in state.sides for _ in side.path.switches][index // 2]
            # A quantity that leaves a knot, or that was NaN, has reached no surface.
            if (side.cells.get(guards[index].switch) or 0) % 2:
                crossed = [Surface(*guards[index][:2])]
        with self._at(event.t, event.y) as point:
            for surfaces in ((*state.surfaces, *crossed), state.surfaces):
                projected = selector.projected(point, side, surfaces, surfaces != state.surfaces)
                if projected is not None:
                    point = projected
                    break
            # Where f tests for equality, as static friction does, the branch for the surface itself comes
            # first.
            tests_equality = any(surface.switch in selector.trace.tape.equalities for surface in crossed)
            guess = selector.state_at(point, state.surfaces) if tests_equality else state
            if (following := selector.select(point, guess)) is None:
                return Ending(Reason.NOT_UNIQUE, _NO_MODE, is_beyond=True)
            point[0] = event.t
            # If the field leads away from the guard, only the step's error has crossed it.
            at_zero = [event.name] if crossed and following == state else []
            return self._entry(following, point, at_zero + self._events_at_zero(point))

    def _events_at_zero(self, point: ExactArray) -> list[int | str]:
        """The names of the other events that vanish at this switch. Rounding must not fire them again."""
        if (function := self.base.event_function) is None:
            return []
        values = function(point)
        noise = 2.0 ** (5 - self.bits) * _sensitivity(function, point, values, by_time=True)
        listed = zip(self.base.event_specs, values, noise, strict=True)
        return [spec.name for spec, value, bound in listed if abs(value) <= bound]

    def _entry(self, state: DiscreteState, point: ExactArray, at_zero: Sequence[int | str] = ()) -> Entry:
        """The mode for a discrete state, entered at `point`. The event functions `at_zero` start at zero."""
        base, where = self.base, (state, len(point), self.selector.direction)
        guards = self.functions.functions(*where)[1]
        names = [f"guard {len(base.event_specs) + k}" for k in range(guards.outputs)]
        values = guards(point)
        field, guards = self.functions.functions(*where, self._slack(state, guards, point, values))
        members = {member.name: getattr(base, member.name) for member in dataclasses.fields(Mode)}
        members.update(
            field=field,
            event_function=stack([*filter(None, [base.event_function]), guards]),
            event_specs=(*base.event_specs, *(EventSpec(Role.GUARD, name) for name in names)),
            has_user_guards=True,
            just_crossed=(*at_zero, *(name for name, x in zip(names, values, strict=True) if x == -1)),
        )
        mode = BranchMode(**members, branches=self, state=state, entered=point[0])
        return mode, point[1:] if base.origin is None else point[1:] + base.origin

    def _slack(
        self, state: DiscreteState, guards: Function, point: ExactArray, values: ExactArray
    ) -> list[float]:
        """How far each guard is raised, so that rounding the state does not cross one that starts at zero."""
        sensitivity = _sensitivity(guards, point, values, by_time=False)
        noise = 16 * 2.0**-self.bits * sensitivity
        cells = [side.cells.get(k) for side in state.sides for k in side.path.switches for _ in range(2)]
        slack = []
        for k, value in enumerate(values):
            cell = cells[k] if k < len(cells) else None
            if cell is not None and cell % 2 == 0:
                # The solution stays on this knot, to within its error.
                noise[k] = max(noise[k], self.tolerance.rtol * sensitivity[k] / 16)
            is_near = (value < noise[k] or k >= len(cells)) and value != -1
            slack.append(float(noise[k] + 2 * max(-value, 0)) if is_near else 0)
        return slack

    def _is_zeno(self, mode: BranchMode, guard: Hashable, t: mpfr) -> bool:
        """Record that `guard` ended the mode at t, and say whether its crossings accumulate."""
        durations, elapsed = self._durations[guard], float(abs(t - self.t0))
        durations.append(float(abs(t - mode.entered)))
        if len(durations) < _RECURRENCES:
            return False
        longest, roundoff = max(durations[-_RECURRENCES:]), 2.0 ** (8 - self.bits)
        # A bounce as low as a rounding error takes the square root of that time, and no bounce is shorter.
        if longest > math.sqrt(roundoff) * elapsed:
            return False
        return longest <= roundoff * elapsed or 100 * longest < sorted(durations)[-3]


def transition(system: HybridSystem, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
    """The next mode or the end, after anything but a user's event has stopped `mode`.

    The guards of branches are handled here, and all else is passed to the system.
    """
    while isinstance(mode, BranchMode):
        names, first = [spec.name for spec in mode.event_specs], len(mode.branches.base.event_specs)
        if event.name in names[first:]:
            return mode.branches.cross(mode, names.index(event.name) - first, event)
        mode = mode.branches.base
    return system.transition(mode, event, tolerance)


def with_guards(mode: Mode, t: mpfr, y: ExactArray, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
    """Enter a mode that `has_kinks`, with a guard at each. Raises `Untraceable` if that cannot be done."""
    assert isinstance(mode.field, Traced)
    if mode.reparametrised:
        raise Untraceable("the time is a variable of this flow")
    return Branches(_functions_of(mode.field), mode, ivp, tolerance).enter(t, y)


def _starting_with(value: ExactArray, until: mpfr, direction: int, field: Traced) -> Traced:
    """A field that is the constant `value` up to the time `until`, and `field` after it."""

    def formula(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        of_field, start, first = np.split(p, [len(field.parameters), -len(value)])
        later = field.program.inline(x, of_field)
        return [
            (start[0] * direction).if_less(x[0] * direction, a, b) for a, b in zip(later, first, strict=True)
        ]

    parameters = [*field.parameters, until, *value]
    return Traced(Program(formula, field.inputs, len(parameters)), parameters)


@functools.lru_cache(maxsize=8)
def _functions_of(field: Traced) -> ModeFunctions:
    return ModeFunctions(KinkedTrace(field.program, field.parameters))


def _sensitivity(function: Function, point: ExactArray, values: ExactArray, by_time: bool) -> FloatArray:
    """About how much the outputs change with a relative change of the inputs."""
    nudge, total = gmpy2.exp2(-200), np.zeros(len(values))
    for frequency in (1, math.sqrt(5)):
        pattern = np.append(by_time, np.sin(frequency * np.arange(1, len(point)) ** 2))
        change = abs(function(point + point * nudge * pattern) - values)
        # A larger change is a jump.
        total += np.where(change < 0.5, change / nudge, 0).astype(float)
    return total
