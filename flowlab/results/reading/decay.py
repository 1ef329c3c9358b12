"""The law by which a quantity approaches its limit.

The limit is not known, so the law is fitted to differences. Those of t^p at times in a geometric progression
form one too, as do those of exp(−rt) at even times. The exponents of successive differences are then
extrapolated by Aitken's method, and their spread gives the error.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import gmpy2
import numpy as np
from gmpy2 import mpfr
from numpy.typing import ArrayLike

from flowlab.base.errors import InputError
from flowlab.flows.flow import PLAIN
from flowlab.numbers.multiprecision import NAN, to_float, vector
from flowlab.numbers.power_laws import exponent_between
from flowlab.results.flow_record import FlowRecord
from flowlab.results.reading.samples import (
    Quantity,
    Samples,
    are_finite,
    loss_of,
    sample,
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
# A fit has this many times. They are in one of these ratios, or one of these parts of the run apart.
_TIMES, _RATIOS, _PARTS, _FALLS = 6, (2, 10), (1 / 8, 1 / 16), (1e3, 1e6)
# An exponential must fall by at least so many factors of e over those times.
_FEWEST_E_FOLDS = 3


@dataclass(frozen=True, eq=False)
class Decay:
    """x − limit ≈ prefactor · t^exponent if `kind` is "power", or prefactor · exp(−rate · t) if
    "exponential".

    If the run is too short to say, `kind` is "unclear" and the numbers are None. `error` is that of the
    exponent or of the rate. The law was fitted from `t_start` to `t_end`. A power that grows has a constant
    for `limit`.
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

    def at(self, t: ArrayLike) -> np.ndarray:
        """The law's values at these times, which count from the start of the run."""
        if self.t_end is None or self.limit is None:
            raise InputError("the law is unclear; expected a run that is long enough to show one")
        times = np.asarray(t, dtype=float)
        factor = (
            (times / self.t_end) ** self.exponent
            if self.exponent
            else np.exp((self.t_end - times) * self.rate)
        )
        return self.limit + self._remainder * factor

    def __str__(self) -> str:
        if self.kind == "unclear":
            return "unclear: the run is too short to show a law"
        if self.kind == "power":
            law, name = f"{self.prefactor:.6g} t^{self.exponent:.6g}", "exponent"
        else:
            law, name = f"{self._remainder:.6g} exp(-{self.rate:.6g} (t - {self.t_end:.8g}))", "rate"
        return (
            f"{self.limit:.7g} + " * bool(self.limit) + f"{law}, with the {name} to within {self.error:.1e}"
        )


UNCLEAR = Decay("unclear")


def decay_of_loss(record: FlowRecord) -> Decay:
    law = _law(record, loss_of(record), survey_of_loss(record))
    if law.kind == "unclear" or (law.exponent or 0) > 0:
        return UNCLEAR

    def lojasiewicz() -> float | None:
        if record.problem.rule == PLAIN and record.formulation.defined_in.is_weights:
            # L̇ = −|∇L|². The gradient itself is mostly the error of the stiff coordinates.
            return 0.5 - 0.5 / law.exponent if law.exponent else 0.5
        with record.solution.precision():
            other = _law(record, _gradient_norm(record))
        is_vanishing = other.kind == law.kind and other.limit == 0
        return (other.exponent or other.rate or 0) / (law.exponent or law.rate or 1) if is_vanishing else None

    return replace(law, _lojasiewicz=lojasiewicz)


def decay_of(record: Record, function: Callable[[np.ndarray], Any]) -> Decay:
    """Of a user's function of the weights, or of an equation's state."""
    if not callable(function):
        raise InputError(
            f"of is {function!r}; expected a function of the weights, such as lambda w: w[1] - w[0]"
        )

    def value(y: np.ndarray) -> mpfr:
        try:
            found = np.array(function(as_array(vector(map(Eager, y)))), dtype=object)
        except NeedsFloats:
            raise InputError(
                "of turns the weights into floats, which lose digits; expected NumPy's functions"
            ) from None
        if found.size != 1:
            raise InputError(f"of gives {found.size} numbers; expected one")
        return Eager(NAN).like(found.item()).value

    return _law(record, lambda rows: vector(map(value, record.in_chart(record.chart(None), rows))))


