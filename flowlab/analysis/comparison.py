"""One trajectory, integrated again in each chart: how far each chart follows it, and at what cost."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowlab.analysis.chart_run import ChartRun, follow, outcome, widest_arithmetic
from flowlab.analysis.conditioning import sampled_rows
from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STEPS
from flowlab.base.text import table
from flowlab.flows.problems.problem import FlowProblem
from flowlab.flows.problems.user_code import require_present
from flowlab.ivp.trajectory import Trajectory
from flowlab.numbers.checks import whole
from flowlab.numbers.types import FloatArray
from flowlab.results.readout import flow_record_of, record_of
from flowlab_charts.augmented import without_memory
from flowlab_charts.chart import AtlasChart, Chart
from flowlab_charts.cluster import Cluster

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Unless told otherwise, a chart may take this many times the steps of the given run, and a few more.
_STEP_FACTOR, _SPARE_STEPS = 20, 500


class Comparison(Mapping[str, ChartRun]):
    """The result of `compare`: a mapping from each chart's name to its `ChartRun`. It prints as a table.

    Attributes
    ----------
    run : Trajectory
        The run that was given.
    t : ndarray
        The times at which each chart's `condition` is given.
    """

    def __init__(self, run: Trajectory, entries: dict[str, ChartRun]) -> None:
        self.run, self._entries = run, entries

    @property
    def t(self) -> FloatArray:
        """The times of every `condition`: `run.t`, thinned if the run is long or the model large."""
        return self.run.t[sampled_rows(self.run)]

    def plot(self, ax: Axes | Sequence[Axes] | None = None) -> Figure:
        """Plot each chart's reach, cost, deviation and Fisher condition.

        Axes in `ax` take the first panels.
        """
        from flowlab.analysis.plots import plot_comparison

        return plot_comparison(self, ax)

    def __getitem__(self, name: str) -> ChartRun:
        key = name.name if isinstance(name, Chart) else name
        for known, entry in self._entries.items():
            if known.lower() == str(key).strip().lower():
                return entry
        raise KeyError(f"the chart {name!r} was not compared; expected one of {', '.join(self)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        run, entries = self.run, self.values()
        rows: list[list[str]] = [
            ["chart", "end", "followed to", "deviation", "steps", "calls", "arithmetic", "Fisher condition"],
            ["(given)", run.end.reason, f"{run.t[-1]:.7g}", "", *_cost(run), ""],
        ]
        for entry in entries:
            row = [entry.name, outcome(entry)]
            if entry.run:
                known = entry.condition[~np.isnan(entry.condition)]
                span = f"{known.min():.0e} to {known.max():.0e}" if len(known) else ""
                row += [f"{entry.t:.7g}", f"{entry.deviation:.1e}", *_cost(entry.run), span]
            rows.append(row)
        failures = [f"{entry.name}: {entry.failure}" for entry in entries if entry.failure]
        return "\n".join([table(rows, right=(3, 4, 5)), *failures])


def compare(
    run: Trajectory,
    charts: str | Chart | Collection[str | Chart] | None = None,
    *,
    max_steps: int | None = None,
) -> Comparison:
    """Integrate a run's problem again in each of some charts, to the same accuracy.

    Parameters
    ----------
    run : Trajectory
        A result of `integrate`.
    charts : str, Chart or a collection of them, optional
        The charts to compare. By default, all that apply.
    max_steps : int, optional
        The most steps that each chart may take. By default 500 more than 20 times the rows of `run`.

    Returns
    -------
    Comparison
        A mapping from each chart's name to its `run`, its `deviation` from the given run, its `work` and
        its `condition`. A chart that cannot hold the start or keep the digits says so in its `failure`.

    Raises
    ------
    InputError
        If the run came from `solve`, which has no charts.

    Examples
    --------
    >>> run = fl.integrate(fl.Perceptron("pos"), "plain", [1, 2, 3, 4], t_end=1)
    >>> comparison = fl.compare(run, ["weights", "overlap"])
    >>> comparison["weights"].is_complete, comparison["weights"].deviation < 1e-9
    (True, True)
    """
    if not isinstance(run, Trajectory) or not isinstance(problem := record_of(run).problem, FlowProblem):
        raise InputError(f"run is {run!r:.200}; expected a trajectory from fl.integrate, since it has charts")
    require_present(problem)
    steps = min(_STEP_FACTOR * len(run.t) + _SPARE_STEPS, MAX_STEPS) if max_steps is None else max_steps
    accuracy = dataclasses.replace(problem.accuracy, max_steps=whole(steps, "max_steps", 1, MAX_STEPS))
    # The runs are compared between each other's steps, so the interpolant must be as good as the steps.
    problem = dataclasses.replace(problem, accuracy=dataclasses.replace(accuracy, dense=True))
    entries = {}
    for chart in _chosen(problem, _all_charts(run) if charts is None else charts):
        with progress.task(f"following the run in the chart {chart.name!r}"):
            entries[chart.name] = ChartRun(run, chart, *follow(problem, chart))
    return Comparison(run, entries)


def _all_charts(run: Trajectory) -> list[AtlasChart]:
    """The model's charts, and those of each group of units that the run linked or that merges by its end."""
    record = flow_record_of(run)
    definition, charts = record.problem.definition, record.problem.named_charts
    frames = [without_memory(segment.frame.chart) for segment in record.solution.segments]
    # The run's charts know which units are mirror images.
    linked = [
        chart
        for chart in frames
        if isinstance(chart, Cluster)
        and chart.centred
        and record.formulation.integrated is record.formulation
    ]
    groups = [
        *run.clusters(),
        *(tuple(sorted(tree)) for x in frames if isinstance(x, Cluster) for tree in x.trees.values()),
    ]
    for group in dict.fromkeys(groups):
        matching = [x for x in linked if [*map(sorted, x.trees.values())] == [[*group]]]
        cluster = matching[-1] if matching else definition.cluster_chart(group)
        charts.setdefault(cluster.name, cluster)
        with contextlib.suppress(InputError):
            moments = definition.blowdown_chart(group)
            charts.setdefault(moments.name, moments)
    return sorted(charts.values(), key=lambda chart: chart.name != "weights")


def _chosen(problem: FlowProblem, charts: Any) -> list[AtlasChart]:
    listed = charts if isinstance(charts, list | tuple | set | dict | np.ndarray) else [charts]
    chosen = [problem.chart_named(chart) for chart in listed]
    names = [chart.name.lower() for chart in chosen]
    if not names or len(set(names)) < len(names):
        raise InputError(f"the charts are {names}; expected one or more, each with a name of its own")
    return chosen


def _cost(run: Trajectory) -> list[str]:
    return [f"{run.work.steps:,}", f"{run.work.calls:,}", widest_arithmetic(run)]
