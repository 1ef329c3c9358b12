"""Running the chains in threads, each chain on a separate stream of examples."""

from __future__ import annotations

import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import joblib
import numpy as np

from flowlab.base import progress
from flowlab.models.model import definition_of
from flowlab.numbers.formats import FLOAT64, LANES
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.training import columns, loop, schedules
from flowlab.training.configuration import REASONS, Configuration, History
from flowlab.training.examples import examples_for

# A chain has diverged once a weight is this many times the largest of the start's, the teacher's and 1.
DIVERGENCE = 1e6

# A block is long enough to hide Python's share of the work, and short enough to be interrupted.
_SHORTEST, _LONGEST, _OPERATIONS = 2**10, 2**15, 2**24


class _Worker:
    """Runs one chain after another, in one thread's working memory."""

    def __init__(self, configuration: Configuration, history: History, halt: threading.Event) -> None:
        self.configuration, self.history, self.halt = configuration, history, halt
        model, gain = configuration.model, configuration.gain
        self.size = size = configuration.starts.shape[1]
        adaptive = loop.FIRST_ORDER if configuration.first_order else loop.ADAPTIVE
        self.rule = {"sgd": loop.SGD, "natural": loop.NATURAL, "adaptive": adaptive}[configuration.rule]
        # The work of a step grows as this power of the size.
        power = {"sgd": 1, "adaptive": 2, "natural": 3}[configuration.rule]
        operations = configuration.batch * (
            size**power + len(definition_of(model).examples().teacher_weights)
        )
        self.longest = int(np.clip(_OPERATIONS // operations, 1, max(_LONGEST // configuration.batch, 1)))
        self.examples = examples_for(configuration, self.longest)
        self.constants = configuration.damping, getattr(gain, "alpha", 0.0), getattr(gain, "beta", 0.0)
        self.vectors = np.zeros((3, columns.networks(model, configuration.starts[:1]).size + 1))
        self.matrix = np.zeros((size, size) if power > 1 else (0, 0))
        self.loss = None if configuration.stop_below is None else columns.loss_of(model, size)
        self.fisher: loop.KernelMemory = 0, np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0))
        if configuration.rule == "natural":
            self.kernel = kernel = columns.traced(model, "fisher", size).kernel(FLOAT64, FLOAT64)
            self.fisher = kernel.entry, kernel.parameters, np.ones((size, LANES)), np.zeros((size**2, LANES))

    def run(self, chain: int) -> None:
        """Take one chain to its end, a block of examples at a time, and fill in its part of the history."""
        configuration, history, size = self.configuration, self.history, self.size
        stream = np.random.SFC64(np.random.SeedSequence(configuration.seed, spawn_key=[chain]))
        self.examples.begin(np.random.Generator(stream))
        network = columns.networks(configuration.model, configuration.starts[chain, None])[0]
        bound = DIVERGENCE * max(1.0, self.examples.largest, abs(network).max())
        state = np.concatenate([network, history.last_state[chain, size:], [0]])
        kept = np.array([*range(size), loop.TIME, loop.GAIN])
        matrix = self.matrix if history.last_inverse is None else history.last_inverse[chain]
        done = 0
        # A chain counts as interrupted until it has another end.
        reason = "event" if self._first_below(state[None]) == 0 else "interrupted"
        # With a stop, the blocks grow, so that little is computed past it.
        length = min(self.longest, _LONGEST if self.loss is None else _SHORTEST)
        while reason == "interrupted" and not self.halt.is_set():
            first, length = done, min(length, configuration.steps - done)
            rows = slice(*history.step.searchsorted([first, first + length], side="right"))
            checks = self._checks(first, first + length)
            stops = np.unique(np.concatenate([history.step[rows], checks, [first + length]]))
            examples = self.examples.draw(length)
            before = state.copy(), matrix.copy()
            done, status, saved = self._advance(state, matrix, bound, first, examples, stops)
            if status == loop.OUTSIDE:
                # Again, up to the last step that stayed inside the domain.
                state[:], matrix[:] = before
                done = self._advance(state, matrix, bound, first, examples, np.array([done - 1]))[0]
            if status or done == configuration.steps:
                reason = REASONS[status]
            # The state of a step that diverged is not saved.
            last_saved = done - 1 if status == loop.DIVERGED else done
            checks = checks[checks <= last_saved]
            if (found := self._first_below(saved[stops.searchsorted(checks)])) is not None:
                # Again up to the stop, since the estimate of G⁻¹ is not among what is saved.
                state[:], matrix[:] = before
                done = self._advance(state, matrix, bound, first, examples, checks[found, None])[0]
                reason, last_saved = "event", done
            steps = history.step[rows][history.step[rows] <= last_saved]
            history.states[rows, chain][: len(steps)] = saved[stops.searchsorted(steps)][:, kept]
            history.last_step[chain], history.last_state[chain] = done, state[kept]
            length = min(2 * length, self.longest)
        history.reasons[chain] = REASONS.index(reason)

    def _checks(self, done: int, last: int) -> IntArray:
        """The steps after `done`, up to `last`, at which the loss is tested."""
        if self.loss is None:
            return np.zeros(0, int)
        every = self.configuration.check_every
        checks = np.arange(done - done % every + every, last + 1, every)
        return np.append(checks, last) if last == self.configuration.steps else checks

    def _first_below(self, states: FloatArray) -> int | None:
        """The index of the first state whose loss is below the stop, if there is one."""
        level = self.configuration.stop_below
        if self.loss is None or level is None:
            return None
        below = np.flatnonzero(self.loss(states[:, : self.size]) < level)
        return int(below[0]) if len(below) else None

    def _advance(
        self,
        state: FloatArray,
        matrix: FloatArray,
        bound: float,
        done: int,
        examples: FloatArray,
        stops: IntArray,
    ) -> tuple[int, int, FloatArray]:
        """Run the compiled loop. Return the last step taken, its status, and the states at the `stops`."""
        gain, rate = self.configuration.gain, self.configuration.rate
        count = len(examples) // self.configuration.batch
        if isinstance(gain, schedules.AdaptiveGain):
            gains = np.zeros(0)
        else:
            gains = schedules.values(gain, "gain", done, count)
        rates = np.zeros(0) if rate is None else schedules.values(rate, "rate", done, count, below=1)
        saved = np.empty((len(stops), len(state)))
        given = state, done, examples, gains, rates, stops, saved, matrix, self.vectors, self.fisher
        done, status = self.examples.advance(self.rule, (*self.constants, bound), *given)
        return done, status, saved

    def compile(self) -> None:
        """Compile the loop before the threads start, by taking no steps."""
        self._advance(np.zeros(0), self.matrix, 0.0, 0, np.zeros((0, 1)), np.zeros(0, int))


def fill(configuration: Configuration, history: History, threads: int | None) -> None:
    """Run every chain. If that is interrupted, `history` holds what was done."""
    count, halt = len(configuration.starts), threading.Event()
    workers = [
        _Worker(configuration, history, halt) for _ in range(min(count, threads or joblib.cpu_count()))
    ]
    workers[0].compile()
    waiting, lock = iter(range(count)), threading.Lock()

    def work(worker: _Worker) -> None:
        while not halt.is_set():
            with lock:
                chain = next(waiting, None)
            if chain is None:
                return
            worker.run(chain)

    with ThreadPoolExecutor(len(workers)) as pool, progress.task("training", count) as report:
        try:
            busy = {pool.submit(work, worker) for worker in workers}
            while busy:
                finished, busy = wait(busy, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                is_running = history.reasons == REASONS.index("interrupted")
                report(np.where(is_running, history.last_step / configuration.steps, 1).sum())
        finally:
            halt.set()
