"""From the text of the options to a perceptron and its starts."""

import math
import re
from argparse import Namespace
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STARTS
from flowlab.cli.lists import ITEM, count_of, flat, nested, values_of
from flowlab.networks.perceptron.model import Perceptron, network_of

_MOST_AXES = 16


def model(given: Namespace) -> Perceptron:
    teacher = given.teacher
    if teacher is not None and not re.fullmatch(ITEM, teacher.strip()):
        teacher = _units(teacher, "--teacher")
    names = "activation", "bias", "output_bias", "weight_decay", "data", "target"
    outputs = flat(given.fixed_outputs, "--fixed-outputs")
    return Perceptron(teacher, given.units, outputs, **{name: vars(given)[name] for name in names})


def _units(text: str, name: str) -> list[Any]:
    items = nested(text, name)
    units = [items] if items and isinstance(items[0], str) else items
    if not all(isinstance(unit, list) and len(unit) == 2 for unit in units):
        raise InputError(f"{name} is {text!r:.200}; expected units (v, w), such as '(10, 0.4), (5, 4)'")
    return units


def starts(given: Namespace, model: Perceptron) -> Any:
    """One point, or a grid of them with an axis for each range or list of values."""
    typed = {name: flat(vars(given)[name], f"--{name}") for name in ("u", "z", "s", "r", "weights")}
    typed = {name: items for name, items in typed.items() if items}
    if ("weights" in typed) == ("u" in typed) or ("weights" in typed and (len(typed) > 1 or given.others)):
        found = " and ".join([f"--{name}" for name in typed] + ["--others"] * bool(given.others))
        raise InputError(f"the start is given by {found or 'nothing'}; expected --u, --z, ... or --weights")

    vectors = {"weights", *(("u", "s") if model.inputs > 1 else ())}
    # The items that give each coordinate its values, by the option that it belongs to.
    parts = {name: [[x] for x in items] if name in vectors else [items] for name, items in typed.items()}
    counts = {name: [count_of(items, f"--{name}") for items in listed] for name, listed in parts.items()}
    lengths = [count for listed in counts.values() for count in listed if count > 1]
    if lengths and given.command == "run":
        name = next(name for name in counts if max(counts[name]) > 1)
        raise InputError(f"--{name} is {','.join(typed[name])!r}; expected one value, or flowlab sweep")
    if math.prod(lengths) > MAX_STARTS or len(lengths) > _MOST_AXES:
        raise InputError(
            f"the grid has the shape {lengths}; expected at most {MAX_STARTS} starts and {_MOST_AXES} axes"
        )

    later_axes = reversed(range(len(lengths)))
    arrays: dict[str, Any] = {}
    for name, listed in parts.items():
        values = [
            np.array([x for item in items for x in values_of(item, f"--{name}")], object) for items in listed
        ]
        columns = [own.reshape((-1, *[1] * next(later_axes)) if len(own) > 1 else ()) for own in values]
        arrays[name] = np.stack(np.broadcast_arrays(*columns), axis=-1) if name in vectors else columns[0]
    if "weights" in arrays:
        return model.point("weights", arrays["weights"])
    return model.near_overlap(**arrays, others=_others(given.others, model))


def _others(text: str | None, model: Perceptron) -> list[Any]:
    if text is None and model.units > 2:
        raise InputError(f"--u places two of the {model.units} units; expected --others, or --weights")
    if text is None or model.fixed_outputs is None:
        return [] if text is None else _units(text, "--others")
    items = nested(text, "--others")
    return [items] if model.inputs > 1 and items and isinstance(items[0], str) else items


def can_continue(model: Any) -> bool:
    """Whether --through applies to it."""
    return network_of(model).is_scalar_pair
