"""What flowlab assumes of numba's internals, of Python's C interface and of NumPy's arrays."""

import ast
import functools
import gc
import importlib
import inspect
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import flowlab
from flowlab.codegen import compiled, frontend, jit, machine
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


def every(x, step):
    return x[::step][0]


def test_an_error_in_compiled_code_is_an_exception():
    function = Compiled(every, FLOAT64)
    with pytest.raises(RuntimeError, match="raised an error in every"):
        function(np.ones(3), 0)
    assert function(np.ones(3), 2) == 1


def test_a_call_keeps_no_reference_to_its_arguments_or_its_result():
    function, table = Compiled(corner, FLOAT64), np.ones((2, 2))
    function(table, 0, 1.0, False)
    gc.collect()
    before = sys.getrefcount(table)
    result, made_by_python = function(table, 0, 1.0, False), corner(table, 0, 1.0, False)
    assert sys.getrefcount(table) == before and sys.getrefcount(result) == sys.getrefcount(made_by_python)


def test_the_key_has_the_source_of_a_named_tuple_within_another():
    assert [*compiled._named_tuples([compiled._kind_of((1.0, nested()))])] == [Nested, Weighted]


def test_a_source_that_is_edited_after_its_import_leaves_no_stale_code(tmp_path):
    # The two sources differ in length, or Python itself would reuse bytecode of the same second.
    (tmp_path / "edited.py").write_text("def value(): return 1")
    script = (
        "import pathlib, sys\n"
        "from flowlab.codegen.compiled import compiled\n"
        "from flowlab.numbers.formats import FLOAT64\n"
        "import edited\n"
        "if sys.argv[1:]: pathlib.Path('edited.py').write_text('def value(): return 22')\n"
        "print(compiled(edited.value, FLOAT64)())"
    )
    found = [
        int(subprocess.check_output([sys.executable, "-c", script, *edits], cwd=tmp_path))
        for edits in (["edit"], [])
    ]
    assert found == [1, 22]


def test_compiled_code_imports_no_constant_from_a_file_that_its_key_lacks():
    for path in Path(flowlab.__file__).parent.rglob("*.py"):
        if "flowlab.codegen.jit" in path.read_text(encoding="utf-8") and "codegen" not in path.parts:
            parts = path.relative_to(Path(flowlab.__file__).parents[1]).with_suffix("").parts
            importlib.import_module(".".join(parts))
    for function in [x for x in jit.MARKED if x.__module__.startswith("flowlab.")]:
        # A method's code goes into that of the stepper, which has its own sources.
        is_method = "." in function.__qualname__
        modules = [function.__module__, *(["flowlab.solver.radau.advance"] if is_method else [])]
        sources = set(machine._SOURCES).union(*map(compiled._sources_of, modules))
        for node in imports_of(inspect.getmodule(function)):
            for name in {x.asname or x.name for x in node.names} & {*function.__code__.co_names}:
                value = function.__globals__[name]
                origin = value if inspect.ismodule(value) else sys.modules[node.module]
                assert Path(origin.__file__) in sources, (function, name)


@functools.cache
def imports_of(module):
    nodes = ast.parse(inspect.getsource(module)).body
    return [x for x in nodes if isinstance(x, ast.ImportFrom) and x.module.startswith("flowlab")]


def test_a_later_process_does_not_import_numba(monkeypatch):
    monkeypatch.undo()
    script = (
        "import sys, numpy, flowlab\n"
        "print(flowlab.solve(lambda t, y: -numpy.sin(y), (0, 1), [1]).y[-1, 0], 'numba' in sys.modules)"
    )
    for _ in range(2):
        y, has_numba = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert float(y) == pytest.approx(2 * np.arctan(np.tan(0.5) / np.e), rel=1e-10) and has_numba == "False"
