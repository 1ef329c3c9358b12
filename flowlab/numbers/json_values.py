"""Numbers and names in a file's JSON. A reader raises `ValueError` for anything unexpected."""

from collections.abc import Iterable
from typing import Any, TypeVar

from gmpy2 import mpq

from flowlab.numbers.exact import Real, plainest, rational

Json = dict[str, Any]

_Kind = TypeVar("_Kind")


def describe_numbers(values: Iterable[Real | None] | None) -> Any:
    """Rationals as strings: a decimal if there is a short one, or else p/q. None stays None."""
    return None if values is None else [None if x is None else str(plainest(rational(x))) for x in values]


def restore_numbers(described: object, length: int | None = None) -> tuple[mpq, ...]:
    """The inverse of `describe_numbers`. If `length` is given, the list must have it."""
    numbers = tuple(rational(typed(x, str)) for x in typed(described, list))
    if length not in (None, len(numbers)):
        raise ValueError(f"a list has {len(numbers)} numbers; expected {length}")
    return numbers


def typed(value: object, kind: type[_Kind]) -> _Kind:
    """`value`, which must be of exactly this type. So True is no int."""
    if type(value) is not kind:
        raise ValueError(f"{value!r:.40} is no {kind.__name__}")
    return value


def names(described: object) -> tuple[str, ...]:
    """A list of strings, as a tuple."""
    return tuple(typed(name, str) for name in typed(described, list))


def sign(value: object) -> int:
    """`value`, which must be 1 or -1."""
    number = typed(value, int)
    if number not in (1, -1):
        raise ValueError(f"a sign is {value}; expected 1 or -1")
    return number


def type_of(described: Json, *known: str) -> str:
    """The entry "type" of a description, which must be one of `known`."""
    if described["type"] not in known:
        raise ValueError(f"a type is {described['type']!r:.40}; expected one of {', '.join(known)}")
    return described["type"]
