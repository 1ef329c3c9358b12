"""A flow's field between kinks, and Filippov's field along them.

On k kinks it is f₀ + Σ αⱼ (fⱼ − f₀), where fⱼ holds across the j-th alone, and the shares α keep the weights
on all of them. For the plain flow the jumps add up, and this is the only solution.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flowlab.flows.fields import smooth_field
from flowlab.flows.flow import Rule
from flowlab.models import atlas
from flowlab.models.objective import Decayed
from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.relu.objectives import AcrossKink, PatternObjective
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.program import Program
from flowlab.tracing.solves import solve_unpivoted
from flowlab_charts.chart import AtlasChart

# The shares have to satisfy their conditions to this part of the speeds.
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Sides:
    """What the code depends on. A program's own parameters are the options, and then those of each kink."""

    pattern: PatternObjective
    has_decay: bool
    chart: AtlasChart
    rule: Rule
    defined_in: AtlasChart
    options: int

    @property
    def is_user(self) -> bool:
        return self.rule.is_user or self.chart.is_user or self.defined_in.is_user

    @property
    def layout(self) -> StateLayout:
        return StateLayout(Decayed(self.pattern) if self.has_decay else self.pattern, self.chart)

    def program(self, formula: Any, kinks: int, more: int = 0) -> Program:
        each = AcrossKink(self.pattern).parameters - self.pattern.parameters
        across = AcrossKink(self.pattern)
        here, there = (
            smooth_field(layout, self.rule, self.defined_in, self.options)
            for layout in (
                self.layout,
                replace(self.layout, objective=Decayed(across) if self.has_decay else across),
            )
        )

        def of_state(state: State) -> Any:
            inputs, rest = [state.t, *state.offset], [*state.origin, *state.extra[: self.options]]
            moments, decay = np.split(state.model, [self.pattern.parameters])
            listed = state.extra[self.options :][: kinks * each].reshape(kinks, each)
            base = here.inline(inputs, [*state.model, *rest])
            jumps = [there.inline(inputs, [*moments, *own, *decay, *rest]) - base for own in listed]
            change = linearize(lambda y: atlas.transition(self.chart, None, y), state.y)[1]
            m, n = self.pattern.shape.units, self.pattern.shape.inputs
            normals = [np.outer(own[:m], own[m : m + n]).ravel() for own in listed]
            return formula(state, base, jumps, normals, lambda velocity: change(velocity)[: m * n])

        return self.layout.program(of_state, self.options + kinks * each + more)


def _shares(
    base: np.ndarray, jumps: list[Any], normals: list[Any], of_w: Any
) -> tuple[np.ndarray, np.ndarray]:
    """α, and the speed at which the two sides together approach each kink."""
    matrix = np.array(normals) @ np.array([*map(of_w, jumps)]).T
    return solve_unpivoted(matrix, -(np.array(normals) @ of_w(base))), -matrix.diagonal()


@cached
def field(sides: Sides, kinks: int) -> Program:
    def formula(state: State, base: np.ndarray, jumps: list[Any], *rest: Any) -> np.ndarray:
        return base + _shares(base, jumps, *rest)[0] @ np.array(jumps) if jumps else base

    return sides.program(formula, kinks)


@cached
def exits(sides: Sides, kinks: int) -> Program:
    """For each kink, the speeds at which its two sides approach it. The last parameter raises them all."""

    def formula(state: State, *rest: Any) -> list[Any]:
        pairs = zip(*_shares(*rest), strict=True)
        return [speed * part + state.extra[-1] for share, speed in pairs for part in (share, 1 - share)]

    return sides.program(formula, kinks, 1)


@cached
def velocities(sides: Sides, kinks: int) -> Program:
    """That of the input weights, and then its jump across each kink."""
    return sides.program(lambda _, base, jumps, __, of_w: np.concatenate([*map(of_w, (base, *jumps))]), kinks)


def consistent_shares(rates: np.ndarray, matrix: np.ndarray, scale: float) -> np.ndarray | None:
    """α in [0, 1], such that the speeds rates + matrix·α are ≤ 0 where α < 1, and ≥ 0 where α > 0.

    By projected Gauss–Seidel sweeps, each followed by a step that solves for the α between 0 and 1.
    """
    shares = np.zeros(len(rates))
    for _ in range(100):
        for j, row in enumerate(matrix):
            rate = rates[j] + row @ shares
            if row[j] < 0:
                shares[j] = min(max(shares[j] - rate / row[j], 0), 1)
            elif rate:
                shares[j] = rate > 0
        if (free := (shares > 0) & (shares < 1)).any():
            step = np.linalg.lstsq(matrix[np.ix_(free, free)], -(rates + matrix @ shares)[free])[0]
            _move(shares, free, step, 1)
        speeds = (rates + matrix @ shares) / (_TOLERANCE * scale + 1e-300)
        if (speeds[shares < 1] <= 1).all() and (speeds[shares > 0] >= -1).all():
            break
    else:
        return None
    # Where more kinks meet than have independent normals, some can be put on one side.
    while (free := (shares > 0) & (shares < 1)).any():
        _, sizes, directions = np.linalg.svd(matrix[np.ix_(free, free)] / matrix.diagonal()[free])
        if sizes[-1] > _TOLERANCE * sizes[0]:
            break
        _move(shares, free, directions[-1] / matrix.diagonal()[free], np.inf)
    return shares


def _move(shares: np.ndarray, free: np.ndarray, step: np.ndarray, most: float) -> None:
    """Along the step, until one of the free shares reaches 0 or 1."""
    with np.errstate(all="ignore"):
        room = np.where(step == 0, np.inf, ((step > 0) - shares[free]) / step)
    length = min(most, room.min())
    shares[free] = np.where(room <= length, step > 0, shares[free] + length * step)
