"""The functions of a point of a large perceptron, computed within the span where there is one."""

from __future__ import annotations

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_EXACT_ORDER
from flowlab.models.points import Location
from flowlab.networks.perceptron.direct import check_order
from flowlab.networks.perceptron.reduction import Reduction, places, reduce
from flowlab.numbers.eigenvalues import eigenvalues
from flowlab.numbers.multiprecision import precision, to_digits, to_float
from flowlab.numbers.types import ExactArray, NumberArray
from flowlab_charts.chart import AtlasChart


def evaluate(name: str, point: Location, chart: AtlasChart, digits: int | None, axes: int) -> NumberArray:
    """The quantity of this name at a point. `axes` is 0 for the loss, 1 for a vector and 2 for a matrix."""
    if axes == 2:
        check_order(len(point), digits, f"the {name}")
    is_exact = axes < 2 or digits is not None or len(point) <= MAX_EXACT_ORDER // 4
    reduction = _reduction(point, chart, axes // 2)
    if reduction is None or (axes == 2 and is_exact):
        compute = point.definition.quantity_at(name, point, chart, axes)
        if axes < 2 or len(point) <= MAX_EXACT_ORDER:
            return to_digits(compute, digits)
        # Too many entries to settle one by one.
        with precision(192):
            return to_float(compute())
    compute = reduction.small.quantity_at(name, reduction.location, reduction.inside(chart), axes)
    if axes == 2:
        return reduction.embed_matrix(chart, to_digits(compute, None))
    return to_digits((lambda: reduction.embed(chart, compute())) if axes else compute, digits)


def spectrum(of: str, point: Location, chart: AtlasChart, digits: int | None) -> NumberArray:
    """The eigenvalues of G or H, ascending.

    Each dimension across the span has the same eigenvalues, one for each unit, so one is computed.
    """
    reduction = _reduction(point, chart, 1)
    small = point if reduction is None else reduction.location
    if len(small) > MAX_EXACT_ORDER:
        raise InputError(
            f"the {of} has order {len(small)} within the span of the weights; expected at most "
            f"{MAX_EXACT_ORDER} for a spectrum"
        )
    if reduction is None:
        matrix = point.definition.quantity_at(of, point, chart, 2)
        return to_digits(lambda: eigenvalues(matrix()), digits)
    matrix = reduction.small.quantity_at(of, small, reduction.inside(chart), 2)
    across = places(reduction.small.shape, chart)[0][:, -1]
    within = np.delete(np.arange(len(small)), across)

    def both() -> ExactArray:
        whole = matrix()
        return np.concatenate([eigenvalues(whole[np.ix_(block, block)]) for block in (across, within)])

    repeated, single = np.split(to_digits(both, digits), [len(across)])
    return np.sort(
        np.concatenate([np.repeat(repeated, reduction.large.shape.inputs - reduction.span.dimension), single])
    )


def _reduction(point: Location, chart: AtlasChart, spare: int) -> Reduction | None:
    return reduce(point, spare) if chart.is_rational else None
