"""The lanes as Python sees them: for one regime, many runs in the rows of arrays."""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np

from flowlab.arithmetic.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.codegen.functions import Traced
from flowlab.codegen.lane_kernels import lane_kernel
from flowlab.codegen.lanes import aligned, compiled_for_lanes
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.advance import advance
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.stepper import Stepper
from flowlab.solver.system import Mode, Role, Tolerance

# Rounding errors count as harmless below this share of the error allowed.
QUIET = 2.0**-4

# A run that takes more steps than this is held back by its tolerance, and gains by a high order.
_FIRST_STEPS = 32

# The lanes are compiled with code and constants from these files of the solver.
_BORROWED = [
    Path(__file__).parents[1] / "radau" / f"{name}.py"
    for name in ("advance", "collocation", "control", "layout", "linear")
]


def ladder_for(tolerance: Tolerance) -> tuple[int, int]:
    """The stages for a run's first steps, and for the rest. The lanes of one pass share their order."""
    return 5 if tolerance.rtol > 3e-7 else 7 if tolerance.rtol > 3e-10 else 9, 11


def guarded(function: Traced, t: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A function of the time and the state, with guard digits."""
    return function.kernel(FLOAT64, DOUBLE_DOUBLE).at_rows(t, y)


def unguarded(function: Traced, t: np.ndarray, y: np.ndarray, dither: bool = False) -> np.ndarray:
    return lane_kernel(function, dither).at_rows(t, y)


class LaneStepper:
    """Its regime is traced, and has no clock of its own. Several threads may use it at once."""

    def __init__(self, mode: Mode, tolerance: Tolerance) -> None:
        field, watch = mode.field, mode.event_function or mode.field
        assert isinstance(field, Traced) and isinstance(watch, Traced) and not mode.reparametrised
        self.field, self.jacobian, self.watch = field, field.jacobian_by("state"), watch
        self.mode, self.tolerance = mode, tolerance
        self.single = Stepper(mode, tolerance, FLOAT64, FLOAT64, ladder_for(tolerance))

    def advance(self, runs: lane.Runs, waiting: np.ndarray, t_end: float, most_steps: int) -> None:
        """Take the runs listed in `waiting` as far as the regime goes, and set their outcomes."""
        n, single, event_specs = self.field.outputs, self.single, self.mode.event_specs
        kernels = [
            lane_kernel(self.field, self.tolerance.dither),
            *map(lane_kernel, (self.jacobian, self.watch)),
        ]
        kernels.append(self.watch.kernel(FLOAT64, DOUBLE_DOUBLE) if runs.fired.size else kernels[-1])
        field, jacobian, watch, exact_watch = ((kernel.entry, kernel.parameters) for kernel in kernels)
        probe = lane.Probe(aligned(1), aligned(1 + n, 1), aligned(len(event_specs), 1))
        for s, table, steps in zip(*single.method, (min(_FIRST_STEPS, most_steps), most_steps), strict=True):
            rules = lane.Rules(
                field,
                jacobian,
                watch,
                exact_watch,
                kinds=single.equation.kinds,
                directions=np.array([-1 if w.role is Role.GUARD else w.direction for w in event_specs], int),
                stops=np.array([w.stops for w in event_specs], bool),
                table=table,
                dials=single.dials,
                bounds=single.bounds,
                order=np.arange(n),
                t_end=t_end,
                most_steps=steps,
                cautions=int(single.counts[at.CAUTIONS]),
            )
            runs.outcome[waiting] = lane.PAUSED
            rows = waiting[runs.steps[waiting] < steps]
            if len(rows):
                compiled_for_lanes(advance, *_BORROWED)(
                    rules, _bank(n, int(s), len(event_specs)), probe, runs, rows
                )
            waiting = waiting[runs.outcome[waiting] == lane.PAUSED]
        runs.outcome[waiting] = lane.GAVE_UP

    def allowed_errors(self, y: np.ndarray) -> np.ndarray:
        atol, leads, follows = self.single.bounds[[at.ATOL, at.LEADS, at.FOLLOWS]]
        lead = largest(abs(y) * leads)[:, None]
        return np.maximum(atol + self.tolerance.rtol * np.maximum(abs(y), follows * lead), 1e-305)

    def time_scale(self, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The time in which the fastest variable would change by its own size."""
        speeds = abs(unguarded(self.field, t, y)) * ((y != 0) | (self.single.bounds[at.FOLLOWS] > 0))
        return 1 / largest(speeds / self.allowed_errors(y)) / self.tolerance.rtol

    def is_at_rest(self, t: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Where the velocity is zero or mostly rounding error, which would then choose the run's way."""
        velocity = unguarded(self.field, t, y)
        doubt = abs(unguarded(self.field, t, dithered(y), dither=True) - velocity)
        return ~(largest(doubt) < 1e-3 * largest(abs(velocity)))

    def is_noisy(self, t: np.ndarray, y: np.ndarray, h: np.ndarray) -> np.ndarray:
        """Where the field's rounding errors would show after a step of length h. Stiff modes forget them."""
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
    """Moved by a rounding error. The way depends on |y| alone, so that a symmetric start stays symmetric."""
    return y * np.where(abs(y).view(np.uint64) % 7 < 3, 1 + 2.0**-52, 1 - 2.0**-52)


def largest(rows: np.ndarray) -> np.ndarray:
    """The maximum of each row. NumPy's own is slow on rows this short."""
    return functools.reduce(np.maximum, rows.T)


def _bank(n: int, s: int, event_specs: int) -> lane.Bank:
    # A kernel's inputs and outputs have rows of one length.
    shapes = {"registers": [lane.REGISTERS], "X": [1 + n, s + 1], "F": [n, s + 1], "hull": [1, s + 1]}
    shapes |= {"y": [n], "weights": [n], "before": [n], "anchor": [1 + n, 1], "J": [n * n, 1]}
    shapes |= {"Z": [n, s], "R": [n, s], "S": [n, s], "last": [n, s], "extrapolation": [s, s]}
    shapes |= {
        "factors": [s, n, n],
        "levels": [event_specs],
        "armed": [event_specs],
        "watched": [event_specs, s + 1],
    }
    bank = lane.Bank(**{name: aligned(*shape) for name, shape in shapes.items()})
    bank.armed[:] = 1
    return bank
