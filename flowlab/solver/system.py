"""The solver's input: an initial value problem for a hybrid system.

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

from gmpy2 import mpq

from flowlab.codegen.functions import Function, Traced
from flowlab.codegen.jacobians import Jacobian
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.types import ExactArray, FloatArray, IntArray, StoredArray
from flowlab.solver.ends import Ending
from flowlab.solver.solution import DenseSolution, LocatedEvent, Segment

Structure = TypeVar("Structure", bound=Hashable)
Parameters = TypeVar("Parameters")
Value = TypeVar("Value")

# The most systems that are kept, and the most modes or steppers that one of them keeps.
_MOST_KEPT = 64


@dataclass(frozen=True)
class Tolerance:
    """The local error control of one run."""

    rtol: float
    # Without `atol`, the absolute tolerance is rtol times each coordinate's floor.
    atol: tuple[float, ...] | None = None
    _: KW_ONLY
    # Whether the error between the ends of a step is controlled too, as dense output needs.
    dense: bool = False
    # `checked` marks the two runs of a global error estimate, which take more care. `dither` marks the coarse
    # one, which rounds its inputs differently and adds a random error to each step.
    checked: bool = False
    dither: bool = False
    # A factor that lowers all the floors, for components that fall below theirs and rise again.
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
        """The narrowest arithmetic that has `bits`."""
        return Arithmetic.holding(self.bits)


class Role(Enum):
    """What the zero of an event function means."""

    # The zeros are located and listed.
    EVENT = auto()
    # The function is positive while the mode is valid. Its zero is located, and ends the mode.
    GUARD = auto()
    # If the function is negative at the end of a step, another mode would do better.
    HINT = auto()


@dataclass(frozen=True)
class EventSpec:
    """What the solver does with one output of a mode's event function."""

    role: Role
    # The index of a user's event, or a word that the system understands.
    name: int | str
    # 1 counts only rising zeros, −1 only falling ones, and 0 both.
    direction: int = 0
    stops: bool = True
    # Whether being negative at the start of the whole run counts as a zero.
    is_level: bool = False
    # If positive, the run ends at the `count`-th zero, even though `stops` is false.
    count: int = 0

    @property
    def is_users(self) -> bool:
        """Whether a user wrote the function."""
        return isinstance(self.name, int) and not self.is_level


@dataclass(frozen=True)
class ErrorScale:
    """The size against which the error of each variable is measured:

        sizeᵢ = max(|yᵢ|, floorᵢ, memory · peakᵢ, followsᵢ · maxⱼ leadsⱼ |yⱼ|),

    where peakᵢ is the largest |yᵢ| so far. The last term lets several variables be measured as one vector.
    With `like`, it is also at least the size of the variable that has the index likeᵢ.
    """

    floor: Sequence[float] | FloatArray
    leads: FloatArray | Sequence[float] | float = 0.0
    follows: FloatArray | Sequence[float] | float = 0.0
    memory: float = 0.0
    like: IntArray | None = None


@dataclass(frozen=True)
class Mode:
    """One smooth field in fixed coordinates, with the event functions that may end it.

    The functions take the time and the state, which is the coordinates less `origin`.
    """

    field: Function
    sizes: ErrorScale
    event_function: Function | None = None
    event_specs: tuple[EventSpec, ...] = ()
    _: KW_ONLY
    origin: ExactArray | None = None
    # The system's description of the coordinates. It is stored with the steps, and the solver only hashes and
    # compares it.
    frame: Any = None
    # Whether the independent variable is another parameter σ. The time is then the last variable of the
    # state.
    reparametrised: bool = False
    # Whether the field's rounding errors are known to be harmless, so are only measured on signs of trouble.
    is_well_conditioned: bool = False
    # Whether a user wrote the field, so that nothing bounds how much cancels in it.
    may_cancel: bool = False
    # Bits that the event function loses by cancellation.
    event_guard_bits: float = 0.0
    # The guards that have just been crossed, and so start at zero.
    just_crossed: tuple[int | str, ...] = ()
    # An upper bound on the length of the first step.
    first_step: float = math.inf
    # Whether the field and the guards may have features far narrower than a step. `radau/features.py` then
    # searches each step for them.
    is_searched: bool = False
    # For a field that is not searched itself: the values of the users' functions in it, which are searched.
    ingredients: Traced | None = None
    # Whether the guards are those of a user's branches, and so are searched even if the field is not.
    has_user_guards: bool = False
    # Newton's iteration takes this in place of the field's own derivative.
    jacobian: Jacobian | None = None
    # For variational equations: the field of the last variables. The others are their variations, and share
    # their LU factors.
    varied: Traced | None = None
    # The indices of variables that only hold parameters.
    parameters: tuple[int, ...] = ()

    @functools.cached_property
    def has_unsearched_features(self) -> bool:
        """Whether a user's function cannot be traced, so that only its samples are known."""
        if self.is_searched and not isinstance(self.field, Traced):
            return True
        has_events = any(spec.is_users for spec in self.event_specs)
        return has_events and not isinstance(self.event_function, Traced)

    @property
    def has_kinks(self) -> bool:
        """Whether the field may jump where it has no guard. `branches.modes.with_guards` adds those."""
        return isinstance(self.field, Traced) and self.field.program.trace(FLOAT64.bits)[0].has_kinks

    @functools.cached_property
    def has_levels(self) -> bool:
        """Whether some event counts if its function is negative at the start of the run."""
        return any(spec.is_level for spec in self.event_specs)


