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
    """A random network of fully connected layers, with a linear read-out.

    All weights and biases are independent and Gaussian, with mean 0.

    Parameters
    ----------
    widths : sequence of int
        The number of inputs, the width of each of one or more hidden layers, and the number of outputs.
    activation : {"erf", "relu", "linear", "tanh"} or Activation
        The activation of the hidden units.
    weight_variance : float
        The variance of a weight, times the fan-in of its layer. It is positive.
    bias_variance : float
        The variance of a bias, which may be 0.

    Examples
    --------
    >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
    >>> shape.parameters
    121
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
        """The number of weights and biases."""
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in pairwise(self.widths))


def check_architecture(architecture: object) -> None:
    """Raise an `InputError` unless the argument is an `Architecture`."""
    if not isinstance(architecture, Architecture):
        raise InputError(f"architecture is {architecture!r}; expected an Architecture")
