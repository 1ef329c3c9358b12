"""`Stepper`, which owns the memory of `advance` and is the only way to it from Python."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.base import interrupts
from flowlab.codegen.compiled import compiled
from flowlab.codegen.functions import Opaque, Traced
from flowlab.codegen.intervals import HIGH_DEGREE, enclosure_of
from flowlab.codegen.jit import as_numpy
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.numbers.multiprecision import precision, round_up
from flowlab.numbers.types import BoolArray, FloatArray, StoredArray
from flowlab.solver.invariance import Subspace, subspace_at, subspace_within
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.advance import advance
from flowlab.solver.radau.collocation import EVENT_CLEARANCE
from flowlab.solver.radau.control import set_scale
from flowlab.solver.radau.growth import SLIGHT_GROWTH
from flowlab.solver.radau.methods import method, stage_counts_for
from flowlab.solver.radau.newton_matrix import NewtonMatrix, affordable, matrix_key, newton_matrix
from flowlab.solver.radau.perturbation import SEED
from flowlab.solver.solution import Segment, Work
from flowlab.solver.system import HybridSystem, Mode, Role, Tolerance, kept

# The relative errors of a Jacobian in float64, and of one from differences of floats.
_JACOBIAN_ERROR, _DIFFERENCE_ERROR = 1e-14, 1e-6

# Compiled code returns to Python about this often, in seconds. The steps do not depend on when it does.
_TURN = 0.05
# The most attempts in one turn, since the next may be far slower than the last.
_LONGEST_TURN = 256
# A step is shortened if its event functions need more cuts than this.
_MOST_CUTS = 32
# Up to this degree, the values of an event function at the stages of any method bound it on the step.
_EVENT_DEGREE = 3

_KINDS = {Role.EVENT: at.ZERO_CROSSING, Role.GUARD: at.GUARD, Role.HINT: at.HINT}


class _Scales(NamedTuple):
    """The part of `Stages` that `set_scale` uses."""

    scale: FloatArray
    atol: FloatArray


def search_of(mode: Mode, series: StoredArray, avoids_cases: bool = False) -> at.Search:
    """New memory for the search between a step's samples. `avoids_cases` is as in `enclosure_of`."""
    field = mode.field if mode.is_searched else mode.ingredients
    events = [
        k
        for k, spec in enumerate(mode.event_specs)
        if spec.is_users or (spec.role is not Role.HINT and (mode.is_searched or mode.has_user_guards))
    ]
    return at.Search(
        enclosure_of(
            field, range(field.outputs if field else 0), HIGH_DEGREE, avoids_cases or not mode.is_searched
        ),
        enclosure_of(mode.event_function, events, _EVENT_DEGREE, avoids_cases),
        series,
        np.zeros(_MOST_CUTS),
        not mode.is_searched,
    )


