import resource

import numpy as np
import pytest
from evaluation import evaluate, traced

from flowlab.codegen import compiler, machine
from flowlab.codegen.compiled import Compiled
from flowlab.numbers.formats import FLOAT64


def flipped(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


DAMAGES = [lambda contents: b"", lambda contents: contents[: len(contents) // 2], flipped]


@pytest.fixture(autouse=True)
def own_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("FLOWLAB_CACHE", str(tmp_path))


def compiles_anew(monkeypatch, use):
    """Whether a new process would have to compile something for `use`."""
    compiled, compile_ = [], machine._compile
    with monkeypatch.context() as patch:
        patch.setattr(machine, "_addresses", {})
        patch.setattr(machine, "_compile", lambda module: compiled.append(module) or compile_(module))
        compiler._unrolled.cache_clear()
        use()
    return bool(compiled)


def use_a_field():
    assert evaluate(traced(lambda x, p: [x[0] * x[0] + x[0]], 1), [(3,)], FLOAT64)[1][0, 0] == 12


def third(x):
    return x[0] / 3


def use_a_loop():
    assert Compiled(third, FLOAT64)(np.array([6.0])) == 2


@pytest.mark.parametrize("damage", DAMAGES, ids=["empty", "cut", "flipped"])
@pytest.mark.parametrize("use", [use_a_field, use_a_loop])
def test_a_damaged_file_is_compiled_again_and_replaced(use, damage, monkeypatch, tmp_path):
    assert compiles_anew(monkeypatch, use)
    (path,) = tmp_path.rglob("*.o")
    path.write_bytes(damage(path.read_bytes()))
    assert compiles_anew(monkeypatch, use) and not compiles_anew(monkeypatch, use)


@pytest.mark.parametrize("use", [use_a_field, use_a_loop])
def test_a_full_disk_only_costs_time(use, monkeypatch, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        assert compiles_anew(monkeypatch, use)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))
