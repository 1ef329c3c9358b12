"""The law by which a quantity approaches its limit.

The limit is not known, so the law is fitted to differences. The differences of t^p at times in a geometric
progression form a geometric progression too, as do those of exp(−rt) at evenly spaced times. The exponents of
successive differences are extrapolated by Aitken's method, and their spread gives the error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

import gmpy2
import numpy as np
from gmpy2 import mpfr
from numpy.typing import ArrayLike

from flowlab.base.errors import InputError
from flowlab.flows.flow import PLAIN
from flowlab.numbers.checks import exact
from flowlab.numbers.multiprecision import MASTER_BITS, precision, vector
from flowlab.numbers.power_laws import exponent_between
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray
from flowlab.results.flow_record import FlowRecord
from flowlab.results.reading.samples import (
    Quantity,
    Samples,
    are_finite,
    sample,
    sample_loss,
    survey_of_loss,
    survey_times,
)
from flowlab.results.record import Record, Row
from flowlab.solver.ends import Reason
from flowlab.tracing.arrays import as_array
from flowlab.tracing.eager import Eager
from flowlab.tracing.scalar import NeedsFloats

# Only differences that are this many times the noise are used.
_CLEAR = 1e5
# A law has set in if the error of its exponent is below this part of it.
_SETTLED = 0.05
# No exponent is trusted beyond this, so that rounding is not taken for a drift.
_LEAST_ERROR = 1e-7
# A drift of the exponent that cannot be extrapolated is taken to go on for this many times the fit's span.
_LASTING = 30
# The number of times in a fit.
_TIMES = 6
# Successive times are in one of these ratios, or one of these parts of the run apart. Or the times span a
# fall of the rate of change by one of these factors.
_RATIOS, _PARTS, _FALLS = (10, 2), (1 / 8, 1 / 16), (1e6, 1e3)
# An exponential must fall by at least so many factors of e over those times.
_FEWEST_E_FOLDS = 3
_GRADIENT_BITS = 232

Sampler = Callable[[ExactArray], Samples]


@dataclass(frozen=True, eq=False)
class Decay:
    """The law by which a quantity x approaches its limit.

    A power law is x − limit ≈ prefactor · t^exponent, and an exponential one is x − limit ≈ prefactor ·
    exp(−rate · t). For a run that goes backwards, t stands for −t.

    Attributes
    ----------
    kind : {"power", "exponential", "unclear"}
        It is "unclear" if the run shows no settled law. All the numbers are then None.
    exponent : float or None
        The exponent of a power law.
    rate : float or None
        The rate of an exponential law.
    prefactor : float or None
        The factor of either law.
    limit : float or None
        The limit of x. For a power that grows, it is the constant term.
    error : float or None
        An estimate of the error of the exponent or of the rate.
    t_start, t_end : float or None
        The times between which the law was fitted.
    """

    kind: Literal["power", "exponential", "unclear"]
    exponent: float | None = None
    rate: float | None = None
    prefactor: float | None = None
    limit: float | None = None
    error: float | None = None
    t_start: float | None = None
    t_end: float | None = None
    # x − limit at `t_end`. The prefactor of an exponential that begins late may overflow.
    _remainder: float = field(default=math.nan, repr=False)
    _lojasiewicz: Callable[[], float | None] = field(default=lambda: None, repr=False)

    @functools.cached_property
    def lojasiewicz(self) -> float | None:
        """θ in |∇L| ∝ (L − limit)^θ, for a law of the loss. It is None if the gradient follows no law."""
        return self._lojasiewicz()

    def at(self, t: ArrayLike) -> FloatArray:
        """The law's values at the times t, in their shape. Raises an `InputError` if it is unclear."""
        if self.t_start is None or self.t_end is None or self.limit is None:
            raise InputError("the law is unclear; expected a run that is long enough to show one")
        times, direction = np.asarray(t, dtype=float), np.sign(self.t_end - self.t_start)
        if self.exponent:
            return self.limit + self._remainder * (times / self.t_end) ** self.exponent
        return self.limit + self._remainder * np.exp((self.t_end - times) * direction * self.rate)

    def __str__(self) -> str:
        if self.t_start is None or self.t_end is None:
            return "unclear: no settled law shows above the run's errors. A longer or finer run may show one"
        is_forward = self.t_end > self.t_start
        if self.kind == "power":
            variable = "t" if is_forward else "(-t)"
            law, name = f"{self.prefactor:.6g} {variable}^{self.exponent:.6g}", "exponent"
        else:
            lapse = f"t - {self.t_end:.8g}" if is_forward else f"{self.t_end:.8g} - t"
            law, name = f"{self._remainder:.6g} exp(-{self.rate:.6g} ({lapse}))", "rate"
        constant = f"{self.limit:.7g} + " if self.limit else ""
        return f"{constant}{law}, with the {name} to within {self.error:.1e}"


