"""The stage counts that a run may use, and their tableaux in its arithmetic."""

from __future__ import annotations

import functools
import math
from pathlib import Path

import numpy as np

from flowlab.codegen import cache
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, LANES, Arithmetic
from flowlab.numbers.multiprecision import precision, round_up
from flowlab.numbers.types import ExactArray, StoredArray
from flowlab.solver.radau import layout as at
from flowlab.solver.radau.tableau import tableau

_HERE = Path(__file__).parent
_SOURCES = (
    *(_HERE / f"{x}.py" for x in ("layout", "tableau", "methods")),
    *_HERE.parents[1].glob("numbers/*.py"),
)


def stage_counts_for(arithmetic: Arithmetic, rtol: float) -> tuple[int, ...]:
    """The stage counts among which a run chooses. More stages than two thirds of the digits gain nothing."""
    if arithmetic == FLOAT64:
        return 3, 5, 7, 11
    if arithmetic == DOUBLE_DOUBLE:
        return 3, 5, 7, 11, 15, 19, 23
    digits = max(-math.log10(rtol), 9)
    return tuple(sorted({round_up(digits * share, 4) - 1 for share in (0.2, 0.35, 0.5, 0.65)}))


@functools.cache
def method(stage_counts: tuple[int, ...], arithmetic: Arithmetic) -> at.Method:
    """The tableaux for these stage counts, rounded to the arithmetic and padded to one size."""
    width = round_up(max(stage_counts) + 1, LANES)
    tableaux = arithmetic.zeros(len(stage_counts), at.VECTORS + 1, width, width)
    for matrices, stages in zip(tableaux, stage_counts, strict=True):
        size = max(stages + 1, LANES)
        if stages > 11 and arithmetic.is_compiled:
            # Making a large one takes longer than most runs.
            name = f"tableau_{cache.key(_SOURCES, stages, arithmetic.bits)}"
            stored = cache.read_or_make(name, functools.partial(_bytes_of, stages, size, arithmetic))
            matrices[:, :size, :size] = np.frombuffer(stored, arithmetic.dtype).reshape(-1, size, size)
        else:
            matrices[:, :size, :size] = _stored_tableau(stages, size, arithmetic)
    return at.Method(np.array(stage_counts), tableaux)


def _bytes_of(stages: int, size: int, arithmetic: Arithmetic) -> bytes:
    return _stored_tableau(stages, size, arithmetic).tobytes()


def _stored_tableau(stages: int, size: int, arithmetic: Arithmetic) -> StoredArray:
    """The matrices of a tableau, in the order and the arithmetic in which the stepper reads them."""
    matrices = arithmetic.zeros(at.VECTORS + 1, size, size)

    def put(matrix: StoredArray, values: ExactArray) -> None:
        rows, columns = values.shape
        matrix[:rows, :columns] = arithmetic.narrow([*values.flat]).reshape(rows, columns)

    with precision(arithmetic.bits + 64):
        exact = tableau(stages, arithmetic.bits)
        put(matrices[at.A_INV], exact.A_inv.T)
        put(matrices[at.T_INV], exact.T_inv.T)
        put(matrices[at.T], exact.T.T)
        put(matrices[at.CHEBYSHEV], exact.chebyshev.T)
        put(matrices[at.BERNSTEIN], exact.bernstein.T)
        put(matrices[at.DEFECT], np.vstack([exact.defect_values, exact.defect_slopes]).T)
        put(matrices[at.VECTORS], np.vstack([exact.nodes, exact.eigenvalues]))
        put(matrices[at.VECTORS, at.DEFECT_POINTS :], exact.defect_points[None])
    return matrices