class Stepper:
    """Takes Radau IIA steps in one mode: `begin_segment`, `advance` as often as needed, then `segment`.

    The state is held in the arithmetic `state`. The field is computed in `working`, which may be wider. A
    subclass with another method replaces `loop`, `suits`, `_method` and `_matrix`.
    """

    loop: Callable[..., int] = staticmethod(advance)

    def __init__(
        self,
        mode: Mode,
        tolerance: Tolerance,
        state: Arithmetic,
        working: Arithmetic,
        stage_counts: tuple[int, ...] | None = None,
    ) -> None:
        self.tolerance, self.state, self.working = tolerance, state, working
        n, rtol, zeros = mode.field.outputs, tolerance.rtol, state.zeros
        self.method, degree = self._method(mode, stage_counts)

        # Between steps the error is near the tolerance. At their ends it is mostly what Newton leaves.
        newton_tol = 0.01 if tolerance.dense else min(0.03, math.sqrt(rtol))
        if tolerance.arithmetic > DOUBLE_DOUBLE:
            # The defect of many stages magnifies what Newton leaves, and one more iteration costs little.
            newton_tol = min(newton_tol, 1e-4)
        self.control = at.Control(
            rtol=rtol,
            # No correction can be told from the rounding of the state below 16 units in the last place.
            newton_tol=max(newton_tol, 2.0 ** (4 - min(state.bits, 1000)) / rtol),
            defect_points=2 if tolerance.dense else 1,
            max_step=math.inf,
            order_index=max(
                sum(s <= -0.6 * math.log10(rtol) for s in self.method.stage_counts.tolist()) - 1, 0
            ),
            least_error=tolerance.least_error / rtol,
            is_checked=tolerance.checked,
            is_perturbed=tolerance.dither,
            seed=SEED,
        )
        self._initial_control, self._control_bytes = bytes(self.control), memoryview(self.control).cast("B")
        self._zero = zeros(1)
        self._record = as_numpy(self.control) if state.is_compiled else self.control
        self._clock, self._tolerances = zeros(at.H_OLD + 1), np.zeros(n, at.TOLERANCES)
        self._entry: Callable[[tuple[object, ...]], int] | None = None
        self._peak, self._buffer = self._tolerances["peak"], at.Buffer(*zeros(4, 0))

        width = round_up(degree + 1, LANES)
        (Z, F, S, R, polynomial), (events, hull) = zeros(5, n, width), zeros(2, len(mode.event_specs), width)
        self._stages = at.Stages(
            Z, zeros(1 + n, width), F, S, R, polynomial, zeros(width, width), events, hull, *np.zeros((5, n))
        )
        self.matrix = self._matrix(mode)
        # Whether the field has overflowed in compiled arithmetic on the way to a finite value.
        self.needs_range = False
        self.subspace: Subspace | None = None
        self._attempts = 1 if n > 30 else 16
        self._bind(mode)
        self._describe_field()
        self.keep_to(None)

    @staticmethod
    def suits(mode: Mode, tolerance: Tolerance, working: Arithmetic) -> bool:
        """Whether this method can integrate the mode, and is worth trying."""
        return True

    def _method(self, mode: Mode, stage_counts: tuple[int, ...] | None) -> tuple[at.Method, int]:
        """The tableaux, and the highest degree of a step's polynomial."""
        counts = affordable(stage_counts or stage_counts_for(self.state, self.tolerance.rtol), mode)
        return method(counts, self.state), max(counts)

    def _matrix(self, mode: Mode) -> NewtonMatrix:
        return newton_matrix(
            mode, self.state, self.method, at.Memory(self.control, self._tolerances, self._stages)
        )

    def load(self, mode: Mode) -> None:
        """Forget all steps taken, and change to `mode`, which must fit the same arrays."""
        if mode is not self.mode or matrix_key(mode) is None:
            old, new = ((m.field.outputs, len(m.event_specs), matrix_key(m)) for m in (self.mode, mode))
            if new != old:
                raise ValueError("the mode differs in its size, its event functions or its linear solver")
            self._bind(mode)
        self._control_bytes[:] = self._initial_control
        self._peak[:], self._stages.Z[:] = 0, self._zero
        if self.subspace:
            self.keep_to(None)
        self.matrix.reset()
        self.needs_range = False
        for failures in self._failures:
            failures.clear()
        self._describe_field()

    def _describe_field(self) -> None:
        field, control = self.mode.field, self.control
        control.is_autonomous = field.is_autonomous
        control.jacobian_error = _DIFFERENCE_ERROR if isinstance(field, Opaque) else _JACOBIAN_ERROR

    def _bind(self, mode: Mode) -> None:
        """Take the kernels and the error scale of `mode`."""
        self.mode, state, tolerances, sizes = mode, self.state, self._tolerances, mode.sizes
        self.atol, lowering = self._stages.atol, self.tolerance.floor_factor
        self.atol[:] = np.multiply(sizes.floor, self.tolerance.rtol * lowering)
        if self.tolerance.atol is not None:
            self.atol[: len(tolerances) - mode.reparametrised] = self.tolerance.atol
        tolerances["first_floor"] = np.multiply(self.tolerance.first_floors or 0, lowering)
        tolerances["perturbed"] = 1
        tolerances["perturbed"][[*mode.parameters]] = 0
        if mode.reparametrised:
            tolerances["perturbed"][-1] = 0
        tolerances["leads"], tolerances["follows"] = sizes.leads, sizes.follows
        tolerances["memory"] = sizes.memory * lowering
        tolerances["like"] = np.arange(len(tolerances)) if sizes.like is None else sizes.like

        field = events = mode.field.kernel(state, self.working, dither=self.tolerance.dither)
        if mode.event_function is not None:
            # A sign test needs a few digits beyond those that cancel.
            bits = Arithmetic.holding(mode.event_guard_bits + 36)
            events = mode.event_function.kernel(state, max(self.working, bits))
        kinds = np.array([_KINDS[spec.role] for spec in mode.event_specs], dtype=int)
        search = search_of(mode, state.zeros(*self._stages.Z.shape))
        self.equation = at.Equation(field.handle, events.handle, kinds, tolerances, search)
        self.matrix.bind(mode, self.working)
        self._kernels = field, events
        self._failures = [field.failures, events.failures, self.matrix.failures]
        # Whether Python runs for each call of the field.
        self.is_interpreted = not state.is_compiled or any(
            x.is_interpreted for x in (field, events, self.matrix)
        )

    def continue_from(self, other: Stepper) -> None:
        """Take over a run from a stepper of another arithmetic or method."""
        self.control.h_abs, self.control.seed = other.control.h_abs, other.control.seed
        self.control.least_growth = other.control.least_growth
        self.control.max_step, self.needs_range = other.control.max_step, other.needs_range
        self.set_peaks(other.peaks)
        self.subspace = other.subspace
        for name in ("leader", "sign", "is_tentative"):
            self._tolerances[name] = other._tolerances[name]
        self._stages.inexact[:] = other._stages.inexact

    def set_limits(self, span: float, max_step: float) -> None:
        """Set the longest step, and the least growth rate that matters in a run of length `span`."""
        self.control.max_step = max_step
        self.control.least_growth = SLIGHT_GROWTH / span if span and not self.mode.reparametrised else 0

    def start_at(self, point: list[mpfr]) -> None:
        """Find the invariant subspace and the exact variables of a run's start, before its first step."""
        self.keep_to(subspace_at(self.mode.field, point, lambda X: self.field_at(self.state.converted(X))))
        is_traced = isinstance(self.mode.field, Traced)
        # Without a trace, all that shows a variable to be constant is that it has not changed.
        self._stages.inexact[:] = [bool(y) if is_traced else y != float(y) for y in point[1:]]

    def enter_after(self, subspace: Subspace | None, state: list[mpfr]) -> None:
        """Find the invariant subspace and the exact variables of a later mode, from the last subspace."""
        self.keep_to(subspace_within(subspace, self.mode.field, state))
        self._stages.inexact[:] = [*map(bool, state)]

    def keep_to(self, subspace: Subspace | None) -> None:
        """Keep the following steps on this invariant subspace, or on none."""
        self.subspace, tolerances = subspace, self._tolerances
        tolerances["leader"] = subspace.leaders if subspace else np.arange(len(tolerances))
        tolerances["sign"] = subspace.signs if subspace else 1
        tolerances["is_tentative"] = bool(subspace) and not isinstance(self.mode.field, Traced)

    def restart(self, h_abs: float = 0.0) -> None:
        """Discard the controller's history, and go on with a step of this size. 0 has one chosen."""
        control = self.control
        control.h_abs, control.degree, control.error_old, control.failures = h_abs, 0, 0.0, 0.0

    @property
    def peaks(self) -> FloatArray:
        """The largest magnitude that each variable has had."""
        return self._peak

    def set_peaks(self, peaks: FloatArray) -> None:
        """Set the largest magnitude that each variable has had, for `ErrorScale.memory`."""
        self._peak[:] = peaks

    def begin_segment(
        self,
        y: StoredArray,
        t: mpfr,
        t_bound: mpfr,
        *,
        capacity: int,
        min_step: float = 0.0,
        within: tuple[mpfr | None, mpfr | None] = (None, None),
    ) -> None:
        """Empty the buffer, for up to `capacity` steps from y. Time is counted from t, for accuracy.

        `within` has the first and the last time at which to evaluate the field, if they are not the ends.
        """
        control, state, span = self.control, self.state, abs(t_bound - t)
        self._t0, self._direction = t, 1 if t_bound >= t else -1
        control.steps, control.capacity, control.min_step, control.doubtful = 0, capacity, min_step, 0
        # The field at the start cannot show what comes later, so the first step is a small part of the span.
        control.max_first_step = min(self.mode.first_step, float(span) / 16)
        direction = self._direction
        if self.mode.reparametrised:
            # An event function ends the run, and the independent variable has no bound.
            t, span, t_bound, direction = 0, 1e300, 1e300, 1
        if self._kernels[0].is_interpreted:
            # A user's function may refuse a time that rounding has put just outside its span.
            ulp = direction * mpfr(2) ** (1 - state.bits)
            t, t_bound = (x + abs(x) * by * (mpfr(x, 50) != x) for x, by in ((t, ulp), (t_bound, -ulp)))
        first, last = within
        first = t if first is None or (t - first) * direction > 0 else first
        last = t_bound if last is None else last
        self._clock[: at.H_OLD] = state.pack([t, span, first, last, direction])
        if len(self._buffer.coefficients) < max(capacity, 1) or not state.is_compiled:
            zeros, (n, width) = state.zeros, self._stages.Z.shape
            rows = zeros(capacity + 1), zeros(capacity + 1, n), zeros(capacity, n, width)
            self._buffer = at.Buffer(*rows, self._clock)
        self._buffer.y[0] = y

    def advance(self, on_pause: Callable[[Stepper], None] | None = None) -> int:
        """Take steps, and return one of the reasons to stop that `layout` lists.

        Slow steps are interrupted about every `_TURN` seconds, for Ctrl-C and for `on_pause`.
        """
        status = at.PAUSED
        while status == at.PAUSED:
            self.control.attempts, began = self._attempts, time.perf_counter()
            status = self._take_turn()
            for failures in self._failures:
                if failures:
                    raise failures[0]
            pace = max(self._attempts - self.control.attempts, 1) / max(time.perf_counter() - began, 1e-6)
            self._attempts = min(math.ceil(_TURN * pace), _LONGEST_TURN)
            if on_pause and status == at.PAUSED and time.perf_counter() - began > _TURN / 10:
                on_pause(self)
        return status

    def _take_turn(self) -> int:
        """Run the loop for up to `control.attempts` attempts, and return its status."""
        arguments = self.equation, self.method, self._record, self._stages, self.matrix.solver, self._buffer
        # The kinds of the arguments are those of the stepper, whatever its mode.
        self._entry = entry = self._entry or compiled(self.loop, self.state).entry_for(arguments)
        if not self.state.is_compiled:
            with precision(self.state.bits), np.errstate(all="ignore"):
                return entry(arguments)
        if self.is_interpreted or self.matrix.calls_python:
            with interrupts.recorded(self._failures[0]):
                return entry(arguments)
        return entry(arguments)

    def segment(self, stop: mpfr | int = 1) -> Segment:
        """The steps taken, up to the fraction `stop` of the last. Its arrays are views of the buffer."""
        mode, steps, (sigma, y, coefficients, _) = self.mode, self.control.steps, self._buffer
        place = mode.frame, mode.origin, mode.reparametrised, self.state, self._t0, self._direction
        return Segment(*place, sigma[: steps + 1], y[: steps + 1], coefficients[:steps], stop)

    def take_work(self, steps: int) -> Work:
        """The work of this segment, of which `steps` were kept. The counters start again."""
        control = self.control
        work = Work(steps, control.rejected, control.calls, control.jacobians, control.factorisations)
        control.rejected = control.calls = control.jacobians = control.factorisations = 0
        return work

    @property
    def is_finished(self) -> bool:
        """Whether the steps have reached the segment's bound on the time."""
        return self._buffer.sigma[self.control.steps] == self._clock[at.SPAN]

    @property
    def met_nan(self) -> bool:
        """Whether the last rejection was for a value that is not finite."""
        return self.control.last_failure == at.NOT_FINITE

    def cuts(self) -> list[float]:
        """Fractions of the last step, between which samples show what the event functions do."""
        return self.equation.search.cuts[: self.control.cuts].tolist()

    def cleared_guards(self) -> BoolArray:
        """Which event functions are guards that the last step's samples show to be positive throughout."""
        count = self.control.degree + 1
        hull = self.state.floats(self._stages.hull[:, :count])
        is_positive = hull.min(axis=1) > EVENT_CLEARANCE * abs(hull).max(axis=1)
        return is_positive & (self.equation.event_kinds == at.GUARD) & (not self.control.may_vanish)

    def final_event_values(self) -> FloatArray:
        """The event functions at the end of the last step."""
        return self.state.floats(self._stages.events[:, self.control.degree - 1])

    def field_at(self, points: StoredArray) -> FloatArray:
        """The field in floats, at each column of times and states."""
        return self.state.floats(self._kernels[0](points))

    def allowed_errors(self, y: FloatArray) -> FloatArray:
        """The error that the tolerance allows in each variable, at the state y in floats."""
        scales = _Scales(np.empty(len(y)), self.atol)
        compiled(set_scale, FLOAT64)(y, np.zeros((len(y), 1)), 0, self.control.rtol, self._tolerances, scales)
        return scales.scale


def stepper_for(
    system: HybridSystem,
    mode: Mode,
    tolerance: Tolerance,
    state: Arithmetic,
    working: Arithmetic,
    kind: type[Stepper] = Stepper,
) -> Stepper:
    """A stepper that is ready for `mode`: of this `kind` if that suits, and otherwise Radau's.

    Setting one up can take longer than a run, so the system keeps it.
    """
    kind = kind if kind.suits(mode, tolerance, working) else Stepper
    if (matrix_kind := matrix_key(mode)) is None or not state.is_compiled:
        return kind(mode, tolerance, state, working)
    shape = mode.frame, mode.field.outputs, matrix_kind, len(mode.event_specs)
    key: tuple[object, ...] = kind, *shape, tolerance, state, working, threading.get_ident()
    stepper = kept(system.steppers, key, lambda: kind(mode, tolerance, state, working))
    stepper.load(mode)
    return stepper
