import resource

import numba
import pytest
from evaluation import evaluate, traced

from flowlab.codegen import compiler, machine
from flowlab.codegen.numba_cache import enable_caching
from flowlab.numbers.formats import FLOAT64


def flipped(contents):
    middle = len(contents) // 2
    return contents[:middle] + bytes([contents[middle] ^ 1]) + contents[middle + 1 :]


DAMAGES = [lambda contents: b"", lambda contents: contents[: len(contents) // 2], flipped]


@pytest.fixture(autouse=True)
def own_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("FLOWLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def kernel_compiles(monkeypatch):
    """Whether a new process would have to compile a field. Its value is checked too."""
    compiled, compile_ = [], machine._compile
    with monkeypatch.context() as patch:
        patch.setattr(machine, "_addresses", {})
        patch.setattr(machine, "_compile", lambda module: compiled.append(module) or compile_(module))
        compiler._unrolled.cache_clear()
        assert evaluate(traced(lambda x, p: [x[0] * x[0] + x[0]], 1), [(3,)], FLOAT64)[1][0, 0] == 12
    return bool(compiled)


def third(x):
    return x / 3


def numba_compiles(_, x=6):
    enable_caching(dispatcher := numba.njit(third))
    assert dispatcher(x) == x / 3
    return not dispatcher.stats.cache_hits


@pytest.mark.parametrize("damage", DAMAGES, ids=["empty", "cut", "flipped"])
@pytest.mark.parametrize(
    ("files", "compiles"), [("*.o", kernel_compiles), ("*.nbi", numba_compiles), ("*.nbc", numba_compiles)]
)
def test_a_damaged_file_is_compiled_again_and_replaced(files, compiles, damage, monkeypatch, tmp_path):
    assert compiles(monkeypatch)
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    assert compiles(monkeypatch) and not compiles(monkeypatch)


@pytest.mark.parametrize("compiles", [kernel_compiles, numba_compiles])
def test_a_full_disk_only_costs_time(compiles, monkeypatch, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        assert compiles(monkeypatch)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_the_code_of_another_signature_is_never_run(monkeypatch, tmp_path):
    numba_compiles(monkeypatch, 6)
    (index,), (data,) = tmp_path.rglob("*.nbi"), tmp_path.rglob("*.nbc")
    for_integers = data.read_bytes()
    index.unlink()
    numba_compiles(monkeypatch, 1.5)
    data.write_bytes(for_integers)
    assert numba_compiles(monkeypatch, 1.5)
