"""Lists and ranges of numbers, as they are typed on a command line."""

import json
import re
from typing import Any

import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.numbers.checks import exact, whole

ITEM = r"[^\s,\[\]]+"
_LONGEST_AXIS = 10**6


def nested(words: str | list[str], name: str) -> list[Any]:
    """Items parted by commas or spaces, and grouped by brackets. Each stays the text that was typed."""
    typed = words if isinstance(words, str) else " ".join(words)
    text = re.sub(ITEM, lambda item: json.dumps(item[0]), typed.translate(str.maketrans("()", "[]", "'\"")))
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


def count_of(items: list[str], name: str) -> int:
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


def values_of(item: str, name: str) -> list[Any]:
    """Equal steps are exact. Equal ratios are rounded to 15 digits, so that 1e-3 is 1e-3."""
    if ":" not in item:
        return [exact(item, name)]
    first, last, count, is_log = _range(item, name)
    if not is_log:
        return [first + (last - first) * k / (count - 1) for k in range(count)]
    inner = np.geomspace(float(first), float(last), count)[1:-1]
    return [first, *(mpq(f"{x:.15g}") for x in inner), last]
