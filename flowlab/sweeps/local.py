"""Sharing a sweep among this machine's cores: threads for the lanes, processes for what runs serially."""

from __future__ import annotations

import collections
import contextlib
import math
import pickle
import time
from collections.abc import Generator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor

import numpy as np

from flowlab.models.points import Points
from flowlab.sweeps.batch import mode_graphs, run_batch
from flowlab.sweeps.outcomes import Outcomes
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.serial import run_serially

# Starting other processes takes about this long, so less work than this stays in this one.
_STARTUP_SECONDS = 3.0
# The work is judged by starts that have taken this long.
_TRIAL_SECONDS = 0.3
# A thread takes blocks of at least so many starts, and of at most so many numbers in their Jacobians.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 2**17


def run_locally(
    plan: Plan, starts: Points, indices: np.ndarray, workers: int, is_eager: bool
) -> Generator[Outcomes]:
    """The outcomes of the starts at `indices`, in no fixed order. If eager, no column is left for later."""
    graphs = mode_graphs(plan)
    if not graphs:
        yield from _in_processes(plan, starts, indices, workers)
        return

    def run(block: np.ndarray) -> tuple[Outcomes, np.ndarray]:
        part = run_batch(plan, graphs, starts.selected(block), block)
        return part.computed() if is_eager else part, unfinished(block, part)

    blocks, left = collections.deque(pieces(indices, block_size(plan, len(indices), workers))), [indices[:0]]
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


def block_size(plan: Plan, count: int, workers: int) -> int:
    most = _LARGEST_BLOCK // len(plan.template.start) ** 2
    return max(min(math.ceil(count / workers), most), _SMALLEST_BLOCK)


def pieces(indices: np.ndarray, size: int) -> list[np.ndarray]:
    return [indices[first : first + size] for first in range(0, len(indices), max(size, 1))]


def unfinished(block: np.ndarray, part: Outcomes) -> np.ndarray:
    return np.delete(block, np.searchsorted(block, part.indices))


def _in_processes(plan: Plan, starts: Points, indices: np.ndarray, workers: int) -> Generator[Outcomes]:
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
    plan: Plan, starts: Points, indices: np.ndarray, workers: int
) -> Generator[Outcomes, None, np.ndarray]:
    """Returns the starts that are left, if a user's function could not be sent or could not be received."""
    from joblib import Parallel, delayed

    jobs = (delayed(run_serially)(plan, starts.selected(one), one) for one in indices[:, None])
    arrived: list[int] = []
    with contextlib.suppress(pickle.PicklingError, BrokenExecutor):
        for part in Parallel(workers, return_as="generator_unordered")(jobs):
            arrived += part.indices.tolist()
            yield part
    return indices[~np.isin(indices, arrived)]
