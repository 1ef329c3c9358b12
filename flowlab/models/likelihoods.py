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
from flowlab.tracing.tape import Symbol


class Scores(NamedTuple):
    """G = Σ weight · ∇value ∇valueᵀ, and the loss has the gradient Σ weight · residual · ∇value."""

    values: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True)
class Likelihood(ABC):
    @abstractmethod
    def loss(self, f: np.ndarray, y: np.ndarray) -> Symbol: ...

    @abstractmethod
    def scores(self, f: np.ndarray, y: np.ndarray) -> Scores: ...


class Squared(Likelihood):
    """½|f − y|²."""

    def loss(self, f: np.ndarray, y: np.ndarray) -> Symbol:
        return (f - y) @ (f - y) / 2

    def scores(self, f: np.ndarray, y: np.ndarray) -> Scores:
        return Scores(f, np.ones_like(f), f - y)


class CrossEntropy(Likelihood):
    """−ln softmax(f)ᵧ, where y is the number of a class.

    A single output is the second class's, beside a zero.
    """

    def loss(self, f: np.ndarray, y: np.ndarray) -> Symbol:
        return _surprise(logits := _logits(f), _one_hot(y[0], len(logits)))

    def scores(self, f: np.ndarray, y: np.ndarray) -> Scores:
        """The expectation is over the model's own classes."""
        logits = _logits(f)
        surprises = np.array([_surprise(logits, row) for row in np.eye(len(logits), dtype=object)])
        hot = _one_hot(y[0], len(logits))
        residuals = [
            is_y.if_less(mpq(1, 2), 1, -own.expm1()) for is_y, own in zip(hot, surprises, strict=True)
        ]
        return Scores(-surprises, np.exp(-surprises), np.array(residuals))


def _logits(f: np.ndarray) -> np.ndarray:
    return f if len(f) > 1 else np.array([f[0].like(0), f[0]])


def _one_hot(label: Symbol, classes: int) -> np.ndarray:
    return np.array([abs(label - k).if_less(mpq(1, 2), 1, 0) for k in range(classes)])


def _surprise(logits: np.ndarray, hot: np.ndarray) -> Symbol:
    """ln(1 + Σ exp(margin)) over the other classes.

    It keeps its digits, and its gradient's, however small.
    """
    margins = (logits - hot @ logits) * (1 - hot)
    # Any shift gives the same value, and this one lets nothing overflow.
    shift = (
        functools.reduce(Symbol.maximum, margins).apply("stop_gradient").in_proofs(lambda: margins[0].like(0))
    )
    return shift + (np.exp(margins - shift) @ (1 - hot) + (-shift).expm1()).log1p()


class LogDensity(Likelihood):
    """−f, where f is the logarithm of a density at the sample. Its scores suit samples of that density."""

    def loss(self, f: np.ndarray, y: np.ndarray) -> Symbol:
        return -f[0]

    def scores(self, f: np.ndarray, y: np.ndarray) -> Scores:
        return Scores(f, np.ones_like(f), -np.ones_like(f))


class Divergence(Likelihood):
    """q ln(q/p) − q + p, whose integral is Kullback and Leibler's divergence. f is ln p, and y is ln q."""

    def loss(self, f: np.ndarray, y: np.ndarray) -> Symbol:
        excess, p, q = f[0] - y[0], f[0].exp(), y[0].exp()
        return excess.if_less(1, q * (excess.expm1() - excess), p - q * (1 + excess))

    def scores(self, f: np.ndarray, y: np.ndarray) -> Scores:
        return Scores(f, np.exp(f), -np.expm1(y - f))


LOSSES = {"squared": Squared(), "cross_entropy": CrossEntropy()}


def loss_named(name: str, keyword: str) -> str:
    """A key of `LOSSES`, from that name in any case and with any mark between its words."""
    return choice(re.sub("[- ]", "_", name.strip()) if isinstance(name, str) else name, keyword, LOSSES)
