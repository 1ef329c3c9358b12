"""Whether a run was integrated within a span of the inputs, which decides what its steps' coordinates are."""

from __future__ import annotations

import h5py
import numpy as np

from flowlab.io.arrays import dimension, get, put
from flowlab.io.container import integer
from flowlab.perceptron.reduction import reduce
from flowlab.problems.problem import FlowProblem, Problem


def span_of(problem: Problem) -> tuple[int, int]:
    """The span's dimension and the number of spare inputs across it. Both are 0 if there is no span."""
    if not isinstance(problem, FlowProblem) or (reduction := problem.reduction) is None:
        return 0, 0
    return reduction.span.dimension, reduction.inputs - reduction.span.dimension


def write_span(group: h5py.Group, problem: Problem) -> None:
    group.attrs["span"], group.attrs["spare"] = span_of(problem)
    if isinstance(problem, FlowProblem) and problem.reduction:
        basis = problem.reduction.span.floats
        axes = [dimension(group, name, n) for name, n in zip(("vector", "input"), basis.shape, strict=True)]
        put(group, "basis", basis, axes)


def read_span(group: h5py.Group, problem: Problem) -> None:
    """The file decides, since the rule for when a span pays may have changed since it was written."""
    span, spare = integer(group, "span"), integer(group, "spare", 0, 1)
    if isinstance(problem, FlowProblem):
        vars(problem)["reduction"] = reduce(problem.start, spare) if span else None
    if span_of(problem) != (span, spare):
        raise ValueError(f"the span of {span} dimensions does not fit the problem")
    if isinstance(problem, FlowProblem) and problem.reduction:
        basis = problem.reduction.span.floats
        if not np.allclose(get(group, "basis", basis.shape), basis, rtol=0, atol=1e-9):
            raise ValueError(f"{group.name}/basis is not that of the problem's span")
