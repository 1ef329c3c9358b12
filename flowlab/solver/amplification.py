"""What two runs that differ show about the growth of their errors."""

from __future__ import annotations

import numpy as np

from flowlab.numbers.types import FloatArray
from flowlab.solver.differences import CheckTimes, reference_sizes
from flowlab.solver.solution import DenseSolution
from flowlab.solver.system import ErrorScale, InitialValueProblem

# Growth by less than this factor is not worth naming.
_NOTABLE = 100.0
# Beyond this relative difference two runs have parted, and their difference no longer measures how errors
# grow.
PARTED = 0.1


def deepest_dip(ivp: InitialValueProblem, solution: DenseSolution) -> float:
    """The least ratio of a component to its floor from which it rises above the floor again, or 1."""
    measures = [ivp.system.error_measures(ivp, segment.frame)[0] for segment in solution.segments]
    blocks = [
        abs(segment.arithmetic.floats(measure(segment, segment.y[:, : segment.size], 10)))
        for measure, segment in zip(measures, solution.segments, strict=True)
    ]
    alike = [k for k, block in enumerate(blocks) if block.shape[1] == blocks[0].shape[1]]
    values = np.vstack([blocks[k] for k in alike])
    unfloored, floored = (
        reference_sizes(values, sizes, None)[0]
        for sizes in (ErrorScale([0] * values.shape[1]), measures[0].sizes)
    )
    rises = np.fmax.accumulate(unfloored[::-1])[::-1] > floored
    # A component of an equation may also cause an event or a switch from below its floor.
    ends = np.cumsum([len(blocks[k]) for k in alike]) - 1
    rises[ends[[solution.segments[k].stop != 1 for k in alike]]] |= bool(measures[0].sizes.memory)
    return float(np.min(unfloored / floored, where=rises & (np.fmax.accumulate(values) > 0), initial=1))


def sharpness(solution: DenseSolution) -> float:
    """The largest ratio of the elapsed time to a step, which is about how much it magnifies errors in t."""
    t0, ratios = solution.segments[0].t0, [1.0]
    for segment in solution.segments:
        if segment.steps > 1 and not segment.reparametrised:
            # The last step may be a sliver.
            clock = segment.clock()[:-1]
            ratios.append(np.max((float(abs(segment.t0 - t0)) + clock[1:]) / np.diff(clock)))
    return max(ratios)


def growth_of(times: CheckTimes, errors: FloatArray) -> str:
    """A sentence on when and by how much the difference of two runs grew, if it did."""
    last = int(np.argmax(errors >= min(errors.max(), PARTED)))
    earlier = np.where(errors[: last + 1] > 0, errors[: last + 1], np.inf)
    # Until the growth begins, the differences vary about the tolerance.
    first = np.flatnonzero(earlier <= _NOTABLE * np.quantile(earlier, 0.05, method="lower"))[-1]
    if not _NOTABLE * earlier[first] < errors[last] < np.inf:
        return ""
    bound = " or more" if errors[last] >= PARTED else ""
    return (
        f"Errors grow by a factor of {errors[last] / errors[first]:.0e}{bound} "
        f"between t = {float(times[first]):.6g} and t = {float(times[last]):.6g}."
    )
