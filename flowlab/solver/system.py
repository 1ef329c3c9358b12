"""What the solver is told: an initial value problem for a hybrid system.

A hybrid system has modes. In each, the field is smooth and the coordinates are fixed. The solver integrates
a mode until one of its event functions stops it, and then asks the system for the transition.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any, Generic, Self, TypeVar

import numpy as np
from gmpy2 import mpq

from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.jacobians import Jacobian
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.solver.ends import Ending
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment

Structure = TypeVar("Structure", bound=Hashable)
Parameters = TypeVar("Parameters")

# The most systems that are kept, and the most modes or steppers that one of them keeps.
_MOST_KEPT = 64


@dataclass(frozen=True)
class Tolerance:
    """The local error control of one run."""

    rtol: float
    # Without `atol`, the absolute tolerance is rtol times each coordinate's floor.
    atol: tuple[float, ...] | None = None
    _: KW_ONLY
    dense: bool = False
    # The two runs of a global error estimate take more care. The coarse one rounds its inputs differently,
    # and adds a random error to each step.
    checked: bool = False
    dither: bool = False
    # It lowers all the floors, for components that rise again from below theirs.
    floor_factor: float = 1.0
    # The random errors are at least this large, relative to the state, so that a field in floats feels them.
    least_error: float = 0.0
    # A further floor for each variable, which holds until the variable first reaches it.
    first_floors: tuple[float, ...] | None = None

    @property
    def bits(self) -> float:
        """The precision at which rounding the state stays well below the tolerance."""
        return 9.5 - math.log2(self.rtol)

    @property
    def arithmetic(self) -> Arithmetic:
        return Arithmetic.holding(self.bits)


class Role(Enum):
    # Its zeros are located and listed.
    EVENT = auto()
    # It is positive while the mode is valid, and its zero is located.
    GUARD = auto()
    # Where a step ends with it negative, another mode would do better.
    HINT = auto()


@dataclass(frozen=True)
class EventSpec:
    """What the solver does with one output of a mode's event function."""

    role: Role
    # The index of a user's event, or a word that the system understands.
    name: int | str
    direction: int = 0
    stops: bool = True
    # If so, being negative at the start of the whole run counts as a zero.
    is_level: bool = False
    # If it is not zero, the zero of this number ends the run, though the function does not `stop`.
    count: int = 0

    @property
    def is_users(self) -> bool:
        return isinstance(self.name, int) and not self.is_level


@dataclass(frozen=True)
class ErrorScale:
    """The size against which the error of each variable is measured:

        sizeᵢ = max(|yᵢ|, floorᵢ, memory · peakᵢ, followsᵢ · maxⱼ leadsⱼ |yⱼ|),

    where peakᵢ is the largest |yᵢ| so far. The last term lets several variables be measured as one vector.
    With `like`, it is also at least the size of the variable that has the index likeᵢ.
    """

    floor: Sequence[float] | np.ndarray
    leads: np.ndarray | Sequence[float] | float = 0.0
    follows: np.ndarray | Sequence[float] | float = 0.0
    memory: float = 0.0
    like: np.ndarray | None = None


@dataclass(frozen=True)
class Mode:
    """The functions take the time and the state, which is the coordinates less `origin`."""

    field: Function
    sizes: ErrorScale
    event_function: Function | None = None
    event_specs: tuple[EventSpec, ...] = ()
    _: KW_ONLY
    origin: np.ndarray | None = None
    # What the coordinates are. It is stored with the steps, and the solver does not look inside.
    frame: Any = None
    # If so, the field is a derivative by another parameter, and the time is its last variable.
    reparametrised: bool = False
    # If so, its rounding errors are known to be harmless, and are only measured on signs of trouble.
    is_well_conditioned: bool = False
    # If so, a user wrote the field, and nothing bounds how much cancels in it.
    may_cancel: bool = False
    # Bits that the event function loses by cancellation.
    event_guard_bits: float = 0.0
    # The guards that have just been crossed, and so start at zero.
    just_crossed: tuple[int | str, ...] = ()
    first_step: float = math.inf
    # If so, the field and the guards may have features far narrower than a step, and are searched for them.
    is_searched: bool = False
    # For a field that is not searched itself: the values of users' functions in it, which are.
    ingredients: Traced | None = None
    # If so, its guards are those of a user's branches, and are searched even if the field is not.
    has_user_guards: bool = False
    # Newton's iteration takes this in place of the field's own derivative.
    jacobian: Jacobian | None = None
    # If given, the field of the last variables. The others are their variations, and share their factors.
    varied: Traced | None = None
    # The indices of variables that only hold parameters.
    parameters: tuple[int, ...] = ()

    @functools.cached_property
    def has_unsearched_features(self) -> bool:
        """Whether a user's function cannot be traced, so that only its samples are known."""
        has_events = any(spec.is_users for spec in self.event_specs)
        functions = [self.field] * self.is_searched + [self.event_function] * has_events
        return not all(isinstance(function, Traced) for function in functions)

    @property
    def has_kinks(self) -> bool:
        """Whether the field may jump where it has no guard. `branches.modes.with_guards` adds those."""
        return isinstance(self.field, Traced) and self.field.program.trace(FLOAT64.bits)[0].has_kinks

    @functools.cached_property
    def has_levels(self) -> bool:
        return any(spec.is_level for spec in self.event_specs)


