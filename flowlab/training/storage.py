"""The file of a training run. docs/training.md describes it."""

from __future__ import annotations

import os
import warnings

import h5py
import numpy as np

from flowlab.base.errors import FlowWarning
from flowlab.models.model import definition_of
from flowlab.numbers.checks import choice
from flowlab.numbers.json_values import typed
from flowlab.numbers.types import FloatArray
from flowlab.results.io.arrays import dimension, get, member, put
from flowlab.results.io.container import described_problem, described_programs, writing
from flowlab.results.io.parts import describe_chart, describe_model, restore_chart, restore_model
from flowlab.results.io.programs import describe_roles, model_roles
from flowlab.results.io.user_parts import UserParts
from flowlab.training.configuration import REASONS, RULES, Configuration, History
from flowlab.training.result import Training


def save(
    run: Training,
    configuration: Configuration,
    history: History,
    last_loss: FloatArray,
    path: str | os.PathLike[str],
) -> None:
    """Write a run, whose private parts are passed beside it."""
    names = list(run.coordinates())
    problem = {
        "model": describe_model(run.model, UserParts()),
        "rule": run.rule,
        "chart": describe_chart(configuration.chart, UserParts()),
        "many": run.chains is not None,
        "settings": configuration.settings(),
    }
    reasons = np.array(REASONS)[history.reasons]
    programs = describe_roles(model_roles(definition_of(run.model), len(names)), [])
    with writing(path, "training", problem, programs) as file:
        file.attrs.update(finished=int("interrupted" not in reasons), end_message=run.end.message)
        step, chain = dimension(file, "step", history.step), dimension(file, "chain", history.numbers)
        weight = dimension(file, "weights_coordinate", names)
        for name in ("t", "gain", "loss", "excess_loss"):
            put(file, name, getattr(run, name).reshape(len(step), -1), [step, chain])
        put(file, "charts/weights", history.states[..., :-2], [step, chain, weight]).attrs["columns"] = names
        ends = {"reason": reasons, "last_step": history.last_step, "loss": last_loss}
        ends |= {"t": history.last_state[:, -2], "gain": history.last_state[:, -1]}
        for name, values in ends.items():
            put(file, f"end/{name}", values, [chain])
        put(file, "end/weights", history.last_state[:, :-2], [chain, weight])
        if configuration.inverse is not None and history.last_inverse is not None:
            column = dimension(file, "weights_column", names)
            put(file, "first_inverse", configuration.inverse, [weight, column])
            put(file, "end/inverse", history.last_inverse, [chain, weight, column])


def read(file: h5py.File) -> Training:
    """The run in an open file. It warns if that was interrupted."""
    problem = described_problem(file)
    user_parts = UserParts(programs=described_programs(file))
    model, rule = restore_model(problem["model"], user_parts), choice(problem["rule"], "rule", RULES)
    step, numbers = get(file, "step", [None], "i"), get(file, "chain", [None], "i")
    rows, chains = len(step), len(numbers)
    size = len(model.coordinates or member(file, "weights_coordinate", h5py.Dataset))
    is_many = typed(problem["many"], bool)
    if not rows or not chains or (chains > 1 and not is_many):
        raise ValueError(f"it has {rows} rows of {chains} chains")

    def states(weights: str, prefix: str, *shape: int) -> FloatArray:
        clocks = [get(file, prefix + name, shape)[..., None] for name in ("t", "gain")]
        return np.concatenate([get(file, weights, [*shape, size]), *clocks], axis=-1)

    reasons = [choice(name.decode(), "a reason", REASONS) for name in get(file, "end/reason", [chains], "S")]
    history = History(
        step,
        states("charts/weights", "", rows, chains),
        numbers,
        np.array([REASONS.index(reason) for reason in reasons]),
        get(file, "end/last_step", [chains], "i"),
        states("end/weights", "end/", chains),
        get(file, "end/inverse", [chains, size, size]) if rule == "adaptive" else None,
    )
    configuration = Configuration(
        model,
        rule,
        history.states[0, :, :-2],
        restore_chart(problem["chart"], UserParts()),
        inverse=get(file, "first_inverse", [size, size]) if rule == "adaptive" else None,
        **problem["settings"],
    )
    typed(configuration.steps, int)
    shape = (rows, chains) if is_many else (rows,)
    losses = {name: get(file, name, [rows, chains]).reshape(shape) for name in ("loss", "excess_loss")}
    run = Training(configuration, history, is_many, **losses, _last_loss=get(file, "end/loss", [chains]))
    if "interrupted" in reasons:
        warnings.warn(run.end.message, FlowWarning, stacklevel=3)
    return run
