"""What errors of the size of the tolerance would have grown to, by the linearised equation.

Two passes are only compared where they end. If both have lost their way at a saddle, they may still end at
the same attractor, and only the size of the errors on the way shows it.
"""

from __future__ import annotations

import math

from flowlab.codegen.jit import Mask, combine, inlined, where
from flowlab.numbers.types import FloatArray
from flowlab.solver.batch import layout as lane
from flowlab.solver.batch.layout import Problem
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.layout import Stages
from flowlab.solver.radau.linear import LinearSolver

# A run is lost once its errors are halfway, in digits, from the tolerance to the state. That leaves room for
# a random vector that nearly misses the growing mode. A shift in time by `_SHIFT` tolerances does not count.
_SHIFT = 50.0


@inlined
def carry_drift(
    problem: Problem,
    state: FloatArray,
    drift: FloatArray,
    stages: Stages,
    linear: LinearSolver,
    is_accepted: Mask,
) -> Mask:
    """Propagate `drift` over the accepted steps, and add `stages.random`. Returns the lost lanes."""
    tableau, rtol, S, R, s = problem.tableau, problem.control.rtol, stages.S, stages.R, stages.Z.shape[1]
    # The collocation step of e′ = Je has the stages (A⁻¹/h − J)⁻¹ A⁻¹ e/h.
    h_inv = 1.0 / state[lane.H]
    for j in range(s):
        for i in range(len(drift)):
            S[i, j] = drift[i] * (h_inv * problem.constant_stages[j])
    linear.solve_stages(stages, s)
    combine(tableau[at.T, :, s - 1 :], R, S, s, 1)

    size = speed = 0.0
    for i in range(len(drift)):
        drift[i] = where(is_accepted, S[i, 0] * stages.inexact[i] + stages.random[i], drift[i])
        size = max(size, abs(drift[i]) / stages.scale[i])
        speed = max(speed, abs(stages.Z[i, s - 1]) * h_inv / stages.scale[i])
    return is_accepted & (size > 0.5 / math.sqrt(rtol) + _SHIFT * rtol * speed * state[lane.T])
