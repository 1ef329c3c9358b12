"""What stands in for a user's own functions in a run that was loaded. A file holds only their names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowlab.base.errors import InputError
from flowlab.flows.events import Event
from flowlab.geometry import atlas
from flowlab.models.model import Model
from flowlab.problems.problem import OdeProblem, Problem
from flowlab_charts import Chart


@dataclass(frozen=True)
class Placeholder:
    name: str

    def __call__(self, *_: Any) -> Any:
        raise InputError(f"{self.name!r} is your own, and a file holds only its name")


class PlaceholderModel(Model):
    def __init__(self, name: str, coordinates: Sequence[str] | None) -> None:
        super().__init__(Placeholder(name), Placeholder(name), coordinates=coordinates, name=name)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"


class PlaceholderChart(Chart):
    def __init__(self, name: str, coordinates: Sequence[str]) -> None:
        super().__init__(name, coordinates, Placeholder(name), Placeholder(name))

    def stands_for(self, chart: Any) -> bool:
        return isinstance(chart, Chart) and (self.name, *self.coordinates) == (chart.name, *chart.coordinates)


def is_cut_off(source: Chart, target: Chart | None) -> bool:
    """Whether the way between two charts leads through one that is absent."""
    return source != target and any(
        isinstance(chart, PlaceholderChart) for chart in atlas.lineage(source) + atlas.lineage(target)
    )


def given_charts(problem: Problem) -> list[Chart]:
    """The charts that a problem holds as objects."""
    if isinstance(problem, OdeProblem):
        return []
    of_events = (event.chart for event in problem.events if isinstance(event, Event))
    given = problem.chart, problem.flow.defined_in, problem.start._chart, *of_events
    return [chart for chart in given if isinstance(chart, Chart)]


def require_present(problem: Problem) -> None:
    """Refuse to run a loaded problem that lacks a function, and say how to give it."""
    functions: list[tuple[str, Any]]
    if isinstance(problem, OdeProblem):
        functions = [("f", problem.f), *(("args", argument) for argument in problem.args[:1])]
    else:
        functions = [("model", problem.model._own_loss), ("flow", getattr(problem.flow, "metric", None))]
    functions += [("chart", chart.to_weights) for chart in dict.fromkeys(given_charts(problem))]
    functions += [("events", event.g) for event in problem.events if isinstance(event, Event)]
    missing: dict[str, list[str]] = {}
    for keyword, function in functions:
        if isinstance(function, Placeholder):
            missing.setdefault(keyword, []).append(repr(function.name))
    if missing:
        listed = ", ".join(
            f"{keyword}=" + f" (it was {' and '.join(names)})" * (keyword != "args")
            for keyword, names in missing.items()
        )
        raise InputError(
            f"a file holds only the names of your own functions; expected {listed}, "
            "which a loaded run's extend and refine take by keyword"
        )
