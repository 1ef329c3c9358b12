"""Many runs at one tolerance. Those in the same mode go through the lanes together."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.flows.events import LossBelow
from flowlab.flows.systems.flow import start_floors
from flowlab.numbers.exact import rational
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.types import BoolArray, FloatArray, IntArray
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.rows import guarded, largest, settled
from flowlab.solver.system import Mode
from flowlab.sweeps.eligibility import Starts
from flowlab.sweeps.mode_graph import MOST_STEPS, NO_MODE, ModeGraph, groups
from flowlab.sweeps.outcomes import EVENT, PENDING, REACHED, REASONS
from flowlab_charts.chart import AtlasChart

# A run that needs more changes of mode than this is in some trouble, and runs serially.
_MOST_TRANSITIONS = 24


class Ensemble:
    """Runs from the states y in these modes, which are integrated when the ensemble is made.

    Afterwards, a run whose entry in `reasons` is not PENDING stands at its end. The others must run serially.
    """

    def __init__(self, graph: ModeGraph, starts: Starts, mode_indices: IntArray, y: FloatArray) -> None:
        self.starts = starts
        self.graph, self.problem, self.mode_indices = graph, graph.problem, mode_indices.copy()
        self.runs = lane.Runs.starting_at(y, len(self.problem.events))
        if graph.takes_floors_from_start and graph.tolerance.atol is None:
            self.runs.floor_factors[:, : self.problem.size] = start_floors(y[:, : self.problem.size])
        self.reasons = np.full(len(y), PENDING, np.uint8)

        max_steps = min(self.problem.accuracy.max_steps or MOST_STEPS, MOST_STEPS)
        waiting = np.where(self._begin(), mode_indices, NO_MODE)
        for _ in range(_MOST_TRANSITIONS):
            for mode_index, rows in list(groups(waiting)):
                graph.drivers[mode_index].integrate(self.runs, rows, float(self.problem.t_end), max_steps)
                waiting[rows] = self._transition(mode_index, rows)
        if self._loss_events:
            # Rounding errors may have hidden that the loss fell below a level.
            is_below = self.evaluate(graph.loss, 1, guarded) < self.runs.levels * (1 - 2.0**-50)
            is_missed = np.isnan(self.runs.fired) & is_below
            self.reasons[is_missed[:, self._loss_events].any(axis=1)] = PENDING

    def evaluate(
        self,
        function: Callable[[Mode], Traced],
        outputs: int,
        evaluator: Callable[[Traced, FloatArray, FloatArray], FloatArray] = settled,
        *,
        among: BoolArray | bool = True,
        y: FloatArray | None = None,
    ) -> FloatArray:
        """Evaluate `function(mode)` where each run stands, or at the states y. NaN for a run not `among`."""
        y, values = self.runs.y if y is None else y, np.full((len(self.reasons), outputs), np.nan)
        for mode_index, rows in groups(np.where(among, self.mode_indices, NO_MODE)):
            mode = self.graph.drivers[mode_index].mode
            values[rows] = evaluator(function(mode), self.runs.t[rows], y[rows])
        return values

    def in_chart(self, chart: AtlasChart, among: BoolArray, y: FloatArray | None = None) -> FloatArray:
        """The runs' coordinates, with NaN where the chart does not reach."""

        def coordinates(mode: Mode) -> Traced:
            return self.graph.coordinates(mode.frame.chart, mode.origin, chart)

        # An end is a rounding error away from the infinite weights that it stands for.
        among = among & (chart.extends_weights | ~self.is_at_end)
        rows = self.evaluate(coordinates, len(chart.coordinates), among=among, y=y)
        rows[~np.isfinite(largest(abs(rows)))] = np.nan
        return rows

    @property
    def is_at_end(self) -> BoolArray:
        """Whether each run has met an end of the system, and not just its end time or an event."""
        return self.reasons > EVENT

    @property
    def _loss_events(self) -> list[int]:
        return [index for index, event in enumerate(self.problem.events) if isinstance(event, LossBelow)]

    def _begin(self) -> BoolArray:
        """Set the loss events' levels, fire those that start below theirs, and tell which runs go on."""
        runs, goes_on = self.runs, self.mode_indices != NO_MODE
        if self._loss_events:
            loss = self.evaluate(self.graph.loss, 1, guarded)[:, 0]
        for index, event in enumerate(self.problem.events):
            if isinstance(event, LossBelow):
                level = self._levels(event, loss)
                runs.levels[:, index] = level
                goes_on &= abs(loss - level) > 2.0**-40 * abs(level) + 1e-24
                is_below = goes_on & (loss < level)
                runs.fired[is_below, index] = 0
                if event.stop:
                    runs.outcome[is_below], self.reasons[is_below], goes_on[is_below] = index, EVENT, False
        return goes_on

    def _levels(self, event: LossBelow, first_loss: FloatArray) -> FloatArray:
        """The loss at which the event fires in each run, or NaN if that needs a plateau and there is none."""
        if event.of == "start":
            return first_loss * float(event.value)
        levels = np.full(len(first_loss), np.nan if event.of else float(event.value))
        if event.of == "plateau":
            for plateau, rows in self.starts.plateau_losses():
                with precision(MASTER_BITS):
                    levels[rows] = float(plateau * rational(event.value))
        return levels

    def _transition(self, mode_index: int, rows: IntArray) -> IntArray:
        """Give ended runs their reasons. Move the others to their next modes, and return those modes."""
        runs, graph, following = self.runs, self.graph, np.full(len(rows), NO_MODE)
        mode, outcome = graph.drivers[mode_index].mode, runs.outcome[rows]
        self.reasons[rows[outcome == lane.REACHED]] = REACHED
        for index, places in groups(np.maximum(outcome, NO_MODE)):
            if isinstance(name := mode.event_specs[index].name, int):
                self.reasons[rows[places]] = EVENT
            elif name in graph.system.located_ends:
                self.reasons[rows[places]] = REASONS.index(name)
            else:
                following[places] = graph.following(mode_index, index, runs.y[rows[places]])
        for index, places in groups(following):
            entered, moved = graph.drivers[index].mode, rows[places]
            if entered.frame.chart != mode.frame.chart:
                transition_map = graph.transition_map(mode.frame.chart, mode.origin, entered)
                # Errors keep their size in units of the tolerance.
                runs.drift[moved] /= graph.drivers[mode_index].stepper.allowed_errors(runs.y[moved])
                runs.y[moved] = settled(transition_map, runs.t[moved], runs.y[moved])
                runs.drift[moved] *= graph.drivers[index].stepper.allowed_errors(runs.y[moved])
            self.mode_indices[moved] = index
        return following
