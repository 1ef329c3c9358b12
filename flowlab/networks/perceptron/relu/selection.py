"""Which pattern holds just after a point on some kinks, and on which of them the weights slide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from gmpy2 import mpfr

from flowlab.networks.perceptron.relu.pattern import Pattern
from flowlab.networks.perceptron.relu.sliding import consistent_shares
from flowlab.numbers.types import ExactArray, FloatArray

# A unit and a plane.
Kink = tuple[int, int]

_MOST_ROUNDS = 200
# A unit at w = 0 looks for a descent in this many directions.
_DIRECTIONS = 2000


@dataclass
class Selection:
    """Chooses the sides of the kinks that a point is on, and changes `pattern` to them in place.

    `velocity_of` gives the velocity of w in floats, and its jump at a kink.
    """

    pattern: Pattern
    velocity_of: Callable[[Kink | None], tuple[FloatArray, FloatArray]]
    sliding: list[Kink] = field(default_factory=list)
    velocity: FloatArray = field(default_factory=lambda: np.zeros(0))

    def settle(self, touching: Sequence[Kink], working: list[Kink]) -> bool:
        """Resolve the `working` kinks, and any other `touching` one that the field then runs into.

        Returns whether a consistent choice was found.
        """
        sides, normals = self.pattern.sides, self.pattern.kinks.unit_normals
        for _ in range(_MOST_ROUNDS):
            found = [*map(self.velocity_of, working)] or [self.velocity_of(None)]
            base, jumps = found[0][0], np.array([jump for _, jump in found])[: len(working)]
            outward = np.zeros(jumps.shape)
            for row, (unit, plane) in zip(outward, working, strict=True):
                row[unit] = -sides[unit, plane] * normals[plane]
            scale = abs(base).max() + abs(jumps).max(initial=0)
            matrix = np.einsum("imn,jmn->ij", outward, jumps)
            if (shares := consistent_shares(np.einsum("imn,mn->i", outward, base), matrix, scale)) is None:
                return False
            self.velocity = base + np.tensordot(shares, jumps, 1)
            self.sliding = [kink for kink, share in zip(working, shares, strict=True) if 0 < share < 1]
            turned = [kink for kink, share in zip(working, shares, strict=True) if share == 1]
            for unit, plane in turned:
                self.pattern.turn(unit, plane, -sides[unit, plane])
            rates = {
                k: sides[k] * (self.velocity[k[0]] @ normals[k[1]]) for k in touching if k not in working
            }
            met = sorted((k for k, rate in rates.items() if rate < -1e-12 * scale), key=rates.__getitem__)
            # With one kink the shares are exact. With more, a turn may change the jumps at the others.
            if not met and not (turned and len(working) > 1):
                return True
            working = working + met[:4]
        return False


def steepest_descent(
    pattern: Pattern, w: FloatArray, v: FloatArray, c: float, unit: int
) -> FloatArray | None:
    """The direction, among many, in which the loss falls fastest from a unit's w = 0.

    None if it never falls.
    """
    kinks, n = pattern.kinks, w.shape[1]
    below, above = map(float, kinks.slopes)

    def activation(a: FloatArray) -> FloatArray:
        return a * np.where(a > 0, above, below)

    residuals = activation(kinks.x_floats @ w.T) @ v + c - kinks.y_floats
    directions = np.random.default_rng(0).normal(size=(_DIRECTIONS, n))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    slopes = np.array([v[unit] * residuals @ activation(kinks.x_floats @ each) for each in directions])
    return directions[np.argmin(slopes)] if slopes.min() < -1e-12 * abs(slopes).max() else None


def projected(w: ExactArray, normals: Sequence[ExactArray]) -> ExactArray:
    """The nearest w on these planes, by Gram–Schmidt orthogonalisation in exact numbers."""
    basis: list[ExactArray] = []
    for normal in normals:
        for known in basis:
            normal = normal - known * ((known @ normal) / (known @ known))
        if normal.any():
            basis.append(normal)
            w = w - normal * ((normal @ w) / (normal @ normal))
        if len(basis) == len(w):
            return np.full(len(w), mpfr(0), dtype=object)
    return w
