"""A flow's velocity at one point."""

from __future__ import annotations

from typing import Any

import numpy as np
from gmpy2 import mpfr

from flowlab.arithmetic.checks import checked_digits, warn_if_rounded
from flowlab.arithmetic.multiprecision import MASTER_BITS, precision, to_digits
from flowlab.base.errors import InputError
from flowlab.flows.flow import Flow
from flowlab.geometry import atlas
from flowlab.ivp.calls import flow_problem
from flowlab.models.model import Model
from flowlab_charts import Chart


def velocity(
    model: Model, flow: str | Flow, point: Any, chart: str | Chart = "weights", digits: int | None = None
) -> np.ndarray:
    """The rate of change of the coordinates in `chart`."""
    given = flow_problem(model, flow, point, 1, chart, False, (), digits, None, None, False, None, None)
    problem, reduction = given.inner, given.reduction
    start, branch = problem.start, problem.chart
    if branch is None:
        raise InputError(f"chart is {chart!r}; expected a chart, or the name of one")
    if digits is not None:
        warn_if_rounded((*model._rounded_floats, *given.start._rounded_floats), checked_digits(digits))
    with precision(MASTER_BITS):
        field = problem.direct_system().bare_field(
            branch, atlas.convert(start._chart, branch, start._values())
        )

    def compute() -> np.ndarray:
        rates = field([mpfr(0), *atlas.convert(start._chart, branch, start._values())])
        return rates if reduction is None else reduction.embed(branch, rates)

    with np.errstate(all="ignore"):
        return to_digits(compute, digits)
