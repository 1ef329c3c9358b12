"""The stretches of a run over which the loss stands nearly still."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.models.clusters import close_units, groups_of
from flowlab.models.critical import converge, stationarity
from flowlab.models.points import Point, location_of
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float
from flowlab.results.flow_record import FlowRecord
from flowlab.results.reading.samples import are_finite, loss_of, survey_of_loss

# The loss is on a plateau while it is within this part of the fall that follows.
_BAND = 0.05
# A fall is a peak of the loss's rate that is this many times the rates on both sides.
_PROMINENCE = 3
# It takes at least this part of the loss, and this many times the noise.
_LEAST_FALL, _CLEAR = 1e-6, 1e3
# At its end a run stands still if the loss changes by less than this part.
_STILL = 1e-3
# An interval of the survey is looked at again at so many times.
_CLOSER = 16
# With these bits even a degenerate saddle is found to 13 digits. Below this part of the largest, a weight or
# an eigenvalue there is zero.
_SADDLE_BITS, _ZERO = 184, 1e-10


class LossPlateau:
    """From `t_start` to `t_end` the loss stays near `loss`. That is its value at the time `t`, at the `point`
    where it falls most slowly. On a plateau that the run has not left, `t_end` is the run's last time.
    """

    def __init__(self, t_start: float, t: float, t_end: float, loss: float, point: Point) -> None:
        self.t_start, self.t, self.t_end, self.loss, self.point = t_start, t, t_end, loss, point

    @functools.cached_property
    def _saddle(self) -> tuple[np.ndarray, int] | None:
        """The weights and the index of the critical point that lies nearby and has this loss."""
        location = location_of(self.point)
        definition, size = location.definition, len(location)
        if size > MAX_EXACT_ORDER:
            return None
        with precision(min(_SADDLE_BITS, location.most_bits)):
            equations, near = stationarity(definition, size), location.in_chart(None)
            if not are_finite(near).all() or (x := converge(equations, near)) is None:
                return None
            if not abs(
                definition.function("loss", definition.weights(size))(x)[0] - self.loss
            ) <= _BAND * abs(self.loss):
                return None
            here, there = (np.linalg.eigvalsh(to_float(equations(point)[1])) for point in (near, x))
        index = np.count_nonzero(there < -_ZERO * max(*abs(here), *abs(there)))
        return np.where(abs(x) < _ZERO * max(abs(near)), 0 * x, x), int(index)

    @property
    def index(self) -> int | None:
        """The Hessian's negative eigenvalues at the critical point beside it, or None without one."""
        return self._saddle[1] if self._saddle else None

    @functools.cached_property
    def clusters(self) -> list[tuple[int, ...]]:
        """The groups of units that coincide at that point, or else are within 1 % at `point`."""
        location = location_of(self.point)
        if not (units := location.definition.hidden_units):
            return []
        with precision(MASTER_BITS):
            weights, distance = (self._saddle[0], 1e-6) if self._saddle else (location.in_chart(None), 1e-2)
            return groups_of(units, close_units(units, weights, distance))

    def __repr__(self) -> str:
        return f"<Plateau at the loss {self.loss:.10g}, from t = {self.t_start:.6g} to {self.t_end:.6g}>"


def plateaus_of(record: FlowRecord) -> Iterator[tuple[float, float, float, mpfr]]:
    """For each: its first time, its last, its loss, and the time at which it is slowest."""
    # Imported late, because it is slow to load.
    from scipy.signal import find_peaks

    times, (losses, noise) = survey_of_loss(record)
    times, losses, noise = (x[are_finite(losses) & are_finite(noise)] for x in (times, losses, noise))
    if len(times) < 2:
        return
    changes, blur = abs(np.diff(losses)), noise[:-1] + noise[1:]
    rates = np.log(np.maximum(to_float(np.maximum(changes, blur) / abs(np.diff(times))), 1e-300))
    peaks = find_peaks(np.concatenate([[-1e4], rates, [-1e4]]), prominence=math.log(_PROMINENCE))[0] - 1
    edges = [0, *(k for k in peaks if changes[k] > 10 * blur[k]), len(rates) - 1]
    valleys = [a + int(np.argmin(rates[a : b + 1])) for a, b in itertools.pairwise(edges)]
    survey = _Survey(record, times, losses)

    # A run may end while a fall has only begun.
    is_leaving = len(edges) > 2 and edges[-2] == edges[-1] and survey.stands_still_since(edges[-3])
    *earlier, last = valleys[: len(valleys) - is_leaving]
    bottoms = [*earlier[1:], last if is_leaving else -1]
    for valley, bottom, peak in zip(earlier, bottoms, edges, strict=False):
        fall = abs(losses[valley] - losses[bottom])
        if fall > max(_LEAST_FALL * abs(losses[valley]), _CLEAR * noise[valley]):
            yield from survey.before_fall(valley, fall, peak)

    is_still = survey.stands_still_since(edges[len(earlier)]) and abs(losses[-1]) > _CLEAR * noise[-1]
    if is_still and (is_leaving or _is_beside_a_saddle(record, losses[-1])):
        size, before = abs(losses[-1]), losses[earlier[-1] if earlier else 0]
        slowest, level = survey.slowest(last)
        band = _BAND * min(size, abs(before - level) + _STILL * size)
        yield survey.crossing(last, level, band, -1), float(times[-1]), float(level), slowest


