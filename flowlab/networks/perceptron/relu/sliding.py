"""A flow's field between kinks, and Filippov's field along them.

On k kinks it is f₀ + Σ αⱼ (fⱼ − f₀), where fⱼ holds across the j-th alone, and the shares α keep the weights
on all of them. For the plain flow the jumps add up, and this is the only solution.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from flowlab.flows.fields import smooth_field
from flowlab.flows.flow import Rule
from flowlab.models import atlas
from flowlab.models.objective import Decayed
from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.relu.objectives import AcrossKink, PatternObjective
from flowlab.numbers.types import BoolArray, FloatArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.program import Program
from flowlab.tracing.solves import solve_unpivoted
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart

# The shares have to satisfy their conditions to this fraction of the speeds.
_TOLERANCE = 1e-12

# From a velocity in the chart to that of the input weights.
_OfW: TypeAlias = Callable[[SymbolArray], SymbolArray]
# A function of the state, f₀, each jump fⱼ − f₀, each kink's normal, and an `_OfW`.
_Formula: TypeAlias = Callable[
    [State, SymbolArray, list[SymbolArray], list[SymbolArray], _OfW], SymbolArray | list[Symbol]
]


@dataclass(frozen=True)
class Sides:
    """All that the code of the fields on the sides of kinks depends on."""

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

    def program(self, formula: _Formula, kinks: int, more: int = 0) -> Program:
        """Trace a formula of the fields at so many kinks.

        The extra parameters are the flow's options, then those of each kink, and then `more`.
        """
        each = AcrossKink(self.pattern).parameters - self.pattern.parameters
        across = AcrossKink(self.pattern)
        here, there = (
            smooth_field(layout, self.rule, self.defined_in, self.options)
            for layout in (
                self.layout,
                replace(self.layout, objective=Decayed(across) if self.has_decay else across),
            )
        )

        def of_state(state: State) -> SymbolArray | list[Symbol]:
            inputs, rest = [state.t, *state.offset], [*state.origin, *state.extra[: self.options]]
            moments, decay = np.split(state.model, [self.pattern.parameters])
            listed = state.extra[self.options :][: kinks * each].reshape(kinks, each)
            base = here.inline(inputs, [*state.model, *rest])
            jumps = [there.inline(inputs, [*moments, *kink, *decay, *rest]) - base for kink in listed]
            change = linearize(lambda y: atlas.transition(self.chart, None, y), state.y)[1]
            m, n = self.pattern.shape.units, self.pattern.shape.inputs
            normals = [np.outer(kink[:m], kink[m : m + n]).ravel() for kink in listed]
            return formula(state, base, jumps, normals, lambda velocity: change(velocity)[: m * n])

        return self.layout.program(of_state, self.options + kinks * each + more)


def _shares(
    base: SymbolArray, jumps: list[SymbolArray], normals: list[SymbolArray], of_w: _OfW
) -> tuple[SymbolArray, SymbolArray]:
    """α, and the speed at which the two sides together approach each kink."""
    matrix = np.array(normals) @ np.array([*map(of_w, jumps)]).T
    return solve_unpivoted(matrix, -(np.array(normals) @ of_w(base))), -matrix.diagonal()


@cached
def field(sides: Sides, kinks: int) -> Program:
    """Filippov's field along so many kinks. With none, it is the flow's field."""

    def formula(
        state: State, base: SymbolArray, jumps: list[SymbolArray], normals: list[SymbolArray], of_w: _OfW
    ) -> SymbolArray:
        return base + _shares(base, jumps, normals, of_w)[0] @ np.array(jumps) if jumps else base

    return sides.program(formula, kinks)


@cached
def exits(sides: Sides, kinks: int) -> Program:
    """For each kink, the speeds at which its two sides approach it. The last parameter raises them all."""

    def formula(
        state: State, base: SymbolArray, jumps: list[SymbolArray], normals: list[SymbolArray], of_w: _OfW
    ) -> list[Symbol]:
        pairs = zip(*_shares(base, jumps, normals, of_w), strict=True)
        return [speed * part + state.extra[-1] for share, speed in pairs for part in (share, 1 - share)]

    return sides.program(formula, kinks, 1)


@cached
def velocities(sides: Sides, kinks: int) -> Program:
    """The velocity of the input weights, and then its jump across each kink."""
    return sides.program(lambda _, base, jumps, __, of_w: np.concatenate([*map(of_w, (base, *jumps))]), kinks)


def consistent_shares(rates: FloatArray, matrix: FloatArray, scale: float) -> FloatArray | None:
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


def _move(shares: FloatArray, free: BoolArray, step: NDArray[np.floating], most: float) -> None:
    """Add up to `most` times the step to the free shares, in place, until one of them reaches 0 or 1."""
    with np.errstate(all="ignore"):
        room = np.where(step == 0, np.inf, ((step > 0) - shares[free]) / step)
    length = min(most, room.min())
    shares[free] = np.where(room <= length, step > 0, shares[free] + length * step)
