"""The flows that a user can name or define."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from gmpy2 import mpq

from flowlab.arithmetic.checks import choice, long_floats, not_negative
from flowlab.arithmetic.exact import Real, rational
from flowlab.arithmetic.matrices import identity, solve
from flowlab.base.errors import InputError
from flowlab.codegen.user_functions import UserFunction
from flowlab.geometry.objective import Local
from flowlab_charts.chart import Chart


@dataclass(frozen=True)
class Rule:
    """What the code of a flow's field depends on. The flow's options are only its parameters."""

    # A smooth flow has the velocity as a function of a `Local` and the options.
    velocity: Callable[..., np.ndarray] | None = None
    _: KW_ONLY
    # Any other acts on the eigenvalues of this matrix, and has a damping and an rcond, or just an rcond.
    spectrum_of: Literal["fisher", "hessian"] | None = None
    # Whether it solves no linear system, so that it magnifies no rounding errors.
    is_well_conditioned: bool = False
    # Whether a weight may vanish at a singularity, and so needs its digits however small it gets.
    follows_small_weights: bool = False
    user_functions: tuple[UserFunction, ...] = ()

    @property
    def is_user(self) -> bool:
        return bool(self.user_functions)


def _plain(local: Local) -> np.ndarray:
    return -local.gradient


def _in_metric(metric: UserFunction, local: Local) -> np.ndarray:
    return -solve(metric.inline(local.y), local.gradient, pivot=False)


def _natural(local: Local, damping: Any) -> np.ndarray:
    return -solve(local.fisher + identity(len(local.y)) * damping, local.gradient, pivot=False)


PLAIN = Rule(_plain, is_well_conditioned=True)
NATURAL = Rule(_natural, follows_small_weights=True)


@dataclass(frozen=True, repr=False)
class Flow:
    """`defined_in` is the chart in which ∇, I, G and H are taken. Another chart gives another curve.

    A subclass lists its numeric fields in `_options`, and implements `_rule`.
    """

    _: KW_ONLY
    defined_in: str | Chart = "weights"

    name = "flow"
    _options: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        vars(self)["_rounded_floats"] = long_floats([getattr(self, option) for option in self._options])
        vars(self).update({option: not_negative(getattr(self, option), option) for option in self._options})
        if getattr(self, "rcond", 0) >= 1:
            raise InputError(f"rcond is {vars(self)['rcond']}; expected less than 1")
        if isinstance(self.defined_in, str):
            vars(self)["defined_in"] = self.defined_in.strip().lower()

    def _rule(self, size: int) -> Rule:
        raise NotImplementedError

    def __repr__(self) -> str:
        options = [f"{option}={getattr(self, option)}" for option in self._options if getattr(self, option)]
        options += [f"defined_in={self.defined_in!r}"] * (self.defined_in != "weights")
        return f"{type(self).__name__}({', '.join(options)})"


@dataclass(frozen=True, repr=False)
class Plain(Flow):
    """ξ̇ = −∇L."""

    name = "plain"

    def _rule(self, size: int) -> Rule:
        return PLAIN


@dataclass(frozen=True, repr=False)
class Natural(Flow):
    """ξ̇ = −(G + λI)⁻¹∇L, where λ is the `damping`."""

    damping: Real = 0
    name = "natural"
    _options = ("damping",)

    def _rule(self, size: int) -> Rule:
        return NATURAL


@dataclass(frozen=True, repr=False)
class Pinv(Flow):
    """ξ̇ = −G⁺∇L, without the eigenvalues that are at most `rcond` times the largest."""

    rcond: Real = 1e-9
    name = "pinv"
    _options = ("rcond",)

    def _rule(self, size: int) -> Rule:
        return Rule(spectrum_of="fisher")


@dataclass(frozen=True, repr=False)
class AbsHessian(Flow):
    """ξ̇ = −(|H| + λI)⁺∇L, where |H| is the Hessian with the signs of its eigenvalues removed."""

    damping: Real = 0
    rcond: Real = 0
    name = "absh"
    _options = ("damping", "rcond")

    def _rule(self, size: int) -> Rule:
        return Rule(spectrum_of="hessian")


@dataclass(frozen=True, repr=False)
class MetricFlow(Flow):
    """ξ̇ = −M⁻¹∇L, where M = metric(ξ) and ξ are the coordinates in `defined_in`.

    The function is written with operators and NumPy's functions, and may call a model's `fisher` or
    `hessian` on the weights. M is factored without pivoting, so its leading minors must not vanish.
    """

    metric: Callable[[np.ndarray], Any]
    name: str = "metric"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.metric):
            raise InputError(f"metric is {self.metric!r}; expected a function that gives a matrix")

    def _rule(self, size: int) -> Rule:
        metric = UserFunction(self.metric, "the flow's metric", size, (size, size))
        return Rule(functools.partial(_in_metric, metric), user_functions=(metric,))

    def __repr__(self) -> str:
        return f"MetricFlow({self.name!r})"


FLOWS: dict[str, Flow] = {flow.name: flow for flow in (Plain(), Natural(), Pinv(), AbsHessian())}


def as_flow(flow: str | Flow) -> Flow:
    return flow if isinstance(flow, Flow) else FLOWS[choice(flow, "flow", FLOWS)]


def rule_of(flow: Flow, size: int) -> Rule:
    return flow._rule(size)


def options_of(flow: Flow) -> dict[str, mpq]:
    return {option: rational(getattr(flow, option)) for option in flow._options}


def rounded_floats_of(flow: Flow) -> tuple[float, ...]:
    return vars(flow)["_rounded_floats"]


def is_built_in(flow: Flow) -> bool:
    return type(flow) is type(FLOWS.get(flow.name))
