"""The parts of a problem that are the user's own, of which a file holds only the names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowlab.codegen.user_functions import name_of
from flowlab.flows.flow import AbsHessian, Flow, Natural, Pinv, Plain
from flowlab.models.model import Model
from flowlab.perceptron.model import Perceptron
from flowlab.problems.placeholders import Placeholder
from flowlab_charts import Blowdown, Chart, Edge, Moments, Nodes, Overlap, Step, Weights

_CHARTS = Weights, Overlap, Blowdown, Moments, Nodes, Step, Edge
_BUILT_IN = {Perceptron, Plain, Natural, Pinv, AbsHessian, *_CHARTS}


def is_users(part: Model | Flow | Chart) -> bool:
    return type(part) not in _BUILT_IN


def title(function: Any) -> str:
    return function.name if isinstance(function, Placeholder) else str(name_of(function))


@dataclass
class UserParts:
    """The user's parts of one problem. Describing it collects them, and restoring it uses those present."""

    f: Callable[..., Any] | None = None
    args: tuple[Any, ...] | None = None
    model: Model | None = None
    flow: Flow | None = None
    charts: dict[int, Chart] = field(default_factory=dict)
    # The functions, by the events' places in their list.
    events: dict[int, Callable[..., Any]] = field(default_factory=dict)

    def number(self, chart: Chart) -> int:
        number = next((n for n, known in self.charts.items() if known == chart), len(self.charts))
        self.charts[number] = chart
        return number
