"""The subspace that a run was integrated in, which decides what the coordinates of its steps are."""

import h5py
import numpy as np

from flowlab.flows.problems.formulation import FlowFormulation, Formulation, formulate
from flowlab.flows.problems.problem import Problem
from flowlab.results.io.arrays import dimension, get, put
from flowlab.results.io.container import integer


def write_subspace(group: h5py.Group, formulation: Formulation) -> None:
    group.attrs["span"], group.attrs["spare"] = formulation.subspace
    if isinstance(formulation, FlowFormulation) and (basis := formulation.basis()) is not None:
        axes = [dimension(group, name, n) for name, n in zip(("vector", "input"), basis.shape, strict=True)]
        put(group, "basis", basis, axes)


def read_formulation(group: h5py.Group, problem: Problem) -> Formulation:
    """The problem's formulation in the subspace that the file names.

    The file decides, since the criterion for using a subspace may have changed since it was written.
    """
    subspace = integer(group, "span"), integer(group, "spare", 0, 1)
    formulation, basis = formulate(problem), None
    if isinstance(formulation, FlowFormulation):
        formulation = formulation if formulation.subspace == subspace else formulation.in_subspace(*subspace)
        basis = formulation.basis()
    if formulation.subspace != subspace:
        raise ValueError(f"the span of {subspace[0]} dimensions does not fit the problem")
    if basis is not None and not np.allclose(get(group, "basis", basis.shape), basis, rtol=0, atol=1e-9):
        raise ValueError(f"{group.name}/basis is not that of the problem's span")
    return formulation
