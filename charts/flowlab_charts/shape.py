"""The order of a perceptron's weights: w₁, ..., w_m then v₁, ..., v_m, and then any output bias c."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from flowlab_charts.types import Number, NumberArray, Vector

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Shape:
    """A network's size. Output weights that are fixed are no coordinates."""

    units: int = 2
    inputs: int = 1
    fixed_outputs: tuple[Number, ...] | None = None
    output_bias: bool = False

    @property
    def each(self) -> int:
        """The number of weights of one unit."""
        return self.inputs + (self.fixed_outputs is None)

    @property
    def size(self) -> int:
        """The number of all weights."""
        return self.units * self.each + self.output_bias

    def split(self, weights: Vector) -> tuple[NumberArray, NumberArray]:
        """The input weights, one row a unit, and the output weights."""
        flat, count = np.array(weights, dtype=object), self.units * self.inputs
        free = flat[count : count + self.units]
        outputs = free if self.fixed_outputs is None else np.array(self.fixed_outputs, dtype=object)
        return flat[:count].reshape(self.units, self.inputs), outputs

    def join(self, w: Vector, v: Vector, ending: Vector = ()) -> NumberArray:
        """The inverse of `split`. Any output bias is taken from the last entry of `ending`."""
        bias = ending[-1:] if self.output_bias else ()
        return np.array([*np.ravel(w), *self.if_free(*v), *bias], dtype=object)

    def if_free(self, *outputs: _Item) -> tuple[_Item, ...]:
        """The arguments if the output weights learn, and otherwise nothing."""
        return outputs if self.fixed_outputs is None else ()

    def components(self, name: str) -> list[str]:
        """The names of the components of a vector of input weights."""
        return [name] if self.inputs == 1 else [f"{name}_{k + 1}" for k in range(self.inputs)]

    def names(self, units: Sequence[int]) -> tuple[str, ...]:
        """The names of these units' weights, and of any output bias."""
        inputs = [name for unit in units for name in self.components(f"w{unit + 1}")]
        outputs = self.if_free(*(f"v{unit + 1}" for unit in units))
        return (*inputs, *outputs, "c") if self.output_bias else (*inputs, *outputs)
