"""The natural flow of two units on a scalar input, as a flow of their measure.

In function space ḟ = Pf₀ − f, where P projects on the tangent space. Pf₀ is a combination ν of values and
derivatives at the two nodes, and the measure's first four moments relax towards those of ν. Three ways of
finding ν cover the whole space: one near the plateau, one near a step unit, and one for the rest.
Where a run converges on a teacher of one unit, ν becomes the teacher itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from gmpy2 import mpfr

from flowlab.models.state import State, StateLayout
from flowlab.networks.perceptron.erf import measure, series
from flowlab.networks.perceptron.erf.measure import against, kappa, parts, real_kappa
from flowlab.networks.perceptron.erf.objective import ErfObjective
from flowlab.networks.perceptron.erf.plateau import SingleUnit
from flowlab.numbers.formats import FLOAT64, Arithmetic
from flowlab.numbers.matrices import symmetric
from flowlab.numbers.multiprecision import MASTER_BITS, precision
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.solves import solve_unpivoted
from flowlab.tracing.tape import Symbol
from flowlab_charts import Edge, Nodes, Step


def teacher_of(state: State) -> measure.Measure:
    """The teacher's measure, from the parameters of an `ErfObjective`."""
    objective = state.layout.objective
    assert isinstance(objective, ErfObjective)
    return measure.of_teacher(*objective.teacher(state.model))


def _shifted(moments: Sequence[Symbol] | SymbolArray, by: Symbol) -> list[Number]:
    """The moments of x + by, from those of x."""
    return [sum(math.comb(k, j) * moments[j] * by ** (k - j) for j in range(k + 1)) for k in range(4)]


def _moments_velocity(y: SymbolArray, nu: list[Number], mass_rate: Symbol) -> list[Symbol]:
    """The velocity in `Moments`, from the moments of ν about the centre."""
    spread, skew, _, mass = y
    skew_rate = (nu[3] - skew * nu[2] - 3 * spread * nu[1]) / (mass * spread)
    return [(nu[2] - spread * nu[0]) / mass, skew_rate, nu[1] / mass, mass_rate]


def _velocity(state: State, c: Sequence[Symbol] | SymbolArray) -> list[Symbol]:
    """The velocity in `Moments` or `Nodes`, from the coefficients c of ν.

    They weigh the mean and the divided difference of the values at the nodes, and then those of the slopes.
    """
    D = state.in_chart(Nodes())[1]
    nu = [c[0], c[1] + c[2], D * c[0] + 2 * c[3], D * (c[1] + 3 * c[2])]
    return velocity_towards(state, nu, 2 * c[3], 2 * D * c[2])


def velocity_towards(
    state: State, nu: Sequence[Symbol] | SymbolArray, second: Symbol, third: Symbol
) -> list[Symbol]:
    """The velocity in `Moments` or `Nodes`, from the moments of ν about the nodes' mean.

    `second` is ν₂ − Dν₀, and `third` is ν₃ − Dν₁.
    """
    _, D, A, B = state.in_chart(Nodes())
    if not isinstance(state.layout.chart, Nodes):
        return _moments_velocity(state.y, _shifted(nu, state.y[1] / 2), nu[0] - A)
    determinant = 2 * (B * B - A * A * D)
    m_rate = (B * second - A * third) / determinant
    return [m_rate, 2 * (B * third - A * D * second) / determinant, nu[0] - A, nu[1] - B - A * m_rate]


@cached
def general(layout: StateLayout) -> Program:
    """The field in `Moments` or `Nodes`, for real or complex nodes. It cancels as 1/D² where they meet."""

    def velocity(state: State) -> list[Symbol]:
        m, D, _, _ = state.in_chart(Nodes())
        (inner, outer), bits = measure.node_pairs(m, D), m.tape.bits
        k, (value, slope) = kappa(outer * inner, bits), against(teacher_of(state), inner, bits)
        cross = parts(k.slope * outer)
        gram = symmetric(np.block([[parts(k.value), cross], [cross.T, parts(k.mixed)]]))
        return _velocity(state, solve_unpivoted(gram, np.array([value.a, value.b, slope.a, slope.b])))

    return layout.program(velocity)


@cached
def at_real_nodes(layout: StateLayout, are_positive: bool = True) -> Program:
    """The field for real nodes that lie apart.

    It cancels more than `general`, but is far shorter at many digits.
    """

    def velocity(state: State) -> list[Symbol]:
        m, D, _, _ = state.in_chart(Nodes())
        half = np.sqrt(D)
        nodes, bits = np.array([m + half, m - half]), None if are_positive else m.tape.bits
        value, slope, mixed = np.array([[real_kappa(p * q, bits) for q in nodes] for p in nodes]).T
        gram = symmetric(np.block([[value, slope * nodes[:, None]], [slope * nodes, mixed]]))
        right = np.array([against(teacher_of(state), p, bits) for p in nodes]).T.ravel()
        a, b, c, d = solve_unpivoted(gram, right)
        return _velocity(state, [a + b, (a - b) * half, c + d, (c - d) * half])

    return layout.program(velocity)


def terms_for(arithmetic: Arithmetic) -> int:
    """The number of terms of the series in `near_plateau`."""
    return 14 if arithmetic == FLOAT64 else 24


def radius(p: float, terms: int, rtol: float) -> float:
    """The distance from the plateau's node p within which the series' error is below the tolerance."""
    return (1 - p) * min(1 / 8, (rtol / 1e5) ** (1 / (terms - 4)))


