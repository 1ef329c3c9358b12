"""The objective of a user's model, from the functions that it was given."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.codegen.user_functions import ANY_LENGTH, UserFunction
from flowlab.models.averages import DataAverage
from flowlab.models.data.samples import Choice, Data, as_data
from flowlab.models.likelihoods import LOSSES, LogDensity, loss_named
from flowlab.models.objective import FisherRows, Objective
from flowlab.models.sampled import DensityObjective, SampledObjective
from flowlab.models.support import WHOLE_LINE, OwnDensity, Support
from flowlab.numbers.formats import FLOAT64
from flowlab.tracing.reverse import gradients
from flowlab.tracing.rolling import Group, rolled
from flowlab.tracing.solves import Rows
from flowlab.tracing.sums import SumRange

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
    """What a user's model is made of.

    A `loss` or a `metric` takes the place of the one that would be derived.
    """

    loss: Callable[..., Any] | None = None
    metric: Callable[..., Any] | None = None
    residuals: Callable[..., Any] | None = None
    output: Callable[..., Any] | None = None
    log_density: Callable[..., Any] | None = None
    data: Data | None = None
    likelihood: str = "squared"
    support: Support = WHOLE_LINE

    @staticmethod
    def read(
        functions: dict[str, Any],
        data: Any,
        target: Choice,
        inputs: Choice,
        likelihood: str | None,
        support: Any,
    ) -> Formulas:
        """From the arguments of `Model`."""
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
            needs = " or ".join(f"{kind}=" for kind, own in _DERIVING.items() if name in own)
            raise InputError(f"{name} is given; expected it only with {needs}")
        if not allowed:
            return Formulas(**functions)
        if data is None:
            raise InputError(f"{kinds[0]} is a function of one sample; expected data= with it")
        if kinds == ["output"]:
            loss = loss_named("squared" if likelihood is None else likelihood, "likelihood")
            samples = as_data(data, target, inputs, "labels" if loss == "cross_entropy" else "numbers")
            return Formulas(**functions, data=samples, likelihood=loss)
        samples, interval = (
            as_data(data, None, inputs, "none"),
            WHOLE_LINE if support is None else Support.read(support),
        )
        if not (is_inside := interval.holds(x := samples.inputs[0].floats)).all():
            raise InputError(
                f"the data has the sample {x[~is_inside][0]:g}; expected all within the support {support!r}"
            )
        return Formulas(**functions, data=samples, support=interval)


def missing(x: Any) -> Any:
    raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _UserOutput:
    """function(weights, inputs). It has to give one of the `counts` of numbers."""

    function: Callable[..., Any]
    what: str
    inputs: int
    counts: tuple[int, ...]
    by_size: dict[int, UserFunction] = field(default_factory=dict)

    def functions(self, size: int) -> list[UserFunction]:
        if size not in self.by_size:
            # A single input is an array, or else a number.
            forms: list[Any] = [slice(size, None), *[size] * (self.inputs == 1)]
            candidates = [
                UserFunction(self.function, self.what, size + self.inputs, ANY_LENGTH, split=(size, form))
                for form in forms
            ]
            self.by_size[size] = next(
                (own for own in candidates if isinstance(own.trace, Traced)), candidates[0]
            )
        return [self.by_size[size]]

    def __call__(self, x: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        f = self.functions(len(x))[0].inline(np.concatenate([x, inputs]))
        if len(f) not in self.counts:
            raise InputError(
                f"{self.what} returned {len(f)} numbers; expected {' or '.join(map(str, self.counts))}"
            )
        return f


class _Residuals(Objective):
    """½|r|², with Gauss and Newton's metric."""

    def __init__(self, residuals: Callable[..., Any]) -> None:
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
        if not isinstance(trace := self._of_size(size).trace, Traced):
            return []
        recorded = trace.program.trace(FLOAT64.bits)[0]
        groups = rolled(recorded, trace.parameters) if len(recorded.nodes) > _MOST_UNROLLED else []
        return groups if len(groups) <= _SAVING * trace.outputs else []

    def _terms(self, group: Group, x: np.ndarray) -> tuple[SumRange, np.ndarray]:
        """The grid, and the residual at its point."""
        trace, tape = self._of_size(len(x)).trace, x[0].tape
        grid = SumRange.line(tape.symbol(group.length))
        entries = [grid.sample(tape.symbol(table)) for table in group.tables]
        return grid, group.recording.replay(tape, [x[0], *x], [*trace.parameters, *entries])  # type: ignore[union-attr]

    def loss(self, x: np.ndarray, p: np.ndarray) -> Any:
        if not (groups := self._groups(len(x))):
            r = self._of_size(len(x)).inline(x)
            return r @ r / 2
        terms = (self._terms(group, x) for group in groups)
        return sum(grid.total(grid.within(1) * (r @ r)) for grid, r in terms) / 2

    def fisher(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        if self._groups(len(x)):
            return super().fisher(x, p)
        J = gradients(self._of_size(len(x)).inline, x)
        return J.T @ J

    def fisher_rows(self, x: np.ndarray, p: np.ndarray) -> FisherRows | None:
        parts = [self._rows(group, x) for group in self._groups(len(x))]
        return FisherRows(parts, 0 * x) if parts else None

    def _rows(self, group: Group, x: np.ndarray) -> Rows:
        grid, r = self._terms(group, x)
        return Rows(
            grid, np.array([grid.within(1)]), gradients(lambda point: self._terms(group, point)[1], x), r
        )


def derived_objective(formulas: Formulas) -> Objective | None:
    """The one that follows from the residuals, the output or the log-density."""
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
    return DensityObjective(output, LogDensity(), average, OwnDensity(output, formulas.support))


class UserObjective(Objective):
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
        """By their names in `Formulas`."""
        names = [name for name in _DERIVING if getattr(self.formulas, name)]
        return self._given(size) | dict(
            zip(names, self.derived.functions(size) if self.derived else (), strict=True)
        )

    def functions(self, size: int) -> list[UserFunction]:
        return [*self.named_functions(size).values()]

    def loss(self, x: np.ndarray, p: np.ndarray) -> Any:
        given = self._given(len(x)).get("loss")
        return given.inline(x)[()] if given else self.derived.loss(x, p)  # type: ignore[union-attr]

    def fisher(self, x: np.ndarray, p: np.ndarray) -> np.ndarray:
        given = self._given(len(x)).get("metric")
        return given.inline(x) if given else self._with_metric().fisher(x, p)

    def fisher_rows(self, x: np.ndarray, p: np.ndarray) -> FisherRows | None:
        if "metric" in (given := self._given(len(x))) or not (found := self._with_metric().fisher_rows(x, p)):
            return None
        if "loss" not in given:
            return found
        return FisherRows([part._replace(right=0 * part.right) for part in found.parts], self.gradient(x, p))

    def _with_metric(self) -> Objective:
        data, derived = self.formulas.data, self.derived
        if self.formulas.log_density and data and len(data.inputs) > 1:
            raise InputError(
                f"the density is of {len(data.inputs)} variables, and G is derived only for one; expected "
                "metric="
            )
        assert derived is not None
        return derived
