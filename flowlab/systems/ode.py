"""The hybrid system of a user's own equation, which has one mode."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.multiprecision import vector
from flowlab.codegen.composition import stack
from flowlab.codegen.functions import Function, Traced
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

    def __call__(self, frame: Any, y: np.ndarray) -> np.ndarray:
        return y


class OdeSystem(HybridSystem[OdeStructure, tuple[Function, ...]]):
    """Its start is y0. Its parameters are the field and the event functions, each with its own values."""

    def __init__(self, structure: OdeStructure, parameters: tuple[Function, ...]) -> None:
        super().__init__(structure, parameters)
        self.floats_only = any(function.floats_only for function in parameters)

    @staticmethod
    def of(
        functions: tuple[Function, ...], specs: tuple[EventSpec, ...], floor: tuple[float, ...] | None
    ) -> OdeSystem:
        programs = tuple(function.program for function in functions if isinstance(function, Traced))
        if len(programs) < len(functions):
            return OdeSystem(OdeStructure(None, specs, floor), functions)
        return OdeSystem.built(OdeStructure(programs, specs, floor), functions)

    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        sizes, (field, *events) = self._sizes(ivp.start), self.parameters
        mode = self.mode(
            sizes, lambda: Mode(field, sizes, stack(events), self.structure.specs, is_well_conditioned=True)
        )
        return mode, vector(map(mpfr, ivp.start))

    def error_measures(self, ivp: InitialValueProblem, frame: Any) -> Sequence[ErrorMeasure]:
        return [_StateMeasure(self._sizes(ivp.start))]

    def _sizes(self, y0: Sequence[Any]) -> ErrorScale:
        if self.structure.floor:
            return ErrorScale(self.structure.floor)
        # A component that starts at zero has no size of its own yet.
        seed = _MEMORY * (float(max(map(abs, y0))) or 1)
        return ErrorScale((_MEMORY * seed,) * len(y0), memory=_MEMORY)
