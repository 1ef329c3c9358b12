"""The values that a user's function refers to, so that a change of one is noticed.

They are found by following its globals, closures, defaults and attributes, through the user's own code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections import deque
from collections.abc import Iterable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from flowlab.base.errors import InputError
from flowlab.numbers.types import NumberArray
from flowlab.tracing.arrays import is_number
from flowlab.tracing.jitted import plain
from flowlab.tracing.namespaces import is_library, is_users

# The most values that are looked at, and the most items of a container that count one by one.
_MOST_VALUES, _MOST_ITEMS = 5000, 64
# The objects of these packages are data. Those of other libraries, such as a logger, are passed over.
_DATA_PACKAGES = "scipy.interpolate", "scipy.sparse", "numpy.polynomial", "types", "argparse"

# A summary of each value that can be compared, under the expression that leads to it.
Values = dict[str, object]


class References:
    """The values that a function referred to when it was first used.

    Those that the function itself changes, such as a counter, are left out. In the methods, `root` is the
    function, or any object from which it can be reached.
    """

    def __init__(self) -> None:
        self.values: Values | None = None

    def changed(self, root: object) -> str | None:
        """The name of a value that has changed, or None. The first call records the values."""
        now = _Walk(root).values
        if self.values is None:
            self.values = now
        return next((name for name, value in self.values.items() if now.get(name, ...) != value), None)

    def has(self, other: References) -> bool:
        """Whether these references include all of the other's, with equal values."""
        values = self.values or {}
        return all(values.get(name) == value for name, value in (other.values or {}).items())

    def require_unchanged(self, root: object, what: str) -> None:
        """Raise `InputError` if a value has changed. `what` names the function in the message."""
        if (name := self.changed(root)) is not None:
            raise InputError(
                f"{what} refers to {name}, which has changed since {what} was first used; expected its "
                "earlier value. Start afresh, or bind the value to the function, as a default argument or "
                "in args"
            )

    def after_calls(self, root: object) -> None:
        """Forget the values that calls of the function have just changed."""
        if self.values:
            now = _Walk(root).values
            changed = {name for name, value in self.values.items() if now.get(name) != value}
            # If the function lengthens a list, such as a log, all items of that list are forgotten too.
            items = tuple(f"{name[4:-1]}[" for name in changed if name.startswith("len("))
            self.values = {
                name: value
                for name, value in self.values.items()
                if not (name in changed or name.startswith(items))
            }

    def digests(self) -> dict[str, str]:
        """Hashes of the names and the values, for a file.

        They are too short to give a name or a value away, and ignore a float's last bits.
        """
        return {_digest(name): _digest(_coarse(value)) for name, value in (self.values or {}).items()}


