"""What flowlab assumes of numba's internals, of Python's C interface and of NumPy's arrays."""

import gc
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from flowlab.codegen import frontend, machine
from flowlab.codegen.compiled import Compiled
from flowlab.codegen.jit import deferred, jitable_methods
from flowlab.numbers.formats import FLOAT64


@pytest.fixture(autouse=True)
def nothing_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("FLOWLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(machine, "_addresses", {})


def corner(table, row, factor, is_negated):
    return table.shape[0], table[row, -1] * (-factor if is_negated else factor)


def test_each_layout_and_type_of_array_gets_its_own_code():
    function, table = Compiled(corner, FLOAT64), np.arange(12.0).reshape(3, 4)
    for given in (table, table.T, table[::2, ::-1], table.astype(np.int32), table[:, 1:]):
        for scalars in ((1, 0.5, False), (np.int64(0), np.float64(3), np.True_), (1, 2, True)):
            assert function(given, *scalars) == corner(given, *scalars)
    assert gc.isenabled()


@jitable_methods
class Weighted(NamedTuple):
    weights: np.ndarray
    shift: tuple[float, int]

    def of(self, x):
        return self.weights[0] * x + self.shift[0] + self.shift[1]


class Nested(NamedTuple):
    out: np.ndarray
    inner: Weighted


@deferred
def seldom(nested: Nested, x: float) -> tuple[float, bool]:
    return nested.inner.of(x), x > 1


def often(nested, x):
    nested.out[0] = nested.inner.of(x)
    if x > 0:
        nested.out[1], nested.out[2] = seldom(nested, 2 * x)


def nested():
    return Nested(np.zeros(3), Weighted(np.array([10.0]), (0.5, 3)))


def test_a_deferred_function_is_compiled_only_when_it_is_reached(tmp_path):
    function, given = Compiled(often, FLOAT64), nested()
    function(given, -1.0)
    assert given.out.tolist() == [-6.5, 0, 0] and len([*tmp_path.iterdir()]) == 1
    function(given, 1.0)
    assert given.out.tolist() == [13.5, 23.5, 1] and len([*tmp_path.iterdir()]) == 2


def test_an_interrupt_while_a_deferred_function_compiles_is_raised_and_does_no_harm(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    function, given = Compiled(often, FLOAT64), nested()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(frontend, "deferred_module", interrupt)
        function(given, 1.0)
    function(given, 1.0)
    assert given.out[1] == 23.5


def test_a_later_process_does_not_import_numba(monkeypatch):
    monkeypatch.undo()
    script = (
        "import sys, numpy, flowlab\n"
        "print(flowlab.solve(lambda t, y: -numpy.sin(y), (0, 1), [1]).y[-1, 0], 'numba' in sys.modules)"
    )
    for _ in range(2):
        y, has_numba = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(y) == pytest.approx(2 * np.arctan(np.tan(0.5) / np.e), rel=1e-10) and has_numba == "False"
