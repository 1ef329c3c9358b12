"""What flowlab assumes of the BLAS and LAPACK that SciPy exports for Cython."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack

from flowlab.codegen import foreign
from flowlab.codegen.compiled import compiled
from flowlab.numbers.formats import FLOAT64


@pytest.mark.parametrize(("module", "name"), [(cython_lapack, "dgetrf"), (cython_blas, "dcopy")])
def test_the_routines_take_pointers_to_c_ints(module, name):
    assert LowLevelCallable.from_cython(module, name).signature.startswith("void (int *, ")


@pytest.mark.parametrize("run", [foreign.run, compiled(foreign.run, FLOAT64)], ids=["python", "compiled"])
def test_calls_of_any_length_are_made_in_order(run):
    calls, seen = foreign.Calls(), []
    A, copy, square = np.array([[1.0, 2], [3, 4]]), np.zeros((2, 2)), np.zeros((2, 2))
    listed = [
        calls.library("dcopy", 4, A, 1, copy, 1),
        calls.library("dgemm", "N", "N", 2, 2, 2, 1.0, A, 2, copy, 2, 0.0, square, 2),
        calls.python(lambda k: seen.append((k, square.tolist())), -3),
    ]
    for rows in foreign.call_rows({0: listed, 1: []}):
        run(rows)
    assert seen == [(-3, [[7, 10], [15, 22]])]


def test_finding_a_routine_does_not_import_numba():
    script = (
        "import sys; from flowlab.codegen.foreign import Calls; Calls().library('dgetrf')\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
