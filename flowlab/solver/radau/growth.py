"""The growing modes of a small Jacobian, for one run and for SIMD lanes.

A long L-stable step damps every mode, and its error estimate cannot see one that is below the tolerance. So
h|λ| is kept small for each eigenvalue λ that has a positive real part.
"""

from __future__ import annotations

import math

import numpy as np

from flowlab.codegen.jit import Mask, Real, count, inlined, jitable, nearest_float, where
from flowlab.solver.radau.eigenvalues import diagonalise
from flowlab.solver.radau.lu import eliminate_real

# A mode does not count if it grows by less than this many e-folds in the whole run.
SLIGHT_GROWTH = 0.1
# An eigenvalue this far below the entries of its matrix may need more bits than the field does.
ILL_CONDITIONED = 1e6


@jitable
def resolved(s: int) -> float:
    """The largest h|λ| for s stages. In the time 1/|λ| three err by 1e-5, and more by 3e-7 or less."""
    return 0.55 * (s - 2)


@inlined
def set_floats(J: np.ndarray, direction: float, A: np.ndarray) -> None:
    """Set A to J, in floats and in the direction of the run."""
    for i in range(len(A)):
        for j in range(len(A)):
            A[i, j] = direction * nearest_float(J[i, j])


@inlined
def restrict(A: np.ndarray, tolerances: np.ndarray, inexact: np.ndarray) -> None:
    """Leave of a Jacobian only its action on the subspace in which errors can arise."""
    n, leaders, signs = len(A), tolerances["leader"], tolerances["sign"]
    for j in range(n):
        # Variations share their J with the state, and may leave any subspace that it keeps to.
        is_follower, weight = len(inexact) == n and leaders[j] != j, 0.0
        for block in range(j, len(inexact), n):
            weight = max(weight, inexact[block] * abs(signs[block]))
        if is_follower or count(weight == 0.0):
            for i in range(n):
                if is_follower:
                    A[i, leaders[j]] += signs[j] * A[i, j]
                kept = where(is_follower, 0.0, weight)
                A[i, j], A[j, i] = A[i, j] * kept, A[j, i] * kept


@inlined
def is_cleared(A: np.ndarray, radius: Real, M: np.ndarray) -> Mask:
    """Whether one of two quick tests shows that |λ| ≤ radius for all growing modes. M is scratch."""
    n = len(A)
    # Gershgorin's discs, in the best of all scalings: z − A is an H-matrix for every z that is in question.
    for i in range(n):
        for j in range(n):
            M[i, j] = -abs(A[i, j])
        M[i, i] = where(A[i, i] < 0.0, math.sqrt(A[i, i] * A[i, i] + radius * radius), radius - A[i, i])
    is_clear = _has_positive_pivots(M)
    if count(where(is_clear, 0.0, 1.0) > 0.0) == 0:
        return is_clear

    # Bendixson's rectangle: the skew part bounds Im λ, and the symmetric part Re λ. It decides if A = Aᵀ.
    height = 0.0
    for i in range(n):
        skew = 0.0
        for j in range(n):
            M[i, j], skew = -0.5 * (A[i, j] + A[j, i]), skew + 0.5 * abs(A[i, j] - A[j, i])
        height = max(height, skew)
    width = math.sqrt(max(radius * radius - height * height, 0.0))
    for i in range(n):
        M[i, i] += width
    return is_clear | _has_positive_pivots(M)


@jitable
def _has_positive_pivots(M: np.ndarray) -> Mask:
    are_positive = M[0, 0] > 0.0
    for k in range(1, len(M)):
        if count(are_positive) == 0:
            break
        eliminate_real(M, k - 1)
        are_positive = are_positive & (M[k, k] > 0.0)
    return are_positive


@jitable
def fastest_growth(
    A: np.ndarray, least: float, jacobian_error: float, scratch: np.ndarray
) -> tuple[float, float]:
    """The largest |λ| with Re λ > `least`, or 0, and the size of the entries that couple the variables.

    `jacobian_error` is relative, and `scratch` is complex.
    """
    for i in range(len(A)):
        for j in range(len(A)):
            scratch[i, j] = A[i, j]
    coupling, fastest = diagonalise(scratch), 0.0
    for i in range(len(A)):
        if scratch[i, i].real > max(least, jacobian_error * coupling):
            fastest = max(fastest, abs(scratch[i, i]))
    return fastest, coupling
