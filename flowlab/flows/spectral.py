"""The flows that act on eigenvalues: ξ̇ = −Σ ψᵢ qᵢ qᵢᵀ∇L, with ψᵢ = keptᵢ / (signᵢ μᵢ + λ).

The signs and the flags are held fixed, so the field is smooth, and guards say where they stop being right.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from gmpy2 import mpq

from flowlab.models.objective import Local
from flowlab.models.state import State, StateLayout
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import linearize
from flowlab.tracing.program import Program
from flowlab.tracing.solves import Eigensystem
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import AtlasChart

_HALF = mpq(1, 2)


@dataclass(frozen=True)
class Spectral:
    """What the code of such a flow's programs depends on.

    Their extra parameters are λ, rcond, the slack of the guards on signs, the signs, and the flags.
    """

    matrix: str
    defined_in: AtlasChart
    has_cutoff: bool
    # The eigenvalue that slides along the cutoff, if one does. Its flag is 0.
    sliding: int | None = None

    @property
    def is_user(self) -> bool:
        return self.defined_in.is_user

    def matrix_at(self, local: Local) -> SymbolArray:
        """G or H. Without a cutoff to drop them, H loses the zero eigenvalues of its flat directions."""
        if self.matrix == "fisher":
            return local.fisher
        return local.hessian if self.has_cutoff else local.regular_hessian

    def guards(self, n: int) -> list[str]:
        """The names of the guards for n eigenvalues."""
        signs = [f"sign {k}" for k in range(n) if self.matrix == "hessian"]
        cutoffs = [f"cutoff {k}" for k in range(n) if self.has_cutoff and k != self.sliding]
        exits = [] if self.sliding is None else ["dropped", "kept"]
        return signs + cutoffs + exits


class _Eigenmodes:
    """The eigenvalues and eigenvectors at a state, as symbols, and the velocities that follow from them."""

    def __init__(self, form: Spectral, state: State) -> None:
        self.local = state.local(form.defined_in)
        self.damping, self.rcond, self.slack = state.extra[:3]
        self.signs, self.kept = np.split(state.extra[3:], 2)
        self.matrix, self.matrix_change = linearize(
            lambda y: form.matrix_at(self.local.moved(y)), self.local.y
        )
        self.eigen = Eigensystem(self.matrix)
        self.sizes = self.signs * self.eigen.live_values + self.damping

    def of_largest(self, first: Symbol, last: Symbol) -> Symbol:
        """`first` or `last`, by whether the first or the last eigenvalue is the larger in size."""
        return self.sizes[0].if_less(self.sizes[-1], last, first)

    def held_velocity(self) -> SymbolArray:
        """The velocity with the signs and the flags held fixed."""
        mu, signs, kept = self.eigen.values, self.signs, self.kept
        psi = np.array(
            [k.if_less(_HALF, 0, 1 / (s * m + self.damping)) for k, s, m in zip(kept, signs, mu, strict=True)]
        )

        def divided(i: int, j: int) -> Symbol:
            # On one branch of ψ the quotient has a closed form, which holds for equal eigenvalues too.
            alike = -signs[i] * psi[i] * psi[j]
            difference = abs(signs[i] * kept[i] - signs[j] * kept[j])
            return alike if i == j else difference.if_less(_HALF, alike, (psi[i] - psi[j]) / (mu[i] - mu[j]))

        return -self.eigen.apply(psi, divided, self.local.gradient)

    def slide(self, k: int) -> tuple[SymbolArray, Symbol]:
        """Filippov's velocity, and the share of mode k in it that keeps the eigenvalue on the cutoff."""
        sliding, first, last = (self.eigen.live_vector(index) for index in (k, 0, len(self.signs) - 1))

        def approach(velocity: SymbolArray) -> Symbol:
            change = self.matrix_change(velocity)
            top = self.of_largest(
                self.signs[0] * (first @ change @ first), self.signs[-1] * (last @ change @ last)
            )
            return self.signs[k] * (sliding @ change @ sliding) - self.rcond * top

        without, extra = self.held_velocity(), sliding * -(sliding @ self.local.gradient / self.sizes[k])
        share = -approach(without) / approach(extra)
        return without + extra * share, share


@cached
def field(layout: StateLayout, form: Spectral) -> Program:
    """The flow's field.

    If reparametrised, it is by the length of the curve (ξ, t), which stays smooth at an infinite speed.
    """

    def velocity(state: State) -> SymbolArray | list[Symbol]:
        modes = _Eigenmodes(form, state)
        rates = modes.held_velocity() if form.sliding is None else modes.slide(form.sliding)[0]
        if not layout.reparametrised:
            return state.velocity_from(form.defined_in, rates)
        clock = np.prod([size.if_less(0, -1, 1) for size in modes.sizes]) / np.sqrt(1 + rates @ rates)
        return [*state.velocity_from(form.defined_in, rates * clock), clock]

    return layout.program(velocity, 3 + 2 * len(layout.chart.coordinates))


@cached
def guards(layout: StateLayout, form: Spectral) -> Program:
    """The guards that `Spectral.guards` names. Each is positive while its sign or flag is right."""
    n = len(layout.chart.coordinates)

    def values(state: State) -> list[Symbol | int]:
        modes = _Eigenmodes(form, state)
        cutoff = modes.rcond * modes.of_largest(modes.sizes[0], modes.sizes[-1])
        share = 0 if form.sliding is None else modes.slide(form.sliding)[1]
        found = {"dropped": share, "kept": 1 - share}
        for k in range(n):
            found[f"sign {k}"] = modes.signs[k] * modes.eigen.live_values[k] + modes.slack
            found[f"cutoff {k}"] = (2 * modes.kept[k] - 1) * (modes.sizes[k] - cutoff)
        return [found[name] for name in form.guards(n)]

    return layout.program(values, 3 + 2 * n)


@cached
def eigenvalues(layout: StateLayout, form: Spectral) -> Program:
    """The eigenvalues of the flow's matrix, ascending."""
    return layout.program(lambda state: Eigensystem(form.matrix_at(state.local(form.defined_in))).values)
