"""Everything that determines a training run, and the table that it fills."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab.models.model import Model
from flowlab.training.schedules import AdaptiveGain, Schedule
from flowlab_charts.chart import AtlasChart

RULES = ("sgd", "natural", "adaptive")
# The first five are in the order of the loop's statuses.
REASONS = ("reached", "diverged", "singular", "indefinite", "left_domain", "event", "interrupted")


@dataclass(frozen=True, eq=False)
class Configuration:
    """In one that was read from a file, `gain` and `rate` are as `settings` gives them."""

    model: Model
    rule: str
    # The weights that each chain starts from, and the chart that they were given in.
    starts: np.ndarray
    chart: AtlasChart
    gain: Schedule | AdaptiveGain
    steps: int
    seed: int
    noise: float
    damping: float
    rate: Schedule | None
    first_order: bool
    inverse: np.ndarray | None
    stop_below: float | None
    check_every: int
    batch: int = 1

    def settings(self) -> dict[str, Any]:
        """The options, in a form that JSON can carry."""
        names = (
            "gain",
            "steps",
            "seed",
            "noise",
            "damping",
            "rate",
            "first_order",
            "stop_below",
            "check_every",
            *["batch"] * (self.batch > 1),
        )
        return {name: _plain(getattr(self, name)) for name in names}


def _plain(value: Any) -> Any:
    if isinstance(value, AdaptiveGain):
        return dict(vars(value))
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value


@dataclass(frozen=True, eq=False)
class Record:
    """A state is the weights, the time and the gain. Rows after a chain's end are NaN."""

    # (rows,), and (rows, chains, state).
    step: np.ndarray
    states: np.ndarray
    # One entry a chain. `numbers` say which stream of examples each has, and `reasons` index REASONS.
    numbers: np.ndarray
    reasons: np.ndarray
    last_step: np.ndarray
    last_state: np.ndarray
    last_inverse: np.ndarray | None

    @staticmethod
    def blank(configuration: Configuration, step: np.ndarray) -> Record:
        """As it is before the first step."""
        (chains, size), gain = configuration.starts.shape, getattr(configuration.gain, "start", np.nan)
        states = np.full((len(step), chains, size + 2), np.nan)
        states[0] = np.column_stack([configuration.starts, np.zeros(chains), np.full(chains, gain)])
        inverse = (
            None if configuration.inverse is None else np.repeat(configuration.inverse[None], chains, axis=0)
        )
        reasons = np.full(chains, REASONS.index("interrupted"))
        return Record(
            step, states, np.arange(chains), reasons, np.zeros(chains, int), states[0].copy(), inverse
        )

    def of_chain(self, k: int) -> Record:
        """One chain's, with its end as the last row."""
        before, own = self.step < self.last_step[k], slice(k, k + 1)
        return Record(
            np.append(self.step[before], self.last_step[k]),
            np.concatenate([self.states[before, own], self.last_state[None, own]]),
            self.numbers[own],
            self.reasons[own],
            self.last_step[own],
            self.last_state[own],
            None if self.last_inverse is None else self.last_inverse[own],
        )
