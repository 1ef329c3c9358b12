"""Floors for components that rise from zero.

Such a component may begin as a high power of the time, and as a difference of far larger terms. If its digits
cannot be kept then, its error counts against the size that it will reach.
"""

from __future__ import annotations

import dataclasses

import numpy as np

from flowlab.solver.differences import Floors
from flowlab.solver.driver import integrate
from flowlab.solver.ends import Reason
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import InitialValueProblem, Tolerance

# The floor, as a part of the component's largest size.
_SHARE = 1e-6
# A run was held up by its start if one at the tolerance `_ROUGH` gets `_FURTHER` times as far within
# `_ROUGH_STEPS` steps.
_FURTHER, _ROUGH_STEPS, _ROUGH = 1000, 2000, 1e-6


def first_floors(ivp: InitialValueProblem, solution: DenseSolution) -> Floors:
    """`Tolerance.first_floors` for the runs that follow a failed one, or None if none would help.

    They are for components that start at zero and have no floor.
    """
    first = solution.segments[0]
    start = abs(first.arithmetic.floats(first.y[0]))
    if start.all() or not ivp.system.error_measures(ivp, first.frame)[0].sizes.memory:
        return None
    if solution.reason is Reason.WORK_LIMIT:
        absolute = Tolerance(_ROUGH, (_ROUGH * _SHARE * (start.max() or 1),) * len(start))
        rough = integrate(dataclasses.replace(ivp, max_steps=_ROUGH_STEPS), absolute)
        if abs(rough.t - ivp.t0) < _FURTHER * abs(solution.t - ivp.t0):
            return None
        solution = rough
    return tuple(np.where(start == 0, _SHARE * solution.peaks(), 0).tolist())
