"""What on-line learning needs of a model: one example's loss, and where the examples come from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowlab.models.data.samples import Data
from flowlab.models.likelihoods import Likelihood
from flowlab.models.sampled import Output


@dataclass(frozen=True)
class Examples:
    """An example is a row of `inputs` and then `targets`. Two are equal if they have the same code."""

    output: Output
    likelihood: Likelihood
    inputs: int
    targets: int
    # The samples of a data set, or else a function that draws so many examples. By default they are Gaussian.
    data: Data | None = field(default=None, compare=False)
    draw: Callable[[np.random.Generator, int], np.ndarray] | None = field(default=None, compare=False)
    weight_decay: float = field(default=0.0, compare=False)
    # A teacher's output is added to the targets.
    teacher: Output | None = None
    teacher_weights: tuple[float, ...] = ()
    is_user: bool = False
    # A function of the weights that is negative where they are no model.
    domain: Callable[[np.ndarray], Any] | None = None

    @staticmethod
    def of(output: Output, likelihood: Likelihood, data: Data, weight_decay: float = 0.0) -> Examples:
        return Examples(
            output, likelihood, len(data.inputs), len(data.targets), data, weight_decay=weight_decay
        )
