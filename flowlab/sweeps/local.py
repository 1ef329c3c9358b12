"""Sharing a sweep among this machine's cores: threads for the lanes, processes for what runs serially."""

from __future__ import annotations

import collections
import contextlib
import pickle
import time
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import numpy as np

from flowlab.numbers.types import IntArray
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
    plan: Plan, starts: Grid, indices: IntArray, workers: int, is_eager: bool
) -> Generator[Outcomes]:
    """Yield the outcomes of the starts at `indices`, in no fixed order.

    With `is_eager`, the threads compute every column, and leave none until it is asked for.
    """
    lanes = Lanes(plan)
    if not lanes.can_run:
        yield from _in_processes(plan, starts, indices, workers)
        return

    def run(block: IntArray) -> tuple[Outcomes, IntArray]:
        part = lanes.run(starts.selected(block), block)
        return part.computed() if is_eager else part, unfinished(block, part)

    blocks, left = collections.deque(lanes.blocks(starts, indices, workers)), [indices[:0]]
    with ThreadPoolExecutor(workers) as pool:
        # Few blocks are under way at a time, so that memory stays small and an interrupt is soon heard.
        running: collections.deque[Future[tuple[Outcomes, IntArray]]] = collections.deque()
        while blocks or running:
            while blocks and len(running) <= workers:
                running.append(pool.submit(run, blocks.popleft()))
            part, rest = running.popleft().result()
            left.append(rest)
            yield part
    yield from _in_processes(plan, starts, np.concatenate(left), workers)


def unfinished(block: IntArray, part: Outcomes) -> IntArray:
    """The indices of an ascending block that have no outcome in `part`."""
    return np.delete(block, np.searchsorted(block, part.indices))


def _in_processes(plan: Plan, starts: Grid, indices: IntArray, workers: int) -> Generator[Outcomes]:
    """Run starts serially, and start worker processes if over `_STARTUP_SECONDS` of work remains.

    What the workers could not take also runs in this process.
    """
    spent = 0.0
    for done, one in enumerate(indices[:, None]):
        began = time.perf_counter()
        yield run_serially(plan, starts.selected(one), one)
        # The first start also compiles, once for all the processes, and says little about the others.
        if done > 0:
            spent += time.perf_counter() - began
        rest = indices[done + 1 :]
        left = len(rest)
        if workers > 1 and left > 1 and spent > _TRIAL_SECONDS and spent / done * left > _STARTUP_SECONDS:
            rest = yield from _shared(plan, starts, rest, min(workers, left))
            yield from _in_processes(plan, starts, rest, 1)
            return


def _shared(plan: Plan, starts: Grid, indices: IntArray, workers: int) -> Generator[Outcomes, None, IntArray]:
    """Run starts in worker processes, and return the indices of those that are left.

    Some are left if a worker died, or if a user's function could not be sent or was not the same on arrival.
    """
    from joblib import Parallel, delayed

    sent = SentPlan(plan)
    jobs = (delayed(sent.run)(run_serially, starts.selected(one), one) for one in indices[:, None])
    arrived: list[int] = []
    with contextlib.suppress(pickle.PicklingError, BrokenExecutor, OtherFunction):
        for part in Parallel(workers, backend="loky", return_as="generator_unordered")(jobs):
            arrived += part.indices.tolist()
            yield part
    return indices[~np.isin(indices, arrived)]
