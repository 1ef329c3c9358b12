"""The hybrid system of a user's equation with branches. Each condition is a guard, and each side a mode."""

from __future__ import annotations

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.composition import stack
from flowlab.codegen.functions import Function
from flowlab.codegen.user_functions import UserFunction
from flowlab.flows.systems.filippov import DiscreteState, ModeFunctions, Surface
from flowlab.flows.systems.mode_selection import ModeSelector
from flowlab.flows.systems.ode import OdeStructure, OdeSystem
from flowlab.numbers.formats import Arithmetic
from flowlab.numbers.multiprecision import precision, rounded, vector
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment
from flowlab.solver.system import Entry, ErrorScale, EventSpec, InitialValueProblem, Mode, Role, Tolerance
from flowlab.tracing.piecewise import PiecewiseTrace

# A guard that recurs this often, each time sooner than the arithmetic can follow, shows Zeno behaviour.
_RECURRENCES = 12
# The trace is compared with the function at about this many points of a run, and at fewer if it is long.
_CHECKED_POINTS, _CHECKED_OPERATIONS = 40, 20_000

_ZENO = (
    "the switches between the branches of f accumulate (Zeno behaviour, or chattering), and the equation "
    "does not say what follows. Stop with an event before this, or give f a branch for the state at rest."
)
_NO_MODE = (
    "no branch of f is consistent with where it leads, and there is no unique sliding mode (chattering). "
    "Give f a branch for this state, or smooth the switch."
)


@dataclass
class _Run:
    """What the modes of one run share."""

    t0: mpfr
    sizes: ErrorScale
    selector: ModeSelector
    # The times between the switches, by the guard that ended each.
    durations: dict[Any, list[float]] = field(default_factory=lambda: collections.defaultdict(list))


@dataclass(frozen=True, kw_only=True)
class _BranchMode(Mode):
    state: DiscreteState
    entered: mpfr
    run: _Run


