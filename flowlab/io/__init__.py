"""HDF5 files. docs/file-format.md describes what they hold."""

from __future__ import annotations

import importlib
import os
from typing import Any

from flowlab.io.container import reading, text
from flowlab.io.runs import save

__all__ = ["load", "save"]

# Each has a function read(file), and is imported only for a file of its kind.
_READERS = {
    "trajectory": "flowlab.io.runs",
    "sweep": "flowlab.sweeps.storage",
    "training": "flowlab.training.storage",
}


def load(path: str | os.PathLike[str]) -> Any:
    """The trajectory, sweep or training run in a file. No code is run from it."""
    with reading(path) as file:
        kind = text(file, "kind")
        if kind not in _READERS:
            raise ValueError(f"its kind is {kind!r:.40}; expected one of {', '.join(_READERS)}")
        return importlib.import_module(_READERS[kind]).read(file)
