"""The scripts in docs/examples run, and find what they say."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "docs/examples"
FINDS = {
    "escape_times": lambda found: found["measured"] == pytest.approx(found["predicted"], rel=1e-4),
    # Only the stable side traps, and the wedge takes a part of it.
    "basin": lambda found: 0.4 < found["trapped"].mean() < 0.5,
    "own_model": lambda found: found["error"] < 1e-10,
}


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = runpy.run_path(str(script))
    plt.close("all")
    assert FINDS[script.stem](found)
    assert list(tmp_path.iterdir())
