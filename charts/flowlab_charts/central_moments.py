"""The blow-down chart of k units with scalar w: the first 2k moments of the measure Σ vᵢ[wᵢ].

They are its mass r, its mean s, and its central moments m₂, …, m₂ₖ₋₁, which are divided by r. The Fisher
matrix stays regular in them as the units meet. The other weights follow, in their order.

The wᵢ − s are the zeros of the measure's orthogonal polynomial of degree k. A polynomial is the list of its
coefficients, with the constant first.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flowlab_charts.chart import DISTANCE_FLOOR, AtlasChart
from flowlab_charts.types import FloatArray, Number, NumberArray, Vector
from flowlab_charts.units import HiddenUnits


class Recurrence(NamedTuple):
    """The recurrence pⱼ₊₁ = (y − αⱼ) pⱼ − (normsⱼ / normsⱼ₋₁) pⱼ₋₁, and the last polynomial that it gives."""

    alphas: list[Number]
    norms: list[Number]
    polynomial: NumberArray


def recurrence(moments: Sequence[Number]) -> Recurrence:
    """The three-term recurrence of the monic orthogonal polynomials of a measure with these 2k moments."""
    k, given = len(moments) // 2, np.array(moments, dtype=object)
    before, p = np.zeros(k + 1, dtype=object), np.array([1] + [0] * k, dtype=object)
    alphas: list[Number] = []
    norms: list[Number] = []
    for j in range(k):
        # pⱼ is orthogonal to all lower powers, so only its two leading terms count in a product.
        norm, following = (p[: j + 1] @ given[first : first + j + 1] for first in (j, j + 1))
        alphas.append(following / norm + (p[j - 1] if j else 0))
        before, p = p, np.roll(p, 1) - p * alphas[-1] - before * (norm / norms[-1] if j else 0)
        norms.append(norm)
    return Recurrence(alphas, norms, p)


def power_sums(q: NumberArray) -> list[Number]:
    """The first 2k power sums of the zeros of q, which is monic of degree k, by Newton's identities."""
    k = len(q) - 1
    sums: list[Number] = [k + 0 * q[0]]
    for n in range(1, 2 * k):
        sums.append(-sum(q[k - j] * (n if j == n else sums[n - j]) for j in range(1, min(n, k) + 1)))
    return sums


def _divided(q: NumberArray, zero: Number) -> tuple[NumberArray, Number]:
    """The quotient of q by y − zero, and the remainder."""
    found = [q[-1]]
    for coefficient in q[-2::-1]:
        found.append(coefficient + found[-1] * zero)
    return np.array(found[-2::-1], dtype=object), found[-1]


def _eigenvalues_in_floats(matrix: NumberArray) -> NumberArray:
    return np.linalg.eigvalsh(matrix.astype(float))


