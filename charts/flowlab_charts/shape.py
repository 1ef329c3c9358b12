"""The layout of a network's weights: w₁, ..., w_m then v₁, ..., v_m, and then any output bias c."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Shape:
    """A network's size. Output weights that are fixed are no coordinates."""

    units: int = 2
    inputs: int = 1
    fixed_outputs: tuple[Any, ...] | None = None
    output_bias: bool = False

    @property
    def each(self) -> int:
        """The weights of one unit."""
        return self.inputs + (self.fixed_outputs is None)

    @property
    def size(self) -> int:
        return self.units * self.each + self.output_bias

    def split(self, weights: Any) -> tuple[np.ndarray, np.ndarray]:
        """The input weights, one row a unit, and the output weights."""
        flat, count = np.array(weights, dtype=object), self.units * self.inputs
        free = flat[count : count + self.units]
        outputs = free if self.fixed_outputs is None else np.array(self.fixed_outputs, dtype=object)
        return flat[:count].reshape(self.units, self.inputs), outputs

    def join(self, w: Any, v: Any, ending: Any = ()) -> np.ndarray:
        """The output bias is the last entry of `ending`."""
        return np.array([*np.ravel(w), *self.if_free(*v), *ending[-1:][: self.output_bias]], dtype=object)

    def if_free(self, *outputs: Any) -> tuple[Any, ...]:
        return outputs if self.fixed_outputs is None else ()

    def components(self, name: str) -> list[str]:
        return [name] if self.inputs == 1 else [f"{name}_{k + 1}" for k in range(self.inputs)]

    def names(self, units: Any) -> tuple[str, ...]:
        inputs = [name for unit in units for name in self.components(f"w{unit + 1}")]
        return (*inputs, *self.if_free(*(f"v{unit + 1}" for unit in units)), *["c"] * self.output_bias)
