import random

import numpy as np
import pytest
from evaluation import evaluate, traced

from flowlab.codegen import cache, compiler, machine
from flowlab.codegen.interpreter import interpreter_address
from flowlab.numbers.formats import DOUBLE_DOUBLE, FLOAT64, Arithmetic
from flowlab.numbers.radix import Radix


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(machine, "_compile", lambda module: pytest.fail("something was compiled"))


def test_a_changed_constant_compiles_nothing_and_gives_the_new_value(monkeypatch):
    def value(constant, parameter):
        function = traced(lambda x, p: [constant * x[0] + p[0]], 1, [parameter])
        return evaluate(function, [(2,)], FLOAT64)[1][0, 0]

    assert value(1.5, 1) == 4
    monkeypatch.setattr(cache, "read_or_make", lambda name, make: pytest.fail("other code was asked for"))
    assert value(2.25, 7) == 11.5


def test_machine_code_is_read_back_from_the_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("FLOWLAB_CACHE", str(tmp_path))
    function = traced(lambda x, p: [x[0] * 918273], 1)
    evaluate(function, [(2,)], FLOAT64)
    assert len(list(tmp_path.iterdir())) == 1
    forbid_compiling(monkeypatch)
    monkeypatch.setattr(machine, "_addresses", {})
    compiler._unrolled.cache_clear()
    assert evaluate(function, [(2,)], FLOAT64)[1][0, 0] == 2 * 918273


def test_a_cache_that_cannot_be_written_only_costs_time(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FLOWLAB_CACHE", str(tmp_path / "file"))
    assert evaluate(traced(lambda x, p: [x[0] * 564738], 1), [(2,)], FLOAT64)[1][0, 0] == 2 * 564738


def test_a_key_follows_its_sources_and_its_parts(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text("1")
    second.write_text("2")
    assert len({cache.key([first], 1), cache.key([first], 2), cache.key([second], 1)}) == 3


def tangle(x, p=None):
    """Long code whose values live for random times, so that registers are used again in every pattern."""
    rng, values = random.Random(0), list(x)
    for _ in range(2000):
        a, b, c = (rng.choice(values[-rng.choice([3, 30, 3000]) :]) for _ in range(3))
        values.append((a + b) / (2 + c * c) if rng.random() < 0.5 else 1 / (2 + abs(a - c)) - b / 2)
    return [*values[::97], x[0], sum(values), sum(values)]


@pytest.fixture(scope="module")
def long_code():
    return traced(tangle, 3)


@pytest.mark.parametrize(("state", "working"), [(53, 53), (104, 104), (53, 104), (104, 128), (128, 128)])
def test_long_code_compiles_nothing_and_agrees_with_numpy(state, working, monkeypatch, long_code):
    state, working = Arithmetic(state), Arithmetic(working)
    for kind in (FLOAT64, DOUBLE_DOUBLE, Radix.holding(128)):
        interpreter_address(kind)
    forbid_compiling(monkeypatch)
    assert not long_code.kernel(state, working).is_interpreted
    points = np.random.default_rng(0).normal(size=(7, 3))
    _, found = evaluate(long_code, points, state, working)
    np.testing.assert_allclose(found.astype(float), np.array(tangle(points.T)).T, 1e-11)