class PiecewiseSystem(OdeSystem):
    """The discrete state follows from the point, so nothing of it is stored with the steps."""

    detects_zeno, transition_cost = True, 200

    def __init__(
        self,
        f: UserFunction,
        trace: PiecewiseTrace,
        events: tuple[Function, ...],
        structure: OdeStructure,
    ) -> None:
        super().__init__(structure, events)
        self.f, self.functions = f, ModeFunctions(trace)

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        return ivp

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        return self._start(ivp, ivp.t0, ivp.start, tolerance)

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: np.ndarray, tolerance: Tolerance
    ) -> Entry:
        return self._start(ivp, segment.row(segment.steps)[0], y, tolerance)

    def _start(self, ivp: InitialValueProblem, t: Any, y: Any, tolerance: Tolerance) -> Entry:
        selector = ModeSelector(self.functions, tolerance.arithmetic.bits, mpfr(ivp.t_end - ivp.t0))
        run = _Run(mpfr(ivp.t0), self.error_scale(ivp.start), selector)
        with precision(selector.precision), np.errstate(all="ignore"), self.f.demoting():
            point = vector(map(rounded, (t, *y)))
            here = selector.state_at(point)
            # If no mode is consistent, a guard is crossed at once, and the run ends there.
            return self._entry(run, selector.select(point, here) or here, point, tolerance)

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        assert isinstance(mode, _BranchMode)
        run, state, selector = mode.run, mode.state, mode.run.selector
        guards, index = self.functions.guards(state), int(str(event.name).split()[1])
        if _is_zeno(mode, guards[index][:3] if index < len(guards) else None, event.t, tolerance.arithmetic):
            return Ending(Reason.NOT_UNIQUE, _ZENO, is_beyond=True)

        side, crossed = state.sides[0], []
        if index < len(guards):
            side = [side for side in state.sides for _ in side.path.switches][index // 2]
            # A quantity that leaves a knot, or that was NaN, has reached no surface.
            if (side.cells.get(guards[index].switch) or 0) % 2:
                crossed = [Surface(*guards[index][:2])]
        with precision(selector.precision), np.errstate(all="ignore"), self.f.demoting():
            point = vector(map(rounded, (event.t, *event.y)))
            for surfaces in ((*state.surfaces, *crossed), state.surfaces):
                if (
                    projected := selector.projected(point, side, surfaces, surfaces != state.surfaces)
                ) is not None:
                    point = projected
                    break
            # Where f tests for equality, as static friction does, the surface's own branch comes first.
            has_own_branch = any(surface.switch in selector.trace.tape.equalities for surface in crossed)
            guess = selector.state_at(point, state.surfaces) if has_own_branch else state
            if (following := selector.select(point, guess)) is None:
                return Ending(Reason.NOT_UNIQUE, _NO_MODE, is_beyond=True)
            point[0] = event.t
            # If the field leads away from the guard, only the step's error has crossed it.
            at_zero = [event.name] * bool(crossed and following == state) + self._events_at_zero(
                point, tolerance
            )
            return self._entry(run, following, point, tolerance, at_zero)

    def _events_at_zero(self, point: np.ndarray, tolerance: Tolerance) -> list[int | str]:
        """The user's events that fall on this switch. Rounding must not make them fire again."""
        found = []
        for function, spec in zip(self.parameters, self.structure.specs, strict=True):
            (value,) = values = function(point)
            (sensitivity,) = _sensitivity(function, point, values, by_time=True)
            found += [spec.name] * bool(abs(value) <= 2.0 ** (5 - tolerance.arithmetic.bits) * sensitivity)
        return found

    def _entry(
        self, run: _Run, state: DiscreteState, point: np.ndarray, tolerance: Tolerance, at_zero: Any = ()
    ) -> Entry:
        where = state, len(point), run.selector.direction
        guards = self.functions.functions(*where)[1]
        names = [f"guard {k}" for k in range(guards.outputs)]
        values = guards(point)
        field, guards = self.functions.functions(*where, self._slack(state, guards, point, values, tolerance))
        mode = _BranchMode(
            field,
            run.sizes,
            stack([*self.parameters, guards]),
            (*self.structure.specs, *(EventSpec(Role.GUARD, name) for name in names)),
            is_well_conditioned=True,
            may_cancel=True,
            is_searched=True,
            just_crossed=(*at_zero, *(name for name, x in zip(names, values, strict=True) if x == -1)),
            state=state,
            entered=point[0],
            run=run,
        )
        return mode, point[1:]

    def _slack(
        self,
        state: DiscreteState,
        guards: Function,
        point: np.ndarray,
        values: np.ndarray,
        tolerance: Tolerance,
    ) -> list[float]:
        """How far each guard is raised, so that rounding the state does not cross one that starts at zero."""
        sensitivity = _sensitivity(guards, point, values, by_time=False)
        noise = 16 * 2.0**-tolerance.arithmetic.bits * sensitivity
        cells = [side.cells.get(k) for side in state.sides for k in side.path.switches for _ in range(2)]
        slack = []
        for k, value in enumerate(values):
            if k < len(cells) and cells[k] is not None and cells[k] % 2 == 0:  # type: ignore[operator]
                # The solution stays on this knot, to within its error.
                noise[k] = max(noise[k], tolerance.rtol * sensitivity[k] / 16)
            is_near = (value < noise[k] or k >= len(cells)) and value != -1
            slack.append(float(noise[k] + 2 * max(-value, 0)) if is_near else 0)
        return slack

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        count = _CHECKED_OPERATIONS // len(self.functions.trace.tape.nodes)
        self.f.check(_samples(solution.segments, min(max(count, 3), _CHECKED_POINTS)))
        if ending.reason is Reason.WORK_LIMIT and len(solution.segments) > 1000:
            detail = (
                "the run reached its limit on work, after thousands of switches between the branches of f. "
                "The solution so far is kept. If they come ever faster, that is chattering: end the run "
                "earlier, or give f a branch for the state at rest. Otherwise raise max_steps."
            )
            return Ending(Reason.WORK_LIMIT, detail)
        return super().explain(ivp, solution, ending)


def system_of(
    f: UserFunction,
    t_end: Any,
    events: tuple[Any, ...],
    specs: tuple[EventSpec, ...],
    floor: tuple[float, ...] | None,
) -> OdeSystem:
    """The system of a right-hand side, with branches or without."""
    assert f.start is not None
    field = f.verified(f.start, t_end)
    if isinstance(field, PiecewiseTrace):
        return PiecewiseSystem(f, field, events, OdeStructure(None, specs, floor))
    return OdeSystem.of((field, *events), specs, floor)


def _is_zeno(mode: _BranchMode, guard: Any, t: mpfr, arithmetic: Arithmetic) -> bool:
    durations, elapsed = mode.run.durations[guard], float(abs(t - mode.run.t0))
    durations.append(float(abs(t - mode.entered)))
    if len(durations) < _RECURRENCES:
        return False
    longest, roundoff = max(durations[-_RECURRENCES:]), 2.0 ** (8 - arithmetic.bits)
    # A bounce as low as a rounding error takes the square root of that time, and no bounce is shorter.
    if longest > math.sqrt(roundoff) * elapsed:
        return False
    return longest <= roundoff * elapsed or 100 * longest < sorted(durations)[-3]


def _sensitivity(function: Function, point: np.ndarray, values: np.ndarray, by_time: bool) -> np.ndarray:
    """About how much the outputs change with a relative change of the inputs."""
    nudge, total = gmpy2.exp2(-200), np.zeros(len(values))
    for frequency in (1, math.sqrt(5)):
        pattern = np.append(by_time, np.sin(frequency * np.arange(1, len(point)) ** 2))
        change = abs(function(point + point * nudge * pattern) - values)
        # A larger change is a jump.
        total += np.where(change < 0.5, change / nudge, 0).astype(float)
    return total


def _samples(segments: Sequence[Segment], count: int) -> list[list[mpfr]]:
    """Points within steps, spread over the segments."""
    steps = [
        (segment, k) for segment in segments if segment.steps for k in {segment.steps // 2, segment.steps - 1}
    ]
    # An odd stride does not fall into step with a period of two or four.
    return [
        segment.curve(k)(0.618 * mpfr(segment.stop if k == segment.steps - 1 else 1))
        for segment, k in steps[:: 2 * (len(steps) // (2 * count)) + 1]
    ]
