"""The result of a sweep."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np

from flowlab.arithmetic.multiprecision import precision, rounded, to_float, vector
from flowlab.flows.flow import Flow
from flowlab.geometry import atlas
from flowlab.ivp.trajectory import Trajectory, run
from flowlab.models.model import Model
from flowlab.models.points import Points
from flowlab.results.record import read_only
from flowlab.sweeps.outcomes import REASONS
from flowlab.sweeps.plan import Plan
from flowlab_charts.chart import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Sweep:
    """How each start ended. The arrays are flat, in the C order of `shape`, with NaN for a start that failed.

    `sweep[i]` integrates one start again, and gives its whole trajectory.
    """

    def __init__(
        self, plan: Plan, starts: Points, columns: Mapping[str, Any], failures: Mapping[int, str]
    ) -> None:
        self._plan, self._columns = plan, columns
        self._read: dict[str, np.ndarray] = {}
        self.starts = starts
        # The message of each start that failed, by its index.
        self.failures = dict(sorted(failures.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        # A model and its events may hold lambdas, which pickle alone cannot take.
        plan, starts = (joblib.wrap_non_picklable_objects(x, False) for x in (self._plan, self.starts))
        return Sweep, (plan, starts, dict(self._columns), self.failures)

    def _column(self, name: str) -> np.ndarray:
        """A column may lie in a file, or not be worked out, until it is asked for."""
        if name not in self._read:
            self._read[name] = read_only(np.asarray(self._columns[name]).view())
        return self._read[name]

    @property
    def model(self) -> Model:
        return self._plan.template.definition.model

    @property
    def flow(self) -> Flow:
        return self._plan.template.flow

    @property
    def shape(self) -> tuple[int, ...]:
        return self.starts.shape

    @functools.cached_property
    def reason(self) -> np.ndarray:
        """Each run's `end.reason` as a string, or "failed", or "pending" in a file that is not finished."""
        return read_only(np.array(REASONS)[self._column("reason")])

    @property
    def counts(self) -> dict[str, int]:
        """How many starts ended for each reason."""
        counts = np.bincount(self._column("reason")).tolist()
        return {reason: count for reason, count in zip(REASONS, counts, strict=False) if count}

    @property
    def t(self) -> np.ndarray:
        return self._column("t")

    @property
    def loss(self) -> np.ndarray:
        return self._column("loss")

    @property
    def excess_loss(self) -> np.ndarray:
        return self._column("excess_loss")

    @property
    def error(self) -> np.ndarray:
        """The estimated global error, in the measure of `digits`. It is NaN for unchecked runs."""
        return self._column("error")

    @property
    def steps(self) -> np.ndarray:
        return self._column("steps")

    @property
    def event_times(self) -> np.ndarray:
        """When each event first fired, or NaN: one row a start and one column an event."""
        return self._column("event_times")

    def final(self, chart: str | Chart = "weights") -> np.ndarray:
        """The last points, one row a start, with NaN where the chart does not reach."""
        target = self._plan.template.chart_named(chart)
        for name, kept in self._plan.charts.items():
            if kept == target:
                return self._column(f"charts/{name}")
        with precision(128):
            weights, rows = self._plan.charts["weights"], self.final().tolist()
            return to_float([atlas.convert(weights, target, vector(map(rounded, row))) for row in rows])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int | tuple[int, ...]) -> Trajectory:
        if isinstance(index, tuple):
            if len(index) != len(self.shape):
                raise IndexError(
                    f"the index is {index}; expected one number, or one for each of {self.shape}"
                )
            within = [range(size)[k] for k, size in zip(index, self.shape, strict=True)]
            index = int(np.ravel_multi_index(within, self.shape))
        return run(self._plan.problem(self.starts[operator.index(index)]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file. If that fails, what was there before stays whole."""
        from flowlab.sweeps.storage import save

        save(self, self._plan, self._columns, path)

    def plot(self) -> Figure:
        from flowlab.sweeps.plots import plot_sweep

        return plot_sweep(self)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {reason}" for reason, count in self.counts.items())
        return f"<Sweep of {self.flow} on {self.model}: {counts}>"


def plan_of(sweep: Sweep) -> Plan:
    return sweep._plan
