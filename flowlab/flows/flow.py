"""The flows that a user can name or define."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.codegen.placeholders import name_of
from flowlab.codegen.user_functions import UserFunction, of_one_number
from flowlab.models.objective import Local
from flowlab.numbers.checks import choice, long_floats, not_negative
from flowlab.numbers.exact import Real, rational
from flowlab.numbers.types import NumberArray, SymbolArray
from flowlab.tracing.solves import Gram, solve_unpivoted
from flowlab.tracing.tape import Symbol
from flowlab_charts.chart import Chart

# With so few weights and a damping, forming G is 2 to 10 times as quick as a QR factor.
_MOST_NORMAL_EQUATIONS = 8


@dataclass(frozen=True)
class Memory:
    """Further variables of a flow, in `vectors` with one entry for each coordinate."""

    vectors: int
    # Their values at the start of a run.
    start: Callable[[Local], SymbolArray]
    # From the flow's options to each vector's floor, below which its error counts as absolute.
    floors: Callable[..., list[float]]


@dataclass(frozen=True)
class Rule:
    """What the code of a flow's field depends on. The flow's options are only its parameters."""

    # A smooth flow has the velocity as a function of a `Local` and the options.
    velocity: Callable[..., SymbolArray] | None = None
    _: KW_ONLY
    # Any other acts on the eigenvalues of this matrix, and has a damping and an rcond, or just an rcond.
    spectrum_of: Literal["fisher", "hessian"] | None = None
    # Whether it solves no linear system, so that it magnifies no rounding errors.
    is_well_conditioned: bool = False
    # Whether a weight may vanish at a singularity, and so needs its digits however small it gets.
    follows_small_weights: bool = False
    user_functions: tuple[UserFunction, ...] = ()
    # The values of those functions, which the solver searches for narrow features.
    ingredients: Callable[[Local], SymbolArray] | None = None
    # With this, `velocity` also takes each of its vectors, and goes on to give their rates of change.
    memory: Memory | None = None
    uses_fisher: bool = False
    # Whether it is `undamped_natural`, and the rank of G if that is singular.
    is_undamped: bool = False
    rank: int | None = None

    @property
    def is_user(self) -> bool:
        """Whether the field calls a user's function."""
        return bool(self.user_functions)


def _plain(local: Local) -> SymbolArray:
    return -local.gradient


def _in_metric(metric: Callable[[Local], SymbolArray], local: Local) -> SymbolArray:
    return -solve_unpivoted(metric(local), local.gradient)


def _natural(local: Local, damping: Symbol) -> SymbolArray:
    if len(local.y) <= _MOST_NORMAL_EQUATIONS:
        return -Gram(local.y[0].tape, local.fisher, damping).solve(local.gradient)
    gram, extra = local.least_squares(damping)
    return -gram.solve(extra)


def _least_norm(rank: int | None, local: Local, _: Symbol) -> SymbolArray:
    gram, extra = local.least_squares(0)
    return -gram.solve(extra, rank)


def _scheduled(damping: Callable[[Local], SymbolArray], local: Local) -> SymbolArray:
    return _natural(local, damping(local).item())


def _momentum(local: Local, friction: Symbol, velocity: SymbolArray) -> SymbolArray:
    return np.concatenate([velocity, -local.gradient - velocity * friction])


def _adam(
    local: Local, tau1: Symbol, tau2: Symbol, epsilon: Symbol, mean: SymbolArray, square: SymbolArray
) -> SymbolArray:
    # Only an error can make the square negative.
    gradient, size = local.gradient, np.sqrt([x.apply("abs") for x in square])
    return np.concatenate([-mean / (size + epsilon), (gradient - mean) / tau1, (gradient**2 - square) / tau2])


_MOMENTUM = Rule(
    _momentum, is_well_conditioned=True, memory=Memory(1, lambda local: 0 * local.y, lambda _: [1])
)
_ADAM = Rule(
    _adam,
    memory=Memory(
        2, lambda local: np.concatenate([local.gradient, local.gradient**2]), lambda _, __, eps: [eps, eps**2]
    ),
)
PLAIN = Rule(_plain, is_well_conditioned=True)
NATURAL = Rule(_natural, follows_small_weights=True, uses_fisher=True)


@functools.cache
def undamped_natural(rank: int | None) -> Rule:
    """The limit of the natural flow as its damping vanishes.

    `rank` is that of G, or None if that is regular.
    """
    velocity = functools.partial(_least_norm, rank)
    return Rule(velocity, follows_small_weights=rank is None, uses_fisher=True, is_undamped=True, rank=rank)


