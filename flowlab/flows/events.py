"""The events that users give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STEPS
from flowlab.codegen.user_functions import UserFunction
from flowlab.numbers.checks import choice, flag, not_negative, whole
from flowlab.numbers.exact import PlainNumber, Real
from flowlab.solver.system import EventSpec, Role
from flowlab_charts.chart import AtlasChart, Chart


@dataclass(frozen=True)
class Event:
    """A change of sign of g(t, y) after the start. In a flow, y are the coordinates in `chart`.

    With `direction` 1 only rises count, and with -1 only falls. With `stop`, the first ends the run.
    """

    g: Callable[..., Any]
    chart: str | Chart = "weights"
    direction: int = 0
    stop: bool = True

    def __post_init__(self) -> None:
        if not callable(self.g):
            raise InputError(f"the event's function is {self.g!r}; expected a function g(t, y)")
        vars(self).update(direction=whole(self.direction, "direction", -1, 1), stop=flag(self.stop, "stop"))


@dataclass(frozen=True)
class CountedEvent(Event):
    """SciPy's `terminal=count`: the zero of that number ends the run."""

    count: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(count=whole(self.count, "terminal", 2, MAX_STEPS))


@dataclass(frozen=True)
class LossBelow:
    value: PlainNumber
    of: str | None
    stop: bool

    def spec(self, index: int) -> EventSpec:
        return EventSpec(Role.EVENT, index, -1, stops=self.stop, is_level=True)


def loss_below(value: Real, of: str | None = None, stop: bool = True) -> LossBelow:
    """The event that the loss falls below `value`, or starts below it.

    With of="plateau" or of="start", `value` is a fraction of the loss there.
    """
    unit = None if of is None else choice(of, "of", ("plateau", "start"))
    return LossBelow(not_negative(value, "the loss"), unit, flag(stop, "stop"))


Events = Event | LossBelow | Callable[..., Any] | Sequence[Event | LossBelow | Callable[..., Any]] | None


def as_events(events: Any) -> tuple[Event | LossBelow, ...]:
    """One event or a list of them. A bare function is read as SciPy does, by `terminal` and `direction`."""
    listed = () if events is None else events if isinstance(events, list | tuple) else [events]
    return tuple([event if isinstance(event, Event | LossBelow) else _from_scipy(event) for event in listed])


def _from_scipy(g: Any) -> Event:
    direction, terminal = getattr(g, "direction", 0), getattr(g, "terminal", None)
    if isinstance(direction, int | float) and abs(direction) > 0:
        direction = 1 if direction > 0 else -1
    if terminal is None or terminal in (0, 1):
        return Event(g, direction=direction, stop=bool(terminal))
    return CountedEvent(g, direction=direction, stop=False, count=terminal)


@dataclass(frozen=True)
class UserEvent:
    """An `Event` as a problem holds it."""

    g: UserFunction
    chart: str | AtlasChart
    direction: int
    stop: bool
    count: int = 0

    @staticmethod
    def of(
        event: Event, index: int, size: int, chart: str | AtlasChart, args: tuple[Any, ...] = ()
    ) -> UserEvent:
        g, count = (
            UserFunction(event.g, f"event {index}", size, (), args, is_event=True),
            getattr(event, "count", 0),
        )
        return UserEvent(g, chart, event.direction, event.stop, count)

    def spec(self, index: int) -> EventSpec:
        return EventSpec(Role.EVENT, index, self.direction, stops=self.stop, count=self.count)
