"""The best network of a few units, and the splitting matrix K of each (Fukumizu and Amari, 2000)."""

from __future__ import annotations

import dataclasses
import functools

import gmpy2
import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import AccuracyError, InputError
from flowlab.models.critical import converge, critical_point, stationarity
from flowlab.models.critical_search import in_floats
from flowlab.models.points import Location, location_of
from flowlab.networks.perceptron.best_unit import standardising
from flowlab.networks.perceptron.definition import PerceptronDefinition
from flowlab.numbers.matrices import identity
from flowlab.numbers.multiprecision import precision, to_digits
from flowlab.numbers.types import ExactArray, FloatArray, NumberArray

_STARTS, _MOST_REFINED = 40, 6


class BestNetwork:
    """The lowest proper minimum of so many units that a seeded search finds. The units are sorted by w."""

    def __init__(self, student: PerceptronDefinition, units: int, guess: tuple[mpq, ...] | None) -> None:
        if student.shape.fixed_outputs is not None:
            raise InputError(f"units is {units}; expected 1, since the outputs are fixed")
        self.shape = dataclasses.replace(student.shape, units=units)
        self.network = PerceptronDefinition(student.task, self.shape, student.wrap)
        for x in self._minima(guess)[:_MOST_REFINED]:
            try:
                found = critical_point(self.network.locate(x), None)
            except AccuracyError:
                continue
            # Scaling a ReLU unit's w against its v changes nothing.
            if not found.index and found.nullity <= units * bool(student.task.activation.slopes):
                self.location: Location = location_of(found.point)
                return
        raise InputError(
            f"no network of {units} units was found that is a proper minimum of the loss. The best may lie "
            "at infinity, or need fewer units. Pick a local optimum with guess="
        )

    def _weights(self) -> ExactArray:
        """The weights of the minimum, refined to the current precision."""
        weights = converge(stationarity(self.network, self.shape.size), self.location.values())
        if weights is None:
            raise AccuracyError(f"Newton's method did not settle on the best {self.shape.units} units")
        return weights

    def exact_units(self) -> tuple[ExactArray, ExactArray, mpq | None]:
        """w, v and the output bias, with more digits than any run has."""
        with precision(min(1024, self.network.most_bits)):
            weights = np.array([*map(mpq, self._weights())], dtype=object)
            weights[abs(weights) < gmpy2.exp2(-gmpy2.get_context().precision // 2)] = mpq(0)
        return *self.shape.split(weights), weights[-1] if self.shape.output_bias else None

    def curvatures(self, digits: int | None) -> NumberArray:
        """The splitting matrix K of each unit, which leaves out weight decay."""
        network, n, size = self.network, self.shape.inputs, self.shape.size
        functions = [network.function(name, self.location.chart) for name in ("fisher", "hessian")]

        def compute() -> ExactArray:
            x = self._weights()
            G, H = (np.reshape(function(x), (size, size)) for function in functions)
            K = (G - H + identity(size) * network.task.weight_decay) / 4
            return np.array([K[k : k + n, k : k + n] for k in range(0, self.shape.units * n, n)])

        return to_digits(compute, digits, network.most_bits)

    @np.errstate(all="ignore")
    def _minima(self, guess: tuple[mpq, ...] | None) -> list[FloatArray]:
        """The distinct local minima that a search in float64 finds, the lowest first."""
        from scipy.linalg import block_diag
        from scipy.optimize import minimize

        shape, rng, count = self.shape, np.random.default_rng(0), self.shape.units * self.shape.inputs
        loss, gradient, hessian = (
            in_floats(self.network, name, shape.size) for name in ("loss", "gradient", "hessian")
        )

        # The search is in standardised weights z, of which the weights are `linear @ z`.
        spread, shift, size = standardising(self.network.task)
        linear = block_diag(*[shift / spread] * shape.units, np.eye(shape.size - count) * size)

        def slope(z: FloatArray) -> FloatArray:
            return gradient((linear @ z)[None])[0] @ linear / size**2

        def curvature(z: FloatArray) -> FloatArray:
            return (
                linear.T @ np.nan_to_num(hessian((linear @ z)[None])).reshape(len(z), -1) @ linear / size**2
            )

        starts = rng.normal(size=(_STARTS, count)) * np.exp(rng.uniform(-1, 1.5, size=(_STARTS, count)))
        if guess is not None:
            starts = np.linalg.solve(linear[:count, :count], np.array(guess, dtype=float))[None]
        found = []
        for w in starts:
            # The loss is a parabola in the other weights.
            x = np.append(w, np.zeros(shape.size - count))
            x[count:] = -np.linalg.lstsq(curvature(x)[count:, count:], slope(x)[count:], 1e-6)[0]
            result = minimize(
                lambda z: loss((linear @ z)[None])[0, 0] / size**2,
                x,
                method="trust-exact",
                jac=slope,
                hess=curvature,
                options={"gtol": 1e-11, "maxiter": 150},
            )
            if abs(result.jac).max() < 1e-7 * abs(result.hess).max():
                found.append((result.fun, self._ordered(linear @ result.x)))
        distinct: list[FloatArray] = []
        unscaled = np.linalg.inv(linear)
        for _, x in sorted(found, key=lambda pair: pair[0]):
            if all(abs(unscaled @ (x - known)).max() > 1e-3 * abs(unscaled @ x).max() for known in distinct):
                distinct.append(x)
        return distinct

    def _ordered(self, x: FloatArray) -> FloatArray:
        """The same network with its units sorted by w. An odd unit's w is made to start positive."""
        w, v = (part.astype(float) for part in self.shape.split(x))
        if self.network.task.activation.is_odd:
            signs = np.array([np.sign(row[np.argmax(abs(row) > 1e-6 * abs(row).max())]) for row in w])
            w, v = w * signs[:, None], v * signs
        order = np.lexsort((w / abs(w).max()).round(6).T[::-1])
        return self.shape.join(w[order], v[order], x).astype(float)


best_network = functools.lru_cache(maxsize=32)(BestNetwork)
