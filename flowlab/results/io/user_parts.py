"""The parts of a problem that are the user's own, of which a file holds only the names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from flowlab.flows.flow import Flow
from flowlab.models.model import Model
from flowlab_charts.chart import Chart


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
