"""`LaneStepper`, which takes many runs through one mode, with one run in each row of its arrays."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from typing import cast

import numpy as np

from flowlab.codegen import foreign
from flowlab.codegen.compiled import compiled
from flowlab.codegen.functions import Traced
from flowlab.codegen.jit import Handle, as_numpy
from flowlab.codegen.lanes import aligned
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.types import BoolArray, FloatArray, IntArray
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.advance import advance
from flowlab.solver.batch.rows import WIDENING, at_rows, dithered, interpreted, kernel_of, largest
from flowlab.solver.batch.underflow import flushed_to_zero
from flowlab.solver.radau.layout import A_INV, T_INV, Control, Stages
from flowlab.solver.radau.linear import UnpivotedLU
from flowlab.solver.radau.stepper import Stepper, search_of
from flowlab.solver.system import Mode, Role, Tolerance

# A run that takes more steps than this is held back by its tolerance, and gains by a high order.
FIRST_STEPS = 32


def _stage_counts(tolerance: Tolerance) -> tuple[int, int]:
    """The stages for a run's first steps, and for the rest. The lanes of one pass share their order."""
    return 5 if tolerance.rtol > 3e-7 else 7 if tolerance.rtol > 3e-10 else 9, 11


class LaneStepper:
    """Takes Radau steps for many runs in one mode, which must be traced and not reparametrised.

    The state is in float64. The field is computed in `working`, which may be wider. Several threads may use
    one stepper at once.
    """

    def __init__(self, mode: Mode, tolerance: Tolerance) -> None:
        field, events = mode.field, mode.event_function or mode.field
        assert isinstance(field, Traced) and isinstance(events, Traced) and not mode.reparametrised
        self.mode, self.tolerance, self.field, self.event_function = mode, tolerance, field, events
        # The tableaux, tolerances and settings are those of a single run, whose kernels are never called.
        unused = dataclasses.replace(mode, field=interpreted(field), event_function=interpreted(events))
        self.single = Stepper(unused, tolerance, FLOAT64, FLOAT64, _stage_counts(tolerance))

    @functools.cached_property
    def jacobian(self) -> Traced:
        """The field's Jacobian by the state, as a function with its entries as outputs."""
        return self.field.jacobian_by("state")

    def advance(self, runs: lane.Runs, rows: IntArray, t_end: float, steps: int, working: Arithmetic) -> None:
        """Take these runs on, until they leave the mode or have taken `steps` in all. Set their outcomes."""
        n, single, specs = self.field.outputs, self.single, self.mode.event_specs
        field = kernel_of(self.field, working, self.tolerance.dither)
        jacobian, events = kernel_of(self.jacobian, working), kernel_of(self.event_function)
        has_events = any(spec.role is Role.EVENT for spec in specs)
        exact = kernel_of(self.event_function, DOUBLE_DOUBLE) if has_events else events
        s, tableau = (part[int(steps > FIRST_STEPS)] for part in single.method)
        search = search_of(self.mode, single.equation.search.series, avoids_cases=True)
        problem = lane.Problem(
            single.equation._replace(field=field.handle, events=events.handle, search=search),
            cast(Control, as_numpy(single.control)),
            tableau,
            tableau[A_INV].sum(axis=0) @ tableau[T_INV],
            single.atol,
            exact.handle,
            np.array([-1 if spec.role is Role.GUARD else spec.direction for spec in specs], int),
            np.array([spec.stops for spec in specs], bool),
            t_end,
            steps,
        )
        work, lu = _allocate(n, int(s), len(specs), jacobian.handle)
        samples = lane.Samples(aligned(1), aligned(1 + n), aligned(len(specs)))
        loop = compiled(advance, FLOAT64)
        with flushed_to_zero() if working == FLOAT64 else contextlib.nullcontext():
            loop(problem, work, lu, samples, runs, rows)

    @property
    def atol(self) -> FloatArray:
        return self.single.atol

    def allowed_errors(self, y: FloatArray) -> FloatArray:
        """The error that the tolerance allows in each variable, at each row of y."""
        leads, follows = (self.single.equation.tolerances[x] for x in ("leads", "follows"))
        lead = largest(abs(y) * leads)[:, None]
        return np.maximum(self.atol + self.tolerance.rtol * np.maximum(abs(y), follows * lead), 1e-305)

    def time_scale(self, t: FloatArray, y: FloatArray, working: Arithmetic) -> FloatArray:
        """The time in which the fastest variable would change by its own size."""
        has_size = (y != 0) | (np.asarray(self.mode.sizes.follows) > 0)
        speeds = abs(at_rows(self.field, t, y, working)) * has_size
        return 1 / largest(speeds / self.allowed_errors(y)) / self.tolerance.rtol

    def is_at_rest(self, t: FloatArray, y: FloatArray, working: Arithmetic) -> BoolArray:
        """Which rows have a velocity that is zero or mostly rounding error, which would steer the run."""
        velocity = at_rows(self.field, t, y, working)
        noise = abs(at_rows(self.field, t, dithered(y), working, dither=True) - velocity)
        return ~(largest(noise) < 1e-3 * largest(abs(velocity)))

    def is_noisy(self, t: FloatArray, y: FloatArray, h: FloatArray, working: Arithmetic) -> BoolArray:
        """The rows at which the field's rounding errors would keep Newton's iteration from converging.

        `h` has the step size of each row.
        """
        n, scale = y.shape[1], self.allowed_errors(y) * self.single.control.newton_tol
        wider = WIDENING[WIDENING.index(working) + 1]
        velocity = at_rows(self.field, t, y, wider) / scale
        noise = at_rows(self.field, t, y, working) / scale - velocity
        is_noisy = ~(largest(abs(noise)) * h < 1)
        # Stiff components damp the errors. But where these are large, the Jacobian cannot be trusted to tell.
        is_small = largest(abs(noise)) < 1e-3 * np.maximum(
            largest(abs(velocity)), 1 / self.tolerance.rtol / h
        )
        if len(rows := np.flatnonzero(is_noisy & is_small)):
            J = at_rows(self.jacobian, t[rows], y[rows], working).reshape(-1, n, n)
            matrices = np.eye(n) * (4 / h[rows, None, None]) - J * scale[rows, None] / scale[rows, :, None]
            is_regular = np.isfinite(np.linalg.slogdet(matrices)[1])
            rows = rows[is_regular]
            effects = np.linalg.solve(matrices[is_regular], noise[rows, :, None])[..., 0]
            is_noisy[rows] = ~(largest(abs(effects)) < 1 / 4)
        return is_noisy


def _allocate(n: int, s: int, events: int, jacobian: Handle) -> tuple[lane.Workspace, UnpivotedLU]:
    """The memory of the lanes, for n variables, s stages and this many event functions."""
    (Z, polynomial), (y, y_old, drift, *vectors) = aligned(2, n, s), aligned(8, n)
    # A kernel's inputs and outputs have rows of one length.
    X, F, S, R, values, hull = (aligned(rows, s + 1) for rows in (1 + n, n, n, n, events, 1))
    stages = Stages(Z, X, F, S, R, polynomial, aligned(s, s), values, hull, *vectors)
    work = lane.Workspace(aligned(lane.STATE_ROWS), y, y_old, drift, stages, aligned(events), aligned(events))
    work.state[lane.PHASE], work.armed[:] = lane.IDLE, 1
    identity = np.tile(np.arange(n), (s, 1))
    scratch = aligned(3, n, n), np.zeros((n, n), complex), foreign.call_rows({0: []})[0]
    return work, UnpivotedLU(jacobian, aligned(1 + n, 1), aligned(n, n), aligned(s, n, n), identity, *scratch)
