"""From the text of the options to a perceptron and its starts."""

import re
from argparse import Namespace
from typing import Any

from flowlab.base.errors import InputError
from flowlab.cli.lists import ITEM, Nested, flat, nested
from flowlab.cli.models.starts import Starts, grid_of
from flowlab.networks.perceptron.model import Perceptron


def model(given: Namespace, keywords: dict[str, Any]) -> Perceptron:
    """The perceptron that the options describe. `keywords` are those that it shares with other models."""
    teacher = given.teacher
    if teacher is not None and not re.fullmatch(ITEM, teacher.strip()):
        teacher = _units(teacher, "--teacher")
    outputs = flat(given.fixed_outputs, "--fixed-outputs")
    return Perceptron(teacher, given.units, outputs, output_bias=bool(given.output_bias), **keywords)


def _units(text: str, name: str) -> list[Nested]:
    """Read one unit (v, w), or a list of them."""
    items = nested(text, name)
    units: list[Nested] = [items] if items and isinstance(items[0], str) else items
    if not all(isinstance(unit, list) and len(unit) == 2 for unit in units):
        raise InputError(f"{name} is {text!r:.200}; expected units (v, w), such as '(10, 0.4), (5, 4)'")
    return units


def starts(given: Namespace, model: Perceptron) -> Starts:
    """One point, or a grid of them with an axis for each range or list of values."""
    lists = {name: flat(vars(given)[name], f"--{name}") for name in ("u", "z", "s", "r", "weights")}
    typed = {name: items for name, items in lists.items() if items}
    if ("weights" in typed) == ("u" in typed) or ("weights" in typed and (len(typed) > 1 or given.others)):
        found = " and ".join([f"--{name}" for name in typed] + (["--others"] if given.others else []))
        raise InputError(f"the start is given by {found or 'nothing'}; expected --u, --z, ... or --weights")

    vectors = {"weights", *(("u", "s") if model.inputs > 1 else ())}
    arrays = grid_of(given, typed, vectors)
    if "weights" in arrays:
        return model.point("weights", arrays["weights"])
    u, z, s, r = (arrays.get(name) for name in "uzsr")
    assert u is not None
    return model.near_overlap(u, z, s, r, others=_others(given.others, model))


def _others(text: str | None, model: Perceptron) -> list[Nested]:
    """Read --others, the units after the first two. With fixed outputs, a unit is only its w."""
    if text is None:
        if model.units > 2:
            raise InputError(f"--u places two of the {model.units} units; expected --others, or --weights")
        return []
    if model.fixed_outputs is None:
        return _units(text, "--others")
    items = nested(text, "--others")
    return [items] if model.inputs > 1 and items and isinstance(items[0], str) else items
