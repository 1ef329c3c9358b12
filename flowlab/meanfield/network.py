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
from flowlab.numbers.types import FloatArray


@dataclass(frozen=True, eq=False)
class Network:
    """A network with given weights. Call it on inputs, one a row, to get its outputs.

    Parameters
    ----------
    architecture : Architecture
        Its widths and its activation.
    layers : list of ndarray, each of shape (fan-in + 1, fan-out)
        The weights of each layer, with the biases as the last row.

    Examples
    --------
    f(x) = 3(2x + 0) + 1:

    >>> shape = fl.meanfield.Architecture([1, 1, 1], "linear", weight_variance=1, bias_variance=1)
    >>> network = fl.meanfield.Network(shape, [np.array([[2.0], [0.0]]), np.array([[3.0], [1.0]])])
    >>> network([[0.0], [1.0]]).tolist()
    [[1.0], [7.0]]
    """

    architecture: Architecture
    layers: list[FloatArray]

    @classmethod
    def sample(cls, architecture: Architecture, seed: checks.Seed) -> Network:
        """Draw a network at random.

        Parameters
        ----------
        architecture : Architecture
            The widths, and the variances of the weights and biases.
        seed : int or numpy.random.Generator
            The source of the random numbers.

        Returns
        -------
        Network
            A network with independent Gaussian weights and biases.

        Examples
        --------
        >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
        >>> [layer.shape for layer in fl.meanfield.Network.sample(shape, seed=1).layers]
        [(11, 10), (11, 1)]
        """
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

    def __call__(self, inputs: ArrayLike) -> FloatArray:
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
    ) -> tuple[Network, FloatArray]:
        """Train a copy of the network by full-batch gradient descent on half the mean squared error.

        Parameters
        ----------
        inputs : array_like, shape (samples, inputs)
            One row a sample.
        targets : array_like, shape (samples, outputs)
            The outputs to learn.
        rate : float
            The learning rate, which is positive.
        steps : int
            The most steps to take.
        momentum : float, default 0
            The share of each step that is added to the next, from 0 to below 1.
        stop_above : float, default 1e100
            The descent stops once the loss is above this, or is NaN.

        Returns
        -------
        network : Network
            The trained network.
        losses : ndarray, shape (steps taken + 1,)
            The loss at the start and after each step.

        Examples
        --------
        The network gives 7 at x = 1, and learns to give 5.

        >>> shape = fl.meanfield.Architecture([1, 1, 1], "linear", weight_variance=1, bias_variance=1)
        >>> network = fl.meanfield.Network(shape, [np.array([[2.0], [0.0]]), np.array([[3.0], [1.0]])])
        >>> trained, losses = network.train([[1.0]], [[5.0]], rate=0.02, steps=100)
        >>> float(losses[0]), trained([[1.0]]).round(6).tolist()
        (2.0, [[5.0]])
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

    def _checked(self, inputs: ArrayLike) -> FloatArray:
        return checks.array("inputs", inputs, (None, self.architecture.widths[0]))

    def _forward(self, inputs: FloatArray) -> tuple[list[FloatArray], list[FloatArray]]:
        """Each layer's input, and its pre-activation."""
        signals: list[FloatArray] = []
        activities: list[FloatArray] = []
        for layer in self.layers:
            signals.append(
                averages_of(self.architecture.activation).function(activities[-1]) if activities else inputs
            )
            activities.append(signals[-1] @ layer[:-1] + layer[-1])
        return signals, activities

    def _backward(self, activities: list[FloatArray], at_output: FloatArray) -> list[FloatArray]:
        """Carry a gradient in the outputs back to the pre-activation of each layer."""
        deltas = [at_output]
        for layer, activity in zip(self.layers[:0:-1], activities[-2::-1], strict=True):
            deltas.append(
                averages_of(self.architecture.activation).derivative(activity) * (deltas[-1] @ layer[:-1].T)
            )
        return deltas[::-1]


def gradient_factors(network: Network, inputs: ArrayLike) -> tuple[list[FloatArray], list[FloatArray]]:
    """Each layer's input h[sample], and δ[output, sample]. An output's gradient there is (h, 1) ⊗ δ."""
    inputs = network._checked(inputs)
    samples, outputs = len(inputs), network.architecture.widths[-1]
    signals, activities = network._forward(inputs)
    unit_vectors = np.repeat(np.eye(outputs)[:, None], samples, axis=1)
    return signals, network._backward(activities, unit_vectors)
