"""The result of a sweep."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.flows.flow import Flow
from flowlab.flows.problems.formulation import formulate_flow
from flowlab.flows.problems.problem import FlowProblem
from flowlab.ivp.trajectory import Trajectory, run
from flowlab.models import atlas
from flowlab.models.model import Model
from flowlab.models.points import Points
from flowlab.numbers.multiprecision import precision, rounded, to_float, vector
from flowlab.results.labelled import add_columns
from flowlab.results.record import read_only
from flowlab.sweeps.grids import Grid, as_floats
from flowlab.sweeps.outcomes import REASONS
from flowlab.sweeps.plan import Plan
from flowlab_charts.chart import AtlasChart, Chart

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure


class Sweep:
    """How each start ended. The arrays are flat, in the C order of `shape`, with NaN for a start that failed.

    `sweep[i]` integrates one start again, and gives its whole trajectory.
    """

    def __init__(
        self, plan: Plan, grid: Grid, columns: Mapping[str, Any], failures: Mapping[int, str]
    ) -> None:
        self._plan, self._grid, self._columns = plan, grid, columns
        self._read: dict[str, np.ndarray] = {}
        # The message of each start that failed, by its index.
        self.failures = dict(sorted(failures.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        # A model and its events may hold lambdas, which pickle alone cannot take.
        import joblib

        plan, starts = (joblib.wrap_non_picklable_objects(x, False) for x in (self._plan, self._grid))
        return Sweep, (plan, starts, dict(self._columns), self.failures)

    def _column(self, name: str) -> np.ndarray:
        """A column may lie in a file, or not be worked out, until it is asked for."""
        if "loss" in name:
            _ = self.model
        if name not in self._read:
            self._read[name] = read_only(np.asarray(self._columns[name]).view())
        return self._read[name]

    @property
    def model(self) -> Model:
        return self._plan.flow_problem.definition.model

    @property
    def flow(self) -> Flow:
        return self._plan.flow_problem.flow

    @property
    def shape(self) -> tuple[int, ...]:
        return self._grid.shape

    @property
    def starts(self) -> Any:
        """The points, or an equation's y0 along a last axis."""
        template, columns = self._plan.template, self._grid.columns[: self._plan.template.size]
        if isinstance(template, FlowProblem):
            return Points(template.definition, template.start.chart, columns, self.shape)
        return Grid(columns, self.shape).floats().reshape(*self.shape, -1)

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
        if not isinstance(template := self._plan.template, FlowProblem):
            if chart != "weights":
                raise InputError(
                    f"chart is {chart!r}; expected none, since this sweep came from fl.solve_many"
                )
            return self._column("charts/y")
        target = template.chart_named(chart)
        for name, kept in self._plan.charts.items():
            if kept == target:
                return self._column(f"charts/{name}")
        with precision(128):
            weights, rows = self._plan.charts["weights"], self.final().tolist()
            return to_float([atlas.convert(weights, target, vector(map(rounded, row))) for row in rows])

    @functools.cached_property
    def y(self) -> np.ndarray:
        """The states at `t_eval`, by start, time and component, with NaN past a run's end.

        Each start is integrated again for this, one at a time.
        """
        if (times := self._plan.template.t_eval) is None:
            raise AttributeError(
                "only a sweep of fl.solve_many with t_eval has y; final() gives the last points"
            )
        table = np.full((len(self), len(times), self._plan.template.size), np.nan)
        for index in set(range(len(self))) - self.failures.keys():
            rows = self[index].y
            table[index, : len(rows)] = rows
        return read_only(table)

    def __len__(self) -> int:
        return len(self._grid)

    def __getitem__(self, index: int | tuple[int, ...]) -> Trajectory:
        if isinstance(index, tuple):
            if len(index) != len(self.shape):
                raise IndexError(
                    f"the index is {index}; expected one number, or one for each of {self.shape}"
                )
            within = [range(size)[k] for k, size in zip(index, self.shape, strict=True)]
            index = int(np.ravel_multi_index(within, self.shape))
        return run(self._plan.problem(self._grid.row(operator.index(index))))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an HDF5 file. If that fails, what was there before stays whole."""
        from flowlab.sweeps.storage import save

        save(self, self._plan, self._grid, self._columns, path)

    def to_xarray(self, chart: str | Chart | None = None) -> xarray.Dataset:
        """With the sweep's shape. What was given is among its coordinates, the starts as `start_<name>`."""
        import xarray

        given, n = given_columns(self), self._plan.template.size
        starts = {f"start_{name}" if name in self._plan.names[:n] else name: x for name, x in given.items()}
        axes = [f"axis_{k}" for k in range(len(self.shape))]
        for name, x in starts.items():
            # A coordinate that varies along one axis alone labels that axis.
            along = [k for k in range(x.ndim) if (x != x.take([0], k)).any()]
            if len(along) == 1 and axes[along[0]].startswith("axis_"):
                axes[along[0]], starts[name] = (
                    name,
                    np.moveaxis(x, along[0], 0).reshape(x.shape[along[0]], -1)[:, 0],
                )
        coordinates = {name: (name if name in axes else axes, np.array(x)) for name, x in starts.items()}
        variables = {name: np.array(x).reshape(self.shape) for name, x in table_of(self, chart).items()}
        return xarray.Dataset({name: (axes, x) for name, x in variables.items()}, coordinates)

    def plot(self, ax: Any = None) -> Figure:
        from flowlab.sweeps.plots import plot_sweep

        return plot_sweep(self, ax)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {reason}" for reason, count in self.counts.items())
        return f"<Sweep of {subject_of(self)}: {counts}>"


def plan_of(sweep: Sweep) -> Plan:
    return sweep._plan


def subject_of(sweep: Sweep) -> str:
    what = f"{sweep.flow} on {sweep.model}" if hasattr(sweep, "flow") else "an ODE"
    return what + "".join(f", over its {name}" for name in dict(sweep._plan.varied))


def given_columns(sweep: Sweep) -> dict[str, np.ndarray]:
    """In floats of the sweep's shape. Coordinates that were left to the plateau are not among them."""
    pairs = zip(sweep._plan.names, sweep._grid.columns, strict=True)
    return {name: as_floats(column) for name, column in pairs if column is not None}


def shown_chart(sweep: Sweep, chart: str | Chart | None) -> AtlasChart:
    """By default, the one in which the runs have their digits."""
    if not isinstance(template := sweep._plan.template, FlowProblem):
        return sweep._plan.start_chart
    return template.chart_named(chart) if chart else formulate_flow(template.definition, template).error_chart


def table_of(sweep: Sweep, chart: str | Chart | None) -> dict[str, np.ndarray]:
    """Each result as a flat column."""
    names = "reason", "t", "loss", "excess_loss", "error", "steps"
    columns = {name: getattr(sweep, name) for name in names if hasattr(sweep, name)}
    columns |= {f"event_{index}": times for index, times in enumerate(sweep.event_times.T)}
    shown = shown_chart(sweep, chart)
    add_columns(columns, shown.coordinates, sweep.final(shown if "loss" in columns else "weights"), "final")
    return columns
