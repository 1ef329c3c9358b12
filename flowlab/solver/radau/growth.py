"""The growing modes of a small Jacobian, for one run and for SIMD lanes.

A long L-stable step damps every mode, and its error estimate cannot see one that is below the tolerance. So
h|λ| is kept small for each eigenvalue λ that has a positive real part.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.jit import CompiledNumber, Mask, count, deferred, inlined, jitable, nearest_float, where
from flowlab.numbers.types import FloatArray, NumberArray, StoredArray
from flowlab.solver.radau.eigenvalues import diagonalise
from flowlab.solver.radau.layout import Control
from flowlab.solver.radau.lu import eliminate_real

# A mode does not count if it grows by less than this many e-folds in the whole run.
SLIGHT_GROWTH = 0.1
# An eigenvalue this far below the entries of its matrix may need more bits than the field does.
ILL_CONDITIONED = 1e6
# The quick tests take up to this many pairs of LR steps.
_LR_ROUNDS = 3


@jitable
def resolved(s: int) -> float:
    """The largest h|λ| at which a step with s stages resolves a growing mode.

    Over the time 1/|λ|, three stages then err by 1e-5, and more stages by 3e-7 or less.
    """
    return 0.55 * (s - 2)


@jitable
def is_limiting(h_times_growth: CompiledNumber, s: int) -> Mask:
    """Whether a growing mode is near enough to `resolved` to be what limits the step."""
    return h_times_growth > 0.7 * resolved(s)


@inlined
def set_floats(J: StoredArray, direction: float, A: FloatArray) -> None:
    """Set A to J, in floats and in the direction of the run."""
    for i in range(len(A)):
        for j in range(len(A)):
            A[i, j] = direction * nearest_float(J[i, j])


@inlined
def restrict(A: NumberArray, tolerances: NDArray[np.void], inexact: FloatArray) -> None:
    """Restrict the Jacobian A, in place, to the subspace in which errors can arise."""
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
def is_cleared(A: FloatArray, radius: CompiledNumber, M: FloatArray, B: FloatArray) -> Mask:
    """Whether quick tests show that |λ| ≤ radius for all growing modes of A. M and B are scratch.

    The tests are Gershgorin's, Bendixson's, and then Gershgorin's again after steps of the LR algorithm.
    """
    for i in range(len(A)):
        for j in range(len(A)):
            B[i, j] = -A[i, j]
        B[i, i] += radius
    is_clear = _by_gershgorin(B, radius, M)
    for attempt in range(1 + _LR_ROUNDS):
        if count(where(is_clear, 0.0, 1.0) > 0.0) == 0:
            break
        if attempt == 0:
            is_clear = is_clear | _by_bendixson(A, radius, M)
        else:
            _lr_step(B, M)
            _lr_step(B, M)
            is_clear = is_clear | _by_gershgorin(B, radius, M)
    return is_clear


@jitable
def _by_gershgorin(B: FloatArray, radius: CompiledNumber, M: FloatArray) -> Mask:
    """Whether Gershgorin's discs, in the best diagonal scaling, clear A = radius · I − B.

    They do if zI − A is an H-matrix for each z with Re z ≥ 0 and |z| ≥ radius. That holds if the comparison
    matrix with the least such diagonal has positive pivots.
    """
    for i in range(len(B)):
        for j in range(len(B)):
            M[i, j] = -abs(B[i, j])
        decay = B[i, i] - radius
        M[i, i] = where(decay > 0.0, math.sqrt(decay * decay + radius * radius), B[i, i])
    return _has_positive_pivots(M)


@jitable
def _by_bendixson(A: FloatArray, radius: CompiledNumber, M: FloatArray) -> Mask:
    """Whether Bendixson's rectangle clears A. For a symmetric A this test is sharp.

    The skew part bounds Im λ, and the symmetric part Re λ.
    """
    height = 0.0
    for i in range(len(A)):
        skew = 0.0
        for j in range(len(A)):
            M[i, j], skew = -0.5 * (A[i, j] + A[j, i]), skew + 0.5 * abs(A[i, j] - A[j, i])
        height = max(height, skew)
    width = math.sqrt(max(radius * radius - height * height, 0.0))
    for i in range(len(A)):
        M[i, i] += width
    return _has_positive_pivots(M)


@jitable
def _lr_step(B: FloatArray, M: FloatArray) -> None:
    """Replace B = LR by RL, which has the same eigenvalues. Those of a stiff B soon show on the diagonal."""
    n = len(B)
    for i in range(n):
        for j in range(n):
            M[i, j] = B[i, j]
    for k in range(n):
        pivot = M[k, k]
        eliminate_real(M, k)
        M[k, k] = pivot
    for i in range(n):
        for j in range(n):
            total = M[i, j] if i <= j else M[i, i] * 0.0
            for k in range(max(i, j + 1), n):
                total += M[i, k] * M[k, j]
            B[i, j] = total


@jitable
def _has_positive_pivots(M: FloatArray) -> Mask:
    """Whether elimination without pivoting meets only positive pivots. M is overwritten."""
    are_positive = M[0, 0] > 0.0
    for k in range(1, len(M)):
        if count(are_positive) == 0:
            break
        eliminate_real(M, k - 1)
        are_positive = are_positive & (M[k, k] > 0.0)
    return are_positive


@deferred
def fastest_growth(
    A: FloatArray, least: float, jacobian_error: float, scratch: NDArray[np.complex128]
) -> tuple[complex, float]:
    """The largest eigenvalue with Re λ > `least`, or 0, and the size of the entries that couple variables.

    `jacobian_error` is relative, and `scratch` is complex.
    """
    for i in range(len(A)):
        for j in range(len(A)):
            scratch[i, j] = A[i, j]
    coupling, fastest = diagonalise(scratch), 0j
    for i in range(len(A)):
        if scratch[i, i].real > max(least, jacobian_error * coupling) and abs(scratch[i, i]) > abs(fastest):
            fastest = scratch[i, i]
    return fastest, coupling


@jitable
def set_growth(control: Control, fastest: complex) -> None:
    """Record the largest growing eigenvalue, which is 0 if no mode grows."""
    control.growth = control.growth_bound = abs(fastest)
    control.growth_rate = fastest.real
