"""The result of training."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from flowlab.models.model import definition_of
from flowlab.models.points import Point, Points
from flowlab.numbers.formats import DOUBLE_DOUBLE
from flowlab.numbers.json_values import Json
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.training import columns
from flowlab.training.configuration import REASONS, Configuration, History
from flowlab_charts.chart import AtlasChart, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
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
    """How the chains of a training run ended. With many chains, all but `message` have one entry a chain.

    Attributes
    ----------
    reason : str
        "reached", "event" or "interrupted", or one of the failures "diverged", "singular", "indefinite" and
        "left_domain".
    step : int
        The last step that was taken.
    t : float
        The sum of the gains up to that step.
    loss : float
        The model's loss there.
    weights : ndarray, shape (size,)
        The weights there.
    inverse : ndarray, shape (size, size), or None
        The adaptive rule's last estimate of G⁻¹, and None for the other rules.
    message : str
        What happened, and what to try after a failure.
    """

    reason: str | NDArray[np.str_]
    step: int | IntArray
    t: float | FloatArray
    loss: float | FloatArray
    weights: FloatArray
    inverse: FloatArray | None
    message: str


class Training:
    """The result of `train`: one chain or many.

    Arrays have one row a kept step and, if there are many chains, one column a chain. A chain's entries are
    NaN after its end. ``run[k]`` is chain k alone, whose last row is its end, and ``len(run)`` counts the
    chains.

    Attributes
    ----------
    model : Model
        The model that was trained.
    rule : str
        "sgd", "natural" or "adaptive".
    steps, seed : int
        As they were given to `train`.
    chains : int or None
        The number of chains, or None for a run of one start without ``chains=``.
    step : ndarray, shape (rows,)
        The steps that were kept.
    t, gain, loss, excess_loss : ndarray, shape (rows,) or (rows, chains)
        The sum of the gains, the gain, the loss, and the loss less the plateau's.
    start : Point or Points
        Where the chains began.
    end : End
        How they ended: `reason`, `step`, `t`, `loss`, `weights`, `inverse` and `message`.

    Examples
    --------
    >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=100,
    ...                chains=3, rows=4)
    >>> run.step.tolist(), run.loss.shape
    ([0, 25, 50, 75, 100], (5, 3))
    >>> run[0].end.message
    'The chain took all 100 steps.'
    """

    def __init__(
        self, configuration: Configuration, history: History, is_many: bool, **losses: FloatArray
    ) -> None:
        """Wrap a history. `losses` are the values of cached properties that a file holds."""
        vars(self).update(losses)
        self._configuration, self._history, self._is_many = configuration, history, is_many
        # Users reach the members of whichever kind of model they gave.
        self.model: Any = configuration.model
        self.rule, self.steps, self.seed = configuration.rule, configuration.steps, configuration.seed
        self.chains = len(configuration.starts) if is_many else None
        self.step = history.step
        self._states = history.states if is_many else history.states[:, 0]

    @property
    def start(self) -> Point | Points:
        """The start in float64 weights, or the starts if there are many chains."""
        return self.model.point("weights", self._states[0, ..., :-2])

    @property
    def t(self) -> FloatArray:
        """The sum of the gains so far, which is the time of the flow that the chain follows."""
        return self._states[..., -2]

    @property
    def gain(self) -> FloatArray:
        """The gain of the step just taken, or the current value of an `AdaptiveGain`."""
        return self._states[..., -1]

    @functools.cached_property
    def loss(self) -> FloatArray:
        """The model's loss over all its inputs, without the labels' noise."""
        return self._losses(self._states)

    @functools.cached_property
    def excess_loss(self) -> FloatArray:
        """The loss less the plateau's. It is NaN if there is no plateau."""
        return self.loss - (
            columns.plateau_loss(self.model) if definition_of(self.model).has_plateau else np.nan
        )

    @functools.cached_property
    def _last_loss(self) -> FloatArray:
        return self._losses(self._history.last_state)

    def _losses(self, states: FloatArray) -> FloatArray:
        loss = columns.loss_of(self.model, states.shape[-1] - 2, DOUBLE_DOUBLE)
        return _where_finite(lambda weights: loss(weights)[:, None], states, 1)[..., 0]

    def in_chart(self, chart: str | Chart | None = None) -> FloatArray:
        """The kept states in a chart.

        Parameters
        ----------
        chart : str or Chart, optional
            One of the model's charts, or your own. The default is the weights.

        Returns
        -------
        ndarray, shape (rows, size) or (rows, chains, size)
            The coordinates, with NaN where the chart does not reach.

        Examples
        --------
        >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=100)
        >>> run.in_chart("weights")[0].tolist()
        [0.5, 1.0, 0.5, 0.5]
        """
        convert = functools.partial(columns.in_chart, self.model, chart_of(self, chart))
        return _where_finite(convert, self._states, self._states.shape[-1] - 2)

    def coordinates(self, chart: str | Chart | None = None) -> tuple[str, ...]:
        """The names along the last axis of `in_chart`.

        Parameters
        ----------
        chart : str or Chart, optional
            One of the model's charts, or your own. The default is the weights.

        Returns
        -------
        tuple of str
            One name a coordinate.

        Examples
        --------
        >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=100)
        >>> run.coordinates()
        ('w1', 'w2', 'v1', 'v2')
        """
        return tuple(chart_of(self, chart).coordinates)

    @functools.cached_property
    def end(self) -> End:
        """How the chains ended: `reason`, `step`, `t`, `loss`, `weights`, `inverse` and `message`."""
        history, last = self._history, self._history.last_state
        reasons = np.array(REASONS)[history.reasons]
        parts = [reasons, history.last_step, last[:, -2], self._last_loss]
        if self._is_many:
            tally = Counter(reasons.tolist()).most_common()
            what = f"Of {self.chains:,} chains, " + "; ".join(f"{n:,} {_ENDS[r][0]}" for r, n in tally)
        else:
            parts = [part.item() for part in parts]
            what = f"At step {parts[1]:,} the chain {_ENDS[reasons[0]][0]}"
            what = f"The chain took all {self.steps:,} steps" if reasons[0] == "reached" else what
        message = " ".join([what + ".", *(_ENDS[r][1] for r in FAILURES if r in reasons)])
        chains = slice(None) if self._is_many else 0
        inverse = None if history.last_inverse is None else history.last_inverse[chains]
        return End(parts[0], parts[1], parts[2], parts[3], last[chains, :-2], inverse, message)

    def __len__(self) -> int:
        return len(self._configuration.starts)

    def __getitem__(self, chain: int) -> Training:
        k = range(len(self))[chain.__index__()]
        configuration = dataclasses.replace(self._configuration, starts=self._configuration.starts[k : k + 1])
        return Training(configuration, self._history.of_chain(k), is_many=False)

    def summary(self) -> Json:
        """What was run and how it ended.

        Returns
        -------
        dict
            The model, the rule, the settings, the number of chains with each end, and the message, in a form
            that JSON can carry.

        Examples
        --------
        >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=100)
        >>> run.summary()["ends"]
        {'reached': 1}
        """
        ends = Counter(np.ravel(self.end.reason).tolist())
        what = {"kind": "training", "model": repr(self.model), "rule": self.rule, "chains": len(self)}
        return what | self._configuration.settings() | {"ends": dict(ends), "message": self.end.message}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run to an HDF5 file, which `load` reads.

        Parameters
        ----------
        path : str or path
            The file. If writing fails, what was there before stays whole.

        Examples
        --------
        >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=100)
        >>> run.save("training.h5")
        >>> fl.load("training.h5").end.step
        100
        """
        from flowlab.training.storage import save

        save(self, self._configuration, self._history, self._last_loss, path)

    def plot(self, chart: str | Chart | None = None, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Draw the loss and the coordinates against the time, for up to 24 chains, the failed ones first.

        Parameters
        ----------
        chart : str or Chart, optional
            The coordinates to draw. The default is the model's preferred chart, or the weights for a
            perceptron of more than two units.
        ax : Axes or sequence of Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, with a panel for the loss and one for each group of coordinates.

        Examples
        --------
        >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=100)
        >>> run.plot("weights").axes[0].get_ylabel()
        'loss $L$'
        """
        from flowlab.training.plots import plot_training

        return plot_training(self, chart, ax)

    def __repr__(self) -> str:
        return f"<Training by {self.rule} on {self.model}. {self.end.message}>"


def chart_of(run: Training, chart: str | Chart | None) -> AtlasChart:
    """The chart that a user's argument names for this run. None means the weights."""
    return definition_of(run.model).chart("weights" if chart is None else chart, run._configuration.chart)


def _where_finite(function: columns.OnRows, states: FloatArray, width: int) -> FloatArray:
    """`function` of the weights in each state, or NaN where they are not finite. It gives `width` numbers."""
    weights = states.reshape(-1, states.shape[-1])[:, :-2]
    values, rows = np.full((len(weights), width), np.nan), np.flatnonzero(np.isfinite(weights).all(axis=1))
    # A part at a time, to bound the memory.
    for part in np.array_split(rows, 1 + len(rows) // 20_000):
        values[part] = function(weights[part])
    return values.reshape(*states.shape[:-1], width)
