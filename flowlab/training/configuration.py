"""Everything that determines a training run, and the history that it fills in."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flowlab.models.model import Model
from flowlab.numbers.json_values import Json
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.training.schedules import AdaptiveGain, Schedule
from flowlab_charts.chart import AtlasChart

RULES = ("sgd", "natural", "adaptive")
# The first five are in the order of the loop's statuses.
REASONS = ("reached", "diverged", "singular", "indefinite", "left_domain", "event", "interrupted")


@dataclass(frozen=True, eq=False)
class Configuration:
    """The checked arguments of `train`.

    In one that was read from a file, `gain` and `rate` are as `settings` gives them.
    """

    model: Model
    rule: str
    # The weights that each chain starts from, and the chart that they were given in.
    starts: FloatArray
    chart: AtlasChart
    gain: Schedule | AdaptiveGain
    steps: int
    seed: int
    noise: float
    damping: float
    rate: Schedule | None
    first_order: bool
    inverse: FloatArray | None
    stop_below: float | None
    check_every: int
    batch: int = 1

    def settings(self) -> Json:
        """The options, in a form that JSON can carry."""
        names = [
            "gain",
            "steps",
            "seed",
            "noise",
            "damping",
            "rate",
            "first_order",
            "stop_below",
            "check_every",
        ]
        if self.batch > 1:
            names.append("batch")
        return {name: _plain(getattr(self, name)) for name in names}


def _plain(value: object) -> object:
    """An option as JSON carries it. A function is stored by its name alone."""
    if isinstance(value, AdaptiveGain):
        return dict(vars(value))
    return getattr(value, "__name__", type(value).__name__) if callable(value) else value


@dataclass(frozen=True, eq=False)
class History:
    """The kept states of all chains, and their ends.

    A state is the weights, the time and the gain. Rows after a chain's end are NaN.
    """

    # Their shapes are (rows,) and (rows, chains, size + 2).
    step: IntArray
    states: FloatArray
    # One entry a chain. `numbers` say which stream of examples each has, and `reasons` index REASONS.
    numbers: IntArray
    reasons: IntArray
    last_step: IntArray
    last_state: FloatArray
    last_inverse: FloatArray | None

    @staticmethod
    def blank(configuration: Configuration, step: IntArray) -> History:
        """The history before the first step, with rows for the steps in `step`."""
        chains, size = configuration.starts.shape
        gain = getattr(configuration.gain, "start", np.nan)
        states = np.full((len(step), chains, size + 2), np.nan)
        states[0] = np.column_stack([configuration.starts, np.zeros(chains), np.full(chains, gain)])
        inverse = (
            None if configuration.inverse is None else np.repeat(configuration.inverse[None], chains, axis=0)
        )
        reasons = np.full(chains, REASONS.index("interrupted"))
        return History(
            step, states, np.arange(chains), reasons, np.zeros(chains, int), states[0].copy(), inverse
        )

    def of_chain(self, k: int) -> History:
        """The history of chain k alone, with its end as the last row."""
        before, chain = self.step < self.last_step[k], slice(k, k + 1)
        return History(
            np.append(self.step[before], self.last_step[k]),
            np.concatenate([self.states[before, chain], self.last_state[None, chain]]),
            self.numbers[chain],
            self.reasons[chain],
            self.last_step[chain],
            self.last_state[chain],
            None if self.last_inverse is None else self.last_inverse[chain],
        )
