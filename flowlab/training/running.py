"""From a user's call to a training run."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from flowlab.base.errors import FlowWarning, InputError
from flowlab.base.files import writable
from flowlab.base.limits import (
    MAX_CHAINS,
    MAX_NATURAL_WEIGHTS,
    MAX_SAMPLES,
    MAX_TRAINING_STEPS,
    MAX_UNKNOWNS,
    MAX_WORKERS,
)
from flowlab.flows.events import Events, LossBelow, as_events
from flowlab.models.likelihoods import Squared
from flowlab.models.model import Model, definition_of
from flowlab.models.points import Point, PointLike, Points
from flowlab.numbers import checks
from flowlab.numbers.checks import choice, flag, whole
from flowlab.results.io.lock import sole_writer
from flowlab.training import columns, schedules
from flowlab.training.configuration import RULES, Configuration, Record
from flowlab.training.result import FAILURES, Training

# Unless told otherwise a run has this many rows after its start, or as many as fit in this many numbers.
_ROWS, _NUMBERS = 1000, 2**24


def train(
    model: Model,
    rule: str,
    start: PointLike | Points,
    *,
    gain: schedules.Schedule | schedules.AdaptiveGain,
    steps: int,
    seed: int = 0,
    chains: int | None = None,
    noise: float = 0,
    damping: float = 0,
    rate: schedules.Schedule | None = None,
    first_order: bool = False,
    inverse: float | Sequence[Sequence[float]] | np.ndarray | None = None,
    events: Events = (),
    check_every: int = 20,
    rows: ArrayLike | None = None,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    batch: int = 1,
) -> Training:
    """Learn from one fresh example a step: ξ ← ξ − η P ∇ℓ. Targets have `noise` · N(0, 1) added.

    P is I for "sgd", (G + `damping` I)⁻¹ for "natural", and for "adaptive" an estimate of that, which starts
    at `inverse` and forgets at the `rate`. The `gain` η is a number, a function of the step (1, 2, ...) or an
    `AdaptiveGain`. Many starts, or a number of `chains`, give independent chains. Each stops at `loss_below`
    among the `events`, which is tested every `check_every` steps. `rows` is how many states to keep after the
    start, or a list of the steps to keep. The file `out` is written even if the run is interrupted.
    A step averages over a `batch` of examples. Those of a model with data are its samples, shuffled.
    """
    examples, rule = definition_of(model).examples(), choice(rule, "rule", RULES)
    points = start if isinstance(start, Point | Points) else model.point("weights", start)
    size, noise = len(points if isinstance(points, Point) else points.columns), checks.number("noise", noise)
    if noise and not isinstance(examples.likelihood, Squared):
        raise InputError(
            f"noise is {noise}; expected none, since only the targets of a squared loss take noise"
        )
    if size > (most := {"natural": MAX_NATURAL_WEIGHTS, "adaptive": MAX_UNKNOWNS}.get(rule, size)):
        raise InputError(f"the model has {size} weights; expected at most {most} for the rule {rule!r}")
    damping, first_order = checks.number("damping", damping), flag(first_order, "first_order")
    if rule == "sgd" and damping:
        raise InputError(f"damping is {damping}; expected none, since the rule 'sgd' has no matrix")
    if rule != "adaptive" and (first_order or not (rate is None and inverse is None)):
        raise InputError(
            f"rule is {rule!r}; expected 'adaptive', which alone has rate, first_order and inverse"
        )
    if rule == "adaptive":
        rate = schedules.as_schedule(min(0.01, 0.1 / size) if rate is None else rate, "rate", below=1)
    matrix = _initial_inverse(1 if inverse is None else inverse, size) if rule == "adaptive" else None
    gain = gain if isinstance(gain, schedules.AdaptiveGain) else schedules.as_schedule(gain, "gain")
    steps, path = whole(steps, "steps", 1, MAX_TRAINING_STEPS), None if out is None else writable(out)

    is_many = isinstance(points, Points)
    count = whole((len(points) if is_many else 1) if chains is None else chains, "chains", 1, MAX_CHAINS)
    if is_many and count != len(points):
        raise InputError(f"chains is {chains!r}; expected {len(points)}, one for each start")
    step = _kept_steps(rows, steps, count * (size + 2))
    checks.check_size("the chains' matrices", count * size**2 * (matrix is not None))
    starts = [definition_of(model).locate(point) for point in (points if is_many else [points])]
    weights = np.broadcast_to([Point(location).in_chart("weights") for location in starts], (count, size))
    if not np.isfinite(weights).all():
        raise InputError(f"the start {points} has no finite weights; expected a real network")
    definition_of(model).verify(weights[0])
    if rule == "natural":
        definition_of(model).check_fisher(weights[0])

    configuration = Configuration(
        model,
        rule,
        weights,
        starts[0].chart,
        gain,
        steps,
        whole(seed, "seed", 0, 2**128),
        noise,
        damping,
        rate,
        first_order,
        matrix,
        _stop(events, model, weights),
        whole(check_every, "check_every", 1, MAX_TRAINING_STEPS),
        whole(batch, "batch", 1, min(MAX_SAMPLES, checks.MAX_ENTRIES // 16 // (2 * size + examples.inputs))),
    )
    threads = None if workers is None else whole(workers, "workers", 1, MAX_WORKERS)
    with contextlib.nullcontext() if path is None else sole_writer(path):
        return _run(
            configuration, Record.blank(configuration, step), is_many or chains is not None, threads, path
        )


def _run(
    configuration: Configuration,
    record: Record,
    is_many: bool,
    threads: int | None,
    path: os.PathLike[str] | None,
) -> Training:
    from flowlab.training.chains import fill

    def finish() -> Training:
        run = Training(configuration, record if is_many else record.of_chain(0), is_many)
        if path is not None:
            run.save(path)
        return run

    try:
        fill(configuration, record, threads)
    except KeyboardInterrupt:
        if record.last_step.any():
            finish()
        raise
    run = finish()
    if np.isin(run.end.reason, FAILURES).any():
        warnings.warn(run.end.message, FlowWarning, stacklevel=3)
    return run


def _initial_inverse(value: Any, size: int) -> np.ndarray:
    if np.isscalar(value):
        return checks.number("inverse", value, positive=True) * np.eye(size)
    given = checks.array("inverse", value, (size, size))
    matrix = np.ascontiguousarray(given + given.T) / 2
    if abs(matrix - given).max() > 1e-6 * abs(given).max() or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(f"inverse is {given.tolist()!r:.200}; expected it symmetric and positive definite")
    return matrix


def _kept_steps(rows: Any, steps: int, width: int) -> np.ndarray:
    if rows is None:
        rows = int(np.clip(_NUMBERS // width, 1, _ROWS))
    if np.isscalar(rows):
        count = min(steps, whole(rows, "rows", 1, MAX_TRAINING_STEPS))
        checks.check_size("the rows", count * width)
        wanted = np.linspace(0, steps, count + 1).round()
    else:
        wanted = checks.array("rows", rows, (None,)).round()
        if not 0 <= wanted.min() <= wanted.max() <= steps:
            raise InputError(f"rows runs from {wanted.min():g} to {wanted.max():g}; expected 0 to {steps}")
    kept = np.union1d(wanted.astype(int), [0, steps])
    checks.check_size("the rows", len(kept) * width)
    return kept


def _stop(events: Any, model: Model, starts: np.ndarray) -> float | None:
    """The loss below which a chain stops."""
    levels = []
    for event in as_events(events):
        if not (isinstance(event, LossBelow) and event.stop):
            raise InputError(f"an event is {event!r}; expected fl.loss_below with stop=True")
        unit = 1.0
        if event.of == "plateau":
            unit = columns.plateau_loss(model)
        elif event.of == "start":
            if (starts != starts[0]).any():
                raise InputError("of is 'start', but the starts differ; expected 'plateau' or a plain loss")
            unit = columns.loss_of(model, starts.shape[1])(starts[:1])[0]
        levels.append(float(event.value * unit))
    return max(levels, default=None)
