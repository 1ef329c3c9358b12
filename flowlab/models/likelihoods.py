"""The loss of one sample, and its part of the Fisher matrix, from a model's outputs f and the targets y."""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from flowlab.numbers.checks import choice
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.tape import Symbol


class Scores(NamedTuple):
    """The terms of one sample in the Fisher matrix and in the gradient.

    G = Σ weight · ∇value ∇valueᵀ, and the loss has the gradient Σ weight · residual · ∇value.
    """

    values: SymbolArray
    weights: SymbolArray
    residuals: SymbolArray


@dataclass(frozen=True)
class Likelihood(ABC):
    """How a model's outputs f are compared with the targets y of one sample."""

    @abstractmethod
    def loss(self, f: SymbolArray, y: SymbolArray) -> Symbol: ...

    @abstractmethod
    def scores(self, f: SymbolArray, y: SymbolArray) -> Scores: ...


class Squared(Likelihood):
    """The squared error ½|f − y|²."""

    def loss(self, f: SymbolArray, y: SymbolArray) -> Symbol:
        return (f - y) @ (f - y) / 2

    def scores(self, f: SymbolArray, y: SymbolArray) -> Scores:
        return Scores(f, np.ones_like(f), f - y)


class CrossEntropy(Likelihood):
    """The cross-entropy −ln softmax(f)ᵧ, where y is the index of a class.

    A single output is the logit of the second class, and that of the first is zero.
    """

    def loss(self, f: SymbolArray, y: SymbolArray) -> Symbol:
        return _surprisal(logits := _logits(f), _one_hot(y[0], len(logits)))

    def scores(self, f: SymbolArray, y: SymbolArray) -> Scores:
        """A term for each class, weighted by the probability that the model gives it."""
        logits = _logits(f)
        surprisals = np.array([_surprisal(logits, row) for row in np.eye(len(logits), dtype=object)])
        hot = _one_hot(y[0], len(logits))
        residuals = [
            is_y.if_less(mpq(1, 2), 1, -surprisal.expm1())
            for is_y, surprisal in zip(hot, surprisals, strict=True)
        ]
        return Scores(-surprisals, np.exp(-surprisals), np.array(residuals))


def _logits(f: SymbolArray) -> SymbolArray:
    return f if len(f) > 1 else np.array([f[0].like(0), f[0]])


def _one_hot(label: Symbol, classes: int) -> SymbolArray:
    return np.array([abs(label - k).if_less(mpq(1, 2), 1, 0) for k in range(classes)])


def _surprisal(logits: SymbolArray, hot: SymbolArray) -> Symbol:
    """−ln of the probability of the class `hot`, as ln(1 + Σ exp(margin)) over the other classes.

    It and its gradient keep their relative accuracy, however small they are.
    """
    margins = (logits - hot @ logits) * (1 - hot)
    # Any shift gives the same value, and this one lets nothing overflow.
    shift = (
        functools.reduce(Symbol.maximum, margins).apply("stop_gradient").in_proofs(lambda: margins[0].like(0))
    )
    return shift + (np.exp(margins - shift) @ (1 - hot) + (-shift).expm1()).log1p()


class LogDensity(Likelihood):
    """−f, where f is the logarithm of a density at the sample. Its scores suit samples of that density."""

    def loss(self, f: SymbolArray, y: SymbolArray) -> Symbol:
        return -f[0]

    def scores(self, f: SymbolArray, y: SymbolArray) -> Scores:
        return Scores(f, np.ones_like(f), -np.ones_like(f))


class Divergence(Likelihood):
    """q ln(q/p) − q + p, whose integral is Kullback and Leibler's divergence. f is ln p, and y is ln q."""

    def loss(self, f: SymbolArray, y: SymbolArray) -> Symbol:
        excess, p, q = f[0] - y[0], f[0].exp(), y[0].exp()
        return excess.if_less(1, q * (excess.expm1() - excess), p - q * (1 + excess))

    def scores(self, f: SymbolArray, y: SymbolArray) -> Scores:
        return Scores(f, np.exp(f), -np.expm1(y - f))


LOSSES = {"squared": Squared(), "cross_entropy": CrossEntropy()}


def loss_named(name: str, keyword: str) -> str:
    """A key of `LOSSES`, from that name in any case and with any mark between its words."""
    return choice(re.sub("[- ]", "_", name.strip()) if isinstance(name, str) else name, keyword, LOSSES)
