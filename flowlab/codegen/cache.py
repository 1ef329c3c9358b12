"""Compiled code on disk, under names that change with all that it depends on."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import llvmlite
import platformdirs

from flowlab.base.files import as_path, replacing
from flowlab.codegen import IMPORTED_AT
from flowlab.numbers.formats import LANES

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """The cache's folder: `FLOWLAB_CACHE`, or else the user's cache folder."""
    return as_path(os.environ.get("FLOWLAB_CACHE") or platformdirs.user_cache_dir("flowlab"))


@functools.cache
def _digest(paths: tuple[Path, ...]) -> str:
    """A hash of these files. If one has changed while this process ran, no other process has the same.

    This one may have imported the old text, whose code must not be stored under the name of the new.
    """
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    # A time in the future comes from another clock, and says nothing.
    is_edited = any(IMPORTED_AT < path.stat().st_mtime <= time.time() for path in paths)
    return f"{digest} {IMPORTED_AT} {os.getpid()}" if is_edited else digest


def key(sources: Iterable[Path], *parts: object) -> str:
    """A name for what is compiled from `sources` and `parts` on this kind of machine.

    numba's cache would notice an edit only in the file of the outermost function.
    """
    everything = (
        _digest(tuple(sorted(sources))),
        llvmlite.__version__,
        sys.platform,
        platform.machine(),
        LANES,
        parts,
    )
    return hashlib.sha256(repr(everything).encode()).hexdigest()[:24]


def read_or_make(name: str, make: Callable[[], bytes]) -> bytes:
    """The cached file `name`, made if it is missing or damaged."""
    path = directory() / name
    if (contents := read(path)) is None:
        write(path, contents := make())
    return contents


def read(path: Path) -> bytes | None:
    """The contents of a cached file. None if it is missing or damaged, or another user could write it."""
    try:
        with path.open("rb") as file:
            status, stored = os.fstat(file.fileno()), file.read()
    except OSError:
        return None
    if sys.platform != "win32" and (status.st_uid not in (0, os.getuid()) or status.st_mode & 0o022):
        return None
    contents = stored[:-_CHECKSUM_BYTES]
    return contents if stored[-_CHECKSUM_BYTES:] == _checksum(path, contents) else None


def write(path: Path, contents: bytes) -> None:
    """Store the contents and their checksum. A cache that cannot be written only costs time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            draft.write_bytes(contents + _checksum(path, contents))
        path.chmod(0o644)


def _checksum(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(path.name) + contents).digest()
