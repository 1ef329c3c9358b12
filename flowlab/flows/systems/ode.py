"""The hybrid system of a user's equation without branches, which has one mode."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import AccuracyError
from flowlab.codegen.composition import stack
from flowlab.codegen.functions import Function, Opaque, Traced
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.multiprecision import to_float, vector
from flowlab.numbers.types import Exact, StoredArray
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution, Segment
from flowlab.solver.system import (
    Entry,
    ErrorMeasure,
    ErrorScale,
    EventSpec,
    HybridSystem,
    InitialValueProblem,
    Mode,
    Tolerance,
)
from flowlab.tracing.program import Program

# A component keeps its digits down to this fraction of its largest size so far.
MEMORY = 1e-30


class OdeStructure(NamedTuple):
    """What the code of an equation's system depends on."""

    # The programs of the field and of the event functions, or None if some cannot be traced.
    programs: tuple[Program, ...] | None
    specs: tuple[EventSpec, ...]
    floor: tuple[float, ...] | None


@dataclass(frozen=True)
class _StateMeasure(ErrorMeasure):
    """The global error, measured in y itself."""

    sizes: ErrorScale

    def __call__(self, segment: Segment, states: StoredArray, bits: float) -> StoredArray:
        return states


class OdeSystem(HybridSystem[OdeStructure, tuple[Function, ...]]):
    """The system of a smooth equation. Its start is y0, and its parameters are f and the event functions."""

    def __init__(self, structure: OdeStructure, parameters: tuple[Function, ...]) -> None:
        super().__init__(structure, parameters)
        self.floats_only = any(function.floats_only for function in parameters)
        self.may_jump = any(isinstance(function, Opaque) for function in parameters)

    @staticmethod
    def of(
        functions: tuple[Function, ...], specs: tuple[EventSpec, ...], floor: tuple[float, ...] | None
    ) -> OdeSystem:
        """The system of f and the event functions. If all are traced, an earlier call's is reused."""
        programs = tuple([function.program for function in functions if isinstance(function, Traced)])
        if len(programs) < len(functions):
            return OdeSystem(OdeStructure(None, specs, floor), functions)
        return OdeSystem.built(OdeStructure(programs, specs, floor), functions)

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        if tolerance.dither and self.parameters[0].floats_only:
            _require_double(self.parameters[0], ivp, 10 * tolerance.rtol)
            _require_digits(self.parameters[0], ivp, max(100 * tolerance.rtol, 1e-9))
        return ivp

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        field, *events = self.parameters
        # The error scale depends only on the largest component of the start.
        mode = self.mode(max(map(abs, ivp.start)), lambda: self.mode_of(field, events, ivp.start))
        return mode, vector(map(mpfr, ivp.start))

    def mode_of(self, field: Any, events: Sequence[Function], y0: Sequence[Exact]) -> Mode:
        """The mode of a field and event functions, with the error scale of a run from y0."""
        sizes, specs = self.error_scale(y0), self.structure.specs
        return Mode(
            field, sizes, stack(events), specs, is_well_conditioned=True, may_cancel=True, is_searched=True
        )

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason is Reason.NOT_FINITE:
            self.raise_users_error()
        if not self.may_jump:
            return ending
        untraced = [function for function in self.parameters if isinstance(function, Opaque)]
        notes = "".join(f" Note that {function.note}." for function in untraced)
        return dataclasses.replace(ending, detail=ending.sentence({}) + notes)

    def raise_users_error(self) -> None:
        """Where no step was finite because a function raised an error, that error is the one to report."""
        for function in self.parameters:
            if isinstance(function, Opaque) and function.error is not None:
                raise function.error

    def error_measures(self, ivp: InitialValueProblem, frame: None) -> Sequence[ErrorMeasure]:
        return [_StateMeasure(self.error_scale(ivp.start))]

    def error_scale(self, y0: Sequence[Exact]) -> ErrorScale:
        """The user's floors, or else floors that follow each component's largest size so far."""
        if self.structure.floor:
            return ErrorScale(self.structure.floor)
        # A component that starts at zero has no size yet.
        seed = MEMORY * (float(max(map(abs, y0))) or 1)
        return ErrorScale((MEMORY * seed,) * len(y0), memory=MEMORY)


def _require_double(field: Function, ivp: InitialValueProblem, goal: float) -> None:
    """Refuse a field that has a slope near the start, and yet ignores changes of the size `goal`."""
    x, span = np.array([float(x) for x in (ivp.t0, *ivp.start)]), float(ivp.t_end - ivp.t0)
    sizes, plain = np.append(span, np.where(x[1:], x[1:], abs(x[1:]).max())), field.in_mpfr()
    here, near, far, farther = (to_float(plain(x + sizes * (0.0123 + by))) for by in (0, goal, 1e-3, 2e-3))
    has_slope = (abs(far - here) > 1e-4 * abs(here)) & (abs(farther - 2 * far + here) < abs(far - here) / 10)
    if not 1e-14 < goal < 1e-7:
        return
    is_coarse = has_slope & (near == here) & (abs(here * span) > 1e-3 * abs(x[1:]))
    if is_coarse.any():
        raise AccuracyError(
            f"component {np.argmax(is_coarse)} of f stays the same when t and y change by {goal:.0e} of "
            "their size, so f computes in float32 or rounds its numbers. Let it compute in float64, or ask "
            "for at most 5 digits"
        )


def _require_digits(field: Function, ivp: InitialValueProblem, allowed: float) -> None:
    """Refuse a field in floats whose value at the start is lost to cancellation, as 1 − cos y is near 0."""
    x, span = np.array([float(x) for x in (ivp.t0, *ivp.start)]), float(ivp.t_end - ivp.t0)
    plain, perturbed = field.in_mpfr(), field.in_mpfr(dither=FLOAT64)
    value = to_float(plain(x))
    noise = abs(to_float(perturbed(x)) - value)
    is_lost = (noise > allowed * abs(value)) & (noise * abs(span) > allowed * abs(x[1:])) & (x[1:] != 0)
    if is_lost.any():
        # Noise does no harm if a like error in the time or the state would change the field as much.
        for change in np.diag(np.append(span, x[1:])) / 1024:
            is_lost &= noise > allowed * 1024 * abs(to_float(plain(x + change)) - value)
    if is_lost.any():
        k = int(np.argmax(is_lost))
        raise AccuracyError(
            f"f computes in float64, and at the start its component {k} is {value[k]:.3g} with a "
            f"rounding error of {noise[k]:.3g}. Write it so that it can be traced, or so that nothing cancels"
        )
