"""Many runs at one tolerance. Those in the same mode go through the lanes together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowlab.arithmetic.exact import rational
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision
from flowlab.flows.events import LossBelow
from flowlab.solver.batch.layout import GAVE_UP, REACHED, Runs
from flowlab.solver.batch.stepper import guarded, unguarded
from flowlab.solver.system import Mode, Role
from flowlab.sweeps.mode_graph import ModeGraph

# A run that needs more steps or more changes of mode than this is in some trouble, and runs serially.
_MOST_STEPS, _MOST_TRANSITIONS = 5000, 24


class Ensemble:
    """The runs from the states y. Afterwards, those with `is_done` stand at their ends."""

    def __init__(self, graph: ModeGraph, y: np.ndarray) -> None:
        self.graph, self.problem, count = graph, graph.problem, len(y)
        self.t_end, events = float(self.problem.t_end), len(self.problem.events)
        t, step = np.zeros((2, count))
        steps, outcome, self.mode_indices = np.zeros((3, count), int)
        levels, fired = np.zeros((count, events)), np.full((count, events), np.nan)
        self.runs = Runs(t, y.copy(), step, steps, outcome, levels, fired)
        self.is_done = np.zeros(count, bool)

        waiting = {0: self._begin()}
        for _ in range(_MOST_TRANSITIONS):
            arriving: dict[int, list[np.ndarray]] = {}
            for mode_index, rows in waiting.items():
                self._integrate_mode(mode_index, rows)
                for following, moved in self._transition(mode_index, rows):
                    arriving.setdefault(following, []).append(moved)
            waiting = {mode_index: np.concatenate(parts) for mode_index, parts in arriving.items()}
        if self._loss_events:
            # Rounding errors may have hidden that the loss fell below a level.
            loss = self.evaluate(lambda mode, t, y: guarded(graph.loss(mode), t, y))
            is_missed = np.isnan(fired) & (loss < levels * (1 - 2.0**-50))
            self.is_done &= ~(is_missed[:, self._loss_events].any(axis=1))

    def evaluate(self, function: Callable[[Mode, np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """A function of the mode, the times and the states, for every run."""
        mode_indices = np.flatnonzero(np.bincount(self.mode_indices, minlength=1)).tolist() or [0]
        groups = [np.flatnonzero(self.mode_indices == mode_index) for mode_index in mode_indices]
        parts = [
            function(self.graph.steppers[mode_index].mode, self.runs.t[rows], self.runs.y[rows])
            for mode_index, rows in zip(mode_indices, groups, strict=True)
        ]
        values = np.empty((len(self.mode_indices), *parts[0].shape[1:]))
        values[np.concatenate(groups)] = np.concatenate(parts)
        return values

    @property
    def _loss_events(self) -> list[int]:
        return [index for index, event in enumerate(self.problem.events) if isinstance(event, LossBelow)]

    def _begin(self) -> np.ndarray:
        """Set the loss events' levels, fire those that start below theirs, and list the runs that go on."""
        runs, goes_on = self.runs, np.ones(len(self.mode_indices), bool)
        if self._loss_events:
            loss = guarded(self.graph.loss(self.graph.steppers[0].mode), runs.t, runs.y)[:, 0]
        for index, event in enumerate(self.problem.events):
            if isinstance(event, LossBelow):
                with precision(MASTER_BITS):
                    unit = self.problem.definition.plateau_loss() if event.of == "plateau" else 1
                    level = float(unit * rational(event.value)) * (loss if event.of == "start" else 1)
                runs.levels[:, index] = level
                goes_on &= abs(loss - level) > 2.0**-40 * abs(level) + 1e-24
                is_below = goes_on & (loss < level)
                runs.fired[is_below, index] = 0
                if event.stop:
                    runs.outcome[is_below], self.is_done[is_below], goes_on[is_below] = index, True, False
        return np.flatnonzero(goes_on)

    def _integrate_mode(self, mode_index: int, rows: np.ndarray) -> None:
        """Take runs through a mode, and set their outcomes."""
        runs, stepper = self.runs, self.graph.steppers[mode_index]
        mode, t, y = stepper.mode, runs.t[rows], runs.y[rows]
        may_cancel = not mode.is_well_conditioned

        # Where the mode does not suit, it is left without a step.
        outcome, values = np.full(len(rows), REACHED), unguarded(stepper.event_function, t, y)
        for index, spec in enumerate(mode.event_specs):
            if spec.role is not Role.EVENT:
                outcome[values[:, index] < 0] = index
        scale = np.minimum(stepper.time_scale(t, y), self.t_end)
        if (t == 0).any():
            outcome[(outcome == REACHED) & (t == 0) & stepper.is_at_rest(t, y)] = GAVE_UP
        if may_cancel:
            outcome[(outcome == REACHED) & stepper.is_noisy(t, y, scale / 10)] = GAVE_UP
        runs.outcome[rows] = outcome
        runs.step[rows] = np.where(t > 0, runs.step[rows], np.minimum(scale / 100, self.t_end / 16))

        rows = rows[outcome == REACHED]
        stepper.advance(
            runs, rows, self.t_end, min(self.problem.accuracy.max_steps or _MOST_STEPS, _MOST_STEPS)
        )
        if may_cancel:
            runs.outcome[rows[stepper.is_noisy(runs.t[rows], runs.y[rows], runs.step[rows])]] = GAVE_UP

    def _transition(self, mode_index: int, rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Mark the runs that have ended, and move the others to their next modes."""
        runs, graph, moves = self.runs, self.graph, []
        mode, outcome, events = graph.steppers[mode_index].mode, runs.outcome[rows], runs.fired.shape[1]
        self.is_done[rows] = (outcome != GAVE_UP) & (outcome < events)
        for index in range(events, len(mode.event_specs)):
            moved = rows[outcome == index]
            if len(moved) and (following := graph.following(mode_index, index)) is not None:
                entered = graph.steppers[following].mode
                if entered.frame.chart != mode.frame.chart:
                    transition_map = graph.transition_map(mode.frame.chart, mode.origin, entered)
                    runs.y[moved] = guarded(transition_map, runs.t[moved], runs.y[moved])
                self.mode_indices[moved] = following
                moves.append((following, moved))
        return moves