@cached
def coefficients(best: SingleUnit, terms: int) -> list[mpfr]:
    """The parameters of `near_plateau`, from the (k, t) of `series.in_nodes`.

    They are t, and then the upper triangle of k with its diagonal halved.
    """
    with precision(MASTER_BITS):
        k, t = series.in_nodes(best, terms)
        k[np.diag_indices(terms)] /= 2
    return [*t[2:], *k[np.triu_indices(terms)]]


@cached
def near_plateau(layout: StateLayout, terms: int) -> Program:
    """The field in `Moments` with the origin at the plateau, in a form in which nothing cancels.

    The extra parameters are `coefficients`. With x the distance from the plateau's node, and q the polynomial
    of the student's nodes, the tangent space is spanned by the maps from a power series in x to its four
    coefficients modulo q².
    """

    def velocity(state: State) -> list[Symbol]:
        spread, skew, shift, gain = state.offset
        plateau_mass = state.origin[3]
        total, product = 2 * shift + skew, shift * (shift + skew) - spread
        fourth = np.array([-product * product, 2 * total * product, -total * total - 2 * product, 2 * total])
        columns = list(np.eye(4, dtype=object))
        while len(columns) < terms:
            columns.append(np.array([0, *columns[-1][:3]]) + fourth * columns[-1][3])
        H = np.column_stack(columns)

        k = np.zeros((terms, terms), dtype=object)
        k[np.triu_indices(terms)] = state.extra[terms - 2 :]
        # A product of two columns is as small as one whose index is their sum, less three.
        k = np.where(np.add.outer(range(terms), range(terms)) < terms + 3, k, 0)
        # k is the sum of this triangle and its transpose, and H = [I, tail].
        tail = H[:, 4:]
        weighted = tail @ k.T[4:]
        cross, half = weighted[:, :4], weighted[:, 4:] @ tail.T
        part = half + cross + k.T[:4, :4]
        # The plateau's unit is nearly the first basis function. Only what it lacks of that is projected.
        right = H[:, 2:] @ state.extra[: terms - 2] - (cross[0] + (half[0] + half[:, 0])) * plateau_mass
        nu = solve_unpivoted(part + part.T, right)
        return _moments_velocity(state.y, _shifted([nu[0] + plateau_mass, *nu[1:]], -shift), nu[0] - gain)

    return layout.program(velocity, terms - 2 + terms * (terms + 1) // 2)


@cached
def linear(layout: StateLayout) -> Program:
    """The field ḟ = f₀ − f, which holds once f − f₀ is tangent to the model.

    It is in `Moments` or `Edge`, with the origin at a teacher of one unit. The spare unit keeps its node, and
    its mass decays with the other unit's errors.
    """
    rate = 4 if isinstance(layout.chart, Edge) else 0
    return layout.program(lambda state: [-state.offset[0], rate + 0 * state.t, *-state.offset[2:]])


def nonlinearity(state: State) -> Symbol:
    """The order of what `linear` leaves out, relative to the coordinate that it would change most."""
    small, skew, shift, gain = state.offset
    if isinstance(state.layout.chart, Edge):
        small, size = small / state.origin[3], 1
    else:
        size = np.sqrt(skew * skew + abs(small))
    # Squares of these would underflow.
    errors = abs(small) + abs(shift) + abs(gain / state.origin[3])
    return errors / abs(small) * errors / size


def negligible(p: float, rtol: float) -> float:
    """The `nonlinearity` below which `linear` meets the tolerance.

    It falls as the teacher's node p nears 1.
    """
    return 1e-4 * rtol * (1 - p) ** 4


@cached
def near_step(layout: StateLayout) -> Program:
    """The field in `Edge` or `Step`.

    Scaling the derivative at the outer node by C² = 1 − P² keeps it finite.
    """
    edge = Edge(layout.chart) if isinstance(layout.chart, Step) else layout.chart
    assert isinstance(edge, Edge)

    def velocity(state: State) -> SymbolArray:
        b, sharpness, p, a = point = state.in_chart(edge)
        (P, C), bits = edge.outer_node(point), b.tape.bits
        inner, cross, outer = kappa(p * p, bits), kappa(p * P, bits), kappa(P * P, bits, C).value
        at_p, at_P = (against(teacher_of(state), node, bits) for node in (p, P))
        E = 1 - C * outer
        # The unknowns weigh the value and the derivative at p, the value at P, and C² times its derivative.
        rows = [
            [inner.value, p * inner.slope, cross.value, C * C * p * cross.slope],
            [p * inner.slope, inner.mixed, P * cross.slope, C * C * cross.mixed],
            [cross.value, P * cross.slope, outer, C * E / (2 * P)],
            [4 * C * p * cross.slope, 4 * C * cross.mixed, 2 * E / P, 1 - C * C * E / (P * P)],
        ]
        a_goal, pull, b_goal, B = solve_unpivoted(np.array(rows), np.array([*at_p, at_P[0], 4 * C * at_P[1]]))
        regular = at_P[1] - a_goal * p * cross.slope - pull * cross.mixed
        # The poles 1/b of the two terms of this derivative cancel, by the last row.
        sharpening = 4 - b * np.exp(sharpness / 2) * (
            8 * P * regular + 4 * outer * b_goal + 2 * C * E * B / P
        )
        return state.velocity_from(edge, [b_goal - b, sharpening, pull / a, a_goal - a])

    return layout.program(velocity)
