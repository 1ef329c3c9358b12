"""One network drawn from an architecture: its outputs, its gradients and its training."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from flowlab.meanfield.activations import averages_of
from flowlab.meanfield.architecture import Architecture, check_architecture
from flowlab.numbers import checks


@dataclass(frozen=True, eq=False)
class Network:
    """Each of `layers` is a (fan-in + 1) × fan-out matrix: the weights, and the biases as its last row."""

    architecture: Architecture
    layers: list[np.ndarray]

    @classmethod
    def sample(cls, architecture: Architecture, seed: checks.Seed) -> Network:
        check_architecture(architecture)
        checks.check_size("the network's parameters", architecture.parameters)
        rng = checks.generator(seed)
        layers = []
        for fan_in, fan_out in pairwise(architecture.widths):
            layer = rng.standard_normal((fan_in + 1, fan_out))
            layer[:-1] *= math.sqrt(architecture.weight_variance / fan_in)
            layer[-1] *= math.sqrt(architecture.bias_variance)
            layers.append(layer)
        return cls(architecture, layers)

    def __call__(self, inputs: ArrayLike) -> np.ndarray:
        """The outputs, one row a sample."""
        _, activities = self._forward(self._checked(inputs))
        return activities[-1]

    def train(
        self,
        inputs: ArrayLike,
        targets: ArrayLike,
        *,
        rate: float,
        steps: int,
        momentum: float = 0.0,
        stop_above: float = 1e100,
    ) -> tuple[Network, np.ndarray]:
        """Full-batch descent on half the mean squared error, until the loss passes `stop_above`.

        Returns the trained network, and the loss at the start and after each step.
        """
        inputs = self._checked(inputs)
        targets = checks.array("targets", targets, (len(inputs), self.architecture.widths[-1]))
        rate = checks.number("rate", rate, positive=True)
        steps = checks.count("steps", steps, 0)
        momentum = checks.number("momentum", momentum, below=1)
        stop_above = checks.number("stop_above", stop_above, positive=True)

        trained = Network(self.architecture, [layer.copy() for layer in self.layers])
        velocities = [np.zeros_like(layer) for layer in self.layers]
        losses = []
        for step in range(steps + 1):
            # Divergence is an outcome here: one step can take the loss from below the limit to overflow.
            with np.errstate(over="ignore", invalid="ignore"):
                signals, activities = trained._forward(inputs)
                residual = activities[-1] - targets
                losses.append(np.vdot(residual, residual) / (2 * len(inputs)))
            if step == steps or not losses[-1] <= stop_above:
                break
            deltas = trained._backward(activities, residual * (rate / len(inputs)))
            for layer, velocity, signal, delta in zip(
                trained.layers, velocities, signals, deltas, strict=True
            ):
                velocity *= momentum
                velocity[:-1] -= signal.T @ delta
                velocity[-1] -= delta.sum(axis=0)
                layer += velocity
        return trained, np.array(losses)

    def _checked(self, inputs: ArrayLike) -> np.ndarray:
        return checks.array("inputs", inputs, (None, self.architecture.widths[0]))

    def _forward(self, inputs: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each layer's input, and its pre-activation."""
        signals: list[np.ndarray] = []
        activities: list[np.ndarray] = []
        for layer in self.layers:
            signals.append(
                averages_of(self.architecture.activation).function(activities[-1]) if activities else inputs
            )
            activities.append(signals[-1] @ layer[:-1] + layer[-1])
        return signals, activities

    def _backward(self, activities: list[np.ndarray], at_output: np.ndarray) -> list[np.ndarray]:
        """A gradient in the outputs, carried back to each layer's pre-activation."""
        deltas = [at_output]
        for layer, activity in zip(self.layers[:0:-1], activities[-2::-1], strict=True):
            deltas.append(
                averages_of(self.architecture.activation).derivative(activity) * (deltas[-1] @ layer[:-1].T)
            )
        return deltas[::-1]


def gradient_factors(network: Network, inputs: ArrayLike) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each layer's input h[sample], and δ[output, sample]. An output's gradient there is (h, 1) ⊗ δ."""
    inputs = network._checked(inputs)
    samples, outputs = len(inputs), network.architecture.widths[-1]
    signals, activities = network._forward(inputs)
    unit_vectors = np.repeat(np.eye(outputs)[:, None], samples, axis=1)
    return signals, network._backward(activities, unit_vectors)
