"""Tracing a built-in formula once for the whole process."""

import functools
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")


def cached(build: Callable[..., Result]) -> Callable[..., Result]:
    """Cache `build` by its arguments, unless one of them `is_user`.

    What a user's function refers to may have changed since the last call.
    """
    memoised = functools.lru_cache(maxsize=256)(build)

    @functools.wraps(build)
    def call(*parts: object) -> Result:
        return (build if any(getattr(part, "is_user", False) for part in parts) else memoised)(*parts)

    return call
