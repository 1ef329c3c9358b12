"""The statistics of one real network, through the dual Gram matrix."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flowlab.base import progress
from flowlab.base.errors import InputError
from flowlab.meanfield.architecture import Architecture
from flowlab.meanfield.network import Network, gradient_factors
from flowlab.meanfield.statistics import Statistics
from flowlab.numbers import checks
from flowlab.numbers.types import FloatArray


@dataclass(frozen=True, eq=False)
class Measurement(Statistics):
    """The statistics of one network's empirical Fisher matrix F, as `measure` finds them.

    Attributes
    ----------
    eigenvalues : ndarray, shape (outputs × samples,)
        The eigenvalues of the dual Gram matrix, ascending. F has the same nonzero ones.
    mean, second_moment : float
        The moments of all the eigenvalues of F, zeros included.
    largest : float
        The largest eigenvalue.
    fisher_rao : float
        wᵀFw, for the network's weights w.
    fisher_rao_diagonal : float
        The mean of wᵀFw over weights that are drawn independently of F.
    forward_variance, forward_covariance : ndarray, shape (layers,)
        h·h / width for each layer's input h, on one sample and between two.
    backward_variance, backward_covariance : ndarray, shape (layers,)
        δ·δ for an output's gradient δ in each layer's pre-activations, on one sample and between two.

    Examples
    --------
    >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
    >>> fl.meanfield.measure(shape, samples=4).eigenvalues.shape
    (4,)
    """

    eigenvalues: FloatArray

    def count(self, threshold: float) -> int:
        """Count the eigenvalues that reach a threshold.

        Parameters
        ----------
        threshold : float
            A positive number.

        Returns
        -------
        int
            How many eigenvalues are at least `threshold`.

        Examples
        --------
        The rank of F is at most the number of outputs times the number of samples.

        >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
        >>> fl.meanfield.measure(shape, samples=4).count(1e-9)
        4
        """
        return int(np.sum(self.eigenvalues >= checks.number("threshold", threshold, positive=True)))


@progress.if_slow("measuring the Fisher matrix")
def measure(
    network: Architecture | Network, samples: int | ArrayLike, *, seed: checks.Seed = 0
) -> Measurement:
    """Measure the statistics of a network's empirical Fisher matrix, without forming it.

    Parameters
    ----------
    network : Network or Architecture
        An architecture stands for a network that is drawn from it.
    samples : int or array_like, shape (samples, inputs)
        The inputs, one a row. A count stands for that many standard normal ones.
    seed : int or numpy.random.Generator, default 0
        The source of what is drawn.

    Returns
    -------
    Measurement
        The eigenvalues and their statistics.

    Raises
    ------
    InputError
        If the network, its gradients or their Gram matrix would be too large, or the gradients overflow.

    Examples
    --------
    With one sample, the only eigenvalue is |∇f|². For f(x) = 3(2x + 0) + 1 at x = 1, that is 3² + 3² + 2² +
    1².

    >>> shape = fl.meanfield.Architecture([1, 1, 1], "linear", weight_variance=1, bias_variance=1)
    >>> network = fl.meanfield.Network(shape, [np.array([[2.0], [0.0]]), np.array([[3.0], [1.0]])])
    >>> fl.meanfield.measure(network, [[1.0]]).largest
    23.0
    """
    rng = checks.generator(seed)
    if not isinstance(network, Architecture | Network):
        raise InputError(f"network is {network!r}; expected an Architecture or a Network")
    widths = (network if isinstance(network, Architecture) else network.architecture).widths
    given = None if np.isscalar(samples) else checks.array("samples", samples, (None, widths[0]))
    outputs = widths[-1]
    size = checks.count("samples", samples) if given is None else len(given)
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
    eigenvalues = np.linalg.eigvalsh(gram.reshape(outputs * size, -1)).astype(np.float64)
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


def _on_and_off_diagonal(matrix: FloatArray) -> tuple[float, float]:
    """The means of the entries on the diagonal and off it. The second is NaN for one sample."""
    size, trace = len(matrix), matrix.trace()
    return trace / size, (matrix.sum() - trace) / (size * (size - 1)) if size > 1 else math.nan
