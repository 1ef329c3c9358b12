"""Lists and ranges of numbers, as they are typed on a command line."""

import json
import re
from typing import TypeAlias, overload

import numpy as np
from gmpy2 import mpq

from flowlab.base.errors import InputError
from flowlab.numbers.checks import exact, whole

# A word as it was typed, or a list in brackets.
Nested: TypeAlias = "str | list[Nested]"

ITEM = r"[^\s,\[\]]+"
_LONGEST_AXIS = 10**6


def nested(words: str | list[str], name: str) -> list[Nested]:
    """Read items that commas or spaces part, and that brackets group. Each stays the text that was typed."""
    typed = words if isinstance(words, str) else " ".join(words)
    text = re.sub(ITEM, lambda item: json.dumps(item[0]), typed.translate(str.maketrans("()", "[]", "'\"")))
    text = re.sub(r'(?<=["\]])\s+(?=["\[])', ",", re.sub(r",\s*(?=\]|$)", "", text))
    try:
        items = json.loads(f"[{text}]")
    except (ValueError, RecursionError):
        raise InputError(f"{name} is {typed!r:.200}; expected a list, with its brackets in pairs") from None
    return items[0] if len(items) == 1 and isinstance(items[0], list) else items


@overload
def flat(words: list[str], name: str) -> list[str]: ...
@overload
def flat(words: None, name: str) -> None: ...
def flat(words: list[str] | None, name: str) -> list[str] | None:
    """Read a list without inner brackets. `name` is the option's, and None means that it was not given."""
    if words is None:
        return None
    items = nested(words, name)
    texts = [item for item in items if isinstance(item, str)]
    if not items or len(texts) < len(items):
        raise InputError(f"{name} is {' '.join(words)!r:.200}; expected a flat list")
    return texts


def count_of(items: list[str], name: str) -> int:
    """How many values these numbers and ranges give, found without making them."""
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


def values_of(item: str, name: str) -> list[mpq]:
    """The values of a number or of a range.

    Equal steps are exact. Equal ratios are rounded to 15 digits, so that 1e-3 is 1e-3.
    """
    if ":" not in item:
        return [exact(item, name)]
    first, last, count, is_log = _range(item, name)
    if not is_log:
        return [first + (last - first) * k / (count - 1) for k in range(count)]
    inner = np.geomspace(float(first), float(last), count)[1:-1]
    return [first, *(mpq(f"{x:.15g}") for x in inner), last]
