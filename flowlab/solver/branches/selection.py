"""Which mode of a field with branches holds just after a point.

A mode is consistent if its own field, followed for an instant, leads to a point at which that mode holds.
So guards that vanish together need no telling apart, and a tie is decided by where the field goes. Where
two modes lead to each other, the solution slides on the surface between them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.codegen.functions import Function
from flowlab.numbers.matrices import solve
from flowlab.numbers.multiprecision import vector
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab.solver.branches.filippov import LEAST_SLACK, DiscreteState, ModeFunctions, Side, Surface
from flowlab.tracing.evaluation import Evaluation

# From float64's precision, Newton's method reaches any other in fewer iterations than this.
_NEWTON_STEPS = 10
# Euler's method shows the leading power of t in a solution if it takes at least that many steps.
_EULER_STEPS = 4
# A guard below this is zero but for its slack.
_NEGLIGIBLE = 1e50 * float(LEAST_SLACK)


class ModeSelector:
    """Chooses the consistent mode at a point. Call its methods at `precision` bits.

    Four scales then lie far apart. In powers of u = 2^-(bits + 48), an instant is u, a point beside a surface
    is u^4.5 from it, a tie is within u^5, and rounding errors are u^12, so that even their square roots are
    ties.
    """

    def __init__(self, functions: ModeFunctions, bits: int, span: mpfr) -> None:
        """`bits` is the precision of the state, and `span` is t_end − t0."""
        self.functions, self.trace, self.direction = functions, functions.trace, -1 if span < 0 else 1
        unit = bits + 48
        self.precision = 12 * unit
        self.instant = self.direction * min(abs(span) or 1, 1) * gmpy2.exp2(-unit)
        self.beside, self.tie = gmpy2.exp2(-9 * unit // 2), gmpy2.exp2(-5 * unit)

    def select(self, point: ExactArray, guess: DiscreteState) -> DiscreteState | None:
        """The consistent mode that `guess` leads to, or None if there is none."""
        current, seen, tried = guess, [], []
        for rounds in itertools.count():
            field, guards = self.functions.functions(current, len(point), self.direction)
            ahead = self._ahead(point, current, field)
            if rounds and min(guards(ahead), default=1) > max(self.tie, _NEGLIGIBLE):
                return current
            if (following := self.state_at(ahead, current.surfaces)) == current:
                return current
            seen.append(current)
            if following in seen:
                cycle = seen[seen.index(following) :]
                untried = (state for state in self._resolutions(point, cycle) if state not in tried)
                if (resolution := next(untried, None)) is None:
                    break
                following = resolution
                tried.append(resolution)
                seen = []
            if rounds > 20 + 8 * len(self.trace.tape.switches):
                break
            current = following
        return None

    def state_at(self, point: ExactArray, surfaces: Sequence[Surface] = ()) -> DiscreteState:
        """The mode at a point of `surfaces`. It slides on those of them on which it can."""
        here = self._side(point)
        surfaces = [surface for surface in surfaces if surface.switch in here.cells]
        while surfaces:
            state, left = self._sliding(point, here, surfaces)
            if state is not None:
                return state
            del surfaces[left]
        return DiscreteState((here,))

    def projected(
        self, point: ExactArray, side: Side, surfaces: Sequence[Surface], moves_time: bool = False
    ) -> ExactArray | None:
        """The nearest point on the surfaces, or None if Newton's method does not find one."""
        for _ in range(_NEWTON_STEPS):
            evaluation = self.trace.evaluation(point, self.tie, side.cells)
            arguments = [self.trace.tape.switches[surface.switch].argument for surface in surfaces]
            misses = vector(evaluation.value(k) - s.knot for k, s in zip(arguments, surfaces, strict=True))
            bounds = [evaluation.error_bound(k) * self.tie**2 for k in arguments]
            if all(abs(miss) <= bound for miss, bound in zip(misses, bounds, strict=True)):
                return point
            # Each component moves in proportion to its size, and the time hardly unless nothing else can.
            sizes = abs(point) * ([moves_time * gmpy2.exp2(-20)] + [1] * (len(point) - 1))
            normals = self._normals(evaluation, surfaces) * sizes
            can_move = normals.astype(bool).any(axis=1)
            normals, misses = normals[can_move], misses[can_move]
            moved = point - sizes * (normals.T @ solve(normals @ normals.T, misses))
            if not all(map(gmpy2.is_finite, moved)):
                break
            point = np.where(abs(moved) <= abs(point) * self.tie, mpfr(0), moved)
        return None

    def _side(self, point: ExactArray) -> Side:
        """The smooth piece of the function that holds at the point."""
        evaluation = self.trace.evaluation(point, self.tie)
        path = self.trace.path(evaluation)
        evaluation.values(path.outputs)
        return Side(path, evaluation.cells)

    def _normals(self, evaluation: Evaluation, surfaces: Sequence[Surface]) -> ExactArray:
        """The gradient of each surface's quantity by the time and the state, as a row."""
        switches = self.trace.tape.switches
        return np.array([evaluation.gradient(switches[s.switch].argument) for s in surfaces], dtype=object)

    def _ahead(self, point: ExactArray, state: DiscreteState, field: Function) -> ExactArray:
        """The point an instant later, by Euler steps. They go on while more components start to move."""
        ahead, moving = point, -1
        for step in itertools.count(1):
            slopes = vector([mpfr(1), *(x if gmpy2.is_finite(x) else mpfr(0) for x in field(ahead))])
            ahead = ahead + self.instant * slopes
            before, moving = moving, sum(map(bool, slopes))
            if step >= _EULER_STEPS and moving <= before:
                break
        on_surfaces = self.projected(ahead, state.sides[0], state.surfaces) if state.surfaces else None
        return ahead if on_surfaces is None else on_surfaces

    def _resolutions(self, point: ExactArray, cycle: list[DiscreteState]) -> Iterator[DiscreteState]:
        """Candidates that may end a cycle of modes: the branch on the surface itself, and then sliding."""
        surfaces = cycle[-1].surfaces
        yield self.state_at(point, surfaces)
        for a, b in itertools.pairwise([*cycle, cycle[0]]):
            for index, cell in a.sides[0].cells.items():
                other = b.sides[0].cells.get(index)
                if cell is None or other is None or not 0 < abs(cell - other) <= 2:
                    continue
                surface = Surface(
                    index, self.trace.tape.switches[index].partition.bounds(min(cell, other))[1]
                )
                on_all = self.projected(point, a.sides[0], (*surfaces, surface))
                if on_all is None:
                    continue
                state = self.state_at(on_all, (*surfaces, surface))
                if state.surfaces:
                    yield state

    def _sliding(
        self, point: ExactArray, here: Side, surfaces: list[Surface]
    ) -> tuple[DiscreteState | None, int]:
        """The sliding mode on all the surfaces, or None and the index of one that the solution leaves."""
        evaluation, switches = self.trace.evaluation(point, self.tie, here.cells), self.trace.tape.switches
        normals = self._normals(evaluation, surfaces)[:, 1:]
        distances = [
            self.beside * (evaluation.error_bound(switches[s.switch].argument) or 1) for s in surfaces
        ]
        # Column j moves the state off surface j alone.
        offsets = normals.T @ solve(normals @ normals.T, np.diag(vector(distances)))
        if not all(map(gmpy2.is_finite, offsets.flat)):
            return None, -1

        def corner(signs: NumberArray) -> Side:
            side = self._side(point + np.append(0, offsets @ signs))
            return side._replace(sliding=self._touched(point, side))

        m = len(surfaces)
        corners = [-np.ones(m, dtype=object), *(2 * np.eye(m, dtype=object) - 1)]
        state = DiscreteState(tuple(map(corner, corners)), tuple(surfaces))
        for index, surface in enumerate(surfaces):
            if surface.switch not in state.sides[0].cells:
                return None, index
        if m > 1 and not self._is_additive(point, state, corner(np.ones(m, dtype=object))):
            return None, -1
        exits = self.functions.functions(state, len(point), self.direction)[1](point)[-2 * m :].reshape(m, 2)
        for index, pair in enumerate(exits):
            # Their sum is the size of the jump. If it is only the slack, there is no jump to slide on.
            if not (pair.sum() > _NEGLIGIBLE and pair.min() >= -self.tie * pair.sum()):
                return None, index
        return state, 0

    def _touched(self, point: ExactArray, side: Side) -> frozenset[Surface]:
        """The bounds of a side's cells on which the point lies."""
        evaluation, switches = self.trace.evaluation(point, self.tie, side.cells), self.trace.tape.switches
        cells = {
            index: evaluation.cell_here(index) for index, held in side.cells.items() if held and held % 2
        }
        return frozenset(
            Surface(index, switches[index].partition.knot(cell // 2))
            for index, cell in cells.items()
            if cell is not None and cell % 2 == 0
        )

    def _is_additive(self, point: ExactArray, state: DiscreteState, above_all: Side) -> bool:
        """Whether the jumps at the surfaces add up. If they do not, Filippov's field is not unique."""
        fields = [
            self.functions.functions(DiscreteState((side,)), len(point), self.direction)[0]
            for side in (*state.sides, above_all)
        ]
        below, *above, corner = (field(point) for field in fields)
        excess = corner - below - sum(field - below for field in above)
        tie = max(self.tie, gmpy2.exp2(-fields[0].most_bits // 2))
        return bool(abs(excess).max() <= tie * abs(np.array([below, *above])).max())
