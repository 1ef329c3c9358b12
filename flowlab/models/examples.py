"""What on-line learning needs of a model: one example's loss, and where the examples come from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from flowlab.models.data.samples import Data
from flowlab.models.likelihoods import Likelihood
from flowlab.models.sampled import Output
from flowlab.numbers.types import FloatArray, SymbolArray
from flowlab.tracing.tape import Symbol


@dataclass(frozen=True)
class Examples:
    """The examples of a model. Each is a row of `inputs` numbers and then `targets` numbers.

    Two instances are equal if they compile to the same code.
    """

    output: Output
    likelihood: Likelihood
    inputs: int
    targets: int
    # The samples of a data set, or else a function that draws so many examples. By default they are Gaussian.
    data: Data | None = field(default=None, compare=False)
    draw: Callable[[np.random.Generator, int], FloatArray] | None = field(default=None, compare=False)
    weight_decay: float = field(default=0.0, compare=False)
    # A teacher's output is added to the targets.
    teacher: Output | None = None
    teacher_weights: tuple[float, ...] = ()
    is_user: bool = False
    # A function of the weights that is negative where they are no model.
    domain: Callable[[SymbolArray], Symbol] | None = None

    @staticmethod
    def of(output: Output, likelihood: Likelihood, data: Data, weight_decay: float = 0.0) -> Examples:
        """The examples that are drawn from a data set."""
        return Examples(
            output, likelihood, len(data.inputs), len(data.targets), data, weight_decay=weight_decay
        )
