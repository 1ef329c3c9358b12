"""Sharing a sweep among this machine's cores: threads for the lanes, processes for what runs serially."""

from __future__ import annotations

import collections
import contextlib
import pickle
import time
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import numpy as np

from flowlab.sweeps.grids import Grid
from flowlab.sweeps.lanes import Lanes
from flowlab.sweeps.outcomes import Outcomes
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.serial import run_serially
from flowlab.sweeps.workers import OtherFunction, SentPlan

# Starting other processes takes about this long, so less work than this stays in this one.
_STARTUP_SECONDS = 3.0
# The work is judged by starts that have taken this long.
_TRIAL_SECONDS = 0.3


def run_locally(
    plan: Plan, starts: Grid, indices: np.ndarray, workers: int, is_eager: bool
) -> Generator[Outcomes]:
    """The outcomes of the starts at `indices`, in no fixed order. If eager, no column is left for later."""
    lanes = Lanes(plan)
    if not lanes.serve:
        yield from _in_processes(plan, starts, indices, workers)
        return

    def run(block: np.ndarray) -> tuple[Outcomes, np.ndarray]:
        part = lanes.run(starts.selected(block), block)
        return part.computed() if is_eager else part, unfinished(block, part)

    blocks, left = collections.deque(lanes.blocks(starts, indices, workers)), [indices[:0]]
    with ThreadPoolExecutor(workers) as pool:
        # Few blocks are under way at a time, so that memory stays small and an interrupt is soon heard.
        running: collections.deque[Future] = collections.deque()
        while blocks or running:
            while blocks and len(running) <= workers:
                running.append(pool.submit(run, blocks.popleft()))
            part, rest = running.popleft().result()
            left.append(rest)
            yield part
    yield from _in_processes(plan, starts, np.concatenate(left), workers)


def unfinished(block: np.ndarray, part: Outcomes) -> np.ndarray:
    return np.delete(block, np.searchsorted(block, part.indices))


def _in_processes(plan: Plan, starts: Grid, indices: np.ndarray, workers: int) -> Generator[Outcomes]:
    """Here, until the rest is worth sharing. What other processes could not take also runs here."""
    spent = 0.0
    for done, one in enumerate(indices[:, None]):
        began = time.perf_counter()
        yield run_serially(plan, starts.selected(one), one)
        # The first start also compiles, once for all the processes, and says little about the others.
        spent += (time.perf_counter() - began) * (done > 0)
        left = len(rest := indices[done + 1 :])
        if workers > 1 and left > 1 and spent > _TRIAL_SECONDS and spent / done * left > _STARTUP_SECONDS:
            rest = yield from _shared(plan, starts, rest, min(workers, left))
            yield from _in_processes(plan, starts, rest, 1)
            return


def _shared(
    plan: Plan, starts: Grid, indices: np.ndarray, workers: int
) -> Generator[Outcomes, None, np.ndarray]:
    """Returns the starts that are left, if a user's function could not be sent, or arrived as another."""
    from joblib import Parallel, delayed

    sent = SentPlan(plan)
    jobs = (delayed(sent.run)(run_serially, starts.selected(one), one) for one in indices[:, None])
    arrived: list[int] = []
    with contextlib.suppress(pickle.PicklingError, BrokenExecutor, OtherFunction):
        for part in Parallel(workers, backend="loky", return_as="generator_unordered")(jobs):
            arrived += part.indices.tolist()
            yield part
    return indices[~np.isin(indices, arrived)]
