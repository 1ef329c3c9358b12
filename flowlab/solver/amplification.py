"""What two runs that differ show about the growth of their errors."""

from __future__ import annotations

import numpy as np

from flowlab.solver.differences import CheckTimes, reference_sizes
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import ErrorScale, InitialValueProblem

# Growth by less than this factor is not worth naming.
_NOTABLE = 100.0
# Beyond this relative difference two runs have parted, and it says no more about how errors grow.
PARTED = 0.1


def deepest_dip(ivp: InitialValueProblem, solution: DenseSolution) -> float:
    """The least part of its floor from which a component rises above that again, or 1."""
    measures = [ivp.system.error_measures(ivp, segment.frame)[0] for segment in solution.segments]
    tables = [
        abs(segment.arithmetic.floats(measure(segment, segment.y[:, : segment.size], 10)))
        for measure, segment in zip(measures, solution.segments, strict=True)
    ]
    alike = [k for k, table in enumerate(tables) if table.shape[1] == tables[0].shape[1]]
    values = np.vstack([tables[k] for k in alike])
    own, floored = (
        reference_sizes(values, rule, None)[0]
        for rule in (ErrorScale([0] * values.shape[1]), measures[0].sizes)
    )
    rises = np.fmax.accumulate(own[::-1])[::-1] > floored
    # A component of an equation may also cause an event or a switch from below its floor.
    ends = np.cumsum([len(tables[k]) for k in alike]) - 1
    rises[ends[[solution.segments[k].stop != 1 for k in alike]]] |= bool(measures[0].sizes.memory)
    return float(np.min(own / floored, where=rises & (np.fmax.accumulate(values) > 0), initial=1))


def sharpness(solution: DenseSolution) -> float:
    """The largest ratio of the elapsed time to a step. An error in the time is magnified about that much."""
    t0, ratios = solution.segments[0].t0, [1.0]
    for segment in solution.segments:
        if segment.steps > 1 and not segment.reparametrised:
            # The last step may be a sliver.
            clock = segment.clock()[:-1]
            ratios.append(np.max((float(abs(segment.t0 - t0)) + clock[1:]) / np.diff(clock)))
    return max(ratios)


def growth_of(times: CheckTimes, errors: np.ndarray) -> str:
    """A sentence on when and by how much the difference of two runs grew, if it did."""
    last = int(np.argmax(errors >= min(errors.max(), PARTED)))
    earlier = np.where(errors[: last + 1] > 0, errors[: last + 1], np.inf)
    # Until the growth begins, the differences vary about the tolerance.
    first = np.flatnonzero(earlier <= _NOTABLE * np.quantile(earlier, 0.05, method="lower"))[-1]
    if not _NOTABLE * earlier[first] < errors[last] < np.inf:
        return ""
    bound = " or more" * bool(errors[last] >= PARTED)
    return (
        f"Errors grow by a factor of {errors[last] / errors[first]:.0e}{bound} "
        f"between t = {float(times[first]):.6g} and t = {float(times[last]):.6g}."
    )
