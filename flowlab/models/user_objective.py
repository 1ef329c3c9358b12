"""The objective of a user's model, from the functions that it was given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import ANY_LENGTH, UserFunction
from flowlab.models.averages import DataAverage
from flowlab.models.data.samples import Choice, Data, as_data
from flowlab.models.likelihoods import LOSSES, LogDensity, loss_named
from flowlab.models.objective import FisherRows, Objective
from flowlab.models.sampled import DensityObjective, SampledObjective
from flowlab.models.support import WHOLE_LINE, DensityAverage, Support
from flowlab.numbers.exact import Reals
from flowlab.numbers.formats import FLOAT64
from flowlab.numbers.types import SymbolArray
from flowlab.tracing.reverse import gradients
from flowlab.tracing.rolling import Group, rolled
from flowlab.tracing.solves import Rows
from flowlab.tracing.sums import SumRange
from flowlab.tracing.tape import Symbol

# The functions from which a loss and a metric follow, with the options that each takes.
_DERIVING = {
    "residuals": (),
    "output": ("data", "target", "inputs", "likelihood"),
    "log_density": ("data", "inputs", "support"),
}
# Residuals with a longer trace than this become loops, if that leaves at most this part of the outputs.
_MOST_UNROLLED, _SAVING = 2000, 1 / 4


@dataclass(frozen=True)
class Formulas:
    """The functions and the data that a user's model is made of.

    A `loss` or a `metric` takes the place of the one that would be derived.
    """

    loss: Callable[..., object] | None = None
    metric: Callable[..., object] | None = None
    residuals: Callable[..., ArrayLike] | None = None
    output: Callable[..., object] | None = None
    log_density: Callable[..., object] | None = None
    data: Data | None = None
    likelihood: str = "squared"
    support: Support = WHOLE_LINE

    @staticmethod
    def read(
        functions: dict[str, Any],
        data: object,
        target: Choice,
        inputs: Choice,
        likelihood: str | None,
        support: Reals | None,
    ) -> Formulas:
        """The checked formulas from the arguments of `Model`."""
        for name, function in functions.items():
            if not (function is None or callable(function)):
                raise InputError(f"{name} is {function!r}; expected a function of the weights")
        kinds = [name for name in _DERIVING if functions[name] is not None]
        if len(kinds) > 1:
            raise InputError(f"both {kinds[0]} and {kinds[1]} are given; expected one of them")
        allowed = _DERIVING[kinds[0]] if kinds else ()
        options = {
            "data": data,
            "target": target,
            "inputs": inputs,
            "likelihood": likelihood,
            "support": support,
        }
        for name in [name for name, value in options.items() if value is not None and name not in allowed]:
            needs = " or ".join(f"{kind}=" for kind, keywords in _DERIVING.items() if name in keywords)
            raise InputError(f"{name} is given; expected it only with {needs}")
        if not allowed:
            return Formulas(**functions)
        if data is None:
            raise InputError(f"{kinds[0]} is a function of one sample; expected data= with it")
        if kinds == ["output"]:
            loss = loss_named("squared" if likelihood is None else likelihood, "likelihood")
            samples = as_data(data, target, inputs, "labels" if loss == "cross_entropy" else "numbers")
            return Formulas(**functions, data=samples, likelihood=loss)
        samples = as_data(data, None, inputs, "none")
        interval = WHOLE_LINE if support is None else Support.read(support)
        x = samples.inputs[0].floats
        if not (is_inside := interval.holds(x)).all():
            raise InputError(
                f"the data has the sample {x[~is_inside][0]:g}; expected all within the support {support!r}"
            )
        return Formulas(**functions, data=samples, support=interval)


def missing(x: object) -> NoReturn:
    """The stand-in for a loss or a metric that was not given. `UserFunction` reports it if it is needed."""
    raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _UserOutput:
    """The `Output` of a user's function(weights, inputs). `counts` are the allowed numbers of outputs."""

    function: Callable[..., object]
    what: str
    inputs: int
    counts: tuple[int, ...]
    by_size: dict[int, UserFunction] = field(default_factory=dict)

    def functions(self, size: int) -> list[UserFunction]:
        if size not in self.by_size:
            # A single input is passed as an array, or as a number if that does not trace.
            forms: list[slice | int] = [slice(size, None)]
            if self.inputs == 1:
                forms.append(size)
            candidates = [
                UserFunction(self.function, self.what, size + self.inputs, ANY_LENGTH, split=(size, form))
                for form in forms
            ]
            self.by_size[size] = next(
                (candidate for candidate in candidates if isinstance(candidate.trace, Traced)), candidates[0]
            )
        return [self.by_size[size]]

    def __call__(self, x: SymbolArray, inputs: SymbolArray) -> SymbolArray:
        f = self.functions(len(x))[0].inline(np.concatenate([x, inputs]))
        if len(f) not in self.counts:
            raise InputError(
                f"{self.what} returned {len(f)} numbers; expected {' or '.join(map(str, self.counts))}"
            )
        return f


