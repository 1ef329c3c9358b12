"""The natural flow's field, from the projected moments: in a chart of links and pairs, or in the moments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.flows.blowdown.arrangement import Arrangement, Member, Teacher, has_series, members_of
from flowlab.flows.blowdown.projection import Group, powers_modulo, product, projected_moments
from flowlab.models.blocks import Block, blocks_at, free_places, in_order_of_units, typical_weights
from flowlab.models.state import State, StateLayout
from flowlab.models.unit_sums import UnitSum
from flowlab.numbers.types import NumberArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.program import Program
from flowlab.tracing.solves import solve_unpivoted
from flowlab.tracing.tape import Symbol
from flowlab_charts.central_moments import CentralMoments, recurrence
from flowlab_charts.chart import AtlasChart
from flowlab_charts.cluster import Cluster

# Moments of the measure about a block's w, by the block's number.
LocalMoments = dict[int, SymbolArray]


@cached
def in_blocks(layout: StateLayout, model: UnitSum, arrangement: Arrangement, further_terms: int) -> Program:
    """The field in a chart of links and pairs. Each series has `further_terms` beyond those it needs."""
    units, chart = model.units, layout.chart

    def velocity(state: State) -> SymbolArray:
        blocks, free = blocks_at(units, chart, state.y), free_places(units)
        members, groups = members_of(units, chart, state.y), []
        for root, group in members.items():
            terms = None if root in arrangement.far else further_terms if has_series(group) else 0
            teacher = near_teacher(model, state, arrangement.teacher_of(root), units.inputs[root][0])
            groups.append(_group(blocks[root], group, terms, teacher))
        projected, constants = projected_moments(
            model, groups, typical_weights(units, blocks), state.model, len(free)
        )

        rates = np.zeros(len(state.y), dtype=object)
        rates[free] = constants - state.y[free]
        for group, nu in zip(members.values(), projected, strict=True):
            for unit, local in _by_block(group, nu).items():
                _set_rates(rates, _places(model, chart, unit, blocks[unit]), blocks[unit], local)
        return chart.push(state.y, rates) if isinstance(chart, Cluster) else rates

    return layout.program(velocity)


def near_teacher(
    model: UnitSum, state: State, teacher: Teacher | None, place: int
) -> tuple[int, Symbol, Symbol] | None:
    """The value of `Group.teacher` for the group whose centre is the coordinate at `place`.

    That coordinate's origin is the teacher's w, so the offset is exact.
    """
    if teacher is None:
        return None
    w, v = model.teacher(state.model)[teacher.index]
    return teacher.index, (w * teacher.sign - state.origin[place]) - state.offset[place], v * teacher.sign


def _block_polynomial(block: Block, offset: Symbol | mpfr = 0) -> SymbolArray:
    """The monic polynomial whose zeros are the block's input weights, with its w at `offset`."""
    factor = np.array([-offset, 1], dtype=object)
    return product(factor, factor) - [block.D, 0, 0] if block.pair else factor


def _group(
    root: Block, members: list[Member], further_terms: int | None, teacher: tuple[int, Symbol, Symbol] | None
) -> Group:
    q = functools.reduce(product, (_block_polynomial(x.block, x.offset) for x in members))
    moments = np.zeros(len(q) - 1, dtype=object)
    for _, block, offset, sign in members:
        powers = itertools.islice(powers_modulo(_block_polynomial(block), offset), len(moments))
        moments += [power @ [block.A * sign, block.B][: len(power)] for power in powers]
    return Group(root.w, q, [*moments], further_terms, teacher, root.is_self_mirrored)


def _by_block(members: list[Member], nu: SymbolArray) -> LocalMoments:
    """Split a group's measure into one for each block, by a confluent Vandermonde system."""
    columns = []
    for _, block, offset, sign in members:
        part = _block_polynomial(block)
        powers = np.array([*itertools.islice(powers_modulo(product(part, part), offset), len(nu))])
        columns.append(powers * [sign ** (n + 1) for n in range(powers.shape[1])])
    solution = iter(solve_unpivoted(np.hstack(columns), nu) if members[1:] else nu)
    return {
        x.unit: np.array([next(solution) for _ in part.T]) for x, part in zip(members, columns, strict=True)
    }


def _places(model: UnitSum, chart: AtlasChart, unit: int, block: Block) -> list[int | None]:
    """The indices of the block's coordinates, with None for a share that the others imply."""
    if block.pair:
        return [*block.pair.places]
    return [model.units.inputs[unit][0], in_order_of_units(chart, model.units.outputs)[unit]]


def _set_rates(rates: SymbolArray, places: Sequence[int | None], block: Block, nu: SymbolArray) -> None:
    """Write the rates of a block's coordinates into `rates`, from its projected moments ν."""
    _, A, _, D, B = block
    if block.pair is None:
        found = [nu[1] / A, nu[0] - A]
    else:
        second, third, determinant = nu[2] - D * nu[0], nu[3] - D * nu[1], 2 * (B * B - A * A * D)
        shift = (B * second - A * third) / determinant
        found = [shift, nu[0] - A, 2 * (B * third - A * D * second) / determinant, nu[1] - B - A * shift]
    # For a unit and its mirror image, D and B come last and so overwrite m and A.
    for place, rate in zip(places, found, strict=True):
        if place is not None:
            rates[place] = rate


@cached
def in_moments(
    layout: StateLayout, model: UnitSum, moments: CentralMoments, teacher: Teacher | None, further_terms: int
) -> Program:
    """The field in a blow-down chart, which is `moments` or the same with its central moments scaled."""
    units, scale = model.units, moment_scale(layout.chart)

    def velocity(state: State) -> SymbolArray:
        count, free = 2 * len(moments.members) - 2, free_places(units)
        m, s, r, x = moments.split(state.y / scale)
        assert isinstance(s, Symbol) and isinstance(r, Symbol)
        outputs = [x[place] for place in units.outputs if place is not None]
        singles = [k for k in range(len(units)) if k not in moments.members]
        if units.has_shares and singles[-1:] == [len(units) - 1]:
            outputs.append(1 - r - sum(outputs))
        blocks = [Block(x[units.inputs[k][0]], outputs[k]) for k in singles]
        near = near_teacher(model, state, teacher, count)
        groups = [Group(s, recurrence(m).polynomial, [r * moment for moment in m], further_terms, near)]
        groups += [Group(block.w, _block_polynomial(block), [block.A], 0) for block in blocks]
        w = symbols(
            s.tape, [s if k in moments.members else x[inputs[0]] for k, inputs in enumerate(units.inputs)]
        )
        (nu, *others), constants = projected_moments(model, groups, w, state.model, len(free))

        rates = np.zeros(len(x), dtype=object)
        rates[free] = constants - x[free]
        for k, block, local in zip(singles, blocks, others, strict=True):
            _set_rates(rates, [units.inputs[k][0], units.outputs[k]], block, local)
        central = [(nu[n] - m[n] * nu[0] - n * m[n - 1] * nu[1]) / r for n in range(2, len(m))]
        return moments.join(central, nu[1] / r, nu[0] - r, rates) * scale

    return layout.program(velocity)


def moment_scale(chart: AtlasChart) -> NumberArray:
    """The chart's coordinates over those of `CentralMoments`. The chapter's δ and γ are four times those."""
    return np.array([4 if name in ("delta", "gamma") else 1 for name in chart.coordinates], dtype=object)