def _gradient_norm(record: FlowRecord) -> Quantity:
    inner = record.formulation.integrated
    weights = inner.problem.chart_named("weights")
    gradient = inner.definition.function("gradient", weights)

    def norm(row: Row) -> mpfr:
        found = gradient(inner.convert(row[0].chart, weights, row[2]))
        return gmpy2.sqrt(found @ found)

    return lambda rows: vector(map(norm, rows))


def _law(record: Record, quantity: Quantity, survey: tuple[np.ndarray, Samples] | None = None) -> Decay:
    times = survey[0] if survey else survey_times(record)
    if len(times) < 3 or record.solution.reason not in (Reason.REACHED, Reason.EVENT, Reason.WORK_LIMIT):
        return UNCLEAR
    values, noise = survey[1] if survey else sample(record, quantity, times)
    if not are_finite(values[-2:]).all():
        return UNCLEAR
    clear = np.flatnonzero(abs(np.diff(values)) > _CLEAR * (noise[:-1] + noise[1:]))
    if not len(clear):
        return UNCLEAR
    # The last step may be a sliver, whose difference is lost though the law holds.
    first, last = times[0], times[clear[-1]]
    last = times[-1] if abs(times[clear[-1] + 1] - first) > 0.9 * abs(times[-1] - first) else last
    steps = np.arange(_TIMES, dtype=object)
    grids = [(first + (last - first) / mpfr(ratio) ** steps, True) for ratio in _RATIOS]
    grids += [(last - (last - first) * part * steps, False) for part in _PARTS]
    # An exponential may begin late, so it is also sought where the rate has fallen by these factors.
    rates = abs(np.diff(values) / np.diff(times))[: clear[-1] + 1]
    for factor in _FALLS:
        if len(earlier := np.flatnonzero(rates > factor * rates[-1])) and times[earlier[-1] + 1] != last:
            grids.append((last - (last - times[earlier[-1] + 1]) / (_TIMES - 1) * steps, False))
    fits = (
        _fit(*sample(record, quantity, own), abs(own - first), is_power)
        for own, is_power in grids
        if last != first
    )
    laws = [law for law in fits if law.kind != "unclear"]
    return min(laws, key=lambda law: abs((law.error or 0) / (law.exponent or law.rate or 1)), default=UNCLEAR)


def _fit(values: np.ndarray, noise: np.ndarray, t: np.ndarray, is_power: bool) -> Decay:
    """The times fall. Both laws are powers: of the time, or of its exponential."""
    changes = np.diff(values)
    if not (all(changes > 0) or all(changes < 0)):
        return UNCLEAR
    scale = vector(map(gmpy2.log, t)) if is_power else t
    spacing = float(scale[0] - scale[1])
    local = exponent_between(changes[:-1], changes[1:], math.e) / spacing
    blur = float(4 * max((noise[:-1] + noise[1:]) / abs(changes))) / spacing
    exponent, error = _extrapolated(local, blur + _LEAST_ERROR * abs(local[0]))
    if not error < _SETTLED * abs(exponent) or not (
        is_power or -exponent * float(t[0] - t[-1]) > _FEWEST_E_FOLDS
    ):
        return UNCLEAR
    remainder = changes[0] / gmpy2.expm1(mpfr(-exponent * spacing))
    limit = values[0] - remainder
    is_zero = abs(limit) <= 10 * error / abs(exponent) * abs(remainder)
    return Decay(
        "power" if is_power else "exponential",
        exponent=exponent if is_power else None,
        rate=None if is_power else -exponent,
        prefactor=float(remainder * gmpy2.exp(-exponent * scale[0])),
        limit=0.0 if is_zero else float(limit),
        error=error,
        t_start=to_float(t[-1]),
        t_end=to_float(t[0]),
        _remainder=float(remainder),
    )


def _extrapolated(local: np.ndarray, blur: float) -> tuple[float, float]:
    """The limit of a sequence whose last term comes first, and its error. That is infinite if it drifts."""
    latest, before, earliest = -np.diff(local)[:3]
    # The latest change may be small by chance, so the one that the others foretell counts too.
    foretold = abs(before) * min(abs(before / earliest) if earliest else 1, 1)
    error = abs(latest) + foretold + blur
    if abs(latest) <= blur or latest * before < 0 < abs(before) - abs(latest):
        return float(local[0]), float(error)
    if not abs(latest) < abs(before):
        return float(local[0]), math.inf
    # With corrections in 1/ln t or in 1/t, the true remainder is up to twice Aitken's.
    remainder = latest * latest / (before - latest)
    return float(local[0] + remainder), float(error + 2 * abs(remainder))
