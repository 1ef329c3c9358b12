"""The statistics of one real network, through the dual Gram matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flowlab.base.errors import InputError
from flowlab.meanfield.architecture import Architecture
from flowlab.meanfield.network import Network, gradient_factors
from flowlab.meanfield.statistics import Statistics
from flowlab.numbers import checks


@dataclass(frozen=True, eq=False)
class Measurement(Statistics):
    """`eigenvalues` are the dual Gram matrix's, ascending. F has these, and otherwise zeros."""

    eigenvalues: np.ndarray

    def count(self, threshold: float) -> int:
        """How many eigenvalues reach `threshold`."""
        return int(np.sum(self.eigenvalues >= checks.number("threshold", threshold, positive=True)))


def measure(
    network: Architecture | Network, samples: int | ArrayLike, *, seed: checks.Seed = 0
) -> Measurement:
    """Measure a network on the rows of `samples`.

    An architecture stands for a network drawn from it, and a count for that many standard normal inputs.
    """
    rng = checks.generator(seed)
    if not isinstance(network, Architecture | Network):
        raise InputError(f"network is {network!r}; expected an Architecture or a Network")
    widths = (network if isinstance(network, Architecture) else network.architecture).widths
    given = None if np.isscalar(samples) else checks.array("samples", samples, (None, widths[0]))
    outputs, size = widths[-1], checks.count("samples", samples) if given is None else len(given)
    checks.check_size("the dual Gram matrix, (outputs × samples)²,", (outputs * size) ** 2)
    checks.check_size("the gradients, outputs × samples × units,", outputs * size * sum(widths))

    if isinstance(network, Architecture):
        network = Network.sample(network, rng)
    inputs = rng.standard_normal((size, widths[0])) if given is None else given
    signals, deltas = gradient_factors(network, inputs)

    # F = JᵀJ / T has a row for each parameter; JJᵀ / T has its non-zero eigenvalues and is only CT × CT.
    gram = np.zeros((outputs, size, outputs, size))
    stretch = np.zeros((outputs, size))  # w·∇f
    forward, backward, diagonal_norm = [], [], 0.0
    for layer, signal, delta in zip(network.layers, signals, deltas, strict=True):
        signal_products = signal @ signal.T
        delta_products = np.tensordot(delta, delta, axes=(2, 2))
        gram += delta_products * (signal_products[:, None] + 1) / size  # the 1 is the biases' input
        stretch += np.einsum("kti,ti->kt", delta, signal @ layer[:-1])

        per_unit = signal_products / signal.shape[1]
        per_output = np.einsum("kskt->st", delta_products) / outputs
        forward.append(_on_and_off_diagonal(per_unit))
        backward.append(_on_and_off_diagonal(per_output))
        diagonal_norm += float(per_unit.diagonal() @ per_output.diagonal()) / size

    if not np.isfinite(gram).all():
        raise InputError(
            "the gradients overflow; expected a depth and a weight_variance that keep them finite"
        )
    eigenvalues = np.linalg.eigvalsh(gram.reshape(outputs * size, -1))
    parameters = network.architecture.parameters
    forward_variance, forward_covariance = np.transpose(forward)
    backward_variance, backward_covariance = np.transpose(backward)
    return Measurement(
        mean=float(eigenvalues.sum()) / parameters,
        second_moment=float(eigenvalues @ eigenvalues) / parameters,
        largest=float(eigenvalues[-1]),
        fisher_rao=float(np.vdot(stretch, stretch)) / size,
        fisher_rao_diagonal=outputs * network.architecture.weight_variance * diagonal_norm,
        forward_variance=forward_variance,
        forward_covariance=forward_covariance,
        backward_variance=backward_variance,
        backward_covariance=backward_covariance,
        eigenvalues=eigenvalues,
    )


def _on_and_off_diagonal(matrix: np.ndarray) -> tuple[float, float]:
    """The means of the two kinds of entry. One sample has no covariance."""
    size, trace = len(matrix), matrix.trace()
    return trace / size, (matrix.sum() - trace) / (size * (size - 1)) if size > 1 else math.nan
