"""An integrating factor for variables that are measured as one vector, and grow or decay exponentially.

To keep its relative accuracy, such a vector y needs a step for every few factors of e. So it is written as
y = exp(ρ)·w, with ρ′ chosen to hold |w| constant. Where the field is linear in y, w then settles on an
eigenvector, ρ is linear in time, and the steps can grow without bound.
"""

from __future__ import annotations

import dataclasses
import functools

import numpy as np

from flowlab.codegen.functions import Traced
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.types import BoolArray, FloatArray, IntArray, SymbolArray
from flowlab.solver.batch.layout import Runs
from flowlab.solver.batch.rows import largest
from flowlab.solver.batch.stepper import LaneStepper
from flowlab.solver.system import ErrorScale
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol

# Below this ρ the field is taken to be linear, and is evaluated there, so that nothing underflows.
_LEAST_EXPONENT = -300
# The squares of w must not underflow either.
_LEAST_SIZE = 1e-100


class ScaledStepper:
    """Steps the variables (w, ρ) from ρ = 0. The field must not cancel as the vector goes to zero."""

    def __init__(self, unscaled: LaneStepper) -> None:
        mode, tolerance, n = unscaled.mode, unscaled.tolerance, unscaled.field.outputs
        leads, follows = (np.broadcast_to(x, n) for x in (mode.sizes.leads, mode.sizes.follows))
        self._leads, self._is_scaled = leads > 0, follows > 0
        self._least = max(unscaled.atol[self._is_scaled].max() / tolerance.rtol, _LEAST_SIZE)
        scaled, events = tuple(self._is_scaled.tolist()), unscaled.event_function
        mode = dataclasses.replace(
            mode,
            field=Traced(_field(unscaled.field.program, scaled), unscaled.field.parameters),
            sizes=ErrorScale([*mode.sizes.floor, 1.0], [*leads, 0], [*follows, 0]),
            event_function=Traced(_of_scaled(events.program, scaled), events.parameters),
        )
        atol = tolerance.atol and (*tolerance.atol, tolerance.rtol)
        self._stepper = LaneStepper(mode, dataclasses.replace(tolerance, atol=atol))

    def suits(self, y: FloatArray) -> BoolArray:
        """Which rows have a vector above its floor, so that its error is relative."""
        return largest(abs(y[:, self._leads])) > self._least

    def advance(self, runs: Runs, rows: IntArray, t_end: float, steps: int) -> None:
        """`LaneStepper.advance`, in the variables (w, ρ). `runs` holds y before and after."""
        scaled = runs.selected(rows)
        w, factors, drift = (
            np.column_stack([x, np.full(len(rows), last)])
            for x, last in ((scaled.y, 0), (scaled.floor_factors, 1), (scaled.drift, 0))
        )
        scaled = scaled._replace(y=w, y_old=w.copy(), floor_factors=factors, drift=drift)
        self._stepper.advance(scaled, np.arange(len(rows)), t_end, steps, FLOAT64)
        # The drift of y is exp(ρ) times that of w plus w times that of ρ.
        drift_of_w = (drift + w * drift[:, -1:] * [*self._is_scaled, 0])[:, :-1]
        drift = self._unscaled(np.column_stack([drift_of_w, w[:, -1]]))
        y, y_old = self._unscaled(w), self._unscaled(scaled.y_old)
        runs.put(rows, scaled._replace(y=y, y_old=y_old, floor_factors=factors[:, :-1], drift=drift))

    def _unscaled(self, w: FloatArray) -> FloatArray:
        """y, from rows of (w, ρ)."""
        return w[:, :-1] * np.where(self._is_scaled, np.exp(w[:, -1:]), 1)


def _unscaled(x: SymbolArray, scaled: tuple[bool, ...]) -> tuple[list[Symbol], Symbol]:
    """The point (t, y) and the factor exp(ρ), from x = (t, w, ρ)."""
    factor = np.exp(np.maximum(x[-1], _LEAST_EXPONENT))
    return [x[0], *(w * factor if is_so else w for w, is_so in zip(x[1:-1], scaled, strict=True))], factor


@functools.lru_cache(maxsize=64)
def _of_scaled(program: Program, scaled: tuple[bool, ...]) -> Program:
    """A function of (t, y) as one of (t, w, ρ)."""
    return Program(
        lambda x, p: program.inline(_unscaled(x, scaled)[0], p), program.inputs + 1, program.parameters
    )


@functools.lru_cache(maxsize=64)
def _field(program: Program, scaled: tuple[bool, ...]) -> Program:
    """The field of (w, ρ): ρ′ = w · g / w · w and w′ = g − ρ′w, where g = exp(−ρ) f."""

    def velocity(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        (point, factor), is_scaled = _unscaled(x, scaled), np.array(scaled)
        f, w = program.inline(point, p), x[1:-1][is_scaled]
        pull = f[is_scaled] * (1 / factor)
        rate = (w @ pull) / (w @ w)
        f[is_scaled] = pull - w * rate
        return [*f, rate]

    return Program(velocity, program.inputs + 1, program.parameters)