UNCLEAR = Decay("unclear")


def decay_of_loss(record: FlowRecord) -> Decay:
    """The law by which a flow's loss approaches its limit."""
    law, times = _law(record, functools.partial(sample_loss, record), *survey_of_loss(record))
    if law.kind == "unclear" or (law.exponent or 0) > 0:
        return UNCLEAR

    def lojasiewicz() -> float | None:
        if record.problem.rule == PLAIN and record.formulation.defined_in.is_weights:
            # L̇ = −|∇L|². The gradient itself is mostly the error of the stiff coordinates.
            return 0.5 - 0.5 / law.exponent if law.exponent else 0.5
        with record.solution.precision():
            of_gradient = _fit(sample(record, _gradient_norm(record), times), times, law.kind == "power")
        of_loss = law.exponent or law.rate or 1
        return (of_gradient.exponent or of_gradient.rate or 0) / of_loss if of_gradient.limit == 0 else None

    return replace(law, _lojasiewicz=lojasiewicz)


def decay_of(record: Record, function: Callable[[NumberArray], object]) -> Decay:
    """The law of decay of a user's function of the weights, or of an equation's state."""
    if not callable(function):
        raise InputError(
            f"of is {function!r}; expected a function of the weights, such as lambda w: w[1] - w[0]"
        )

    def value(y: ExactArray) -> mpfr:
        try:
            found = np.array(function(as_array(vector(map(Eager, y)))), dtype=object)
        except NeedsFloats:
            raise InputError(
                "of turns the weights into floats, which lose digits; expected NumPy's functions"
            ) from None
        if found.size != 1:
            raise InputError(f"of gives {found.size} numbers; expected one")
        number = found.item()
        return number.value if isinstance(number, Eager) else mpfr(exact(number, "the value of of"))

    sampler = functools.partial(
        sample, record, lambda rows: vector(map(value, record.in_chart(record.chart(None), rows)))
    )
    times = survey_times(record)
    return _law(record, sampler, times, sampler(times))[0]


def _gradient_norm(record: FlowRecord) -> Quantity:
    inner = record.formulation.integrated
    weights = inner.problem.chart_named("weights")
    gradient = inner.definition.function("gradient", weights)

    def norm(row: Row) -> mpfr:
        x = inner.convert(row[0].chart, weights, row[2])
        with precision(_GRADIENT_BITS if getattr(gradient, "has_loops", False) else MASTER_BITS):
            found = gradient(x)
        return gmpy2.sqrt(found @ found)

    return lambda rows: vector(map(norm, rows))


def _law(record: Record, sampler: Sampler, times: ExactArray, survey: Samples) -> tuple[Decay, ExactArray]:
    """The law with the least relative error, and the times to which it was fitted."""
    is_regular = record.solution.reason in (Reason.REACHED, Reason.EVENT, Reason.WORK_LIMIT)
    if not (is_regular and len(times) > 2 and are_finite(survey.values[-2:]).all()):
        return UNCLEAR, times
    fits = [
        (_fit(sampler(chosen), chosen, is_power), chosen)
        for chosen, is_power in _candidate_times(times, *survey)
    ]
    return min(fits, key=lambda fit: _relative_error(fit[0]), default=(UNCLEAR, times))


def _relative_error(law: Decay) -> float:
    return math.inf if law.error is None else law.error / abs(law.exponent or law.rate or 1)


