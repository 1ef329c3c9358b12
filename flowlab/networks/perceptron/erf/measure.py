"""Two units on a scalar input, as a measure Σ aᵢ[pᵢ] whose nodes may be equal, complex or negative.

⟨f f′⟩ = (2/π) Σ aᵢ a′ⱼ κ(pᵢ p′ⱼ), where κ(x) = asin(√x)/√x. The factor 2/π is left out here.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from flowlab.models import atlas
from flowlab.numbers.quadratic import Quadratic
from flowlab.numbers.types import Number, SymbolArray
from flowlab.tracing.derivatives import remainder
from flowlab.tracing.tape import Symbol
from flowlab_charts import Edge, Nodes, Step
from flowlab_charts.chart import AtlasChart
from flowlab_charts.moments import as_measure

# Nodes and their masses.
Measure = list[tuple[Number, Number]]


class Kappa(NamedTuple):
    """κ and its derivatives, of the same kind as the argument: a `Symbol`, an `Eager` or a `Quadratic`."""

    value: Any
    slope: Any
    # (xκ′)′, which is the mixed derivative of κ(pp′).
    mixed: Any


def kappa(x: Number, bits: int, root: Number | None = None) -> Kappa:
    """κ and its derivatives for |x| ≤ 1, by halving the angle. `root` is √(1 − x), if it is known better.

    Only arithmetic and square roots are used, so x may be a `Quadratic`.
    """
    halvings = round(math.sqrt(bits) / 3) + 1
    cosines = [np.sqrt(1 - x) if root is None else root]
    for _ in range(halvings):
        x = x / (2 * (1 + cosines[-1]))
        cosines.append(np.sqrt((1 + cosines[-1]) / 2))

    # Now |x| ≤ (π/2)² / 4^halvings.
    terms = math.ceil(bits / (2 * halvings - 1.3)) + 1
    value: Any = 0
    slope: Any = 0
    for n in reversed(range(terms)):
        value, slope = value * x + mpq(math.comb(2 * n, n), 4**n * (2 * n + 1)), slope * x + value
    if isinstance(x, Symbol):
        value, slope = (y.in_proofs(functools.partial(_with_tail, terms), y, x) for y in (value, slope))
    for whole, half in zip(cosines[-2::-1], cosines[:0:-1], strict=True):
        secant = 1 / half
        value = value * secant
        slope = (slope + value * secant / 2) * secant / (4 * whole)
    return _with_mixed(value, slope, cosines[0])


def _with_tail(terms: int, partial_sum: Symbol, x: Symbol) -> Symbol:
    """A partial sum of κ or κ′, with its remainder for a proof.

    As cₙ < 1/n, the tails of κ, κ′ and κ″ are below Σ n|x|ⁿ⁻². The root requires |x| < ½.
    """
    return partial_sum + remainder(4 * terms * x ** (terms - 2) / (1 - 4 * x * x).sqrt(), x)


def real_kappa(x: Number, bits: int | None) -> Kappa:
    """κ and its derivatives: by `kappa` if `bits` is given, and otherwise by a closed form.

    The closed form has far fewer operations, but needs 0 < x < 1, and cancels as 1/x.
    """
    if bits:
        return kappa(x, bits)
    sine, cosine = np.sqrt(x), np.sqrt(1 - x)
    value = np.arctan(sine / cosine) / sine
    return _with_mixed(value, (1 / cosine - value) / (2 * x), cosine)


def _with_mixed(value: Number, slope: Number, cosine: Number) -> Kappa:
    return Kappa(value, slope, (1 / (2 * cosine * cosine * cosine) - slope) / 2)


def of_teacher(w: SymbolArray, v: SymbolArray) -> Measure:
    """The measure of the units with these weights."""
    return [as_measure(*unit) for unit in zip(w[:, 0], v, strict=True)]


def against(measure: Measure, p: Number, bits: int | None) -> tuple[Any, Any]:
    """⟨measure, [p]⟩ and its derivative by p, of the same kind as p.

    Without `bits`, all the nodes must be positive.
    """
    terms = [(real_kappa(p * node, bits), node, mass) for node, mass in measure]
    value = sum(k.value * mass for k, _, mass in terms)
    slope = sum(k.slope * (node * mass) for k, node, mass in terms)
    return value, slope


def node_pairs(m: Number, D: Number) -> tuple[Quadratic, Quadratic]:
    """Two copies of the nodes m ± √D, whose signs are independent. The second is the outer one."""
    zero = Quadratic(0, 0, D)
    return Quadratic(m, 1, D), Quadratic(zero + m, zero + 1, D, level=2)


def parts(x: Quadratic) -> SymbolArray:
    """Split a function of both `node_pairs` into means and divided differences. Rows are the outer pair's."""
    assert isinstance(x.a, Quadratic) and isinstance(x.b, Quadratic)
    return np.array([[x.a.a, x.a.b], [x.b.a, x.b.b]], dtype=object)


def loss(chart: AtlasChart, y: SymbolArray, teacher: Measure) -> Symbol:
    """The loss in a chart of the measure, without the factor 2/π."""
    bits = y[0].tape.bits
    teacher_square = sum(mass * against(teacher, node, bits)[0] for node, mass in teacher)
    if isinstance(chart, Step | Edge):
        edge = chart if isinstance(chart, Edge) else Edge(chart)
        b, _, p, a = point = atlas.transition(chart, edge, y)
        P, room = edge.outer_node(point)
        norm = a * against([(p, a), (P, 2 * b)], p, bits)[0] + b * b * kappa(P * P, bits, room).value
        return (
            (norm + teacher_square) / 2 - a * against(teacher, p, bits)[0] - b * against(teacher, P, bits)[0]
        )
    m, D, A, B = atlas.transition(chart, Nodes(), y)
    (inner, outer), masses = node_pairs(m, D), np.array([A, B])
    cross = against(teacher, inner, bits)[0]
    return (
        (masses @ parts(kappa(outer * inner, bits).value) @ masses + teacher_square) / 2
        - A * cross.a
        - B * cross.b
    )
