"""The hybrid system of a user's own equation without branches, which has one mode."""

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
_MEMORY = 1e-30


class OdeStructure(NamedTuple):
    # Those of the field and of the event functions, or None if some cannot be traced.
    programs: tuple[Program, ...] | None
    specs: tuple[EventSpec, ...]
    floor: tuple[float, ...] | None


@dataclass(frozen=True)
class _StateMeasure(ErrorMeasure):
    sizes: ErrorScale

    def __call__(self, segment: Segment, states: np.ndarray, bits: float) -> np.ndarray:
        return states


class OdeSystem(HybridSystem[OdeStructure, tuple[Function, ...]]):
    """Its start is y0. Its parameters are the field and the event functions, each with its own values."""

    def __init__(self, structure: OdeStructure, parameters: tuple[Function, ...]) -> None:
        super().__init__(structure, parameters)
        self.floats_only = any(function.floats_only for function in parameters)
        self.may_jump = any(isinstance(function, Opaque) for function in parameters)

    @staticmethod
    def of(
        functions: tuple[Function, ...], specs: tuple[EventSpec, ...], floor: tuple[float, ...] | None
    ) -> OdeSystem:
        programs = tuple([function.program for function in functions if isinstance(function, Traced)])
        if len(programs) < len(functions):
            return OdeSystem(OdeStructure(None, specs, floor), functions)
        return OdeSystem.built(OdeStructure(programs, specs, floor), functions)

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        if tolerance.dither and self.parameters[0].floats_only:
            _require_digits(self.parameters[0], ivp, max(100 * tolerance.rtol, 1e-9))
        return ivp

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        def build() -> Mode:
            (field, *events), sizes, specs = (
                self.parameters,
                self.error_scale(ivp.start),
                self.structure.specs,
            )
            return Mode(
                field,
                sizes,
                stack(events),
                specs,
                is_well_conditioned=True,
                may_cancel=True,
                is_searched=True,
            )

        # The error scale depends only on the largest component of the start.
        return self.mode(max(map(abs, ivp.start)), build), vector(map(mpfr, ivp.start))

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        if ending.reason is Reason.NOT_FINITE:
            self.raise_own_error()
        if not self.may_jump:
            return ending
        untraced = [function for function in self.parameters if isinstance(function, Opaque)]
        notes = "".join(f" Note that {function.note}." for function in untraced)
        return dataclasses.replace(ending, detail=ending.sentence({}) + notes)

    def raise_own_error(self) -> None:
        """Where no step was finite because a function raised an error, that error is the one to report."""
        for function in self.parameters:
            if isinstance(function, Opaque) and function.error is not None:
                raise function.error

    def error_measures(self, ivp: InitialValueProblem, frame: Any) -> Sequence[ErrorMeasure]:
        return [_StateMeasure(self.error_scale(ivp.start))]

    def error_scale(self, y0: Sequence[Any]) -> ErrorScale:
        if self.structure.floor:
            return ErrorScale(self.structure.floor)
        # A component that starts at zero has no size of its own yet.
        seed = _MEMORY * (float(max(map(abs, y0))) or 1)
        return ErrorScale((_MEMORY * seed,) * len(y0), memory=_MEMORY)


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
