"""The growing modes of a large Jacobian, dense or sparse. `growth.py` says why they matter."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from flowlab.numbers.types import FloatArray, IntArray
from flowlab.solver.radau.layout import FloatMatrix
from flowlab.solver.radau.superlu import shifted_factors, shifted_solver

# Up to this many coupled unknowns, all the eigenvalues are computed.
_MOST_DIRECT = 200
# Arnoldi's method is run for shifts this far apart. It goes on in rounds while it suspects a growing mode.
_SHIFT_RATIO, _ROUNDS = 12.0, (24, 60, 120)
# It sees modes down to this part of its least shift.
REACH = 1 / 8


def restricted(J: FloatMatrix, leaders: IntArray, signs: FloatArray) -> FloatMatrix:
    """J on the subspace in which each variable is its sign times its leader."""
    n = len(leaders)
    free, moving = np.flatnonzero((leaders == np.arange(n)) & (signs != 0)), np.flatnonzero(signs)
    if len(free) == n:
        return J
    basis = sparse.csc_array((signs[moving], (moving, leaders[moving])), shape=(n, n))[:, free]
    return (J @ basis)[free]


def growth_bound(J: FloatMatrix) -> float:
    """A bound on |λ| for all growing modes.

    It is the least of those from Gershgorin's discs by rows and by columns, and from Bendixson's rectangle.
    """
    diagonal = J.diagonal()

    def radii(matrix: FloatMatrix, centres: FloatArray | float = 0) -> FloatArray:
        return abs(matrix).sum(axis=1) - centres

    def reach(radius: FloatArray) -> float:
        left = np.sqrt(np.maximum(radius**2 - diagonal**2, 0))
        return np.where(diagonal < 0, left, diagonal + radius).max(initial=0)

    width = (diagonal + radii(J + J.T) / 2 - abs(diagonal)).max(initial=0)
    rectangle = width and math.hypot(width, radii(J - J.T).max() / 2)
    return min(rectangle, reach(radii(J, abs(diagonal))), reach(radii(J.T, abs(diagonal))))


def fastest_growth(J: FloatMatrix, radius: float, least: float, jacobian_error: float) -> complex:
    """The largest eigenvalue with Re λ > `least`, or 0. A large block is searched from `radius` up.

    `jacobian_error` is the relative error of the entries.
    """
    found = [0j]
    for blocks in _diagonal_blocks(J):
        if isinstance(blocks, np.ndarray) and blocks.ndim == 3:
            couplings = abs(blocks * (1 - np.eye(blocks.shape[1])))
            couplings = np.sqrt(couplings * couplings.transpose(0, 2, 1)).max(axis=(1, 2))
            values = np.linalg.eigvals(blocks)
            is_growing = values.real > np.maximum(least, jacobian_error * couplings)[:, None]
            found.extend(values[is_growing])
        else:
            noise = jacobian_error * math.sqrt(abs(blocks * blocks.T).max())
            found.extend(_of_coupled(blocks, radius, max(least, noise)))
    return complex(max(found, key=abs))


def _diagonal_blocks(J: FloatMatrix) -> Iterator[FloatMatrix]:
    """The diagonal blocks of J's block triangular form.

    Small ones of one size are stacked in an array with three axes, and large ones come singly.
    """
    J, is_dense = sparse.csr_array(J), isinstance(J, np.ndarray)
    labels = connected_components(J != 0, connection="strong")[1]
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    for size in np.unique(sizes).tolist():
        members = order[sizes[labels[order]] == size].reshape(-1, size)
        if size > _MOST_DIRECT:
            yield from (J[block][:, block].toarray() if is_dense else J[block][:, block] for block in members)
        else:
            rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
            yield J[rows.ravel(), columns.ravel()].reshape(rows.shape)


def _of_coupled(J: FloatMatrix, radius: float, least: float) -> Iterator[complex]:
    """Growing eigenvalues of a large irreducible block, by Arnoldi's method at shifts from `radius` up."""
    bound = growth_bound(J)
    if bound <= least or _is_below((J + J.T) / 2, least):
        return
    shift = min(max(radius, least), bound)
    while shift < bound * math.sqrt(_SHIFT_RATIO):
        yield from (value * min(1, bound / abs(value)) for value in _by_arnoldi(J, shift, least))
        shift *= _SHIFT_RATIO


def _is_below(symmetric: FloatMatrix, shift: float) -> bool:
    """Whether all eigenvalues of a symmetric matrix are below `shift`, by Cholesky's test."""
    if isinstance(symmetric, np.ndarray):
        return linalg.lapack.dpotrf(shift * np.eye(len(symmetric)) - symmetric)[1] == 0
    factors = shifted_factors(symmetric, shift)
    return factors is not None and all((factors.perm_r == factors.perm_c) & (factors.U.diagonal() > 0))


def _by_arnoldi(J: FloatMatrix, shift: float, least: float) -> list[complex]:
    """The growing eigenvalues that a Krylov space of (shift − J)⁻¹ shows, which are mostly near the shift.

    An estimate that has not converged by the last round counts as growth, which errs towards short steps.
    """
    if (solve := shifted_solver(J, shift)) is None:
        return [shift]
    basis, H = np.empty((_ROUNDS[-1] + 1, J.shape[0])), np.zeros((_ROUNDS[-1] + 1, _ROUNDS[-1]))
    basis[0] = np.random.default_rng(0).standard_normal(J.shape[0])
    basis[0] /= np.linalg.norm(basis[0])
    for m in range(1, _ROUNDS[-1] + 1):
        w = solve(basis[m - 1]) * shift
        for _ in range(2):
            H[:m, m - 1] += (parts := basis[:m] @ w)
            w -= parts @ basis[:m]
        H[m, m - 1] = length = np.linalg.norm(w)
        if not math.isfinite(length):
            return [shift]
        is_invariant = length <= 1e-13 * abs(H).max()
        if is_invariant or m in _ROUNDS:
            ritz, vectors = np.linalg.eig(H[:m, :m])
            values = shift * (1 - 1 / np.where(ritz == 0, 1e-300, ritz))
            errors = shift * (length * abs(vectors[-1]) + 1e-14) / np.maximum(abs(ritz) ** 2, 1e-100)
            # Those far from the shift are left to another.
            is_growing = (values.real > least) & (abs(values) < shift * _SHIFT_RATIO**2)
            if is_invariant or np.all(errors[is_growing] < values.real[is_growing] / 10):
                break
        basis[m] = w / length
    return values[is_growing].tolist()
