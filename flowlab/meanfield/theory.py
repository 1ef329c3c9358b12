"""The statistics in the limit of wide layers, at a fixed depth and number of samples and outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flowlab.base.errors import InputError
from flowlab.meanfield.activations import averages_of
from flowlab.meanfield.architecture import Architecture, check_architecture
from flowlab.meanfield.statistics import Statistics
from flowlab.numbers import checks
from flowlab.numbers.types import FloatArray

# Past this range the squares in the second moment leave float64.
SMALLEST_SIGNAL, LARGEST_SIGNAL = 1e-140, 1e140


@dataclass(frozen=True, eq=False)
class Prediction(Statistics):
    """The statistics of the empirical Fisher matrix F in the limit of wide layers, as `predict` gives them.

    Attributes
    ----------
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
    kappa1, kappa2 : float
        The constants κ₁ and κ₂, for one input and for a pair. The unit M is the width of the first hidden
        layer.
    trace : float
        The sum of the eigenvalues.
    rank : int
        A bound on the rank of F: the number of outputs times the number of samples.

    Examples
    --------
    >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
    >>> theory = fl.meanfield.predict(shape, samples=4)
    >>> theory.trace, theory.rank
    (20.0, 4)
    """

    kappa1: float
    kappa2: float
    trace: float
    rank: int

    def count_bound(self, threshold: float) -> float:
        """Bound the number of eigenvalues that reach a threshold, by Markov's inequality and the rank.

        Parameters
        ----------
        threshold : float
            A positive number.

        Returns
        -------
        float
            The lesser of `trace` / `threshold` and `rank`.

        Examples
        --------
        >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
        >>> fl.meanfield.predict(shape, samples=4).count_bound(10)
        2.0
        """
        return min(self.trace / checks.number("threshold", threshold, positive=True), self.rank)


def predict(architecture: Architecture, samples: int, *, wide_output: bool = False) -> Prediction:
    """Predict the statistics of a wide random network's empirical Fisher matrix, by mean-field theory.

    Parameters
    ----------
    architecture : Architecture
        The network's widths, activation and variances.
    samples : int
        The number of inputs, which are standard normal.
    wide_output : bool, default False
        For outputs about as many as the hidden units: count the read-out's weights among the parameters. The
        mean is then still right, but the second moment and the largest eigenvalue are lower bounds.

    Returns
    -------
    Prediction
        The statistics in the limit of wide layers.

    Raises
    ------
    InputError
        If the variance of the signal leaves the range from 1e-140 to 1e140, or that of the gradient exceeds
        it.

    Examples
    --------
    In this linear network, each of the two layers adds its fan-in to the mean of |∇f|², which is the trace.

    >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
    >>> fl.meanfield.predict(shape, samples=4).trace
    20.0
    """
    check_architecture(architecture)
    samples = checks.count("samples", samples)
    *fan_ins, outputs = architecture.widths
    forward, backward = _propagate(architecture)

    # The dual Gram matrix has a block for each output, with one value on the diagonal and one off it.
    diagonal, off_diagonal = (np.array(fan_ins) @ (forward * backward)).tolist()
    weights = sum(m * n for m, n in pairwise(architecture.widths if wide_output else fan_ins))
    return Prediction(
        mean=outputs * diagonal / weights,
        second_moment=outputs * (diagonal**2 + (samples - 1) * off_diagonal**2) / (samples * weights),
        largest=(diagonal + (samples - 1) * off_diagonal) / samples,
        fisher_rao=outputs * _stretch_variance(architecture, forward[:, 0]),
        fisher_rao_diagonal=outputs * architecture.weight_variance * float(forward[:, 0] @ backward[:, 0]),
        forward_variance=forward[:, 0],
        forward_covariance=forward[:, 1],
        backward_variance=backward[:, 0],
        backward_covariance=backward[:, 1],
        kappa1=diagonal * fan_ins[1] / weights,
        kappa2=off_diagonal * fan_ins[1] / weights,
        trace=outputs * diagonal,
        rank=outputs * samples,
    )


def _propagate(architecture: Architecture) -> tuple[FloatArray, FloatArray]:
    """(variance, covariance) in each layer: of the signal going forward, and of the gradient going back."""
    phi, weight_variance = averages_of(architecture.activation), architecture.weight_variance
    forward, gains = [(1.0, 0.0)], []
    for layer in range(1, len(architecture.widths) - 1):
        q, c = (weight_variance * moment + architecture.bias_variance for moment in forward[-1])
        _check_signal(f"the signal's variance in layer {layer}", q)
        forward.append((phi.value_product(q, q), phi.value_product(q, c)))
        gains.append((weight_variance * phi.slope_product(q, q), weight_variance * phi.slope_product(q, c)))
    with np.errstate(over="ignore"):
        backward = np.cumprod([(1.0, 1.0), *reversed(gains)], axis=0, dtype=np.float64)[::-1]
    _check_signal("the gradient's largest variance", backward[:, 0].max())
    return np.array(forward), backward


def _check_signal(name: str, variance: float) -> None:
    if not SMALLEST_SIGNAL < variance < LARGEST_SIGNAL:
        raise InputError(
            f"{name} is {variance:g}; expected a depth and a weight_variance "
            f"that keep it between {SMALLEST_SIGNAL:g} and {LARGEST_SIGNAL:g}"
        )


def _stretch_variance(architecture: Architecture, forward_variance: FloatArray) -> float:
    """E[(w·∇f)²] for one output f.

    w·∇f is the derivative of f as all weights are stretched together. In each layer that derivative is
    jointly normal with the pre-activation: `variance` is the derivative's, and `covariance` that of the two.
    """
    phi, weight_variance = averages_of(architecture.activation), architecture.weight_variance
    variance = covariance = weight_variance
    for incoming, outgoing in pairwise(forward_variance.tolist()):
        q = weight_variance * incoming + architecture.bias_variance
        slope = covariance / q  # of the derivative's regression on the pre-activation
        unexplained = variance - slope * covariance
        cross, square = phi.stretch_products(q)
        covariance = weight_variance * (outgoing + slope * cross)
        terms = (outgoing, 2 * slope * cross, slope**2 * square, unexplained * phi.slope_product(q, q))
        variance = weight_variance * math.fsum(terms)
    return variance
