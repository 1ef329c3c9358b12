"""`LaneStepper`, which takes many runs through one mode, with one run in each row of its arrays."""

from __future__ import annotations

import functools
from typing import cast

import numpy as np

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.codegen.compiler import lane_kernel
from flowlab.codegen.functions import Traced
from flowlab.codegen.jit import Handle, as_numpy, compiled
from flowlab.codegen.lanes import aligned
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.advance import advance
from flowlab.solver.radau.layout import Control, Stages
from flowlab.solver.radau.linear import UnpivotedLU
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.system import Mode, Role, Tolerance

# Rounding errors count as harmless below this share of the error allowed.
QUIET = 2.0**-4

# A run that takes more steps than this is held back by its tolerance, and gains by a high order.
_FIRST_STEPS = 32


def _stage_counts(tolerance: Tolerance) -> tuple[int, int]:
    """The stages for a run's first steps, and for the rest. The lanes of one pass share their order."""
    return 5 if tolerance.rtol > 3e-7 else 7 if tolerance.rtol > 3e-10 else 9, 11


def guarded(function: Traced, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A function of the time and the state, with guard digits."""
    return function.kernel(FLOAT64, DOUBLE_DOUBLE).at_rows(t, y)


def unguarded(function: Traced, t: np.ndarray, y: np.ndarray, dither: bool = False) -> np.ndarray:
    return lane_kernel(function, dither).at_rows(t, y)


class LaneStepper:
    """Its mode is traced, and not time-reparametrised. Several threads may use it at once."""

    def __init__(self, mode: Mode, tolerance: Tolerance) -> None:
        field, events = mode.field, mode.event_function or mode.field
        assert isinstance(field, Traced) and isinstance(events, Traced) and not mode.reparametrised
        self.field, self.jacobian, self.event_function = field, field.jacobian_by("state"), events
        self.mode, self.tolerance = mode, tolerance
        # The tableaus, tolerances and settings are those of a single run.
        self.single = Stepper(mode, tolerance, FLOAT64, FLOAT64, _stage_counts(tolerance))

    def advance(self, runs: lane.Runs, waiting: np.ndarray, t_end: float, max_steps: int) -> None:
        """Take the runs listed in `waiting` as far as the mode goes, and set their outcomes."""
        n, single, specs = self.field.outputs, self.single, self.mode.event_specs
        field = lane_kernel(self.field, self.tolerance.dither)
        jacobian, events = lane_kernel(self.jacobian), lane_kernel(self.event_function)
        exact = self.event_function.kernel(FLOAT64, DOUBLE_DOUBLE) if runs.fired.size else events
        equation = single.equation._replace(field=field.handle, events=events.handle)
        directions = np.array([-1 if spec.role is Role.GUARD else spec.direction for spec in specs], int)
        stops, control = (
            np.array([spec.stops for spec in specs], bool),
            cast(Control, as_numpy(single.control)),
        )
        samples = lane.Samples(aligned(1), aligned(1 + n), aligned(len(specs)))
        for s, table, steps in zip(*single.method, (min(_FIRST_STEPS, max_steps), max_steps), strict=True):
            problem = lane.Problem(equation, control, table, exact.handle, directions, stops, t_end, steps)
            runs.outcome[waiting] = lane.PAUSED
            if len(rows := waiting[runs.steps[waiting] < steps]):
                work, lu = _allocate(n, int(s), len(specs), jacobian.handle)
                compiled(advance, FLOAT64)(problem, work, lu, samples, runs, rows)
            waiting = waiting[runs.outcome[waiting] == lane.PAUSED]
        runs.outcome[waiting] = lane.GAVE_UP

    def allowed_errors(self, y: np.ndarray) -> np.ndarray:
        atol, leads, follows = (self.single.equation.tolerances[x] for x in ("atol", "leads", "follows"))
        lead = largest(abs(y) * leads)[:, None]
        return np.maximum(atol + self.tolerance.rtol * np.maximum(abs(y), follows * lead), 1e-305)

    def time_scale(self, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The time in which the fastest variable would change by its own size."""
        speeds = abs(unguarded(self.field, t, y)) * ((y != 0) | (np.asarray(self.mode.sizes.follows) > 0))
        return 1 / largest(speeds / self.allowed_errors(y)) / self.tolerance.rtol

    def is_at_rest(self, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Where the velocity is zero or mostly rounding error, which would then steer the run."""
        velocity = unguarded(self.field, t, y)
        noise = abs(unguarded(self.field, t, dithered(y), dither=True) - velocity)
        return ~(largest(noise) < 1e-3 * largest(abs(velocity)))

    def is_noisy(self, t: np.ndarray, y: np.ndarray, h: np.ndarray) -> np.ndarray:
        """Where the field's rounding errors would show after a step h, despite any stiff damping."""
        n, scale = y.shape[1], self.allowed_errors(y)
        noise = (unguarded(self.field, t, y) - guarded(self.field, t, y)) / scale
        is_noisy = ~(largest(abs(noise)) * h < QUIET)
        rows = np.flatnonzero(is_noisy)
        J = unguarded(self.jacobian, t[rows], y[rows]).reshape(-1, n, n)
        matrices = np.eye(n) * (4 / h[rows, None, None]) - J * scale[rows, None] / scale[rows, :, None]
        is_regular = np.isfinite(np.linalg.slogdet(matrices)[1])
        rows = rows[is_regular]
        effects = np.linalg.solve(matrices[is_regular], noise[rows, :, None])[..., 0]
        is_noisy[rows] = ~(largest(abs(effects)) < QUIET)
        return is_noisy


def dithered(y: np.ndarray) -> np.ndarray:
    """Moved by a rounding error. The sign depends on |y| alone, so that a symmetric start stays symmetric."""
    return y * np.where(abs(y).view(np.uint64) % 7 < 3, 1 + 2.0**-52, 1 - 2.0**-52)


def largest(rows: np.ndarray) -> np.ndarray:
    """The maximum of each row. NumPy's own is slow on rows this short."""
    return functools.reduce(np.maximum, rows.T)


def _allocate(n: int, s: int, events: int, jacobian: Handle) -> tuple[lane.Workspace, UnpivotedLU]:
    (Z, S, R, polynomial), (y, y_old, scale) = aligned(4, n, s), aligned(3, n)
    # A kernel's inputs and outputs have rows of one length.
    X, F, values, hull = (aligned(rows, s + 1) for rows in (1 + n, n, events, 1))
    stages = Stages(Z, X, F, S, R, polynomial, aligned(s, s), values, hull, scale)
    work = lane.Workspace(aligned(lane.STATE_ROWS), y, y_old, stages, aligned(events), aligned(events))
    work.state[lane.PHASE], work.armed[:] = lane.IDLE, 1
    identity = np.tile(np.arange(n), (s, 1))
    return work, UnpivotedLU(jacobian, aligned(1 + n, 1), aligned(n, n), aligned(s, n, n), identity)
