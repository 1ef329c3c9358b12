"""The stretches of a run over which the loss stands nearly still."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from gmpy2 import mpfr

from flowlab.base import progress
from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.models.clusters import close_units, groups_of
from flowlab.models.critical import converge, stationarity
from flowlab.models.points import Point, location_of
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float
from flowlab.numbers.types import ExactArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.reading.samples import are_finite, loss_of, survey_of_loss

# The loss is on a plateau while it is within this part of the fall that follows.
_BAND = 0.05
# A fall is a peak of the loss's rate that is this many times the rates on both sides.
_PROMINENCE = 3
# It takes at least this part of the loss, and this many times the noise.
_LEAST_FALL, _CLEAR = 1e-6, 1e3
# A run ends at the best smaller model if their losses differ by this part, and beside a saddle if that lies
# within this part of the weights' size.
_STILL, _NEAR = 1e-3, 1e-2
# An interval of the survey is looked at again at so many times.
_CLOSER = 16
# With these bits even a degenerate saddle is found to 13 digits. Below this part of the largest, a weight or
# an eigenvalue there is zero.
_SADDLE_BITS, _ZERO = 184, 1e-10


class LossPlateau:
    """A stretch of a run over which the loss stands nearly still.

    Attributes
    ----------
    t_start, t_end : float
        The times between which the loss stays near `loss`. On a plateau that the run has not left, `t_end` is
        the run's last time.
    t : float
        The time at which the loss falls most slowly.
    loss : float
        The loss at that time.
    point : Point
        The point at that time.
    index : int or None
        The index of the critical point beside the plateau, if one is found.
    clusters : list of tuple of int
        The groups of units that coincide there.
    """

    def __init__(self, stretch: Stretch, point: Point) -> None:
        self.t_start, self.t, self.t_end = stretch.t_start, float(stretch.t), stretch.t_end
        self.loss, self.point, self._band = stretch.loss, point, stretch.band

    @functools.cached_property
    def _saddle(self) -> tuple[ExactArray, int] | None:
        """The weights and the index of the critical point that lies nearby and has this loss."""
        location = location_of(self.point)
        definition, size = location.definition, len(location)
        if size > MAX_EXACT_ORDER:
            return None
        with precision(min(_SADDLE_BITS, location.most_bits)):
            equations, near = stationarity(definition, size), location.in_chart(None)
            if not are_finite(near).all() or (x := converge(equations, near)) is None:
                return None
            loss = definition.function("loss", definition.weights(size))(x)[0]
            if not abs(loss - self.loss) <= 2 * self._band:
                return None
            here, there = (np.linalg.eigvalsh(to_float(equations(point)[1])) for point in (near, x))
        index = np.count_nonzero(there < -_ZERO * max(*abs(here), *abs(there)))
        return np.where(abs(x) < _ZERO * max(abs(near)), 0 * x, x), int(index)

    @property
    def index(self) -> int | None:
        """The number of negative eigenvalues of the Hessian at the critical point nearby, if there is one."""
        return self._saddle[1] if self._saddle else None

    @functools.cached_property
    def clusters(self) -> list[tuple[int, ...]]:
        """The groups of units that coincide at the critical point, or without one, to 1 % at `point`."""
        location = location_of(self.point)
        if not (units := location.definition.hidden_units):
            return []
        with precision(MASTER_BITS):
            weights, distance = (self._saddle[0], 1e-6) if self._saddle else (location.in_chart(None), 1e-2)
            return groups_of(units, close_units(units, weights, distance))

    def __repr__(self) -> str:
        return f"<Plateau at the loss {self.loss:.10g}, from t = {self.t_start:.6g} to {self.t_end:.6g}>"


class Stretch(NamedTuple):
    """A plateau, with the time at which it is slowest, and the `band` about its loss."""

    t_start: float
    t_end: float
    loss: float
    t: mpfr
    band: float


@progress.if_slow("finding the plateaus")
def plateaus_of(record: FlowRecord) -> list[Stretch]:
    """The plateaus of a run's loss, in rising time even if the run goes backwards."""
    times, (losses, noise) = survey_of_loss(record)
    is_forward, is_known = times[-1] > times[0], are_finite(losses) & are_finite(noise)
    if is_known.sum() < 2:
        return []
    direction = 1 if is_forward else -1
    survey = _Survey(record, *(x[is_known][::direction] for x in (times, losses, noise)))
    peaks, valleys = survey.peaks_and_valleys()
    is_stuck = is_forward and _is_beside_a_saddle(record, losses[-1], noise[-1])
    # A run may end while the fall from a saddle has only begun.
    if is_leaving := is_stuck and peaks[-1:] == [len(survey.times) - 2]:
        peaks, valleys = peaks[:-1], valleys[:-1]

    found: list[Stretch] = []
    bottoms = [*valleys[1:-1], valleys[-1] if is_leaving else -1]
    for valley, peak, bottom in zip(valleys, peaks, bottoms, strict=False):
        earliest = found[-1].t_end if found else -math.inf
        if valley < peak and (stretch := survey.before_fall(valley, bottom, earliest)):
            found.append(stretch)
    return [*found, survey.at_end(valleys)] if is_stuck else found