def _candidate_times(
    times: ExactArray, values: ExactArray, noise: ExactArray
) -> Iterator[tuple[ExactArray, bool]]:
    """Sets of times for a fit, each with whether it is for a power law.

    Each set runs backwards from the last time at which the changes are clear of the noise.
    """
    clear = np.flatnonzero(abs(np.diff(values)) > _CLEAR * (noise[:-1] + noise[1:]))
    if not len(clear) or not clear[-1]:
        return
    first, last, steps = times[0], times[clear[-1]], np.arange(_TIMES, dtype=object)
    # The last step may be a sliver, whose difference is lost though the law holds.
    if abs(times[clear[-1] + 1] - first) > 0.99 * abs(times[-1] - first):
        last = times[-1]
    if (last - first) * last > 0:
        widest = (last / first) ** (1 / mpfr(_TIMES - 1)) if first * last > 0 else math.inf
        for ratio in dict.fromkeys(min(mpfr(ratio), widest) for ratio in _RATIOS):
            if ratio > 1.2:
                yield last / ratio**steps, True
    yield from ((last - (last - first) * part * steps, False) for part in _PARTS)
    # An exponential may begin late.
    rates = abs(np.diff(values) / np.diff(times))[: clear[-1] + 1]
    for factor in _FALLS:
        if len(earlier := np.flatnonzero(rates > factor * rates[-1])) and times[earlier[-1] + 1] != last:
            yield last - (last - times[earlier[-1] + 1]) / (_TIMES - 1) * steps, False


def _fit(samples: Samples, times: ExactArray, is_power: bool) -> Decay:
    """Fit a power law or an exponential to samples, of which the latest comes first.

    Both laws are powers: of the time, or of its exponential.
    """
    (values, noise), t = samples, times * (1 if times[0] > times[1] else -1)
    changes = np.diff(values)
    if not (all(changes > 0) or all(changes < 0)):
        return UNCLEAR
    scale = vector(map(gmpy2.log, t)) if is_power else t
    spacing = float(scale[0] - scale[1])
    local = exponent_between(changes[:-1], changes[1:], math.e) / spacing
    blur = float(4 * max((noise[:-1] + noise[1:]) / abs(changes))) / spacing
    exponent, error = _extrapolated(local, blur + _LEAST_ERROR * abs(local[0]))
    is_long = is_power or -exponent * float(t[0] - t[-1]) > _FEWEST_E_FOLDS
    if not (error < _SETTLED * abs(exponent) and is_long):
        return UNCLEAR
    remainder = changes[0] / gmpy2.expm1(mpfr(-exponent * spacing))
    limit = values[0] - remainder
    # Any smooth quantity begins as a constant plus a power.
    if exponent > 0 and abs(remainder) < abs(limit):
        return UNCLEAR
    is_zero = abs(limit) <= 10 * error / abs(exponent) * abs(remainder)
    return Decay(
        "power" if is_power else "exponential",
        exponent=exponent if is_power else None,
        rate=None if is_power else -exponent,
        prefactor=float(remainder * gmpy2.exp(-exponent * scale[0])),
        limit=0.0 if is_zero else float(limit),
        error=error,
        t_start=float(times[-1]),
        t_end=float(times[0]),
        _remainder=float(remainder),
    )


def _extrapolated(local: NumberArray, blur: float) -> tuple[float, float]:
    """The limit of a sequence whose last term comes first, and its error, which is infinite if it drifts.

    `blur` is the uncertainty of each term.
    """
    latest, before, earliest = changes = -np.diff(local)[:3]
    with np.errstate(all="ignore"):
        ratio, older = latest / before, before / earliest
    if abs(latest) > blur and not abs(ratio) < 1:
        return float(local[0]), math.inf
    # A sequence that turns, or whose changes collapse, may be passing an extremum.
    if not 0 < 0.7 * older < ratio < 1 or abs(latest) <= blur:
        is_fast = abs(latest) + abs(before) < 0.03 * abs(earliest)
        recent = changes[:2] if is_fast else changes
        return float(local[0]), float(blur + _LASTING * abs(recent).sum())
    # With corrections in 1/ln t or in 1/t, the true remainder is up to twice Aitken's.
    remainder = latest * ratio / (1 - ratio)
    return float(local[0] + remainder), float(blur + abs(latest) + abs(before) + 2 * abs(remainder))
