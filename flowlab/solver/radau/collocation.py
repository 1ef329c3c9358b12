"""The parts of a collocation step, for one run and for SIMD lanes. The caller sets the times in X[0]."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from flowlab.codegen.jit import (
    CompiledNumber,
    Handle,
    combine,
    count,
    evaluate,
    inlined,
    nearest_float,
    numbers,
    where,
)
from flowlab.codegen.packed import packed, packs
from flowlab.numbers.types import FloatArray, StoredArray
from flowlab.solver.radau.control import norm
from flowlab.solver.radau.layout import A_INV, DEFECT, T_INV, Equation, Stages, T
from flowlab.solver.radau.linear import LinearSolver

# An event function this near to zero, relative to its values at a step's ends, may vanish. The gap covers
# rounding, and what the interpolating polynomial misses.
EVENT_CLEARANCE = 1e-5


@inlined
def predict(
    stages: Stages, degree: int, ratio: CompiledNumber, nodes: StoredArray, s: int, Z: StoredArray
) -> None:
    """Guess Z by continuing the last step's polynomial over a step `ratio` times as long.

    Outside its own step a Chebyshev series diverges, so it is cut at its smallest term.
    """
    polynomial, weights = numbers(stages.polynomial), numbers(stages.extrapolation)
    reach = 1.0 + 2.0 * nearest_float(ratio)
    growth = reach + math.sqrt(reach * reach - 1.0)
    terms, most_terms, smallest, power, previous = 1.0, 1, math.inf, 1.0, math.inf
    for k in range(degree):
        term = norm(polynomial, k, k + 1, stages.scale) * power
        # Two terms together, since every other one may vanish by symmetry.
        is_smaller = term + previous < smallest
        terms, smallest = where(is_smaller, k + 1.0, terms), where(is_smaller, term + previous, smallest)
        most_terms = k + 1 if count(is_smaller) else most_terms
        previous, power = term, power * growth
    for j in range(s):
        weights[0, j] = nodes[j]
    for j in range(packs(weights, s)):
        theta = 1.0 + ratio * packed(weights)[0, j]
        x = theta + theta - 1.0
        twice, current, following = x + x, theta, theta * x
        for k in range(most_terms):
            packed(weights)[k, j] = where(terms > k, current - 1.0, 0.0)
            current, following = following, twice * following - current
    combine(weights, polynomial, Z, most_terms, s)


@inlined
def set_states(X: StoredArray, y: StoredArray, Z: StoredArray, columns: int) -> None:
    """Set the states in the first columns of X to y + Z."""
    for i in range(len(y)):
        for j in range(packs(X, columns)):
            packed(X)[1 + i, j] = y[i] + packed(Z)[i, j]


@inlined
def keep_to_subspace(X: StoredArray, columns: int, tolerances: NDArray[np.void]) -> None:
    """Remove the rounding errors by which changes of the state would leave its invariant subspace."""
    leaders, signs = tolerances["leader"], tolerances["sign"]
    for i in range(len(X)):
        for j in range(columns if leaders[i] != i else 0):
            X[i, j] = X[leaders[i], j] * signs[i]


@inlined
def _release_followers(F: StoredArray, columns: int, tolerances: NDArray[np.void]) -> None:
    """Free each variable that is tentatively tied to a leader, once their speeds in F differ."""
    leaders, signs, is_tentative = tolerances["leader"], tolerances["sign"], tolerances["is_tentative"]
    for i in range(len(F)):
        for j in range(columns if is_tentative[i] else 0):
            if count(abs(nearest_float(F[i, j] - F[leaders[i], j] * signs[i])) > 0.0):
                leaders[i], signs[i], is_tentative[i] = i, 1.0, 0.0


@inlined
def note_changes(Z: StoredArray, columns: int, inexact: FloatArray) -> None:
    """Set `inexact` to 1 for each variable that has an increment in Z other than zero."""
    for i in range(len(Z)):
        for j in range(columns if count(inexact[i] == 0.0) else 0):
            inexact[i] = where(nearest_float(Z[i, j]) != 0.0, 1.0, inexact[i])


@inlined
def newton_correction(
    equation: Equation,
    tableau: StoredArray,
    s: int,
    h_inv: CompiledNumber,
    stages: Stages,
    linear: LinearSolver,
) -> None:
    """Leave in S the simplified Newton correction to Z for the collocation conditions A⁻¹Z/h = f(X).

    The residual is formed from the stages themselves. The ill-conditioned eigenvectors T then only steer
    the iteration, and have no part in its result.
    """
    F, R, S = numbers(stages.F), numbers(stages.R), numbers(stages.S)
    evaluate(equation.field, numbers(stages.X), F, s)
    _release_followers(F, s, equation.tolerances)
    combine(tableau[A_INV], numbers(stages.Z), R, s, s)
    for i in range(len(R)):
        for j in range(packs(R, s)):
            packed(R)[i, j] = packed(F)[i, j] - packed(R)[i, j] * h_inv
    combine(tableau[T_INV], R, S, s, s)
    linear.solve_stages(stages, s)
    combine(tableau[T], R, S, s, s)
    keep_to_subspace(S, s, equation.tolerances)


@inlined
def estimate_error(
    equation: Equation,
    tableau: StoredArray,
    s: int,
    y: StoredArray,
    h_inv: CompiledNumber,
    points: int,
    stages: Stages,
    linear: LinearSolver,
) -> CompiledNumber:
    """The scaled norm of the error estimate (γ/h − J)⁻¹(f − u′/h), from the defect at `points` points.

    γ is the real eigenvalue of A⁻¹. Through that matrix, a stiff component counts only for the error that it
    leaves.

    At θ = 0 this is Hairer and Wanner's estimate. It is blind to a stiff component's error between the
    nodes, which a second point sees.
    """
    X, F, S = numbers(stages.X), numbers(stages.F), numbers(stages.S)
    combine(tableau[DEFECT], numbers(stages.Z), S, s, 2 + points)
    set_states(X, y, S, points)
    evaluate(equation.field, X, F, points)
    for i in range(len(y)):
        for j in range(points):
            S[i, j] = F[i, j] - S[i, 2 + j] * h_inv
    linear.solve_error(stages, points)
    keep_to_subspace(numbers(stages.R), points, equation.tolerances)
    return norm(numbers(stages.R), 0, points, stages.scale)


@inlined
def evaluate_events(events: Handle, s: int, y: StoredArray, stages: Stages) -> None:
    """Evaluate the event functions into `stages.events`. Column s − 1 is the step's end, and s its start."""
    X = numbers(stages.X)
    set_states(X, y, numbers(stages.Z), s)
    for i in range(len(y)):
        X[1 + i, s] = y[i]
    evaluate(events, X, numbers(stages.events), s + 1)
