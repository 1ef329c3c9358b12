"""Numbers and names in a file's JSON. A reader raises `ValueError` for anything unexpected."""

from collections.abc import Iterable
from typing import Any

from gmpy2 import mpq

from flowlab.numbers.exact import plainest, rational

Json = dict[str, Any]


def describe_numbers(values: Iterable[Any] | None) -> Any:
    """Rationals as strings: a decimal if there is a short one, or else p/q. None stays None."""
    return None if values is None else [None if x is None else str(plainest(rational(x))) for x in values]


def restore_numbers(described: Any, length: int | None = None) -> tuple[mpq, ...]:
    numbers = tuple(rational(typed(x, str)) for x in typed(described, list))
    if length not in (None, len(numbers)):
        raise ValueError(f"a list has {len(numbers)} numbers; expected {length}")
    return numbers


def typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} is no {kind.__name__}")
    return value


def names(described: Any) -> tuple[str, ...]:
    return tuple(typed(name, str) for name in typed(described, list))


def sign(value: Any) -> int:
    if typed(value, int) not in (1, -1):
        raise ValueError(f"a sign is {value}; expected 1 or -1")
    return value


def type_of(described: Json, *known: str) -> str:
    if described["type"] not in known:
        raise ValueError(f"a type is {described['type']!r:.40}; expected one of {', '.join(known)}")
    return described["type"]