class _Residuals(Objective):
    """The loss ½|r|², with the Gauss-Newton metric JᵀJ."""

    def __init__(self, residuals: Callable[..., object]) -> None:
        self.residuals = residuals
        self._functions: dict[int, UserFunction] = {}
        self._found: dict[int, list[Group]] = {}

    def _of_size(self, size: int) -> UserFunction:
        return self._functions.setdefault(
            size, UserFunction(self.residuals, "the model's residuals", size, ANY_LENGTH)
        )

    def _groups(self, size: int) -> list[Group]:
        if size not in self._found:
            self._found[size] = self._find_groups(size)
        return self._found[size]

    def functions(self, size: int) -> list[UserFunction]:
        return [self._of_size(size)]

    def _find_groups(self, size: int) -> list[Group]:
        """The groups of residuals that share a formula and so become loops, if that saves enough code."""
        if not isinstance(trace := self._of_size(size).trace, Traced):
            return []
        recorded = trace.program.trace(FLOAT64.bits)[0]
        groups = rolled(recorded, trace.parameters) if len(recorded.nodes) > _MOST_UNROLLED else []
        return groups if len(groups) <= _SAVING * trace.outputs else []

    def _terms(self, group: Group, x: SymbolArray) -> tuple[SumRange, SymbolArray]:
        """The range of a group's sum, and the residual that is summed over it."""
        trace, tape = self._of_size(len(x)).trace, x[0].tape
        assert isinstance(trace, Traced)
        sum_range = SumRange.line(tape.symbol(group.length))
        entries = [sum_range.sample(tape.symbol(table)) for table in group.tables]
        return sum_range, group.recording.replay(tape, [x[0], *x], [*trace.parameters, *entries])

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        if not (groups := self._groups(len(x))):
            r = self._of_size(len(x)).inline(x)
            return r @ r / 2
        terms = (self._terms(group, x) for group in groups)
        totals = (sum_range.total(sum_range.within(1) * (r @ r)) for sum_range, r in terms)
        return sum(totals, x[0].like(0)) / 2

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        if self._groups(len(x)):
            return super().fisher(x, p)
        J = gradients(self._of_size(len(x)).inline, x)
        return J.T @ J

    def fisher_rows(self, x: SymbolArray, p: SymbolArray) -> FisherRows | None:
        parts = [self._rows(group, x) for group in self._groups(len(x))]
        return FisherRows(parts, 0 * x) if parts else None

    def _rows(self, group: Group, x: SymbolArray) -> Rows:
        sum_range, r = self._terms(group, x)
        return Rows(
            sum_range,
            np.array([sum_range.within(1)]),
            gradients(lambda point: self._terms(group, point)[1], x),
            r,
        )


def derived_objective(formulas: Formulas) -> Objective | None:
    """The objective that follows from the residuals, the output or the log-density, if one is given."""
    if formulas.residuals is not None:
        return _Residuals(formulas.residuals)
    if (data := formulas.data) is None:
        return None
    average = DataAverage(len(data.inputs), len(data.targets))
    if formulas.output is not None:
        output = _UserOutput(formulas.output, "the model's output", average.inputs, data.output_counts)
        return SampledObjective(output, LOSSES[formulas.likelihood], average)
    assert formulas.log_density is not None
    output = _UserOutput(formulas.log_density, "the model's log_density", average.inputs, (1,))
    return DensityObjective(output, LogDensity(), average, DensityAverage(output, formulas.support))


class UserObjective(Objective):
    """A user's objective: the given loss and metric, and the `derived` one for whichever is not given."""

    is_user = True

    def __init__(self, formulas: Formulas) -> None:
        self.formulas, self.derived = formulas, derived_objective(formulas)
        self.has_given_metric = formulas.metric is not None
        self.parameters = self.derived.parameters if self.derived else 0
        self._by_size: dict[int, dict[str, UserFunction]] = {}

    def _given(self, size: int) -> dict[str, UserFunction]:
        """The loss and the metric, unless they are derived."""
        listed = ("loss", self.formulas.loss, ()), ("metric", self.formulas.metric, (size, size))
        functions = {
            name: UserFunction(function or missing, f"the model's {name}", size, shape)
            for name, function, shape in listed
            if function or not self.derived
        }
        return self._by_size.setdefault(size, functions)

    def named_functions(self, size: int) -> dict[str, UserFunction]:
        """The user's functions, by their names in `Formulas`."""
        names = [name for name in _DERIVING if getattr(self.formulas, name)]
        deriving = self.derived.functions(size) if self.derived else []
        return self._given(size) | dict(zip(names, deriving, strict=True))

    def functions(self, size: int) -> list[UserFunction]:
        return [*self.named_functions(size).values()]

    def loss(self, x: SymbolArray, p: SymbolArray) -> Symbol:
        if given := self._given(len(x)).get("loss"):
            return given.inline(x).item()
        assert self.derived is not None
        return self.derived.loss(x, p)

    def fisher(self, x: SymbolArray, p: SymbolArray) -> SymbolArray:
        given = self._given(len(x)).get("metric")
        return given.inline(x) if given else self._with_metric().fisher(x, p)

    def fisher_rows(self, x: SymbolArray, p: SymbolArray) -> FisherRows | None:
        if "metric" in (given := self._given(len(x))) or not (found := self._with_metric().fisher_rows(x, p)):
            return None
        if "loss" not in given:
            return found
        return FisherRows([part._replace(right=0 * part.right) for part in found.parts], self.gradient(x, p))

    def _with_metric(self) -> Objective:
        """The derived objective, after a check that its metric can be computed."""
        data, derived = self.formulas.data, self.derived
        if self.formulas.log_density and data and len(data.inputs) > 1:
            raise InputError(
                f"the density is of {len(data.inputs)} variables, and G is derived only for one; expected "
                "metric="
            )
        assert derived is not None
        return derived