# A reparametrised mode has an event of this name, which vanishes at the end time.
TIME_LEFT = "time left"

# A mode, and the coordinates at which it is entered.
Entry = tuple[Mode, np.ndarray]


@dataclass(frozen=True, eq=False)
class InitialValueProblem:
    system: HybridSystem
    t0: mpq
    t_end: mpq
    # In the form that the system's `begin` takes.
    start: Any
    # None stands for the default limits on work.
    max_steps: int | None = None
    # A singularity that is known to lie just beyond `t_end`.
    singularity: LocatedEvent | None = None
    _: KW_ONLY
    # None stands for no bound, or for the default one if some function cannot be searched.
    max_step: float | None = None
    # Times in the span, in the order of the run, at which the field may jump.
    breaks: tuple[mpq, ...] = ()


class HybridSystem(ABC, Generic[Structure, Parameters]):
    """It is built once, and run from any start. `structure` decides its code, and `parameters` are data."""

    # True if some function computes only in float64, so that no wider arithmetic would help.
    floats_only = False
    # If so, the field may have jumps that no guard locates.
    may_jump = False
    # If so, `transition` ends a run whose transitions accumulate, and the solver leaves that to it.
    detects_zeno = False
    # A transition takes about as long as this many calls of a field in Python.
    transition_cost = 1000

    def __init__(self, structure: Structure, parameters: Parameters) -> None:
        self.structure, self.parameters = structure, parameters
        self.steppers: dict[Hashable, Any] = {}
        self._modes: dict[Hashable, Mode] = {}

    @classmethod
    def built(cls, structure: Structure, parameters: Parameters) -> Self:
        """The system of an earlier call with this structure, if there was one, with these parameters."""
        system = kept(_systems, (cls, structure), lambda: cls(structure, parameters))
        if system.parameters != parameters:
            system = _systems[cls, structure] = system.with_parameters(parameters)
        return system

    def with_parameters(self, parameters: Parameters) -> Self:
        """It traces and compiles nothing, and takes over the steppers."""
        system = type(self)(self.structure, parameters)
        system.steppers = self.steppers
        return system

    def mode(self, key: Hashable, build: Callable[[], Mode]) -> Mode:
        """The mode that `key` stands for, which is built when it is first entered."""
        return kept(self._modes, key, build)

    def shortest_step(self, rtol: float) -> float:
        """As a part of the elapsed time. It is tiny, so that a fast transition is not taken for an end."""
        return min(1e-40, 1e-5 * rtol)

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        """Called before each run. It may move the end time."""
        return ivp

    @abstractmethod
    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry: ...

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        """What follows where the mode was stopped by anything but a user's event."""
        raise NotImplementedError

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: np.ndarray, tolerance: Tolerance
    ) -> Entry:
        """The mode that `segment` was in, entered at the coordinates y."""
        return self.begin(ivp, tolerance)[0], y

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        """The solver's ending, or a more exact one that the system knows."""
        return ending

    @abstractmethod
    def error_measures(self, ivp: InitialValueProblem, frame: Any) -> Sequence[ErrorMeasure]:
        """For the global error of steps in `frame`. At each point, the first that reaches it counts."""


_systems: dict[Hashable, Any] = {}


def kept(cache: dict[Hashable, Any], key: Hashable, build: Callable[[], Any]) -> Any:
    """cache[key], built if it is missing. A cache that is full starts again."""
    if (found := cache.get(key)) is None:
        if len(cache) >= _MOST_KEPT:
            cache.clear()
        found = cache[key] = build()
    return found


class ErrorMeasure(ABC):
    """Coordinates in which two runs are compared."""

    sizes: ErrorScale
    # If so, these coordinates are singular at ends and passages, and do not count near them.
    is_fragile = False
    # If so, they count even at points that an earlier measure reaches.
    is_additional = False

    def magnitudes(self, sizes: np.ndarray) -> np.ndarray:
        """What the errors of the coordinates count against, from rows of their absolute values."""
        return sizes

    @abstractmethod
    def __call__(self, segment: Segment, states: np.ndarray, bits: float) -> np.ndarray:
        """Rows of a segment's state in these coordinates, to `bits` of their sizes and in its arithmetic.

        A row is NaN where the coordinates do not reach.
        """
