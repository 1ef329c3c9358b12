"""From the text of the options to a flow and the options of a run."""

from __future__ import annotations

import dataclasses
from argparse import Namespace

from flowlab.base.errors import InputError
from flowlab.cli.lists import flat
from flowlab.flows.events import loss_below
from flowlab.flows.flow import FLOWS, Flow, as_flow, options_of
from flowlab.flows.problems.accuracy import Accuracy


def flow(given: Namespace) -> Flow:
    """The flow that --flow names, with the options that were given for it."""
    named = as_flow(given.flow)
    keys = dict.fromkeys(key for each in FLOWS.values() for key in options_of(each))
    options = {key: vars(given)[key] for key in keys if vars(given)[key] is not None}
    if unused := [key for key in options if key not in options_of(named)]:
        key = unused[0]
        raise InputError(
            f"--{key} is {options[key]!r}; expected none, since the flow {named.name} has no {key}"
        )
    return type(named)(**options, defined_in="weights" if given.defined_in is None else given.defined_in)


def options(given: Namespace) -> dict[str, object]:
    """The keywords that `integrate` and `sweep` share."""
    if given.of is not None and given.loss_below is None:
        raise InputError(f"--of is {given.of!r}; expected --loss-below with it")
    names = "chart", "through", "out", *(field.name for field in dataclasses.fields(Accuracy))
    return {name: vars(given)[name] for name in names if name in given} | {
        "atol": flat(given.atol, "--atol"),
        "floor": flat(given.floor, "--floor"),
        "events": [] if given.loss_below is None else [loss_below(given.loss_below, given.of)],
    }
