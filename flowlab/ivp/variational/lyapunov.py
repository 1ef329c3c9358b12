"""Finite-time Lyapunov exponents, by the continuous QR method (Dieci, Russell and Van Vleck, 1997).

The fundamental matrix is Q · diag(exp ρ) · U, with U unit upper triangular, so nothing overflows however
far its singular values lie apart.
"""

from __future__ import annotations

import functools
import itertools

import gmpy2
import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.flows.problems.problem import Problem
from flowlab.ivp.variational.problem import VariationalProblem, largest_ratio
from flowlab.ivp.variational.system import VariationalSystem, in_chart
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.matrices import identity
from flowlab.numbers.multiprecision import precision, to_float, vector
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray, SymbolArray
from flowlab.results.record import Record
from flowlab.solver.ends import Reason
from flowlab.solver.system import ErrorScale, Tolerance
from flowlab.tracing.derivatives import linearize, stop_gradient
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import Chart

# The ρ of a direction that sliding has annihilated.
_ANNIHILATED = -1e200
# Singular values that lie this many e-folds apart do not affect each other.
_APART = 100


class _LyapunovSystem(VariationalSystem):
    """The variational system whose further variables are Q, ρ and the upper triangle of U."""

    def extended(self, field: Traced, sizes: ErrorScale) -> tuple[Traced, ErrorScale, Traced | None]:
        program, n = _field(field.program, len(self.lengths)), field.outputs
        zeros = np.zeros(program.outputs - n)
        leads, follows = (np.append(zeros, np.broadcast_to(x, n)) for x in (sizes.leads, sizes.follows))
        scale = ErrorScale(np.append(zeros + 1, sizes.floor), leads, follows, sizes.memory)
        return Traced(program, field.parameters, unrolls=field.unrolls), scale, None

    def packed(self, variations: ExactArray, before: ExactArray | None) -> ExactArray:
        k = variations.shape[1]
        _, rho, U = (None, np.full(k, mpfr(0)), identity(k)) if before is None else _factors(before, k)
        Q, R = _qr(variations)
        is_lost = abs(R.diagonal()) <= 2.0**-400 * abs(R).max()
        for i, j in itertools.combinations(range(k), 2):
            if not is_lost[i]:
                U[i] += R[i, j] / R[i, i] * gmpy2.exp(min(rho[j] - rho[i], 600)) * U[j]
        rho = np.where(is_lost, mpfr(_ANNIHILATED), rho + vector(map(gmpy2.log, abs(R.diagonal()))))
        return vector(map(mpfr, [*Q.flat, *rho, *U[np.triu_indices(k, 1)]]))

    def unpacked(self, further: ExactArray, rows: int) -> ExactArray:
        return _factors(further, len(self.lengths))[0]


def _factors(further: NumberArray, k: int) -> tuple[NumberArray, NumberArray, NumberArray]:
    """Q, ρ and U from the further variables, for k variations."""
    Q, rho, upper = np.split(further, len(further) - k * (k + 1) // 2 + np.array([0, k]))
    U = identity(k)
    U[np.triu_indices(k, 1)] = upper
    return Q.reshape(-1, k), rho, U


def _qr(matrix: ExactArray) -> tuple[ExactArray, ExactArray]:
    """The thin QR factorisation by Givens rotations. No entry of R's diagonal is negative."""
    (rows, k), R = matrix.shape, matrix + mpfr(0)
    Q = identity(rows) + mpfr(0)
    for j in range(k):
        for i in range(j + 1, rows):
            if length := gmpy2.hypot(R[j, j], R[i, j]):
                rotation = np.array([[R[j, j], R[i, j]], [-R[i, j], R[j, j]]]) / length
                R[[j, i]], Q[:, [j, i]] = rotation @ R[[j, i]], Q[:, [j, i]] @ rotation.T
        if R[j, j] < 0:
            R[j], Q[:, j] = -R[j], -Q[:, j]
    return Q[:, :k], R[:k]


@functools.lru_cache(maxsize=64)
def _field(program: Program, k: int) -> Program:
    """The field of Q, ρ, U and the state, for k variations of the field `program`.

    Q̇ = JQ − QB and Ṙ = BR hold for any triangular B. This one also draws Q back to orthogonality.
    """
    n = program.outputs

    def formula(x: SymbolArray, p: SymbolArray) -> list[Symbol]:
        Q, rho, U = _factors(x[1:-n], k)
        velocity, change = linearize(lambda y: program.inline([x[0], *y], p), x[-n:])
        JQ = np.column_stack([change(column) for column in Q.T])
        M = Q.T @ JQ
        (pull,) = stop_gradient(np.array([2 * np.sqrt(x[0].like(sum(JQ.ravel() ** 2)))]))
        B = np.triu(M + M.T + (Q.T @ Q - identity(k)) * pull)
        B[np.diag_indices(k)] /= 2
        rates = 0 * U
        for i, j in itertools.combinations(range(k), 2):
            rates[i] += U[j] * (B[i, j] * np.exp(np.minimum(np.maximum(rho[j] - rho[i], -600), 600)))
        return [*(JQ - Q @ B).flat, *B.diagonal(), *rates[np.triu_indices(k, 1)], *velocity]

    return Program(formula, 1 + n * k + k * (k + 1) // 2 + n, program.parameters)


def exponents(record: Record, problem: Problem, chart: str | Chart | None) -> FloatArray:
    """The exponents of `Trajectory.lyapunov`."""
    if record.solution.reason not in (Reason.REACHED, Reason.EVENT) or record.solution.t == problem.t_span[0]:
        raise InputError(
            f"the run ended as {record.solution.reason}; "
            "expected one that ends at a regular point, after its start"
        )
    with record.solution.precision(), np.errstate(all="ignore"):
        varied, n = VariationalProblem(record, problem, "start", chart), problem.size
        # From a generic basis, the columns order themselves by their growth.
        basis = _qr(np.frompyfunc(mpfr, 1, 1)(np.random.default_rng(0).normal(size=(n, n))))[0]

        def compute(tolerance: Tolerance) -> ExactArray:
            system, solution = varied.run(_LyapunovSystem, basis, tolerance)
            _, t, last = solution.last()
            further, y = system.split(last)
            variations = system.on_surface(None, t, y, further, tolerance)[1:]
            if varied.chart is not None:
                variations = in_chart(system.current.frame.chart, varied.chart, y, variations)[:n]
            return _log_singular_values(*_factors(system.packed(variations, further), n)[1:])

        def difference(coarse: ExactArray, fine: ExactArray) -> float:
            return largest_ratio(coarse - fine, np.maximum(abs(to_float(fine)), 1))

        logarithms = varied.checked(compute, difference, "exponents")[0]
        rates = to_float(logarithms / abs(record.solution.t - problem.t_span[0]))
        return np.where(to_float(logarithms) < _ANNIHILATED / 2, -np.inf, rates)


def _log_singular_values(rho: ExactArray, U: ExactArray) -> ExactArray:
    """The logarithms of the singular values of diag(exp ρ) U, descending.

    Wide gaps in ρ are closed first, and opened again afterwards.
    """
    order = np.argsort(-rho)
    widest = _APART + 2 * len(rho) * gmpy2.log(abs(U).max())
    closed = -np.cumsum([mpfr(0), *np.minimum(-np.diff(rho[order]), widest)])
    with precision(int(256 + 3 * (widest - closed[-1]))):
        graded = vector(map(gmpy2.exp, closed))[:, None] * U[order]
        squares = eigenvalues(graded @ graded.T)[::-1]
        return vector(map(gmpy2.log, squares)) / 2 + (rho[order] - closed)
