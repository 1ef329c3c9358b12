"""From the text of the options to a model, a flow and starts."""

from __future__ import annotations

import json
import math
import re
from argparse import Namespace
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.arithmetic.checks import exact, whole
from flowlab.base.errors import InputError
from flowlab.base.limits import MAX_STARTS
from flowlab.flows.events import loss_below
from flowlab.flows.flow import Flow, as_flow, options_of
from flowlab.perceptron.model import Perceptron

_ITEM = r"[^\s,\[\]]+"
_MOST_AXES, _LONGEST_AXIS = 16, 10**6


def nested(words: str | list[str], name: str) -> list[Any]:
    """Items parted by commas or spaces, and grouped by brackets. Each stays the text that was typed."""
    typed = words if isinstance(words, str) else " ".join(words)
    text = re.sub(_ITEM, lambda item: json.dumps(item[0]), typed.translate(str.maketrans("()", "[]", "'\"")))
    text = re.sub(r'(?<=["\]])\s+(?=["\[])', ",", re.sub(r",\s*(?=\]|$)", "", text))
    try:
        items = json.loads(f"[{text}]")
    except (ValueError, RecursionError):
        raise InputError(f"{name} is {typed!r:.200}; expected a list, with its brackets in pairs") from None
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


def flat(words: list[str] | None, name: str) -> Any:
    if words is None:
        return None
    items = nested(words, name)
    if not items or not all(isinstance(item, str) for item in items):
        raise InputError(f"{name} is {' '.join(words)!r:.200}; expected a flat list")
    return items


def model(given: Namespace) -> Perceptron:
    is_name = re.fullmatch(_ITEM, given.teacher.strip())
    teacher = given.teacher if is_name else _units(given.teacher, "--teacher")
    return Perceptron(teacher, given.units, flat(given.fixed_outputs, "--fixed-outputs"))


def _units(text: str, name: str) -> list[Any]:
    items = nested(text, name)
    units = [items] if items and isinstance(items[0], str) else items
    if not all(isinstance(unit, list) and len(unit) == 2 for unit in units):
        raise InputError(f"{name} is {text!r:.200}; expected units (v, w), such as '(10, 0.4), (5, 4)'")
    return units


def flow(given: Namespace) -> Flow:
    named = as_flow(given.flow)
    options = {key: vars(given)[key] for key in ("damping", "rcond") if vars(given)[key] is not None}
    for key in options.keys() - options_of(named).keys():
        raise InputError(
            f"--{key} is {options[key]!r}; expected none, since the flow {named.name} has no {key}"
        )
    return type(named)(**options, defined_in="weights" if given.defined_in is None else given.defined_in)


def options(given: Namespace) -> dict[str, Any]:
    """The keywords that `integrate` and `sweep` share."""
    if given.of is not None and given.loss_below is None:
        raise InputError(f"--of is {given.of!r}; expected --loss-below with it")
    names = "digits", "rtol", "chart", "through", "dense", "max_steps", "out"
    return {name: vars(given)[name] for name in names} | {
        "atol": flat(given.atol, "--atol"),
        "floor": flat(given.floor, "--floor"),
        "events": [] if given.loss_below is None else [loss_below(given.loss_below, given.of)],
    }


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
    counts = {name: [_count(items, f"--{name}") for items in listed] for name, listed in parts.items()}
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
            np.array([x for item in items for x in _values(item, f"--{name}")], object) for items in listed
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


def _count(items: list[str], name: str) -> int:
    """How many values they give, found before any is made."""
    return sum(_range(item, name)[2] if ":" in item else 1 for item in items)


def _range(text: str, name: str) -> tuple[mpq, mpq, int, bool]:
    """The ends, the count, and whether the ratios are equal."""
    parts = text.split(":")
    if len(parts) < 3 or [part.lower() for part in parts[3:]] not in ([], ["log"]):
        raise InputError(f"{name} is {text!r}; expected FIRST:LAST:COUNT or FIRST:LAST:COUNT:log")
    first, last = (exact(part, f"an end of {name}") for part in parts[:2])
    if parts[3:] and first * last <= 0:
        raise InputError(f"{name} is {text!r}; expected ends of one sign, since it is logarithmic")
    return first, last, whole(parts[2], f"the count of {name}", 2, _LONGEST_AXIS), bool(parts[3:])


def _values(item: str, name: str) -> list[Any]:
    """Equal steps are exact. Equal ratios are rounded to 15 digits, so that 1e-3 is 1e-3."""
    if ":" not in item:
        return [exact(item, name)]
    first, last, count, is_log = _range(item, name)
    if not is_log:
        return [first + (last - first) * k / (count - 1) for k in range(count)]
    inner = np.geomspace(float(first), float(last), count)[1:-1]
    return [first, *(mpq(f"{x:.15g}") for x in inner), last]
