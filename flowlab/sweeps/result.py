"""The result of a sweep."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from flowlab.base.errors import InputError
from flowlab.flows.flow import Flow
from flowlab.flows.problems.formulation import formulate_flow
from flowlab.flows.problems.problem import FlowProblem
from flowlab.ivp.trajectory import Trajectory, run
from flowlab.models import atlas
from flowlab.models.model import Model
from flowlab.models.points import Points
from flowlab.numbers.multiprecision import precision, rounded, to_float, vector
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.results.labelled import add_columns
from flowlab.results.record import read_only
from flowlab.sweeps.grids import Grid, as_floats
from flowlab.sweeps.outcomes import REASONS, ColumnArray
from flowlab.sweeps.plan import Plan
from flowlab_charts.chart import AtlasChart, Chart

if TYPE_CHECKING:
    import xarray
    from matplotlib.figure import Figure

    from flowlab.results.plots.style import GivenAxes


class Sweep:
    """How each run of a sweep ended. `sweep` and `solve_many` return it.

    The arrays are read-only and flat, in the C order of `shape`, with NaN for a start that failed.
    `len(sweep)` counts the starts. `sweep[i]` integrates one start again, and gives its whole `Trajectory`.
    The index is flat, or has a number for each axis of `shape`.

    Attributes
    ----------
    shape : tuple of int
        The shape to which the starts and the parameters were broadcast.
    reason : ndarray of str
        Why each run ended. `counts` has the totals.
    t, loss, excess_loss : ndarray
        Their values at each run's end. Only a flow has the losses. `final` gives the last points.
    event_times : ndarray, shape (starts, events)
        When each event first fired.
    error, steps : ndarray
        The estimated error and the cost of each run.
    failures : dict of int to str
        The message of each start that failed, by its flat index.
    starts, model, flow
        The problem. Only a flow's sweep has the last two.

    Examples
    --------
    >>> many = fl.solve_many(lambda t, y: -y, (0, 1), [[1], [2]])
    >>> many
    <Sweep of an ODE: 2 reached>
    >>> round(float(many[1].at(np.log(2))[0]), 8)
    1.0
    """

    def __init__(
        self, plan: Plan, grid: Grid, columns: Mapping[str, ColumnArray], failures: Mapping[int, str]
    ) -> None:
        self._plan, self._grid, self._columns = plan, grid, columns
        self._read: dict[str, ColumnArray] = {}
        # The message of each start that failed, by its index.
        self.failures = dict(sorted(failures.items()))

    def __reduce__(self) -> tuple[type[Sweep], tuple[object, ...]]:
        # A model and its events may hold lambdas, which pickle alone cannot take.
        import joblib

        plan, starts = (joblib.wrap_non_picklable_objects(x, False) for x in (self._plan, self._grid))
        return Sweep, (plan, starts, dict(self._columns), self.failures)

    def _column(self, name: str) -> ColumnArray:
        """A read-only column. Until it is first asked for, it may lie in a file or not be computed."""
        if "loss" in name:
            # For an equation, this raises the AttributeError that says why it has no loss.
            _ = self._plan.flow_problem
        if name not in self._read:
            self._read[name] = read_only(np.asarray(self._columns[name]).view())
        return self._read[name]

    @property
    def model(self) -> Model:
        """The model of a flow's sweep, as it was given."""
        return self._plan.flow_problem.definition.model

    @property
    def flow(self) -> Flow:
        """The flow that the runs follow."""
        return self._plan.flow_problem.flow

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape to which the starts and the parameters were broadcast."""
        return self._grid.shape

    @property
    def starts(self) -> Points | FloatArray:
        """A flow's starts as a flat sequence of points, or an equation's y0 with shape (*shape, n)."""
        template, columns = self._plan.template, self._grid.columns[: self._plan.template.size]
        if isinstance(template, FlowProblem):
            return Points(template.definition, template.start.chart, columns, self.shape)
        return Grid(columns, self.shape).floats().reshape(*self.shape, -1)

    @functools.cached_property
    def reason(self) -> NDArray[np.str_]:
        """Each run's `end.reason` as a string, or "failed", or "pending" in a file that is not finished."""
        return read_only(np.array(REASONS)[self._column("reason")])

    @property
    def counts(self) -> dict[str, int]:
        """How many starts ended for each reason."""
        counts = np.bincount(self._column("reason")).tolist()
        return {reason: count for reason, count in zip(REASONS, counts, strict=False) if count}

    @property
    def t(self) -> FloatArray:
        """The time at which each run ended."""
        return self._column("t")

    @property
    def loss(self) -> FloatArray:
        """The loss at the end of each run of a flow."""
        return self._column("loss")

    @property
    def excess_loss(self) -> FloatArray:
        """The loss less the plateau's, at the end of each run of a flow. It is NaN without a plateau."""
        return self._column("excess_loss")

    @property
    def error(self) -> FloatArray:
        """The estimated global error, in the measure of `digits`. It is NaN for unchecked runs."""
        return self._column("error")

    @property
    def steps(self) -> IntArray:
        """The steps that each run took, with those of the check of its digits."""
        return self._column("steps")

    @property
    def event_times(self) -> FloatArray:
        """When each event first fired, or NaN: one row a start and one column an event."""
        return self._column("event_times")

    def final(self, chart: str | Chart = "weights") -> FloatArray:
        """The last point of each run.

        Parameters
        ----------
        chart : str or Chart, default "weights"
            For a flow, the coordinates to give. A sweep of `solve_many` takes none, and gives the state.

        Returns
        -------
        ndarray, shape (starts, n)
            One row a start, with NaN where the chart does not reach or the start failed.

        Examples
        --------
        >>> many = fl.solve_many(lambda t, y: -y, (0, np.log(2)), [[1], [3]])
        >>> many.final().round(8).tolist()
        [[0.5], [1.5]]
        """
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
    def y(self) -> FloatArray:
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
        """Write the sweep to an HDF5 file, which `load` reads.

        Parameters
        ----------
        path : str or path-like
            The file. It is replaced if it exists. If the writing fails, what was there stays whole.

        Examples
        --------
        >>> fl.solve_many(lambda t, y: -y, (0, 1), [[1], [2]]).save("many.h5")
        >>> fl.load("many.h5").counts
        {'reached': 2}
        """
        from flowlab.sweeps.storage import save

        save(self, self._plan, self._grid, self._columns, path)

    def to_xarray(self, chart: str | Chart | None = None) -> xarray.Dataset:
        """The results as a labelled data set, in the sweep's shape.

        Parameters
        ----------
        chart : str or Chart, optional
            The chart of a flow's last points. By default it is the one in which errors are measured.

        Returns
        -------
        xarray.Dataset
            Its variables are `reason`, `t`, a flow's `loss` and `excess_loss`, `error`, `steps`,
            `event_<index>`, and each coordinate of the last point. Its coordinates are the parameters that
            vary, and the starts as `start_<name>`. One that varies along a single axis labels that axis.

        Examples
        --------
        >>> data = fl.solve_many(lambda t, y: -y, (0, np.log(2)), [[1], [3]]).to_xarray()
        >>> round(float(data.y0.sel(start_y0=3)), 8)
        1.5
        """
        import xarray

        given, n = given_columns(self), self._plan.template.size
        starts = {f"start_{name}" if name in self._plan.names[:n] else name: x for name, x in given.items()}
        axes = [f"axis_{k}" for k in range(len(self.shape))]
        for name, x in starts.items():
            # A coordinate that varies along one axis alone labels that axis.
            along = [k for k in range(x.ndim) if (x != x.take([0], k)).any()]
            if len(along) == 1 and axes[along[0]].startswith("axis_"):
                (axis,) = along
                axes[axis] = name
                starts[name] = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)[:, 0]
        coordinates = {name: (name if name in axes else axes, np.array(x)) for name, x in starts.items()}
        variables = {name: np.array(x).reshape(self.shape) for name, x in table_of(self, chart).items()}
        return xarray.Dataset({name: (axes, x) for name, x in variables.items()}, coordinates)

    def plot(self, ax: GivenAxes = None) -> Figure:
        """Draw how the runs ended, against the one or two coordinates of the starts that vary.

        The panels show the reasons, the times of the ends and of the events where those differ, and the last
        loss or an equation's last state.

        Parameters
        ----------
        ax : matplotlib Axes, or a list of them, optional
            Where to draw the first panels. By default all go into a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that was drawn in.

        Examples
        --------
        >>> figure = fl.solve_many(lambda t, y: -y, (0, 1), [[1], [2]]).plot()
        >>> figure.axes[0].get_ylabel()
        'y[0] at the end'
        """
        from flowlab.sweeps.plots import plot_sweep

        return plot_sweep(self, ax)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {reason}" for reason, count in self.counts.items())
        return f"<Sweep of {subject_of(self)}: {counts}>"


