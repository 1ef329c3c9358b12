"""Many runs through one mode, a segment of steps at a time, each in the cheapest arithmetic that serves.

The choice depends on that run alone, and so do the steps at which its segments end.
"""

from __future__ import annotations

import functools

import numpy as np

from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.solver.batch.layout import GAVE_UP, PAUSED, Runs
from flowlab.solver.batch.rows import at_rows
from flowlab.solver.batch.scaling import ScaledStepper
from flowlab.solver.batch.stepper import FIRST_STEPS, LaneStepper
from flowlab.solver.system import Mode, Role, Tolerance

# The precision must serve until the end of the segment, so it is chosen for steps this many times as long.
_HEADROOM = 4


class LaneDriver:
    """Integrates many runs in one mode, and gives up on those that need the solver for a single run."""

    def __init__(self, mode: Mode, tolerance: Tolerance, *, scales: bool = False) -> None:
        """With `scales`, the variables that are measured as one vector get an integrating factor."""
        self.mode, self.stepper, self._scales = mode, LaneStepper(mode, tolerance), scales

    @functools.cached_property
    def _scaled(self) -> ScaledStepper:
        return ScaledStepper(self.stepper)

    def leaving(self, t: FloatArray, y: FloatArray) -> IntArray:
        """For each run, the index of a guard or a hint that is negative, or PAUSED if the mode suits it."""
        outcome = np.full(len(t), PAUSED)
        if indices := [k for k, spec in enumerate(self.mode.event_specs) if spec.role is not Role.EVENT]:
            values = at_rows(self.stepper.event_function, t, y)
            for index in indices:
                outcome[values[:, index] < 0] = index
        return outcome

    def integrate(self, runs: Runs, rows: IntArray, t_end: float, max_steps: int) -> None:
        """Take these runs as far as the mode goes, and set their outcomes."""
        runs.outcome[rows] = self.leaving(runs.t[rows], runs.y[rows])
        for steps in self._segment_ends(max_steps):
            rows = rows[runs.outcome[rows] == PAUSED]
            if len(due := rows[runs.steps[rows] < steps]):
                self._add_segment(runs, due, t_end, steps)
        runs.outcome[rows[runs.outcome[rows] == PAUSED]] = GAVE_UP

    def _segment_ends(self, max_steps: int) -> list[int]:
        """The step counts at which segments end, which are frequent if the precision may have to change."""
        shares = (1, 8) if self.mode.is_well_conditioned else (0.5, 1, 2, 4, 8, 16, 32, 64)
        return [*(steps for share in shares if (steps := int(FIRST_STEPS * share)) < max_steps), max_steps]

    def _add_segment(self, runs: Runs, rows: IntArray, t_end: float, steps: int) -> None:
        """Advance the runs up to `steps` steps in all, each in the cheapest way that serves it."""
        if self._scales:
            rows = self._try(runs, rows, t_end, steps, FLOAT64, is_scaled=True)
        rows = self._try(runs, rows, t_end, steps, FLOAT64)
        if not self.mode.is_well_conditioned:
            rows = self._try(runs, rows, t_end, steps, DOUBLE_DOUBLE)
        runs.outcome[rows] = GAVE_UP

    def _try(
        self,
        runs: Runs,
        rows: IntArray,
        t_end: float,
        steps: int,
        working: Arithmetic,
        *,
        is_scaled: bool = False,
    ) -> IntArray:
        """Add a segment to each run for which `working` suffices. Returns the other rows, left unchanged."""
        stepper, trial, may_cancel = self.stepper, runs.selected(rows), not self.mode.is_well_conditioned
        is_served, new = np.ones(len(rows), bool), np.flatnonzero(trial.t == 0)
        if len(new):
            t, y = trial.t[new], trial.y[new]
            trial.step[new] = np.minimum(stepper.time_scale(t, y, working), t_end) / 100
            is_served[new] = ~stepper.is_at_rest(t, y, working)
        if may_cancel:
            h = trial.step * np.where(trial.t == 0, 10, _HEADROOM)
            is_served &= ~stepper.is_noisy(trial.t, trial.y, np.minimum(h, t_end - trial.t), working)
        if is_scaled and len(rows):
            is_served &= self._scaled.suits(trial.y)
        if not len(tried := np.flatnonzero(is_served)):
            return rows

        if is_scaled:
            self._scaled.advance(trial, tried, t_end, steps)
        else:
            stepper.advance(trial, tried, t_end, steps, working)
        is_served &= trial.outcome != GAVE_UP
        if may_cancel:
            # The field may be singular at an end, so it is judged where the last step began.
            done = np.flatnonzero(is_served)
            is_served[done] = ~stepper.is_noisy(trial.t[done], trial.y_old[done], trial.step[done], working)
        runs.put(rows[is_served], trial.selected(is_served))
        return rows[~is_served]
