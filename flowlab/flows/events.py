"""Conditions that a run looks out for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flowlab.arithmetic.checks import choice, flag, not_negative, whole
from flowlab.arithmetic.exact import Number
from flowlab.base.errors import InputError
from flowlab.solver.system import EventSpec, Role
from flowlab_charts import Chart


@dataclass(frozen=True)
class Event:
    """A change of sign of g(t, y) after the start. In a flow, y are the coordinates in `chart`.

    With `direction` 1 only rises count, and with -1 only falls. With `stop`, the first ends the run.
    """

    g: Callable[[Any, Any], Any]
    chart: str | Chart = "weights"
    direction: int = 0
    stop: bool = True

    def __post_init__(self) -> None:
        if not callable(self.g):
            raise InputError(f"the event's function is {self.g!r}; expected a function g(t, y)")
        vars(self).update(direction=whole(self.direction, "direction", -1, 1), stop=flag(self.stop, "stop"))

    def _watch(self, index: int) -> EventSpec:
        return EventSpec(Role.EVENT, index, self.direction, self.stop)


@dataclass(frozen=True)
class LossBelow:
    value: Number
    of: str | None
    stop: bool

    def _watch(self, index: int) -> EventSpec:
        return EventSpec(Role.EVENT, index, -1, self.stop, is_level=True)


def loss_below(value: Any, of: str | None = None, stop: bool = True) -> LossBelow:
    """The event that the loss falls below `value`, or starts below it.

    With of="plateau" or of="start", `value` is a fraction of the loss there.
    """
    unit = None if of is None else choice(of, "of", ("plateau", "start"))
    return LossBelow(not_negative(value, "the loss"), unit, flag(stop, "stop"))


def as_events(events: Any) -> tuple[Event | LossBelow, ...]:
    """One event or a list of them. A bare function is read as SciPy does, by `terminal` and `direction`."""
    listed = () if events is None else events if isinstance(events, list | tuple) else [events]
    return tuple(
        event
        if isinstance(event, Event | LossBelow)
        else Event(event, direction=getattr(event, "direction", 0), stop=getattr(event, "terminal", False))
        for event in listed
    )
