"""For proofs: the natural flow and the loss where two nodes are near each other, or meet.

With y = p − m, the nodes are the roots of y² − D. The tangent space is spanned by the maps from a power
series in y to its four coefficients modulo (y² − D)². The series are cut off, and their remainders are added.
"""

from __future__ import annotations

import numpy as np

from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.erf.measure import against, real_kappa
from flowlab.networks.perceptron.erf.natural_fields import teacher_of, velocity_towards
from flowlab.numbers.matrices import symmetric
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.derivatives import remainder
from flowlab.tracing.program import Program
from flowlab.tracing.solves import solve_unpivoted
from flowlab.tracing.tape import Symbol
from flowlab_charts import Nodes

LEAST_TERMS = 16


def _coefficients(q: Number, m: Symbol, terms: int) -> list[Symbol]:
    """The Taylor coefficients of κ(q(m + y)) in y, from 2xκ′ + κ = (1 − x)^(−1/2)."""
    found, source = [real_kappa(q * m, None).value], 1 / np.sqrt(1 - q * m)
    ratio, inverse = q / (1 - q * m), 1 / m
    for n in range(terms - 1):
        found.append((source - (2 * n + 1) * found[n]) * inverse / (2 * n + 2))
        source = source * ratio * (2 * n + 1) / (2 * n + 2)
    return found


def _pair_coefficients(m: Symbol, terms: int) -> list[list[Symbol]]:
    """The coefficients of yᵃy′ᵇ in κ(pp′), for a + b < terms, by row a, from p ∂κ/∂p = p′ ∂κ/∂p′."""
    k = {(a, 0): x for a, x in enumerate(_coefficients(m, m, terms))}
    for b in range(terms // 2):
        for a in range(b + 1, terms - b - 1):
            k[a, b + 1] = ((a + 1) * k[a + 1, b] + (a - b) * k[a, b] * (1 / m)) / (b + 1)
    return [[k[max(a, b), min(a, b)] for b in range(terms - a)] for a in range(terms)]


def _reduced(series: list[Symbol], D: Symbol) -> list[Symbol]:
    """The four coefficients of a series modulo (y² − D)².

    A series F in y² reduces to F(D) + F′(D)(y² − D). That is applied to the even part and to the odd part.
    """
    parts = []
    for part in (series[::2], series[1::2]):
        value = slope = 0 * D
        for coefficient in reversed(part):
            value, slope = value * D + coefficient, slope * D + value
        parts.append((value - slope * D, slope))
    (constant, square), (linear, cube) = parts
    return [constant, linear, square, cube]


def _normal_equations(state: State, terms: int) -> tuple[SymbolArray, SymbolArray]:
    """The Gram matrix of the four maps, and their products with the teacher. `terms` is even."""
    (m, D, _, _), teacher = state.in_chart(Nodes()), teacher_of(state)
    by_rows = [_reduced(row, D) for row in _pair_coefficients(m, terms)]
    gram = symmetric(np.array([_reduced([*column], D) for column in zip(*by_rows, strict=True)]))
    right = _reduced(
        [*np.sum([np.array(_coefficients(q, m, terms), dtype=object) * a for q, a in teacher], axis=0)], D
    )

    # With R = 1 − |m| and ρ² = D/R², Cauchy's estimate is (π/2)/Rⁿ for a coefficient of the order n. All the
    # terms of that order, and their derivatives, are below π(n + 4)⁶ ρⁿ⁻¹⁰/(256 R¹¹). The root needs ρ < ½.
    R = 1 - abs(m)
    square = D / (R * R)
    bound = square ** (terms // 2 - 5) * ((terms + 4) ** 6 // 16 + 1) / (R**11 * np.sqrt(1 - 16 * square**2))
    size = sum(abs(a) for _, a in teacher)
    return gram + remainder(bound, m, D), np.array(right) + remainder(bound * size, m, D)


@cached
def confluent_field(layout: StateLayout, terms: int) -> Program:
    """The natural flow's field in `Moments` or `Nodes`, from series of so many terms."""

    def velocity(state: State) -> list[Symbol]:
        nu, D = solve_unpivoted(*_normal_equations(state, terms)), state.in_chart(Nodes())[1]
        return velocity_towards(state, nu, nu[2] - D * nu[0], nu[3] - D * nu[1])

    return layout.program(velocity)


@cached
def confluent_loss(layout: StateLayout, terms: int) -> Program:
    """The loss less a level, which is the program's extra parameter."""

    def loss(state: State) -> Symbol:
        (gram, right), (_, D, A, B) = _normal_equations(state, terms), state.in_chart(Nodes())
        moments, teacher = np.array([A, B, A * D, B * D]), teacher_of(state)
        teacher_square = sum(a * against(teacher, q, None)[0] for q, a in teacher)
        return (
            state.model[0] * ((moments @ gram @ moments + teacher_square) / 2 - moments @ right)
            - state.extra[0]
        )

    return layout.program(loss, 1)
