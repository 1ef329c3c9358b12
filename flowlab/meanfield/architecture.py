"""The shape of a random network, and the law of its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise

import numpy as np

from flowlab.base.errors import InputError
from flowlab.meanfield.activations import NAMED, Activation
from flowlab.numbers import checks


@dataclass(frozen=True)
class Architecture:
    """Fully connected layers with a linear read-out. `widths` runs from the inputs to the outputs.

    Weights are N(0, weight_variance / fan-in) and biases N(0, bias_variance), all independent.
    """

    widths: Sequence[int]
    activation: str | Activation
    _: KW_ONLY
    weight_variance: float
    bias_variance: float

    def __post_init__(self) -> None:
        if not isinstance(self.widths, Sequence | np.ndarray) or len(self.widths) < 3:
            raise InputError(f"widths is {self.widths!r}; expected [inputs, one or more hidden, outputs]")
        activation = self.activation.lower() if isinstance(self.activation, str) else self.activation
        if not isinstance(activation, Activation) and activation not in list(NAMED):
            raise InputError(
                f"activation is {self.activation!r}; expected {', '.join(NAMED)} or an Activation"
            )
        checked = {
            "activation": activation,
            "widths": tuple(checks.count("a width", width) for width in self.widths),
            "weight_variance": checks.number("weight_variance", self.weight_variance, positive=True),
            "bias_variance": checks.number("bias_variance", self.bias_variance),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def parameters(self) -> int:
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.widths))


def check_architecture(architecture: object) -> None:
    if not isinstance(architecture, Architecture):
        raise InputError(f"architecture is {architecture!r}; expected an Architecture")