class _Survey(NamedTuple):
    """The loss and its noise at rising times. Interval k lies between the times k and k + 1."""

    record: FlowRecord
    times: ExactArray
    losses: ExactArray
    noise: ExactArray

    def peaks_and_valleys(self) -> tuple[list[int], list[int]]:
        """The intervals in which the loss changes fastest, and the slowest on each side of those."""
        # Imported late, because it is slow to load.
        from scipy.signal import find_peaks

        changes, blur = abs(np.diff(self.losses)), self.noise[:-1] + self.noise[1:]
        rates = np.log(np.maximum(to_float(np.maximum(changes, blur) / np.diff(self.times)), 1e-300))
        found = find_peaks(np.concatenate([[-1e4], rates, [-1e4]]), prominence=math.log(_PROMINENCE))[0] - 1
        peaks = [k for k in found.tolist() if changes[k] > 10 * blur[k]]
        edges = itertools.pairwise([0, *peaks, len(rates) - 1])
        return peaks, [a + int(np.argmin(rates[a : b + 1])) for a, b in edges]

    def before_fall(self, valley: int, bottom: int, earliest: float) -> Stretch | None:
        """The plateau about a valley of the rate, if it lasts longer than the first half of its fall."""
        size = min(abs(self.losses[valley]), max(self.losses) - min(self.losses))
        least = max(_LEAST_FALL * size, _CLEAR * self.noise[valley])
        if not self.losses[valley] - self.losses[bottom] > least:
            return None
        slowest, level = self._slowest(valley)
        if not (fall := level - self.losses[bottom]) > least:
            return None
        start, end = (self._crossing(valley, level, _BAND * fall, side) for side in (-1, 1))
        start, halfway = max(start, earliest), self._crossing(valley, level, fall / 2, 1)
        # Where a flow with memory turns back, the loss stands still for nearly that long.
        is_long = end - start > (halfway - end) * (2 if self.record.problem.rule.memory else 1)
        is_plateau = is_long and start <= slowest <= end < halfway
        return Stretch(start, end, float(level), slowest, float(_BAND * fall)) if is_plateau else None

    def at_end(self, valleys: list[int]) -> Stretch:
        """The plateau that the run has not left. Its band is set by the fall that led to it."""
        slowest, level = self._slowest(valleys[-1])
        fall = abs(self.losses[valleys[max(len(valleys) - 2, 0)]] - level)
        scale = min(fall, level) if level > 0 else fall
        band = max(_BAND * scale, _BAND * _STILL * abs(level), 2 * abs(self.losses[-1] - level))
        start = self._crossing(valleys[-1], level, band, -1) if band else float(self.times[0])
        return Stretch(start, float(self.times[-1]), float(level), slowest, float(band))

    def _closer(self, first: int, last: int) -> tuple[ExactArray, ExactArray]:
        """Evenly spaced times between two of the survey's, and the loss at each."""
        a, b = self.times[first], self.times[last]
        times = a + (b - a) * np.linspace(0, 1, _CLOSER + 1)
        return times, loss_of(self.record)(self.record.at([*times]))

    def _slowest(self, valley: int) -> tuple[mpfr, mpfr]:
        """The time and the loss where it changes most slowly near a valley. This may be an end of the run."""
        times, losses = self._closer(max(valley - 1, 0), min(valley + 2, len(self.times) - 1))
        k = int(np.argmin(abs(np.diff(losses))))
        if times[k + 1] == self.times[-1]:
            k += 1
        return times[k], losses[k]

    def _crossing(self, valley: int, level: mpfr, distance: mpfr, side: int) -> float:
        """When the loss is first at this distance from a level, going from a valley to one side."""
        places = range(valley + 1, len(self.times)) if side > 0 else range(valley, -1, -1)
        if (k := next((k for k in places if abs(self.losses[k] - level) > distance), None)) is None:
            return float(self.times[places[-1]])
        times, losses = self._closer(k - side, k)
        gaps = to_float(abs(losses - level) / distance)
        j = max(int(np.argmax(gaps > 1)), 1)
        return float(np.interp(1, gaps[j - 1 : j + 1], to_float(times[j - 1 : j + 1])))


def _is_beside_a_saddle(record: FlowRecord, loss: mpfr, noise: mpfr) -> bool:
    """Whether the run ends at the best smaller model, or near a saddle."""
    inner = record.formulation.integrated
    units, weights = inner.definition.hidden_units, inner.problem.chart_named("weights")
    if units and len(units) > 1 and abs(loss - record.plateau_loss()) + _CLEAR * noise <= _STILL * abs(loss):
        return True
    segment, _, y = record.solution.last()
    x = inner.convert(segment.frame.chart, weights, y)
    if (size := len(x)) > MAX_EXACT_ORDER or not are_finite(x).all():
        return False
    if hessian := inner.definition.float_hessian(size):
        H = hessian(to_float(x))
    else:
        with precision(128):
            H = to_float(inner.definition.function("hessian", weights)(+x)).reshape(size, size)
    if not np.isfinite(H).all():
        return False
    curvatures = np.linalg.eigvalsh(H)
    if not curvatures[0] < -1e-4 * abs(curvatures).max():
        return False
    with precision(128):
        slope = np.linalg.norm(to_float(inner.definition.function("gradient", weights)(+x)))
    return bool(slope < -curvatures[0] * _NEAR * (1 + np.linalg.norm(to_float(x))))
