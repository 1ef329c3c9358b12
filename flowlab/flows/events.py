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
    """An event: a change of sign of g(t, y) after the start of a run.

    Parameters
    ----------
    g : callable
        g(t, y) gives a number, or True or False.
    chart : str or Chart, default "weights"
        In a flow, the chart whose coordinates are y.
    direction : {0, 1, -1}, default 0
        With 1 only rises count, and with -1 only falls.
    stop : bool, default True
        Whether the first zero ends the run. All zeros are listed in the run's `events`.

    Examples
    --------
    y = exp(−t) is halved at t = ln 2:

    >>> half = fl.Event(lambda t, y: y[0] - 0.5)
    >>> run = fl.solve(lambda t, y: -y, (0, 1), [1], events=half)
    >>> round(float(run.end.t), 8)
    0.69314718
    """

    g: Callable[..., object]
    chart: str | Chart = "weights"
    direction: int = 0
    stop: bool = True

    def __post_init__(self) -> None:
        if not callable(self.g):
            raise InputError(f"the event's function is {self.g!r}; expected a function g(t, y)")
        vars(self).update(direction=whole(self.direction, "direction", -1, 1), stop=flag(self.stop, "stop"))


@dataclass(frozen=True)
class CountedEvent(Event):
    """An event with SciPy's `terminal=count`, which ends the run at the zero of that number."""

    count: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(count=whole(self.count, "terminal", 2, MAX_STEPS))


@dataclass(frozen=True)
class LossBelow:
    """The event that `loss_below` makes."""

    value: PlainNumber
    of: str | None
    stop: bool

    def spec(self, index: int) -> EventSpec:
        return EventSpec(Role.EVENT, index, -1, stops=self.stop, is_level=True)


def loss_below(value: Real, of: str | None = None, stop: bool = True) -> LossBelow:
    """The event that the loss falls below a level, or starts below it.

    Parameters
    ----------
    value : real number
        The level, which may not be negative.
    of : {None, "plateau", "start"}, default None
        If given, `value` is a fraction of the loss there. Only a perceptron has a plateau.
    stop : bool, default True
        Whether the event ends the run.

    Returns
    -------
    LossBelow
        An entry for the `events` of a flow.

    Examples
    --------
    The loss falls as exp(−2t), so it has a quarter of its first value at t = ln 2:

    >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 / 2)
    >>> run = fl.integrate(bowl, "plain", [1], t_end=1, events=fl.loss_below(0.25, of="start"))
    >>> round(float(run.end.t), 8)
    0.69314718
    """
    unit = None if of is None else choice(of, "of", ("plateau", "start"))
    return LossBelow(not_negative(value, "the loss"), unit, flag(stop, "stop"))


Events = (
    Event | LossBelow | Callable[..., object] | Sequence[Event | LossBelow | Callable[..., object]] | None
)


def as_events(events: object) -> tuple[Event | LossBelow, ...]:
    """A user's event or events as a tuple. A bare function has SciPy's `terminal` and `direction`."""
    if events is None:
        return ()
    listed = events if isinstance(events, list | tuple) else [events]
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
    """An `Event` as a problem holds it, with its function ready for tracing."""

    g: UserFunction
    chart: str | AtlasChart
    direction: int
    stop: bool
    count: int = 0

    @staticmethod
    def of(
        event: Event, index: int, size: int, chart: str | AtlasChart, args: tuple[object, ...] = ()
    ) -> UserEvent:
        g = UserFunction(event.g, f"event {index}", size, (), args, is_event=True)
        return UserEvent(g, chart, event.direction, event.stop, getattr(event, "count", 0))

    def spec(self, index: int) -> EventSpec:
        return EventSpec(Role.EVENT, index, self.direction, stops=self.stop, count=self.count)
