"""From a user's call to a training run."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Sequence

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
from flowlab.numbers.types import FloatArray, IntArray
from flowlab.results.io.lock import sole_writer
from flowlab.training import columns, schedules
from flowlab.training.configuration import RULES, Configuration, History
from flowlab.training.result import FAILURES, Training

# By default a run keeps this many rows after its start, or as many as fit in this many numbers.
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
    inverse: float | Sequence[Sequence[float]] | FloatArray | None = None,
    events: Events = (),
    check_every: int = 20,
    rows: ArrayLike | None = None,
    workers: int | None = None,
    out: str | os.PathLike[str] | None = None,
    batch: int = 1,
) -> Training:
    """Train a model on line, from random examples, in float64.

    A step is ξ ← ξ − η P ∇ℓ, where η is the gain and ℓ is the mean loss of a batch of examples. A teacher, or
    a mixture's truth, gives fresh examples. Data are gone through in passes, each in a new random order.

    Parameters
    ----------
    model : Model
        A perceptron, or any model with an output or a density.
    rule : {"sgd", "natural", "adaptive"}
        P is I for "sgd", and (G + `damping` I)⁻¹ with the Fisher matrix G for "natural". For "adaptive" it is
        an estimate of that from the examples so far.
    start : Point, Points or array_like, shape (size,) or (chains, size)
        Where to start. An array holds weights. Many starts give one chain each.
    gain : float, callable or AdaptiveGain
        η: a positive number, a function of the step (1, 2, ...), or a gain that follows the loss.
    steps : int
        The most steps that a chain takes.
    seed : int, default 0
        Chain k of a seed sees the same examples whatever the number of chains, workers or rows.
    chains : int, optional
        How many independent chains to run. By default there is one for each start.
    noise : float, default 0
        The standard deviation of Gaussian noise on the targets of a squared loss.
    damping : float, default 0
        What "natural" and "adaptive" add to the diagonal of G.
    rate : float or callable, optional
        For "adaptive", the ε of G ← (1 − ε)G + ε∇f∇fᵀ: a number below 1, or a function of the step. The
        default is the lesser of 0.01 and 0.1/size.
    first_order : bool, default False
        For "adaptive", update the inverse only to first order in ε. It can then become indefinite.
    inverse : float or array_like, shape (size, size), optional
        For "adaptive", the first P: a symmetric positive definite matrix, or a multiple of I. The default is
        I.
    events : event or sequence of events, optional
        Only `loss_below` with ``stop=True``. A chain stops when its loss is below that level.
    check_every : int, default 20
        The steps between two tests of the events. They are also tested at the start and at the last step.
    rows : int or array_like, optional
        How many evenly spaced states to keep after the start, or the steps to keep. Step 0 and the last are
        always kept. The default is 1,000, or fewer if they would take more than 128 MiB.
    workers : int, optional
        The number of threads. By default there is one for each core.
    out : str or path, optional
        An HDF5 file for the result. It is written even if the run is interrupted.
    batch : int, default 1
        The number of examples in a step.

    Returns
    -------
    Training
        The kept states of the chains, and how each ended.

    Raises
    ------
    InputError
        If an argument is invalid, or does not belong to the rule.

    Warns
    -----
    FlowWarning
        If a chain diverges, leaves the model's domain, or has a singular or indefinite matrix.

    Examples
    --------
    The time is the sum of the gains.

    >>> run = fl.train(fl.Perceptron("pos"), "sgd", [0.5, 1, 0.5, 0.5], gain=0.01, steps=1000)
    >>> run.end.reason, round(run.end.t, 9)
    ('reached', 10.0)
    >>> bool(run.loss[-1] < run.loss[0])
    True
    """
    examples = definition_of(model).examples()
    rule = choice(rule, "rule", RULES)
    points = start if isinstance(start, Point | Points) else model.point("weights", start)
    size = len(points if isinstance(points, Point) else points.columns)
    noise = checks.number("noise", noise)
    if noise and not isinstance(examples.likelihood, Squared):
        raise InputError(
            f"noise is {noise}; expected none, since only the targets of a squared loss take noise"
        )
    most = {"natural": MAX_NATURAL_WEIGHTS, "adaptive": MAX_UNKNOWNS}.get(rule, size)
    if size > most:
        raise InputError(f"the model has {size} weights; expected at most {most} for the rule {rule!r}")
    damping, first_order = checks.number("damping", damping), flag(first_order, "first_order")
    if rule == "sgd" and damping:
        raise InputError(f"damping is {damping}; expected none, since the rule 'sgd' has no matrix")
    if rule != "adaptive" and (first_order or not (rate is None and inverse is None)):
        raise InputError(
            f"rule is {rule!r}; expected 'adaptive', which alone has rate, first_order and inverse"
        )
    matrix = None
    if rule == "adaptive":
        rate = schedules.as_schedule(min(0.01, 0.1 / size) if rate is None else rate, "rate", below=1)
        matrix = _initial_inverse(1 if inverse is None else inverse, size)
    gain = gain if isinstance(gain, schedules.AdaptiveGain) else schedules.as_schedule(gain, "gain")
    steps = whole(steps, "steps", 1, MAX_TRAINING_STEPS)
    path = None if out is None else writable(out)

    is_many = isinstance(points, Points)
    count = whole((len(points) if is_many else 1) if chains is None else chains, "chains", 1, MAX_CHAINS)
    if is_many and count != len(points):
        raise InputError(f"chains is {chains!r}; expected {len(points)}, one for each start")
    step = _kept_steps(rows, steps, count * (size + 2))
    if matrix is not None:
        checks.check_size("the chains' matrices", count * size**2)
    each: list[PointLike] = [*points] if isinstance(points, Points) else [points]
    starts = [definition_of(model).locate(point) for point in each]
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
            configuration, History.blank(configuration, step), is_many or chains is not None, threads, path
        )


def _run(
    configuration: Configuration,
    history: History,
    is_many: bool,
    threads: int | None,
    path: os.PathLike[str] | None,
) -> Training:
    """Run the chains, and save the result if there is a `path`, also after an interrupt."""
    from flowlab.training.chains import fill

    def finish() -> Training:
        run = Training(configuration, history if is_many else history.of_chain(0), is_many)
        if path is not None:
            run.save(path)
        return run

    try:
        fill(configuration, history, threads)
    except KeyboardInterrupt:
        if history.last_step.any():
            finish()
        raise
    run = finish()
    if np.isin(run.end.reason, FAILURES).any():
        warnings.warn(run.end.message, FlowWarning, stacklevel=3)
    return run


def _initial_inverse(value: ArrayLike, size: int) -> FloatArray:
    """The adaptive rule's first matrix, from the argument `inverse`."""
    if np.isscalar(value):
        return checks.number("inverse", np.array(value, dtype=object).item(), positive=True) * np.eye(size)
    given = checks.array("inverse", value, (size, size))
    matrix = np.ascontiguousarray(given + given.T) / 2
    if abs(matrix - given).max() > 1e-6 * abs(given).max() or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(f"inverse is {given.tolist()!r:.200}; expected it symmetric and positive definite")
    return matrix


def _kept_steps(rows: ArrayLike | None, steps: int, width: int) -> IntArray:
    """The steps whose states are kept, from the argument `rows`. A row has `width` numbers."""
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


def _stop(events: Events, model: Model, starts: FloatArray) -> float | None:
    """The loss below which a chain stops, or None if there is no event."""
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
