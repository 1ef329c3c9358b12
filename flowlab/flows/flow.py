"""The flows that a user can name or define."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from flowlab.arithmetic.checks import choice, long_floats, not_negative
from flowlab.arithmetic.exact import rational
from flowlab.arithmetic.matrices import identity, solve
from flowlab.base.errors import InputError
from flowlab.codegen.user_functions import call_traced
from flowlab.geometry.objective import Local
from flowlab_charts import Chart


@dataclass(frozen=True, repr=False)
class Flow:
    """`defined_in` is the chart in which ∇, I, G and H are taken. Another chart gives another curve."""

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

    @property
    def _parameters(self) -> list[Any]:
        return [rational(getattr(self, option)) for option in self._options]

    @property
    def _rule(self) -> Any:
        """What the code of its field depends on. The options are only data."""
        return type(self)

    def __repr__(self) -> str:
        options = [f"{option}={getattr(self, option)}" for option in self._options if getattr(self, option)]
        options += [f"defined_in={self.defined_in!r}"] * (self.defined_in != "weights")
        return f"{type(self).__name__}({', '.join(options)})"


@dataclass(frozen=True, repr=False)
class Plain(Flow):
    """ξ̇ = −∇L."""

    name = "plain"

    @staticmethod
    def _velocity(local: Local) -> np.ndarray:
        return -local.gradient


@dataclass(frozen=True, repr=False)
class Natural(Flow):
    """ξ̇ = −(G + λI)⁻¹∇L, where λ is the `damping`."""

    damping: Any = 0
    name = "natural"
    _options = ("damping",)

    @staticmethod
    def _velocity(local: Local, damping: Any) -> np.ndarray:
        return -solve(local.fisher + identity(len(local.y)) * damping, local.gradient, pivot=False)


@dataclass(frozen=True, repr=False)
class Pinv(Flow):
    """ξ̇ = −G⁺∇L, without the eigenvalues that are at most `rcond` times the largest."""

    rcond: Any = 1e-9
    name = "pinv"
    _options = ("rcond",)


@dataclass(frozen=True, repr=False)
class AbsHessian(Flow):
    """ξ̇ = −(|H| + λI)⁺∇L, where |H| is the Hessian with the signs of its eigenvalues removed."""

    damping: Any = 0
    rcond: Any = 0
    name = "absh"
    _options = ("damping", "rcond")


@dataclass(frozen=True, repr=False)
class MetricFlow(Flow):
    """ξ̇ = −M⁻¹∇L, where M = metric(ξ) and ξ are the coordinates in `defined_in`.

    The function is written with operators and NumPy's functions, and may call a model's `fisher` or
    `hessian` on the weights. M is factored without pivoting, so its leading minors must not vanish.
    """

    metric: Callable[[np.ndarray], Any]
    name: str = "metric"
    _is_users = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.metric):
            raise InputError(f"metric is {self.metric!r}; expected a function that gives a matrix")

    @property
    def _rule(self) -> Any:
        return self

    def _velocity(self, local: Local) -> np.ndarray:
        n = len(local.y)
        matrix = call_traced(self.metric, "the flow's metric", (n, n), local.y) + 0 * local.y[0]
        return -solve(matrix, local.gradient, pivot=False)

    def __repr__(self) -> str:
        return f"MetricFlow({self.name!r})"


FLOWS: dict[str, Flow] = {flow.name: flow for flow in (Plain(), Natural(), Pinv(), AbsHessian())}


def as_flow(flow: str | Flow) -> Flow:
    return flow if isinstance(flow, Flow) else FLOWS[choice(flow, "flow", FLOWS)]
