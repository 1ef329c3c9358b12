"""From ∇f to the direction of a natural step. These are compiled into the loop, and allocate nothing."""

from __future__ import annotations

from flowlab.codegen.jit import jitable
from flowlab.numbers.types import FloatArray

# A pivot that is a smaller share of its diagonal entry than this has less than two digits left.
_LOST = 1e-14


@jitable
def solve_damped(
    fisher: FloatArray, damping: float, factor: FloatArray, g: FloatArray, h: FloatArray
) -> bool:
    """h = (G + λI)⁻¹g by LDLᵀ, with G in the first column of `fisher`. False if that matrix is singular."""
    size = len(h)
    # L goes below the diagonal of `factor`, 1/D on it, and DLᵀ above.
    for i in range(size):
        pivot = diagonal = fisher[i * size + i, 0] + damping
        forward = g[i]
        for j in range(i):
            entry = fisher[i * size + j, 0]
            for k in range(j):
                entry -= factor[k, i] * factor[j, k]
            factor[j, i], factor[i, j] = entry, entry * factor[j, j]
            pivot -= entry * factor[i, j]
            forward -= factor[i, j] * h[j]
        if not pivot > _LOST * diagonal:
            return False
        factor[i, i], h[i] = 1 / pivot, forward
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            h[i] -= factor[i, j] * h[j]
        h[i] *= factor[i, i]
    return True


@jitable
def track_inverse(inverse: FloatArray, rate: float, first_order: bool, g: FloatArray, h: FloatArray) -> bool:
    """Set h = Pg, and update P = G⁻¹ for G ← (1 − ε)G + εggᵀ, where ε is the `rate`.

    Return False if P would cease to be positive definite.
    """
    for i in range(len(h)):
        h[i] = 0.0
    for j in range(len(h)):
        for i in range(len(h)):
            h[i] += inverse[j, i] * g[j]
    length = 0.0
    for i in range(len(h)):
        length += g[i] * h[i]
    growth = 1 + rate if first_order else 1 / (1 - rate)
    share = rate / (1 + rate if first_order else 1 - rate + rate * length)
    if not (length >= 0 and share * length < 1):
        return False
    _remove(inverse, share, h, growth)
    return True


@jitable
def damp_inverse(inverse: FloatArray, amount: float, k: int, column: FloatArray) -> None:
    """Update P = G⁻¹ for the addition of `amount` to the k-th diagonal entry of G."""
    for i in range(len(column)):
        column[i] = inverse[k, i]
    _remove(inverse, amount / (1 + amount * column[k]), column, 1.0)


@jitable
def _remove(inverse: FloatArray, share: float, h: FloatArray, growth: float) -> None:
    """P ← (P − share · hhᵀ) · growth."""
    # h[i] * h[j] comes first, to keep P exactly symmetric: any asymmetry would grow at every step.
    for i in range(len(h)):
        for j in range(len(h)):
            inverse[i, j] = (inverse[i, j] - share * (h[i] * h[j])) * growth
