"""The stepper's memory. Compiled code allocates nothing, and keeps no state outside these records.

Arrays of numbers have one row a variable and one column a stage. They hold the run's arithmetic, and
are read through `numbers`. Norms, errors and step sizes are floats in every arithmetic.
"""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.intervals import Enclosure
from flowlab.codegen.jit import CompiledNumber, Handle, record
from flowlab.numbers.types import FloatArray, IntArray, StoredArray

if TYPE_CHECKING:
    from scipy.sparse import sparray

# A Jacobian in floats, dense or sparse. The name is in quotes because SciPy is slow to load.
FloatMatrix: TypeAlias = "FloatArray | sparray"

# Why `advance` returned.
FINISHED, BUFFER_FULL, POSSIBLE_EVENT, REPEATED_FAILURE, STEP_TOO_SMALL, PAUSED = range(6)

# The state of an attempted step. The last three reject it.
ITERATING, CONVERGED, DIVERGED, NOT_FINITE, INACCURATE = range(5)

# Kinds of event function, as in `Role`: any zero counts, it must stay positive, or it must be positive where
# a step ends.
ZERO_CROSSING, GUARD, HINT = range(3)

# The matrices of a stored `Tableau`, transposed so that they act on rows of stages. The last, VECTORS, has
# the three rows that are named below.
A_INV, T_INV, T, CHEBYSHEV, BERNSTEIN, DEFECT, VECTORS = range(7)
NODES, EIGENVALUES, DEFECT_POINTS = range(3)

# The entries of the clock, in the run's arithmetic. The time is T0 + DIRECTION · σ, and reaches T_BOUND at
# σ = SPAN. The field is only evaluated from T_FIRST to T_BOUND. H_OLD is the last accepted step, with its
# sign.
T0, SPAN, T_FIRST, T_BOUND, DIRECTION, H_OLD = range(6)

# A record for each variable. `leads`, `follows`, `memory` and `like` are those of `ErrorScale`. `peak` is its
# largest magnitude so far, and `first_floor` holds until the peak reaches it. `perturbed` is 1 if the coarse
# run may add errors to it. On an invariant subspace it changes by `sign` times what `leader` does. If
# `is_tentative`, no trace has shown that, and it ends once their speeds differ.
TOLERANCES = np.dtype(
    [
        (x, float)
        for x in ("leads", "follows", "memory", "peak", "first_floor", "perturbed", "sign", "is_tentative")
    ]
    + [(x, np.int64) for x in ("like", "leader")],
    align=True,
)


@record
class Control(ctypes.Structure):
    """The settings, the state of the step-size controller, and the work done."""

    rtol: float
    # The error that Newton's iteration may leave, as a fraction of the tolerance.
    newton_tol: float
    # The number of points at which the defect is sampled: 2 for dense output, and otherwise 1.
    defect_points: int
    # Whether the run is one of a checked pair, whether it is the coarse one, and whether f ignores t.
    is_checked: int
    is_perturbed: int
    is_autonomous: int
    # The least random error, as a part of the tolerance.
    least_error: float
    # The relative error of J's entries, and the least Re λ that counts as growth.
    jacobian_error: float
    least_growth: float
    min_step: float
    max_step: float
    max_first_step: float
    # The steps in the buffer, and how many it may take.
    steps: int
    capacity: int
    # The attempts that are left before Python gets a turn, in which it hears Ctrl-C.
    attempts: int

    # The size of the next step, or 0 if it is yet to be chosen, and the most by which it may then grow.
    h_abs: float
    max_factor: float
    # The index of the current order in `Method.stage_counts`.
    order_index: int
    # The degree of the last accepted step's polynomial: 0 at the start, then 1 until a step is accepted.
    degree: int
    # The error of the last accepted step, or 0 if there is none at this order.
    error_old: float
    # Newton's last contraction rate, or 1 at the start and after a rejection.
    rate: float
    # The length of the step that the factors are for, and γ/h in the real one.
    h_factored: float
    shift: float
    # A count of rejections that fades with each accepted step, and the reason for the last.
    failures: float
    last_failure: int
    # For this Jacobian: the largest |λ| of a growing mode, or 0 if none is known, and a bound on that.
    growth: float
    growth_bound: float
    # That mode's Re λ, and the e-folds that it has grown by since it alone began to keep the steps short.
    growth_rate: float
    e_folds: float
    # When the growth was last found: the size of J's entries off the diagonal, and the number of inexact
    # variables.
    coupling: float
    inexact: float
    # The direction of the run, as 1 or −1, and the state of the random number generator.
    direction: float
    seed: float
    # The steps of this segment that were rejected for a growth far below the coupling.
    doubtful: int
    # Whether the bounds allow a zero of an event function in the last step, and how many `cuts` they gave.
    may_vanish: int
    cuts: int
    # The most that the search of the field left unresolved on a piece, as a part of the tolerance.
    neglected: float

    # The counters of `Work`.
    rejected: int
    calls: int
    jacobians: int
    factorisations: int


class Search(NamedTuple):
    """The memory of the search between the samples."""

    field: Enclosure
    events: Enclosure
    # The Chebyshev coefficients of the step that is being searched.
    series: StoredArray
    # The fractions of it between which zeros of the event functions are to be looked for.
    cuts: FloatArray
    # Whether `field` bounds a mode's `ingredients`, and not its velocities.
    has_ingredients: bool


class Equation(NamedTuple):
    """A mode as compiled code sees it: its kernels, the kind of each event function, and `TOLERANCES`."""

    field: Handle
    events: Handle
    event_kinds: IntArray
    tolerances: NDArray[np.void]
    search: Search


class Step(NamedTuple):
    """A step of signed length h from y, at the distance `sigma` along the segment, with s stages."""

    y: StoredArray
    sigma: CompiledNumber
    h: CompiledNumber
    s: int
    tableau: StoredArray
    clock: StoredArray


class Method(NamedTuple):
    """The stage counts on offer, and the tableau of each."""

    stage_counts: IntArray
    tableaux: StoredArray


class Stages(NamedTuple):
    """The working memory of one step."""

    # The stage increments Y − y, the time and the state at each stage, and the field there.
    Z: StoredArray
    X: StoredArray
    F: StoredArray
    # Scratch. The linear solver takes its right-hand sides from S, and leaves the solutions in R.
    S: StoredArray
    R: StoredArray
    # The Chebyshev coefficients of the last accepted step, and the matrix that extrapolates them.
    polynomial: StoredArray
    extrapolation: StoredArray
    # The event functions at the nodes and at the start, and their Bernstein coefficients.
    events: StoredArray
    hull: StoredArray
    # The error allowed in each variable, and its absolute part.
    scale: FloatArray
    atol: FloatArray
    # 0 for a variable that is exact so far, and 1 for any other.
    inexact: FloatArray
    # A random vector, and the error that is made from it, for `perturbation.py`.
    random: FloatArray
    error: FloatArray


class Memory(NamedTuple):
    """What the Python side of a linear solver shares with the compiled loop."""

    control: Control
    tolerances: NDArray[np.void]
    stages: Stages


class Buffer(NamedTuple):
    """The accepted steps, as a `Segment` holds them, and the clock that turns `sigma` into time."""

    sigma: StoredArray
    y: StoredArray
    coefficients: StoredArray
    clock: StoredArray
