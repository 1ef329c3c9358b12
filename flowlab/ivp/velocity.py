"""A flow's velocity at one point."""

from __future__ import annotations

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.flows.flow import Flow
from flowlab.flows.problems.accuracy import Accuracy
from flowlab.flows.problems.formulation import formulate_flow
from flowlab.ivp.calls import flow_problem
from flowlab.models.model import Model, definition_of
from flowlab.models.points import PointLike
from flowlab.numbers.checks import checked_digits, warn_if_rounded
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_digits
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab_charts.chart import Chart


def velocity(
    model: Model,
    flow: str | Flow,
    point: PointLike,
    chart: str | Chart = "weights",
    digits: int | None = None,
) -> NumberArray:
    """A flow's velocity at one point.

    Parameters
    ----------
    model : Model
        The model, such as `fl.Perceptron("pos")`.
    flow : str or Flow
        A flow without memory, or its name.
    point : Point or array_like, shape (n,)
        A point, or its weights.
    chart : str or Chart, default "weights"
        The chart whose coordinates change at this rate. It does not change the flow.
    digits : int, optional
        Give mpmath numbers with so many correct digits, from 3 to 100. By default the result is float64.

    Returns
    -------
    ndarray, shape (n,)
        The rate of change of each coordinate.

    Examples
    --------
    >>> bowl = fl.Model(loss=lambda w: w[0] ** 2 + 3 * w[1] ** 2)
    >>> fl.velocity(bowl, "plain", [1, 2]).tolist()
    [-2.0, -12.0]
    """
    location = definition_of(model).locate(point)
    problem = flow_problem(flow, location, 1, Accuracy.read(len(location), digits=digits), chart=chart)
    if problem.rule.memory:
        raise InputError(
            f"flow is {problem.flow}, whose velocity depends on its past; expected one without memory"
        )
    formulation = formulate_flow(location.definition, problem)
    formulation.check()
    inner = formulation.integrated
    if (branch := inner.problem.chart) is None:
        raise InputError(f"chart is {chart!r}; expected a chart, or the name of one")
    if digits is not None:
        warn_if_rounded(
            (*location.definition.rounded_floats, *location.rounded_floats), checked_digits(digits)
        )
    with precision(MASTER_BITS):
        field = inner.system(inner.direct_system_class()).bare_field(branch, inner.start.in_chart(branch))

    def compute() -> ExactArray:
        return formulation.embed(branch, field([mpfr(0), *inner.start.in_chart(branch)]))

    with np.errstate(all="ignore"):
        return to_digits(compute, digits, min(location.most_bits, field.most_bits))
