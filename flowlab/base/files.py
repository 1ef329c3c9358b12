"""Writing a file so that a reader finds the old contents or the new, and never a part."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from flowlab.base.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block raises nothing."""
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.part{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        _rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _rename(draft: Path, path: Path) -> None:
    """Rename `draft` to `path`, retrying for a few seconds: Windows refuses while a reader has it open."""
    for pause in (0.01, 0.1, 0.5, 1, 2):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def as_path(path: object) -> Path:
    """A user's file name as a `Path` with ~ expanded. Raises `InputError` for anything else."""
    name = os.fsdecode(path) if isinstance(path, str | bytes | os.PathLike) else ""
    if not name or "\0" in name:
        raise InputError(f"the path is {path!r:.100}; expected a file's name")
    return Path(os.path.expanduser(name))


def writable(path: str | os.PathLike[str]) -> Path:
    """Check that a file can be written at `path`, and return it. Call this before long work, not after."""
    target = as_path(path)
    if not os.path.isfile(target) and os.path.exists(target):
        raise InputError(f"cannot write {target}: it is not a file; expected a file's name")
    if len(os.fsencode(target.name)) > 255:
        raise InputError(f"cannot write {target.name:.40}...: the name is too long")
    if not os.path.isdir(target.parent):
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    if not os.access(target.parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise InputError(f"cannot write {target}: permission denied")
    return target


def has_contents(path: Path) -> bool:
    """Whether the file exists and is not empty. An empty one, as from mkstemp, may be overwritten."""
    return path.exists() and path.stat().st_size > 0
