"""Locks that a forked process can use."""

import os
import sys
import threading
from contextlib import AbstractContextManager


def fork_safe_lock() -> AbstractContextManager[bool]:
    """A reentrant lock that a fork waits for, since a child has no other thread to release it.

    It lasts as long as the process.
    """
    lock = threading.RLock()
    if sys.platform != "win32":
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
