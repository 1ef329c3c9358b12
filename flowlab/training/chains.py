"""Running the chains, each on its own stream of examples, on as many threads as there are cores."""

from __future__ import annotations

import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

import joblib
import numpy as np

from flowlab.base import progress
from flowlab.models.model import definition_of
from flowlab.numbers.formats import FLOAT64, LANES
from flowlab.training import columns, loop, schedules
from flowlab.training.configuration import REASONS, Configuration, Record
from flowlab.training.examples import examples_for

# A chain has diverged once a weight is this many times the largest of the start's, the teacher's and 1.
DIVERGENCE = 1e6

# A block is long enough to hide Python's share of the work, and short enough to be interrupted.
_SHORTEST, _LONGEST, _OPERATIONS = 2**10, 2**15, 2**24


class _Worker:
    """One thread's working memory."""

    def __init__(self, configuration: Configuration, record: Record, halt: threading.Event) -> None:
        self.configuration, self.record, self.halt = configuration, record, halt
        model, gain, self.size = configuration.model, configuration.gain, configuration.starts.shape[1]
        size = self.size
        rule = {
            "sgd": loop.SGD,
            "natural": loop.NATURAL,
            "adaptive": loop.ADAPTIVE + configuration.first_order,
        }
        power = {"sgd": 1, "adaptive": 2, "natural": 3}[configuration.rule]
        operations = configuration.batch * (
            size**power + len(definition_of(model).examples().teacher_weights)
        )
        self.longest = int(np.clip(_OPERATIONS // operations, 1, max(_LONGEST // configuration.batch, 1)))
        self.rule, self.examples = rule[configuration.rule], examples_for(configuration, self.longest)
        self.constants = configuration.damping, getattr(gain, "alpha", 0.0), getattr(gain, "beta", 0.0)
        self.vectors = np.zeros((3, columns.networks(model, configuration.starts[:1]).size + 1))
        self.matrix = np.zeros((size, size) if power > 1 else (0, 0))
        self.loss = None if configuration.stop_below is None else columns.loss_of(model, size)
        self.fisher = 0, np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0))
        if configuration.rule == "natural":
            self.kernel = kernel = columns.traced(model, "fisher", size).kernel(FLOAT64, FLOAT64)
            self.fisher = kernel.entry, kernel.parameters, np.ones((size, LANES)), np.zeros((size**2, LANES))

    def run(self, chain: int) -> None:
        configuration, record, size = self.configuration, self.record, self.size
        stream = np.random.SFC64(np.random.SeedSequence(configuration.seed, spawn_key=[chain]))
        self.examples.begin(np.random.Generator(stream))
        network = columns.networks(configuration.model, configuration.starts[chain, None])[0]
        bound = DIVERGENCE * max(1.0, self.examples.largest, abs(network).max())
        state = np.concatenate([network, record.last_state[chain, size:], [0]])
        kept = np.array([*range(size), loop.TIME, loop.GAIN])
        matrix = self.matrix if record.last_inverse is None else record.last_inverse[chain]
        done, reason = 0, "event" if self._first_below(state[None]) == 0 else "interrupted"
        # With a stop, the blocks grow, so that little is computed past it.
        length = min(self.longest, _LONGEST if self.loss is None else _SHORTEST)
        while reason == "interrupted" and not self.halt.is_set():
            first, length = done, min(length, configuration.steps - done)
            rows = slice(*record.step.searchsorted([first, first + length], side="right"))
            checks = self._checks(first, first + length)
            stops = np.unique(np.concatenate([record.step[rows], checks, [first + length]]))
            examples = self.examples.draw(length)
            before = state.copy(), matrix.copy()
            done, status, saved = self._advance(state, matrix, bound, first, examples, stops)
            if status == loop.OUTSIDE:
                state[:], matrix[:] = before
                done = self._advance(state, matrix, bound, first, examples, np.array([done - 1]))[0]
            if status or done == configuration.steps:
                reason = REASONS[status]
            checks = checks[checks <= done - (status == loop.DIVERGED)]
            if (found := self._first_below(saved[stops.searchsorted(checks)])) is not None:
                # Again up to the stop, since the estimate of G⁻¹ is not among what is saved.
                (state[:], matrix[:]), reason, status = before, "event", loop.RUNNING
                done = self._advance(state, matrix, bound, first, examples, checks[found, None])[0]
            steps = record.step[rows][record.step[rows] <= done - (status == loop.DIVERGED)]
            record.states[rows, chain][: len(steps)] = saved[stops.searchsorted(steps)][:, kept]
            record.last_step[chain], record.last_state[chain] = done, state[kept]
            length = min(2 * length, self.longest)
        record.reasons[chain] = REASONS.index(reason)

    def _checks(self, done: int, last: int) -> np.ndarray:
        """The steps after `done` at which the loss is looked at."""
        if self.loss is None:
            return np.zeros(0, int)
        every = self.configuration.check_every
        checks = np.arange(done - done % every + every, last + 1, every)
        return np.append(checks, last) if last == self.configuration.steps else checks

    def _first_below(self, states: np.ndarray) -> int | None:
        if self.loss is None:
            return None
        below = np.flatnonzero(self.loss(states[:, : self.size]) < self.configuration.stop_below)
        return int(below[0]) if len(below) else None

    def _advance(
        self,
        state: np.ndarray,
        matrix: np.ndarray,
        bound: float,
        done: int,
        examples: np.ndarray,
        stops: np.ndarray,
    ) -> tuple[int, int, np.ndarray]:
        gain, rate = self.configuration.gain, self.configuration.rate
        count = len(examples) // self.configuration.batch
        is_adaptive = isinstance(gain, schedules.AdaptiveGain)
        gains = np.zeros(0) if is_adaptive else schedules.values(gain, "gain", done, count)  # type: ignore[arg-type]
        rates = np.zeros(0) if rate is None else schedules.values(rate, "rate", done, count, below=1)
        saved = np.empty((len(stops), len(state)))
        given = state, done, examples, gains, rates, stops, saved, matrix, self.vectors, self.fisher
        done, status = self.examples.advance(self.rule, (*self.constants, bound), *given)
        return done, status, saved

    def compile(self) -> None:
        self._advance(np.zeros(0), self.matrix, 0.0, 0, np.zeros((0, 1)), np.zeros(0, int))


def fill(configuration: Configuration, record: Record, threads: int | None) -> None:
    """Run every chain. If that is interrupted, `record` holds what was done."""
    count, halt = len(configuration.starts), threading.Event()
    workers = [_Worker(configuration, record, halt) for _ in range(min(count, threads or joblib.cpu_count()))]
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
                is_running = record.reasons == REASONS.index("interrupted")
                report(np.where(is_running, record.last_step / configuration.steps, 1).sum())
        finally:
            halt.set()
