"""The course of a user's own equation: one regime from start to end."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.formats import FLOAT64
from flowlab.arithmetic.multiprecision import precision, vector
from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import lift, stack
from flowlab.solver.system import Entry, ErrorMeasure, ErrorScale, HybridSystem, Mode, Tolerance

if TYPE_CHECKING:
    from flowlab.problems.problem import OdeProblem

# A component keeps its digits down to this fraction of its largest size so far.
_MEMORY = 1e-30


@dataclass(frozen=True)
class _Itself(ErrorMeasure):
    sizes: ErrorScale

    def __call__(self, frame: Any, y: np.ndarray) -> np.ndarray:
        return y


@functools.lru_cache(maxsize=32, typed=True)
def _shelf(*trace: Any) -> dict[str, Mode]:
    """A function is traced anew for each run. Where code and constants are the same, the rest is reused."""
    return {}


class OdeSystem(HybridSystem):
    def __init__(self, problem: OdeProblem) -> None:
        self.y0, (self.t0, self.t_end), self.max_steps = (
            problem.y0,
            problem.t_span,
            problem.accuracy.max_steps,
        )
        with precision(128):
            point = [mpfr(self.t0), *map(mpfr, self.y0)]

        def lifted(function: Any, what: str, outputs: int) -> Any:
            return lift(lambda t, y: function(t, y, *problem.args), what, point, outputs)

        field = lifted(problem.f, "f", len(self.y0))
        events = [lifted(event.g, f"event {index}", 1) for index, event in enumerate(problem.events)]
        self.floats_only = any(function.floats_only for function in (field, *events))
        # A component that starts at zero has no size of its own yet.
        seed = _MEMORY * (float(max(map(abs, self.y0))) or 1)
        sizes = ErrorScale(problem.accuracy.floor or (_MEMORY * seed,) * len(self.y0))
        sizes = sizes if problem.accuracy.floor else ErrorScale(sizes.floor, memory=_MEMORY)
        event_specs = tuple(event._watch(index) for index, event in enumerate(problem.events))
        self.mode = Mode(field, sizes, stack(events), event_specs, is_well_conditioned=True)
        if isinstance(field, Traced) and not events:
            recording, constants = field.program.trace(FLOAT64.bits)
            shelf = _shelf(recording, sizes, *constants)
            self.mode = shelf.setdefault("regime", self.mode)

    def begin(self, tolerance: Tolerance) -> Entry:
        return self.mode, vector(map(mpfr, self.y0))

    def error_measures(self, frame: Any) -> Sequence[ErrorMeasure]:
        return [_Itself(self.mode.sizes)]
