"""From the steps of a run to a chain of tubes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from flint import arb, arb_poly, ctx, fmpq

from flowlab.flows.systems.flow import Frame
from flowlab.numbers.multiprecision import bits_for
from flowlab.numbers.types import Number
from flowlab.proofs import norms
from flowlab.proofs.enclosures.enclosure import Enclosure
from flowlab.proofs.enclosures.formulas import ball, fraction
from flowlab.proofs.enclosures.taylor_models import UNIT, BallArray, TaylorModel, Unproved, working
from flowlab.proofs.enclosures.tubes import Curve, Step, TooThin, bounds
from flowlab.proofs.statements import ProblemStatement
from flowlab.solver.ends import Reason
from flowlab.solver.interpolation import set_basis
from flowlab.solver.solution import DenseSolution, Segment
from flowlab_charts.chart import AtlasChart

_MOST_HALVINGS = 10
# The Jacobian's models start with this length, and grow by it where they fail.
_SHORT = 8
# The last curve goes this fraction of its step beyond an event, so that the sign is seen to change.
_BEYOND = fmpq(1, 1024)


class _RunStep(NamedTuple):
    """A step of the run, as polynomials in θ, which is 0 at the time `origin` and 1 a `length` later."""

    frame: Frame
    origin: fmpq
    length: fmpq
    polynomials: list[arb_poly]
    # The time up to which it counts.
    last: fmpq


def _steps(segment: Segment) -> Iterator[_RunStep]:
    unpack = segment.arithmetic.unpack
    # The solver's recurrence runs on polynomials as it does on numbers.
    theta: Number = arb_poly([0, 1])
    basis: list[Number] = [theta] * segment.coefficients.shape[2]
    set_basis(theta, basis)
    times = [fraction(segment.t0) + segment.direction * fraction(sigma) for sigma in unpack(segment.sigma)]
    origin = [0] * segment.size if segment.origin is None else segment.origin
    for k in range(segment.steps):
        polynomials = []
        for y, shift, row in zip(unpack(segment.y[k]), origin, unpack(segment.coefficients[k]), strict=True):
            terms = (T * ball(c) for T, c in zip(basis, row, strict=True) if c)
            polynomials.append(sum(terms, arb_poly([ball(y) + ball(shift)])))
        length = times[k + 1] - times[k]
        yield _RunStep(
            segment.frame, times[k], length, polynomials, times[k] + length * fraction(segment.top(k))
        )


class Search:
    """Covers the steps of a run with tubes, which it adds to `enclosure`.

    The methods need the working precision. `digits` are those of the run's tolerance.
    """

    def __init__(self, statement: ProblemStatement, solution: DenseSolution, digits: float) -> None:
        self.statement, self.solution = statement, solution
        self.tolerance, self.bits = arb(10.0**-digits), bits_for(digits) + 16
        self.enclosure = Enclosure(statement, statement.chart_for(solution.segments[0].frame), self.bits)
        self._short = _SHORT

    def run(self, report: Callable[[float], None]) -> None:
        """Cover all the steps, or raise `Unproved`. `report` is called with the fraction that is done."""
        enclosure, total = self.enclosure, sum(segment.steps for segment in self.solution.segments)
        steps = (step for segment in self.solution.segments for step in _steps(segment))
        for count, step in enumerate(steps, 1):
            last = step.last
            if count == total:
                is_short = self.solution.reason is not Reason.REACHED
                last = last + step.length * _BEYOND if is_short else self.statement.t_end
            if (last - enclosure.t) * enclosure.direction > 0:
                self._cover(step, last, _MOST_HALVINGS)
            if enclosure.stop:
                break
            report(count / total)
        enclosure.finish()

    def _cover(self, step: _RunStep, last: fmpq, halvings: int) -> None:
        """Extend the enclosure along a step to the time `last`, in halves where the whole fails."""
        enclosure, chart = self.enclosure, self.statement.chart_for(step.frame)
        try:
            curve, length = self._curve(step, chart, last, halvings)
            with working(length=length):
                self._verify(enclosure.step(chart, curve), halvings)
        except Unproved:
            if not halvings:
                raise
            for end in ((enclosure.t + last) / 2, last):
                if not enclosure.stop:
                    self._cover(step, end, halvings - 1)
            return
        with working(length=length):
            enclosure.accept()

    def _curve(
        self, step: _RunStep, chart: AtlasChart | None, last: fmpq, halvings: int
    ) -> tuple[Curve, int]:
        """The step up to `last` as a curve in this chart, and the length of models for its defect."""
        first = self.enclosure.t
        a, b = (arb((t - step.origin) / step.length) for t in (first, last))
        polynomials = [self._trimmed(p(arb_poly([(a + b) / 2, (b - a) / 2]))) for p in step.polynomials]
        # An exact curve of low degree may still go through functions that need long series.
        length = max(math.ceil(1.2 * max(map(len, polynomials))) + 6, self.bits // 6)
        if chart is not None and chart != step.frame.chart:
            with working(length=length):
                y = self.statement.transition(step.frame.chart, chart)(
                    arb(0), [*map(TaylorModel, polynomials)]
                )
                parts = [TaylorModel.of(x).split() for x in y]
            if halvings and any(rest.abs_upper() > self.tolerance * p(UNIT).abs_upper() for p, rest in parts):
                raise Unproved
            polynomials = [self._trimmed(p) for p, _ in parts]
            length = max(length, max(map(len, polynomials)) + 4)
        return Curve(first, last, tuple(polynomials)), length

    def _trimmed(self, p: arb_poly) -> arb_poly:
        coefficients = [c.mid() for c in p.coeffs()]
        negligible = (p - p[0])(UNIT).abs_upper() * self.tolerance / 1000
        while len(coefficients) > 1 and abs(coefficients[-1]) < negligible:
            coefficients.pop()
        return arb_poly(coefficients)

    def _verify(self, step: Step, halvings: int) -> None:
        """Verify a step, with longer models for the Jacobian where short ones fail."""
        curve, entry = step.curve, step.entry
        largest = max(bounds(curve.at(UNIT)))
        largest = largest if largest > 0 else arb(1)
        for defect, bound, slope in zip(step.defect, step.defect_bounds, bounds(curve.slopes()), strict=True):
            # Halving pays only if the remainder makes up the bound.
            least = max(bound / 2, 1000 * self.tolerance * slope, largest / 2 ** (ctx.prec - 48))
            if halvings <= _MOST_HALVINGS - 3:
                least = max(least, 1000 * self.tolerance * largest)
            if halvings and defect.split()[1].abs_upper() > least:
                raise Unproved
        # A norm that leaves room for many steps' errors makes each of them count little.
        count = len(self.enclosure.tubes)
        noise = step.defect_bounds + bounds(entry.centre - curve.at(-1)) + largest / 2 ** (ctx.prec - 32)
        noise = bounds(noise * (10 + count) * len(noise))
        if count % 8 == 7:
            self._short = max(self._short - _SHORT, _SHORT)
        short = self._short
        while True:
            try:
                self._try(step, noise, short, halvings)
            except Unproved:
                if short >= min(ctx.cap, self._short + 2 * _SHORT):
                    raise
                short += _SHORT
            else:
                self._short = short
                return

    def _try(self, step: Step, noise: BallArray, length: int, halvings: int) -> None:
        """Verify a step with models of this length for the Jacobian, in wider tubes if need be."""
        enclosure, entry, bits = self.enclosure, step.entry, min(16 + 5 * length, self.bits)
        widths = norms.sizes(entry, noise)
        if self.statement.is_symmetric:
            widths[:] = max(widths)
        if enclosure.charts[-1:] == [enclosure.chart]:
            widths = np.maximum(widths, enclosure.tubes[-1].widths)
        for attempts_left in (2, 1, 0):
            with working(length=length):
                widths = bounds(16 * widths)
                A = step.linearise(bits, widths)
            with np.errstate(all="ignore"):
                C, rate = (
                    (norms.euclidean(entry, noise), math.inf)
                    if self.statement.is_symmetric
                    else norms.adapted(A, entry, noise)
                )
            try:
                with working(
                    length=max(length, 2 + max(len(p) for p in C.ravel().tolist() if p is not None))
                ):
                    tube = step.verify(C)
                break
            except TooThin as thin:
                if not attempts_left or any(thin.widths > 1e12 * widths):
                    raise
                widths = thin.widths
        if halvings and tube.rate > min(rate, 2) + 0.7:
            raise Unproved
