"""The parts of a problem that are the user's own, as objects and as a file holds them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from flowlab.codegen.placeholders import Placeholder
from flowlab.flows.flow import Flow
from flowlab.models.model import Model
from flowlab.numbers.json_values import Json, typed
from flowlab.results.io.stored_program import StoredProgram
from flowlab_charts.chart import Chart


@dataclass
class UserParts:
    """The user's parts of one problem. Describing it collects them, and restoring it uses those present."""

    f: Callable[..., object] | None = None
    args: tuple[object, ...] | None = None
    model: Model | None = None
    flow: Flow | None = None
    charts: dict[int, Chart] = field(default_factory=dict)
    # The functions, by the events' places in their list.
    events: dict[int, Callable[..., object]] = field(default_factory=dict)
    # What a file says of each function, by its role.
    programs: Json = field(default_factory=dict)

    def placeholder(self, role: str, name: object) -> Placeholder:
        """A stand-in for the function with this role. If the file holds its program, that is checked here."""
        described = typed(self.programs.get(role, {}), dict)
        return Placeholder(
            typed(name, str), StoredProgram(described) if "nodes" in described else None, described or None
        )

    def number(self, chart: Chart) -> int:
        """The number by which the file knows a user's chart. A new chart gets the next one."""
        number = next((n for n, known in self.charts.items() if known == chart), len(self.charts))
        self.charts[number] = chart
        return number
