"""The best single unit: found among many starts in float64, and polished by Newton's method to any precision.

It lies in the span of the teacher's weights, so that is where it is sought.
"""

from __future__ import annotations

import functools
from typing import Protocol

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.networks.perceptron.direct import check_order
from flowlab.networks.perceptron.erf.objective import TWO_OVER_PI, ErfObjective
from flowlab.networks.perceptron.span import Span
from flowlab.numbers.matrices import identity, solve
from flowlab.numbers.multiprecision import (
    MASTER_BITS,
    precision,
    round_up,
    rounded,
    to_digits,
    to_float,
    vector,
)
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray
from flowlab_charts import Shape

# Units as (v, w).
Teacher = tuple[tuple[mpq, tuple[mpq, ...]], ...]


class SingleUnit(Protocol):
    """The best single unit r φ(s·x) + c of a task. The methods work at the current precision."""

    teacher: Teacher
    # Whether it is known to be exactly the teacher.
    is_teacher: bool

    def unit(self) -> tuple[ExactArray, mpfr]:
        """The input weights s and the output weight r."""

    def output_bias(self) -> mpfr: ...

    def loss(self) -> mpfr: ...

    def curvature(self, digits: int | None) -> NumberArray:
        """The splitting matrix K, in floats or to so many digits."""


def merged(teacher: Teacher) -> Teacher:
    """The same teacher, without units that are zero, and with units that have the same ±w added up."""
    outputs: dict[tuple[mpq, ...], mpq] = {}
    for v, w in teacher:
        sign = next((gmpy2.sign(x) for x in w if x), 0)
        key = tuple(sign * x for x in w)
        outputs[key] = outputs.get(key, 0) + sign * v
    return tuple((v, w) for w, v in outputs.items() if v)


