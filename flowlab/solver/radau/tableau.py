"""The Radau IIA method with s stages, generated at any precision.

On a step of length h the solution is y₀ + u(θ), 0 ≤ θ ≤ 1, where u is the polynomial of degree s with
u(0) = 0 and u′ = h f at the nodes c₁ < ... < c_s = 1. The unknowns are the stages Zⱼ = u(cⱼ). Each
matrix here is a linear map of the stages. See Hairer and Wanner, Solving ODEs II, IV.5 and IV.8.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import gmpy2
import numpy as np
from gmpy2 import mpc, mpfr
from numpy.polynomial import legendre

from flowlab.numbers.matrices import inverse
from flowlab.numbers.multiprecision import precision, vector
from flowlab.numbers.types import Exact, ExactArray


@dataclass(frozen=True)
class Tableau:
    """The nodes of one Radau IIA method, and the linear maps that a step applies to its stages Z."""

    nodes: ExactArray
    # Z -> u′ at the nodes. This is the inverse of Butcher's matrix A.
    A_inv: ExactArray
    # The eigenvalues of `A_inv`: the real one, then the real and imaginary part of one of each pair.
    eigenvalues: ExactArray
    # The basis in which `A_inv` acts by those eigenvalues, and its inverse.
    T: ExactArray
    T_inv: ExactArray
    # Z -> a, where u(θ) = θ Σ aₖ Tₖ(2θ − 1).
    chebyshev: ExactArray
    # Where the defect u′/h − f is sampled: at 0, and between two middle nodes. Z -> u and u′ there.
    defect_points: ExactArray
    defect_values: ExactArray
    defect_slopes: ExactArray
    # Values at (c₁, ..., c_s, 0) -> Bernstein coefficients, which enclose the polynomial through them.
    bernstein: ExactArray


@functools.cache
def tableau(stages: int, bits: int) -> Tableau:
    """The method with an odd number of stages s, and so of order 2s − 1, right to `bits`."""
    if stages < 1 or stages % 2 == 0:
        raise ValueError(f"stages is {stages}; expected an odd number")
    # The monomial and eigenvector bases each lose a few bits a stage.
    with precision(bits + 64 + 8 * stages):
        polynomial = _node_polynomial(stages)
        nodes = _nodes(polynomial)
        values, slopes = _chebyshev_basis(nodes, stages)
        chebyshev = inverse(values)
        eigenvalues, T = _eigenvectors(polynomial, nodes)
        middle = stages // 2
        defect_points = vector([mpfr(0), (nodes[middle] + (nodes[middle - 1] if middle else 0)) / 2])
        defect_values, defect_slopes = _chebyshev_basis(defect_points, stages)
        bernstein = [
            [math.comb(stages, k) * x**k * (1 - x) ** (stages - k) for k in range(stages + 1)]
            for x in (*nodes, mpfr(0))
        ]
        return Tableau(
            nodes=nodes,
            A_inv=slopes @ chebyshev,
            eigenvalues=eigenvalues,
            T=T,
            T_inv=inverse(T),
            chebyshev=chebyshev,
            defect_points=defect_points,
            defect_values=defect_values @ chebyshev,
            defect_slopes=defect_slopes @ chebyshev,
            bernstein=inverse(np.array(bernstein, dtype=object)),
        )


def _node_polynomial(s: int) -> list[int]:
    """The coefficients of M(θ) = P_s(2θ − 1) − P_(s−1)(2θ − 1), lowest first. Its zeros are the nodes."""

    def shifted_legendre(n: int, k: int) -> int:
        return (-1) ** (n + k) * math.comb(n, k) * math.comb(n + k, k)

    return [shifted_legendre(s, k) - shifted_legendre(s - 1, k) for k in range(s + 1)]


def _value(polynomial: Sequence[int | ExactArray], x: Exact | ExactArray) -> ExactArray:
    """A polynomial at x by Horner's method, lowest power first. x or the coefficients are arrays."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(polynomial), 0 * x)


def _derivative(polynomial: list[int]) -> list[int]:
    return [k * coefficient for k, coefficient in enumerate(polynomial)][1:]


def _roots(polynomial: list[int], guesses: ExactArray) -> ExactArray:
    """All the roots of a polynomial, by Aberth's iteration from the guesses.

    It converges cubically, so a last change of a third of the bits is enough.
    """
    roots, slope = guesses, _derivative(polynomial)
    enough = gmpy2.exp2(-gmpy2.get_context().precision // 3)
    for _ in range(200):
        newton = _value(polynomial, roots) / _value(slope, roots)
        repulsion = vector(sum(1 / (x - other) for other in roots if other is not x) for x in roots)
        change = newton / (1 - newton * repulsion)
        roots = roots - change
        if max(abs(change / roots)) < enough:
            return roots
    raise ArithmeticError(f"the roots of a polynomial of degree {len(slope)} did not converge")


def _nodes(polynomial: list[int]) -> ExactArray:
    guesses = legendre.legroots([0] * (len(polynomial) - 2) + [-1, 1]).real
    nodes = _roots(polynomial, vector(mpfr((x + 1) / 2) for x in guesses))
    nodes[-1] = mpfr(1)
    return nodes


def _chebyshev_basis(theta: ExactArray, count: int) -> tuple[ExactArray, ExactArray]:
    """θ Tₖ(2θ − 1) and its derivative: one row a point, one column a k."""
    x = 2 * theta - 1
    T, slope = [0 * x + 1, x], [0 * x, 0 * x + 2]
    while len(T) < count:
        slope.append(4 * T[-1] + 2 * x * slope[-1] - slope[-2])
        T.append(2 * x * T[-1] - T[-2])
    values, slopes = np.array(T[:count]), np.array(slope[:count])
    return (theta * values).T, (values + theta * slopes).T


def _eigenvectors(polynomial: list[int], nodes: ExactArray) -> tuple[ExactArray, ExactArray]:
    """The eigenvalues of A⁻¹, and the real basis T of its eigenvectors, as `Tableau` holds them.

    With M the node polynomial, p = Σ M⁽ᵏ⁾/γᵏ has p′ = γp at the nodes. So its values there are an eigenvector
    for each γ at which p(0) = 0.
    """
    s = len(nodes)
    derivatives = [polynomial]
    while len(derivatives) <= s:
        derivatives.append(_derivative(derivatives[-1]))
    arc = 1.5 * s * np.exp(1j * np.linspace(-1.3, 1.31, s))
    roots = _roots([derivative[0] for derivative in reversed(derivatives)], vector(map(mpc, arc.tolist())))
    at_nodes = [_value(derivative, nodes) for derivative in derivatives]

    eigenvalues, columns = [], []
    for index, gamma in enumerate(sorted(roots, key=lambda root: root.imag)[s // 2 :]):
        p = _value(at_nodes, 1 / gamma)
        p = p / p[-1]
        eigenvalues += [gamma.real, gamma.imag] if index else [gamma.real]
        columns += [[x.real for x in p], [-x.imag for x in p]] if index else [[x.real for x in p]]
    return vector(eigenvalues), np.array(columns, dtype=object).T
