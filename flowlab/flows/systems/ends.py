"""Naming an end at which the steps stalled, from the way in which the weights approached it."""

import dataclasses

import numpy as np

from flowlab.flows.systems.flow import FlowSystem
from flowlab.models import atlas
from flowlab.numbers.multiprecision import to_float
from flowlab.solver.ends import Ending, Reason
from flowlab.solver.solution import DenseSolution

# A quantity counts as growing or vanishing if it goes as a power of t* − t that is at least this.
CLEAR_POWER = 0.15


def recognise(system: FlowSystem, solution: DenseSolution, ending: Ending) -> Ending:
    structure, (segment, last, _) = system.structure, solution.last()
    share = max(1 - last / solution.t, 1e-14)
    gap, ratio = share * solution.t, float(min(1e4, 0.01 / share))
    if ratio < 3:
        return ending
    found = solution.at([solution.t - gap * factor for factor in (1, 2, ratio, 2 * ratio)])
    near, near_before, far, far_before = (atlas.convert(own.frame.chart, None, y) for own, y in found)
    if not np.isfinite(to_float([near, far])).all():
        return ending

    def power(close: np.ndarray, distant: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.log(np.divide(to_float(distant), to_float(close))) / np.log(ratio)

    if power(max(abs(near - near_before)), max(abs(far - far_before))) > 1 - CLEAR_POWER:
        # The weights' speed stays finite, so it is a switch or a chart that has failed.
        if structure.rule.spectrum_of and structure.chart is None:
            return Ending(Reason.NOT_UNIQUE, is_beyond=True)
        is_charted = not (segment.frame.chart.is_weights and structure.defined_in.is_weights)
        return Ending(Reason.LEFT_CHART, is_beyond=True) if is_charted else ending
    named = system.definition.name_end(near, far, power)
    return dataclasses.replace(named, exponent=ending.exponent, is_beyond=True) if named else ending