class BestUnit:
    """The `SingleUnit` of an erf network. If `output` is given, r is fixed at that value."""

    def __init__(self, teacher: Teacher, output: mpq | None, guess: tuple[mpq, ...] | None) -> None:
        self.teacher, self.output = merged(teacher), output
        if not self.teacher:
            raise InputError("the teacher is zero, so it has no best single unit")
        self.is_teacher = len(self.teacher) == 1 and output in (None, self.teacher[0][0])
        self.span = Span([w for _, w in self.teacher])
        self._polished: dict[int, tuple[ExactArray, ExactArray]] = {}
        if not self.is_teacher:
            with precision(128):
                v, w = to_float([v for v, _ in self.teacher]), to_float(self.span.coordinates)
                start = None if guess is None else to_float(self.span.project(vector(guess)))
                self._rough = _search(v, w, output and float(output), start)
                self.unit()

    def _found(self) -> tuple[ExactArray, ExactArray]:
        """(s, r) within the span, and s itself."""
        bits = round_up(gmpy2.get_context().precision + 64, 256)
        if bits not in self._polished:
            with precision(bits):
                self._polished[bits] = self._polish()
        return self._polished[bits]

    def unit(self) -> tuple[ExactArray, mpfr]:
        if self.is_teacher:
            return vector(map(rounded, self.teacher[0][1])), rounded(self.teacher[0][0])
        x, s = self._found()
        return +s, +x[-1]

    def output_bias(self) -> mpfr:
        return mpfr(0)

    def loss(self) -> mpfr:
        return mpfr(0) if self.is_teacher else self._evaluate("loss", self._found()[0])

    def curvature(self, digits: int | None) -> NumberArray:
        """The splitting matrix K.

        Across the span it is a multiple of the identity, which one more dimension shows.
        """
        span, k, n = self.span, self.span.dimension, self.span.length
        check_order(n, digits, "K")

        def parts() -> tuple[ExactArray, mpfr]:
            if self.is_teacher:
                return identity(k) * mpfr(0), mpfr(0)
            x = np.insert(self._found()[0], k, mpfr(0))
            K = (self._evaluate("fisher", x) - self._evaluate("hessian", x)) / 4
            across = K[k, k] * (k < n)
            return K[:k, :k] - identity(k) * across, across

        def exactly() -> ExactArray:
            within, across = parts()
            return span.embed(span.embed(within).T) + identity(n) * across

        if digits is not None or n <= MAX_EXACT_ORDER // 4:
            return to_digits(exactly, digits)
        with precision(MASTER_BITS):
            within, across = map(to_float, parts())
        return span.floats.T @ within @ span.floats + np.eye(n) * across

    def _evaluate(self, name: str, x: ExactArray) -> mpfr | ExactArray:
        """A quantity of `ErfObjective` at x = (s, r), where s may have more dimensions than the span."""
        w = np.full((len(self.teacher), len(x) - 1), mpfr(0), dtype=object)
        w[:, : self.span.dimension] = self.span.coordinates
        p = vector(map(rounded, [TWO_OVER_PI, *w.flat, *(v for v, _ in self.teacher)]))
        return getattr(ErfObjective(Shape(1, len(x) - 1), len(w)), name)(x, p)

    def _polish(self) -> tuple[ExactArray, ExactArray]:
        known = self._polished[max(self._polished)][0] if self._polished else self._rough.tolist()
        x = vector(map(mpfr, known))
        free = len(x) if self.output is None else len(x) - 1
        negligible = gmpy2.exp2(-2 * gmpy2.get_context().precision // 3)
        x[free:] = rounded(self.output or 0)
        for _ in range(40):
            change = solve(self._evaluate("hessian", x)[:free, :free], self._evaluate("gradient", x)[:free])
            x[:free] -= change
            if max(abs(change)) <= max(abs(x)) * negligible:
                s = self.span.embed(x[:-1])
                s[abs(s) < max(abs(s)) * negligible] = mpfr(0)
                sign = gmpy2.sign(next(filter(None, s))) if self.output is None else 1
                return sign * x, sign * s
        raise InputError("the teacher's best single unit is degenerate: Newton's method did not settle on it")


def _search(v: FloatArray, w: FloatArray, output: float | None, guess: FloatArray | None) -> FloatArray:
    """Find the best (s, r) in float64, for a teacher whose w has a row for each unit."""
    from scipy.optimize import minimize

    size = abs(v).max()
    v, directions = v / size, w / np.sqrt(1 + (w * w).sum(axis=1, keepdims=True))

    def fit(s: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The best r, and the loss less its constant, for each row of s."""
        squares = (s * s).sum(axis=-1)
        cross = np.arcsin(np.clip(s @ directions.T / np.sqrt(1 + squares[..., None]), -1, 1)) @ v
        norm = np.arctan(squares / np.sqrt(1 + 2 * squares))
        r = cross / norm if output is None else output / size + 0 * norm
        return r, r * (r * norm - 2 * cross)

    if guess is None:
        rays = np.vstack(
            [w, v @ directions, np.random.default_rng(0).normal(size=(30 * len(w.T) - 30, len(w.T)))]
        )
        rays = np.unique(np.round([ray / np.linalg.norm(ray) for ray in rays if ray.any()], 12), axis=0)
        lengths = np.linalg.norm(w, axis=1)
        radii = np.geomspace(min(lengths.min(), 1) / 30, max(lengths.max(), 1) * 100, 200)
        samples = np.vstack([rays, -rays] if output else [rays])[:, None] * radii[:, None]
        losses = fit(samples)[1]
        starts = [samples[ray, losses[ray].argmin()] for ray in np.argsort(losses.min(axis=1))[:6]]
    else:
        starts = [guess]
    with np.errstate(all="ignore"):
        found = [minimize(lambda s: fit(s)[1], s, jac="3-point", options={"gtol": 1e-11}) for s in starts]
    best = min(found, key=lambda result: (round(result.fun, 11), *-abs(result.x).round(5)))
    # As s goes to 0 the unit tends to a linear function. Only a unit that does better is a plateau.
    linear = -np.sum((v @ directions) ** 2) if output is None else 0
    is_found = best.fun < linear - 1e-13 if guess is None else np.linalg.norm(best.x) > 1e-3
    if not is_found:
        raise InputError(
            "this teacher has no plateau: the best single unit runs off to s = 0, where it is linear. "
            "Give s and r yourself, or pick a local optimum with guess="
        )
    return np.append(best.x, fit(best.x)[0] * size)


best_unit = functools.lru_cache(maxsize=256)(BestUnit)
