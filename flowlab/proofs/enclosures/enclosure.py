"""A whole proof: the tubes of a solution from its start, and its events up to the one that stops it."""

from __future__ import annotations

import bisect
import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from flint import arb, fmpq

from flowlab.numbers.types import Exact
from flowlab.proofs.enclosures.formulas import Formula, ball
from flowlab.proofs.enclosures.taylor_models import UNIT, BallArray, Unproved
from flowlab.proofs.enclosures.tubes import Curve, Ellipsoid, Step, Tube
from flowlab.proofs.enclosures.zeros import Zeros

# A statement's charts are opaque here: they are only compared, and handed back.
ChartT = TypeVar("ChartT")


class Event(NamedTuple):
    """The zeros of one output of `function`. Zero number `stops_at` ends the solution, unless that is 0."""

    # The index of a user's event, or the name of an end. Only an end's function may change with the chart.
    name: int | str
    function: Formula
    output: int = 0
    direction: int = 0
    stops_at: int = 1
    # Whether being negative at the start counts as a zero.
    is_level: bool = False


class Firing(NamedTuple):
    """One zero of an event. `direction` is the sign of its function afterwards."""

    name: int | str
    t: arb
    direction: int


class Statement(ABC, Generic[ChartT]):
    """The initial value problem that a proof is about. Its numbers come at the working precision.

    A formula may suit only points like the balls `near`, but it is right wherever it can be evaluated.
    """

    t0: fmpq
    t_end: fmpq

    @abstractmethod
    def start(self, chart: ChartT) -> Sequence[arb | Exact]:
        """The initial state in this chart, as balls or exact numbers."""

    @abstractmethod
    def field(self, chart: ChartT, near: BallArray, bits: int) -> Formula:
        """The field in this chart, with series that are long enough for so many bits."""

    @abstractmethod
    def events(self, chart: ChartT, near: BallArray, bits: int) -> list[Event]:
        """The user's events and the ends, as functions of this chart's coordinates."""

    def check(self, chart: ChartT) -> None:
        """Raises `Unproved` unless the formulas hold in this chart."""

    def transition(self, source: ChartT, target: ChartT) -> Formula:
        """The map from one chart's coordinates to another's."""
        raise NotImplementedError


class Enclosure(Generic[ChartT]):
    """A chain of tubes that holds the solution of a statement.

    Propose a `step`, verify it and `accept` it, until `stop` is set or t_end is reached. Then `finish`.
    """

    def __init__(self, statement: Statement[ChartT], chart: ChartT, bits: int) -> None:
        self.statement, self.chart, self.bits, self.t = statement, chart, bits, statement.t0
        statement.check(chart)
        self.direction = -1 if statement.t_end < statement.t0 else 1
        self.state = Ellipsoid.of([*map(ball, statement.start(chart))])
        self.tubes: list[Tube] = []
        self.charts: list[ChartT] = []
        self.firings: list[Firing] = []
        self.stop: Firing | None = None
        self._changes_of_chart = 0
        self._searches: dict[Hashable, tuple[Event, Zeros]] = {}

    def step(self, chart: ChartT, curve: Curve) -> Step:
        """Propose a curve for the next step, which starts where the last tube ends."""
        if curve.first != self.t or (curve.last - curve.first) * self.direction <= 0:
            raise Unproved("the steps leave a gap")
        self.statement.check(chart)
        if chart != self.chart:
            self.state, self.chart = self.state.mapped(self.statement.transition(self.chart, chart)), chart
            self._changes_of_chart += 1
        field = functools.partial(self.statement.field, chart, curve.at(UNIT))
        self._step = Step(field, self.bits, self.state, curve)
        return self._step

    def accept(self) -> None:
        """Add the verified tube of the last step that was proposed, and follow the events along it."""
        tube, curve = self._step.tube, self._step.curve
        if self._step.entry is not self.state:
            raise Unproved("the step does not start where the solution is")
        for event in self.statement.events(self.chart, curve.at(UNIT), self.bits):
            key = event.name if isinstance(event.name, int) else (event.name, self._changes_of_chart)
            if key not in self._searches:
                self._searches[key] = event, Zeros(self._starts_at_zero(event))
            self._searches[key][1].follow(event.function, event.output, tube)
        self.tubes.append(tube)
        self.charts.append(self.chart)
        self.t, self.state = curve.last, tube.exit
        stops = [
            fired[event.stops_at - 1]
            for event, zeros in self._searches.values()
            if 0 < event.stops_at <= len(fired := self._fired(event, zeros))
        ]
        self.stop = min(stops, key=self._order, default=None)

    def finish(self) -> None:
        """Check the end, and list in `firings` all that happens up to it.

        `stop` is None if the end is t_end.
        """
        if self.stop is None and self.t != self.statement.t_end:
            raise Unproved("the run stops there, but no event was shown to")
        end = self.stop.t if self.stop else arb(self.t)
        if self.stop and not (arb(self.statement.t_end) - end) * self.direction >= 0:
            raise Unproved("an event lies too near the end time to tell which comes first")
        for event, zeros in self._searches.values():
            if zeros.undecided and not (zeros.undecided.t - end) * self.direction > 0:
                raise Unproved("an event function may vanish just at the end")
            for firing in self._fired(event, zeros):
                is_stop = self.stop is not None and firing.name == self.stop.name and firing.t.overlaps(end)
                if is_stop or (end - firing.t) * self.direction > 0:
                    self.firings.append(firing)
                elif firing.t.overlaps(end):
                    raise Unproved("two events lie too near each other to tell which comes first")
        self.firings.sort(key=self._order)

    def _order(self, firing: Firing) -> arb:
        return (firing.t * self.direction).mid()

    def _starts_at_zero(self, event: Event) -> bool:
        if self.tubes or event.is_level or not isinstance(event.name, int):
            return False
        return event.function.vanishes(self.t, self.statement.start(self.chart))

    def _fired(self, event: Event, zeros: Zeros) -> list[Firing]:
        starts_below = event.is_level and zeros.first_sign < 0
        at_start = [Firing(event.name, arb(self.statement.t0), -1)] if starts_below else []
        return at_start + [
            Firing(event.name, *zero) for zero in zeros.found if event.direction != -zero.direction
        ]

    def states(self, t: arb) -> list[tuple[ChartT, BallArray]]:
        """Pairs of a chart and balls.

        The solution at any time in t that the tubes reach lies in one of them.
        """
        signed, found = t * self.direction, []
        begin = bisect.bisect_left(self._ends, signed.lower())
        for tube, chart in zip(self.tubes[begin:], self.charts[begin:], strict=True):
            curve = tube.curve
            if arb(curve.first * self.direction) > signed:
                break
            tau = (t - arb((curve.first + curve.last) / 2)) / curve.h
            found.append(
                (chart, curve.at(tau.intersection(UNIT) if tau.overlaps(UNIT) else tau) + tube.widths * UNIT)
            )
        return found

    @functools.cached_property
    def _ends(self) -> list[arb]:
        return [arb(tube.curve.last * self.direction).upper() for tube in self.tubes]
