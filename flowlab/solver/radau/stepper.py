"""The stepper as Python sees it: its arrays, for one regime in one arithmetic."""

from __future__ import annotations

import functools
import math
import threading
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.arithmetic.multiprecision import precision, round_up
from flowlab.codegen.jit import compiled
from flowlab.codegen.kernel import Kernel
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.advance import advance
from flowlab.solver.radau.control import weigh
from flowlab.solver.radau.tableau import tableau
from flowlab.solver.system import Mode, Role, Tolerance

# How often a checked run shortens a step for an unstable mode, before it takes the mode to be at rest.
CAUTIONS = 300
# Beyond this many stages, the modal basis is too ill-conditioned for LAPACK's float64.
_DELEGATED_STAGES = 19

_KINDS = {Role.EVENT: at.SIGNED, Role.GUARD: at.POSITIVE, Role.HINT: at.HINT}


def ladder_for(arithmetic: Arithmetic, rtol: float, unknowns: int) -> tuple[int, ...]:
    """The stage counts among which a run chooses. The best is about two thirds of the digits."""
    digits = -math.log10(rtol)
    if arithmetic == FLOAT64:
        ladder: tuple[int, ...] = (3, 5, 7, 11)
    elif arithmetic == DOUBLE_DOUBLE:
        ladder = (3, 5, 7, 11, 15, 19, 23)
    else:
        ladder = tuple(sorted({round_up(max(digits, 9) * share, 4) - 1 for share in (0.2, 0.35, 0.5, 0.65)}))
    # Each stage has a matrix of its own to store and factor.
    return tuple(s for s in ladder if s == ladder[0] or s * unknowns**2 <= 2e7)


@functools.cache
def method(ladder: tuple[int, ...], arithmetic: Arithmetic) -> at.Method:
    width = round_up(max(ladder) + 1, LANES)
    tables = arithmetic.zeros(len(ladder), at.VECTORS + 1, width, width)

    def put(table: np.ndarray, values: np.ndarray) -> None:
        rows, columns = values.shape
        table[:rows, :columns] = arithmetic.narrow([*values.flat]).reshape(rows, columns)

    with precision(arithmetic.bits + 64):
        for table, stages in zip(tables, ladder, strict=True):
            exact = tableau(stages, arithmetic.bits)
            put(table[at.SLOPES], exact.slopes.T)
            put(table[at.TO_MODES], exact.to_modes.T)
            put(table[at.FROM_MODES], exact.from_modes.T)
            put(table[at.CHEBYSHEV], exact.chebyshev.T)
            put(table[at.BERNSTEIN], exact.bernstein.T)
            put(table[at.PROBING], np.vstack([exact.probe_values, exact.probe_slopes]).T)
            put(table[at.VECTORS], np.vstack([exact.nodes, exact.eigenvalues]))
            put(table[at.VECTORS, at.PROBES :], exact.probes[None])
    return at.Method(np.array(ladder), tables)