class _Survey:
    """The loss at times in the order of the run."""

    def __init__(self, record: FlowRecord, times: np.ndarray, losses: np.ndarray) -> None:
        self.record, self.times, self.losses = record, times, losses

    def stands_still_since(self, index: int) -> bool:
        """Whether it does over the second half of the time from there to the end."""
        half = self.losses[abs(self.times) >= abs(self.times[index] + self.times[-1]) / 2]
        return len(half) > 1 and max(abs(half - half[-1])) <= _STILL * abs(half[-1])

    def before_fall(
        self, valley: int, fall: mpfr, previous_peak: int
    ) -> Iterator[tuple[float, float, float, mpfr]]:
        """The plateau about a valley of the rate, if it lasts longer than the first half of its fall."""
        slowest, level = self.slowest(valley)
        start, end = (self.crossing(valley, level, _BAND * fall, side) for side in (-1, 1))
        start = max(start, float(self.times[previous_peak]), key=abs)
        if abs(end - start) > abs(self.crossing(valley, level, fall / 2, 1) - end):
            yield start, end, float(level), slowest

    def _closer(self, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        a, b = self.times[first], self.times[last]
        times = a + (b - a) * np.linspace(0, 1, _CLOSER + 1)
        return times, loss_of(self.record)(self.record.at([*times]))

    def slowest(self, valley: int) -> tuple[mpfr, mpfr]:
        """The time and the loss. At either end of the run, they are those of that end."""
        times, losses = self._closer(max(valley - 1, 0), min(valley + 2, len(self.times) - 1))
        k = int(np.argmin(abs(np.diff(losses))))
        k += times[k + 1] == self.times[-1]
        return times[k], losses[k]

    def crossing(self, valley: int, level: mpfr, distance: mpfr, side: int) -> float:
        """When the loss is first at this distance from a level, going from a valley to one side."""
        places = range(valley + 1, len(self.times)) if side > 0 else range(valley, -1, -1)
        if (k := next((k for k in places if abs(self.losses[k] - level) > distance), None)) is None:
            return float(self.times[places[-1]])
        times, losses = self._closer(k - side, k)
        gaps = to_float(abs(losses - level) / distance)
        j = max(int(np.argmax(gaps > 1)), 1)
        return float(np.interp(1, gaps[j - 1 : j + 1], to_float(times[j - 1 : j + 1])))


def _is_beside_a_saddle(record: FlowRecord, loss: mpfr) -> bool:
    """Whether the run ends at the best smaller model, or where the loss curves down in some direction."""
    inner = record.formulation.integrated
    units, weights = inner.definition.hidden_units, inner.problem.chart_named("weights")
    if units and len(units) > 1 and abs(loss - record.plateau_loss()) <= _LEAST_FALL * abs(loss):
        return True
    segment, _, y = record.solution.last()
    if (size := inner.problem.size) > MAX_EXACT_ORDER // 4:
        return False
    with precision(128):
        H: Any = inner.definition.function("hessian", weights)(
            +inner.convert(segment.frame.chart, weights, y)
        )
    H = to_float(H).reshape(size, size)
    return (
        bool(np.isfinite(H).all())
        and (curvatures := np.linalg.eigvalsh(H))[0] < -1e-4 * abs(curvatures).max()
    )
