"""Compiled code on disk, under names that change with all that it depends on."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import llvmlite
import platformdirs

from flowlab.arithmetic.formats import LANES
from flowlab.base.files import replacing


def directory() -> Path:
    return Path(os.environ.get("FLOWLAB_CACHE") or platformdirs.user_cache_dir("flowlab"))


@functools.cache
def _digest(paths: tuple[Path, ...]) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def key(sources: Iterable[Path], *parts: object) -> str:
    """A name for what is compiled from `sources`, which numba's own cache would not notice changing."""
    everything = _digest(tuple(sorted(sources))), llvmlite.__version__, LANES, parts
    return hashlib.sha256(repr(everything).encode()).hexdigest()[:24]


def read_or_make(name: str, make: Callable[[], bytes]) -> bytes:
    """The cached file `name`, made if it is not there. A cache that cannot be written only costs time."""
    path = directory() / name
    with contextlib.suppress(OSError):
        return path.read_bytes()
    contents = make()
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(contents)
    return contents