@dataclass(frozen=True)
class CentralMoments(AtlasChart):
    """The chart (m₂, …, m₂ₖ₋₁, s, r) of the units in `members`, followed by the other weights.

    The measure does not say which unit is which. So a branch lists its `members` by rising w. In a mixture
    whose last component is a member, the other shares imply r, and it is no coordinate. `eigenvalues` gives
    those of a symmetric matrix, ascending, for the kind of number in use.
    """

    units: HiddenUnits
    members: tuple[int, ...]
    eigenvalues: Callable[[NumberArray], Vector] = dataclasses.field(
        default=_eigenvalues_in_floats, compare=False, repr=False
    )

    @functools.cached_property
    def name(self) -> str:  # type: ignore[override]
        return "_".join(["blowdown", *map(str, sorted(self.members))])

    @functools.cached_property
    def coordinates(self) -> tuple[str, ...]:  # type: ignore[override]
        orders = range(2, 2 * len(self.members))
        return tuple(self.join([f"m{n}" for n in orders], "s", "r", np.array(self.units.names, dtype=object)))

    @functools.cached_property
    def others(self) -> list[int]:
        """The places of the weights that stay as they are."""
        replaced = {place for k in self.members for place in (*self.units.inputs[k], self.units.outputs[k])}
        return [place for place in range(len(self.units.names)) if place not in replaced]

    @property
    def _has_mass(self) -> bool:
        """Whether r is a coordinate."""
        return all(self.units.outputs[k] is not None for k in self.members)

    def join(self, central: Sequence[Number], s: Number, r: Number, weights: NumberArray) -> NumberArray:
        """A point from m₂, …, m₂ₖ₋₁, s, r, and the weights, of which only the `others` are read."""
        mass = [r] if self._has_mass else []
        return np.array([*central, s, *mass, *weights[self.others]], dtype=object)

    def split(self, y: Vector) -> tuple[list[Number], Number, Number, NumberArray]:
        """All 2k central moments, s, r, and the weights with zeros in the places of the members."""
        count, weights = 2 * len(self.members) - 2, np.zeros(len(y), dtype=object)
        weights[self.others] = y[len(y) - len(self.others) :]
        r = y[count + 1] if self._has_mass else 1 - sum(weights[[*self.units.outputs[:-1]]])
        return [1 + 0 * y[0], 0 * y[0], *y[:count]], y[count], r, weights

    def has_coordinates_of(self, other: AtlasChart) -> bool:
        return isinstance(other, CentralMoments) and (self.units, self.name) == (other.units, other.name)

    def branch(self, parent: AtlasChart | None, x: Vector) -> AtlasChart:
        members = sorted(self.members, key=lambda k: x[self.units.inputs[k][0]])
        return dataclasses.replace(self, members=tuple(members))

    def contains(self, y: Vector) -> bool:
        """Whether y stands for real and distinct units: equal masses at them then make a positive measure."""
        moments, _, r, _ = self.split(y)
        found = recurrence(moments)
        norms = recurrence(power_sums(found.polynomial)).norms
        return r != 0 and found.norms[-1] != 0 and all(norm > 0 for norm in norms)

    def boundary(self, y: Vector) -> Number:
        """Hankel's determinant of the moments. It vanishes with any of the output weights."""
        return math.prod(recurrence(self.split(y)[0]).norms)

    def floors(self) -> list[float]:
        small = [max(DISTANCE_FLOOR**n, 1e-290) for n in range(2, 2 * len(self.members))]
        return small + [1.0] * (len(self.coordinates) - len(small))

    def magnitudes(self, sizes: FloatArray) -> FloatArray:
        """Each mₙ counts as at least m₂^(n/2), since it may vanish by symmetry."""
        orders, sizes = np.arange(2, 2 * len(self.members)), sizes.copy()
        sizes[:, orders - 2] = np.fmax(sizes[:, orders - 2], sizes[:, :1] ** (orders / 2))
        return sizes

    def error_scale_near(self, y: FloatArray) -> dict[str, Any]:
        follows = np.zeros(len(y))
        follows[: 2 * len(self.members) - 2] = abs(float(y[0])) ** (np.arange(2 * len(self.members) - 2) / 2)
        return {"leads": np.eye(len(y))[0], "follows": follows}

    def from_parent(self, x: Vector) -> NumberArray:
        x, outputs = np.asarray(x), self.units.outputs
        w = np.array([x[self.units.inputs[k][0]] for k in self.members])
        v = np.array(
            [1 - sum(x[[*outputs[:-1]]]) if outputs[k] is None else x[outputs[k]] for k in self.members]
        )
        r = sum(v)
        s = w[0] + v @ (w - w[0]) / r
        return self.join([v @ (w - s) ** n / r for n in range(2, 2 * len(w))], s, r, x)

    def to_parent(self, y: Vector) -> NumberArray:
        moments, s, r, x = self.split(y)
        q = recurrence(moments).polynomial
        for k, zero in zip(self.members, self._zeros(q), strict=True):
            # Each of Newton's steps doubles the order up to which the derivatives of a zero are right.
            for _ in range(2):
                quotient, value = _divided(q, zero)
                zero = zero - value / _divided(quotient, zero)[1]
            quotient = _divided(q, zero)[0]
            x[self.units.inputs[k][0]] = s + zero
            if (place := self.units.outputs[k]) is not None:
                x[place] = r * (quotient @ moments[: len(quotient)]) / _divided(quotient, zero)[1]
        return x

    def _zeros(self, q: NumberArray) -> Vector:
        """The zeros of q, as the eigenvalues of a Jacobi matrix (Golub and Welsch, 1969).

        The matrix is that of equal masses at the zeros, which makes it symmetric.
        """
        alphas, norms, _ = recurrence(power_sums(q))
        matrix = np.diag(np.array(alphas, dtype=object)) + 0 * q[0]
        for j in range(1, len(alphas)):
            matrix[j, j - 1] = matrix[j - 1, j] = np.sqrt(norms[j] / norms[j - 1])
        return self.eigenvalues(matrix)
