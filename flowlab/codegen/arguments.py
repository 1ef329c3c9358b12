"""A user's `args`: which of them become parameters of a trace, and what the trace depends on otherwise."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from flowlab.numbers.types import Number
from flowlab.tracing.arrays import Array, is_number
from flowlab.tracing.constants import promoted
from flowlab.tracing.jitted import Jitted
from flowlab.tracing.tape import Symbol

# A larger array among `args` is traced as constants, so that its zeros cost nothing.
_MOST_PARAMETERS = 256

# For each argument, whether its numbers are parameters.
Choice = tuple[bool, ...]


def choices(args: Sequence[object]) -> list[Choice]:
    """The choices of parameters to try in turn: all numbers, all but the integers, and none.

    A function may need the value of an argument, to count or to branch, and most likely that of an integer.
    """
    kinds = [*map(_number_kind, args)]
    if not kinds:
        return [()]
    return [*dict.fromkeys([tuple([kind in free for kind in kinds]) for free in ("fi", "f", "")])]


def parameters(args: Sequence[object], chosen: Choice) -> list[Number]:
    """The numbers in the chosen arguments."""
    return [promoted(x) for a, is_free in zip(args, chosen, strict=True) if is_free for x in _flat(a)]


def with_symbols(args: Sequence[object], chosen: Choice, symbols: Iterator[Symbol]) -> list[object]:
    """The arguments, with symbols in place of the numbers in the chosen ones."""
    return [_like(a, symbols) if is_free else a for a, is_free in zip(args, chosen, strict=True)]


def numbers(args: Sequence[object]) -> list[Number]:
    """All the numbers in `args` that might be parameters."""
    return parameters(args, choices(args)[0])


def with_numbers(args: Sequence[object], values: Sequence[Number]) -> tuple[object, ...]:
    """The arguments, with `values` in place of their `numbers`."""
    pairs, given = zip(args, choices(args)[0], strict=True), iter(values)
    return tuple(_like(a, given, np.ndarray) if is_free else a for a, is_free in pairs)


def signature(args: Sequence[object], chosen: Choice) -> Hashable:
    """A key that is equal for `args` with the same trace. None if one of them may change unnoticed."""
    try:
        return tuple([(free, _shape(a) if free else _value(a)) for a, free in zip(args, chosen, strict=True)])
    except (TypeError, RecursionError):
        return None


def _shape(argument: Any) -> Hashable:
    if type(argument) in (list, tuple):
        return type(argument), *map(_shape, argument)
    return argument.shape if isinstance(argument, np.ndarray) else None


def _value(argument: Any) -> tuple[object, ...]:
    """A key for the value of an argument. Raises `TypeError` if there is none."""
    kind = type(argument)
    if kind is np.ndarray and not argument.dtype.hasobject:
        return argument.dtype, argument.shape, argument.tobytes()
    if kind in (list, dict) or (isinstance(argument, tuple) and not hasattr(argument, "__dict__")):
        return kind, *map(_value, argument.items() if kind is dict else argument)
    if (
        argument is None
        or isinstance(argument, str | bool | np.bool_ | np.ufunc | Jitted)
        or is_number(argument)
    ):
        hash(argument)
        # The float 0.1 means 1/10, and an mpf that equals it does not.
        return kind, argument
    raise TypeError


def _flat(argument: Any) -> list[object]:
    """The items of nested lists, tuples and small arrays."""
    if type(argument) in (list, tuple):
        return [x for item in argument for x in _flat(item)]
    return (
        [*argument.flat] if type(argument) is np.ndarray and argument.size <= _MOST_PARAMETERS else [argument]
    )


def _number_kind(argument: object) -> str:
    """The letter "i" for integers only, "f" for any real numbers, and "-" for what can be no parameter."""
    if isinstance(argument, float):
        return "f"
    items = _flat(argument)
    if len(items) > _MOST_PARAMETERS or not all(
        is_number(x) and not isinstance(x, bool | np.bool_) for x in items
    ):
        return "-"
    return "i" if all(isinstance(x, int | np.integer) for x in items) else "f"


def _like(argument: Any, symbols: Iterator[Number], kind: type[np.ndarray] = Array) -> object:
    """The argument, with the next symbols in place of its numbers."""
    if type(argument) in (list, tuple):
        return type(argument)(_like(item, symbols, kind) for item in argument)
    if isinstance(argument, np.ndarray):
        return np.fromiter(symbols, object, argument.size).reshape(argument.shape).view(kind)
    return next(symbols)
