"""Predictions for the limit u₀ → 0. They come from G and ∇L at single points, and not from the runs.

G is regular in the blow-down chart, so there the flow sets off along a straight line, with a velocity (δ̇,
γ̇) that depends on the teacher alone. δ₀ is of order u₀² and γ₀ of order u₀³, so γ is the first to change.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.integrate import quad
from scipy.optimize import brentq

import flowlab as fl


def blown_down(u: float, z: float) -> tuple[float, float]:
    """The blow-down coordinates δ and γ."""
    delta = (1 - z * z) * u * u
    return delta, z * u * delta


@dataclass(frozen=True)
class Limit:
    """The rates of a teacher's natural flow at the point δ = γ = 0 of the blow-down chart."""

    model: fl.Perceptron
    gamma_rate: float
    # With γ held still: the rate of δ, and the force on γ.
    held_delta_rate: float
    gamma_force: float

    @classmethod
    def of(cls, model: fl.Perceptron) -> Limit:
        point, others = model.near_overlap(u=1e-15, z=0.5), [0, 2, 3]
        fisher, force = model.fisher(point, "blowdown"), -model.gradient(point, "blowdown")
        held = np.linalg.solve(fisher[np.ix_(others, others)], force[others])
        return cls(model, np.linalg.solve(fisher, force)[1], held[0], force[1] - fisher[1, others] @ held)

    def is_stable(self, z: float) -> bool:
        return (1 - z * z) * self.model.plateau().K.item() < 0

    def cusp_times(self, u: float, z: float) -> np.ndarray:
        """When the straight line enters and leaves |γ| < |δ|^(3/2)."""
        delta, gamma = blown_down(u, z)
        return (abs(gamma) + np.array([-1, 1]) * abs(delta) ** 1.5) / abs(self.gamma_rate)

    def _damped_travel(self, u: float, z: float) -> float:
        """λ ∫ |1 − z²|^(3/2) dz, over the whole time that δ takes to vanish.

        Damping far above G's least eigenvalue holds γ back. Then δ decays at its held rate, while z creeps
        along the soft direction as ż = 2u³ (force on γ)/(λr²).
        """
        r, delta = self.model.plateau().r, blown_down(u, z)[0]
        return 4 * self.gamma_force * abs(delta) ** 2.5 / (5 * r * r * abs(self.held_delta_rate))

    def threshold(self, u: float, z: float) -> float:
        """The damping at which z just reaches the edge of the stable segment. It goes as u₀⁵."""
        travel = self._damped_travel(u, z)
        return travel / _distance(z, math.copysign(1, travel if abs(z) < 1 else z))

    def resting_z(self, u: float, z: float, damping: float) -> float:
        """Where a damped flow that creeps away from the edges comes to rest."""
        return brentq(lambda end: _distance(z, end) - self._damped_travel(u, z) / damping, z, 1e6 * z)


def _distance(z0: float, z1: float) -> float:
    return quad(lambda z: abs(1 - z * z) ** 1.5, z0, z1)[0]
