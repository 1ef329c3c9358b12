"""A proof as users see it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from flint import arb

from flowlab.base.errors import AccuracyError, InputError
from flowlab.numbers.checks import exact
from flowlab.proofs.enclosures.enclosure import Enclosure
from flowlab.proofs.enclosures.formulas import ball
from flowlab.proofs.enclosures.taylor_models import Unproved, working
from flowlab.proofs.statements import FlowStatement
from flowlab.results.record import Record
from flowlab.solver.ends import SINGULAR, Reason
from flowlab_charts.chart import Chart


@dataclass(frozen=True)
class ProvedEnd:
    reason: Reason
    t: arb


@dataclass(frozen=True)
class ProvedEvent:
    index: int
    t: arb
    direction: int


class Proof:
    """Balls that contain the true solution of a run's problem, and the times of all its events and its end.

    `digits` says how narrow they are. `deviation` is how far the run itself was found to lie from them.
    """

    def __init__(self, record: Record, enclosure: Enclosure, bits: int) -> None:
        self._record, self._enclosure, self._bits, stop = record, enclosure, bits, enclosure.stop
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

    def at(self, t: Any, chart: str | Chart | None = None) -> np.ndarray:
        """The state at a time, a ball of times or an array of either, by default in the weights."""
        statement, target = self._enclosure.statement, self._record.chart(chart)

        def convert(time: arb, source: Any, y: np.ndarray) -> Any:
            if target is None or source == target:
                return y
            if self.end.reason in SINGULAR and not target.extends_weights and time.overlaps(self.end.t):
                raise Unproved("the flow leaves weight space then")
            return statement.transition(source, target)(time, y)

        return self._evaluated(t, convert, "the state" + (f" in {target.name!r}" if target else ""))

    def loss(self, t: Any) -> Any:
        return self._loss_above(t, lambda _: 0)

    def excess_loss(self, t: Any) -> Any:
        """The loss less the plateau's."""
        return self._loss_above(t, lambda statement: statement.plateau_loss())

    def _loss_above(self, t: Any, level: Callable[[FlowStatement], Any]) -> Any:
        if not isinstance(statement := self._enclosure.statement, FlowStatement):
            raise InputError("this run came from fl.solve, so it has no loss; expected a run of a flow")

        def loss(time: arb, chart: Any, y: np.ndarray) -> Any:
            return statement.loss_above(level(statement), chart, y, self._enclosure.bits)(time, y)

        return self._evaluated(t, loss, "the loss")[..., 0][()]

    def _evaluated(self, t: Any, function: Callable[..., Any], what: str) -> np.ndarray:
        given, rows, enclosure = np.array(t, dtype=object), [], self._enclosure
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