def plan_of(sweep: Sweep) -> Plan:
    return sweep._plan


def subject_of(sweep: Sweep) -> str:
    """What was swept, in words for a title."""
    what = f"{sweep.flow} on {sweep.model}" if hasattr(sweep, "flow") else "an ODE"
    return what + "".join(f", over its {name}" for name in dict(sweep._plan.varied))


def given_columns(sweep: Sweep) -> dict[str, FloatArray]:
    """The starts and the parameters that vary, by name, as floats in the sweep's shape.

    Coordinates that were left to the plateau are not among them.
    """
    pairs = zip(sweep._plan.names, sweep._grid.columns, strict=True)
    return {name: as_floats(column) for name, column in pairs if column is not None}


def shown_chart(sweep: Sweep, chart: str | Chart | None) -> AtlasChart:
    """The chart in which to show the last points: `chart`, or else the one in which errors are measured."""
    if not isinstance(template := sweep._plan.template, FlowProblem):
        return sweep._plan.start_chart
    return template.chart_named(chart) if chart else formulate_flow(template.definition, template).error_chart


def table_of(sweep: Sweep, chart: str | Chart | None) -> dict[str, ColumnArray]:
    """Each result as a flat column."""
    names = "reason", "t", "loss", "excess_loss", "error", "steps"
    columns = {name: getattr(sweep, name) for name in names if hasattr(sweep, name)}
    columns |= {f"event_{index}": times for index, times in enumerate(sweep.event_times.T)}
    shown = shown_chart(sweep, chart)
    add_columns(columns, shown.coordinates, sweep.final(shown if "loss" in columns else "weights"), "final")
    return columns
