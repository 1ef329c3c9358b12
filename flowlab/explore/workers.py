"""Processes that run views, so that a request can be stopped and none waits for another tab's."""

from __future__ import annotations

import asyncio
import ctypes
import functools
import math
import multiprocessing
import signal
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypedDict

from flowlab.base.errors import AccuracyError, InputError
from flowlab.codegen import machine
from flowlab.explore.answer import Answer

# A new process takes a while to load the solver. So one whose answer is no longer wanted gets these seconds
# to finish before it is killed.
_GRACE = 2.0
# Compiling counts against this limit alone. It is never cut short otherwise, or it would start over.
_COMPILING_SECONDS = 900
_MOST_BUSY, _MOST_IDLE = 8, 2
_TICK = 0.02

if "forkserver" in multiprocessing.get_all_start_methods():
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload([__name__, "flowlab.explore.pages", "flowlab.ivp.calls"])
else:
    _CONTEXT = multiprocessing.get_context("spawn")  # type: ignore[assignment]


class Failure(TypedDict):
    error: str


Job = Callable[[], Answer]


class Pool:
    """Gives each job a process to itself, and keeps a few for later jobs."""

    def __init__(self) -> None:
        self._idle, self._busy = [_Worker()], 0

    async def run(
        self, job: Job, seconds: float, is_wanted: Callable[[], bool], report: Callable[[bool], None]
    ) -> Answer | Failure:
        """The job's answer, or why there is none. `report` is told each second whether it is compiling."""
        if self._busy >= _MOST_BUSY:
            return Failure(error=f"{_MOST_BUSY} other requests are being computed. Try again in a moment.")
        self._idle = [worker for worker in self._idle if worker.process.is_alive()]
        worker = self._idle.pop() if self._idle else _Worker()
        self._busy += 1
        try:
            outcome = await worker.run(job, seconds, is_wanted, report)
        finally:
            self._busy -= 1
            if worker.is_idle and len(self._idle) < _MOST_IDLE:
                self._idle.append(worker)
            else:
                worker.process.kill()
        return outcome


class _Worker:
    def __init__(self) -> None:
        self._connection, other_end = _CONTEXT.Pipe()
        self._is_compiling = _CONTEXT.RawValue(ctypes.c_bool)
        self.process = _CONTEXT.Process(target=_work, args=(other_end, self._is_compiling), daemon=True)
        self.process.start()
        other_end.close()
        self.is_idle = True

    async def run(
        self, job: Job, seconds: float, is_wanted: Callable[[], bool], report: Callable[[bool], None]
    ) -> Answer | Failure:
        self.is_idle, computing, compiling, deadline = False, 0.0, 0.0, math.inf
        try:
            self._connection.send(job)
            while not self._connection.poll():
                before = time.monotonic()
                await asyncio.sleep(_TICK)
                now, is_compiling = time.monotonic(), self._is_compiling.value
                if is_compiling:
                    compiling += now - before
                else:
                    computing += now - before
                if int(now) > int(before):
                    # A field alone compiles too quickly to be worth a notice.
                    report(is_compiling and compiling > 1)
                if not is_wanted():
                    deadline = min(deadline, computing + _GRACE)
                if computing > deadline:
                    return Failure(error="A newer request stopped this one.")
                if computing > seconds or compiling > _COMPILING_SECONDS:
                    return Failure(
                        error=f"There was no answer within {seconds:g} seconds, so the computation was "
                        "stopped. Choose other values, or run this case in Python, which has no time limit."
                    )
            outcome: Answer | Failure = self._connection.recv()
        except (EOFError, OSError):
            return Failure(error="The computation ended without an answer. It may have run out of memory.")
        self.is_idle = True
        return outcome


def _work(connection: Connection, is_compiling: ctypes.c_bool) -> None:
    """A worker's main function, which answers jobs until the server ends. The server reads `is_compiling`."""
    # Ctrl-C in a terminal reaches every process, and is meant for the server.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_the_server, daemon=True).start()
    machine.listeners.append(functools.partial(setattr, is_compiling, "value"))
    try:
        while True:
            connection.send(_attempt(connection.recv()))
    except (EOFError, OSError):
        return


def _exit_with_the_server() -> None:
    if server := multiprocessing.parent_process():
        server.join()
        signal.raise_signal(signal.SIGTERM)


def _attempt(job: Job) -> Answer | Failure:
    try:
        return job()
    except (InputError, AccuracyError) as error:
        return Failure(error=str(error))
    except Exception as error:  # Whatever a value causes, the page has to live on.
        traceback.print_exc()
        return Failure(error=f"flowlab failed on these values, and the terminal has the details: {error!r}")
