"""The arrays that the stepper works on. It allocates nothing, and keeps no state outside them.

Arrays of numbers have one row a variable and one column a stage. They hold the run's arithmetic, and
are read through `numbers`. Sizes, errors and step lengths are floats in every arithmetic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

# Why the stepper returned.
DONE, FULL, FLAGGED, TROUBLE, SHORT = range(5)

# Why a step failed.
NO_FAULT, INACCURATE, DIVERGED, NOT_FINITE = range(4)

# Kinds of watch: it should keep its sign, or stay positive, or be positive where a step ends.
SIGNED, POSITIVE, HINT = range(3)

# The matrices of one tableau, transposed so that they act on rows of stages. The last holds its vectors.
SLOPES, TO_MODES, FROM_MODES, CHEBYSHEV, BERNSTEIN, PROBING, VECTORS = range(7)
NODES, EIGENVALUES, PROBES = range(3)

# `clock`. The time is ORIGIN + DIRECTION · σ, for σ from 0 to SPAN, where it is LIMIT.
ORIGIN, SPAN, LIMIT, DIRECTION, LAST_STEP = range(5)

# `dials`: what is asked, and then what the stepper remembers.
RTOL, NEWTON_TOL, DENSE, MAX_STEP, MIN_STEP, RESOLUTION, FIRST_STEP = range(7)
STEP, LAST_ERROR, RATE, STRAIN, FACTORED_STEP, GROWTH = range(7, 13)
DIALS = 13

# `counts`. DEGREE is that of the last step's polynomial. The last four are the work done.
ROW, ROOM, RUNG, DEGREE, FAULT, CAUTIONS, UNSTABLE, REJECTED, CALLS, JACOBIANS, FACTORISATIONS = range(11)
COUNTS = 11

# Requests to the delegate for the linear algebra. A positive one is to solve for that many probes.
PREPARE, SOLVE_STAGES = -1, 0

# `bounds`: one row each, and one column a variable. See `control.weigh`.
ATOL, LEADS, FOLLOWS, MEMORY, PEAK, SCALE = range(6)


class Equation(NamedTuple):
    field: Any
    field_parameters: np.ndarray
    tangent: Any
    tangent_parameters: np.ndarray
    watch: Any
    watch_parameters: np.ndarray
    kinds: np.ndarray


class Method(NamedTuple):
    # The stage counts on offer, and a table for each.
    ladder: np.ndarray
    tables: np.ndarray


class Control(NamedTuple):
    clock: np.ndarray
    dials: np.ndarray
    counts: np.ndarray
    bounds: np.ndarray


class Stages(NamedTuple):
    Z: np.ndarray
    # The time and the state at each stage, and the field there.
    X: np.ndarray
    F: np.ndarray
    # Two arrays for passing results, and the Chebyshev coefficients of the last step.
    R: np.ndarray
    S: np.ndarray
    last: np.ndarray
    extrapolation: np.ndarray
    watched: np.ndarray


class Linear(NamedTuple):
    # Inputs of the tangent kernel: the point in every column, above an identity matrix.
    seeds: np.ndarray
    J: np.ndarray
    factors: np.ndarray
    pivots: np.ndarray
    # If so, the arrays above are not used, and this kernel takes requests.
    is_delegated: bool
    delegate: Any


class Log(NamedTuple):
    sigma: np.ndarray
    y: np.ndarray
    coefficients: np.ndarray
