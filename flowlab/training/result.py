"""The result of training."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from flowlab.models.model import definition_of
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.training import columns
from flowlab.training.configuration import REASONS, Configuration, Record
from flowlab_charts.chart import AtlasChart, Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FAILURES = ("diverged", "singular", "indefinite", "left_domain")

# What a chain did, and what to try.
_ENDS = {
    "reached": ("took every step", ""),
    "event": ("stopped at the loss", ""),
    "interrupted": ("had not finished when the run was interrupted", ""),
    "diverged": ("diverged", "Lower the gain, or damp a natural rule."),
    "left_domain": ("would have left the model's domain with one more step", "Lower the gain."),
    "singular": ("met a Fisher matrix that is singular in float64", "Give a damping."),
    "indefinite": (
        "lost the positive definiteness of the estimate of G⁻¹",
        "Lower the rate, or give a damping.",
    ),
}


@dataclasses.dataclass(frozen=True, eq=False)
class End:
    """How the chains ended. With many chains, all but `message` have one entry a chain.

    `inverse` is the adaptive rule's last estimate of G⁻¹, and None for the other rules.
    """

    reason: Any
    step: Any
    t: Any
    loss: Any
    weights: np.ndarray
    inverse: np.ndarray | None
    message: str


class Training:
    """One chain or many. Arrays have one row a kept step and, if there are many chains, one column a chain.

    A chain's entries are NaN after its end. `run[k]` is one chain, whose last row is its end.
    """

    def __init__(
        self, configuration: Configuration, record: Record, is_many: bool, **losses: np.ndarray
    ) -> None:
        """`losses` are those that a file holds, which then need not be computed."""
        vars(self).update(losses)
        self._configuration, self._record, self._is_many = configuration, record, is_many
        self.model: Any = configuration.model
        self.rule, self.steps, self.seed = configuration.rule, configuration.steps, configuration.seed
        self.chains = len(configuration.starts) if is_many else None
        self.step = record.step
        self._states = record.states if is_many else record.states[:, 0]

    @property
    def start(self) -> Any:
        """The start in float64 weights, or the starts if there are many chains."""
        return self.model.point("weights", self._states[0, ..., :-2])

    @property
    def t(self) -> np.ndarray:
        """The sum of the gains so far, which is the time of the flow that the chain follows."""
        return self._states[..., -2]

    @property
    def gain(self) -> np.ndarray:
        """The gain of the step just taken, or the current value of an `AdaptiveGain`."""
        return self._states[..., -1]

    @functools.cached_property
    def loss(self) -> np.ndarray:
        """The model's loss over all its inputs, without the labels' noise."""
        return self._losses(self._states)

    @functools.cached_property
    def excess_loss(self) -> np.ndarray:
        """The loss less the plateau's. It is NaN if there is no plateau."""
        return self.loss - (
            columns.plateau_loss(self.model) if definition_of(self.model).has_plateau else np.nan
        )

    @functools.cached_property
    def _last_loss(self) -> np.ndarray:
        return self._losses(self._record.last_state)

    def _losses(self, states: np.ndarray) -> np.ndarray:
        loss = columns.loss_of(self.model, states.shape[-1] - 2, DOUBLE_DOUBLE)
        return _where_finite(lambda weights: loss(weights)[:, None], states, 1)[..., 0]

    def in_chart(self, chart: str | Chart | None = None) -> np.ndarray:
        """The coordinates along a last axis, with NaN where the chart does not reach."""
        convert = functools.partial(columns.in_chart, self.model, chart_of(self, chart))
        return _where_finite(convert, self._states, self._states.shape[-1] - 2)

    def coordinates(self, chart: str | Chart | None = None) -> tuple[str, ...]:
        """The names along the last axis of `in_chart`."""
        return tuple(chart_of(self, chart).coordinates)

    @functools.cached_property
    def end(self) -> End:
        record, last = self._record, self._record.last_state
        reasons = np.array(REASONS)[record.reasons]
        parts = [reasons, record.last_step, last[:, -2], self._last_loss]
        if self._is_many:
            tally = Counter(reasons.tolist()).most_common()
            what = f"Of {self.chains:,} chains, " + "; ".join(f"{n:,} {_ENDS[r][0]}" for r, n in tally)
        else:
            parts = [part.item() for part in parts]
            what = f"At step {parts[1]:,} the chain {_ENDS[reasons[0]][0]}"
            what = f"The chain took all {self.steps:,} steps" if reasons[0] == "reached" else what
        message = " ".join([what + ".", *(_ENDS[r][1] for r in FAILURES if r in reasons)])
        own = slice(None) if self._is_many else 0
        inverse = None if record.last_inverse is None else record.last_inverse[own]
        return End(parts[0], parts[1], parts[2], parts[3], last[own, :-2], inverse, message)

    def __len__(self) -> int:
        return len(self._configuration.starts)

    def __getitem__(self, chain: int) -> Training:
        k = range(len(self))[chain.__index__()]
        configuration = dataclasses.replace(self._configuration, starts=self._configuration.starts[k : k + 1])
        return Training(configuration, self._record.of_chain(k), is_many=False)

    def summary(self) -> dict[str, Any]:
        """What was run and how it ended, in a form that JSON can carry."""
        ends = Counter(np.ravel(self.end.reason).tolist())
        what = {"kind": "training", "model": repr(self.model), "rule": self.rule, "chains": len(self)}
        return what | self._configuration.settings() | {"ends": dict(ends), "message": self.end.message}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file. If that fails, what was there before stays whole."""
        from flowlab.training.storage import save

        save(self, self._configuration, self._record, self._last_loss, path)

    def plot(self, chart: str | Chart | None = None, ax: Any = None) -> Figure:
        from flowlab.training.plots import plot_training

        return plot_training(self, chart, ax)

    def __repr__(self) -> str:
        return f"<Training by {self.rule} on {self.model}. {self.end.message}>"


def chart_of(run: Training, chart: str | Chart | None) -> AtlasChart:
    return definition_of(run.model).chart("weights" if chart is None else chart, run._configuration.chart)


def _where_finite(function: columns.OnRows, states: np.ndarray, width: int) -> np.ndarray:
    """`function` of the weights in each state, a few thousand states at a time."""
    weights = states.reshape(-1, states.shape[-1])[:, :-2]
    table, rows = np.full((len(weights), width), np.nan), np.flatnonzero(np.isfinite(weights).all(axis=1))
    for part in np.array_split(rows, 1 + len(rows) // 20_000):
        table[part] = function(weights[part])
    return table.reshape(*states.shape[:-1], width)
