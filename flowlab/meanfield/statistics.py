"""The quantities that are both predicted and measured."""

from __future__ import annotations

from dataclasses import dataclass

from flowlab.numbers import checks
from flowlab.numbers.types import FloatArray


@dataclass(frozen=True, eq=False)
class Statistics:
    """Statistics of the empirical Fisher matrix F. The moments run over all its eigenvalues, zeros too."""

    mean: float
    second_moment: float
    largest: float
    fisher_rao: float  # wᵀFw, for the network's own weights w
    fisher_rao_diagonal: float  # the mean of wᵀFw over weights drawn independently of F
    # One entry a layer. h is the layer's input, δ an output's gradient in its pre-activations.
    forward_variance: FloatArray  # h·h / width
    forward_covariance: FloatArray  # h·h / width, between two samples
    backward_variance: FloatArray  # δ·δ
    backward_covariance: FloatArray  # δ·δ, between two samples

    def learning_rate(self, momentum: float = 0.0) -> float:
        """The rate above which full-batch descent leaves a zero-error minimum with these statistics.

        Parameters
        ----------
        momentum : float, default 0
            The momentum of the descent, from 0 to below 1.

        Returns
        -------
        float
            2(1 + momentum) / `largest`.

        Examples
        --------
        >>> shape = fl.meanfield.Architecture([10, 10, 1], "linear", weight_variance=1, bias_variance=0)
        >>> theory = fl.meanfield.predict(shape, samples=4)
        >>> theory.largest, theory.learning_rate(), theory.learning_rate(momentum=0.5)
        (5.0, 0.4, 0.6)
        """
        momentum = checks.number("momentum", momentum, below=1)
        return 2 * (1 + momentum) / self.largest
