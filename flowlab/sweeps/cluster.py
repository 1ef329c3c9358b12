"""Sharing a sweep among the workers of a Dask cluster."""

from __future__ import annotations

import collections
import contextlib
import math
import pickle
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from flowlab.base.errors import InputError
from flowlab.numbers.types import IntArray
from flowlab.sweeps.grids import Grid
from flowlab.sweeps.lanes import Lanes, pieces
from flowlab.sweeps.local import unfinished
from flowlab.sweeps.outcomes import FAILED, WORKERS_DIED, Outcomes
from flowlab.sweeps.plan import Plan
from flowlab.sweeps.serial import run_serially
from flowlab.sweeps.workers import SentPlan, Work

if TYPE_CHECKING:
    from distributed import Client, Future

# The most starts that one task runs serially.
_BATCH = 16


@contextlib.contextmanager
def connected(client: object) -> Iterator[Client]:
    """A Dask client: the one given, or one that is connected to a scheduler's address for the block."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "client= needs Dask; expected flowlab to be installed with its extra [dask]"
        ) from None
    if isinstance(client, Client):
        yield client
        return
    if not isinstance(client, str) or not client:
        raise InputError(f"client is {client!r}; expected a distributed.Client, or a scheduler's address")
    try:
        opened = Client(client, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"client is {client!r} ({error}); expected a running scheduler's address") from None
    with opened:
        yield opened


def run_on_cluster(plan: Plan, starts: Grid, indices: IntArray, client: Client) -> Generator[Outcomes]:
    """The outcomes of the starts at `indices`.

    Dask runs a task again if its worker dies. Each task's result is taken once, so each start comes once.
    Dask gives up on all the tasks of a worker that keeps dying, so a start is blamed only if it ran alone.
    """
    from distributed import KilledWorker, as_completed
    from distributed.protocol.pickle import dumps

    def threads() -> int:
        return max(sum(client.nthreads().values()), 1)

    def serial_tasks(indices: IntArray) -> list[tuple[Work, IntArray]]:
        size = min(_BATCH, math.ceil(len(indices) / (4 * window)))
        return [(run_serially, batch) for batch in pieces(indices, size)]

    window, arrivals = 2 * threads(), as_completed(loop=client.loop)
    try:
        dumps(sent := SentPlan(plan))
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"the problem cannot be sent to the workers ({error}); expected functions that can be pickled, "
            "or no client"
        ) from error
    running: dict[Future, IntArray] = {}
    # Starts whose worker died while other tasks ran too. Each is tried again at the end, alone.
    suspects: list[IntArray] = []
    waiting: collections.deque[tuple[Work, IntArray]]
    if (lanes := Lanes(plan)).can_run:
        blocks = lanes.blocks(starts, indices, window)
        waiting = collections.deque((_run_block, block) for block in blocks)
    else:
        waiting = collections.deque(serial_tasks(indices))
    try:
        while waiting or running or suspects:
            if is_alone := not (waiting or running):
                waiting.append((run_serially, suspects.pop()))
            # Few tasks are under way at a time, so that a sweep of any size fits the scheduler.
            while waiting and len(running) < window:
                work, block = waiting.popleft()
                future = client.submit(SentPlan.run, sent, work, starts.selected(block), block, pure=False)
                running[future] = block
                arrivals.add(future)
            future = next(arrivals)
            block = running.pop(future)
            window = 2 * threads()
            try:
                part = future.result()
            except KilledWorker:
                if len(block) > 1:
                    waiting += [(run_serially, one) for one in pieces(block, 1)]
                    continue
                if not is_alone:
                    suspects.append(block)
                    continue
                part = Outcomes.blank(plan, block)
                part.columns["reason"][:] = FAILED
                part.failures[int(block[0])] = WORKERS_DIED
            waiting += serial_tasks(unfinished(block, part))
            yield part
    finally:
        client.cancel(list(running))


def _run_block(plan: Plan, starts: Grid, indices: IntArray) -> Outcomes:
    return Lanes(plan).run(starts, indices).computed()
