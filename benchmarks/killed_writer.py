"""Kill a run that has `out=` at random moments, and see that its file always opens and resumes.

    python benchmarks/killed_writer.py [--kills 50] [--seed 1]

The writer is made to write a checkpoint at every chance, so that many kills fall within a write.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import flowlab as fl
from flowlab.results.io import checkpoints

T_END, DIGITS = 1000, 8


def oscillate(out: Path | None, t_end: float = T_END) -> fl.Trajectory:
    zero = fl.Event(lambda t, y: y[0], stop=False)
    return fl.solve(lambda t, y: [y[1], -y[0]], (0, t_end), [1, 0], digits=DIGITS, events=zero, out=out)


def write(out: Path, t_end: float) -> None:
    checkpoints.INTERVAL, checkpoints.SHARE = 0.0, np.inf
    oscillate(out, t_end)


def check(run: fl.Trajectory) -> None:
    """The solution is cos t, so a time or a zero that is lost or repeated shows."""
    tolerance = 10.0**-DIGITS if run.is_finished else 1e-6
    assert run.t[0] == 0 and 0 < np.diff(run.t).min() <= np.diff(run.t).max() < np.pi
    assert abs(run.y[:, 0] - np.cos(run.t)).max() < tolerance
    np.testing.assert_allclose([e.t for e in run.events], np.arange(np.pi / 2, run.t[-1], np.pi), tolerance)


def kill_repeatedly(folder: Path, kills: int, seed: int, t_end: float = T_END) -> Counter[str]:
    """How often the file was found in each state. Each file is resumed until its run is finished."""
    # The children inherit the compiled code, and so start their work at once.
    context, out, draw = multiprocessing.get_context("fork"), folder / "run.h5", random.Random(seed)
    oscillate(None, 1)
    began = time.monotonic()
    oscillate(None, t_end)
    duration, reached, found = time.monotonic() - began, 0.0, Counter[str]()
    while found.total() < kills:
        writer = context.Process(target=write, args=(out, t_end))
        writer.start()
        writer.join(draw.uniform(0, duration))
        writer.kill()
        writer.join()
        assert writer.exitcode in (0, -9)
        with warnings.catch_warnings(action="ignore", category=fl.FlowWarning):
            run = fl.load(out) if out.exists() or reached else None
        if writer.exitcode:
            found["not yet written" if run is None else "finished" if run.is_finished else "unfinished"] += 1
        if run is not None:
            check(run)
            assert run.t[-1] >= reached
            reached = run.t[-1]
        if run is not None and run.is_finished:
            assert reached == t_end
            out.unlink()
            reached, duration = 0.0, duration * (1 if writer.exitcode else 0.9)
    last = oscillate(out, t_end)
    check(last)
    assert last.t[-1] == t_end and fl.load(out).is_finished
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        states = kill_repeatedly(Path(name), options.kills, options.seed)
    print(f"Every file opened and resumed. After {states.total()} kills, the file was: {dict(states)}")
