"""The checks on a user's metric, chart and schedule, at and near the start of a flow."""

from __future__ import annotations

import numpy as np
from gmpy2 import mpfr

from flowlab.base.errors import InputError
from flowlab.codegen.functions import Traced
from flowlab.flows.problems.problem import FlowProblem
from flowlab.models import atlas
from flowlab.models.user_chart import UserChart
from flowlab.numbers.multiprecision import MASTER_BITS, precision, to_float, vector
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab_charts.chart import AtlasChart

# A constant in floats, such as np.pi, lets two formulas differ by less than this part.
_ROUNDED = 1e-12
# The maps are also compared this far from the start, at which wrong ones may agree by chance.
_NUDGE = 2.0**-10


def check_user_parts(problem: FlowProblem, defined_in: AtlasChart) -> None:
    """Refuse a user's function that differs from its trace, or a chart whose maps do not agree."""
    if not problem.user_functions:
        return
    with precision(MASTER_BITS):
        weights = problem.start.in_chart(None)
        problem.definition.verify(weights)
        for function in problem.rule.user_functions:
            is_schedule = not function.shape
            function.require_faithful(
                [problem.t_end / 2] if is_schedule else problem.start.in_chart(defined_in)
            )
        for chart in dict.fromkeys(atlas.user_charts(*problem.given_charts)):
            assert isinstance(chart, UserChart)
            _check_maps(chart, weights if chart.parent is None else problem.start.in_chart(chart.parent))


def _check_maps(chart: UserChart, x: ExactArray) -> None:
    """Refuse maps that are not inverse, or Jacobians that are not their derivatives, at or near x."""
    maps = {
        name: function.trace
        for name, function in chart.functions.items()
        if isinstance(function.trace, Traced)
    }
    if not {"to_weights", "from_weights"} <= maps.keys() or maps["to_weights"].outputs != len(x):
        return
    nudges = np.sin(np.arange(1, len(x) + 1) ** 2) * _NUDGE
    for point in (x, x * (1 + nudges) + abs(nudges) * (x == 0)):
        y = maps["from_weights"]([mpfr(0), *point])
        if not (np.isfinite(to_float(y)).all() and atlas.contains(chart, y)):
            continue
        for name, function in chart.functions.items():
            if name != "contains":
                function.require_faithful(point if name == "from_weights" else y)
        at = vector([mpfr(0), *y])
        _require_close(chart, "to_weights(from_weights(x))", "x", maps["to_weights"](at), point)
        if not maps.keys() & {"jacobian", "inverse_jacobian"}:
            continue
        J = maps["to_weights"].jacobian_by("state")(at)
        if "jacobian" in maps:
            _require_close(chart, "jacobian", "the derivative of to_weights", maps["jacobian"](at), J)
        if "inverse_jacobian" in maps:
            product = maps["inverse_jacobian"](at).reshape(len(y), -1) @ J.reshape(len(y), -1)
            _require_close(chart, "inverse_jacobian times the derivative", "I", product, np.eye(len(y)))


def _require_close(chart: UserChart, what: str, name: str, found: ExactArray, right: NumberArray) -> None:
    a, b = (np.ravel(x).astype(float) for x in (found, right))
    if abs(a - b).max() > _ROUNDED * max(abs(b).max(), 1e-3):
        raise InputError(
            f"for the chart {chart.name!r} near the start, {what} is {a.tolist()!r:.200}; "
            f"expected {name}, which is {b.tolist()!r:.200}"
        )
