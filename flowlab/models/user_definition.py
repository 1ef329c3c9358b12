"""The `Definition` of a user's model."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.base.limits import most_bits_of_sum
from flowlab.codegen import verification
from flowlab.codegen.functions import Traced
from flowlab.models.definition import Definition
from flowlab.models.examples import Examples
from flowlab.models.sampled import DensityObjective, SampledObjective
from flowlab.models.user_objective import Formulas, UserObjective
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64
from flowlab.numbers.multiprecision import precision
from flowlab.numbers.types import ExactArray, SymbolArray
from flowlab.tracing.program import Program

if TYPE_CHECKING:
    from flowlab.models.model import Model

# A density is not normalised if its mean score is more than this part of the score's spread.
_MOST_MEAN_SCORE = 1e-6


class UserDefinition(Definition):
    """A model that is made of a user's `Formulas`."""

    objective: UserObjective

    def __init__(self, model: Model, formulas: Formulas) -> None:
        self.formulas, data = formulas, formulas.data
        if data is not None:
            self.most_bits, self.follows_small_weights = most_bits_of_sum(len(data)), False
        super().__init__(model, UserObjective(formulas), data.parameters if data else ())

    def bits_with(self, size: int) -> int:
        loss = self.function("loss", self.weights(size))
        assert isinstance(loss, Traced)
        return min(self.most_bits, loss.most_bits)

    def verify(self, weights: ExactArray) -> None:
        data = self.formulas.data
        for name, function in self.objective.named_functions(len(weights)).items():
            inputs = (
                [table.floats[len(data) // 2] for table in data.inputs] if data and function.split else []
            )
            function.require_faithful([*weights, *inputs])
            if name == "metric" and isinstance(function.trace, Traced):
                _require_symmetric(function.trace, weights)

    def check_fisher(self, weights: ExactArray) -> None:
        """Refuse a density that is not normalised, which shows in a score whose mean is not zero."""
        density = self.objective.derived
        if not isinstance(density, DensityObjective) or self.formulas.metric:
            return

        def moments(x: SymbolArray, p: SymbolArray) -> list[SymbolArray]:
            rows = self.objective.fisher_rows(x, p)
            assert rows is not None
            ((nodes, weight, (score,), _),) = rows.parts
            return [nodes.total(score * weight), nodes.total(score * score * weight)]

        traced = Traced(Program(moments, len(weights), density.parameters), self.parameters, unrolls=False)
        found = traced.kernel(FLOAT64, DOUBLE_DOUBLE)(FLOAT64.narrow([*weights])[:, None])
        means, squares = found.reshape(2, -1)
        advice = "expected a normalised density, with its support=(low, high), or else a metric="
        if not np.isfinite(found).all():
            raise InputError(f"the model's log_density cannot be integrated at these weights; {advice}")
        if (wrong := np.flatnonzero(abs(means) > _MOST_MEAN_SCORE * np.sqrt(squares))).size:
            name = self.weights(len(weights)).coordinates[wrong[0]]
            raise InputError(
                f"the integral of the model's density changes with {name}, or the density is not smooth; "
                f"{advice}"
            )

    def examples(self) -> Examples:
        derived, data = self.objective.derived, self.formulas.data
        if not (isinstance(derived, SampledObjective) and data) or self.formulas.loss:
            return super().examples()
        return dataclasses.replace(Examples.of(derived.output, derived.likelihood, data), is_user=True)


def _require_symmetric(metric: Traced, weights: ExactArray) -> None:
    """Refuse a metric that is asymmetric at or near the weights, beyond the rounding of float constants."""
    for point in verification.probes([0, *weights], None)[:2]:
        with precision(256), np.errstate(all="ignore"):
            G = metric([*map(mpfr, point.tolist())]).astype(float).reshape(len(weights), -1)
            is_off = abs(G - G.T) > 1e-12 * np.maximum(
                abs(G), np.sqrt(abs(np.outer(G.diagonal(), G.diagonal())))
            )
        if is_off.any():
            i, j = np.argwhere(is_off)[0]
            raise InputError(
                f"the model's metric has {G[i, j]:g} in row {i} and column {j}, and {G[j, i]:g} across the "
                "diagonal; expected a symmetric matrix. fl.MetricFlow takes any other"
            )
