"""What the solver is told about a problem.

A course is a chain of regimes. Within one, the field is smooth and the coordinates are fixed. The solver
follows a regime until one of its watches stops it, and then asks the course what comes next.
"""

from __future__ import annotations

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np
from gmpy2 import mpq

from flowlab.codegen.functions import Function
from flowlab.solver.ends import Ending

if TYPE_CHECKING:
    from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment


@dataclass(frozen=True)
class Tolerance:
    """The local control of one run."""

    rtol: float
    # Without `atol`, the absolute tolerance is rtol times each coordinate's floor.
    atol: tuple[float, ...] | None = None
    dense: bool = False
    # A run that is part of a check of `digits` takes more care. The rougher one is also dithered.
    checked: bool = False
    dither: bool = False

    @property
    def bits(self) -> float:
        """The precision at which rounding the state stays well below the tolerance."""
        return 9.5 - math.log2(self.rtol)


class Role(Enum):
    # Its zeros are located and listed.
    EVENT = auto()
    # It is positive while the regime is valid, and its zero is located.
    GUARD = auto()
    # Where a step ends with it negative, another regime would do better.
    HINT = auto()


@dataclass(frozen=True)
class EventSpec:
    role: Role
    # An event's index, or a word that the course understands.
    name: int | str
    direction: int = 0
    stops: bool = True
    # If so, being negative at the start of the whole run counts as a zero.
    is_level: bool = False


@dataclass(frozen=True)
class ErrorScale:
    """How large each variable counts as, when errors are measured.

    It is its own size, but at least `floor`, `memory` times its peak so far, and `follows` times the
    largest of the variables that lead.
    """

    floor: Sequence[float] | np.ndarray
    leads: np.ndarray | Sequence[float] | float = 0.0
    follows: np.ndarray | Sequence[float] | float = 0.0
    memory: float = 0.0


@dataclass(frozen=True)
class Mode:
    """The functions take the time and the state, which is the coordinates less `origin`."""

    field: Function
    sizes: ErrorScale
    event_function: Function | None = None
    event_specs: tuple[EventSpec, ...] = ()
    origin: tuple[Any, ...] | None = None
    # What the coordinates are. It is stored with the steps, and the solver does not look inside.
    frame: Any = None
    # If so, the field is a derivative by another parameter, and the time is its last variable.
    reparametrised: bool = False
    # If so, its rounding errors are known to be harmless, and are only measured on signs of trouble.
    is_well_conditioned: bool = False
    # Bits that the watches lose by cancellation.
    event_guard_bits: float = 0.0
    # The margins that have just been crossed, and so start at zero.
    just_crossed: tuple[int | str, ...] = ()
    first_step: float = math.inf
    steppers: dict[Any, Any] = dataclasses.field(default_factory=dict, init=False, compare=False, repr=False)


# A clocked regime has a mark of this name, which vanishes at the end time.
TIME_LEFT = "time left"

# A regime, and the coordinates at which it is entered.
Entry = tuple[Mode, np.ndarray]


class HybridSystem(ABC):
    t0: mpq
    t_end: mpq
    # None stands for the default limits on work.
    max_steps: int | None = None
    floats_only = False

    def prepare(self, tolerance: Tolerance) -> None:  # noqa: B027
        """Called before each run. It may move the end time."""

    @abstractmethod
    def begin(self, tolerance: Tolerance) -> Entry: ...

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        """What follows where a margin, a hint, or a mark that is no event has stopped the regime."""
        raise NotImplementedError

    def resume(self, segment: Segment, y: np.ndarray, tolerance: Tolerance) -> Entry:
        """The regime that `segment` was in, entered at the coordinates y."""
        return self.begin(tolerance)[0], y

    def explain(self, solution: DenseSolution) -> Ending:
        """The ending of a path, in the course's own words."""
        assert solution.ending is not None
        return solution.ending

    @abstractmethod
    def error_measures(self, frame: Any) -> Sequence[ErrorMeasure]:
        """The coordinates of the promise within `frame`. At each point, the first that reach it count."""


class ErrorMeasure(ABC):
    """Coordinates in which two runs are compared."""

    sizes: ErrorScale
    # If so, these coordinates are singular at ends and passages, and do not count near them.
    is_fragile = False

    @abstractmethod
    def __call__(self, frame: Any, y: np.ndarray) -> np.ndarray:
        """The point y of `frame`, in this view. NaN where it does not reach."""
