"""The teacher's projection on the tangent space, as moments of a measure for each group of units.

In function space the natural flow is ḟ = Pf₀ − f. Let k units lie at the offsets yᵢ from a centre, let
q = Π(y − yᵢ), and let φₙ be the Taylor coefficients of a unit there. Their tangent space is spanned by

    Rⱼ = Σₙ [yⁿ mod q²]ⱼ φₙ,    j = 0, …, 2k − 1,

which stay independent as the units meet. Their sum is Σ MⱼRⱼ, where Mⱼ = Σ vᵢyᵢʲ. So if Pf₀ = Σ νⱼRⱼ, then
Ṁ = ν − M. A polynomial is the array of its coefficients, with the constant first.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.models.unit_sums import Neuron, Tangents, Unit, UnitSum
from flowlab.numbers.series import polynomial
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.solves import solve_unpivoted
from flowlab.tracing.tape import Symbol


class Group(NamedTuple):
    """k units whose offsets from `centre` are the zeros of the polynomial `q`."""

    centre: Symbol
    q: SymbolArray
    # The first moments of its measure, at least k of them.
    moments: Sequence[Symbol]
    # The series go this many terms beyond the 2k that they need at q = yᵏ. None is for a complex pair that
    # lies too far apart for a series.
    further_terms: int | None
    # A unit of the teacher that lies in the group: its index, its offset, and its output weight.
    teacher: tuple[int, Symbol, Symbol] | None = None
    # A unit and its mirror image have only the odd moments.
    is_self_mirrored: bool = False

    @property
    def orders(self) -> slice:
        """The orders of the moments that the group has."""
        return slice(1, None, 2) if self.is_self_mirrored else slice(None)


def powers_modulo(modulus: SymbolArray, shift: Symbol | mpfr = 0) -> Iterator[SymbolArray]:
    """(y + shift)ⁿ modulo a monic polynomial, for n = 0, 1, 2, …"""
    power = np.eye(len(modulus) - 1, dtype=object)[0]
    while True:
        yield power
        power = np.array([0, *power[:-1]]) + power * shift - modulus[:-1] * power[-1]


def product(a: SymbolArray, b: SymbolArray) -> SymbolArray:
    """The product of two polynomials."""
    return np.convolve(np.array(a, dtype=object), np.array(b, dtype=object))


def projected_moments(
    model: UnitSum, groups: Sequence[Group], w: SymbolArray, p: SymbolArray, constants: int
) -> tuple[list[SymbolArray], SymbolArray]:
    """ν for each group, and the projection's coefficients of so many `constants`, such as an output bias.

    w holds about each unit's input weight, and p are the model's parameters.
    """

    def tangents(unit: Unit) -> Tangents:
        parts = [_tangents(group, unit) for group in groups]
        basis = [x for group, part in zip(groups, parts, strict=True) for x in part.basis[group.orders]]
        return Tangents(
            symbols(w[0].tape, basis + [1] * constants),
            sum(x.value for x in parts),
            sum(x.teacher for x in parts),
        )

    within = {group.teacher[0] for group in groups if group.teacher}
    others = [unit for index, unit in enumerate(model.teacher(p)) if index not in within]
    solution, found = iter(solve_unpivoted(*model.normal_equations(w, p, tangents, others))), []
    for group in groups:
        nu = np.zeros(2 * len(group.q) - 2, dtype=object)
        nu[group.orders] = [next(solution) for _ in nu[group.orders]]
        if group.teacher:
            _, offset, output = group.teacher
            nu += [output * offset**n for n in range(len(nu))]
        found.append(nu)
    return found, np.array([*solution], dtype=object)


def _tangents(group: Group, unit: Unit) -> Tangents:
    """A group's basis Rⱼ and its value at one sample.

    Of a teacher's unit in the group, only the remainder that the Rⱼ lack is given. That is small, and so
    nothing cancels.
    """
    k, missing = len(group.q) - 1, 0
    if group.further_terms is None:
        assert isinstance(unit, Neuron)
        D = -group.q[0]
        (mean, difference), (slope, bend) = (unit.on_pair(group.centre, D, order, True) for order in (0, 1))
        cubic = (slope - difference) / (2 * D)
        basis = np.array([mean - D * bend / 2, difference - D * cubic, bend / 2, cubic])
    else:
        series = unit.series(group.centre, 2 * k + group.further_terms)
        powers = np.array([*itertools.islice(powers_modulo(product(group.q, group.q)), len(series))])
        basis = series @ powers
        if group.teacher:
            _, offset, output = group.teacher
            # The quotients of the yⁿ by q², at the teacher's offset.
            quotients = itertools.accumulate(
                powers[:-1, -1], lambda last, lead: last * offset + lead, initial=0
            )
            missing = series @ [*quotients] * (output * polynomial(group.q, offset) ** 2)
    moments = [power @ group.moments[:k] for power in itertools.islice(powers_modulo(group.q), 2 * k)]
    return Tangents(basis, basis @ moments, missing)
