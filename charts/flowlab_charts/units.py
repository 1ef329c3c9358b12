"""Where the exchangeable units of a model lie among its weights."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class HiddenUnits:
    """The hidden units of a network, counted through its layers, or the components of a mixture."""

    # Those of all the model's weights.
    names: tuple[str, ...]
    # For each unit: the places of its input weights, and the number of its layer.
    inputs: tuple[tuple[int, ...], ...]
    layers: tuple[int, ...]
    # The place of each unit's output weight, or None if it has several or a fixed one.
    outputs: tuple[int | None, ...]
    # If so, changing the signs of all of a unit's weights changes nothing.
    is_odd: bool = False
    # If so, the output weights are shares that add up to 1. The last is left out, and has no place.
    has_shares: bool = False

    def __len__(self) -> int:
        return len(self.inputs)

    def is_scalar(self, unit: int) -> bool:
        """Whether it has one input weight and one free output weight."""
        return len(self.inputs[unit]) == 1 and (self.has_shares or self.outputs[unit] is not None)
