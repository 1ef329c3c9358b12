"""Where the exchangeable units of a model lie among its weights."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowlab_charts.types import Number, NumberArray


@dataclass(frozen=True)
class HiddenUnits:
    """The hidden units of a network, counted through its layers, or the components of a mixture."""

    # The names of all the model's weights.
    names: tuple[str, ...]
    # For each unit: the places of its input weights and of its output weights, and the number of its layer.
    inputs: tuple[tuple[int, ...], ...]
    outgoing: tuple[tuple[int, ...], ...]
    layers: tuple[int, ...]
    # Whether changing the signs of all of a unit's weights changes nothing.
    is_odd: bool = False
    # Whether the output weights are shares that add up to 1. The last is left out, and has no place.
    has_shares: bool = False
    # Output weights that do not learn have no places either.
    fixed_outputs: tuple[Number, ...] | None = None

    def __len__(self) -> int:
        return len(self.inputs)

    @functools.cached_property
    def outputs(self) -> tuple[Any, ...]:
        """The place of each unit's output weight, or None if it has none or several."""
        return tuple(places[0] if len(places) == 1 else None for places in self.outgoing)

    @property
    def signs(self) -> tuple[int, ...]:
        """The signs with which two units can merge: w₂ = w₁, and for odd units also w₂ = −w₁."""
        return (1, -1) if self.is_odd else (1,)

    def is_scalar(self, unit: int) -> bool:
        """Whether the unit has one input weight, and one output weight that learns."""
        return len(self.inputs[unit]) == 1 and (self.has_shares or self.outputs[unit] is not None)

    def output_weights(self, unit: int, x: NumberArray, total: int = 1) -> NumberArray:
        """A unit's output weights, from the weights x. If `total` is 0, both are changes instead."""
        if self.outgoing[unit]:
            return x[[*self.outgoing[unit]]]
        fixed = self.fixed_outputs
        return np.array(
            [fixed[unit] * total if fixed else total - sum(x[[*self.outputs[:-1]]])], dtype=object
        )
