"""The functions of a point of a large perceptron, computed within the span where there is one."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowlab.arithmetic.eigenvalues import eigenvalues
from flowlab.arithmetic.multiprecision import precision, to_digits, to_float
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.models.points import Point
from flowlab.perceptron.direct import check_order
from flowlab.perceptron.model import Perceptron
from flowlab.perceptron.reduction import Reduction, places, reduce
from flowlab_charts import Chart, Overlap, Weights


def evaluate(model: Perceptron, name: str, point: Point, chart: Chart, digits: int | None, axes: int) -> Any:
    if axes == 2:
        check_order(len(point), digits, f"the {name}")
    is_exact = axes < 2 or digits is not None or len(point) <= MAX_EXACT_ORDER // 4
    reduction = _reduction(point, chart, axes // 2)
    if reduction is None or (axes == 2 and is_exact):
        compute = model._computing(name, point, chart, axes)
        if axes < 2 or len(point) <= MAX_EXACT_ORDER:
            return to_digits(compute, digits)
        # Too many entries to settle one by one.
        with precision(192):
            return to_float(compute())
    compute = reduction.model._computing(name, reduction.point, reduction.inside(chart), axes)
    if axes == 2:
        return reduction.embed_matrix(chart, to_digits(compute, None))
    return to_digits((lambda: reduction.embed(chart, compute())) if axes else compute, digits)


def spectrum(model: Perceptron, of: str, point: Point, chart: Chart, digits: int | None) -> np.ndarray:
    """Each dimension across the span has the same eigenvalues, one for each unit."""
    reduction = _reduction(point, chart, 1)
    small = point if reduction is None else reduction.point
    if len(small) > MAX_EXACT_ORDER:
        raise InputError(
            f"the {of} has order {len(small)} within the span of the weights; expected at most "
            f"{MAX_EXACT_ORDER} for a spectrum"
        )
    if reduction is None:
        matrix = model._computing(of, point, chart, 2)
        return to_digits(lambda: eigenvalues(matrix()), digits)
    matrix = reduction.model._computing(of, small, reduction.inside(chart), 2)
    across = places(reduction.model._shape, chart)[0][:, -1]
    within = np.delete(np.arange(len(small)), across)

    def both() -> np.ndarray:
        whole = matrix()
        return np.concatenate([eigenvalues(whole[np.ix_(block, block)]) for block in (across, within)])

    repeated, single = np.split(to_digits(both, digits), [len(across)])
    return np.sort(np.concatenate([np.repeat(repeated, model.inputs - reduction.span.dimension), single]))


def _reduction(point: Point, chart: Chart, spare: int) -> Reduction | None:
    return reduce(point, spare) if isinstance(chart, Weights | Overlap) else None