class _Walk:
    """A search through all that `root` refers to, which collects the `values`."""

    def __init__(self, root: object) -> None:
        self.values: Values = {}
        # Each value is kept alive here, so that no other takes its id.
        self._seen: dict[tuple[int, frozenset[str]], object] = {}
        self._visit("", root, frozenset())

    def _visit(self, name: str, value: object, words: frozenset[str]) -> None:
        """Record a value, or what it leads to. `words` are the names in the code that has led here."""
        value = plain(value)
        if value is None or isinstance(value, str | complex) or is_number(value):
            self.values[name] = value if value == value else "nan"
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            self.values[name] = _summary(value)
        elif (key := (id(value), words)) not in self._seen and len(self._seen) < _MOST_VALUES:
            self._seen[key] = value
            self.values[f"type({name})"] = type(value).__name__
            if isinstance(value, set | frozenset):
                self._container(name, sorted(value, key=repr), words)
            elif isinstance(value, list | tuple | dict | deque | np.ndarray):
                self._container(name, value, words)
            else:
                self._object(name, value, words)

    def _visit_all(self, items: Iterable[tuple[str, object]], words: frozenset[str]) -> None:
        for name, value in items:
            self._visit(name, value, words)

    def _container(self, name: str, value: Iterable[object], words: frozenset[str]) -> None:
        items = [*(value.items() if isinstance(value, dict) else enumerate(getattr(value, "flat", value)))]
        if len(items) > _MOST_ITEMS and all(isinstance(x, float | int) for _, x in items):
            self.values[name] = _summary(np.array([x for _, x in items], float))
            return
        if not isinstance(value, dict):
            self.values[f"len({name})"] = len(items)
        self._visit_all(((f"{name}[{key!r}]", x) for key, x in items[:_MOST_VALUES]), words)

    def _object(self, name: str, value: Any, words: frozenset[str]) -> None:
        kind = type(value)
        if kind is FunctionType:
            self._function(name, value, words)
        elif kind is MethodType:
            self._visit(name, value.__func__, words)
            self._visit(
                f"{name}.self", value.__self__, words | _words(getattr(value.__func__, "__code__", None))
            )
        elif kind is functools.partial:
            parts = {"": value.func, ".args": value.args, ".keywords": value.keywords}
            self._visit_all(
                ((name + key, x) for key, x in parts.items()),
                words | _words(getattr(value.func, "__code__", None)),
            )
        elif kind is np.ufunc:
            self.values[name] = value.__name__
        elif hasattr(kind, "to_numpy"):
            self._visit(name, value.to_numpy(), words)
        elif kind.__module__.startswith(_DATA_PACKAGES) or kind is np.poly1d:
            # The default state has the attributes, whether they are in a dictionary or in slots.
            self._visit(f"{name}.state", object.__getstate__(value), words)
        elif not is_library(
            value.__name__ if kind is ModuleType else getattr(value, "__module__", "builtins")
        ):
            self._attributes(name, value, words)

    def _function(self, name: str, function: FunctionType, words: frozenset[str]) -> None:
        if not is_users(function):
            return
        code, in_code = function.__code__, _words(function.__code__)
        found = {word: function.__globals__[word] for word in sorted(in_code) if word in function.__globals__}
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has not been assigned yet.
                found[variable] = cell.cell_contents
        found |= {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
        prefix = f"{name}: " if name else ""
        self._visit_all(((prefix + key, x) for key, x in found.items()), words | in_code)

    def _attributes(self, name: str, owner: object, words: frozenset[str]) -> None:
        """Visit those attributes of a user's module, class or object that the code or their methods name."""
        classes: tuple[type, ...] = ()
        if not isinstance(owner, ModuleType):
            classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        members = {
            key: x
            for kind in classes[::-1]
            if not is_library(kind.__module__)
            for key, x in vars(kind).items()
        }
        members |= getattr(owner, "__dict__", {})
        pending, named = {"__call__", *words}, set()
        while pending:
            named.add(word := pending.pop())
            if isinstance(member := members.get(word), property):
                member = members[word] = member.fget
            elif type(member).__name__ == "member_descriptor":
                members[word] = getattr(owner, word, None)
            pending |= _words(getattr(member, "__code__", None)) - named
        self._visit_all(((f"{name}.{word}", members[word]) for word in sorted(named & members.keys())), words)


@functools.lru_cache(maxsize=512)
def _words(code: CodeType | None) -> frozenset[str]:
    """The names of the globals and attributes that the code may read."""
    if code is None:
        return frozenset()
    return frozenset(code.co_names).union(*(_words(x) for x in code.co_consts if isinstance(x, CodeType)))


def _summary(array: NumberArray) -> tuple[object, ...]:
    """An array's shape and two weighted sums of it. The second sum shows a change of a tiny entry."""
    x = np.nan_to_num(array.ravel().astype(float), nan=0.5, posinf=1e250, neginf=-1e250)
    weights = 1 + np.arange(len(x)) * 0.6180339887498949 % 1
    return array.shape, float(np.sum(weights * np.arcsinh(x))), float(np.sum(weights * np.frexp(x)[0]))


def _coarse(value: Any) -> object:
    """A value as text, with its numbers rounded to 11 digits."""
    if isinstance(value, tuple):
        return [*map(_coarse, value)]
    return f"{float(value):.10e}" if is_number(value) and abs(value) < 1e300 else str(value)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()[:6]