@dataclass(frozen=True, repr=False)
class Flow:
    """The base class of flows.

    `defined_in` is the chart in which ∇, I, G and H are taken. Another chart gives another curve. A subclass
    lists its numeric fields in `_options`, and implements `_rule`.
    """

    _: KW_ONLY
    defined_in: str | Chart = "weights"

    name = "flow"
    _options: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        vars(self)["_rounded_floats"] = long_floats([getattr(self, option) for option in self._options])
        for option in self._options:
            vars(self)[option] = not_negative(getattr(self, option), option)
        if getattr(self, "rcond", 0) >= 1:
            raise InputError(f"rcond is {vars(self)['rcond']}; expected less than 1")
        if isinstance(self.defined_in, str):
            vars(self)["defined_in"] = self.defined_in.strip().lower()

    def _rule(self, size: int) -> Rule:
        raise NotImplementedError

    def __repr__(self) -> str:
        options = [f"{option}={getattr(self, option)}" for option in self._options if getattr(self, option)]
        if self.defined_in != "weights":
            options.append(f"defined_in={self.defined_in!r}")
        return f"{type(self).__name__}({', '.join(options)})"


@dataclass(frozen=True, repr=False)
class Plain(Flow):
    """The gradient flow ξ̇ = −∇L. Its name is "plain".

    Parameters
    ----------
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. Another chart gives another curve.

    Examples
    --------
    >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 / 2)
    >>> round(float(fl.integrate(bowl, fl.Plain(), [1], t_end=1).y[-1, 0]), 8)  # exp(−1)
    0.36787944
    """

    name = "plain"

    def _rule(self, size: int) -> Rule:
        return PLAIN


@dataclass(frozen=True, repr=False)
class Natural(Flow):
    """The natural gradient flow ξ̇ = −(G + λI)⁻¹∇L, where G is the Fisher matrix. Its name is "natural".

    If G is singular by symmetry and λ is 0, the velocity is the one of least norm in the chart `defined_in`.

    Parameters
    ----------
    damping : real number or callable, default 0
        λ: a number that is not negative, or a function of the time.
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. It changes the curve only with a damping or a singular G.

    Examples
    --------
    Here G = diag(1, 4) and ∇L = (−1, 4):

    >>> model = fl.Model(residuals=lambda w: [w[0] - 1, 2 * w[1]])
    >>> fl.velocity(model, fl.Natural(damping=1), [0, 1]).tolist()
    [0.5, -0.8]
    """

    damping: Real | Callable[..., object] = 0
    name = "natural"
    _options = ("damping",)

    def __post_init__(self) -> None:
        if callable(self.damping):
            vars(self)["_options"] = ()
        super().__post_init__()

    def _rule(self, size: int) -> Rule:
        if not callable(self.damping):
            return NATURAL
        damping = of_one_number(self.damping, "the damping")

        def value(local: Local) -> SymbolArray:
            return damping.inline(np.array([local.t]))

        velocity = functools.partial(_scheduled, value)
        return Rule(velocity, user_functions=(damping,), ingredients=value, uses_fisher=True)

    def __repr__(self) -> str:
        return f"Natural(damping={name_of(self.damping)})" if callable(self.damping) else super().__repr__()


@dataclass(frozen=True, repr=False)
class Momentum(Flow):
    """The heavy ball ξ̈ + `friction` · ξ̇ = −∇L, from rest. Its name is "momentum".

    Parameters
    ----------
    friction : real number, default 1
        It may be zero, but not negative.
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. Another chart gives another curve.

    Examples
    --------
    >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 / 2)
    >>> round(float(fl.integrate(bowl, fl.Momentum(friction=0), [1], t_end=1).y[-1, 0]), 8)  # cos 1
    0.54030231
    """

    friction: Real = 1
    name = "momentum"
    _options = ("friction",)

    def _rule(self, size: int) -> Rule:
        return _MOMENTUM

    def __repr__(self) -> str:
        return super().__repr__() if self.friction else "Momentum(friction=0)"


@dataclass(frozen=True, repr=False)
class Adam(Flow):
    """Adam in continuous time, ξ̇ = −m/(√s + ε). Its name is "adam".

    m and s are moving averages of ∇L and of its square. They start at the first gradient and its square.

    Parameters
    ----------
    tau1, tau2 : real number, default 0.01 and 1
        The positive time constants of m and s. Adam's rate η and its β give τ = η/(1 − β).
    epsilon : real number, default 1e-8
        ε, which is positive.
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. Another chart gives another curve.

    Examples
    --------
    On a constant slope the speed is 1, however steep that is:

    >>> slope = fl.Model(loss=lambda w: 5 * w[0])
    >>> round(float(fl.integrate(slope, fl.Adam(), [3], t_end=1).y[-1, 0]), 6)
    2.0
    """

    tau1: Real = 0.01
    tau2: Real = 1
    epsilon: Real = 1e-8
    name = "adam"
    _options = ("tau1", "tau2", "epsilon")

    def __post_init__(self) -> None:
        super().__post_init__()
        for option in self._options:
            if not getattr(self, option):
                raise InputError(f"{option} is 0; expected a positive number")

    def _rule(self, size: int) -> Rule:
        return _ADAM