class Stepper:
    """The state is held in the arithmetic `state`. The field is computed in `inner`, which may be wider."""

    def __init__(
        self,
        mode: Mode,
        tolerance: Tolerance,
        state: Arithmetic,
        inner: Arithmetic,
        ladder: tuple[int, ...] | None = None,
    ) -> None:
        self.mode, self.tolerance, self.state, self.inner = mode, tolerance, state, inner
        n = mode.field.outputs
        is_delegated = mode.field.jacobian is not None
        ladder = ladder or ladder_for(state, tolerance.rtol, n)
        ladder = tuple(s for s in ladder if s <= _DELEGATED_STAGES or not is_delegated) or (
            _DELEGATED_STAGES,
        )
        self.method = method(ladder, state)
        self.width = self.method.tables.shape[-1]
        self._advance = compiled(advance, state)
        self.equation = self._equation(mode, tolerance.dither)
        self.control = self._control(mode, tolerance, ladder)
        self.clock, self.dials, self.counts, self.bounds = self.control

        zeros, width = state.zeros, self.width
        Z, F, R, S, last = zeros(5, n, width)
        watched = zeros(2, len(mode.event_specs), width)
        self.stages = at.Stages(Z, zeros(1 + n, width), F, R, S, last, zeros(width, width), watched)
        self.delegate, entry = None, self.equation.field
        if is_delegated:
            from flowlab.solver.radau.lapack import Delegate

            self.delegate = Delegate(mode.field, state, self.method, self.control, self.stages)
            self.kernels += (self.delegate.kernel,)
            entry, n = self.delegate.kernel.entry, 1
        padded = round_up(n, LANES)
        seeds, pivots = zeros(1 + 2 * n, padded), np.zeros((width, n), int)
        seeds[1 + n :].reshape(-1)[:: padded + 1] += 1
        self.linear = at.Linear(seeds, zeros(n, padded), zeros(ladder[-1], n, n), pivots, is_delegated, entry)
        # Whether Python runs for each call of the field.
        self.is_interpreted = not state.is_compiled or any(kernel.is_interpreted for kernel in self.kernels)
        self.log: Any = None
        self._fresh = self.dials.copy(), self.counts.copy()

    def reset(self) -> None:
        """Forget all steps taken."""
        self.dials[:], self.counts[:] = self._fresh
        self.bounds[at.PEAK] = self.stages.Z[:] = self.linear.J[:] = 0

    def _equation(self, mode: Mode, dither: bool) -> at.Equation:
        state, inner = self.state, self.inner
        field = mode.field.kernel(state, inner, dither=dither)
        tangent = field if mode.field.jacobian else mode.field.kernel(state, inner, tangent=True)
        watch = field
        if mode.event_function is not None:
            watch = mode.event_function.kernel(
                state, max(inner, Arithmetic.holding(mode.event_guard_bits + 36))
            )
        self.kernels: tuple[Kernel, ...] = field, tangent, watch
        kinds = np.array([_KINDS[w.role] for w in mode.event_specs], dtype=int)
        return at.Equation(
            field.entry,
            field.parameters,
            tangent.entry,
            tangent.parameters,
            watch.entry,
            watch.parameters,
            kinds,
        )

    def _control(self, mode: Mode, tolerance: Tolerance, ladder: tuple[int, ...]) -> at.Control:
        rtol, sizes = tolerance.rtol, mode.sizes
        bounds = np.zeros((at.SCALE + 1, len(sizes.floor)))
        bounds[at.ATOL] = sizes.floor
        bounds[at.ATOL] *= rtol
        if tolerance.atol is not None:
            bounds[at.ATOL, : len(bounds[0]) - mode.reparametrised] = tolerance.atol
        bounds[at.LEADS], bounds[at.FOLLOWS], bounds[at.MEMORY] = sizes.leads, sizes.follows, sizes.memory

        dials = np.zeros(at.DIALS)
        dials[at.RTOL], dials[at.DENSE] = rtol, tolerance.dense
        # Between steps the error is near the tolerance. At their ends it is mostly what Newton leaves.
        goal = 0.01 if tolerance.dense else min(0.03, math.sqrt(rtol))
        dials[at.NEWTON_TOL] = max(goal, 2.0 ** (4 - min(self.state.bits, 1000)) / rtol)
        dials[at.MAX_STEP], dials[at.FIRST_STEP] = math.inf, mode.first_step
        dials[at.RESOLUTION] = 2.0**-30

        counts = np.zeros(at.COUNTS, int)
        counts[at.RUNG] = max(sum(s <= -0.6 * math.log10(rtol) for s in ladder) - 1, 0)
        counts[at.CAUTIONS] = CAUTIONS * tolerance.checked
        return at.Control(self.state.zeros(5), dials, counts, bounds)

    def allowed_errors(self, y: np.ndarray) -> np.ndarray:
        weigh(y, np.zeros((len(y), 1)), 0, float(self.dials[at.RTOL]), self.bounds)
        return self.bounds[at.SCALE].copy()

    def jacobian(self) -> np.ndarray:
        """The last one that Newton's iteration used."""
        if self.delegate:
            return self.delegate.J
        return self.linear.J[:, : len(self.linear.J)].real.astype(float)

    def open_log(self, y: np.ndarray, room: int, t: Any, span: Any, limit: Any, direction: int) -> None:
        """Make room for steps from the state y at time t, with σ starting at zero again."""
        if self.kernels[0].is_interpreted:
            # A user's function may refuse a time that rounding has put just outside its span.
            inwards = direction * mpfr(2) ** (1 - self.state.bits)
            t, limit = (x + abs(x) * by * (mpfr(x, 50) != x) for x, by in ((t, inwards), (limit, -inwards)))
        self.clock[: at.LAST_STEP] = self.state.pack([t, span, limit, direction])
        self.counts[at.ROW], self.counts[at.ROOM] = 0, room
        zeros, log = self.state.zeros, self.log
        if log is None or len(log.coefficients) < room or not self.state.is_compiled:
            self.log = at.Log(zeros(room + 1), zeros(room + 1, len(y)), zeros(room, len(y), self.width))
        self.log.y[0] = y

    def advance(self) -> int:
        arguments = self.equation, self.method, self.control, self.stages, self.linear, self.log
        if self.state.is_compiled:
            status = self._advance(*arguments)
        else:
            with precision(self.state.bits), np.errstate(all="ignore"):
                status = self._advance(*arguments)
        for kernel in self.kernels:
            if kernel.failures:
                raise kernel.failures[0]
        return status


def stepper_for(mode: Mode, tolerance: Tolerance, state: Arithmetic, inner: Arithmetic) -> Stepper:
    """A fresh stepper. Setting one up can take longer than a run, so a regime keeps its last few."""
    key = tolerance, state.bits, inner.bits, threading.get_ident()
    if stepper := mode.steppers.get(key):
        stepper.reset()
        return stepper
    stepper = Stepper(mode, tolerance, state, inner)
    if not (stepper.is_interpreted or stepper.delegate):
        if len(mode.steppers) > 8:
            mode.steppers.clear()
        mode.steppers[key] = stepper
    return stepper