# A reparametrised mode has an event of this name, which vanishes at the end time.
TIME_LEFT = "time left"

# A mode, and the coordinates at which it is entered.
Entry = tuple[Mode, ExactArray]


@dataclass(frozen=True, eq=False)
class InitialValueProblem:
    """A hybrid system with a start, a span of time, and limits on the steps."""

    system: HybridSystem
    t0: mpq
    t_end: mpq
    # The start, in the form that the system's `begin` takes.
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
    """A set of modes, with the transitions between them.

    A system is built once, and run from any start. `structure` decides its code, and `parameters` are data.
    """

    # True if some function computes only in float64, so that no wider arithmetic would help.
    floats_only = False
    # Whether the field may have jumps that no guard locates.
    may_jump = False
    # Whether `transition` ends a run whose transitions accumulate, so that the solver need not.
    detects_zeno = False
    # A transition takes about as long as this many calls of a field in Python.
    transition_cost = 1000

    def __init__(self, structure: Structure, parameters: Parameters) -> None:
        self.structure, self.parameters = structure, parameters
        # The cache of `stepper_for`. A system that wraps this one keeps its cache in here too.
        self.steppers: dict[Hashable, Any] = {}
        self._modes: dict[Hashable, Mode] = {}

    @classmethod
    def built(cls, structure: Structure, parameters: Parameters) -> Self:
        """A system with this structure and these parameters, which reuses that of an earlier call."""
        system = kept(_systems, (cls, structure), lambda: cls(structure, parameters))
        if system.parameters != parameters:
            system = _systems[cls, structure] = system.with_parameters(parameters)
        return system

    def with_parameters(self, parameters: Parameters) -> Self:
        """This system with other parameters. It shares the steppers, and traces and compiles nothing."""
        system = type(self)(self.structure, parameters)
        system.steppers = self.steppers
        return system

    def mode(self, key: Hashable, build: Callable[[], Mode]) -> Mode:
        """The mode that `key` stands for, which is built when it is first entered."""
        return kept(self._modes, key, build)

    def shortest_step(self, rtol: float) -> float:
        """The least step size, as a fraction of the elapsed time.

        It is tiny, so that a fast transition is not taken for a singularity.
        """
        return min(1e-40, 1e-5 * rtol)

    def prepare(self, ivp: InitialValueProblem, tolerance: Tolerance) -> InitialValueProblem:
        """The problem as the run is to solve it, perhaps with another end time. Called before each run."""
        return ivp

    @abstractmethod
    def begin(self, ivp: InitialValueProblem, tolerance: Tolerance) -> Entry:
        """The first mode, and the start in its coordinates."""

    def transition(self, mode: Mode, event: LocatedEvent, tolerance: Tolerance) -> Entry | Ending:
        """The next mode or the end, after a guard, a hint or one of the system's events stopped `mode`."""
        raise NotImplementedError

    def resume(
        self, ivp: InitialValueProblem, segment: Segment, y: ExactArray, tolerance: Tolerance
    ) -> Entry:
        """The mode that `segment` was in, entered at the coordinates y."""
        return self.begin(ivp, tolerance)[0], y

    def explain(self, ivp: InitialValueProblem, solution: DenseSolution, ending: Ending) -> Ending:
        """The solver's ending, or a more exact one that the system knows."""
        return ending

    @abstractmethod
    def error_measures(self, ivp: InitialValueProblem, frame: Any) -> Sequence[ErrorMeasure]:
        """The coordinates in which the global error of steps in `frame` is measured.

        At each point, the first measure that is defined there counts.
        """


_systems: dict[Hashable, Any] = {}


def kept(cache: dict[Hashable, Value], key: Hashable, build: Callable[[], Value]) -> Value:
    """cache[key], which is built if it is missing. A cache that is full is emptied first."""
    if (found := cache.get(key)) is None:
        if len(cache) >= _MOST_KEPT:
            cache.clear()
        found = cache[key] = build()
    return found


class ErrorMeasure(ABC):
    """Coordinates in which two runs are compared."""

    sizes: ErrorScale
    # Whether these coordinates are singular at ends and passages, and so do not count near them.
    is_fragile = False
    # Whether they count even at points where an earlier measure is defined.
    is_additional = False

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        """The sizes that errors are relative to, from rows of the coordinates' absolute values."""
        return sizes

    @abstractmethod
    def __call__(self, segment: Segment, states: StoredArray, bits: float) -> StoredArray:
        """Convert rows of a segment's state to these coordinates, in the segment's arithmetic.

        They are right to `bits`, relative to their sizes. A row is NaN where the coordinates are not defined.
        """