@dataclass(frozen=True, repr=False)
class Pinv(Flow):
    """The flow ξ̇ = −G⁺∇L, with a truncated pseudoinverse of the Fisher matrix. Its name is "pinv".

    Parameters
    ----------
    rcond : real number, default 1e-9
        Eigenvalues of at most `rcond` times the largest are dropped. It is at least 0, and less than 1.
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. Another chart gives another curve.

    Examples
    --------
    Here G = diag(1, 4) and ∇L = (−1, 4), and the first eigenvalue is dropped:

    >>> model = fl.Model(residuals=lambda w: [w[0] - 1, 2 * w[1]])
    >>> fl.velocity(model, fl.Pinv(rcond=0.5), [0, 1]).tolist()
    [0.0, -1.0]
    """

    rcond: Real = 1e-9
    name = "pinv"
    _options = ("rcond",)

    def _rule(self, size: int) -> Rule:
        return Rule(spectrum_of="fisher", uses_fisher=True)


@dataclass(frozen=True, repr=False)
class AbsHessian(Flow):
    """The saddle-free Newton flow ξ̇ = −(|H| + λI)⁺∇L. Its name is "absh".

    |H| is the Hessian with the signs of its eigenvalues removed.

    Parameters
    ----------
    damping : real number, default 0
        λ, which may not be negative.
    rcond : real number, default 0
        Eigenvalues of |H| + λI of at most `rcond` times the largest are dropped. It is less than 1.
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. Another chart gives another curve.

    Examples
    --------
    It leaves a saddle, which would attract Newton's method:

    >>> saddle = fl.Model(loss=lambda w: w[0] ** 2 - 3 * w[1] ** 2)
    >>> fl.velocity(saddle, fl.AbsHessian(), [1, 1]).tolist()
    [-1.0, 1.0]
    """

    damping: Real = 0
    rcond: Real = 0
    name = "absh"
    _options = ("damping", "rcond")

    def _rule(self, size: int) -> Rule:
        return Rule(spectrum_of="hessian")


@dataclass(frozen=True, repr=False)
class MetricFlow(Flow):
    """The flow ξ̇ = −M⁻¹∇L in a metric M of your own.

    Parameters
    ----------
    metric : callable
        metric(ξ) gives M, of shape (n, n). It is written with operators and NumPy's functions, and may call a
        model's `fisher` or `hessian` on the weights. M is factored without pivoting, so its leading minors
        must not vanish.
    name : str, default "metric"
        What files and messages call the flow.
    defined_in : str or Chart, default "weights"
        The chart whose coordinates are ξ. Another chart gives another curve.

    Examples
    --------
    >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 / 2)
    >>> fl.velocity(bowl, fl.MetricFlow(lambda w: [[w[0] ** 2]]), [4]).tolist()
    [-0.25]
    """

    metric: Callable[[NumberArray], object]
    name: str = "metric"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.metric):
            raise InputError(f"metric is {self.metric!r}; expected a function that gives a matrix")

    def _rule(self, size: int) -> Rule:
        metric = UserFunction(self.metric, "the flow's metric", size, (size, size))

        def value(local: Local) -> SymbolArray:
            return metric.inline(local.y)

        return Rule(functools.partial(_in_metric, value), user_functions=(metric,), ingredients=value)

    def __repr__(self) -> str:
        return f"MetricFlow({self.name!r})"


# The flows that have names, with their default options.
FLOWS: dict[str, Flow] = {
    flow.name: flow for flow in (Plain(), Natural(), Pinv(), AbsHessian(), Momentum(), Adam())
}


def as_flow(flow: str | Flow) -> Flow:
    """The flow itself, or the one of that name."""
    return flow if isinstance(flow, Flow) else FLOWS[choice(flow, "flow", FLOWS)]


def rule_of(flow: Flow, size: int) -> Rule:
    """The flow's rule for a model with `size` weights."""
    return flow._rule(size)


def options_of(flow: Flow) -> dict[str, mpq]:
    """The flow's numeric options, by name and exactly."""
    return {option: rational(getattr(flow, option)) for option in flow._options}


def rounded_floats_of(flow: Flow) -> tuple[float, ...]:
    """The floats among the flow's options that were probably rounded before it got them."""
    return vars(flow)["_rounded_floats"]


def is_built_in(flow: Flow) -> bool:
    """Whether the flow is one of `FLOWS` with numbers for its options, and so holds no code of a user's."""
    return type(flow) is type(FLOWS.get(flow.name)) and not callable(getattr(flow, "damping", None))
