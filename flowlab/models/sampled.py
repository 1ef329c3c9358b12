"""The general model: an output for one sample, a likelihood, and an average over the samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from flowlab.codegen.user_functions import UserFunction
from flowlab.models.averages import Average, Sample
from flowlab.models.likelihoods import Likelihood, Scores
from flowlab.models.objective import FisherRows, Objective
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.derivatives import symbols
from flowlab.tracing.reverse import gradients
from flowlab.tracing.solves import Rows
from flowlab.tracing.tape import Symbol


class Output(Protocol):
    """A model's outputs for one sample."""

    def __call__(self, x: SymbolArray, inputs: SymbolArray) -> SymbolArray:
        """The outputs of the model with the weights x."""

    def functions(self, size: int) -> list[UserFunction]:
        """The user's functions that the output is made of, for `size` weights."""


def scores_with_gradients(scores: Callable[[SymbolArray], Scores], x: SymbolArray) -> Scores:
    """The scores at x, with each of their `values` replaced by its gradient."""
    found: list[Scores] = []

    def values(point: SymbolArray) -> SymbolArray:
        found.append(scores(point))
        return found[0].values

    rows = gradients(values, x)
    return Scores(rows, *(symbols(x[0].tape, part) for part in found[0][1:]))


def weighted_rows(output: Output, likelihood: Likelihood, sample: Sample, x: SymbolArray) -> Rows:
    """The rows that a sample adds to the Fisher matrix, with their weights and residuals."""
    rows, weights, residuals = scores_with_gradients(
        lambda point: likelihood.scores(output(point, sample.inputs), sample.targets), x
    )
    return Rows(sample.points, weights * sample.weight, rows, residuals)


@dataclass(frozen=True)
class SampledObjective(Objective):
    """The average of a likelihood of an output. Its parameters are those of the average."""

    output: Output
    likelihood: Likelihood
    average: Average

    @property
    def parameters(self) -> int:  # type: ignore[override]
        return self.average.parameters

    def functions(self, size: int) -> list[UserFunction]:
        return self.output.functions(size)

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        sum_range, weight, inputs, targets = self.average.sample(x, p)
        return sum_range.total(weight * self.likelihood.loss(self.output(x, inputs), targets))

    def fisher_rows(self, x: SymbolArray, p: SymbolArray) -> FisherRows:
        return FisherRows([weighted_rows(self.output, self.likelihood, self.average.sample(x, p), x)], 0 * x)


@dataclass(frozen=True)
class DensityObjective(SampledObjective):
    """A log-density on data. G is taken by `model_average`, over the model's distribution."""

    model_average: Average

    def fisher_rows(self, x: SymbolArray, p: SymbolArray) -> FisherRows:
        sample = self.model_average.sample(x, p)
        sum_range, weights, rows, _ = weighted_rows(self.output, self.likelihood, sample, x)
        # Far out, a density may be zero where its score overflows.
        rows = np.frompyfunc(lambda entry: (-weights[0]).if_less(-1e-250, entry, 0), 1, 1)(rows)
        return FisherRows([Rows(sum_range, weights, rows, 0 * weights)], self.gradient(x, p))
