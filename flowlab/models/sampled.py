"""The general model: an output for one sample, a likelihood, and an average over the samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from flowlab.codegen.user_functions import UserFunction
from flowlab.models.averages import Average, Sample
from flowlab.models.likelihoods import Likelihood, Scores
from flowlab.models.objective import FisherRows, Objective
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.reverse import gradients
from flowlab.tracing.solves import Rows


class Output(Protocol):
    def __call__(self, x: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The outputs of the model with the weights x."""

    def functions(self, size: int) -> list[UserFunction]:
        """The user's functions that it is made of, for so many weights."""


def scores_with_gradients(scores: Callable[[np.ndarray], Scores], x: np.ndarray) -> Scores:
    """The scores at x, with the gradient of each value in its place."""
    found: list[Scores] = []

    def values(point: np.ndarray) -> np.ndarray:
        found.append(scores(point))
        return found[0].values

    rows = gradients(values, x)
    return Scores(rows, *(symbols(x[0].tape, part) for part in found[0][1:]))


def weighted_rows(output: Output, likelihood: Likelihood, sample: Sample, x: np.ndarray) -> Rows:
    rows, weights, residuals = scores_with_gradients(
        lambda point: likelihood.scores(output(point, sample.inputs), sample.targets), x
    )
    return Rows(sample.grid, weights * sample.weight, rows, residuals)


@dataclass(frozen=True)
class SampledObjective(Objective):
    """Its parameters are those of the average."""

    output: Output
    likelihood: Likelihood
    average: Average

    @property
    def parameters(self) -> int:  # type: ignore[override]
        return self.average.parameters

    def functions(self, size: int) -> list[UserFunction]:
        return self.output.functions(size)

    def loss(self, x: np.ndarray, p: np.ndarray) -> Any:
        grid, weight, inputs, targets = self.average.sample(x, p)
        return grid.total(weight * self.likelihood.loss(self.output(x, inputs), targets))

    def fisher_rows(self, x: np.ndarray, p: np.ndarray) -> FisherRows:
        return FisherRows([weighted_rows(self.output, self.likelihood, self.average.sample(x, p), x)], 0 * x)


@dataclass(frozen=True)
class DensityObjective(SampledObjective):
    """A log-density on data. G is an average over the model's own distribution, by the rule `own`."""

    own: Average

    def fisher_rows(self, x: np.ndarray, p: np.ndarray) -> FisherRows:
        grid, weights, rows, _ = weighted_rows(self.output, self.likelihood, self.own.sample(x, p), x)
        # Far out, a density may be zero where its score overflows.
        rows = np.frompyfunc(lambda entry: (-weights[0]).if_less(-1e-250, entry, 0), 1, 1)(rows)
        return FisherRows([Rows(grid, weights, rows, 0 * weights)], self.gradient(x, p))
