"""The best single unit: the lowest local minimum from many starts, polished by Newton's method."""

from __future__ import annotations

import functools
from collections.abc import Callable

import gmpy2
import numpy as np
from gmpy2 import mpfr, mpq

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.codegen.functions import Traced
from flowlab.models.objective import Objective
from flowlab.networks.perceptron.task import Task
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.matrices import identity, solve
from flowlab.numbers.multiprecision import precision, round_up, rounded, to_digits, vector
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray, SymbolArray
from flowlab.tracing.cache import cached
from flowlab.tracing.program import Program
from flowlab.tracing.tape import Symbol
from flowlab_charts import Shape

_STARTS = 24
# The scan over s takes about this many samples in all.
_SCANNED_SAMPLES = 10**7
# A search that goes this many times as far as the starts lie has run off to infinity.
_FAR = 1e3


class LocalBestUnit:
    """The `SingleUnit` for any activation and any data. If `output` is given, r is fixed at that value."""

    def __init__(
        self, task: Task, output: mpq | None, output_bias: bool, guess: tuple[mpq, ...] | None
    ) -> None:
        self.task, self.output = task, output
        self.teacher, self.is_teacher = task.teacher, False
        self.shape = Shape(1, task.inputs, None if output is None else (output,), output_bias)
        if self.shape.size > MAX_EXACT_ORDER:
            raise InputError(
                f"a unit has {self.shape.size} weights; expected at most {MAX_EXACT_ORDER} for a plateau"
            )
        objective, self.parameters = task.objective(self.shape)
        # Scaling s against r does not change such a unit, so it is held at |s| = |r|.
        self.is_balanced = bool(task.activation.slopes) and output is None and not task.weight_decay
        self.programs = _programs(objective, self.shape, self.is_balanced)
        # The weights and the loss, by the number of bits.
        self._polished: dict[int, ExactArray] = {}
        self._losses: dict[int, ExactArray] = {}
        for minimum in self._minima(None if guess is None else np.array(guess, dtype=float)):
            self._rough = minimum
            try:
                with precision(128):
                    self._weights()
                return
            except InputError:
                self._polished.clear()
        raise InputError(
            "this model has no plateau: no single unit was found that is a proper minimum of the loss. "
            "The best may lie at infinity. Give s and r yourself, or pick a local optimum with guess="
        )

    def _function(self, name: str) -> Traced:
        return Traced(self.programs[name], self.parameters)

    def unit(self) -> tuple[ExactArray, mpfr]:
        x, n = +self._weights(), self.shape.inputs
        return x[:n], x[n] if self.output is None else rounded(self.output)

    def output_bias(self) -> mpfr:
        return +self._weights()[-1] if self.shape.output_bias else mpfr(0)

    def loss(self) -> mpfr:
        bits = self._bits()
        if bits not in self._losses:
            with precision(bits):
                self._losses[bits] = self._function("loss")(self._weights())
        (loss,) = self._losses[bits]
        return mpfr(0) if abs(loss) < gmpy2.exp2(40 - bits) else +loss

    def curvature(self, digits: int | None) -> NumberArray:
        """The splitting matrix K, which leaves out weight decay."""
        n, function = self.shape.inputs, self._function("bend")

        def compute() -> ExactArray:
            return function(self._weights()).reshape(n, n) + identity(n) * (self.task.weight_decay / 4)

        return to_digits(compute, digits, self.task.most_bits)

    def _bits(self) -> int:
        is_bounded = self.programs["loss"].has_loops
        return self.task.most_bits if is_bounded else round_up(gmpy2.get_context().precision + 64, 256)

    def _weights(self) -> ExactArray:
        if (bits := self._bits()) not in self._polished:
            with precision(bits):
                self._polished[bits] = self._polish(bits)
        return self._polished[bits]

    def _polish(self, bits: int) -> ExactArray:
        """Refine the float64 minimum by Newton's method. Raises an `InputError` unless it is a proper one."""
        x, newton, size = vector(map(mpfr, self._rough.tolist())), self._function("newton"), self.shape.size
        along = self._along_kinks()
        x, negligible = along @ x, gmpy2.exp2(-2 * bits // 3)
        for _ in range(12):
            gradient, *hessian = newton(x).reshape(size + 1, size)
            matrix = along @ np.array(hessian) @ along + (identity(size) - along)
            x = x - (change := solve(matrix, along @ gradient))
            if not max(abs(x - self._rough)) <= 1e-2 * max(abs(x)):
                break
            if max(abs(change)) <= max(abs(x)) * negligible:
                if np.linalg.eigvalsh(matrix.astype(float))[0] <= 0:
                    break
                x[abs(x) < max(abs(x)) * negligible] = mpfr(0)
                return x
        raise InputError("the best single unit is degenerate: Newton's method did not settle on it")

    def _along_kinks(self) -> NumberArray:
        """The projection that keeps the unit's kink on those samples on which the search has left it."""
        data, n, along = self.task.data, self.shape.inputs, identity(self.shape.size)
        if data is None or not self.task.activation.slopes:
            return along
        inputs = np.vstack([table.floats for table in data.inputs])
        if self.task.bias:
            inputs = np.vstack([inputs, np.ones(len(data))])
        reach = 1e-6 * np.linalg.norm(inputs, axis=0) * np.linalg.norm(self._rough[:n])
        for k in np.flatnonzero(abs(self._rough[:n] @ inputs) < reach):
            sample = [table.exact(slice(k, k + 1))[0] for table in data.inputs]
            if self.task.bias:
                sample.append(1)
            normal = along @ np.array(sample + [0] * (self.shape.size - n), dtype=object)
            if normal.any():
                along = along - np.outer(normal, normal) / (normal @ normal)
        return along

    def _minima(self, guess: FloatArray | None) -> list[FloatArray]:
        """The distinct local minima that a search in float64 finds, the lowest first."""
        from scipy.optimize import minimize

        shape, n, kernel = self.shape, self.shape.inputs, self._function("descent").kernel(FLOAT64, FLOAT64)
        spread, shift, size = standardising(self.task)

        def weights(z: FloatArray) -> FloatArray:
            return np.concatenate([(z[..., :n] / spread) @ shift.T, z[..., n:] * size], axis=-1)

        def loss_and_gradient(z: FloatArray) -> tuple[float, FloatArray]:
            loss, *gradient = kernel(weights(z)[:, None])[:, 0] / size**2
            by_z = np.concatenate([gradient[:n] @ shift / spread, np.multiply(gradient[n:], size)])
            return (loss, by_z) if np.isfinite(loss) and abs(z).max() < _FAR**2 else (np.inf, 0 * z)

        rng = np.random.default_rng(0)
        starts = rng.normal(size=(_STARTS, n)) * np.geomspace(0.5, 4, _STARTS)[:, None] / np.sqrt(n)
        starts = [*starts, *(np.array(w, dtype=float) for _, w in self.task.teacher)]
        if guess is None and self.task.data is not None and not self.task.activation.slopes:
            starts += self._scanned(lambda z: kernel.at_rows(weights(z)), size, rng)
        found = []
        for s in starts if guess is None else [np.linalg.solve(shift, guess) * spread]:
            z = np.concatenate([s, np.zeros(shape.size - n)])
            if self.output is None:
                # The sign and the size of r at which the loss is least, if it is nearly a parabola in r.
                at_zero, at_one = (loss_and_gradient(z + r * np.eye(len(z))[n])[1][n] for r in (0, 1))
                z[n] = (
                    np.sign(-at_zero) * np.linalg.norm(s)
                    if self.is_balanced
                    else at_zero / (at_zero - at_one or 1)
                )
            with np.errstate(all="ignore"):
                result = minimize(
                    loss_and_gradient, z, jac=True, options={"gtol": 1e-10, "maxiter": 100 + 20 * n}
                )
            if abs(result.x[:n]).max() > 1 / _FAR and abs(result.x).max() < _FAR:
                found.append((round(result.fun, 10), self._upright(weights(result.x))))
        distinct: list[FloatArray] = []
        for _, x in sorted(found, key=lambda pair: (pair[0], *-pair[1].round(4))):
            if all(abs(x - known).max() > 1e-5 * abs(x).max() for known in distinct):
                distinct.append(x)
        return distinct[:12]

    @np.errstate(all="ignore")
    def _scanned(
        self, descent: Callable[[FloatArray], FloatArray], size: float, rng: np.random.Generator
    ) -> list[FloatArray]:
        """Scan many standardised s of all lengths, and return the best few as starts.

        The loss is a parabola in r and c, so their best values follow from a few gradients.
        """
        n, linear = self.shape.inputs, self.shape.size - self.shape.inputs
        count = int(np.clip(_SCANNED_SAMPLES // len(self.task.data or ()), 30, 4000))
        rays = rng.normal(size=(count, n)) if n > 1 else (-1.0) ** np.arange(count)[:, None]
        s = rays / np.linalg.norm(rays, axis=1, keepdims=True) * np.geomspace(0.03, 300, count)[:, None]
        at_zero, *at_units = (
            np.nan_to_num(descent(np.hstack([s, np.tile(unit, (count, 1))])), nan=0, posinf=0, neginf=0)
            for unit in np.eye(linear + 1, linear, -1)
        )
        losses, slopes = at_zero[:, 0], at_zero[:, 1 + n :, None] * size
        if linear:
            curvatures = np.stack([at_unit[:, 1 + n :] * size for at_unit in at_units], axis=-1) - slopes
            losses = losses - (slopes * (np.linalg.pinv(curvatures, 1e-10) @ slopes)).sum(axis=(1, 2)) / 2
        return [*s[np.argsort(np.where(at_zero[:, 0], losses, np.inf))[:6]]]

    def _upright(self, x: FloatArray) -> FloatArray:
        """Make s start positive, if the unit is odd and so stays the same when s and r change sign."""
        s = x[: self.shape.inputs]
        if self.task.activation.is_odd and self.output is None and s[abs(s) > 1e-6 * abs(s).max()][0] < 0:
            x[: len(s) + 1] *= -1
        return x


def standardising(task: Task) -> tuple[float | FloatArray, FloatArray, float]:
    """The inputs' spreads, the map of w that centres them, and the size of y."""
    data, shift = task.data, np.eye(task.inputs)
    if data is None:
        return 1.0, shift, max(abs(float(v)) for v, _ in task.teacher) or 1.0
    inputs = np.array([table.floats for table in data.inputs])
    means = inputs.mean(axis=1) * task.bias
    spread = np.sqrt(((inputs - means[:, None]) ** 2).mean(axis=1))
    shift[-1, : len(means)] -= means
    return np.append(spread + (spread == 0), [1] * task.bias), shift, abs(data.targets[0].floats).max() or 1.0


@cached
def _programs(objective: Objective, shape: Shape, is_balanced: bool) -> _Programs:
    return _Programs(objective, shape, is_balanced)


class _Programs(dict[str, Program]):
    """The programs of one unit by name, each traced when it is first needed.

    "loss" is L, "bend" is K, "descent" is L and its gradient, and "newton" is the gradient and the Hessian.
    For a balanced unit, the last two include a penalty that holds it at |s| = |r|.
    """

    def __init__(self, objective: Objective, shape: Shape, is_balanced: bool) -> None:
        self.objective, self.shape, self.is_balanced = objective, shape, is_balanced

    def __missing__(self, name: str) -> Program:
        objective, n = self.objective, self.shape.inputs

        def formula(x: SymbolArray, p: SymbolArray) -> Symbol | SymbolArray | list[Symbol]:
            if name == "loss":
                return objective.loss(x, p)
            if name == "bend":
                return (objective.fisher(x, p) - objective.hessian(x, p))[:n, :n] / 4
            # The penalty ⅛(|s|² − r²)² is zero at the result.
            normal = x * np.array([1] * n + [-1] + [0] * (len(x) - n - 1), dtype=object)[: len(x)]
            normal = normal * int(self.is_balanced)
            excess = (normal @ x) / 2
            gradient = objective.gradient(x, p) + normal * excess
            if name == "descent":
                return [objective.loss(x, p) + excess * excess / 2, *gradient]
            return [*gradient, *(objective.hessian(x, p) + np.outer(normal, normal)).flat]

        return self.setdefault(name, Program(formula, self.shape.size, objective.parameters))


local_best_unit = functools.lru_cache(maxsize=64)(LocalBestUnit)
