"""The natural flow from beside the plateau, in the limit u → 0. `docs/escape.md` derives it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.networks.perceptron.erf.measure import real_kappa
from flowlab.networks.perceptron.erf.series import node_and_mass
from flowlab.numbers.checks import exact
from flowlab.numbers.exact import Real, Reals
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.types import ExactArray, FloatArray, Number
from flowlab.tracing.eager import Eager

# The speed along the curve cancels as the eighth power of the distance from the plateau's node.
_BITS = 640
# Nodes are kept this far from 0, from 1 and from the plateau's.
_CLEARANCE = 1e-15
# The curve is searched for its first zero or extremum at this many nodes.
_SAMPLES = 120


@dataclass(frozen=True)
class Outcome:
    """What the natural flow from beside the plateau meets first.

    Attributes
    ----------
    reason : str
        The name of an end, or "escape".
    t : float
        The time at which it does so.
    node : float
        The faint unit's node p = w²/(1 + w²) at that time.
    """

    reason: str
    t: float
    node: float


@functools.lru_cache(maxsize=4096)
def _kappa(x: mpfr) -> tuple[mpfr, ...]:
    return tuple(part.value for part in real_kappa(Eager(x), None))


class EscapeCurve:
    """The curve E(p) that predicts how the natural flow leaves the plateau. Call it for its values.

    Beside the plateau, two units act as the best unit and a faint one, whose node is p = w²/(1 + w²).

    Attributes
    ----------
    node : float
        The node of the plateau's unit.
    """

    def __init__(self, network: PerceptronDefinition) -> None:
        best = network.best() if network.is_scalar_pair else None
        if best is None or best.is_teacher:
            raise InputError(
                f"the model is {network.model}; expected two erf units on a scalar input, "
                "and a teacher of more than one"
            )
        with precision(_BITS):
            self._teacher = [node_and_mass(*unit) for unit in best.teacher]
            self._p, self._mass = node_and_mass(*best.unit()[::-1])
            p = self._p
            value, slope, mixed = _kappa(p * p)
            self._inverse = np.array([[mixed, -p * slope], [-p * slope, value]]) / (
                value * mixed - (p * slope) ** 2
            )
            self._best = self._inverse @ self._against_teacher(p)
        self.node = float(p)

    def _against_teacher(self, p: mpfr) -> ExactArray:
        return np.sum([np.array([a, a * q]) * _kappa(p * q)[:2] for q, a in self._teacher], axis=0)

    def _local(self, node: Number) -> tuple[float, float, float, float]:
        """E, dE/dp, (dσ/dp)², and ‖ψ‖/(p − p*)², all without the factor 2/π of the inner product."""
        with precision(_BITS):
            star, p = self._p, min(max(mpfr(node), mpfr(_CLEARANCE)), 1 - mpfr(_CLEARANCE) ** 4)
            p = p if abs(p - star) > _CLEARANCE else star + _CLEARANCE
            value, slope, mixed = _kappa(p * star)
            # Rows for [p] and [p]′, and columns for the plateau's two.
            cross = np.array([[value, p * slope], [star * slope, mixed]])
            value, slope, mixed = _kappa(p * p)
            (norm, turn), (_, speed) = (
                np.array([[value, p * slope], [p * slope, mixed]]) - cross @ self._inverse @ cross.T
            )
            e, rate = self._against_teacher(p) - cross @ self._best
            length = gmpy2.sqrt(norm)
            found = (
                e / length,
                (rate - e * turn / norm) / length,
                (speed - turn * turn / norm) / norm,
                length / (p - star) ** 2,
            )
        E, slope, speed, length = map(float, found)
        return E, slope, speed, length

    def __call__(self, p: Reals) -> float | FloatArray:
        """E at a node p from 0 to 1, or at each of an array of nodes."""
        nodes = np.asarray(p, dtype=float)
        if not np.all((nodes >= 0) & (nodes <= 1)):
            raise InputError(f"p is {p!r}; expected nodes from 0 to 1")
        return math.sqrt(2 / math.pi) * np.vectorize(lambda x: self._local(x)[0], otypes=[float])(nodes)[()]

    def outcome(self, u: Real, z: Real) -> Outcome:
        """What the natural flow from `near_overlap(u, z)` meets first, to leading order in u."""
        gap = float(exact(u, "u")) * 2 * math.sqrt(self.node) * (1 - self.node) ** 1.5
        z = float(exact(z, "z"))
        if gap == 0 or abs(z) == 1:
            raise InputError(
                f"u is {u!r} and z is {z!r}; expected a start off the singular set, where u = 0 or z = ±1"
            )
        E, slope, speed, length = self._local(self._p)
        rho = float(self._mass) * (1 - z * z) * gap * gap / 4 * length
        velocity = slope / (rho * speed)
        if abs(z) > 1 and z * gap * velocity < 0:
            return Outcome(
                "derivative_unit", (abs(z) - math.sqrt(z * z - 1)) * abs(gap / velocity), self.node
            )
        reason, node = self._first_met(math.copysign(1, rho), velocity > 0)
        if reason == "escape" and rho * E > 0:
            return Outcome(reason, 0.0, self.node)
        return Outcome(reason, abs(rho) * self._travel_time(math.copysign(1, rho), reason, node), node)

    def _first_met(self, sign: float, is_rising: bool) -> tuple[str, float]:
        """The outcome and its node: the first zero or extremum of E on the node's way, or else 0 or 1."""
        from scipy.optimize import brentq

        first = np.array(self._local(self._p)[:2])
        is_stable, before = sign * first[0] < 0, self.node
        last_angle = math.pi / 2 if is_rising else 0.0
        for angle in np.linspace(math.asin(math.sqrt(self.node)), last_angle, _SAMPLES)[1:]:
            node = math.sin(angle) ** 2
            for k in np.flatnonzero(first * self._local(node)[:2] <= 0):
                root = brentq(lambda p, k=k: self._local(p)[k], before, node)
                return "dead_unit" if k and is_stable else "escape", root
            before = node
        return ("step_unit" if is_stable else "escape", 1.0) if is_rising else ("linear_unit", 0.0)

    def _travel_time(self, sign: float, reason: str, last: float) -> float:
        """The time until the outcome, for a faint unit that starts with |ρ| = 1.

        With dt = |ρ| dτ, the variables −ln(1 − p), ln |ρ| and t are smooth in τ.
        """
        from scipy.integrate import solve_ivp

        def field(_: float, y: FloatArray) -> list[float]:
            room = math.exp(-min(y[0], 130))
            with precision(_BITS):
                E, slope, speed, _ = self._local(1 - mpfr(room))
            return [sign * slope / (speed * room), sign * E, math.exp(y[1])]

        def arrives(_: float, y: FloatArray) -> float:
            # A mass that dies, or that sits at a step, decays for ever in τ.
            return y[1] + 25 if reason in ("dead_unit", "step_unit") else y[0] + math.log1p(-last)

        vars(arrives)["terminal"] = True
        start = [-math.log1p(-self.node), 0, 0]
        return float(
            solve_ivp(field, (0, np.inf), start, "LSODA", events=arrives, rtol=1e-10, atol=1e-12).y[2, -1]
        )

    def __repr__(self) -> str:
        return f"<EscapeCurve: E = {self(self.node):.6g} at the plateau's node {self.node:.6g}>"
