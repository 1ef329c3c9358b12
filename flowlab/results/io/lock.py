"""One writer at a time for each `out=`. Readers take no lock.

The package filelock does not serve here. It leaves its lock file beside the user's results, and on a file
system without locks it raises an error or falls back on a marker file.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from flowlab.base.errors import InputError


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Refuse other threads and processes for as long as the block runs, or as this process lives."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    # The file itself is replaced at each write, so the lock is on another one.
    target = path.resolve()
    lock = target.with_name(f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}.lock")
    while True:
        with lock.open("ab") as handle:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                advice = "Wait for it to end, or give out= another name"
                raise InputError(f"{path} is being written by another call. {advice}") from None
            except OSError:
                # Some mounts of Lustre and NFS have no locks. As on Windows, the call goes on without.
                pass
            # The last writer may have deleted it between the opening and the locking.
            if os.fstat(handle.fileno()).st_nlink:
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return
