"""A proof as users see it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from flint import arb

from flowlab.base.errors import AccuracyError, InputError
from flowlab.numbers.checks import exact
from flowlab.numbers.exact import Reals
from flowlab.proofs.enclosures.enclosure import Enclosure
from flowlab.proofs.enclosures.formulas import ball
from flowlab.proofs.enclosures.taylor_models import BallArray, Unproved, working
from flowlab.proofs.statements import FlowStatement
from flowlab.results.record import Record
from flowlab.solver.ends import SINGULAR, Reason
from flowlab_charts.chart import AtlasChart, Chart

# A time, a ball of times, or an array of either.
Times: TypeAlias = Reals | arb


@dataclass(frozen=True)
class ProvedEnd:
    """The first stopping event or singular end, or else the end time.

    Attributes
    ----------
    reason : Reason
        Why the solution ends.
    t : arb
        A ball that holds the time.
    """

    reason: Reason
    t: arb


@dataclass(frozen=True)
class ProvedEvent:
    """One firing of an event.

    Attributes
    ----------
    index : int
        The event's place in the list that was given.
    t : arb
        A ball that holds the time.
    direction : int
        1 if the event's function rises there, and −1 if it falls.
    """

    index: int
    t: arb
    direction: int


class Proof:
    """Balls that contain the true solution of a run's problem, and the times of all its events and its end.

    The balls are python-flint's `arb`. The methods take a time, a ball of times, or an array of either.

    Attributes
    ----------
    end : ProvedEnd
        The `reason` and the time `t` of the end. No earlier one was missed.
    events : list of ProvedEvent
        Every firing, in order of time.
    digits : int
        The digits proved: of the times, and of the state relative to its largest coordinate so far.
    deviation : float
        How far the run itself was found to lie from the balls, in that measure.
    """

    def __init__(self, record: Record, enclosure: Enclosure, bits: int) -> None:
        self._record, self._enclosure, self._bits = record, enclosure, bits
        stop = enclosure.stop
        reason = Reason.REACHED if stop is None else Reason.EVENT if isinstance(stop.name, int) else stop.name
        self.end = ProvedEnd(Reason(reason), stop.t if stop else arb(enclosure.t))
        self.events = [
            ProvedEvent(name, t, sign) for name, t, sign in enclosure.firings if isinstance(name, int)
        ]
        self.digits, self.deviation = self._digits(), math.nan

    def _digits(self) -> int:
        t0, peak = arb(self._enclosure.statement.t0), arb(0)
        times = [self.end.t, *(event.t for event in self.events)]
        ratios = [t.rad() / max(t.abs_upper(), (t - t0).abs_upper()) for t in times if t.rad() > 0]
        for tube in self._enclosure.tubes:
            peak = max(peak, *(y.abs_lower() for tau in (-1, 0, 1) for y in tube.curve.at(tau)))
            ratios.append(max(tube.widths) / (peak if peak > 0 else 1))
        return math.floor(min(float(-ratio.log_base(10)) for ratio in ratios))

    def at(self, t: Times, chart: str | Chart | None = None) -> BallArray:
        """The state at a time, a ball of times or an array of either, by default in the weights."""
        statement, target = self._enclosure.statement, self._record.chart(chart)

        def convert(time: arb, source: AtlasChart | None, y: BallArray) -> Sequence[arb] | BallArray:
            if target is None or source == target:
                return y
            if self.end.reason in SINGULAR and not target.extends_weights and time.overlaps(self.end.t):
                raise Unproved("the flow leaves weight space then")
            return statement.transition(source, target)(time, y)

        return self._evaluated(t, convert, "the state" + (f" in {target.name!r}" if target else ""))

    def loss(self, t: Times) -> Any:
        """The loss as a ball, at a time or a ball of times. An array of either gives an array of balls."""
        return self._loss_above(t, lambda _: 0)

    def excess_loss(self, t: Times) -> Any:
        """The loss less the plateau's. It takes and gives the same as `loss`."""
        return self._loss_above(t, lambda statement: statement.plateau_loss())

    def _loss_above(self, t: Times, level: Callable[[FlowStatement], arb | int]) -> arb | BallArray:
        if not isinstance(statement := self._enclosure.statement, FlowStatement):
            raise InputError("this run came from fl.solve, so it has no loss; expected a run of a flow")

        def loss(time: arb, chart: AtlasChart, y: BallArray) -> Sequence[arb]:
            return statement.loss_above(level(statement), chart, y, self._enclosure.bits)(time, y)

        return self._evaluated(t, loss, "the loss")[..., 0][()]

    def _evaluated(
        self, t: Times, function: Callable[..., Sequence[arb] | BallArray], what: str
    ) -> BallArray:
        """Enclose function(time, chart, state) at each time, by its union over the tubes there."""
        given, enclosure = np.array(t, dtype=object), self._enclosure
        rows = []
        with working(self._bits):
            # The last tube reaches a little past a stopping event.
            span = (
                arb(enclosure.statement.t0),
                self.end.t if self.end.reason in SINGULAR else arb(enclosure.t),
            )
            low, high = min(x.lower() for x in span), max(x.upper() for x in span)
            for entry in given.flat:
                time = entry if isinstance(entry, arb) else ball(exact(entry, "t"))
                if not (low <= time.lower() and time.upper() <= high):
                    raise InputError(
                        f"t is {entry}; expected a time from {float(span[0])!r} to proof.end.t, "
                        f"which is {self.end.t.str(20)}"
                    )
                try:
                    parts = [function(time, *state) for state in enclosure.states(time)]
                except Unproved as why:
                    raise AccuracyError(
                        f"{what} at t = {float(time):.10g} cannot be enclosed: {why}"
                    ) from None
                rows.append([functools.reduce(arb.union, column) for column in zip(*parts, strict=True)])
        return np.array(rows, dtype=object).reshape(*given.shape, -1)

    def __repr__(self) -> str:
        return (
            f"<Proof to {self.digits} digits: {self.end.reason} at t = {self.end.t.str(max(self.digits, 5))}>"
        )
