"""The quantities that are both predicted and measured."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from flowlab.numbers import checks


@dataclass(frozen=True, eq=False)
class Statistics:
    """Of the empirical Fisher matrix F. The moments run over all its eigenvalues, zeros included."""

    mean: float
    second_moment: float
    largest: float
    fisher_rao: float  # wᵀFw, for the network's own weights w
    fisher_rao_diagonal: float  # the mean of wᵀFw over weights drawn independently of F
    # One entry a layer. h is the layer's input, δ an output's gradient in its pre-activations.
    forward_variance: np.ndarray  # h·h / width
    forward_covariance: np.ndarray  # the same, between two samples
    backward_variance: np.ndarray  # δ·δ
    backward_covariance: np.ndarray

    def learning_rate(self, momentum: float = 0.0) -> float:
        """The rate above which full-batch descent leaves a zero-error minimum with these statistics."""
        momentum = checks.number("momentum", momentum, below=1)
        return 2 * (1 + momentum) / self.largest
